// How a run is shown in a list.

import { el } from "./dom.js";
import { duration, none, usd } from "./format.js";
import { badge, empty, name, runHref, sweepHref, when } from "./parts.js";

/** @typedef {import("./types.js").RunRow} RunRow */

/** @param {RunRow} run */
export function hasEnded(run) {
  return ["succeeded", "failed", "stopped"].includes(run.status);
}

/** @param {{provider: string, gpu: string, gpu_count: number}} on */
export function machineText({ provider, gpu, gpu_count }) {
  const gpus = gpu && gpu_count > 1 ? `${gpu_count} × ${gpu}` : gpu;
  return [gpus, provider].filter(Boolean).join(" · ");
}

/** @param {RunRow} run */
export function sweepLink(run) {
  return run.sweep_key !== "" && name(run.sweep || run.sweep_key, sweepHref(run.sweep_key));
}

/**
 * Each id is also the server's name for that order.
 * @type {import("./table.js").Column<RunRow>[]}
 */
export const runColumns = [
  { id: "name", label: "Run", cell: (run) => name(run.name || run.id, runHref(run.id)) },
  { id: "status", label: "Status", cell: (run) => badge(run.status) },
  { id: "sweep", label: "Sweep", minor: true, cell: (run) => sweepLink(run) || el("span", { class: "muted" }, none) },
  { id: "gpu", label: "Machine", minor: true, cell: (run) => name(machineText(run) || none) },
  { id: "created", label: "Started", minor: true, descending: true, cell: (run) => when(run.created_at) },
  { id: "seconds", label: "Time", minor: true, numeric: true, descending: true, cell: (run) => duration(run.seconds) },
  { id: "spent", label: "Cost", numeric: true, descending: true, cell: (run) => usd(run.spent_usd) },
];

export function noRuns() {
  return empty("No runs yet", "Start one in your project's folder:", "gpudev run --max-spend 5 -- python3 train.py");
}
