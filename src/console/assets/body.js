// A dead letter's body: shown, downloaded, or edited and replayed.

import { ask } from "./actions.js";
import { download, problem, session } from "./api.js";
import { button, count, fill, h, number, prose } from "./dom.js";
import { discardDraft, draftOf, keepDraft } from "./drafts.js";

/** A browser slows to a crawl on more text than this. */
const MAX_SHOWN = 200_000;

/** @param {import("./entry.js").Whole} whole @param {string} back */
export function body(whole, back) {
  if (whole.payload_missing) {
    return h("section", { class: "card" }, h("h2", {}, "Payload missing"), h("p", {}, `It could not be copied: ${whole.payload_missing_reason}. It cannot be replayed.`));
  }
  const title = () => h("h2", {}, `Body, ${count(whole.size, "byte", "bytes")}`);
  const note = (/** @type {string} */ text) => h("p", { class: "quiet small" }, ...prose(text));
  const card = h("section", { class: "card" }, title(), note("This console hides bodies."));
  if (session.hidesBodies) return card;
  const obstacle = whole.body_is_binary ? "it is not text" : whole.size > MAX_SHOWN && `it is over ${number(MAX_SHOWN)} bytes`;
  const editable = !session.readOnly && !obstacle;
  const save = () => download(`entries/${whole.entry}/body`, `entry-${whole.entry}.${whole.body_is_binary ? "bin" : "txt"}`).catch((error) => card.append(problem(error)));
  const view = () =>
    fill(
      card,
      h("div", { class: "bar" }, title(), editable && button("Edit", () => edit().focus()), button("Download", save)),
      whole.body_shown.length > MAX_SHOWN && note(`Only the first ${number(MAX_SHOWN)} characters are shown. Download gives all of it.`),
      whole.size ? h("pre", { tabindex: "0", class: whole.body_is_binary ? "hex" : "" }, whole.body_shown.slice(0, MAX_SHOWN)) : note("Empty."),
      !session.readOnly && obstacle && note(`It cannot be edited here, since ${obstacle}. Download it, and use \`redrive dlq replay ${whole.entry} --data FILE\`.`),
    );
  const edit = () => {
    const kept = note("Your edit is kept in this browser until the app accepts it or you discard it. If it fails, the original stays in the DLQ.");
    const keep = (/** @type {{job?: string}} */ replay) =>
      keepDraft(whole.id, { text: area.value, ...replay }) || fill(kept, h("b", { class: "critical" }, "The browser has no room to keep this edit. Copy it before you leave."));
    /** @type {HTMLTextAreaElement} */
    const area = h("textarea", { rows: "14", spellcheck: "false", "aria-label": "Corrected body", input: () => keep({}) });
    area.value = draftOf(whole.id)?.text ?? whole.data ?? "";
    const correction = () => ({ data: withLineEndsOf(whole.data ?? "", area.value) });
    const replay = () => ask("replay", { entries: `${whole.entry}` }, { correction: correction(), back, starting: (job) => keep({ job: job.id }) });
    const discard = () => {
      discardDraft(whole.id);
      view();
      card.querySelector("button")?.focus();
    };
    fill(card, h("div", { class: "bar" }, title(), button("Discard", discard), button("Replay with this body", replay, "primary")), area, kept);
    return area;
  };
  if (editable && draftOf(whole.id)) edit();
  else view();
  return card;
}

/**
 * A text area turns every line end into a line feed. Each line gets its own back, and a new one that of its neighbour.
 * @param {string} original
 * @param {string} edited
 */
function withLineEndsOf(original, edited) {
  const [before, ends, after] = [original.split(/\r\n?|\n/), original.match(/\r\n?|\n/g) ?? [], edited.split("\n")];
  const sameAtEnd = after.toReversed().findIndex((line, back) => line !== before.at(-1 - back));
  const [added, tail] = [after.length - before.length, sameAtEnd < 0 ? 0 : after.length - sameAtEnd];
  const places = Map.groupBy(before.keys(), (index) => before[index]);
  let [next, changed] = [0, 0];
  // The line that it was: the next with the same text, or else the one in whose place it stands.
  const source = (/** @type {string} */ line, /** @type {number} */ index) => {
    if (index >= tail) return index - added;
    const same = places.get(line) ?? [];
    const [found] = same.splice(same.findIndex((place) => place >= next), 1);
    if (found === undefined) return next + changed++;
    [next, changed] = [found + 1, 0];
    return found;
  };
  return after.map((line, index) => (index < after.length - 1 ? line + (ends[source(line, index)] ?? ends.at(-1) ?? "\n") : line)).join("");
}
