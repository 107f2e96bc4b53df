// What became of one message.

import { loader, unlessHidden } from "./api.js";
import { ago, badge, facts, field, form, h, heading, link, notice, prose, utc } from "./dom.js";

/**
 * @typedef {{
 *   state: string, detail: string, id: string | null, stream: string, consumer: string, sequence: number, subject: string | null,
 *   published: string | null, attempts: number | null, error: string | null, due: string | null, entry: number | null, removed_by: number | null
 * }} Story
 */

const FIELDS = [["Redrive-Id", "id", "or the next three"], ["Stream", "stream", "ORDERS"], ["Sequence", "sequence", "4711"], ["Consumer", "consumer", "each"]];
const COLOURS = new Map([["done", "good"], ["dead", "critical"], ["waiting", "warning"]]);

/** @type {import("./main.js").View} */
export function inspect(query, signal) {
  const fields = FIELDS.map(([label = "", name = "", example = ""]) => field(label, name, query.get(name) ?? "", example));
  const advice = h("span", {}, "To find one by an id of your own, search the bodies of the ", h("a", { href: link("entries") }, "dead letters"), " or the ", h("a", { href: link("retries") }, "retries"), ".");
  return [
    heading("Inspect a message"),
    form("inspect", [...fields, h("button", { class: "primary" }, "Find")]),
    query.size ? loader(`inspect?${query}`, { signal, waiting: "Asking JetStream and the sidecars." }, (all) => all.map(story)) : notice("Which message?", advice),
  ];
}

/** @param {Story} one */
function story(one) {
  const scope = { stream: one.stream, consumer: one.consumer };
  const entry = one.state === "dead" ? link("entry", { number: `${one.entry}`, id: one.id ?? "" }) : link("retries", { ...scope, sequence: `${one.sequence}` });
  return h(
    "section",
    { class: "card" },
    h("h2", {}, badge(one.state, COLOURS.get(one.state) ?? ""), ` Message ${one.sequence} of `, h("a", { href: link("consumer", scope) }, `${one.stream}/${one.consumer}`)),
    facts([
      ["State", h("span", {}, ...prose(one.detail))],
      ["Entry", one.entry !== null && h("a", { href: entry }, `${one.entry}`)],
      ["Removed by", one.removed_by !== null && h("a", { href: link("history") }, `action ${one.removed_by}`)],
      ["Attempts", `${one.attempts ?? "unknown"}`],
      ["Last error", one.error && unlessHidden(one.error)],
      ["Next due", one.due && h("span", {}, `${utc(one.due)}, `, ago(one.due))],
      ["Subject", one.subject && h("code", {}, one.subject)],
      ["Published", one.published && utc(one.published)],
      ["Id", one.id && h("code", {}, one.id)],
    ]),
  );
}
