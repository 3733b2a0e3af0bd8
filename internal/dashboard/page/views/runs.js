// All runs, a page at a time. The server searches and sorts them.

import { remember } from "../address.js";
import { get } from "../api.js";
import { el, patch } from "../dom.js";
import { count } from "../format.js";
import { button, empty, name, problems } from "../parts.js";
import { refreshNow } from "../poll.js";
import { noRuns, runColumns } from "../runcolumns.js";
import { table } from "../table.js";

/** @typedef {import("../types.js").RunRow} RunRow */
/** @typedef {import("../types.js").RunList} RunList */

const pageSize = 50;
const mostCompared = 50;
const typingPause = 150;

/** Each filter's value for the server, its label, and the statuses that it covers. */
const filters = [
  { status: "", label: "All", covers: /./ },
  { status: "live", label: "Live", covers: /^(?!succeeded|failed|stopped)/ },
  { status: "succeeded", label: "Succeeded", covers: /^succeeded/ },
  { status: "failed", label: "Failed", covers: /^failed/ },
  { status: "stopped", label: "Stopped", covers: /^stopped/ },
];

/**
 * @param {import("../types.js").Place} place
 * @returns {import("../types.js").View}
 */
export function view({ params }) {
  let asked = {
    q: params.get("q") ?? "",
    status: params.get("status") ?? "",
    sweep: params.get("sweep") ?? "",
    sort: params.get("sort") ?? "",
    offset: Math.max(0, Number.parseInt(params.get("offset") ?? "", 10) || 0),
  };
  const ticked = new Set(params.get("ticked")?.split(",").filter(Boolean));

  const search = el("input", {
    type: "search",
    value: asked.q,
    placeholder: "Name, GPU, commit or NAME=value",
    "aria-label": "Search runs",
    title: "Press / to search",
    "aria-keyshortcuts": "/",
    autocomplete: "off",
    spellcheck: "false",
  });
  const segments = el("div", { class: "segments", role: "group", "aria-label": "Status" });
  const hint = el("span", { class: "muted push", hidden: true }, "Tick runs to compare them");
  const tray = el("div", { class: "toolbar tray" });
  const notices = el("div", { class: "stack" });
  const results = el("div", { class: "stack cards" });
  const pager = el("div", { class: "toolbar" });
  const list = table({
    label: "Runs",
    columns: [
      { id: "tick", label: "Compare", unlabelled: true, cell: tickBox },
      ...runColumns.map((column) => ({ ...column, sortable: true })),
    ],
    key: (run) => run.id,
    sort: asked.sort || "-created",
    onSort: (sort) => change({ sort }),
  });
  const element = el(
    "div",
    { class: "view" },
    el("header", { class: "heading" }, el("h1", {}, "Runs"), hint),
    el("div", { class: "toolbar" }, search, segments),
    tray,
    notices,
    results,
    pager,
  );

  /** @param {Partial<typeof asked>} settings */
  function change(settings) {
    asked = { ...asked, offset: 0, ...settings };
    remember(asked);
    refreshNow();
  }

  let typing = 0;
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => element.isConnected && change({ q: search.value }), typingPause);
  });

  /** @param {RunRow} run */
  function tickBox(run) {
    const box = el("input", { type: "checkbox", "aria-label": `Compare ${run.name || run.id}` });
    box.checked = ticked.has(run.id);
    box.addEventListener("change", () => {
      if (box.checked) ticked.add(run.id);
      else ticked.delete(run.id);
      showTicked();
    });
    return el("label", { class: "tick" }, box);
  }

  function untick() {
    ticked.clear();
    for (const box of list.element.querySelectorAll("input")) box.checked = false;
    showTicked();
    search.focus({ preventScroll: true });
  }

  function showTicked() {
    const ids = [...ticked];
    if (element.isConnected) remember({ ticked: ids.join(",") });
    const href = `#/compare?runs=${ids.map(encodeURIComponent).join(",")}`;
    const advice = ids.length > mostCompared ? `Tick up to ${mostCompared} runs` : "Tick another run to compare";
    tray.hidden = ids.length === 0;
    patch(
      tray,
      ids.length > 1 && ids.length <= mostCompared
        ? el("a", { class: "button primary", href }, `Compare ${count(ids.length, "run")}`)
        : el("span", { class: "muted" }, advice),
      button("Untick all", untick),
    );
  }

  /** @param {RunList} reply */
  function showFilters({ statuses, runs }) {
    const choices = filters.map(({ status, label, covers }) => {
      const n = Object.entries(statuses).reduce((sum, [s, more]) => sum + (covers.test(s) ? more : 0), 0);
      const props = { type: "button", "data-key": label, "aria-pressed": String(status === asked.status) };
      return el(
        "button",
        { ...props, onclick: () => change({ status }) },
        label,
        el("small", {}, ` ${n.toLocaleString("en-US")}`),
      );
    });
    const sweep = el(
      "button",
      { type: "button", "aria-pressed": "true", title: "Show all sweeps' runs", onclick: () => change({ sweep: "" }) },
      "Sweep ",
      name(runs[0]?.sweep || asked.sweep),
      " ✕",
    );
    patch(segments, ...choices, asked.sweep && sweep);
  }

  /** @param {RunList} reply */
  function showPager({ offset, runs, matching }) {
    const turn = (/** @type {number} */ pages) => () => {
      change({ offset: Math.max(0, asked.offset + pages * pageSize) });
      scrollTo(0, 0);
    };
    const paged = matching > runs.length;
    const range = paged ? `${offset + 1}–${offset + runs.length} of ` : "";
    patch(
      pager,
      matching > 0 && el("span", { class: "muted grow" }, range + count(matching, "run")),
      paged && button("Previous", turn(-1), offset === 0),
      paged && button("Next", turn(1), offset + runs.length >= matching),
    );
  }

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const question = asked;
    /** @type {RunList} */
    const reply = await get("api/runs", { ...question, limit: pageSize }, signal);
    if (question !== asked) return refresh(signal);
    if (reply.runs.length === 0 && asked.offset > 0) {
      // The page is past the end, as after pruning.
      change({ offset: Math.max(0, Math.ceil(reply.matching / pageSize) - 1) * pageSize });
      return;
    }
    showFilters(reply);
    patch(notices, problems(reply.problems));
    list.update(reply.runs);
    const nothing = reply.total ? empty("No run matches", "Try fewer words, or another status.") : noRuns();
    patch(results, reply.runs.length ? list.element : nothing);
    showPager(reply);
    hint.hidden = reply.total < 2;
  }

  showTicked();
  return { title: "Runs", element, refresh };
}
