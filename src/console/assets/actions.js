// The buttons that act on a selection. Each states its scope and asks; `jobs.js` then shows what really happened.

import { download, get, post, problem, session } from "./api.js";
import { button, clip, count, fill, h, notice, number, prose, terminal } from "./dom.js";
import { follow } from "./jobs.js";

/** @typedef {import("./jobs.js").Job} Job */
/** @typedef {Job["action"] | "transform"} Action */
/**
 * @typedef {object} Options
 * @property {{data: string} | {transform: string}} [correction]
 * @property {string} [back] Where to go once the selection is gone.
 * @property {(job: Job) => void} [starting]
 * @property {string} [call] What plans it, if not the call of its name.
 */

/** @type {Record<Action, string>} */
const VERBS = { replay: "Replay", transform: "Transform", export: "Export", delete: "Delete", cancel: "Take back", "retry-now": "Retry", "give-up": "Give up", restore: "Restore" };
/** @type {Record<import("./entries.js").List, Action[]>} */
const OFFERED = { entries: ["replay", "transform", "export", "delete"], retries: ["retry-now", "give-up"], queued: ["cancel"] };

/** The exports whose files this page has saved. @type {Set<string>} */
const saved = new Set();

/** @param {Action} action */
export function isAllowed(action) {
  return (action === "export" || !session.readOnly) && !(session.hidesBodies && ["export", "transform"].includes(action));
}

/**
 * @param {import("./entries.js").List} list
 * @param {() => Record<string, string>} selection
 * @param {Action[]} without
 * @param {Options} options
 */
export function actions(list, selection, suffix = "", without = [], options = {}) {
  const begin = (/** @type {Action} */ action) => (action === "transform" ? askForTransform(selection(), options) : ask(action, selection(), options));
  const offered = OFFERED[list].filter((action) => isAllowed(action) && !without.includes(action));
  return offered.map((action) => button(VERBS[action] + suffix, () => begin(action), action === "delete" ? "danger" : ""));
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

/** @param {Record<string, string>} selection @param {Options} options */
function askForTransform(selection, options, dialog = open()) {
  const area = h("textarea", { rows: "3", spellcheck: "false", placeholder: '.currency = "CHF"', "aria-label": "jq expression" });
  area.value = transformOf(options) ?? "";
  const preview = () => area.value.trim() && ask("replay", selection, { ...options, correction: { transform: area.value } }, dialog);
  const advice = "Each JSON body is replayed as this jq expression rewrites it. An original stays in the DLQ until its correction is accepted.";
  show(dialog, [h("h2", {}, "Transform and replay"), h("p", {}, advice), area], [button("Cancel", () => dialog.close()), button("Preview", preview, "primary")]);
  area.focus();
}

/** @param {Options} options */
function transformOf({ correction }) {
  return correction && "transform" in correction ? correction.transform : undefined;
}

/** @param {Job["action"]} action @param {Record<string, string>} selection @param {Options} options */
export async function ask(action, selection, options = {}, dialog = open()) {
  const cancel = button("Cancel", () => dialog.close());
  const change = transformOf(options) !== undefined && button("Change the expression", () => askForTransform(selection, options, dialog));
  const fail = (/** @type {unknown} */ error) => show(dialog, [problem(error)], [change, button("Close", () => dialog.close())]);
  show(dialog, [notice("Selecting…", "Nothing is changed yet.")], [cancel]);
  const query = new URLSearchParams(selection);
  try {
    /** @type {Job} */
    const job = await (action === "export" ? get(`export/plan?${query}`) : post(options.call ?? `${action}?${query}`, options.correction));
    if (!job.selected) return show(dialog, [notice("Nothing is selected", "Those entries have been moved or deleted since.")], [cancel]);
    const confirm = async () => {
      show(dialog, [notice("Working…")], []);
      options.starting?.(job);
      if (action === "export") return await save(job, dialog, options);
      const started = await post(`jobs/${job.id}/start`);
      dialog.close();
      follow(started, options.back);
    };
    const stuck = job.unserved?.length === job.consumers.length;
    const republish = () => ask(action, { ...selection, republish: "true" }, options, dialog);
    const verb = job.audience ? "Republish" : VERBS[action];
    const go = button(`${verb} ${number(job.selected)}`, () => confirm().catch(fail), action === "delete" ? "primary danger" : "primary");
    show(dialog, question(verb, job, options), [cancel, change, stuck ? button("Republish instead…", republish) : go]);
  } catch (error) {
    fail(error);
  }
}

/** Only the page that has saved the file offers to delete what is in it. @param {{id: string}} job @param {Options} options @param {HTMLDialogElement} [dialog] */
export function deleteExported({ id }, options = {}, dialog = undefined) {
  return saved.has(id) && isAllowed("delete") && button("Delete what I exported", () => ask("delete", {}, { ...options, call: `jobs/${id}/delete` }, dialog), "danger");
}

/** @param {Job} planned @param {HTMLDialogElement} dialog @param {Options} options */
async function save({ id }, dialog, options) {
  show(dialog, [notice("Exporting…")], [button("Stop", () => post(`jobs/${id}/stop`).catch(() => dialog.close()), "danger")]);
  await download(`jobs/${id}/export`, "dead-letters.jsonl");
  /** @type {{done: number, skipped: number}} */
  const { done, skipped } = (await get(`jobs/${id}`)).progress;
  saved.add(id);
  const result = [
    h("h2", {}, `Exported ${count(done, "dead letter", "dead letters")}`),
    h("p", {}, ...prose("Check that your browser has saved `dead-letters.jsonl`.")),
    skipped > 0 && h("p", { class: "warning" }, `${number(skipped)} had been replayed or deleted since they were counted.`),
  ];
  show(dialog, result, [button("Close", () => dialog.close()), done > 0 && deleteExported({ id }, options, dialog)]);
}

/** @param {string} verb @param {Job} job @param {Options} options */
function question(verb, job, { correction, call }) {
  const effect = {
    replay: job.audience
      ? `They are published on their original subjects, where all of these consumers will see them: ${job.audience.join(", ") || "none"}.`
      : "Only the consumer that failed gets them again.",
    export: "The file holds the whole messages.",
    delete: job.kept_for ? `The history keeps a copy for ${job.kept_for}.` : "They are deleted for good.",
    cancel: "Dead letters return to the DLQ, and what waits to be reprocessed is dropped. What the app has already goes on.",
    "retry-now": "They become due at once, and are sent when a sidecar runs.",
    "give-up": "They become dead letters.",
    restore: "They return to the DLQ, under new numbers.",
  };
  const what = { cancel: "queued message", "retry-now": "waiting message", "give-up": "waiting message" }[/** @type {string} */ (job.action)] ?? "dead letter";
  const scope = job.action === "restore" ? "" : call ? "Scope: exactly those in the file. " : `Scope: ${clip(job.scope, 300)}. `;
  return [
    h("h2", {}, `${verb} ${count(job.selected, what, `${what}s`)}?`),
    h("p", {}, scope, effect[job.action]),
    correction && "data" in correction && h("p", {}, "It is sent with the corrected body."),
    correction && job.audience && h("p", {}, "The originals stay in the DLQ, since nothing tells whether a republished correction is accepted."),
    job.preview && h("pre", { tabindex: "0" }, job.preview.join("\n")),
    Boolean(job.parked) && h("p", { class: "warning" }, `Parked in order: ${number(job.parked ?? 0)}. Later messages of the same keys will go on, also under strict order.`),
    ...(job.buckets ?? []).map((name) => h("p", { class: "warning" }, `${name} keeps the latest value of each key, so this is a write. An entry whose key has a newer value stays.`)),
    h("ul", {}, ...job.consumers.slice(0, 10).map((one) => h("li", {}, `${number(one.count)} of ${one.stream}/${one.consumer}`)), job.consumers.length > 10 && h("li", {}, "and more")),
    ...(job.unserved ?? []).map((name) => h("p", { class: "warning" }, `No sidecar serves ${name}, so its entries stay. `, ...prose("Start `redrive run` for it."))),
    job.command && h("p", { class: "quiet small" }, "The same from a terminal:"),
    job.command && terminal(job.command),
  ];
}
