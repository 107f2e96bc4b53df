// Figures over time.

import { duration, h, number, svg, utc } from "./dom.js";

/** @typedef {{time: string, backlog: number, arrivals: number | null, acks: number | null, given_up: number | null}} Point */
/** @typedef {[Exclude<keyof Point, "time">, string, string]} Line A field, its name and its colour. */

const BARS = 60;
/** Milliseconds between two samples, beyond which a line is broken. */
const GAP = 10_000;

/** @param {string} title @param {Point[]} series Oldest first. @param {Line[]} lines */
export function lineChart(title, series, lines) {
  const times = series.map((point) => Date.parse(point.time));
  const end = times.at(-1) ?? Date.now();
  const span = Math.max(60_000, end - (times[0] ?? end));
  const most = Math.max(0, ...series.flatMap((point) => lines.map(([name]) => point[name] ?? 0)));
  const draw = (/** @type {Line} */ [name, , colour]) => {
    /** @type {string[][]} */
    const parts = [];
    let before = 0;
    for (const [index, point] of series.entries()) {
      const [time, value] = [times[index] ?? 0, point[name]];
      if (value === null) continue;
      if (time - before > GAP) parts.push([]);
      parts.at(-1)?.push(`${100 - (100 * (end - time)) / span},${98 - (96 * value) / Math.max(1, most)}`);
      before = time;
    }
    return parts.map((points) => svg("polyline", { class: colour, points: points.join(" ") }));
  };
  const label = `${title}, up to ${number(most)}`;
  const names = lines.length > 1 ? lines.map(([, name, colour]) => h("span", { class: colour }, name)) : [];
  return h(
    "div",
    {},
    h("div", { class: "bar legend small" }, h("b", {}, label), ...names),
    svg("svg", { class: "lines", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label }, ...lines.flatMap(draw)),
    h("div", { class: "bar axis quiet small" }, h("span", {}, `${duration(span / 1000)} ago`), h("span", {}, "now")),
  );
}

/** @param {[number, number][]} times Unix seconds and a count, in order. */
export function deathsChart(times) {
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
  const when = (/** @type {number} */ index) => utc((start + index * step) * 1000);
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
