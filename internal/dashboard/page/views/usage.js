// Where the money went.

import { remember } from "../address.js";
import { get } from "../api.js";
import { barChart } from "../chart/bar.js";
import { el, patch } from "../dom.js";
import { count, duration, none, usd } from "../format.js";
import { pagedTable } from "../paged.js";
import { empty, meter, name, notice, outOf, panel, problems, runHref, stat, sweepHref } from "../parts.js";
import { refreshNow } from "../poll.js";

/** @import { Place, Usage, UsageRow, View } from "../types.js" */

const periods = [
  { days: "month", label: "This month" },
  { days: "7", label: "7 days" },
  { days: "30", label: "30 days" },
  { days: "90", label: "90 days" },
  { days: "0", label: "All" },
];

/** @type {{by: string, noun: string, href?: (key: string) => string}[]} */
const groupings = [
  { by: "provider", noun: "provider" },
  { by: "gpu", noun: "GPU" },
  { by: "run", noun: "run", href: runHref },
  { by: "sweep", noun: "sweep", href: sweepHref },
];

// A day's key has no zone, and is read as UTC, so it must be written as UTC.
const shortDay = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const longDay = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeZone: "UTC" });

/**
 * @param {Place} place
 * @returns {View}
 */
export function view({ params }) {
  let days = periods.find((period) => period.days === params.get("days"))?.days ?? "30";
  const choices = el("div", { class: "segments push", role: "group", "aria-label": "Period" });
  const heading = el("header", { class: "heading" }, el("h1", {}, "Usage"), choices);
  const stats = el("div", { class: "stats" });
  const chart = barChart({ label: "Spend by day", formatY: usd });
  const bars = el("section", { class: "panel" }, chart.element);
  const groups = groupings.map(groupTable);
  const tables = el("div", { class: "columns" }, ...groups.map((group) => group.element));
  const element = el("div", { class: "view" }, heading);

  function showChoices() {
    const buttons = periods.map((period) => {
      const onclick = () => {
        days = period.days;
        remember({ days });
        showChoices();
        refreshNow();
      };
      return el(
        "button",
        { type: "button", "data-key": period.days, "aria-pressed": String(period.days === days), onclick },
        period.label,
      );
    });
    patch(choices, ...buttons);
  }

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const period = days;
    /** @type {(by: string) => Promise<Usage>} */
    const ask = (by) => get("api/usage", { by, days: period }, signal);
    const [daily, grouped] = await Promise.all([ask("day"), Promise.all(groupings.map(({ by }) => ask(by)))]);
    if (period !== days) return;
    const limit = daily.day_limit_usd;
    patch(stats, ...headlines(daily));
    chart.update(
      daily.rows.map(({ key, spent_usd }) => ({
        name: longDay.format(new Date(key)),
        category: shortDay.format(new Date(key)),
        value: spent_usd,
      })),
      limit > 0 ? { label: `Limit ${usd(limit)} a day`, value: limit } : undefined,
    );
    grouped.forEach((usage, i) => groups[i]?.update(usage));
    const used = daily.total.machines > 0 || daily.total.spent_usd > 0;
    patch(
      element,
      heading,
      problems(daily.problems),
      ...(used ? [unpriced(daily.total), stats, bars, tables] : [nothingUsed(period)]),
    );
  }

  showChoices();
  return { title: "Usage", element, refresh };
}

/** @param {string} days */
function nothingUsed(days) {
  return empty(
    days === "0" ? "No machine has been used yet" : "No machine was used in this period",
    "Spend appears here as machines run. To set a limit on it first:",
    "gpudev limits set --day 50 --month 500",
  );
}

/** @param {UsageRow} total */
function unpriced({ unpriced_seconds: seconds }) {
  return (
    seconds > 0 && notice(`These sums leave out ${duration(seconds)} on machines whose price is not known.`, "warn")
  );
}

/** @param {Usage} usage by day */
function headlines({ rows, total, day_limit_usd: limit }) {
  const today = rows.at(-1)?.spent_usd ?? 0;
  const dearest = rows.reduce(
    (most, row) => (row.spent_usd > (most?.spent_usd ?? 0) ? row : most),
    /** @type {UsageRow | undefined} */ (undefined),
  );
  const first = rows.findIndex((row) => row.machines > 0 || row.spent_usd > 0);
  const days = first < 0 ? 1 : rows.length - first;
  return [
    stat("Spent", usd(total.spent_usd), days > 1 && `${usd(total.spent_usd / days)} a day over ${count(days, "day")}`),
    stat("Today", outOf(usd(today), limit > 0 && usd(limit)), limit > 0 ? meter(limit, today) : "No daily limit"),
    stat("Dearest day", dearest ? usd(dearest.spent_usd) : none, dearest && shortDay.format(new Date(dearest.key))),
    stat("GPU time", hours(total.gpu_seconds), `on ${count(total.machines, "machine")}`),
  ];
}

/**
 * Machines are priced by the hour, so many hours are not turned into days.
 * @param {number} seconds
 */
function hours(seconds) {
  return seconds < 48 * 3600 ? duration(seconds) : `${Math.round(seconds / 3600).toLocaleString("en-US")}h`;
}

/** @param {(typeof groupings)[number]} grouping */
function groupTable({ noun, href }) {
  const list = pagedTable({
    label: `Spend by ${noun}`,
    noun: "row",
    pageSize: 10,
    key: (/** @type {UsageRow} */ row) => `${row.key} ${row.name}`,
    sort: "-spent",
  });
  const numeric = { numeric: true, descending: true };
  return {
    element: panel(`By ${noun}`, ...list.elements),
    /** @param {Usage} usage */
    update({ rows, total }) {
      const share = (/** @type {UsageRow} */ row) =>
        el("div", { class: "share" }, meter(total.spent_usd || 1, row.spent_usd));
      list.update(rows, [
        {
          id: "name",
          label: "Name",
          value: (row) => row.name,
          cell: (row) => name(row.name, row.key && !row.pruned ? href?.(row.key) : undefined),
        },
        { id: "time", label: "Time", ...numeric, value: (row) => row.seconds, cell: (row) => hours(row.seconds) },
        {
          id: "gpu",
          label: "GPU time",
          ...numeric,
          minor: true,
          value: (row) => row.gpu_seconds,
          cell: (row) => hours(row.gpu_seconds),
        },
        { id: "share", label: "Share of cost", numeric: true, minor: true, cell: share },
        { id: "spent", label: "Cost", ...numeric, value: (row) => row.spent_usd, cell: cost },
      ]);
    },
  };
}

/** @param {UsageRow} row */
function cost({ spent_usd, unpriced_seconds }) {
  const more =
    unpriced_seconds > 0 && el("span", { class: "under" }, `+ ${duration(unpriced_seconds)} at an unknown price`);
  return el("span", {}, usd(spent_usd), more);
}
