// One run: its cost, curves, log, settings, attempts and outputs.

import { get, Refusal } from "../api.js";
import { curvePanels } from "../chart/curves.js";
import { el, patch } from "../dom.js";
import { count, dateTime, duration, hourly, none, number, until, usd } from "../format.js";
import { gpuPanels } from "./run/gpuuse.js";
import { idleText } from "../idle.js";
import { logPanel } from "./run/log.js";
import { outputsPanel } from "./run/outputs.js";
import { badge, codeVersion, crumb, facts, meter, name, notice, outOf, panel, problems, stat, when } from "../parts.js";
import { hasEnded, machineText, sweepLink } from "../runcolumns.js";
import { stopButton, stopFailure } from "../stop.js";
import { table } from "../table.js";

/** @typedef {import("../types.js").RunDetail} RunDetail */

/** @type {import("../table.js").Column<import("../types.js").Attempt>[]} */
const attemptColumns = [
  { id: "number", label: "#", cell: (attempt) => String(attempt.number) },
  {
    id: "machine",
    label: "Machine",
    cell: ({ provider, sandbox, lost, why }) =>
      el(
        "div",
        {},
        name([provider, sandbox.slice(0, 8)].filter(Boolean).join(" · ") || none),
        lost && el("span", { class: "under wrap" }, why ? `Lost: ${why}` : "Lost"),
      ),
  },
  { id: "ready", label: "Ready", minor: true, cell: (attempt) => when(attempt.ready_at) },
  { id: "time", label: "Time", numeric: true, cell: (attempt) => duration(attempt.seconds) },
  { id: "cost", label: "Cost", numeric: true, cell: (attempt) => usd(attempt.spent_usd) },
];

/**
 * @param {import("../types.js").Place} place
 * @returns {import("../types.js").View}
 */
export function view({ id }) {
  const heading = el("header", { class: "heading" }, crumb("Runs", "#/runs"), el("h1", {}, id));
  const notices = el("div", { class: "stack" });
  const stats = el("div", { class: "stats" });
  const curves = curvePanels({ runs: [id] });
  const gpus = gpuPanels(id);
  const log = logPanel(id);
  const settings = el("div", { class: "stack" });
  const results = el("div", { class: "stack" });
  const outputs = outputsPanel();
  const attempts = table({ label: "Attempts", columns: attemptColumns, key: (attempt) => String(attempt.number) });
  const attemptsPanel = panel("Attempts", attempts.element);
  const element = el(
    "div",
    { class: "view" },
    heading,
    notices,
    stats,
    curves.element,
    log.element,
    gpus.element,
    el("div", { class: "columns" }, settings, el("div", { class: "stack" }, results, attemptsPanel, outputs.element)),
  );
  const shown = { title: id, element, refresh };
  let idleSeconds = 0;

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    /** @type {RunDetail} */
    const run = await get(`api/runs/${encodeURIComponent(id)}`, {}, signal);
    const target = { ...run, kind: /** @type {const} */ ("run") };
    shown.title = run.name || run.id;
    patch(
      heading,
      crumb("Runs", "#/runs"),
      el("h1", { dir: "auto" }, shown.title),
      badge(run.status),
      !hasEnded(run) && stopButton(target),
    );
    patch(stats, ...headlines(run));
    patch(settings, details(run), pairs("Variables", run.params), pairs("Arguments", run.args));
    patch(results, lastMetrics(run), run.value && panel("Result", el("div", { class: "log", tabindex: 0 }, run.value)));
    attempts.update(run.attempts);
    attemptsPanel.hidden = run.attempts.length === 0;

    const refusals = await refusalsOf([
      curves.refresh(signal),
      log.refresh(signal),
      gpus.refresh(signal).then((seconds) => void (idleSeconds = seconds)),
      outputs.refresh(run, signal),
    ]);
    patch(
      notices,
      stopFailure(target),
      run.error && notice(run.error, run.status === "failed" ? "bad" : ""),
      hasEnded(run) ? null : warning(run, idleSeconds),
      problems([...run.problems, ...refusals]),
    );
  }

  return shown;
}

/**
 * One damaged part of a run must not hide the others.
 * @param {Promise<void>[]} parts
 */
async function refusalsOf(parts) {
  return (await Promise.allSettled(parts)).flatMap((part) => {
    if (part.status === "fulfilled") return [];
    if (part.reason instanceof Refusal) return part.reason.message;
    throw part.reason;
  });
}

/**
 * @param {RunDetail} run
 * @param {number} idleSeconds
 */
function warning(run, idleSeconds) {
  if (run.status === "uncollected")
    return notice(`It has ended, but its machine may still bill. To collect it, type: gpudev result ${run.id}`, "warn");
  if (run.status === "interrupted")
    return notice("Nothing looks after this run. To carry it on, type: gpudev attend", "warn");
  if (run.waiting) return notice(`${run.waiting}.`, "");
  const idle = idleText(idleSeconds);
  return idle && notice(run.hourly_usd ? `${idle}, at ${hourly(run.hourly_usd)}.` : `${idle}.`, "warn");
}

/** @param {RunDetail} run */
function headlines(run) {
  const limit = run.max_spend_usd;
  const live = !hasEnded(run);
  const lost = run.attempts.filter((attempt) => attempt.lost).length;
  return [
    stat(
      "Cost",
      outOf(usd(run.spent_usd), limit > 0 && usd(limit)),
      limit > 0 && meter(limit, run.spent_usd),
      live && run.hourly_usd > 0 && hourly(run.hourly_usd),
    ),
    stat(
      "Time",
      duration(run.seconds),
      live && run.deadline ? `Deadline ${until(run.deadline)}` : when(run.created_at),
    ),
    stat("Machine", name(machineText({ ...run, provider: "" }) || run.provider || none), run.gpu && run.provider),
    stat(
      "Attempts",
      String(run.attempts.length),
      run.exit_code !== undefined && el("div", {}, `Exit status ${run.exit_code}`),
      lost > 0 && el("div", {}, `${count(lost, "machine")} lost`),
    ),
  ];
}

/** @param {RunDetail} run */
function details(run) {
  const code = (/** @type {string} */ text) => text && el("code", {}, text);
  return panel(
    "Details",
    facts([
      ["Id", code(run.id)],
      ["Command", code(run.command)],
      ["Sweep", sweepLink(run)],
      ["Commit", run.code.commit && codeVersion(run.code)],
      ["Snapshot", code(run.code.snapshot.slice(0, 12))],
      ["Image", code(run.image)],
      ["Environment", code(run.env_names.join(", "))],
      ["Secrets", code(run.secrets.join(", "))],
      ["Started", dateTime(run.created_at)],
      ["Ended", run.ended_at && dateTime(run.ended_at)],
    ]),
  );
}

/** @param {RunDetail} run */
function lastMetrics({ metrics }) {
  return pairs("Last metrics", Object.fromEntries(Object.entries(metrics).map(([key, value]) => [key, number(value)])));
}

/**
 * @param {string} title
 * @param {Record<string, string>} values
 */
function pairs(title, values) {
  const entries = Object.entries(values);
  return entries.length > 0 && panel(title, facts(entries.map(([key, value]) => [key, el("code", {}, value)])));
}
