// Building the page. Strings only ever become text nodes, so nothing from a message can be markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | boolean | ((event: Event) => unknown)>} Attributes */

/**
 * Control characters and those that reorder text are spelled out, so that a value cannot pose as another.
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  const spell = (/** @type {string} */ c) => ("\n\t".includes(c) ? c : `\\u{${c.charCodeAt(0).toString(16)}}`);
  const plain = (/** @type {string} */ text) => text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spell);
  parent.replaceChildren(...children.flatMap((child) => (child ? [typeof child === "string" ? plain(child) : child] : [])));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, `on${name}`, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, ...children);
  return element;
}

/**
 * An attribute whose value is a function listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {...Child} children */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} label @param {() => unknown} click */
export function button(label, click, kind = "") {
  return h("button", { type: "button", class: kind, click }, label);
}

/** @param {string} text */
export function badge(text, kind = text) {
  return h("span", { class: `badge ${kind}` }, text);
}

/**
 * redrive's own words, with what is between backticks as code. Not for a message's text, whose backticks are data.
 * @param {string} text
 */
export function prose(text) {
  const parts = text.split("`");
  // An odd backtick belongs to a name, and then the pairs cannot be told.
  return parts.length % 2 ? parts.map((part, index) => (index % 2 ? h("code", {}, part) : part)) : [text];
}

/** A command to copy. Lines break between its words, and not after a flag's dashes. @param {string} text */
export function terminal(text) {
  const words = text.split(/( )/).map((word) => (word.startsWith("-") ? h("span", { class: "flag" }, word) : word));
  return h("pre", { tabindex: "0" }, ...words);
}

/** @param {string} title @param {string | Node} advice */
export function notice(title, advice = "") {
  return h("div", { class: "notice", role: "status", "data-key": "notice" }, h("h2", {}, title), h("p", { class: "quiet" }, ...(typeof advice === "string" ? prose(advice) : [advice])));
}

/** @param {[string, string, string?][]} all Each is a label, a value and a colour. */
export function figures(all) {
  const one = (/** @type {[string, string, string?]} */ [label, value, kind]) =>
    h("div", {}, h("b", { class: kind ?? "" }, value), h("span", { class: "quiet small" }, label));
  return h("div", { class: "figures" }, ...all.map(one));
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {([string, string, (row: Row) => Child | Child[]] | false)[]} wanted Each is a title, a class and the cell.
 * @param {(row: Row) => string} [key] What tells a row from the others, in a table that is refreshed.
 */
export function table(rows, wanted, key) {
  const columns = wanted.filter((column) => column !== false);
  const line = (/** @type {Row} */ row) =>
    h("tr", { "data-key": key?.(row) ?? false }, ...columns.map(([title, kind, cell]) => h("td", { class: kind, "data-title": title }, ...[cell(row)].flat())));
  const titles = columns.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title));
  return h("table", {}, h("thead", {}, h("tr", {}, ...titles)), h("tbody", {}, ...rows.map(line)));
}

/** @param {string} view @param {Record<string, string> | URLSearchParams} query */
export function link(view, query = {}) {
  const text = new URLSearchParams(query).toString();
  return `#/${view}${text && `?${text}`}`;
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 10 ? 1 : 0 });
}

/** @param {number} amount @param {string} one @param {string} many */
export function count(amount, one, many) {
  return `${number(amount)} ${amount === 1 ? one : many}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

/** Every time is shown in UTC, as the commands show it. @param {string | number} time */
export function utc(time) {
  return `${new Date(time).toISOString().slice(0, -5).replace("T", " ")} UTC`;
}

/** @param {string} time */
export function ago(time) {
  const seconds = Math.round((Date.now() - Date.parse(time)) / 1000);
  const text = seconds < 0 ? `in ${duration(-seconds)}` : seconds ? `${duration(seconds)} ago` : "just now";
  return h("time", { datetime: time, title: utc(time) }, text);
}

/** @param {[string, Child][]} pairs Each is a name and its value. One without a value is left out. */
export function facts(pairs) {
  return h("dl", {}, ...pairs.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])));
}

/** @param {string} title @param {...Child} beside */
export function heading(title, ...beside) {
  return h("div", { class: "bar" }, h("h1", {}, title), ...beside);
}

/** @param {string} label @param {string} name @param {string} value @param {string} placeholder */
export function field(label, name, value, placeholder) {
  return h("label", {}, label, h("input", { name, value, placeholder, spellcheck: "false" }));
}

/**
 * A form that leads to a view, with its fields in the URL.
 * @param {string} view
 * @param {Child[]} children
 * @param {(name: string, value: string) => string} tidy
 */
export function form(view, children, tidy = (_, value) => value.trim()) {
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const given = [...new FormData(element)].map(([name, value]) => [name, tidy(name, `${value}`)]);
    go(link(view, new URLSearchParams(given.filter(([, value]) => value))));
  };
  const element = h("form", { class: "card filters", role: "search", submit }, ...children);
  return element;
}

/** Shows a view, or shows it afresh. */
export function go(target = location.hash) {
  if (location.hash === target) dispatchEvent(new Event("hashchange"));
  else location.hash = target;
}

/** @param {{reason: string, status: number | null}} death */
export function reason(death) {
  return badge([death.reason, death.status ?? ""].join(" ").trim(), death.reason === "rejected" ? "warning" : "critical");
}

/** @param {string} text */
export function clip(text, most = 160) {
  return text.length > most ? `${text.slice(0, most)}…` : text;
}
