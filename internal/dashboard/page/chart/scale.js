/** @typedef {[number, number]} Range */

/**
 * @typedef {object} Scale
 * @property {Range} domain
 * @property {Range} pixels
 * @property {boolean} log
 * @property {(value: number) => number} at The pixel of a value.
 * @property {(pixel: number) => number} value The value at a pixel.
 */

/**
 * Maps values to pixels. Differences are taken of halves, since a whole one can overflow.
 * @param {Range} domain
 * @param {Range} pixels
 * @param {boolean} log
 * @returns {Scale}
 */
export function scale(domain, pixels, log) {
  const half = log ? (/** @type {number} */ v) => Math.log10(v) / 2 : (/** @type {number} */ v) => v / 2;
  const low = half(domain[0]);
  const span = half(domain[1]) - low;
  const [first, last] = pixels;
  return {
    domain,
    pixels,
    log,
    at: (value) => first + ((half(value) - low) / span) * (last - first),
    value(pixel) {
      const whole = (low + ((pixel - first) / (last - first)) * span) * 2;
      return log ? 10 ** whole : whole;
    },
  };
}

/**
 * Says whether a value has a place on an axis.
 * @param {number | null | undefined} value
 * @param {boolean} log
 * @returns {value is number}
 */
export function fits(value, log) {
  return typeof value === "number" && Number.isFinite(value) && (!log || value > 0);
}

/**
 * Says whether a range is wide enough for its ticks to differ.
 * @param {Range} range
 */
export function roomy([low, high]) {
  return high / 2 - low / 2 > Math.max(Math.abs(low) * 1e-12, Math.abs(high) * 1e-12, 1e-305);
}

/**
 * Widens a range by a share of itself at each end, and gives a single value room around it.
 * @param {Range} range
 * @param {number} share
 * @param {boolean} log
 * @returns {Range}
 */
export function widen([low, high], share, log) {
  if (!roomy([low, high])) {
    const room = Math.abs(low) > 1e-303 ? Math.abs(low) / 2 : 1;
    return log ? [Math.max(low / 2, Number.MIN_VALUE), finite(high * 2)] : [finite(low - room), finite(high + room)];
  }
  if (share === 0) return [low, high];
  const unit = scale([low, high], [0, 1], log);
  const from = finite(unit.value(-share));
  return [log ? Math.max(from, Number.MIN_VALUE) : from, finite(unit.value(1 + share))];
}

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** @param {number} value */
function finite(value) {
  return clamp(value, -Number.MAX_VALUE, Number.MAX_VALUE);
}
