// The pieces that the views are made of.

import { el } from "./dom.js";
import { ago, dateTime, none } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * A name from outside, kept from reordering the text around it or widening the page.
 * @param {string} text
 * @param {string} [href]
 */
export function name(text, href) {
  return el(href ? "a" : "span", { class: "name", href, title: text, dir: "auto" }, text);
}

/** @param {string} id */
export function runHref(id) {
  return `#/runs/${encodeURIComponent(id)}`;
}

/** @param {string} key */
export function sweepHref(key) {
  return `#/sweeps/${encodeURIComponent(key)}`;
}

/**
 * The link above a heading, back to its list.
 * @param {string} label
 * @param {string} href
 */
export function crumb(label, href) {
  return el("div", { class: "crumb" }, el("a", { href }, label));
}

const tones = new Map([
  ["starting", "live"],
  ["active", "live"],
  ["succeeded", "good"],
  ["failed", "bad"],
  ["uncollected", "warn"],
  ["interrupted", "warn"],
]);

/**
 * @param {string} text
 * @param {string} [tone] live, good, warn or bad; by default, that of the status that text names
 */
export function badge(text, tone = tones.get(text) ?? "") {
  return el("span", { class: `badge ${tone}` }, text);
}

/** @param {string | undefined} time in RFC 3339 */
export function when(time) {
  return time ? el("time", { datetime: time, title: dateTime(time) }, ago(time)) : none;
}

/**
 * A titled card.
 * @param {string} title
 * @param {...Child} children
 */
export function panel(title, ...children) {
  return el("section", { class: "panel" }, el("h2", {}, title), ...children);
}

/**
 * One headline figure; several go in an element of class "stats".
 * @param {string} label
 * @param {Child} value
 * @param {...Child} notes
 */
export function stat(label, value, ...notes) {
  return el(
    "div",
    { class: "stat" },
    el("div", { class: "stat-label" }, label),
    el("div", { class: "stat-value" }, value),
    el("div", { class: "stat-note" }, ...notes),
  );
}

/**
 * Labelled values, without those that are empty.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  const shown = pairs.filter(([, value]) => value);
  return el(
    "dl",
    { class: "facts" },
    ...shown.map(([label, value]) =>
      el("div", { "data-key": label }, el("dt", {}, el("bdi", {}, label)), el("dd", {}, el("bdi", {}, value))),
    ),
  );
}

/**
 * Stands in for what is not there yet, and says what to type to get it.
 * @param {string} title
 * @param {string} [advice]
 * @param {string} [command]
 */
export function empty(title, advice, command) {
  return el(
    "div",
    { class: "empty" },
    el("p", { class: "empty-title" }, title),
    advice && el("p", {}, advice),
    command && el("code", { class: "command" }, command),
  );
}

/**
 * @param {string} text
 * @param {"" | "warn" | "bad"} [tone]
 */
export function notice(text, tone = "") {
  return el("p", { class: `notice ${tone}`, role: tone === "bad" && "alert" }, text);
}

/**
 * Names the records that the server could not read.
 * @param {string[]} list
 */
export function problems(list) {
  return list.length > 0 && notice([...new Set(list)].join("\n"), "warn");
}

/**
 * A bar of which parts are used and held, for the eye only: its figures must stand beside it.
 * @param {number} limit
 * @param {number} used
 * @param {number} [held]
 */
export function meter(limit, used, held = 0) {
  const key = `${used}+${held}/${limit}`;
  const bar = el("div", { class: `meter ${used + held >= 0.9 * limit ? "full" : ""}`, "aria-hidden": "true" });
  // Keyed by their size, since the page's policy forbids copying a style attribute.
  for (const [kind, amount] of Object.entries({ used, held })) {
    const part = el("span", { class: kind, "data-key": key });
    part.style.width = `${Math.min(100, (100 * amount) / limit).toFixed(2)}%`;
    bar.append(part);
  }
  return bar;
}

/** @param {import("./types.js").Code} code */
export function codeVersion({ commit, dirty, snapshot }) {
  if (!commit) return el("code", { title: "The snapshot" }, snapshot.slice(0, 12) || none);
  return el("span", {}, el("code", { title: commit }, commit.slice(0, 12)), dirty && " with changes");
}

/**
 * When it is off, it stays in the tab order, so that it keeps the focus.
 * @param {string} label
 * @param {() => void} act
 * @param {boolean} [off]
 */
export function button(label, act, off = false) {
  const element = el("button", { type: "button", class: "button", "data-key": label }, label);
  element.ariaDisabled = off ? "true" : null;
  element.addEventListener("click", () => element.ariaDisabled || act());
  return element;
}

/**
 * A figure, with its limit or its total if it has one.
 * @param {string} part
 * @param {string | false} whole
 */
export function outOf(part, whole) {
  return el("span", {}, part, " ", whole && el("small", { class: "muted" }, `of\u00a0${whole}`));
}
