import { get } from "../api.js";
import { el } from "../dom.js";
import { count } from "../format.js";
import { runHref } from "../parts.js";
import { refreshNow } from "../poll.js";
import { lineChart } from "./line.js";
import { say } from "./svg.js";

/** @import { Chart, Curves } from "../types.js" */
/** @import { Range } from "./scale.js" */

/**
 * Whose curves to show.
 * @typedef {object} Source
 * @property {string[]} [runs] ids, whose order gives them their colours
 * @property {string[]} [names] of those runs, in place of the server's
 * @property {string} [sweep] a key
 * @property {string} [objective] the metric that ranks its trials
 * @property {string} [order] "lowest" or "highest"
 */

/**
 * @param {Source} source
 * @param {{metric?: string, from?: number, to?: number, width?: number}} part
 * @param {AbortSignal} signal
 * @returns {Promise<Curves>}
 */
export function fetchCurves({ runs, sweep, objective, order }, part, signal) {
  return get("api/curves", { runs: runs?.join(","), sweep, objective, order, ...part }, signal);
}

/**
 * The chart of one metric. The server thins long curves, so a zoom asks it for the detail.
 * @param {Source} source
 * @param {string} metric
 */
export function metricChart(source, metric) {
  /** @type {Range | undefined} */
  let zoom;
  /** @type {import("./types.js").Options} */
  const options = {
    label: metric,
    onZoom(from, to) {
      zoom = from === undefined || to === undefined ? undefined : [from, to];
      refreshNow();
    },
  };
  const chart = lineChart(options);
  const note = el("p", { class: "chart-note" });
  const element = el("section", { class: "panel", "data-key": metric }, chart.element, note);
  const width = () => chart.element.clientWidth || undefined;

  /**
   * @param {Chart | undefined} known the whole curves, if the caller has them
   * @param {AbortSignal} signal
   * @returns {Promise<string[] | undefined>} all metrics that have curves, if it had to ask for its own
   */
  async function refresh(known, signal) {
    const reply = known ? undefined : await fetchCurves(source, { metric, width: width() }, signal);
    const whole = known ?? reply?.charts[0];
    const range = zoom;
    const thinned = whole?.series.some((series) => series.count > series.x.length);
    const detail =
      range && thinned
        ? await fetchCurves(source, { metric, from: range[0], to: range[1], width: width() }, signal)
        : undefined;
    const parts = new Map(detail?.charts[0]?.series.map((series) => [series.run, series]));
    const series = (whole?.series ?? []).map((one) => ({
      ...splice(one, parts.get(one.run)),
      name: source.names?.[source.runs?.indexOf(one.run) ?? -1] ?? one.name,
      href: source.runs?.length === 1 ? undefined : runHref(one.run),
      color: source.runs?.indexOf(one.run) ?? 0,
      emphasis: one.best,
    }));
    const omitted = whole?.omitted ? [`Not drawn: the ${count(whole.omitted, "trial")} ranked lowest.`] : [];
    say(note, [...omitted, ...(reply?.problems ?? [])].join(" "));
    options.xLabel = whole?.x_label;
    options.xUnit = series.every(({ x }) => x.every(Number.isInteger)) ? "whole" : undefined;
    chart.update(series);
    return reply?.names;
  }

  return { metric, element, refresh, width };
}

/**
 * Puts a finer part into a curve. The rest stays, so that there is something to see at once on zooming out.
 * @param {{x: number[], y: (number | null)[]}} whole
 * @param {{x: number[], y: (number | null)[]} | undefined} part
 */
function splice(whole, part) {
  const [first, last] = [part?.x[0], part?.x.at(-1)];
  if (!part || first === undefined || last === undefined) return { x: whole.x, y: whole.y };
  const start = whole.x.findLastIndex((x) => x < first) + 1;
  const end = whole.x.findLastIndex((x) => x <= last) + 1;
  return {
    x: [...whole.x.slice(0, start), ...part.x, ...whole.x.slice(end)],
    y: [...whole.y.slice(0, start), ...part.y, ...whole.y.slice(end)],
  };
}
