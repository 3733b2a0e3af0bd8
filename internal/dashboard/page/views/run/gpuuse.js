// The load and memory of a run's GPUs.

import { get } from "../../api.js";
import { legend } from "../../chart/legend.js";
import { lineChart } from "../../chart/line.js";
import { tone } from "../../chart/project.js";
import { el, patch } from "../../dom.js";
import { duration, number, percent } from "../../format.js";
import { refreshNow } from "../../poll.js";

/** @param {number} size */
const gibibytes = (size) => `${number(Number(size.toFixed(2)))} GiB`;

/** @param {string} id a run's */
export function gpuPanels(id) {
  const load = zoomable("load", { label: "GPU load", formatY: percent, yIncludes: [0, 100] });
  const memory = zoomable("memory", { label: "GPU memory", formatY: gibibytes, yIncludes: [0] }, 2 ** 30);
  const key = el("div");
  const element = el(
    "div",
    { class: "stack", hidden: true },
    el("div", { class: "columns" }, load.element, memory.element),
    key,
  );

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<number>} the seconds for which the GPUs have been idle
   */
  async function refresh(signal) {
    /** @type {Ask} */
    const ask = (range) => get(`api/runs/${encodeURIComponent(id)}/gpu`, range, signal);
    const whole = await ask({});
    element.hidden = whole.gpus.length === 0;
    patch(
      key,
      whole.gpus.length > 1 && legend(whole.gpus.map(({ gpu }, i) => ({ name: `GPU ${gpu}`, tone: tone(i) }))),
    );
    key.hidden = whole.gpus.length < 2;
    await Promise.all([load.show(whole, ask), memory.show(whole, ask)]);
    return whole.idle_seconds;
  }

  return { element, refresh };
}

/** @typedef {(range: import("../../api.js").Params) => Promise<import("../../types.js").GPUUse>} Ask */

/**
 * @param {"load" | "memory"} curve
 * @param {import("../../chart/types.js").Options} options
 * @param {number} [unit] what the values are divided by
 */
function zoomable(curve, options, unit = 1) {
  /** @type {import("../../api.js").Params | undefined} */
  let range;
  const chart = lineChart({
    ...options,
    xLabel: "time",
    xUnit: "seconds",
    formatX: duration,
    onZoom(from, to) {
      range = from === undefined ? undefined : { from, to };
      refreshNow();
    },
  });
  return {
    element: el("section", { class: "panel" }, chart.element),
    /**
     * @param {import("../../types.js").GPUUse} whole
     * @param {Ask} ask for the finer points of the part that is zoomed into
     */
    async show(whole, ask) {
      const { gpus } = range ? await ask(range) : whole;
      chart.update(
        gpus.map(({ gpu, [curve]: { x, y } }) => ({ name: `GPU ${gpu}`, x, y: y.map((value) => value && value / unit) })),
      );
    },
  };
}
