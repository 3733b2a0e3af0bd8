import { frame } from "./frame.js";
import { closest } from "./project.js";
import { subject } from "./readout.js";
import { svg } from "./svg.js";

/** @import { Kind, Options, Point, Trace } from "./types.js" */

/** @type {Kind} */
const DOTS = {
  name: "scatter",
  margin: 0.06,
  joined: false,
  draw: (traces) => traces.flatMap(dots),
  nearest: ([trace], px, py) => trace && closest(trace, (x, y) => Math.hypot(x - px, y - py)),
};

/** @param {Trace} trace */
function dots(trace) {
  const crowded = trace.px.length > 200;
  const all = trace.px.map((cx, at) => ({ cx, cy: trace.py[at] ?? 0, about: subject({ trace, at }) }));
  const plain = all.filter(({ about }) => !about.emphasis);
  // One dot stands for all on the same spot, so that the chart's size bounds their number.
  const apart = crowded ? new Map(plain.map((dot) => [`${dot.cx >> 1} ${dot.cy >> 1}`, dot])).values() : plain;
  return [...apart, ...all.filter(({ about }) => about.emphasis)].map(({ cx, cy, about: { name, emphasis } }) => {
    const r = emphasis ? 5.5 : crowded ? 2.5 : 4;
    return svg("circle", { class: `chart-dot ${emphasis ? "emphasis" : "receding"}`, cx, cy, r, "data-name": name });
  });
}

/**
 * A chart with a dot for each point.
 * @param {Options} options
 */
export function scatterChart(options) {
  const chart = frame(DOTS, options);
  return {
    element: chart.element,
    /**
     * @param {Point[]} points
     * @param {{categories?: string[], logX?: boolean}} axis With categories, a point's x is near its category's index.
     */
    update(points, { categories, logX }) {
      const subjects = points.toSorted((a, b) => a.x - b.x);
      const series = { name: options.label, x: subjects.map((p) => p.x), y: subjects.map((p) => p.y), subjects };
      chart.update({ series: [series], categories, logX });
    },
  };
}
