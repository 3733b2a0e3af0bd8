// Several runs side by side: their curves, and what differs between them.

import { get, query, Refusal } from "../api.js";
import { curvePanels } from "../chart/curves.js";
import { legend } from "../chart/legend.js";
import { tone } from "../chart/project.js";
import { el, patch } from "../dom.js";
import { count, duration, none, number, usd } from "../format.js";
import { own } from "../own.js";
import { crumb, empty, name, panel, problems, runHref } from "../parts.js";
import { machineText } from "../runcolumns.js";
import { table } from "../table.js";

/** @import { Place, RunDetail, View } from "../types.js" */
/** @typedef {{kind: string, label: string, values: (string | undefined)[]}} Difference */

const mostCompared = 50;

/**
 * @param {Place} place
 * @returns {View}
 */
export function view({ params }) {
  const ids = [...new Set(params.get("runs")?.split(",").filter(Boolean))];
  const heading = el(
    "header",
    { class: "heading" },
    crumb("Runs", "#/runs"),
    el("h1", {}, ids.length > 0 ? `Compare ${count(ids.length, "run")}` : "Compare runs"),
    el("a", { class: "button", href: `#/runs${query({ ticked: ids.join(",") })}` }, "Choose runs"),
  );
  const element = el("div", { class: "view" }, heading);
  if (ids.length === 0 || ids.length > mostCompared) {
    element.append(
      empty(
        ids.length > 0 ? "Too many runs" : "No runs are chosen",
        `Tick from 2 to ${mostCompared} in the list of runs.`,
      ),
    );
    return { title: "Compare", element, refresh: () => Promise.resolve() };
  }

  const source = { runs: ids };
  const curves = curvePanels(source);
  const list = table({
    label: "Differences",
    columns: [],
    key: (/** @type {Difference} */ row) => `${row.kind} ${row.label}`,
  });
  const differences = panel("What differs", list.element);

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const replies = await Promise.all(ids.map((id) => detail(id, signal)));
    const runs = replies.filter((reply) => typeof reply !== "string");
    const names = distinctNames(runs);
    Object.assign(source, { runs: runs.map((run) => run.id), names });
    const rows = differing(runs);
    list.update(rows, columns(runs, names));
    patch(
      element,
      heading,
      problems(replies.filter((reply) => typeof reply === "string")),
      legend(runs.map((run, i) => ({ name: names[i] ?? "", href: runHref(run.id), tone: tone(i) }))),
      runs.length > 0 && curves.element,
      rows.length > 0 && differences,
    );
    if (runs.length > 0) await curves.refresh(signal);
  }

  return { title: "Compare", element, refresh };
}

/**
 * Gives a run, or why there is none: one that has been pruned must not hide the others.
 * @param {string} id
 * @param {AbortSignal} signal
 * @returns {Promise<RunDetail | string>}
 */
async function detail(id, signal) {
  try {
    return await get(`api/runs/${encodeURIComponent(id)}`, {}, signal);
  } catch (error) {
    if (error instanceof Refusal && ![401, 403].includes(error.status)) return error.message;
    throw error;
  }
}

/** @param {RunDetail[]} runs */
function distinctNames(runs) {
  return runs.map((run) => {
    const shared = runs.some((other) => other !== run && other.name === run.name);
    return run.name && shared ? `${run.name} (${run.id.slice(-8)})` : run.name || run.id;
  });
}

/**
 * @param {RunDetail[]} runs
 * @returns {Difference[]}
 */
function differing(runs) {
  /** @type {(label: string, read: (run: RunDetail) => string | undefined, kind?: string) => Difference} */
  const row = (label, read, kind = "") => ({ kind, label, values: runs.map(read) });
  /** @type {(kind: string, read: (run: RunDetail) => Record<string, string>) => Difference[]} */
  const rows = (kind, read) => {
    const records = runs.map(read);
    const labels = [...new Set(records.flatMap(Object.keys))].sort();
    return labels.map((label) => ({ kind, label, values: records.map((record) => own(record, label)) }));
  };
  return [
    row("Status", (run) => run.status),
    ...rows("metric", (run) =>
      Object.fromEntries(Object.entries(run.metrics).map(([key, value]) => [key, number(value)])),
    ),
    ...rows("variable", (run) => run.params),
    ...rows("argument", (run) => run.args),
    row("Command", (run) => run.command),
    row("Commit", ({ code }) => code.commit && code.commit.slice(0, 12) + (code.dirty ? " with changes" : "")),
    row("Snapshot", ({ code }) => code.snapshot.slice(0, 12)),
    row("Image", (run) => run.image),
    row("Environment", (run) => run.env_names.join(", ")),
    row("Sweep", (run) => run.sweep),
    row("Machine", machineText),
    row("Attempts", (run) => String(run.attempts.length)),
    row("Time", (run) => duration(run.seconds)),
    row("Cost", (run) => usd(run.spent_usd)),
  ].filter(({ values }) => new Set(values).size > 1);
}

/**
 * @param {RunDetail[]} runs
 * @param {string[]} names
 * @returns {import("../table.js").Column<Difference>[]}
 */
function columns(runs, names) {
  return [
    {
      id: "what",
      label: "What",
      unlabelled: true,
      cell: ({ kind, label }) => el("span", {}, name(label), kind && el("small", { class: "muted" }, ` ${kind}`)),
    },
    ...runs.map((run, i) => ({
      id: run.id,
      label: names[i] ?? "",
      cell: (/** @type {Difference} */ { values }) => el("bdi", { class: "difference" }, values[i] || none),
    })),
  ];
}
