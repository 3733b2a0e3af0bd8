import { clamp, roomy, scale } from "./scale.js";

/** @import { Range } from "./scale.js" */
/** @import { Scene } from "./types.js" */

/**
 * Gives the range of x between two pixels, moved to lie within the data. It is undefined if that is all of the data,
 * and the present range if it would be too narrow to draw.
 * @param {Scene} scene
 * @param {number} first
 * @param {number} last
 * @returns {Range | undefined}
 */
export function between({ x, whole, categories }, first, last) {
  const unit = scale(whole, [0, 1], x.log);
  const [from, to] = [unit.at(x.value(first)), unit.at(x.value(last))];
  const width = to - from;
  if (!(width < 0.999)) return undefined;
  const start = clamp(from, 0, 1 - width);
  /** @type {Range} */
  const range = [
    start === 0 ? whole[0] : unit.value(start),
    start === 1 - width ? whole[1] : unit.value(start + width),
  ];
  if (!categories) return roomy(range) ? range : x.domain;
  const low = Math.round(range[0] + 0.5) - 0.5;
  const count = Math.max(1, Math.round(range[1] - range[0]));
  return [Math.min(low, whole[1] - count), Math.min(low + count, whole[1])];
}

/**
 * Scales the range on show about a pixel, and moves it by a share of its width.
 * @param {Scene} scene
 * @param {{factor?: number, about?: number, shift?: number}} change
 */
export function adjust(scene, { factor = 1, about, shift = 0 }) {
  const [left, right] = scene.x.pixels;
  const fixed = about ?? (left + right) / 2;
  const least = scene.categories ? scene.x.at(1) - scene.x.at(0) : 0;
  const moved = Math.sign(shift) * Math.max(Math.abs(shift) * (right - left), least);
  return between(scene, fixed + (left - fixed) * factor + moved, fixed + (right - fixed) * factor + moved);
}
