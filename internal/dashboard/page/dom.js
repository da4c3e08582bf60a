// Building blocks. A string only ever becomes a text node.

import { Failure } from "./api.js";

/** @typedef {Node | string | false | null | undefined} Child */

/** @type {(children: Child[]) => (Node | string)[]} */
const present = (children) => children.flatMap((child) => (child ? [child] : []));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties or just the class
 * @param {Child[]} children
 */
export function el(tag, properties = "", ...children) {
  const element = document.createElement(tag);
  if (properties) Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...present(children));
  return element;
}

/** @type {(parent: Element, ...children: Child[]) => void} */
export const fill = (parent, ...children) => parent.replaceChildren(...present(children));

/**
 * Returns a function that shows items in parent. It leaves the element of an unchanged
 * item where it is, so that an update takes away no focus, selection or click.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => Element} render
 */
export function liveList(parent, render) {
  /** @type {Map<string, Element>} */
  let shown = new Map();
  return (/** @type {T[]} */ items) => {
    const next = new Map(items.map((item) => JSON.stringify(item)).map((key, i) => [key, shown.get(key) ?? render(items[i])]));
    const focused = [...parent.children].findIndex((child) => child === document.activeElement);
    for (const [key, element] of shown) if (!next.has(key)) element.remove();
    let position = parent.firstElementChild;
    for (const element of next.values()) {
      if (element === position) position = position.nextElementSibling;
      else parent.insertBefore(element, position);
    }
    if (focused >= 0 && !parent.contains(document.activeElement)) focus(parent.children[focused] ?? parent.lastElementChild);
    shown = next;
  };
}

/** @param {Element | null | undefined} element */
export function focus(element) {
  if (element instanceof HTMLElement) element.focus();
}

/**
 * A button that is busy while its action runs, and reports a failure.
 * @param {string} label
 * @param {() => unknown} action
 * @param {string} [look]
 */
export function button(label, action, look = "") {
  const element = el("button", { type: "button", className: look }, label);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      toast(problem(error));
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * A row of buttons of which one is chosen.
 * @param {string} name
 * @param {[value: string, label: string, title?: string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function segments(name, options, chosen, choose) {
  const group = el("div", { className: "segments", role: "group", ariaLabel: name });
  for (const [value, label, title = ""] of options) {
    const option = el("button", { type: "button", title, ariaPressed: String(value === chosen) }, label);
    option.onclick = () => {
      for (const other of group.children) other.ariaPressed = String(other === option);
      choose(value);
    };
    group.append(option);
  }
  return group;
}

/**
 * Lets the arrow keys, j and k move among the elements of a list.
 * @param {HTMLElement} list
 * @param {string} selector
 */
export function arrowKeys(list, selector) {
  list.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const all = [...list.querySelectorAll(selector)].filter((element) => element.checkVisibility());
    const at = all.findIndex((element) => element === document.activeElement);
    const to = { ArrowDown: at + 1, j: at + 1, ArrowUp: at - 1, k: at - 1, Home: 0, End: all.length - 1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    focus(all[to]);
  });
}

/** @type {(label: string, tone?: string) => HTMLElement} */
export const badge = (label, tone = "") => el("span", `badge ${tone}`, label);

/** Words of escrow's own, in which `this` is code. @param {string} words */
export const prose = (words) => words.split("`").map((part, i) => (i % 2 ? el("code", "", part) : part));

/** @param {string} words */
export const capital = (words) => words.charAt(0).toUpperCase() + words.slice(1);

/** @type {(title: string, advice: string, ...more: Child[]) => HTMLElement} */
export const empty = (title, advice, ...more) => el("div", "empty", el("h3", "", title), el("p", "", ...prose(advice)), ...more);

/** @param {unknown} error */
export function problem(error) {
  return el("div", { className: "notice bad", role: "alert" },
    el("strong", "", capital(error instanceof Error ? error.message : String(error))),
    error instanceof Failure && error.hint && el("span", "", ...prose(capital(error.hint))));
}

export const toasts = el("div", { className: "toasts", ariaLive: "polite" });

/** @param {HTMLElement} message */
export function toast(message) {
  /** @type {HTMLElement} */
  const shown = el("div", "toast", message, Object.assign(button("×", () => shown.remove(), "quiet"), { ariaLabel: "Dismiss" }));
  toasts.append(shown);
  if (toasts.children.length > 3) toasts.firstElementChild?.remove();
  setTimeout(() => shown.remove(), message.classList.contains("good") ? 8000 : 20000);
}

/** @param {{outcome: string}} answer */
export const tell = ({ outcome }) => toast(el("div", "notice good", el("span", "", ...prose(outcome))));

/**
 * Opens a modal dialog. The focus starts on its Close button, so that a stray Enter does nothing.
 * @param {Child} title
 * @param {Child[]} body
 * @param {Child[]} actions
 */
export function dialog(title, body, ...actions) {
  const close = button(actions.some(Boolean) ? "Cancel" : "Close", () => box.close());
  const heading = el("h2", "", title);
  const box = el("dialog", { ariaLabelledByElements: [heading] }, heading, el("div", "body", ...body), el("footer", "", close, ...actions));
  box.onclose = () => box.remove();
  document.body.append(box);
  box.showModal();
  close.focus();
  return box;
}

const numbers = new Intl.NumberFormat("en");

/** @type {(n: number, noun?: string) => string} */
export const count = (n, noun = "") => `${numbers.format(n)} ${noun}${noun && n !== 1 ? "s" : ""}`.trim();

const clocks = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** @param {string | number} time */
export const clock = (time) => clocks.format(new Date(time));

/** @param {string | number} time */
export const dateTime = (time) => dates.format(new Date(time));
