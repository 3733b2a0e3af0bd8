// The columns of a sweep's ranked table.

import { el } from "../../dom.js";
import { duration, none, number, usd } from "../../format.js";
import { own } from "../../own.js";
import { badge, name, runHref } from "../../parts.js";

/** @import { Metric, SweepDetail, Trial, Variable } from "../../types.js" */
/** @typedef {import("../../table.js").Column<Trial>} Column */

/**
 * @param {SweepDetail} sweep
 * @returns {Column[]}
 */
export function trialColumns({ metric, metrics, variables, trials, highest_first }) {
  const others = metrics.filter(
    (other) => other !== metric && trials.some((trial) => own(trial.metrics, other) !== undefined),
  );
  return [
    { id: "rank", label: "#", value: (t) => t.rank, cell: (t) => el("span", { class: "muted" }, String(t.rank)) },
    { id: "name", label: "Trial", value: (t) => t.name, cell: (t) => name(t.name || t.id, runHref(t.id)) },
    ...(metric ? [{ ...metricColumn(metric, (t) => t.value), minor: false, descending: highest_first }] : []),
    {
      id: "status",
      label: "Status",
      value: (t) => t.status,
      cell: (t) => el("span", { title: t.error }, badge(t.status)),
    },
    ...others.map((other) => metricColumn(other, (t) => own(t.metrics, other))),
    ...variables.map(variableColumn),
    {
      id: "seconds",
      label: "Time",
      minor: true,
      numeric: true,
      descending: true,
      value: (t) => t.seconds,
      cell: (t) => duration(t.seconds),
    },
    {
      id: "spent",
      label: "Cost",
      minor: true,
      numeric: true,
      descending: true,
      value: (t) => t.spent_usd,
      cell: (t) => usd(t.spent_usd),
    },
  ];
}

/**
 * @param {string} metric
 * @param {(trial: Trial) => Metric | undefined} read
 * @returns {Column}
 */
function metricColumn(metric, read) {
  return {
    id: `metric.${metric}`,
    label: metric,
    minor: true,
    numeric: true,
    value: (t) => Number(read(t)),
    cell: (t) => number(read(t)),
  };
}

/**
 * @param {Variable} variable
 * @returns {Column}
 */
function variableColumn({ name: label, numeric }) {
  return {
    id: `variable.${label}`,
    label,
    minor: true,
    numeric,
    value: (t) => (numeric ? Number(own(t.params, label)) : own(t.params, label)),
    cell: (t) => name(own(t.params, label) ?? none),
  };
}
