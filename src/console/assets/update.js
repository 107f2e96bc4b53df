// Brings a part of the page up to date in place, so that a selection, the focus, a scroll and a click all survive.

import { h } from "./dom.js";

/** Milliseconds. A button that is held down must not keep old figures up. */
const LONGEST_CLICK = 1500;

let pressedAt = Number.NEGATIVE_INFINITY;
addEventListener("pointerdown", (event) => (pressedAt = event.timeStamp), true);
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => (pressedAt = Number.NEGATIVE_INFINITY), true);

/** A row that moved between the press and the release would swallow the click. */
export async function pointerReleased() {
  while (performance.now() - pressedAt < LONGEST_CLICK) await new Promise((resolve) => setTimeout(resolve, 50));
}

/** Only a part that is alike in tag and `data-key` is kept. @param {Element} parent @param {import("./dom.js").Child[]} children */
export function update(parent, children) {
  updateChildren(parent, h("div", {}, ...children));
}

/** @param {Node} node */
function kind(node) {
  return `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;
}

/** @param {Element} parent @param {Element} model */
function updateChildren(parent, model) {
  const old = Map.groupBy(parent.childNodes, kind);
  const wanted = [...model.childNodes].map((node) => updated(old.get(kind(node))?.shift(), node));
  for (const node of [...old.values()].flat()) node.remove();
  for (const [index, node] of wanted.entries()) {
    // A node that is moved loses its selection and focus, so the others are moved around it.
    const stays = node.parentNode === parent && [getSelection()?.anchorNode, document.activeElement].some((held) => node.contains(held ?? null));
    while (stays && parent.childNodes[index] !== node) parent.childNodes[index]?.remove();
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  }
}

/** @param {ChildNode | undefined} node @param {ChildNode} model */
function updated(node, model) {
  if (node instanceof Element && model instanceof Element) {
    for (const { name } of [...node.attributes]) if (!model.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    for (const listener of ["onclick", "onchange"]) Reflect.set(node, listener, Reflect.get(model, listener));
    updateChildren(node, model);
  } else if (node && node.nodeValue !== model.nodeValue) {
    node.nodeValue = model.nodeValue;
  }
  return node ?? model;
}
