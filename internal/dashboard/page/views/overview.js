// What is billing now, against the limits.

import { get } from "../api.js";
import { el, patch } from "../dom.js";
import { count, dateTime, none, until, usd, hourly } from "../format.js";
import { idleText } from "../idle.js";
import { badge, empty, meter, name, notice, outOf, panel, problems, runHref, stat, sweepHref } from "../parts.js";
import { machineText, noRuns, runColumns } from "../runcolumns.js";
import { stopButton, stopFailure } from "../stop.js";
import { table } from "../table.js";

/** @typedef {import("../types.js").Billing} Billing */
/** @typedef {import("../types.js").Overview} Overview */

/** @type {import("../table.js").Column<Billing>[]} */
const columns = [
  { id: "name", label: "Name", cell: title },
  { id: "state", label: "State", minor: true, cell: state },
  { id: "machines", label: "Machines", minor: true, cell: machines },
  { id: "rate", label: "Rate", numeric: true, cell: price },
  { id: "spent", label: "Spent", numeric: true, minor: true, cell: (thing) => usd(thing.spent_usd) },
  { id: "held", label: "Held", numeric: true, minor: true, cell: (thing) => usd(thing.held_usd) },
  { id: "ends", label: "Deadline", numeric: true, minor: true, cell: deadline },
  { id: "stop", label: "Stop", numeric: true, unlabelled: true, cell: stopButton },
];

/** @returns {import("../types.js").View} */
export function view() {
  const notices = el("div", { class: "stack" });
  const stats = el("div", { class: "stats" });
  const advice = el("p", { class: "muted" });
  const billing = table({
    label: "Billing now",
    columns,
    key: (thing) => `${thing.kind} ${thing.id}`,
    rowClass: (thing) => (idleText(thing.idle_seconds) ? "idle" : ""),
  });
  const nothingBilling = empty("Nothing is billing", "Runs, sweeps and sandboxes show here while they have a machine.");
  const recent = table({ label: "Recent runs", columns: runColumns, key: (run) => run.id });
  const nothingRecent = noRuns();
  const element = el(
    "div",
    { class: "view" },
    el("header", { class: "heading" }, el("h1", {}, "Overview")),
    notices,
    stats,
    advice,
    panel("Billing now", nothingBilling, billing.element),
    el(
      "section",
      { class: "panel" },
      el(
        "div",
        { class: "toolbar" },
        el("h2", {}, "Recent runs"),
        el("a", { class: "push", href: "#/runs" }, "All runs"),
      ),
      nothingRecent,
      recent.element,
    ),
  );

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    /** @type {Overview} */
    const now = await get("api/overview", {}, signal);
    patch(
      notices,
      ...now.billing.map(stopFailure),
      ...now.failed_stops.map((failure) => notice(failure, "bad")),
      usedUp("Today's", now.day),
      usedUp("This month's", now.month),
      problems(now.problems),
    );
    patch(stats, rate(now), period("Today", now.day), period("This month", now.month), gpus(now));
    if (now.day.limit_usd || now.month.limit_usd || now.gpu_limit) patch(advice);
    else patch(advice, "No limits are set. Set them with ", el("code", {}, "gpudev limits set --day 50 --month 500"));
    billing.update(now.billing);
    billing.element.hidden = now.billing.length === 0;
    nothingBilling.hidden = now.billing.length > 0;
    recent.update(now.recent);
    recent.element.hidden = now.recent.length === 0;
    nothingRecent.hidden = now.recent.length > 0;
  }

  return { title: "Overview", element, refresh };
}

/** @param {Overview} now */
function rate(now) {
  const all = now.billing.flatMap((thing) => thing.machines);
  const held = all.reduce((sum, machine) => sum + machine.held_usd, 0);
  const unpriced = all.filter((machine) => machine.state === "active" && !machine.hourly_usd).length;
  return stat(
    "Current rate",
    el("span", {}, usd(now.hourly_usd), " ", el("small", {}, "an hour")),
    el("div", {}, count(now.machines, "machine"), unpriced > 0 && `, ${unpriced} free or of unknown price`),
    held > 0 && el("div", {}, `${usd(held)} more by their deadlines`),
  );
}

/**
 * @param {string} label
 * @param {import("../types.js").Period} period
 */
function period(label, { limit_usd, spent_usd, held_usd, left_usd, resets_at }) {
  const held = el(
    "span",
    { title: "What live machines can still cost until their deadlines" },
    `${usd(held_usd)} held`,
  );
  if (!limit_usd) return stat(label, usd(spent_usd), el("div", {}, held, ", no limit"));
  return stat(
    label,
    outOf(usd(spent_usd), usd(limit_usd)),
    meter(limit_usd, spent_usd, held_usd),
    el("div", {}, held, ", ", el("span", { class: "whole" }, `${usd(left_usd)} left`)),
    el("time", { datetime: resets_at, title: dateTime(resets_at) }, `Resets ${until(resets_at)}`),
  );
}

/**
 * @param {string} whose
 * @param {import("../types.js").Period} period
 */
function usedUp(whose, { limit_usd, held_usd, left_usd, resets_at }) {
  if (!limit_usd || left_usd >= 0.005) return null;
  const advice = held_usd > 0 ? "Live machines hold the rest of it." : `It resets ${until(resets_at)}.`;
  return notice(`${whose} limit has nothing left, so no more paid work can start. ${advice}`, "warn");
}

/** @param {Overview} now */
function gpus({ gpus, gpu_limit, billing }) {
  const idle = billing.filter((thing) => idleText(thing.idle_seconds)).length;
  return stat(
    "GPUs",
    outOf(String(gpus), gpu_limit > 0 && String(gpu_limit)),
    gpu_limit > 0 && meter(gpu_limit, gpus),
    el("div", {}, gpu_limit > 0 ? `${Math.max(0, gpu_limit - gpus)} left` : "No limit"),
    idle > 0 && badge("Some are idle", "warn"),
  );
}

/** @param {Billing} thing */
function title(thing) {
  const href = { sandbox: undefined, run: runHref(thing.id), sweep: sweepHref(thing.id) }[thing.kind];
  const runs = thing.kind !== "run" && thing.runs > 0 && ` · ${count(thing.runs, "run")}`;
  const idle = idleText(thing.idle_seconds);
  return el(
    "div",
    {},
    name(thing.name || thing.id, href),
    el("span", { class: "under" }, thing.kind, runs),
    thing.waiting && el("span", { class: "under wrap" }, thing.waiting),
    idle && el("div", { class: "narrow" }, badge(idle, "warn")),
  );
}

/**
 * A narrow screen has no columns for the spend and the deadline.
 * @param {Billing} thing
 */
function price({ hourly_usd, spent_usd, deadline }) {
  return el(
    "div",
    {},
    hourly_usd ? hourly(hourly_usd) : none,
    el(
      "div",
      { class: "narrow" },
      el("span", { class: "under" }, `${usd(spent_usd)} spent`),
      deadline && el("span", { class: "under" }, `ends ${until(deadline)}`),
    ),
  );
}

/** @param {Billing} thing */
function state({ machines, idle_seconds }) {
  const idle = idleText(idle_seconds);
  if (idle) return badge(idle, "warn");
  return badge(
    ["active", "starting", "ending"].find((s) => machines.some((machine) => machine.state === s)) ?? "waiting",
  );
}

/** @param {Billing} thing */
function machines(thing) {
  const kinds = [...new Set(thing.machines.map(machineText))].join(", ");
  const several = thing.machines.length > 1 && el("span", { class: "under" }, count(thing.machines.length, "machine"));
  return el("div", {}, name(kinds || none), several);
}

/** @param {Billing} thing */
function deadline({ deadline, machines }) {
  if (!deadline) return none;
  const cutBy = machines.find((machine) => machine.cut_by)?.cut_by;
  return el(
    "div",
    {},
    el("time", { datetime: deadline, title: dateTime(deadline) }, until(deadline)),
    cutBy && el("span", { class: "under" }, `set by the ${cutBy}'s limit`),
  );
}
