// Who changed what, and the way back from a delete.

import { ask, isAllowed } from "./actions.js";
import { loader, session } from "./api.js";
import { button, clip, h, heading, notice, number, prose, table, utc } from "./dom.js";

/** @typedef {{number: number, time: string, action: string, who: string, selection: string, count: number, forever: boolean, stopped: string | null, outcome: string}} Action */

/** @type {import("./main.js").View} */
export function actionHistory(_query, signal) {
  return [heading("History"), h("div", { class: "card" }, loader("history", { signal, waiting: "Reading the history." }, render))];
}

/** @param {Action[]} rows */
function render(rows) {
  if (!rows.length) return [notice("No actions yet", "Whatever changes a dead letter or a retry, here or from a terminal, is recorded.")];
  const restore = (/** @type {Action} */ row) => row.action === "rm" && !row.forever && button("Restore", () => ask("restore", { action: `${row.number}` }));
  const stopped = (/** @type {Action} */ row) => row.stopped && h("div", { class: "warning small" }, "stopped", !session.hidesBodies && `: ${clip(row.stopped)}`);
  return [
    table(rows, [
      ["Number", "number tight", (row) => `${row.number}`],
      ["Time", "tight", (row) => utc(row.time)],
      ["Action", "tight", (row) => `${row.action}${row.forever ? " --forever" : ""}`],
      ["Count", "number", (row) => number(row.count)],
      ["Who", "", (row) => row.who],
      ["Result", "", (row) => h("div", {}, row.outcome, stopped(row))],
      !session.hidesBodies && ["Selection", "", (row) => clip(row.selection)],
      isAllowed("restore") && ["Undo", "tight", restore],
    ]),
    h("p", { class: "quiet small" }, ...prose("The newest first, 200 at most; `redrive history` has all.")),
  ];
}
