import { el, patch } from "../dom.js";
import { count } from "../format.js";
import { empty, problems } from "../parts.js";
import { refreshNow } from "../poll.js";
import { fetchCurves, metricChart } from "./curve.js";

/**
 * A chart for each of the first metrics, and a list from which to add the others.
 * @param {import("./curve.js").Source & {except?: string}} source `except` is a metric that is shown elsewhere
 */
export function curvePanels(source) {
  /** @type {Map<string, ReturnType<typeof metricChart>>} */
  const charts = new Map();
  /** @type {Set<string>} */
  const added = new Set();
  const grid = el("div", { class: "chart-grid" });
  const more = el("select", { "aria-label": "Add a chart" });
  const element = el("div", { class: "stack", "data-key": "curves" });
  more.addEventListener("change", () => {
    added.add(more.value);
    more.selectedIndex = 0;
    refreshNow();
  });

  /** @param {string} metric */
  function chartOf(metric) {
    const chart = charts.get(metric) ?? metricChart(source, metric);
    charts.set(metric, chart);
    return chart;
  }

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const reply = await fetchCurves(source, { width: [...charts.values()][0]?.width() }, signal);
    const sent = new Map(reply.charts.map((chart) => [chart.metric, chart]));
    const metrics = [...new Set([...sent.keys(), ...added])].filter((metric) => metric !== source.except);
    const others = reply.names.filter((metric) => metric !== source.except && !metrics.includes(metric));
    patch(grid, ...metrics.map((metric) => chartOf(metric).element));
    patch(
      more,
      el("option", { value: "" }, `Add a chart: ${count(others.length, "more metric")}`),
      ...others.map((metric) => el("option", { value: metric, "data-key": metric }, metric)),
    );
    patch(
      element,
      problems(reply.problems),
      metrics.length > 0 && grid,
      reply.names.length === 0 && el("section", { class: "panel" }, noMetrics()),
      others.length > 0 && more,
    );
    await Promise.all(metrics.map((metric) => chartOf(metric).refresh(sent.get(metric), signal)));
  }

  return { element, refresh };
}

export function noMetrics() {
  return empty(
    "No metrics yet",
    "Write TensorBoard scalars, or have the command append a line of JSON for each step:",
    `echo '{"step": 1, "loss": 0.5}' >> "$GPUDEV_METRICS"`,
  );
}
