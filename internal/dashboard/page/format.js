// Figures as people read them.

/** Stands where there is no figure. */
export const none = "–";

const cents = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const whole = new Intl.NumberFormat("en-US");
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const dayOnly = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/**
 * Something that cost money never reads as free.
 * @param {number} dollars
 */
export function usd(dollars) {
  return dollars > 0 && dollars < 0.005 ? `$${Math.max(dollars, 0.0001).toFixed(4)}` : cents.format(dollars);
}

/** @param {number} dollars */
export function hourly(dollars) {
  return `${usd(dollars)}/h`;
}

/**
 * The two largest units, as in "3h 05m".
 * @param {number} seconds
 */
export function duration(seconds) {
  const s = Math.max(0, Math.round(seconds));
  const pad = (/** @type {number} */ n) => String(Math.floor(n)).padStart(2, "0");
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${pad(s % 60)}s`;
  if (s < 48 * 3600) return `${Math.floor(s / 3600)}h ${pad((s / 60) % 60)}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

/** @param {string} time in RFC 3339 */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  if (minutes < 7 * 24 * 60) return `${count(Math.floor(minutes / (24 * 60)), "day")} ago`;
  return dayOnly.format(new Date(time));
}

/** @param {string} time in RFC 3339 */
export function until(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  return seconds > 0 ? `in ${duration(seconds)}` : "now";
}

/** @param {string} time in RFC 3339 */
export function dateTime(time) {
  return dayAndTime.format(new Date(time));
}

/**
 * A metric to five significant digits, but with all of its whole part.
 * @param {import("./types.js").Metric | null | undefined} value
 */
export function number(value) {
  if (value === null || value === undefined) return none;
  if (typeof value === "string") return value;
  if (!Number.isFinite(value) || value === 0) return String(value);
  const size = Math.abs(value);
  if (size < 1e-4 || size >= 1e12) return Number(value.toPrecision(4)).toExponential();
  return size >= 1e4 ? whole.format(Math.round(value)) : String(Number(value.toPrecision(5)));
}

/** @param {number} value from 0 to 100 */
export function percent(value) {
  return `${Math.round(value)}%`;
}

/** @param {number} size */
export function bytes(size) {
  const units = ["B", "KB", "MB", "GB", "TB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(1, size)) / 3));
  return `${(size / 1000 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/**
 * @param {number} n
 * @param {string} noun
 */
export function count(n, noun) {
  return `${whole.format(n)} ${noun}${n === 1 ? "" : "s"}`;
}
