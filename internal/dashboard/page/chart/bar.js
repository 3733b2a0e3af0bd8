import { frame } from "./frame.js";
import { closest } from "./project.js";
import { svg } from "./svg.js";

/** @import { Scale } from "./scale.js" */
/** @import { Kind, Options, Rule, Spot, Subject } from "./types.js" */

/** @type {Kind} */
const BARS = {
  name: "bar",
  margin: 0,
  joined: false,
  draw: (traces, x, y) => traces.flatMap((trace) => trace.px.map((_, at) => bar({ trace, at }, x, y, "chart-bar"))),
  nearest: ([trace], px) => trace && closest(trace, (x) => Math.abs(x - px)),
  highlight: (spot, x, y) => bar(spot, x, y, "chart-bar chart-picked"),
};

/**
 * @param {Spot} spot
 * @param {Scale} x
 * @param {Scale} y
 * @param {string} style
 */
function bar({ trace, at }, x, y, style) {
  const width = Math.min((x.at(1) - x.at(0)) * 0.72, 56);
  const [base, tip] = [y.log ? y.pixels[0] : y.at(0), trace.py[at] ?? 0];
  // Anything at all shows as a sliver, unlike nothing.
  const height = tip === base ? 0 : Math.max(Math.abs(tip - base), 1.5);
  return svg("rect", {
    class: style,
    x: (trace.px[at] ?? 0) - width / 2,
    y: tip < base ? base - height : base,
    width,
    height,
    rx: Math.min(2.5, width / 4),
  });
}

/**
 * A chart with a bar for each category.
 * @param {Options} options
 */
export function barChart(options) {
  const chart = frame(BARS, { yIncludes: [0], ...options });
  return {
    element: chart.element,
    /**
     * @param {(Subject & {category: string, value: number})[]} bars
     * @param {Rule} [rule]
     */
    update(bars, rule) {
      const series = { name: options.label, x: bars.map((_, i) => i), y: bars.map((b) => b.value), subjects: bars };
      chart.update({ series: [series], categories: bars.map((b) => b.category), rule });
    },
  };
}
