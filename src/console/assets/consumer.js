// One consumer: its verdict, its last minutes, its stuck keys, and what died.

import { actions } from "./actions.js";
import { loader, session, unlessHidden } from "./api.js";
import { deathsChart, lineChart } from "./charts.js";
import { ago, badge, clip, count, duration, figures, h, heading, link, notice, number, prose, reason, table, terminal, utc } from "./dom.js";
import { health, rate } from "./overview.js";

/** @typedef {{group: string, reason: string, status: number | null, label: string, count: number, queued: number, first_seen: string, last_seen: string}} Group */
/** @typedef {{id: string, severity: string, evidence: string, fix: string, command?: string}} Finding */
/** @typedef {{key: string, reason: string, explanation: string, cause: string, since: string, waiting: number}} StuckKey */
/**
 * @typedef {import("./overview.js").Row & {
 *   times: {handler: {p50: number, p99: number} | null}, findings: Finding[], skipped: string[], series: import("./charts.js").Point[]
 * }} Detail
 */

/** @type {import("./main.js").View} */
export function consumer(query, signal) {
  const scope = { stream: query.get("stream") ?? "", consumer: query.get("consumer") ?? "" };
  // Without both names, "Delete all" would reach other consumers.
  if (!scope.stream || !scope.consumer) return [notice("The link names no consumer", h("a", { href: "#/" }, "Choose one in the overview"))];
  const path = new URLSearchParams(scope);
  const waiting = "Reading the DLQ. A few hundred thousand entries take some seconds.";
  return [
    heading(`${scope.stream}/${scope.consumer}`),
    h("section", { class: "card" }, loader(`consumer?${path}`, { signal, waiting: "No message is pulled.", every: 1000 }, (detail) => diagnosis(detail, scope))),
    h("section", { class: "card" }, loader(`keys?${path}`, { signal, waiting: "Asking its sidecars for stuck keys.", every: 5000 }, (stuck) => keys(stuck, scope))),
    h("section", { class: "card" }, loader(`stats?${path}`, { signal, waiting }, (stats) => deaths(stats, scope))),
  ];
}

/** @param {Detail} detail @param {Record<string, string>} scope */
function diagnosis(detail, scope) {
  const { backlog, rates, times, series } = detail;
  const waits = (/** @type {string} */ view, /** @type {number | null} */ amount, /** @type {string} */ where) =>
    Boolean(amount) && h("a", { href: link(view, scope) }, `See the ${number(amount ?? 0)} ${where}`);
  const measured = detail.window ? `Rates are over ${duration(detail.window)}, up to ${utc(detail.sampled)}.` : "";
  return [
    h("h2", {}, health(detail), " ", detail.verdict),
    h("div", {}, ...detail.findings.map(finding)),
    figures([
      ["pending", number(backlog.pending)],
      ["unacknowledged", number(backlog.unacknowledged)],
      ["waiting for a retry", backlog.retries_waiting === null ? "unknown" : number(backlog.retries_waiting)],
      ["arrivals/s", rate(detail, rates.arrivals)],
      ["acks/s", rate(detail, rates.acks)],
      ["given up/s", rate(detail, rates.given_up), rates.given_up ? "critical" : ""],
      ["redeliveries/s", rate(detail, rates.redeliveries)],
      ["handler p50, p99", times.handler ? `${duration(times.handler.p50)}, ${duration(times.handler.p99)}` : "unknown"],
    ]),
    h(
      "div",
      { class: "columns" },
      lineChart("Backlog", series, [["backlog", "backlog", "quiet"]]),
      lineChart("A second", series, [["given_up", "given up", "critical"], ["acks", "acks", "good"], ["arrivals", "arrivals (dashed)", "accent"]]),
    ),
    h("p", { class: "bar legend small" }, h("span", { class: "quiet" }, measured), waits("retries", backlog.retries_waiting, "waiting for a retry"), waits("queued", detail.queued, "queued")),
    ...detail.skipped.map((check) => h("p", { class: "quiet small" }, "Skipped: ", ...prose(check))),
  ];
}

/** @param {Finding} finding */
function finding({ id, severity, evidence, fix, command }) {
  return h(
    "div",
    { class: "finding", "data-key": id },
    badge(severity),
    " ",
    h("b", {}, id),
    h("p", {}, evidence),
    h("p", {}, h("b", {}, "Fix: "), ...prose(command ? fix.slice(0, -command.length) : fix)),
    command && terminal(command),
  );
}

/** @param {{keys: StuckKey[], count: number, partly_counted: boolean}} stuck @param {Record<string, string>} scope */
function keys({ keys: rows, count: all, partly_counted: isPartial }, scope) {
  if (!rows.length) return [h("p", { class: "quiet" }, "No sidecar reports a stuck key.")];
  const to = (/** @type {string} */ view, /** @type {StuckKey} */ { key }, /** @type {string} */ text) =>
    session.hidesBodies ? text : h("a", { href: link(view, { ...scope, key }) }, text);
  return [
    h("h2", {}, count(Math.max(all, rows.length), "stuck key", "stuck keys"), all > rows.length && `, of which the oldest ${rows.length} are shown`),
    table(rows, [
      ["Key", "", (row) => h("code", {}, unlessHidden(clip(row.key, 80)))],
      ["Since", "tight", (row) => ago(row.since)],
      ["Why", "", (row) => h("div", {}, badge(row.reason, "warning"), " ", row.reason === "held" ? to("entries", row, row.explanation) : row.explanation)],
      ["Last answer", "", (row) => unlessHidden(clip(row.cause))],
      ["Waiting", "number", (row) => to("retries", row, `${isPartial ? "at least " : ""}${number(row.waiting)}`)],
    ], (row) => row.key),
  ];
}

/**
 * @param {{groups: Group[], group_count: number, deaths: [number, number][]}} stats
 * @param {Record<string, string>} scope
 */
function deaths({ groups, group_count: all, deaths: times }, scope) {
  if (!groups.length) return [notice("No dead letters", "Whatever this consumer gives up on appears here, while `redrive run` or `redrive watch` covers it.")];
  const total = times.reduce((sum, [, amount]) => sum + amount, 0);
  const of = (/** @type {Group} */ { group }) => ({ ...scope, group });
  const title = `${count(total, "dead letter", "dead letters")} in ${count(all, "group", "groups")}`;
  return [
    h("div", { class: "bar" }, h("h2", {}, h("a", { href: link("entries", scope) }, title)), ...actions("entries", () => scope, " all")),
    ...deathsChart(times),
    table(groups, [
      ["Count", "number tight", (group) => [h("b", {}, number(group.count)), group.queued > 0 && h("div", { class: "quiet small" }, `${number(group.queued)} replaying`)]],
      ["Reason", "tight", reason],
      ["Error", "", (group) => h("a", { href: link("entries", of(group)) }, session.hidesBodies ? `group ${group.group}` : clip(group.label))],
      ["First seen", "tight", (group) => ago(group.first_seen)],
      ["Last seen", "tight", (group) => ago(group.last_seen)],
      !(session.readOnly && session.hidesBodies) && ["Actions", "tight", (group) => actions("entries", () => of(group), "", ["transform"])],
    ]),
    all > groups.length && h("p", { class: "quiet" }, ...prose("Only the largest groups are shown; `redrive dlq stats --json` has all.")),
  ];
}
