// One dead letter: its cause, headers and body.

import { actions, ask } from "./actions.js";
import { download, loader, problem, session } from "./api.js";
import { button, clip, count, fill, h, link, reason } from "./dom.js";

/** A browser slows to a crawl on more text than this. */
const MAX_SHOWN = 200_000;

/**
 * @typedef {import("./entries.js").Entry & {
 *   id: string, group: string, sequence: number, published: string | null, attempts: number, replays: number, size: number,
 *   headers: Record<string, string[]>, data?: string, data_base64?: string, payload_missing_reason?: string,
 *   error_shown: string, body_shown: string, first_cause?: {reason: string, status: number | null}, first_error_shown?: string
 * }} Whole
 */

/** @type {import("./main.js").View} */
export function entry(query, signal) {
  const number = query.get("number") ?? "";
  const bar = h("div", { class: "bar" }, h("h1", {}, `Entry ${number}`));
  const render = (/** @type {Whole} */ whole) => {
    const back = link("entries", { stream: whole.stream, consumer: whole.consumer });
    bar.append(...actions(() => ({ entries: number }), "", back));
    return [cause(whole), ...firstCause(whole), h("div", { class: "columns" }, facts(whole), body(whole, back))];
  };
  return [bar, loader(`entries/${encodeURIComponent(number)}`, { signal, waiting: "Reading the message." }, render)];
}

/** @param {Whole} whole */
function cause(whole) {
  const more = whole.error_shown.trim() !== whole.label && whole.error_shown.trim();
  return h("section", { class: "card" }, h("h2", {}, reason(whole), " ", clip(whole.label, 300)), more && h("pre", { tabindex: "0" }, more));
}

/** Why it died before any replay. @param {Whole} whole */
function firstCause(whole) {
  if (!whole.first_cause) return [];
  const error = whole.first_error_shown?.trim() ?? "";
  return [h("section", { class: "card" }, h("h2", {}, "First cause ", reason(whole.first_cause)), error && h("pre", { tabindex: "0" }, error))];
}

/** @param {Whole} whole */
function facts(whole) {
  const scope = { stream: whole.stream, consumer: whole.consumer };
  const list = (/** @type {[string, import("./dom.js").Child][]} */ pairs) =>
    h("dl", {}, ...pairs.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
  /** @type {[string, Node][]} */
  const headers = Object.entries(whole.headers).flatMap(([name, values]) => values.map((value) => /** @type {[string, Node]} */ ([name, h("code", {}, value)])));
  return h(
    "section",
    { class: "card" },
    h("h2", {}, "Details"),
    list([
      ["Consumer", h("a", { href: link("consumer", scope) }, `${whole.stream}/${whole.consumer}`)],
      ["Subject", h("code", {}, whole.subject)],
      ["Group", h("a", { href: link("entries", { ...scope, group: whole.group }) }, whole.group)],
      ["Died", `${new Date(whole.died).toLocaleString()}, after ${count(whole.attempts, "attempt", "attempts")}`],
      ["Published", whole.published ? `${new Date(whole.published).toLocaleString()}, as sequence ${whole.sequence}` : `as sequence ${whole.sequence}`],
      ["Replays", `${whole.replays}`],
      ["Id", h("code", {}, whole.id)],
    ]),
    h("br"),
    h("h2", {}, "Headers"),
    headers.length ? list(headers) : h("p", { class: "quiet" }, "None."),
  );
}

/** @param {Whole} whole @param {string} back */
function body(whole, back) {
  const card = h("section", { class: "card" });
  if (whole.payload_missing) {
    fill(card, h("h2", {}, "Payload missing"), h("p", {}, `It could not be copied: ${whole.payload_missing_reason}. It cannot be replayed.`));
    return card;
  }
  const title = h("h2", {}, `Body, ${count(whole.size, "byte", "bytes")}`);
  const isHex = whole.body_shown.startsWith("00000000  ");
  const save = () => download(`entries/${whole.entry}/body`, `entry-${whole.entry}.${isHex ? "bin" : "txt"}`).catch((error) => card.append(problem(error)));
  const view = () => {
    const editable = !session.readOnly && !isHex && whole.size <= MAX_SHOWN;
    const text = whole.size ? h("pre", { tabindex: "0", class: isHex ? "hex" : "" }, clip(whole.body_shown, MAX_SHOWN)) : h("p", { class: "quiet" }, "Empty.");
    fill(card, h("div", { class: "bar" }, title, editable && button("Edit", edit), button("Download", save)), text);
  };
  const edit = () => {
    const area = h("textarea", { rows: "14", spellcheck: "false", "aria-label": "Corrected body" });
    area.value = whole.data ?? "";
    // A text area turns every line ending into a line feed.
    const ending = whole.data?.includes("\r\n") && !/(?<!\r)\n/.test(whole.data) ? "\r\n" : "\n";
    const replay = () => ask("replay", { entries: `${whole.entry}` }, { data: area.value.replaceAll("\n", ending), back });
    const cancel = () => {
      view();
      card.querySelector("button")?.focus();
    };
    const note = h("p", { class: "quiet small" }, "If the corrected message fails too, the original stays in the DLQ.");
    fill(card, h("div", { class: "bar" }, title, button("Cancel", cancel), button("Replay with this body", replay, "primary")), area, note);
    area.focus();
  };
  view();
  return card;
}
