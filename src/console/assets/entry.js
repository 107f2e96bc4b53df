// One dead letter: its cause, details and headers.

import { actions } from "./actions.js";
import { Failure, get, loader, session, unlessHidden } from "./api.js";
import { body } from "./body.js";
import { clip, count, facts, h, heading, link, notice, reason, utc } from "./dom.js";

/**
 * @typedef {import("./entries.js").Entry & {
 *   group: string, sequence: number, published: string | null, replays: number, size: number,
 *   headers: Record<string, string[]>, data?: string, payload_missing_reason?: string, body_is_binary: boolean,
 *   error_shown: string, body_shown: string, first_cause?: {reason: string, status: number | null}, first_error_shown?: string
 * }} Whole
 */

/** @type {import("./main.js").View} */
export function entry(query, signal) {
  const [number, id] = [query.get("number") ?? "", query.get("id")];
  const render = (/** @type {Whole | null} */ whole) => {
    if (!whole) return [heading(`Entry ${number}`), notice("It is no longer in the DLQ", h("a", { href: link("inspect", { id: id ?? "" }) }, "See what became of it"))];
    // With its id, the link still leads to the message once it has failed again.
    history.replaceState(history.state, "", link("entry", { number: `${whole.entry}`, id: whole.id }));
    const back = link("entries", { stream: whole.stream, consumer: whole.consumer });
    const buttons = actions("entries", () => ({ entries: `${whole.entry}` }), "", whole.payload_missing ? ["replay", "transform"] : ["transform"], { back });
    return [
      heading(`Entry ${whole.entry}`, ...buttons),
      `${whole.entry}` !== number && h("p", { class: "warning" }, `This was entry ${number}. It has left the DLQ and come back, so it has a new number.`),
      cause(whole),
      firstCause(whole),
      h("div", { class: "columns" }, details(whole), body(whole, back)),
    ];
  };
  return [loader(() => find(number, id, signal), { signal, waiting: "Reading the message." }, render)];
}

/** @param {string} number @param {string | null} id @param {AbortSignal} signal @returns {Promise<Whole | null>} */
async function find(number, id, signal) {
  const whole = await get(`entries/${encodeURIComponent(number)}`, signal).catch((error) => {
    if (!id || !(error instanceof Failure) || error.status !== 404) throw error;
  });
  if (!id || whole?.id === id) return whole;
  const latest = (await get(`entries?${new URLSearchParams({ id })}`, signal)).entries.at(-1);
  return latest ? get(`entries/${latest.entry}`, signal) : null;
}

/** @param {Whole} whole */
function cause(whole) {
  const more = whole.error_shown.trim() !== whole.label && whole.error_shown.trim();
  return h("section", { class: "card" }, h("h2", {}, reason(whole), " ", session.hidesBodies ? "The error is hidden" : clip(whole.label, 300)), more && h("pre", { tabindex: "0" }, more));
}

/** Why it died before any replay. @param {Whole} whole */
function firstCause({ first_cause: first, first_error_shown: shown }) {
  const error = !session.hidesBodies && shown?.trim();
  return first && h("section", { class: "card" }, h("h2", {}, "First cause ", reason(first)), error && h("pre", { tabindex: "0" }, error));
}

/** @param {Whole} whole */
function details(whole) {
  const scope = { stream: whole.stream, consumer: whole.consumer };
  const headers = Object.entries(whole.headers).flatMap(([name, values]) => values.map((value) => /** @type {[string, Node]} */ ([name, h("code", {}, unlessHidden(value))])));
  const behind = whole.waiting_behind === undefined ? "Later messages" : count(whole.waiting_behind, "message", "messages");
  const waiting = link("retries", session.hidesBodies ? scope : { ...scope, key: whole.key ?? "" });
  return h(
    "section",
    { class: "card" },
    h("h2", {}, "Details"),
    facts([
      ["Consumer", h("a", { href: link("consumer", scope) }, `${whole.stream}/${whole.consumer}`)],
      ["Subject", h("code", {}, whole.subject)],
      ["Key", whole.key && h("code", {}, unlessHidden(whole.key))],
      ["Holds its key", whole.holds_key && h("a", { href: waiting }, `${behind} behind it`)],
      ["Group", h("a", { href: link("entries", { ...scope, group: whole.group }) }, whole.group)],
      ["Died", `${utc(whole.died)}, after ${count(whole.attempts, "attempt", "attempts")}`],
      ["Published", `${whole.published ? `${utc(whole.published)}, as` : "as"} sequence ${whole.sequence}`],
      ["Replays", `${whole.replays}`],
      ["Id", h("code", {}, whole.id)],
    ]),
    h("br"),
    h("h2", {}, "Headers"),
    headers.length ? facts(headers) : h("p", { class: "quiet" }, "None."),
  );
}
