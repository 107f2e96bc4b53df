// Every consumer, worst first.

import { loader } from "./api.js";
import { badge, count, h, link, notice, number, svg, table } from "./dom.js";

/**
 * @typedef {object} Row
 * @property {string} stream
 * @property {string} consumer
 * @property {string} verdict
 * @property {string} severity
 * @property {number[]} trend
 * @property {{arrivals: number, acks: number}} rates
 * @property {{state: string, cause: string | null}[]} sidecars
 * @property {number | null} dead_letters
 * @property {number | null} queued
 */

/** @type {import("./main.js").View} */
export function overview(_query, signal) {
  const waiting = "Asking JetStream for its consumers.";
  return [h("div", { class: "bar" }, h("h1", {}, "Consumers")), loader("consumers", { signal, waiting, every: 2000 }, render)];
}

/** @param {Row[]} rows */
function render(rows) {
  if (!rows.length) return [notice("No consumers yet", "Create one, or start `redrive run --create-consumer`. It will appear here.")];
  const scope = (/** @type {Row} */ { stream, consumer }) => ({ stream, consumer });
  const rate = (/** @type {Row} */ row, /** @type {number} */ value) => (row.trend.length > 1 ? number(value) : "–");
  const troubled = rows.filter((row) => row.severity !== "info").length;
  // One sample cannot tell that all is well.
  const calm = rows.some((row) => row.trend.length === 1) ? "measuring" : "none needs attention";
  const summary = troubled ? `${count(troubled, "needs", "need")} attention` : calm;
  return [
    h("p", { class: "quiet" }, `${count(rows.length, "consumer", "consumers")}; ${summary}. Updated at ${new Date().toLocaleTimeString()}.`),
    h(
      "div",
      { class: "card" },
      table(rows, [
        ["Health", "tight", (row) => (row.severity !== "info" ? badge(row.severity) : row.trend.length > 1 && badge("ok", "good"))],
        ["Consumer", "", (row) => h("div", {}, h("a", { href: link("consumer", scope(row)) }, h("b", {}, `${row.stream}/${row.consumer}`)), verdict(row))],
        ["Backlog", "number", (row) => number(row.trend.at(-1) ?? 0)],
        ["Trend", "tight", trend],
        ["Arrivals/s", "number", (row) => rate(row, row.rates.arrivals)],
        ["Acks/s", "number", (row) => rate(row, row.rates.acks)],
        ["Sidecars", "tight", sidecars],
        ["Dead letters", "number", (row) => deadLetters(row, link("entries", scope(row)))],
      ]),
    ),
  ];
}

/** @param {Row} row */
function verdict(row) {
  const text = row.trend.length === 1 ? "measuring…" : row.verdict.slice(`${row.stream}/${row.consumer} `.length);
  return h("div", { class: "quiet small" }, text);
}

/** @param {Row} row */
function trend({ trend: values, severity }) {
  if (values.length < 2) return null;
  // A backlog of one or two is not drawn as a mountain.
  const most = Math.max(10, ...values);
  const points = values.map((value, index) => `${(100 * index) / (values.length - 1)},${19 - (18 * value) / most}`).join(" ");
  const label = `Backlog from ${values[0]} to ${values.at(-1)}`;
  const kind = `trend ${severity === "info" ? "good" : severity}`;
  return svg("svg", { class: kind, viewBox: "0 0 100 20", preserveAspectRatio: "none", role: "img", "aria-label": label }, svg("polyline", { points }));
}

/** @param {Row} row */
function sidecars(row) {
  const states = [...new Set(row.sidecars.map((sidecar) => sidecar.state))];
  const one = (/** @type {string} */ state) => badge(`${row.sidecars.filter((sidecar) => sidecar.state === state).length} ${state}`, state);
  return states.length ? states.map(one) : h("span", { class: "quiet" }, "none");
}

/** @param {Row} row @param {string} href */
function deadLetters({ dead_letters: dead, queued }, href) {
  if (dead === null) return "counting…";
  const waiting = queued ? h("div", { class: "quiet small" }, `${number(queued)} replaying`) : null;
  return [dead ? h("a", { href }, h("b", {}, number(dead))) : "0", waiting];
}
