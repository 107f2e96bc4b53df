// Every consumer, worst first.

import { loader } from "./api.js";
import { badge, count, h, heading, link, notice, number, svg, table, utc } from "./dom.js";

/**
 * @typedef {object} Row
 * @property {string} stream
 * @property {string} consumer
 * @property {string} verdict
 * @property {string} health
 * @property {number} window
 * @property {string} sampled
 * @property {number[]} trend
 * @property {{pending: number, unacknowledged: number, retries_waiting: number | null}} backlog
 * @property {{arrivals: number, acks: number, redeliveries: number, given_up: number, estimated: boolean}} rates
 * @property {{state: string, blocked: string | null, unready: string | null}[]} sidecars
 * @property {number | null} dead_letters
 * @property {number | null} queued
 */

/** @type {import("./main.js").View} */
export function overview(query, signal) {
  const input = () => {
    history.replaceState(null, "", link("", search.value ? { search: search.value } : {}));
    rows.dispatchEvent(new Event("redraw"));
  };
  const search = h("input", { type: "search", value: query.get("search") ?? "", placeholder: "Search names and verdicts", "aria-label": "Search", input });
  const waiting = "Asking JetStream for its consumers.";
  const rows = loader("consumers", { signal, waiting, every: 1000 }, (all) => render(all, search.value));
  return [heading("Consumers", search), rows];
}

/** Only `ok` is green. @param {Row} row */
export function health(row) {
  return badge(row.health, colour(row));
}

/** @param {Row} row */
function colour(row) {
  return row.health === "ok" ? "good" : row.health;
}

/** @param {Row} row @param {number} value */
export function rate({ window, rates }, value) {
  return window ? `${rates.estimated ? "about " : ""}${number(value)}` : "–";
}

/** @param {Row[]} all @param {string} search */
function render(all, search) {
  if (!all[0]) return [notice("No consumers yet", "Create one, or start `redrive run --create-consumer`. It will appear here.")];
  const words = search.toLowerCase().split(/\s+/);
  const rows = all.filter((row) => words.every((word) => `${row.health} ${row.verdict}`.toLowerCase().includes(word)));
  const scope = (/** @type {Row} */ { stream, consumer }) => ({ stream, consumer });
  return [
    h("p", { class: "quiet" }, summary(all), rows.length < all.length && ` ${number(rows.length)} shown.`, ` Figures of ${utc(all[0].sampled)}.`),
    h(
      "div",
      { class: "card" },
      !rows.length && notice("No consumer matches the search"),
      rows.length > 0 && table(rows, [
        ["Health", "tight", health],
        ["Consumer", "", (row) => h("div", {}, h("a", { href: link("consumer", scope(row)) }, h("b", {}, name(row))), verdict(row))],
        ["Backlog", "number", (row) => number(row.trend.at(-1) ?? 0)],
        ["Trend", "tight", trend],
        ["Arrivals/s", "number", (row) => rate(row, row.rates.arrivals)],
        ["Acks/s", "number", acks],
        ["Sidecars", "tight", sidecars],
        ["Dead letters", "number", (row) => deadLetters(row, scope(row))],
      ], name),
    ),
  ];
}

/** @param {Row[]} rows */
function summary(rows) {
  const having = (/** @type {string[]} */ ...kinds) => rows.filter((row) => kinds.includes(row.health)).length;
  const [troubled, unsure] = [having("warning", "critical"), having("measuring")];
  const parts = [troubled && `${count(troubled, "needs", "need")} attention`, unsure && `${number(unsure)} cannot be judged yet`];
  return `${count(rows.length, "consumer", "consumers")}; ${parts.filter(Boolean).join(", ") || "none needs attention"}.`;
}

/** @param {Row} row */
function name(row) {
  return `${row.stream}/${row.consumer}`;
}

/** @param {Row} row */
function verdict(row) {
  return h("div", { class: "quiet small" }, row.verdict.slice(`${name(row)} `.length));
}

/** @param {Row} row */
function acks(row) {
  return [rate(row, row.rates.acks), row.rates.given_up > 0 && h("div", { class: "critical small" }, `${rate(row, row.rates.given_up)} given up`)];
}

/** @param {Row} row */
function trend(row) {
  const values = row.trend;
  if (values.length < 2) return null;
  // A backlog of one or two is not drawn as a mountain.
  const most = Math.max(10, ...values);
  const points = values.map((value, index) => `${(100 * index) / (values.length - 1)},${19 - (18 * value) / most}`).join(" ");
  const label = `Backlog from ${values[0]} to ${values.at(-1)}`;
  return svg("svg", { class: `trend ${colour(row)}`, viewBox: "0 0 100 20", preserveAspectRatio: "none", role: "img", "aria-label": label }, svg("polyline", { points }));
}

/** As `redrive status` names their states. @param {Row} row */
function sidecars(row) {
  const byState = Map.groupBy(row.sidecars, ({ state, blocked, unready }) => (state !== "healthy" ? state : (blocked ?? (unready ? "not ready" : state))));
  const kind = (/** @type {string} */ state) => (["healthy", "busy", "down", "failing", "standby"].includes(state) ? state : "warning");
  return byState.size ? [...byState].map(([state, all]) => badge(`${all.length} ${state}`, kind(state))) : h("span", { class: "quiet" }, "none");
}

/** @param {Row} row @param {Record<string, string>} scope */
function deadLetters({ dead_letters: dead, queued }, scope) {
  if (dead === null) return "counting…";
  const waiting = queued ? h("div", { class: "small" }, h("a", { href: link("queued", scope) }, `${number(queued)} replaying`)) : null;
  return [dead ? h("a", { href: link("entries", scope) }, h("b", {}, number(dead))) : "0", waiting];
}
