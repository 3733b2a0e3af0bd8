// All sweeps, newest first.

import { remember } from "../address.js";
import { get } from "../api.js";
import { el, patch } from "../dom.js";
import { none, number } from "../format.js";
import { pagedTable } from "../paged.js";
import { badge, empty, name, problems, sweepHref, when } from "../parts.js";
import { spendText, sweepName, trialsEnded, trialsText } from "./sweep/summary.js";

/** @import { Place, SweepList, SweepRow, View } from "../types.js" */

/** @type {import("../table.js").Column<SweepRow>[]} */
const columns = [
  { id: "name", label: "Sweep", value: sweepName, cell: (s) => name(sweepName(s), sweepHref(s.key)) },
  { id: "status", label: "Status", value: (s) => s.status, cell: (s) => badge(s.status) },
  {
    id: "trials",
    label: "Trials ended",
    minor: true,
    numeric: true,
    descending: true,
    value: trialsEnded,
    cell: trialsText,
  },
  {
    id: "failed",
    label: "Failed",
    minor: true,
    numeric: true,
    descending: true,
    value: (s) => s.failed,
    cell: (s) => String(s.failed),
  },
  { id: "best", label: "Best trial", minor: true, cell: (s) => name(s.best || none) },
  {
    id: "value",
    label: "Best value",
    minor: true,
    numeric: true,
    cell: (s) =>
      s.best_value === undefined
        ? none
        : el("span", {}, el("span", { class: "muted" }, name(s.metric), " "), number(s.best_value)),
  },
  {
    id: "created",
    label: "Started",
    minor: true,
    descending: true,
    value: (s) => Date.parse(s.created_at),
    cell: (s) => when(s.created_at),
  },
  { id: "spent", label: "Cost", numeric: true, descending: true, value: (s) => s.spent_usd, cell: spendText },
];

/**
 * @param {Place} place
 * @returns {View}
 */
export function view({ params }) {
  const list = pagedTable({
    label: "Sweeps",
    noun: "sweep",
    pageSize: 50,
    key: (/** @type {SweepRow} */ sweep) => sweep.key,
    sort: params.get("sort") ?? "-created",
    page: Math.max(0, Number.parseInt(params.get("page") ?? "", 10) || 0),
    onChange: remember,
  });
  const heading = el("header", { class: "heading" }, el("h1", {}, "Sweeps"));
  const element = el("div", { class: "view" }, heading);

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    /** @type {SweepList} */
    const reply = await get("api/sweeps", {}, signal);
    list.update(reply.sweeps, columns);
    patch(element, heading, problems(reply.problems), ...(reply.sweeps.length > 0 ? list.elements : [noSweeps()]));
  }

  return { title: "Sweeps", element, refresh };
}

function noSweeps() {
  return empty(
    "No sweeps yet",
    "Try several values at once, within one dollar limit:",
    "gpudev sweep --name lr --grid LR=0.01,0.001 --max-spend 20 'python3 train.py --lr $LR'",
  );
}
