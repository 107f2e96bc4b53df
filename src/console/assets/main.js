// Chooses the view from the URL. A view's state is all in the URL, so that it can be shared.

import { follow } from "./actions.js";
import { Failure, get, problem, session, setToken } from "./api.js";
import { consumer } from "./consumer.js";
import { fill, h, notice } from "./dom.js";
import { entries } from "./entries.js";
import { entry } from "./entry.js";
import { overview } from "./overview.js";

/** @typedef {(query: URLSearchParams, signal: AbortSignal) => import("./dom.js").Child[]} View */
/** @type {Map<string, View>} */
const VIEWS = new Map(Object.entries({ "": overview, consumer, entries, entry }));

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const [name = "", ...query] = location.hash.slice(2).split("?");
  const view = VIEWS.get(name) ?? (() => [notice("There is no such page", h("a", { href: "#/" }, "Go to the overview"))]);
  fill(main, ...view(new URLSearchParams(query.join("?")), leaving.signal));
  document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · redrive`;
  for (const a of document.querySelectorAll("nav a")) {
    a.ariaCurrent = (a.getAttribute("href") === "#/entries") === name.startsWith("entr") ? "page" : null;
  }
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function askForToken() {
  const input = h("input", { type: "password", required: true, autocomplete: "off", "aria-label": "Token" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    setToken(input.value.trim());
    start();
  };
  const advice = "The token is missing or wrong. Open the link that `redrive console` printed, or enter REDRIVE_CONSOLE_TOKEN.";
  const form = h("form", { submit, class: "notice" }, input, " ", h("button", { class: "primary" }, "Open"));
  fill(main, h("div", { class: "card" }, notice("This console is closed", advice), form));
  input.focus();
}

async function start() {
  if (location.hash.startsWith("#token=")) {
    setToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token") ?? "");
    history.replaceState(null, "", "#/");
  }
  try {
    const info = await get("info");
    session.readOnly = info.read_only;
    document.getElementById("mode")?.toggleAttribute("hidden", !info.read_only);
    addEventListener("hashchange", show);
    show();
    if (info.running.length) follow(info.running[0]);
  } catch (error) {
    if (error instanceof Failure && error.status === 401) askForToken();
    else fill(main, problem(error, start));
  }
}

addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
start();
