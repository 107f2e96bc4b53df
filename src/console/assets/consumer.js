// One consumer: what died and when, and why it lags.

import { actions } from "./actions.js";
import { loader } from "./api.js";
import { ago, badge, button, clip, count, duration, figures, fill, h, link, notice, number, prose, reason, svg, table, terminal } from "./dom.js";

/** @typedef {{group: string, reason: string, status: number | null, label: string, count: number, queued: number, first_seen: string, last_seen: string}} Group */
/** @typedef {{id: string, severity: string, evidence: string, fix: string, command?: string}} Finding */

const BARS = 60;

/** @type {import("./main.js").View} */
export function consumer(query, signal) {
  const scope = { stream: query.get("stream") ?? "", consumer: query.get("consumer") ?? "" };
  // Without both names, "Delete all" would reach other consumers.
  if (!scope.stream || !scope.consumer) return [notice("The link names no consumer", h("a", { href: "#/" }, "Choose one in the overview"))];
  const path = new URLSearchParams(scope);
  const diagnosis = h("div");
  const examine = (/** @type {number} */ seconds) => {
    const waiting = `Measuring for ${seconds} seconds. No message is pulled.`;
    fill(diagnosis, loader(`doctor?${path}&window=${seconds}s`, { signal, waiting }, (all) => all.flatMap(findings)));
  };
  examine(5);
  const again = [button("Measure again", () => examine(5)), button("Measure for a minute", () => examine(60))];
  const waiting = "Reading the DLQ. A few hundred thousand entries take some seconds.";
  return [
    h("div", { class: "bar" }, h("h1", {}, `${scope.stream}/${scope.consumer}`)),
    h("section", { class: "card" }, loader(`stats?${path}`, { signal, waiting }, (stats) => deaths(stats, scope))),
    h("section", { class: "card" }, h("div", { class: "bar" }, h("h2", {}, "Doctor"), ...again), diagnosis),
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
    h("div", { class: "bar" }, h("h2", {}, h("a", { href: link("entries", scope) }, title)), ...actions(() => scope, " all")),
    ...chart(times),
    table(groups, [
      ["Count", "number tight", (group) => [h("b", {}, number(group.count)), group.queued > 0 && h("div", { class: "quiet small" }, `${number(group.queued)} replaying`)]],
      ["Reason", "tight", reason],
      ["Error", "", (group) => h("a", { href: link("entries", of(group)) }, clip(group.label))],
      ["First seen", "tight", (group) => ago(group.first_seen)],
      ["Last seen", "tight", (group) => ago(group.last_seen)],
      ["Actions", "tight", (group) => actions(() => of(group))],
    ]),
    all > groups.length && h("p", { class: "quiet" }, ...prose("Only the largest groups are shown; `redrive dlq stats --json` has all.")),
  ];
}

/** @param {[number, number][]} times Unix seconds and a count, in order. */
function chart(times) {
  const [first, last] = [times[0], times.at(-1)];
  if (!first || !last) return [];
  const end = Math.max(Date.now() / 1000, last[0]) + 1;
  const step = Math.ceil((end - first[0]) / BARS);
  const start = end - step * BARS;
  const counts = Array.from({ length: BARS }, () => 0);
  for (const [time, amount] of times) {
    const index = Math.max(0, Math.floor((time - start) / step));
    counts[index] = (counts[index] ?? 0) + amount;
  }
  const most = Math.max(...counts);
  const when = (/** @type {number} */ index) => new Date((start + index * step) * 1000).toLocaleString();
  const bar = (/** @type {number} */ amount, /** @type {number} */ index) => {
    const height = Math.max(3, (100 * amount) / most);
    const shape = { x: `${index + 0.1}`, y: `${100 - height}`, width: "0.8", height: `${height}` };
    return amount > 0 && svg("rect", shape, svg("title", {}, `${number(amount)} from ${when(index)}`));
  };
  const label = `Deaths over time: up to ${number(most)} in ${duration(step)}`;
  return [
    svg("svg", { class: "bars", viewBox: `0 0 ${BARS} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label }, ...counts.map(bar)),
    h("div", { class: "bar axis quiet small" }, h("span", {}, `${label}, since ${when(0)}`), h("span", {}, "now")),
  ];
}

/**
 * @param {object} diagnosis
 * @param {string} diagnosis.verdict
 * @param {{pending: number, unacknowledged: number, retries_waiting: number | null}} diagnosis.backlog
 * @param {{arrivals: number, acks: number, redeliveries: number}} diagnosis.rates
 * @param {{handler: {p50: number, p99: number} | null}} diagnosis.times
 * @param {Finding[]} diagnosis.findings
 * @param {string[]} diagnosis.skipped
 */
function findings({ verdict, backlog, rates, times: { handler }, findings: all, skipped }) {
  const one = (/** @type {Finding} */ { id, severity, evidence, fix, command }) =>
    h(
      "div",
      { class: "finding" },
      badge(severity),
      " ",
      h("b", {}, id),
      h("p", {}, evidence),
      h("p", {}, h("b", {}, "Fix: "), ...prose(command ? fix.slice(0, -command.length) : fix)),
      command && terminal(command),
    );
  return [
    h("p", {}, h("b", {}, verdict)),
    figures([
      ["pending", number(backlog.pending)],
      ["unacknowledged", number(backlog.unacknowledged)],
      ["waiting for a retry", backlog.retries_waiting === null ? "unknown" : number(backlog.retries_waiting)],
      ["arrivals/s", number(rates.arrivals)],
      ["acks/s", number(rates.acks)],
      ["redeliveries/s", number(rates.redeliveries)],
      ["handler p50, p99", handler ? `${duration(handler.p50)}, ${duration(handler.p99)}` : "unknown"],
    ]),
    ...all.map(one),
    ...skipped.map((check) => h("p", { class: "quiet small" }, "Skipped: ", ...prose(check))),
  ];
}
