/** @import { Range, Scale } from "./scale.js" */

/** @typedef {"whole" | "seconds"} Unit What an axis counts, where not every round decimal suits it. */

const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/**
 * Chooses at most about `count` round values on a scale.
 * @param {Scale} scale
 * @param {number} count
 * @param {Unit} [unit]
 */
export function ticks({ domain, log }, count, unit) {
  const decades = log ? logTicks(domain, count) : [];
  return decades.length >= 2 ? decades : evenTicks(domain, count, unit);
}

/**
 * @param {Range} domain
 * @param {number} count
 * @param {Unit} [unit]
 */
function evenTicks([low, high], count, unit) {
  const rough = (high / 2 - low / 2) / (count / 2);
  let step = roundStep(rough);
  if (unit === "whole") step = Math.max(step, 1);
  if (unit === "seconds") step = CLOCK_STEPS.find((s) => s >= rough) ?? roundStep(rough / 86400) * 86400;
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: length <= 4 * count ? length : 0 }, (_, i) =>
    Number(((first + i) * step).toPrecision(15)),
  );
}

/**
 * Gives 1, 2 or 5 times a power of ten.
 * @param {number} rough
 */
function roundStep(rough) {
  const exponent = Math.floor(Math.log10(rough));
  const steps = [1, 2, 5, 10].map((digit) => Number(`${digit}e${exponent}`));
  return steps.find((step) => step >= rough * 0.8 && Number.isFinite(step)) ?? 1e308;
}

/**
 * @param {Range} domain
 * @param {number} count
 */
function logTicks([low, high], count) {
  const decades = Math.log10(high) - Math.log10(low);
  if (decades < 0.7) return [];
  const digits = decades * 3 <= count + 1 ? [1, 2, 5] : decades * 2 <= count + 1 || decades < 2 ? [1, 3] : [1];
  const stride = Math.max(1, roundStep(decades / count));
  const values = [];
  for (let e = Math.floor(Math.log10(low) / stride) * stride; e <= Math.log10(high); e += stride) {
    values.push(...digits.map((digit) => Number(`${digit}e${e}`)));
  }
  return values.filter((value) => value >= low && value <= high);
}

/**
 * Writes a number to so many significant digits, with an exponent where it is very large or small.
 * @param {number} value
 * @param {number} [digits]
 */
export function figure(value, digits = 5) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) return exponential(value, digits);
  return value.toLocaleString(
    "en-US",
    size >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits },
  );
}

/**
 * @param {number} value
 * @param {number} digits
 */
function exponential(value, digits) {
  return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

/**
 * Labels ticks in the caller's format, unless that would give two of them the same label.
 * @param {number[]} values
 * @param {(value: number) => string} [format]
 */
export function labels(values, format) {
  const given = format ? values.map((value) => format(value)) : [];
  if (new Set(given).size === values.length)
    return given.every((text) => text.endsWith(".00")) ? given.map((text) => text.slice(0, -3)) : given;
  const sizes = values.map(Math.abs).filter((size) => size > 0);
  if (sizes.some((size) => size < 1e-4 || size >= 1e9))
    return values.map((v) => (v === 0 ? "0" : exponential(v, 15).replace(/e0$/, "")));
  if (sizes.some((size) => size >= 1e4) && sizes.every((size) => size === Number(size.toPrecision(3)))) {
    return values.map((v) =>
      v.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }).replace("K", "k"),
    );
  }
  return values.map((value) => figure(value, 15));
}
