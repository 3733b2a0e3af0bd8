// All models, or the versions of one with their scores.

import { remember } from "../address.js";
import { get } from "../api.js";
import { el, patch } from "../dom.js";
import { bytes, count, none, number } from "../format.js";
import { own } from "../own.js";
import { badge, codeVersion, crumb, empty, name, panel, problems, runHref, when } from "../parts.js";
import { table } from "../table.js";

/** @typedef {import("../types.js").Version} Version */
/** @typedef {import("../types.js").Metric} Metric */
/** @typedef {{name: string, count: number, newest: Version}} Summary */
/** @typedef {{version: number, score: import("../types.js").Score}} Scored */
/**
 * @template Row
 * @typedef {import("../table.js").Column<Row>} Column
 */

/**
 * @param {import("../types.js").Place} place
 * @returns {import("../types.js").View}
 */
export function view({ id, params }) {
  const store = el("span", { class: "muted" });
  const notices = el("div", { class: "stack" });
  const content = el("div", { class: "stack cards" });
  const title = id || "Models";
  const element = el(
    "div",
    { class: "view" },
    el("header", { class: "heading" }, id && crumb("Models", "#/models"), el("h1", {}, title), store),
    notices,
    content,
  );
  const draw = (id ? oneModel : allModels)(content, params.get("sort"));

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    /** @type {import("../types.js").ModelList} */
    const reply = await get("api/models", { name: id }, signal);
    patch(store, reply.store && name(reply.store));
    patch(notices, problems(reply.problems));
    draw(reply.models);
  }

  return { title, element, refresh };
}

/** @type {Column<Summary>[]} */
const modelColumns = [
  {
    id: "name",
    label: "Model",
    cell: (model) => name(model.name, `#/models/${encodeURIComponent(model.name)}`),
    value: (model) => model.name,
  },
  { id: "newest", label: "Newest", cell: (model) => `@${model.newest.version}` },
  { id: "scores", label: "Its scores", minor: true, cell: (model) => summary(model.newest.scores.at(-1)?.metrics) },
  {
    id: "published",
    label: "Published",
    descending: true,
    cell: (model) => when(model.newest.created_at),
    value: (model) => Date.parse(model.newest.created_at),
  },
  {
    id: "count",
    label: "Versions",
    numeric: true,
    descending: true,
    cell: (m) => String(m.count),
    value: (m) => m.count,
  },
  { id: "size", label: "Size", numeric: true, minor: true, cell: (model) => bytes(model.newest.size) },
];

/**
 * @param {HTMLElement} content
 * @param {string | null} sort
 */
function allModels(content, sort) {
  const list = table({
    label: "Models",
    columns: modelColumns,
    key: (model) => model.name,
    sort: sort ?? "name",
    onSort,
  });
  return (/** @type {import("../types.js").Model[]} */ models) => {
    list.update(models.flatMap(({ name, count, versions: [newest] }) => (newest ? { name, count, newest } : [])));
    const nothing = empty("No models yet", "Publish a run's output:", "gpudev model publish NAME --run RUN PATH");
    patch(content, models.length ? list.element : nothing);
  };
}

/** @type {Column<Version>[]} */
const versionColumns = [
  { id: "version", label: "Version", descending: true, cell: (v) => `@${v.version}`, value: (v) => v.version },
  { id: "run", label: "Made by", cell: origin },
  { id: "params", label: "Variables", minor: true, cell: (v) => summary(v.params) },
  { id: "metrics", label: "Last metrics", minor: true, cell: (v) => summary(v.metrics) },
  { id: "code", label: "Code", minor: true, cell: (v) => codeVersion(v.code) },
  { id: "published", label: "Published", minor: true, cell: (v) => when(v.created_at) },
  {
    id: "size",
    label: "Size",
    numeric: true,
    descending: true,
    cell: (v) => el("span", { title: count(v.files, "file") }, bytes(v.size)),
    value: (v) => v.size,
  },
];

/**
 * @param {HTMLElement} content
 * @param {string | null} sort
 */
function oneModel(content, sort) {
  const key = (/** @type {Version} */ v) => String(v.version);
  const list = table({ label: "Versions", columns: versionColumns, key, sort: sort ?? "-version", onSort });
  const versionsPanel = panel("Versions", list.element);
  versionsPanel.dataset.key = "versions";
  /** @type {Map<string, ReturnType<typeof scoresPanel>>} */
  const evaluations = new Map();

  return (/** @type {import("../types.js").Model[]} */ [model]) => {
    if (!model) return patch(content, empty("No such model", "To see those that there are:", "gpudev model list"));
    list.update(model.versions);
    const scored = model.versions.flatMap(({ version, scores }) => scores.map((score) => ({ version, score })));
    const panels = [...new Set(scored.map(({ score }) => score.evaluation))].sort().map((evaluation) => {
      const scores = evaluations.get(evaluation) ?? scoresPanel(evaluation);
      evaluations.set(evaluation, scores);
      scores.update(scored.filter(({ score }) => score.evaluation === evaluation));
      return scores.element;
    });
    const unscored = empty("No scores yet", "Evaluate a version:", `gpudev eval ${model.name} eval.py::run`);
    patch(content, versionsPanel, ...panels, panels.length === 0 && unscored);
  };
}

/**
 * The scores of one evaluation, which are the only ones that can be compared.
 * @param {string} evaluation
 */
function scoresPanel(evaluation) {
  /** @type {Column<Scored>[]} */
  const fixed = [
    { id: "version", label: "Version", descending: true, cell: (s) => `@${s.version}`, value: (s) => s.version },
    {
      id: "run",
      label: "Run",
      minor: true,
      cell: ({ score }) => name(score.run || none, score.run_stored ? runHref(score.run) : undefined),
    },
    { id: "ended", label: "Scored", minor: true, cell: ({ score }) => when(score.ended_at) },
  ];
  const key = (/** @type {Scored} */ { version, score }) => `${version} ${score.run} ${score.ended_at}`;
  const list = table({ label: "Scores", columns: fixed, key, sort: "-version" });
  const command = el("code", { class: "name muted" });
  const element = el(
    "section",
    { class: "panel", "data-key": `scores ${evaluation}` },
    el("div", { class: "toolbar" }, el("h2", {}, "Scores"), command),
    list.element,
  );
  return {
    element,
    /** @param {Scored[]} rows */
    update(rows) {
      const metrics = new Set(rows.flatMap(({ score }) => Object.keys(score.metrics)));
      patch(command, rows[0]?.score.command);
      list.update(rows, [...fixed, ...[...metrics].map(metricColumn)]);
    },
  };
}

/**
 * @param {string} metric
 * @returns {Column<Scored>}
 */
function metricColumn(metric) {
  const of = (/** @type {Scored} */ { score }) => own(score.metrics, metric);
  return {
    id: `metric ${metric}`,
    label: metric,
    numeric: true,
    cell: (s) => number(of(s)),
    value: (s) => Number(of(s)),
  };
}

/** @param {Version} version */
function origin({ run, run_stored, run_name, failure }) {
  if (!run) return el("span", { class: "muted" }, "local files");
  const failed = failure && el("span", { title: failure }, " ", badge("did not succeed", "warn"));
  return el("span", {}, name(run_name || run, run_stored ? runHref(run) : undefined), failed);
}

/** @param {Record<string, Metric | string>} [values] */
function summary(values = {}) {
  const texts = Object.entries(values).map(
    ([key, value]) => `${key}=${typeof value === "string" ? value : number(value)}`,
  );
  return name(texts.join(", ") || none);
}

/** @param {string} sort */
function onSort(sort) {
  remember({ sort });
}
