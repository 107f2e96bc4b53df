// Running and recent jobs. The server keeps them, so they outlive a failed call and a closed page.

import { deleteExported } from "./actions.js";
import { get, loader, post, session } from "./api.js";
import { button, clip, figures, go, h, heading, link, notice, number, prose, utc } from "./dom.js";
import { settleDrafts } from "./drafts.js";
import { pointerReleased, update } from "./update.js";

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {"replay" | "export" | "delete" | "cancel" | "retry-now" | "give-up" | "restore"} action
 * @property {string} state
 * @property {string} started
 * @property {number} selected
 * @property {string} scope
 * @property {string} command
 * @property {{stream: string, consumer: string, count: number}[]} consumers
 * @property {string[]} [unserved]
 * @property {string[]} [audience]
 * @property {string[]} [buckets]
 * @property {string[]} [preview]
 * @property {string} [kept_for]
 * @property {number} [parked]
 * @property {Progress} [progress]
 */
/**
 * @typedef {{[count in "processed" | "failed" | "deleted" | "done" | "restore" | keyof typeof NOTES]?: number} & {
 *   remaining: number, note?: string, causes?: {cause: string, count: number}[]
 * }} Progress
 */

/** What each is called while it runs, and what it has done to those that it counts. */
const WORDS = {
  replay: ["Replaying…", "processed"],
  export: ["Exporting…", "exported"],
  delete: ["Deleting…", "deleted"],
  cancel: ["Taking back…", "taken back"],
  "retry-now": ["Making due…", "made due"],
  "give-up": ["Giving up…", "moved to the DLQ"],
  restore: ["Restoring…", "restored"],
};
const NOTES = {
  queued: "with the app or in the replay queue, and will still be delivered",
  taken_back: "taken back from the replay queue",
  vanished: "vanished from the replay queue, and not known to be processed",
  not_transformed: "not transformed, and still in the DLQ",
  originals_kept: "kept in the DLQ too; delete them once their corrections have worked",
  payload_missing: "without a payload, and not sent",
  left_in_order: "left parked, since a dead letter holds their key, or no sidecar keeps their order",
  also_retried: "also taken by a sidecar at that moment, so the app may get them once more",
  skipped: "already taken by a sidecar or by someone else",
};
const CLOSED = "redrive-closed-jobs";
/** Of the results that nobody has closed. The rest are under Jobs. */
const MAX_RESULTS = 3;

const panel = /** @type {HTMLElement} */ (document.getElementById("jobs"));
/** The jobs that this page started or stopped, until they end: the view that each was started on, and where to go from there. @type {Map<string, {from: string, back: string}>} */
const own = new Map();
/** Why a job could not be stopped. @type {Map<string, string>} */
const refusals = new Map();
/** @type {Job[]} */
let known = [];
let isStale = false;
let wake = () => {};

/** Keeps the jobs that run, and the results that have not been closed, above every view. */
export async function watchJobs() {
  for (;;) {
    const latest = await get("jobs", AbortSignal.timeout(5000)).catch(() => null);
    await pointerReleased();
    [known, isStale] = [latest ?? known, !latest];
    settleDrafts(known);
    draw();
    for (const job of known) if (job.state === "done") leave(job);
    await new Promise((resolve) => {
      wake = () => resolve(null);
      setTimeout(wake, own.size || known.some((job) => job.state === "running") ? 250 : 2000);
    });
  }
}

/** @param {Job} job It has just been started. */
export function follow(job, back = "") {
  own.set(job.id, { from: location.hash, back });
  known = [job, ...known.filter(({ id }) => id !== job.id)];
  draw();
  // Not its button: a second Enter would stop it.
  focus(job, "");
  wake();
}

/** Brings the view up to date with a job that has ended, unless something is being typed. @param {Job} job */
function leave(job) {
  const { from, back } = own.get(job.id) ?? {};
  if (!own.delete(job.id) || document.activeElement?.closest("form, textarea")) return;
  if (panel.contains(document.activeElement)) focus(job, "button");
  go(back && from === location.hash && !job.progress?.remaining && !job.progress?.failed ? back : location.hash);
}

/** @param {Job} job @param {string} part */
function focus({ id }, part) {
  /** @type {HTMLElement | null} */ (panel.querySelector(`[data-key="${id}"] ${part}`))?.focus();
}

/** @returns {string[]} */
function closed() {
  return localStorage.getItem(CLOSED)?.split(" ") ?? [];
}

function draw() {
  const close = (/** @type {Job} */ job) => {
    localStorage.setItem(CLOSED, [job.id, ...closed()].slice(0, 100).join(" "));
    draw();
    document.querySelector("main")?.focus({ preventScroll: true });
  };
  // An export tells its result where it saves its file.
  const results = known.filter((job) => job.state === "done" && job.action !== "export" && !closed().includes(job.id)).slice(0, MAX_RESULTS);
  const shown = known.filter((job) => job.state === "running" || results.includes(job));
  update(panel, location.hash === "#/jobs" ? [] : shown.map((job) => card(job, button("Close", () => close(job)))));
}

/** @type {import("./main.js").View} */
export function jobs(_query, signal) {
  draw();
  signal.addEventListener("abort", draw);
  const none = notice("No jobs yet", "Replays, exports and deletes that were started in this console appear here until it stops.");
  return [heading("Jobs"), loader("jobs", { signal, waiting: "", every: 500 }, (all) => (all.length ? all.map((/** @type {Job} */ job) => card(job, false)) : [none]))];
}

/** @param {Job} job @param {HTMLElement | false} close */
function card(job, close) {
  const { id, action, state, selected, progress: now = { remaining: selected } } = job;
  const [[running, done = ""], isRunning] = [WORDS[action], state === "running"];
  const title = isRunning ? running : now.remaining || now.failed ? "Ended, with some left" : "Done";
  const stop = () => {
    own.set(id, { from: location.hash, back: "" });
    post(`jobs/${id}/stop`).then(() => refusals.delete(id), (error) => refusals.set(id, error.message));
  };
  /** @type {[string, string, string?][]} */
  const failed = action === "replay" ? [["failed", number(now.failed ?? 0), now.failed ? "critical" : ""]] : [];
  const notes = Object.entries(NOTES).map(([name, note]) => [now[/** @type {keyof typeof NOTES} */ (name)], note]);
  return h(
    "section",
    { class: "card job", "data-key": id, tabindex: "-1" },
    h("div", { class: "bar" }, h("h2", { role: "status" }, title), isRunning ? action !== "cancel" && !session.readOnly && button("Stop", stop, "danger") : close, deleteExported(job)),
    h("p", { class: "quiet small" }, h("code", {}, clip(job.command || job.scope, 200)), ` Started ${utc(job.started)}.`),
    isRunning && h("progress", { max: `${selected}`, value: `${selected - now.remaining}`, "aria-label": "Progress" }),
    figures([[done, number(now.processed ?? now.deleted ?? now.done ?? 0)], ...failed, ["remaining", number(now.remaining)]]),
    isRunning && isStale && h("p", { class: "warning" }, "The console is not answering, so this may be out of date."),
    isRunning && refusals.has(id) && h("p", { class: "critical" }, "It was not stopped: ", ...prose(refusals.get(id) ?? "")),
    now.note && h("p", { class: "warning" }, now.note),
    Boolean(now.failed) && h("p", { class: "quiet" }, `${number(now.failed ?? 0)} failed again. `, h("a", { href: failures(job) }, "See them in the DLQ")),
    ...notes.map(([amount, note]) => Boolean(amount) && h("p", { class: "quiet" }, `${number(Number(amount))} ${note}.`)),
    now.restore !== undefined && h("p", { class: "quiet" }, h("a", { href: link("history") }, "Undo it under History"), ...prose(`, or with \`redrive dlq restore ${now.restore}\`.`)),
    ...(session.hidesBodies ? [] : (now.causes ?? [])).map(({ cause, count: times }) => h("pre", {}, `${number(times)} × ${clip(cause, 300)}`)),
  );
}

/** What fails again is a new entry. A failed correction, or a republish, leaves the old one. @param {Job} job */
function failures({ consumers, started, command, audience }) {
  const [first] = consumers;
  /** @type {Record<string, string>} */
  const scope = first && consumers.length === 1 ? { stream: first.stream, consumer: first.consumer } : {};
  return link("entries", audience || / --(data|transform)\b/.test(command) ? scope : { ...scope, since: started });
}
