// Calls to the console's server, and the states of a part of the page that waits for one.

import { button, h, link, notice, prose } from "./dom.js";
import { pointerReleased, update } from "./update.js";

const TOKEN = "redrive-token";
/** Milliseconds. Longer than the server takes to say that NATS is away. */
const TIMEOUT = 15_000;
const TRY_AGAIN_AFTER = 2000;

/** What the server allows. Set once at the start. */
export const session = { readOnly: false, hidesBodies: false };

export class Failure extends Error {
  /** @param {number} status Zero if the server did not answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Keeps a token only if the server takes it, since every tab shares it. @param {string} token */
export async function signIn(token) {
  // What no header can hold would make the call fail before the server could refuse it.
  const sendable = token.replace(/[^ -~]/g, "?");
  await request("info", {}, sendable);
  localStorage.setItem(TOKEN, sendable);
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options, token = localStorage.getItem(TOKEN) ?? "") {
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Failure(0, "Check that `redrive console` is still running.");
  });
  if (response.ok) return response;
  const error = await response.json().then((body) => body.error, () => null);
  // An answer in other words is a proxy's, and its 503 says nothing of NATS.
  if (typeof error !== "string") throw new Failure(0, `Something in between answered ${response.status}. Check that \`redrive console\` is still running.`);
  throw new Failure(response.status, error);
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
  const file = await (await request(path, {})).blob().catch(() => {
    throw new Error("the download was cut short, so no file was saved");
  });
  const href = URL.createObjectURL(file);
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
    { class: [0, 503].includes(status) ? "problem outage" : "problem", role: "alert", "data-key": "problem" },
    h("h2", {}, title ?? "That did not work"),
    h("p", {}, ...prose(text.charAt(0).toUpperCase() + text.slice(1))),
    status === 503 && h("p", { class: "quiet" }, "No figures are shown until it is back. redrive reconnects by itself."),
    status === 404 && h("p", {}, h("a", { href: link("entries") }, "See the dead letters")),
    status === 401 ? button("Enter a token", () => location.reload()) : retry && button("Try again", retry),
  );
}

/**
 * A part of the page that loads by itself: again `every` so many milliseconds if that is given, and again after an
 * outage. The event `redraw` makes it draw what it has once more.
 * @param {string | (() => Promise<any>)} source A call, or what makes one.
 * @param {{signal: AbortSignal, waiting: string, every?: number}} options
 * @param {(data: any) => import("./dom.js").Child[]} render
 */
export function loader(source, { signal, waiting, every }, render) {
  const part = h("div", { "aria-busy": "true" }, notice("Loading…", waiting));
  /** @type {() => import("./dom.js").Child[]} */
  let draw = () => [notice("Loading…", waiting)];
  const load = async () => {
    if (signal.aborted) return;
    // Figures that should renew themselves must not stay up behind a link that has stalled.
    const limited = every ? AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT)]) : signal;
    let again = every;
    try {
      const data = await (typeof source === "string" ? get(source, limited) : source());
      draw = () => render(data);
    } catch (error) {
      again ??= error instanceof Failure && [0, 503].includes(error.status) ? TRY_AGAIN_AFTER : undefined;
      draw = () => [problem(error, again ? undefined : load)];
    }
    await pointerReleased();
    if (signal.aborted) return;
    update(part, draw());
    if (part.ariaBusy) part.dispatchEvent(new Event("loaded", { bubbles: true }));
    part.removeAttribute("aria-busy");
    if (again) setTimeout(load, again);
  };
  part.addEventListener("redraw", () => update(part, draw()));
  load();
  return part;
}

/** What may be from a message or an app. @param {string} text */
export function unlessHidden(text) {
  return session.hidesBodies ? "hidden" : text;
}
