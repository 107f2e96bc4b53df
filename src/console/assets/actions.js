// Replay, export and delete: each states its scope, asks, and then shows what really happened.

import { download, get, post, problem, session } from "./api.js";
import { button, clip, count, figures, fill, h, notice, number, prose, terminal } from "./dom.js";

/** @typedef {"replay" | "export" | "delete"} Action */
/**
 * @typedef {object} Job
 * @property {string} id
 * @property {Action} action
 * @property {string} state
 * @property {number} selected
 * @property {string} scope
 * @property {string} command
 * @property {{stream: string, consumer: string, count: number}[]} consumers
 * @property {string[]} [unserved]
 * @property {string[]} [audience]
 * @property {string[]} [buckets]
 * @property {string} [kept_for]
 * @property {Progress} [progress]
 */
/** @typedef {{processed?: number, failed?: number, deleted?: number, remaining: number, queued?: number, payload_missing?: number, skipped?: number, taken_back?: number, vanished?: number, originals_kept?: number, restore?: number, note?: string, causes?: {cause: string, count: number}[]}} Progress */

const VERBS = { replay: "Replay", export: "Export", delete: "Delete" };

/**
 * The buttons for a selection. `back` is where to go once it is gone.
 * @param {() => Record<string, string>} selection
 */
export function actions(selection, suffix = "", back = "") {
  /** @type {Action[]} */
  const allowed = session.readOnly ? ["export"] : ["replay", "export", "delete"];
  return allowed.map((action) => button(VERBS[action] + suffix, () => ask(action, selection(), { back }), action === "delete" ? "danger" : ""));
}

function open() {
  const dialog = h("dialog", { "aria-label": "Action" });
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @param {HTMLDialogElement} dialog @param {import("./dom.js").Child[]} content @param {(HTMLElement | false)[]} buttons The first gets the focus. */
function show(dialog, content, buttons) {
  fill(dialog, ...content, h("div", { class: "bar" }, h("span"), ...buttons));
  buttons.find((one) => one !== false)?.focus();
}

/** @param {Action} action @param {Record<string, string>} selection @param {{data?: string, back?: string}} options */
export async function ask(action, selection, options, dialog = open()) {
  const cancel = button("Cancel", () => dialog.close());
  const fail = (/** @type {unknown} */ error) => show(dialog, [problem(error)], [button("Close", () => dialog.close())]);
  show(dialog, [notice("Selecting…", "Nothing is changed yet.")], [cancel]);
  const query = new URLSearchParams(selection);
  try {
    const body = options.data === undefined ? undefined : { data: options.data };
    /** @type {Job} */
    const job = await (action === "export" ? get(`export/plan?${query}`) : post(`${action}?${query}`, body));
    if (!job.selected) return show(dialog, [notice("Nothing is selected", "Those entries may have been replayed or deleted since.")], [cancel]);
    const confirm = async () => {
      show(dialog, [notice("Working…")], []);
      if (action !== "export") {
        const started = await post(`jobs/${job.id}/start`);
        // Escape may have closed the dialog meanwhile, and the job must not run unseen.
        return follow(started, options.back, dialog.open ? dialog : open());
      }
      await download(`export?${query}`, "dead-letters.jsonl");
      dialog.close();
    };
    const stuck = job.unserved?.length === job.consumers.length;
    const republish = () => ask(action, { ...selection, republish: "true" }, options, dialog);
    const verb = job.audience ? "Republish" : VERBS[action];
    const go = button(`${verb} ${number(job.selected)}`, () => confirm().catch(fail), action === "delete" ? "primary danger" : "primary");
    show(dialog, question(action, verb, job, options.data !== undefined), [cancel, stuck ? button("Republish instead…", republish) : go]);
  } catch (error) {
    fail(error);
  }
}

/** @param {Action} action @param {string} verb @param {Job} job @param {boolean} corrected */
function question(action, verb, job, corrected) {
  const effect = {
    replay: job.audience
      ? `They are published on their original subjects, where all of these consumers will see them: ${job.audience.join(", ") || "none"}.`
      : "Only the consumer that failed gets them again.",
    export: "The file holds the whole messages.",
    delete: job.kept_for ? `The history keeps a copy for ${job.kept_for}.` : "They are deleted for good.",
  };
  return [
    h("h2", {}, `${verb} ${count(job.selected, "dead letter", "dead letters")}?`),
    h("p", {}, `Scope: ${clip(job.scope, 300)}. ${effect[action]}`),
    corrected && h("p", {}, "It is sent with the corrected body.", job.audience && " The original stays in the DLQ, since nothing tells whether a republished correction is accepted."),
    ...(job.buckets ?? []).map((name) => h("p", { class: "warning" }, `${name} keeps the latest value of each key, so this is a write. An entry whose key has a newer value stays.`)),
    h("ul", {}, ...job.consumers.slice(0, 10).map((one) => h("li", {}, `${number(one.count)} of ${one.stream}/${one.consumer}`)), job.consumers.length > 10 && h("li", {}, "and more")),
    ...(job.unserved ?? []).map((scope) => h("p", { class: "warning" }, `No sidecar serves ${scope}, so its entries stay. `, ...prose("Start `redrive run` for it."))),
    h("p", { class: "quiet small" }, "The same from a terminal:"),
    terminal(job.command),
  ];
}

/**
 * Shows a running job until it is done. It goes on if the page is closed, and is shown again on the next visit.
 * @param {Job} job
 */
export async function follow(job, back = "", dialog = open()) {
  const live = h("div", { role: "status" });
  const stop = button("Stop", () => post(`jobs/${job.id}/stop`).catch((error) => live.append(problem(error))), "danger");
  show(dialog, [live], [stop]);
  // Escape must not hide the only way to stop it. A browser lets only the first `cancel` be refused, so the key is too.
  const hold = (/** @type {Event} */ event) => job.state === "running" && event.preventDefault();
  dialog.addEventListener("cancel", hold);
  dialog.addEventListener("keydown", (event) => event.key === "Escape" && hold(event));
  dialog.addEventListener("close", () => {
    // A correction that failed stays in the editor, for another try.
    if (job.progress?.failed && job.command.endsWith("--data FILE")) return;
    if (back && job.progress?.remaining === 0) location.hash = back;
    else dispatchEvent(new Event("hashchange"));
  });
  try {
    while (job.state === "running" && dialog.open) {
      fill(live, ...progress(job));
      await new Promise((resolve) => setTimeout(resolve, 250));
      job = await get(`jobs/${job.id}`);
    }
    fill(live, ...progress(job));
  } catch (error) {
    job.state = "unknown";
    live.append(problem(error));
  }
  show(dialog, [live], [button("Close", () => dialog.close(), "primary")]);
}

/** @param {Job} job */
function progress({ action, state, selected, progress: now = { remaining: selected } }) {
  const isReplay = action === "replay";
  const title = state === "running" ? (isReplay ? "Replaying…" : "Deleting…") : now.remaining || now.failed ? "Ended, with some left" : "Done";
  /** @type {[string, string, string?][]} */
  const counts = isReplay
    ? [["processed", number(now.processed ?? 0), "good"], ["failed", number(now.failed ?? 0), now.failed ? "critical" : ""]]
    : [["deleted", number(now.deleted ?? 0)]];
  /** @type {[number | undefined, string][]} */
  const notes = [
    [now.failed, "failed again, and are in the DLQ"],
    [now.queued, "are with the app or in the replay queue, and will still be delivered"],
    [now.taken_back, "were taken back from the replay queue"],
    [now.vanished, "vanished from the replay queue, and are not known to be processed"],
    [now.originals_kept, "stay in the DLQ too, as they were; delete them once their corrections have worked"],
    [now.payload_missing, "have no payload, and were not sent"],
    [now.skipped, "had been taken by someone else"],
  ];
  return [
    h("h2", {}, title),
    h("progress", { max: `${selected}`, value: `${selected - now.remaining}`, "aria-label": "Progress" }),
    figures([...counts, ["remaining", number(now.remaining)]]),
    now.note && h("p", { class: "warning" }, now.note),
    ...notes.map(([amount, note]) => Boolean(amount) && h("p", { class: "quiet" }, `${number(amount ?? 0)} ${note}.`)),
    now.restore !== undefined && h("p", { class: "quiet" }, ...prose(`To undo it: \`redrive dlq restore ${now.restore}\``)),
    ...(now.causes ?? []).map(({ cause, count: times }) => h("pre", {}, `${number(times)} × ${clip(cause, 300)}`)),
  ];
}
