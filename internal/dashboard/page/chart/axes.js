import { clamp, scale } from "./scale.js";
import { svg } from "./svg.js";
import { labels, ticks } from "./ticks.js";

/** @import { Range, Scale } from "./scale.js" */
/** @import { Options, Rule } from "./types.js" */

/** About how wide a character of a label is, in pixels. */
const CHARACTER = 7;

/**
 * Fits both scales into a box, leaving room for their labels, and draws the grid and the labels.
 * @param {{width: number, height: number}} box
 * @param {{x: Range, y: Range, logX: boolean, logY: boolean, categories?: string[]}} shown
 * @param {Options} options
 */
export function axes({ width, height }, shown, options) {
  const bottom = height - (options.xLabel ? 38 : 24);
  const y = scale(shown.y, [bottom, 8], shown.logY);
  const levels = ticks(y, Math.max(3, Math.round(bottom / 36)));
  const texts = labels(levels, options.formatY);
  const left = clamp(Math.ceil(Math.max(0, ...texts.map((t) => t.length)) * CHARACTER) + 10, 36, width / 2);
  const right = width - 8;
  const x = scale(shown.x, [left, right], shown.logX);

  /** @type {SVGElement[]} */
  const nodes = levels.flatMap((level, i) => {
    const at = Math.round(y.at(level)) + 0.5;
    return [
      svg("line", { class: "chart-gridline", x1: left, x2: right, y1: at, y2: at }),
      svg("text", { class: "chart-tick-y", x: left - 8, y: at, dy: "0.32em" }, texts[i] ?? ""),
    ];
  });
  nodes.push(svg("line", { class: "chart-baseline", x1: left, x2: right, y1: bottom + 0.5, y2: bottom + 0.5 }));

  let free = -Infinity;
  for (const { value, text } of shown.categories ? categoryTicks(x, shown.categories) : numberTicks(x, options)) {
    const at = Math.round(x.at(value)) + 0.5;
    const half = (text.length * CHARACTER) / 2;
    const middle = clamp(at, half, width - half);
    if (middle - half < free) continue;
    free = middle + half + 4;
    nodes.push(
      svg("line", { class: "chart-baseline", x1: at, x2: at, y1: bottom, y2: bottom + 4 }),
      svg("text", { class: "chart-tick-x", x: middle, y: bottom + 17 }, text),
    );
  }
  if (options.xLabel)
    nodes.push(svg("text", { class: "chart-title-x", x: (left + right) / 2, y: height - 4 }, options.xLabel));
  return { x, y, nodes };
}

/**
 * @param {Scale} x
 * @param {Options} options
 */
function numberTicks(x, options) {
  const values = ticks(x, Math.max(3, Math.round((x.pixels[1] - x.pixels[0]) / 70)), options.xUnit);
  const texts = labels(values, options.formatX);
  return values.map((value, i) => ({ value, text: texts[i] ?? "" }));
}

/**
 * Names every category that there is room for, cutting long names short.
 * @param {Scale} x
 * @param {string[]} categories
 */
function categoryTicks(x, categories) {
  const band = x.at(1) - x.at(0);
  const longest = categories.reduce((most, name) => Math.max(most, name.length), 1);
  const stride = Math.ceil((Math.min(longest, 7) * CHARACTER + 14) / band);
  const room = Math.floor((band * stride - 6) / CHARACTER);
  return categories
    .map((name, value) => ({ value, text: name.length > room ? `${[...name].slice(0, room - 1).join("")}…` : name }))
    .filter(
      ({ value }) => (categories.length - 1 - value) % stride === 0 && value >= x.domain[0] && value <= x.domain[1],
    );
}

/**
 * Draws a labelled level across the chart.
 * @param {Rule} rule
 * @param {Scale} x
 * @param {Scale} y
 */
export function drawRule({ label, value }, x, y) {
  const at = Math.round(y.at(value)) + 0.5;
  return svg(
    "g",
    { class: "chart-rule" },
    svg("line", { x1: x.pixels[0], x2: x.pixels[1], y1: at, y2: at }),
    svg("text", { x: x.pixels[0] + 4, y: at - 5 }, label),
  );
}
