// Getting in.

import { Failure, problem, signIn } from "./api.js";
import { fill, h, notice } from "./dom.js";

/** The token in the printed link, if this is one. @param {string} text */
export function tokenIn(text) {
  const [, fragment] = text.split("#token=");
  return fragment === undefined ? null : new URLSearchParams(`token=${fragment.replaceAll("+", "%2B")}`).get("token");
}

/** @param {() => unknown} signedIn @param {string} refusal Why the last try failed, if there was one. */
export function tokenForm(signedIn, refusal) {
  const input = h("input", { type: "password", required: true, autocomplete: "off", "aria-label": "Token" });
  const answer = h("div", { role: "alert", class: "critical" }, refusal);
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const given = input.value.trim();
    input.value = "";
    const wrong = "That token is wrong. A console that has restarted has a new one.";
    const refused = (/** @type {unknown} */ error) => fill(answer, error instanceof Failure && error.status === 401 ? wrong : problem(error));
    signIn(tokenIn(given) ?? given).then(signedIn, refused);
  };
  const advice = "Open or paste the link that `redrive console` printed, or enter REDRIVE_CONSOLE_TOKEN.";
  const form = h("form", { submit, class: "notice" }, input, " ", h("button", { class: "primary" }, "Open"), answer);
  return h("div", { class: "card" }, notice("This console is closed", advice), form);
}
