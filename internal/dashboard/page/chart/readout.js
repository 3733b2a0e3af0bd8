import { el } from "../dom.js";
import { closest } from "./project.js";
import { clamp } from "./scale.js";
import { say, set, svg } from "./svg.js";
import { figure } from "./ticks.js";

/** @import { Kind, Options, Scene, Spot, Subject } from "./types.js" */

/**
 * Gives what a point stands for.
 * @param {Spot} spot
 * @returns {Subject}
 */
export function subject({ trace, at }) {
  return trace.series.subjects?.[trace.index[at] ?? -1] ?? trace.series;
}

/**
 * Moves by so many points along a series.
 * @param {Spot} spot
 * @param {number} points
 * @returns {Spot}
 */
export function along({ trace, at }, points) {
  return { trace, at: clamp(at + points, 0, trace.px.length - 1) };
}

/**
 * Moves to the series that is next above (-1) or below (1) at about the same x.
 * @param {Scene} scene
 * @param {Spot} spot
 * @param {number} direction
 */
export function across(scene, spot, direction) {
  const px = spot.trace.px[spot.at] ?? 0;
  const spots = scene.traces
    .flatMap((trace) => closest(trace, (x) => Math.abs(x - px)) ?? [])
    .sort((a, b) => (a.trace.py[a.at] ?? 0) - (b.trace.py[b.at] ?? 0));
  return spots[spots.findIndex((other) => other.trace === spot.trace) + direction] ?? spot;
}

/**
 * The name and value of one point, as text beside a marker on it.
 * @param {Kind} kind
 * @param {Options} options
 */
export function readout(kind, options) {
  const name = el("div", { class: "chart-readout-name" });
  const value = el("div", { class: "chart-readout-value" });
  const place = el("div", { class: "chart-readout-place" });
  const box = el("div", { class: "chart-readout" }, name, " ", value, " ", place);
  // The live region stays in the page, since one that appears with its text is not announced.
  const element = el("div", {}, box);
  set(element, { role: "status" });
  const marker = svg("g");
  box.hidden = true;

  /**
   * @param {Scene | undefined} scene
   * @param {Spot | undefined} spot
   */
  function show(scene, spot) {
    box.hidden = !scene || !spot;
    if (!scene || !spot) {
      marker.replaceChildren();
      return;
    }
    const { trace, at } = spot;
    const i = trace.index[at] ?? 0;
    const [x, y] = [trace.series.x[i] ?? NaN, trace.series.y[i] ?? NaN];
    const [px, py] = [trace.px[at] ?? 0, trace.py[at] ?? 0];
    const where = scene.categories?.[Math.round(x)] ?? options.formatX?.(x) ?? figure(x, Number.isInteger(x) ? 15 : 5);
    say(name, subject(spot).name);
    say(value, [options.yLabel, (options.formatY ?? figure)(y)].filter(Boolean).join(" "));
    say(place, options.xLabel || !scene.categories ? [options.xLabel, where].filter(Boolean).join(" ") : "");

    const [bottom, top] = scene.y.pixels;
    marker.setAttribute("class", `chart-marker ${trace.tone}`);
    marker.replaceChildren(
      svg("line", { class: "chart-crosshair", x1: px, x2: px, y1: top, y2: bottom }),
      kind.highlight?.(spot, scene.x, scene.y) ?? "",
      svg("circle", { cx: px, cy: py, r: 4.5 }),
    );

    const [width, height, right] = [box.offsetWidth, box.offsetHeight, scene.x.pixels[1]];
    const left = clamp(px + 12 + width <= right ? px + 12 : px - 12 - width, 0, Math.max(0, right - width));
    box.style.translate = `${Math.round(left)}px ${Math.round(py - 10 - height >= 0 ? py - 10 - height : py + 10)}px`;
  }

  return { element, marker, show };
}
