import { clamp, fits } from "./scale.js";

/** @import { Range, Scale } from "./scale.js" */
/** @import { Series, Trace } from "./types.js" */

const COLORS = 8;

/** Beyond this many pixels from the chart, browsers draw a path wrongly or not at all. */
export const FAR = 1e6;

/**
 * Gives the CSS classes of the nth colour. Colours come round again dashed.
 * @param {number} color
 */
export function tone(color) {
  return `tone-${(color % COLORS) + 1}${Math.floor(color / COLORS) % 2 ? " dashed" : ""}`;
}

/**
 * Finds the range of x, which is undefined if there is no point.
 * @param {Series[]} series
 * @param {boolean} log
 * @returns {Range | undefined}
 */
export function extent(series, log) {
  let [low, high] = [Infinity, -Infinity];
  for (const { x } of series) {
    for (const value of x) {
      if (!fits(value, log)) continue;
      low = Math.min(low, value);
      high = Math.max(high, value);
    }
  }
  return low <= high ? [low, high] : undefined;
}

/**
 * Finds the range of y over a range of x, and counts the values there that a log scale has no place for.
 * @param {Series[]} series
 * @param {Range} within
 * @param {boolean} log
 * @param {boolean} joined Whether a line that crosses the range with fewer than two points in it counts by its neighbours.
 */
export function survey(series, [from, to], log, joined) {
  let [low, high, leftOut] = [Infinity, -Infinity, 0];
  /** @param {number | null | undefined} value */
  const take = (value) => {
    if (!fits(value, log)) return;
    low = Math.min(low, value);
    high = Math.max(high, value);
  };
  for (const { x, y } of series) {
    let inside = 0;
    x.forEach((at, i) => {
      if (!(at >= from && at <= to)) return;
      inside++;
      take(y[i]);
      if (fits(y[i], false) && !fits(y[i], log)) leftOut++;
    });
    if (!joined || inside > 1) continue;
    x.forEach((at, i) => {
      const next = x[i + 1];
      if (next === undefined || next <= from || at >= to) return;
      take(y[i]);
      take(y[i + 1]);
    });
  }
  return { range: low <= high ? /** @type {Range} */ ([low, high]) : undefined, leftOut };
}

/**
 * Places the points that are on show, series by series, with those to emphasise last.
 * @param {Series[]} all
 * @param {Scale} x
 * @param {Scale} y
 * @returns {Trace[]}
 */
export function project(all, x, y) {
  const [from, to] = x.domain;
  const contrast = all.some((series) => series.emphasis);
  const traces = all.map((series, n) => {
    /** @type {Trace} */
    const trace = { series, tone: tone(series.color ?? n), index: [], px: [], py: [] };
    if (contrast) trace.tone = series.emphasis ? "emphasis" : "receding";
    series.x.forEach((at, i) => {
      const value = series.y[i];
      if (!(at >= from && at <= to) || !fits(value, y.log)) return;
      trace.index.push(i);
      trace.px.push(x.at(at));
      trace.py.push(clamp(y.at(value), -FAR, FAR));
    });
    return trace;
  });
  return [...traces.filter((t) => !t.series.emphasis), ...traces.filter((t) => t.series.emphasis)];
}

/**
 * Finds the point of a trace that is least far by some measure.
 * @param {Trace} trace
 * @param {(px: number, py: number) => number} distance
 */
export function closest(trace, distance) {
  let [at, least] = [-1, Infinity];
  trace.px.forEach((px, i) => {
    const far = distance(px, trace.py[i] ?? NaN);
    if (far < least) [at, least] = [i, far];
  });
  return at < 0 ? undefined : { trace, at };
}
