import { frame } from "./frame.js";
import { closest, FAR } from "./project.js";
import { clamp, fits } from "./scale.js";
import { svg } from "./svg.js";

/** @import { Scale } from "./scale.js" */
/** @import { Kind, Options, Series, Trace } from "./types.js" */

/**
 * A chart of curves. With `steps`, each value holds until the next one.
 * @param {Options & {steps?: boolean}} options
 */
export function lineChart(options) {
  const chart = frame(lines(Boolean(options.steps)), options);
  return {
    element: chart.element,
    /** @param {Series[]} series */
    update: (series) => chart.update({ series }),
  };
}

/**
 * @param {boolean} steps
 * @returns {Kind}
 */
function lines(steps) {
  return {
    name: "line",
    margin: 0,
    joined: true,
    draw(traces, x, y) {
      const crowd = traces.length > 100 ? " crowded" : "";
      return traces.flatMap(({ series, tone, px, py }) => {
        const { line, dots } = outline(series, x, y, steps);
        const ends = steps ? px.map((at, i) => `M${pair(at, py[i] ?? 0)}h0`).join("") : "";
        const marks = [svg("path", { class: `chart-line ${tone}${crowd}`, d: line, "data-name": series.name })];
        if (dots || ends) marks.push(svg("path", { class: `chart-dots ${tone}${crowd}`, d: dots + ends }));
        return marks;
      });
    },
    nearest(traces, px, py) {
      let [best, least] = [traces[0], Infinity];
      for (const trace of traces) {
        const far = distance(trace, px, py);
        if (far <= least) [best, least] = [trace, far];
      }
      // A spike shares its x with its neighbours, so height counts too, though for less.
      return best && closest(best, (x, y) => Math.hypot(x - px, (y - py) / 10));
    },
    highlight: ({ trace }, x, y) =>
      svg("path", { class: "chart-line chart-picked", d: outline(trace.series, x, y, steps).line }),
  };
}

/**
 * Gives the path of a series, cut at the ends of the x axis, and one of the points that have no neighbour to join.
 * @param {Series} series
 * @param {Scale} x
 * @param {Scale} y
 * @param {boolean} steps
 */
function outline(series, x, y, steps) {
  const [left, right] = x.pixels;
  const points = series.x.map((at, i) => {
    const value = series.y[i];
    return fits(at, x.log) && fits(value, y.log)
      ? { x: clamp(x.at(at), -1e15, 1e15), y: clamp(y.at(value), -FAR, FAR) }
      : undefined;
  });
  let [line, dots, pen] = ["", "", ""];
  points.forEach((to, i) => {
    const from = points[i - 1];
    if (!to) return;
    if (!from) {
      if (!points[i + 1] && to.x >= left && to.x <= right) dots += `M${pair(to.x, to.y)}h0`;
      return;
    }
    if (Math.max(from.x, to.x) < left || Math.min(from.x, to.x) > right) return;
    const [x1, x2] = [clamp(from.x, left, right), clamp(to.x, left, right)];
    const slope = steps || to.x === from.x ? 0 : (to.y - from.y) / (to.x - from.x);
    const start = pair(x1, from.y + slope * (x1 - from.x));
    const end = pair(x2, x2 === to.x ? to.y : from.y + slope * (x2 - from.x));
    if (start !== pen) line += `M${start}`;
    else if (end === pen) return;
    line += steps ? `H${tenths(x2)}L${end}` : `L${end}`;
    pen = end;
  });
  return { line, dots };
}

/**
 * @param {number} x
 * @param {number} y
 */
function pair(x, y) {
  return `${tenths(x)},${tenths(y)}`;
}

/**
 * Writing fractions is most of the time that a large chart takes, and there are few different ones.
 * @type {string[]}
 */
const written = new Array(40_000);

/** @param {number} pixel */
function tenths(pixel) {
  const n = Math.round(pixel * 10);
  if (n < 0 || n >= written.length) return String(n / 10);
  return (written[n] ??= String(n / 10));
}

/**
 * Gives the square of the distance from a pixel to a trace's line.
 * @param {Trace} trace
 * @param {number} x
 * @param {number} y
 */
function distance({ index, px, py }, x, y) {
  let least = Infinity;
  for (let i = 0; i < px.length; i++) {
    const next = index[i + 1] === (index[i] ?? 0) + 1 ? i + 1 : i;
    const [ax, ay] = [(px[i] ?? 0) - x, (py[i] ?? 0) - y];
    const [dx, dy] = [(px[next] ?? 0) - x - ax, (py[next] ?? 0) - y - ay];
    const part = clamp(-(ax * dx + ay * dy) / (dx * dx + dy * dy || 1), 0, 1);
    least = Math.min(least, (ax + part * dx) ** 2 + (ay + part * dy) ** 2);
  }
  return least;
}
