import { el } from "../dom.js";
import { axes, drawRule } from "./axes.js";
import { KEYS, listen } from "./input.js";
import { extent, project, survey } from "./project.js";
import { readout } from "./readout.js";
import { fits, widen } from "./scale.js";
import { say, set, svg } from "./svg.js";
import { figure } from "./ticks.js";

/** @import { Range } from "./scale.js" */
/** @import { Data, Kind, Options, Scene } from "./types.js" */

let charts = 0;

/**
 * What every chart has: a caption, axes, a read-out, zoom and a log scale.
 *
 * The element says what is drawn, in data-kind, data-series, data-points, data-from, data-to, data-low, data-high,
 * data-log and data-zoomed.
 * @param {Kind} kind
 * @param {Options} options
 */
export function frame(kind, options) {
  /** @type {Data} */
  let data = { series: [] };
  /** @type {Range | undefined} */
  let zoom;
  /** @type {Range | undefined} */
  let whole;
  /** @type {Scene | undefined} */
  let scene;
  let logY = false;
  let box = { width: 0, height: 0 };
  let given = "";

  const reset = el("button", { type: "button", class: "chart-reset" }, "Reset zoom");
  const log = el("button", { type: "button", class: "chart-log" }, "Log scale");
  const note = el("p", { class: "chart-note" });
  const summary = el("p", { id: `chart-summary-${++charts}` });
  const grid = svg("g");
  const marks = svg("svg", { class: "chart-marks" });
  const reading = readout(kind, options);
  const plot = el("div", { class: "chart-plot" });
  const input = listen(plot, kind, { show: (spot) => reading.show(scene, spot), zoom: zoomTo });
  // The marker has a layer of its own, so that moving it does not paint a thousand lines again.
  plot.append(
    svg("svg", { class: "chart-layer", "aria-hidden": "true" }, grid, marks),
    svg("svg", { class: "chart-layer", "aria-hidden": "true" }, input.band, reading.marker),
    reading.element,
  );
  const caption = el(
    "figcaption",
    {},
    el("span", { class: "chart-label", title: options.label }, options.label),
    reset,
    log,
  );
  const element = el("figure", { class: "chart" }, caption, plot, note, summary);
  summary.hidden = true;
  set(element, { "aria-label": options.label, "data-label": options.label, "data-kind": kind.name });
  set(plot, {
    tabindex: 0,
    role: "application",
    "aria-roledescription": `${kind.name} chart`,
    "aria-label": options.label,
    "aria-describedby": summary.id,
  });
  set(log, { "aria-label": `Log scale for ${options.label}`, title: "Log scale" });

  log.addEventListener("click", () => {
    logY = !logY;
    draw();
  });
  reset.addEventListener("click", () => {
    // The button is about to be hidden, and would take the focus with it.
    plot.focus({ preventScroll: true });
    zoomTo(undefined);
  });
  new ResizeObserver(() => {
    if (plot.clientWidth > 0 && (plot.clientWidth !== box.width || plot.clientHeight !== box.height)) draw();
  }).observe(plot);
  draw();

  /** @param {Range | undefined} range */
  function zoomTo(range) {
    if (range?.[0] === zoom?.[0] && range?.[1] === zoom?.[1]) return;
    if (range && options.xUnit && range[1] - range[0] < 1) return;
    zoom = range;
    draw();
    options.onZoom?.(range?.[0], range?.[1]);
  }

  /** @returns {Range | undefined} */
  function span() {
    if (data.categories?.length) return [-0.5, data.categories.length - 0.5];
    const found = extent(data.series, Boolean(data.logX));
    const range = found && widen(found, kind.margin, Boolean(data.logX));
    // During a zoom the data may be only the part on show, and the way back out must stay open.
    if (zoom && whole) return range ? [Math.min(range[0], whole[0]), Math.max(range[1], whole[1])] : whole;
    return range;
  }

  /**
   * @param {Range | undefined} found
   * @returns {Range}
   */
  function levels(found) {
    const fixed = (options.yIncludes ?? []).filter(() => !logY);
    const values = [...(found ?? []), ...fixed, data.rule?.value].filter((value) => fits(value, logY));
    if (values.length === 0) return logY ? [1, 10] : [0, 1];
    const [low, high] = [Math.min(...values), Math.max(...values)];
    const [from, to] = widen([low, high], data.rule ? 0.1 : 0.05, logY);
    return [fixed.includes(low) ? low : from, fixed.includes(high) && high > low ? high : to];
  }

  function draw() {
    whole = span();
    const shown = zoom ?? whole ?? [0, 1];
    const { range, leftOut } = survey(data.series, shown, logY, kind.joined);
    box = { width: plot.clientWidth || 600, height: plot.clientHeight || 220 };
    const { x, y, nodes } = axes(
      box,
      { x: shown, y: levels(range), logX: Boolean(data.logX && whole), logY, categories: data.categories },
      options,
    );
    const traces = project(data.series, x, y);
    scene = whole && { x, y, whole, traces, categories: data.categories };

    // Marks may stand a little outside the axes, so that a dot on one is whole.
    const clip = { x: x.pixels[0] - 5, y: 0, width: x.pixels[1] - x.pixels[0] + 10, height: y.pixels[0] + 5 };
    set(marks, { ...clip, viewBox: Object.values(clip).join(" ") });
    marks.replaceChildren();
    for (const mark of kind.draw(traces, x, y)) marks.append(mark);
    if (data.rule && fits(data.rule.value, logY)) marks.append(drawRule(data.rule, x, y));
    grid.replaceChildren(...(scene && (range || zoom) ? nodes : []));
    if (!range) {
      const text = zoom ? "No values in this range" : leftOut ? "No values above zero" : "No values yet";
      grid.append(svg("text", { class: "chart-nothing", x: box.width / 2, y: box.height / 2 - 10 }, text));
    }

    const points = traces.reduce((sum, trace) => sum + trace.px.length, 0);
    const drawn = traces.filter((trace) => trace.px.length > 0).length;
    reset.hidden = !zoom;
    set(log, { "aria-pressed": String(logY) });
    say(note, leftOut ? `The log scale leaves out ${leftOut === 1 ? "1 value" : "values"} at or below zero.` : "");
    say(summary, `${describe(drawn, range)} ${KEYS}`);
    set(element, {
      "data-series": drawn,
      "data-points": points,
      "data-from": shown[0],
      "data-to": shown[1],
      "data-low": range?.[0] ?? "",
      "data-high": range?.[1] ?? "",
      "data-log": String(logY),
      "data-zoomed": String(Boolean(zoom)),
    });
    input.redrawn(scene);
  }

  /**
   * @param {number} drawn
   * @param {Range | undefined} range
   */
  function describe(drawn, range) {
    if (!range) return "No values.";
    const [low, high] = range.map((value) => (options.formatY ?? figure)(value));
    const best = data.series.flatMap((series) => series.subjects ?? series).find((one) => one.emphasis);
    return [
      `${drawn} series${options.xLabel ? ` by ${options.xLabel}` : ""}, with values from ${low} to ${high}.`,
      best ? ` ${best.name} is highlighted.` : "",
      data.rule ? ` A line marks ${data.rule.label}.` : "",
    ].join("");
  }

  return {
    element,
    /** @param {Data} next */
    update(next) {
      // Comparing costs far less than drawing a thousand lines again.
      const text = JSON.stringify([next, options.xLabel]);
      if (text === given) return;
      given = text;
      // A zoom means nothing on another sort of axis.
      const changed = Boolean(next.logX) !== Boolean(data.logX) || next.categories?.[0] !== data.categories?.[0];
      data = next;
      if (changed && zoom) zoomTo(undefined);
      else draw();
    },
  };
}
