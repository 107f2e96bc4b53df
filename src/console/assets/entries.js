// The lists of dead letters, of waiting retries and of queued replays.

import { actions } from "./actions.js";
import { get, loader, session, unlessHidden } from "./api.js";
import { ago, badge, button, clip, count, h, heading, link, notice, number, reason, table } from "./dom.js";
import { filterForm } from "./filters.js";

/** @typedef {keyof typeof LISTS} List */
/**
 * @typedef {{
 *   entry: number, id: string, stream: string, consumer: string, subject: string, died: string, reason: string, status: number | null,
 *   label: string, attempts: number, payload_missing: boolean, key?: string, holds_key?: boolean, waiting_behind?: number,
 *   due?: string, parked?: string, reprocess?: boolean
 * }} Entry
 */
/** `shown` were on earlier pages. @typedef {{list: List, filters: URLSearchParams, shown: number, total?: number, redraw: () => void}} State */

const LISTS = {
  entries: { store: "dlq", title: "Dead letters", none: "Nothing has died. Entries appear here while `redrive run` or `redrive watch` is running." },
  retries: { store: "retries", title: "Waiting retries", none: "Nothing waits in the retry queue. A short wait is spent in the sidecar, and is not listed." },
  queued: { store: "queued", title: "Queued replays", none: "Nothing waits in a replay queue." },
};

/** @param {List} list @returns {import("./main.js").View} */
export function listOf(list) {
  return (query, signal) => {
    const filters = new URLSearchParams([...query].filter(([name]) => !["after", "shown"].includes(name)));
    const selection = { ...Object.fromEntries(filters), in: LISTS[list].store };
    /** @type {State} */
    const state = { list, filters, shown: Number(query.get("shown")) || 0, redraw: () => part.dispatchEvent(new Event("redraw")) };
    const after = query.get("after") ?? "";
    const page = new URLSearchParams({ ...selection, after });
    // A limit counts from the first page.
    if (state.shown && page.has("limit")) page.set("limit", `${Math.max(0, Number(page.get("limit")) - state.shown)}`);
    const load = async () => {
      const found = await get(`entries?${page}`, signal);
      const total = after || found.next ? get(`count?${new URLSearchParams({ ...selection, after })}`, signal) : Promise.resolve({ count: found.entries.length, before: 0 });
      // The page is of use without its total, which may take long.
      total.then((all) => Object.assign(state, { total: all.count, shown: all.before })).then(state.redraw, () => null);
      return found;
    };
    const part = loader(load, { signal, waiting: "A filter that matches little has to read every entry." }, (found) => render(found, state));
    return [heading(LISTS[list].title), filterForm(list, filters), h("div", { class: "card" }, part)];
  };
}

/** @param {{entries: Entry[], next: number | null}} page @param {State} state */
function render({ entries: rows, next }, { list, filters, shown, total, redraw }) {
  const first = h("a", { href: link(list, filters) }, "First page");
  const none = `No ${LISTS[list].title.toLowerCase()}`;
  if (!rows.length && shown) return [notice("Nothing is left on this page", first)];
  if (!rows.length) return [filters.size ? notice(`${none} match`, "Widen or clear the filters.") : notice(none, LISTS[list].none)];
  // They are kept with the page in the browser's history, so that Back finds them.
  const ticked = rows.map((row) => row.entry).filter((entry) => history.state?.ticked?.includes(entry));
  const box = (/** @type {Entry} */ { entry }) => {
    const change = () => {
      history.replaceState({ ...history.state, ticked: ticked.includes(entry) ? ticked.filter((other) => other !== entry) : [...ticked, entry] }, "");
      redraw();
    };
    return h("input", { type: "checkbox", "aria-label": `Select entry ${entry}`, checked: ticked.includes(entry), change });
  };
  const range = `Entries ${number(shown + 1)} to ${number(shown + rows.length)}${total === undefined ? "" : ` of ${number(total)}`}, oldest first`;
  const selection = () => (ticked.length ? { entries: ticked.join(",") } : Object.fromEntries(filters));
  const chosen = ticked.length ? rows.filter((row) => ticked.includes(row.entry)) : total === rows.length ? rows : null;
  const buttons = actions(list, selection, ticked.length ? " selected" : filters.size ? " all matching" : " all", chosen?.every((row) => row.payload_missing) ? ["replay", "transform"] : []);
  const href = (/** @type {Entry} */ { entry, id }) => (list === "entries" ? link("entry", { number: `${entry}`, id }) : link("inspect", { id }));
  const onward = { ...Object.fromEntries(filters), after: `${next}`, shown: `${shown + rows.length}` };
  return [
    h("div", { class: "bar" }, h("h2", {}, ticked.length ? `${count(ticked.length, "entry", "entries")} selected` : range), ...buttons),
    table(rows, [
      ["Select", "tight", box],
      ["Entry", "number tight", (row) => h("a", { href: href(row) }, `${row.entry}`)],
      list === "retries" ? ["Due", "tight", (row) => (row.parked === "queue" ? "in turn" : ago(row.due ?? row.died))] : ["Died", "tight", (row) => !row.reprocess && ago(row.died)],
      list === "retries" && ["Attempts", "number", (row) => `${row.attempts}`],
      ["Consumer", "", (row) => `${row.stream}/${row.consumer}`],
      ["Subject", "", (row) => h("code", {}, clip(row.subject, 80))],
      rows.some((row) => row.key) && ["Key", "", key],
      ["Reason", "tight", (row) => (row.attempts || list === "entries" ? [reason(row), row.payload_missing && badge("payload missing")] : badge("not failed"))],
      !session.hidesBodies && ["Error", "", (row) => h("a", { href: href(row), tabindex: "-1" }, clip(row.label))],
    ], (row) => `${row.entry}`),
    h("p", { class: "bar" }, h("span", {}, shown > 0 && first), shown > 0 && button("Back", () => history.back()), next !== null && h("a", { href: link(list, onward) }, "Next page")),
  ];
}

/** @param {Entry} row */
function key({ key: name, holds_key: holds, waiting_behind: behind }) {
  const held = holds && h("div", { class: "warning small" }, "holds its key", behind !== undefined && `; ${number(behind)} behind it`);
  return h("div", {}, name && h("code", {}, unlessHidden(clip(name, 60))), held);
}
