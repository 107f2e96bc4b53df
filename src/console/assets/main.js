// Chooses the view from the URL. A view's state is all in the URL, so that it can be shared.

import { Failure, get, problem, session, signIn } from "./api.js";
import { consumer } from "./consumer.js";
import { fill, h, notice } from "./dom.js";
import { listOf } from "./entries.js";
import { entry } from "./entry.js";
import { actionHistory } from "./history.js";
import { inspect } from "./inspect.js";
import { jobs, watchJobs } from "./jobs.js";
import { overview } from "./overview.js";
import { tokenForm, tokenIn } from "./token.js";

/** @typedef {(query: URLSearchParams, signal: AbortSignal) => import("./dom.js").Child[]} View */
const LISTS = { entries: listOf("entries"), retries: listOf("retries"), queued: listOf("queued") };
/** @type {Map<string, View>} */
const VIEWS = new Map(Object.entries({ "": overview, consumer, ...LISTS, entry, inspect, history: actionHistory, jobs }));
/** The link that a view comes under, if it has none of its own. */
const UNDER = new Map([["consumer", ""], ["entry", "entries"]]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let leaving = new AbortController();
let shown = "";

function show() {
  leaving.abort();
  leaving = new AbortController();
  const [name = "", ...query] = location.hash.slice(2).split("?");
  const view = VIEWS.get(name) ?? (() => [notice("There is no such page", h("a", { href: "#/" }, "Go to the overview"))]);
  fill(main, ...view(new URLSearchParams(query.join("?")), leaving.signal));
  document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · redrive`;
  for (const a of document.querySelectorAll("nav a")) {
    a.ariaCurrent = a.getAttribute("href") === `#/${UNDER.get(name) ?? name}` ? "page" : null;
  }
  if (location.hash === shown) return;
  shown = location.hash;
  // A question is about the view that it was asked on.
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (!document.activeElement?.closest("#jobs")) main.focus({ preventScroll: true });
  scrollTo(0, 0);
  // After Back, there is nothing to scroll to until the view has loaded.
  const scrolled = history.state?.scrolled;
  if (scrolled) main.addEventListener("loaded", () => scrollTo(0, scrolled), { signal: leaving.signal });
}

async function start() {
  const token = tokenIn(location.hash);
  try {
    if (token !== null) {
      // An old link is passed over if the token that is kept still works.
      await signIn(token).catch((error) => (error.status === 401 ? null : Promise.reject(error)));
      history.replaceState(null, "", "#/");
    }
    const info = await get("info");
    Object.assign(session, { readOnly: info.read_only, hidesBodies: info.hides_bodies });
    document.getElementById("read-only")?.toggleAttribute("hidden", !info.read_only);
    document.getElementById("hides-bodies")?.toggleAttribute("hidden", !info.hides_bodies);
    addEventListener("hashchange", show);
    show();
    watchJobs();
  } catch (error) {
    const refusal = token === null ? "" : "That link's token is wrong. A console that has restarted has a new one.";
    fill(main, error instanceof Failure && error.status === 401 ? tokenForm(start, refusal) : problem(error, start));
    main.querySelector("input")?.focus();
  }
}

history.scrollRestoration = "manual";
addEventListener("scrollend", () => history.replaceState({ ...history.state, scrolled: scrollY }, ""));
addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
start();
