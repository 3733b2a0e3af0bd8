// Shows the view that the address names.

import { here } from "./address.js";
import { byId, el } from "./dom.js";
import { empty } from "./parts.js";
import { poll } from "./poll.js";
import { setUpTheme } from "./theme.js";
import { view as compare } from "./views/compare.js";
import { view as models } from "./views/models.js";
import { view as overview } from "./views/overview.js";
import { view as run } from "./views/run.js";
import { view as runs } from "./views/runs.js";
import { view as sweep } from "./views/sweep.js";
import { view as sweeps } from "./views/sweeps.js";
import { view as usage } from "./views/usage.js";

/** @typedef {(place: import("./types.js").Place) => import("./types.js").View} Maker */

/**
 * For each section: its link in the bar, its view, and the view of one of its items.
 * @type {Map<string, {link: string, all: Maker, one?: Maker}>}
 */
const sections = new Map([
  ["", { link: "#/", all: overview }],
  ["runs", { link: "#/runs", all: runs, one: run }],
  ["compare", { link: "#/runs", all: compare }],
  ["sweeps", { link: "#/sweeps", all: sweeps, one: sweep }],
  ["models", { link: "#/models", all: models, one: models }],
  ["usage", { link: "#/usage", all: usage }],
]);

/** @type {Maker} */
function nowhere() {
  const element = el(
    "div",
    { class: "view" },
    el("h1", {}, "No such view"),
    empty("Nothing has this address", "Choose a view from the bar above."),
  );
  return { title: "No such view", element, refresh: () => Promise.resolve() };
}

const main = byId("main");
let visit = new AbortController();

/**
 * How far each step of the history was scrolled. The browser restores that
 * itself too early, before the view has its rows.
 * @type {Map<number, number>}
 */
const scrolled = new Map();
let step = 0;

function show() {
  visit.abort();
  visit = new AbortController();
  scrolled.set(step, scrollY);
  step = history.state ?? Math.random();
  history.replaceState(step, "");

  const place = here();
  const section = sections.get(place.section);
  const view = ((place.id ? section?.one : section?.all) ?? nowhere)(place);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === section?.link ? "page" : null;
  }
  const entitle = () => (document.title = `${view.title} · gpudev`);
  entitle();
  main.replaceChildren(view.element);
  main.ariaBusy = "true";
  scrollTo(0, 0);

  let restore = scrolled.get(step);
  const left = visit.signal;
  void poll(async (signal) => {
    await view.refresh(signal);
    if (left.aborted) return;
    entitle();
    main.ariaBusy = null;
    if (restore) scrollTo(0, restore);
    restore = 0;
  }, left);
}

/** @param {KeyboardEvent} event */
function searchOnSlash(event) {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("input:not([type=checkbox]):focus, select:focus, dialog[open]")) return;
  event.preventDefault();
  const box = () => main.querySelector("input[type=search]");
  if (!box()) {
    // A change of the hash would be reported too late for the next key.
    history.pushState(null, "", "#/runs");
    show();
  }
  const search = box();
  if (search instanceof HTMLInputElement) {
    search.focus();
    search.select();
  }
}

history.scrollRestoration = "manual";
setUpTheme(byId("theme"));
byId("skip").addEventListener("click", (event) => {
  // Following the link would replace the view's address.
  event.preventDefault();
  main.focus();
});
addEventListener("keydown", searchOnSlash);
addEventListener("hashchange", () => {
  show();
  main.focus({ preventScroll: true });
});
show();
