// A sweep's charts, for one objective.

import { metricChart } from "../../chart/curve.js";
import { curvePanels } from "../../chart/curves.js";
import { legend } from "../../chart/legend.js";
import { lineChart } from "../../chart/line.js";
import { scatterChart } from "../../chart/scatter.js";
import { el, patch } from "../../dom.js";
import { usd } from "../../format.js";
import { own } from "../../own.js";
import { runHref } from "../../parts.js";
import { refreshNow } from "../../poll.js";

/** @import { SweepDetail, Trial, Variable } from "../../types.js" */

/** Up to so many numbers, such as a grid's batch sizes, read better as categories than on a linear axis. */
const fewValues = 6;

const collator = new Intl.Collator(undefined, { numeric: true });

/** @param {SweepDetail} sweep */
export function bestTrial({ trials, best_value }) {
  return best_value === undefined ? undefined : trials[0];
}

/**
 * @param {string} key
 * @param {string} metric the objective
 * @param {string} order "lowest" or "highest"
 */
export function sweepCharts(key, metric, order) {
  const source = { sweep: key, objective: metric, order };
  let curves = metricChart(source, metric);
  const keys = el("div", { class: "chart-keys" });
  curves.element.append(keys);
  const progress = progressChart(metric);
  /** @type {Map<string, ReturnType<typeof variableChart>>} */
  const variables = new Map();
  const grid = el("div", { class: "chart-grid small" });
  const rest = { ...source, except: metric };
  const others = curvePanels(rest);
  const details = el(
    "details",
    { class: "chart-details", ontoggle: refreshNow },
    el("summary", {}, "Other metrics"),
    others.element,
  );
  const pair = el("div", { class: "chart-grid" }, curves.element, progress.element);
  const element = el("div", { class: "stack", "data-key": `${order} ${metric}` }, pair, grid, details);

  /**
   * An objective that trials only return has no curve, and another metric then takes its place.
   * @param {AbortSignal} signal
   */
  async function showCurves(signal) {
    const names = (await curves.refresh(undefined, signal)) ?? [];
    const wanted = names.includes(metric) ? metric : names[0];
    if (wanted !== undefined && wanted !== curves.metric) {
      curves = metricChart(source, wanted);
      curves.element.append(keys);
      rest.except = wanted;
      await curves.refresh(undefined, signal);
    }
    patch(pair, names.length > 0 && curves.element, progress.element);
    details.hidden = names.length < 2;
  }

  /**
   * @param {SweepDetail} sweep
   * @param {AbortSignal} signal
   */
  async function refresh(sweep, signal) {
    const leader = bestTrial(sweep);
    patch(
      keys,
      leader &&
        legend([
          { name: `Best: ${leader.name}`, tone: "emphasis" },
          { name: "Other trials", tone: "receding" },
        ]),
    );
    progress.update(sweep);
    const varied = sweep.variables.filter(
      ({ name }) => new Set(sweep.trials.map((trial) => own(trial.params, name))).size > 1,
    );
    const charts = varied.map((variable) => {
      const chart = variables.get(variable.name) ?? variableChart(variable.name, metric);
      variables.set(variable.name, chart);
      chart.update(variable, sweep.trials, leader?.id);
      return chart.element;
    });
    patch(grid, ...charts);
    grid.hidden = charts.length === 0;
    await Promise.all([showCurves(signal), details.open && others.refresh(signal)]);
  }

  return { element, refresh };
}

/**
 * The best value so far against the money spent or, on free machines, against the trials ended.
 * @param {string} metric
 */
function progressChart(metric) {
  const common = { steps: true, yLabel: metric };
  const paid = lineChart({ ...common, label: `Best ${metric} by dollars spent`, xLabel: "spent", formatX: usd });
  const free = lineChart({ ...common, label: `Best ${metric} by trials ended`, xLabel: "trials", xUnit: "whole" });
  paid.element.dataset.key = "paid";
  const element = el("section", { class: "panel chart-fill" });

  /** @param {SweepDetail} sweep */
  function update({ progress, spent_usd }) {
    const chart = spent_usd > 0 ? paid : free;
    patch(element, chart.element);
    chart.update([
      {
        name: "Best so far",
        // A gap at zero starts the axis there.
        x: [0, ...progress.map((point) => (chart === paid ? point.spent_usd : point.trials))],
        y: [null, ...progress.map((point) => Number(point.best))],
        subjects: [{ name: "" }, ...progress.map((point) => ({ name: point.name, href: runHref(point.run) }))],
        emphasis: true,
      },
    ]);
  }

  return { element, update };
}

/**
 * A variable against the objective, with a dot for each trial.
 * @param {string} name
 * @param {string} metric
 */
function variableChart(name, metric) {
  const chart = scatterChart({ label: `${metric} by ${name}`, xLabel: name, yLabel: metric });

  /**
   * @param {Variable} variable
   * @param {Trial[]} trials
   * @param {string | undefined} best
   */
  function update({ numeric, log }, trials, best) {
    const set = trials.filter((trial) => own(trial.params, name) !== undefined);
    const text = (/** @type {Trial} */ trial) => own(trial.params, name) ?? "";
    const values = [...new Set(set.map(text))];
    values.sort(numeric ? (a, b) => Number(a) - Number(b) : collator.compare);
    const categories = numeric && (log || values.length > fewValues) ? undefined : values;
    const places = new Map(categories?.map((category, i) => [category, i]));
    const spread = Math.min(0.4, 0.02 * (set.length / values.length - 1));
    const points = set.map((trial) => ({
      name: trial.status === "succeeded" ? trial.name : `${trial.name} (${trial.status})`,
      href: runHref(trial.id),
      x: categories ? (places.get(text(trial)) ?? 0) + spread * jitter(trial.id) : Number(text(trial)),
      y: trial.value === undefined ? null : Number(trial.value),
      emphasis: trial.id === best,
    }));
    chart.update(points, { categories, logX: !categories && log });
  }

  return { element: el("section", { class: "panel", "data-key": name }, chart.element), update };
}

/**
 * Spreads the dots of a category, by an amount from -0.5 to 0.5 that is the same at every update.
 * @param {string} id
 */
function jitter(id) {
  const hash = [...id].reduce((sum, letter) => ((sum + letter.charCodeAt(0)) * 383) % 997, 0);
  return hash / 997 - 0.5;
}
