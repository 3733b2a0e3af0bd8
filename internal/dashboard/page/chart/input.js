import { closest } from "./project.js";
import { across, along, subject } from "./readout.js";
import { clamp } from "./scale.js";
import { set, svg } from "./svg.js";
import { adjust, between } from "./zoom.js";

/** @import { Range } from "./scale.js" */
/** @import { Kind, Scene, Spot } from "./types.js" */

/** A press that moves fewer pixels than this is a click. */
const DRAG = 8;

export const KEYS = "Arrow keys read values. Drag, or press + and -, to zoom; Shift with an arrow pans, and 0 resets.";

/**
 * Follows the pointer and the keys over a plot.
 * @param {HTMLElement} plot
 * @param {Kind} kind
 * @param {{show(spot: Spot | undefined): void, zoom(range: Range | undefined): void}} chart
 */
export function listen(plot, kind, chart) {
  const band = svg("rect", { class: "chart-band", width: 0 });
  /** @type {Scene | undefined} */
  let scene;
  /** @type {Spot | undefined} */
  let spot;
  /** @type {Range | undefined} Where the pointer is, while the read-out follows it. */
  let pointer;
  /** @type {number | undefined} */
  let pressed;

  /** @param {Spot | undefined} next */
  function select(next) {
    spot = next;
    plot.classList.toggle("chart-linked", Boolean(next && subject(next).href));
    chart.show(next);
  }

  function clear() {
    pointer = undefined;
    select(undefined);
  }

  function release() {
    pressed = undefined;
    set(band, { width: 0 });
  }

  function open() {
    const href = spot && subject(spot).href;
    if (href) location.assign(href);
  }

  /** @param {PointerEvent} event */
  function follow(event) {
    if (!scene) return undefined;
    const box = plot.getBoundingClientRect();
    pointer = [clamp(event.clientX - box.left, ...scene.x.pixels), event.clientY - box.top];
    select(kind.nearest(scene.traces, ...pointer));
    return pointer[0];
  }

  plot.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !event.isPrimary) return;
    pressed = follow(event);
    if (event.isTrusted) plot.setPointerCapture(event.pointerId);
  });
  plot.addEventListener("pointermove", (event) => {
    const px = follow(event);
    if (!scene || px === undefined || pressed === undefined) return;
    const [bottom, top] = scene.y.pixels;
    const width = Math.abs(px - pressed);
    set(band, { x: Math.min(px, pressed), width: width < DRAG ? 0 : width, y: top, height: bottom - top });
  });
  plot.addEventListener("pointerup", (event) => {
    const [start, px] = [pressed, follow(event)];
    release();
    if (!scene || start === undefined || px === undefined) return;
    if (Math.abs(px - start) >= DRAG) {
      chart.zoom(between(scene, Math.min(px, start), Math.max(px, start)));
    } else if (event.pointerType !== "touch") {
      // A tap is how a finger asks for the read-out, so it does not leave the page.
      open();
    }
  });
  plot.addEventListener("pointercancel", () => {
    release();
    clear();
  });
  plot.addEventListener("pointerleave", (event) => {
    if (event.pointerType !== "touch") clear();
  });
  plot.addEventListener("blur", clear);

  plot.addEventListener("keydown", (event) => {
    if (!scene || event.ctrlKey || event.metaKey || event.altKey) return;
    const act = action(scene, event);
    if (!act) return;
    event.preventDefault();
    pointer = undefined;
    act();
  });

  /**
   * @param {Scene} now
   * @param {KeyboardEvent} event
   * @returns {(() => void) | undefined}
   */
  function action(now, { key, shiftKey }) {
    const trace =
      now.traces.findLast((t) => t.series.emphasis && t.px.length > 0) ?? now.traces.find((t) => t.px.length > 0);
    /** @param {(from: Spot) => Spot} step */
    const move = (step) => () =>
      select(
        spot ? step(spot) : trace && { trace, at: key === "ArrowLeft" || key === "End" ? trace.px.length - 1 : 0 },
      );
    const stride = Math.ceil((spot?.trace.px.length ?? 0) / 10);
    const about = spot?.trace.px[spot.at];
    switch (key) {
      case "ArrowLeft":
      case "ArrowRight": {
        const sign = key === "ArrowLeft" ? -1 : 1;
        return shiftKey ? () => chart.zoom(adjust(now, { shift: sign / 4 })) : move((from) => along(from, sign));
      }
      case "ArrowUp":
      case "ArrowDown":
        return move((from) => across(now, from, key === "ArrowUp" ? -1 : 1));
      case "PageUp":
      case "PageDown":
        return spot && move((from) => along(from, key === "PageUp" ? -stride : stride));
      case "Home":
      case "End":
        return move((from) => along(from, key === "Home" ? -Infinity : Infinity));
      case "+":
      case "=":
        return () => chart.zoom(adjust(now, { factor: 0.5, about }));
      case "-":
        return () => chart.zoom(adjust(now, { factor: 2, about }));
      case "0":
        return () => chart.zoom(undefined);
      case "Escape":
        return () => {
          release();
          clear();
        };
      case "Enter":
        return open;
      default:
        return undefined;
    }
  }

  /**
   * Takes a new drawing, and keeps the read-out under the pointer or on the point that the keys had reached.
   * @param {Scene | undefined} next
   */
  function redrawn(next) {
    scene = next;
    if (!next || (!pointer && !spot)) select(undefined);
    else select(pointer ? kind.nearest(next.traces, ...pointer) : spot && again(next, spot));
  }

  return { band, redrawn };
}

/**
 * Finds a point of an earlier drawing in a new one, or the nearest to it in its series.
 * @param {Scene} scene
 * @param {Spot} spot
 */
function again(scene, spot) {
  const { series, index } = spot.trace;
  const trace = scene.traces.find((t) => t.series.name === series.name && t.series.href === series.href);
  if (!trace) return undefined;
  const { name, href } = subject(spot);
  const at = series.subjects
    ? trace.index.findIndex((i) => trace.series.subjects?.[i]?.name === name && trace.series.subjects[i]?.href === href)
    : -1;
  const px = scene.x.at(series.x[index[spot.at] ?? 0] ?? 0);
  return at >= 0 ? { trace, at } : closest(trace, (x) => Math.abs(x - px));
}
