// Calls to the console's server, and the states of a part of the page that waits for one.

import { button, fill, h, link, notice, prose } from "./dom.js";

const TOKEN = "redrive-token";
/** Milliseconds. Longer than the server takes to say that NATS is away. */
const TIMEOUT = 15_000;

/** What the server allows. Set once at the start. */
export const session = { readOnly: false };

export class Failure extends Error {
  /** @param {number} status Zero if the server did not answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} token */
export function setToken(token) {
  // What no header can hold would make every call fail before the server could refuse it.
  localStorage.setItem(TOKEN, token.replace(/[^ -~]/g, "?"));
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem(TOKEN) ?? ""}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Failure(0, "Check that `redrive console` is still running.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: `status ${response.status}` }));
  throw new Failure(response.status, body.error);
}

/** @param {string} path @param {AbortSignal | null} signal @returns {Promise<any>} */
export async function get(path, signal = null) {
  return (await request(path, { signal })).json();
}

/** @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function post(path, body) {
  return (await request(path, { method: "POST", body: body ? JSON.stringify(body) : null })).json();
}

/** @param {string} path @param {string} name */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await request(path, {})).blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {unknown} error @param {() => unknown} [retry] */
export function problem(error, retry) {
  const status = error instanceof Failure ? error.status : -1;
  const title = { 0: "The console is not answering", 401: "The token is no longer valid", 503: "NATS is away" }[status];
  const text = error instanceof Error ? error.message : String(error);
  return h(
    "div",
    { class: "problem", role: "alert" },
    h("h2", {}, title ?? "That did not work"),
    h("p", {}, ...prose(text.charAt(0).toUpperCase() + text.slice(1))),
    status === 503 && h("p", { class: "quiet" }, "No figures are shown until it is back. redrive reconnects by itself."),
    status === 404 && h("p", {}, h("a", { href: link("entries") }, "See the dead letters")),
    status === 401 ? button("Enter a token", () => location.reload()) : retry && button("Try again", retry),
  );
}

/**
 * A part of the page that loads by itself, and again `every` so many milliseconds if that is given.
 * @param {string} path
 * @param {{signal: AbortSignal, waiting: string, every?: number}} options
 * @param {(data: any) => import("./dom.js").Child[]} render
 */
export function loader(path, { signal, waiting, every }, render) {
  const part = h("div", { "aria-busy": "true" }, notice("Loading…", waiting));
  const load = async () => {
    // Figures that should renew themselves must not stay up behind a link that has stalled.
    const limited = every ? AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT)]) : signal;
    const content = await get(path, limited).then(render).catch((error) => [problem(error, every ? undefined : load)]);
    if (signal.aborted) return;
    // Whoever is on a link by keyboard stays on it.
    const focused = part.contains(document.activeElement) && document.activeElement?.getAttribute("href");
    fill(part, ...content);
    part.removeAttribute("aria-busy");
    if (focused) [...part.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
    if (every) setTimeout(load, every);
  };
  load();
  return part;
}
