// The form above a list: the selection flags of the commands.

import { session } from "./api.js";
import { field, form, h, link } from "./dom.js";

const REASONS = ["", "rejected", "failed", "timeout", "crashed", "max-deliveries", "terminated", "undeliverable"];
/** Each filter's label, and an example. */
const FILTERS = {
  stream: ["Stream", "any"],
  consumer: ["Consumer", "any"],
  subject: ["Subject", "orders.>"],
  reason: ["Reason", ""],
  group: ["Group", "any"],
  error: ["Error", "contains"],
  contains: ["Body", "contains"],
  where: ["Where (jq)", ".order == 4711"],
  key: ["Key", "any"],
  id: ["Redrive-Id", "any"],
  sequence: ["Sequence", "any"],
  since: ["Since (UTC)", "2h"],
  until: ["Until (UTC)", "09:30"],
  limit: ["Limit", "all"],
};
const SEARCH_IN_TEXTS = ["error", "contains", "where", "key"];

/** @param {string} view @param {URLSearchParams} filters */
export function filterForm(view, filters) {
  const one = (/** @type {[string, string[]]} */ [name, [label = "", example = ""]]) => {
    const value = filters.get(name) ?? "";
    if (name !== "reason") return !(session.hidesBodies && SEARCH_IN_TEXTS.includes(name)) && field(label, name, value, example);
    return h("label", {}, label, h("select", { name }, ...REASONS.map((reason) => h("option", { value: reason, selected: reason === value }, reason || "any"))));
  };
  const buttons = [h("button", { class: "primary" }, "Filter"), filters.size > 0 && h("a", { href: link(view) }, "Clear filters")];
  return form(view, [...Object.entries(FILTERS).map(one), ...buttons], tidy);
}

/** What the page shows can be pasted back. @param {string} name @param {string} typed */
function tidy(name, typed) {
  const text = typed.trim();
  if (name === "error") return text.replace(/(?<=.)…$/, "");
  if (name !== "since" && name !== "until") return text;
  const [, day = new Date().toISOString().slice(0, 10), hour, rest] = /^(?:(\d{4}-\d\d-\d\d)[ T])?(\d\d?)(:\d\d(?::[\d.]+)?)(?: ?UTC)?$/i.exec(text) ?? [];
  // A time is shown without its fraction, so "until" takes all of that second.
  const fraction = name === "until" && rest?.length === ":00:00".length ? ".999999999" : "";
  return hour ? `${day}T${hour.padStart(2, "0")}${rest}${fraction}Z` : text;
}
