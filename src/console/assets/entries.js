// The list of dead letters, with the CLI's filters.

import { actions } from "./actions.js";
import { loader } from "./api.js";
import { ago, button, clip, count, fill, h, link, notice, reason, table } from "./dom.js";

/** @typedef {{entry: number, stream: string, consumer: string, subject: string, died: string, reason: string, status: number | null, label: string, payload_missing: boolean}} Entry */

const REASONS = ["", "rejected", "failed", "timeout", "crashed", "max-deliveries", "terminated", "undeliverable"];
/** Each filter's name, and an example. */
const FILTERS = { stream: "any", consumer: "any", subject: "orders.>", reason: "", group: "any", error: "contains", since: "2h", until: "2026-03-01", limit: "all" };

/** @type {import("./main.js").View} */
export function entries(query, signal) {
  const filters = new URLSearchParams(query);
  filters.delete("after");
  filters.delete("shown");
  // A limit counts from the first page.
  const shown = Number(query.get("shown")) || 0;
  const page = new URLSearchParams(query);
  page.delete("shown");
  if (shown && page.has("limit")) page.set("limit", `${Math.max(0, Number(page.get("limit")) - shown)}`);
  const waiting = "A filter that matches little has to read the whole DLQ.";
  return [
    h("div", { class: "bar" }, h("h1", {}, "Dead letters")),
    form(filters),
    h("div", { class: "card" }, loader(`entries?${page}`, { signal, waiting }, (found) => list(found, filters, shown))),
  ];
}

/** @param {URLSearchParams} filters */
function form(filters) {
  const field = (/** @type {[string, string]} */ [name, placeholder]) => {
    const value = filters.get(name) ?? "";
    const options = REASONS.map((one) => h("option", { value: one, selected: one === value }, one || "any"));
    const input = name === "reason" ? h("select", { name }, ...options) : h("input", { name, value, placeholder, spellcheck: "false" });
    return h("label", {}, name.charAt(0).toUpperCase() + name.slice(1), input);
  };
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const given = [...new FormData(element)].map(([name, value]) => [name, `${value}`.trim()]).filter(([, value]) => value);
    const target = link("entries", new URLSearchParams(given));
    if (location.hash === target) dispatchEvent(new Event("hashchange"));
    location.hash = target;
  };
  const buttons = [h("button", { class: "primary" }, "Filter"), filters.size > 0 && h("a", { href: link("entries") }, "Clear filters")];
  const element = h("form", { class: "card filters", role: "search", submit }, ...Object.entries(FILTERS).map(field), ...buttons);
  return element;
}

/** @param {{entries: Entry[], next: number | null}} page @param {URLSearchParams} filters @param {number} shown */
function list({ entries: rows, next }, filters, shown) {
  const first = h("a", { href: link("entries", filters) }, "First page");
  if (!rows.length) {
    const advice = filters.size ? "Widen or clear the filters." : "Nothing has died. Entries appear here while `redrive run` or `redrive watch` is running.";
    return [notice(filters.size ? "No dead letters match" : "No dead letters", shown ? first : advice)];
  }
  /** @type {Set<number>} */
  const ticked = new Set();
  const bar = h("div", { class: "bar" });
  const refresh = () => {
    const title = ticked.size ? `${count(ticked.size, "entry", "entries")} selected` : `Entries ${shown + 1} to ${shown + rows.length}, oldest first`;
    const selection = () => (ticked.size ? { entries: [...ticked].join(",") } : Object.fromEntries(filters));
    fill(bar, h("h2", {}, title), ...actions(selection, ticked.size ? " selected" : filters.size ? " all matching" : " all"));
  };
  refresh();
  const box = (/** @type {Entry} */ { entry }) => {
    const change = () => {
      if (!ticked.delete(entry)) ticked.add(entry);
      refresh();
    };
    return h("input", { type: "checkbox", "aria-label": `Select entry ${entry}`, change });
  };
  const href = (/** @type {Entry} */ row) => link("entry", { number: `${row.entry}` });
  const onward = { ...Object.fromEntries(filters), after: `${next}`, shown: `${shown + rows.length}` };
  return [
    bar,
    table(rows, [
      ["Select", "tight", box],
      ["Entry", "number tight", (row) => h("a", { href: href(row) }, `${row.entry}`)],
      ["Died", "tight", (row) => ago(row.died)],
      ["Consumer", "", (row) => `${row.stream}/${row.consumer}`],
      ["Subject", "", (row) => h("code", {}, clip(row.subject, 80))],
      ["Reason", "tight", reason],
      ["Error", "", (row) => h("a", { href: href(row), tabindex: "-1" }, row.payload_missing && "(payload missing) ", clip(row.label))],
    ]),
    h("p", { class: "bar" }, h("span", {}, shown > 0 && first), shown > 0 && button("Back", () => history.back()), next !== null && h("a", { href: link("entries", onward) }, "Next page")),
  ];
}
