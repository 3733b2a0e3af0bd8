// One sweep: how far it is, what it has cost, and which trial is winning.

import { remember } from "../address.js";
import { get, query } from "../api.js";
import { noMetrics } from "../chart/curves.js";
import { el, patch } from "../dom.js";
import { none, number, usd } from "../format.js";
import { pagedTable } from "../paged.js";
import { badge, crumb, empty, meter, name, notice, problems, runHref, stat, when } from "../parts.js";
import { refreshNow } from "../poll.js";
import { stopButton, stopFailure } from "../stop.js";
import { bestTrial, sweepCharts } from "./sweep/charts.js";
import { spendText, sweepName, trialsEnded, trialsText } from "./sweep/summary.js";
import { trialColumns } from "./sweep/trials.js";

/** @import { Place, SweepDetail, Trial, View } from "../types.js" */

const compared = 5;

/**
 * @param {Place} place
 * @returns {View}
 */
export function view({ id: key, params }) {
  let asked = { metric: params.get("metric") ?? "", order: params.get("order") ?? "" };
  /** @type {{ranking: string, charts: ReturnType<typeof sweepCharts>} | undefined} */
  let drawn;
  /** @type {Trial | undefined} */
  let best;

  const metrics = el("select", { "aria-label": "Rank by", onchange: rank });
  const orders = el(
    "select",
    { "aria-label": "Order", onchange: rank },
    el("option", { value: "lowest" }, "lowest first"),
    el("option", { value: "highest" }, "highest first"),
  );
  const objective = el(
    "div",
    { class: "toolbar objective" },
    el("span", { class: "muted" }, "Rank by"),
    metrics,
    orders,
  );
  const heading = el("header", { class: "heading" }, crumb("Sweeps", "#/sweeps"), el("h1", {}, key));
  const notices = el("div", { class: "stack" });
  const stats = el("div", { class: "stats" });
  const plots = el("div", { class: "stack" });
  const links = el("div", { class: "toolbar push" });
  const list = pagedTable({
    label: "Trials",
    noun: "trial",
    pageSize: 50,
    key: (/** @type {Trial} */ trial) => trial.id,
    rowClass: (trial) => (trial.id === best?.id ? "best" : ""),
    sort: params.get("sort") ?? "rank",
    page: Math.max(0, Number.parseInt(params.get("page") ?? "", 10) || 0),
    onChange: remember,
  });
  const trials = el(
    "section",
    { class: "panel" },
    el("div", { class: "toolbar" }, el("h2", {}, "Trials"), links),
    ...list.elements,
  );
  const element = el("div", { class: "view" }, heading, notices, stats, plots, trials);
  const shown = { title: key, element, refresh };

  function rank() {
    asked = { metric: metrics.value, order: orders.value };
    remember(asked);
    refreshNow();
  }

  /** @param {SweepDetail} sweep */
  function showObjective(sweep) {
    const names = [...new Set([sweep.metric, ...sweep.metrics])].filter(Boolean).sort();
    patch(metrics, ...names.map((metric) => el("option", { value: metric, "data-key": metric }, metric)));
    // Setting a value, even the same one, moves the highlight in a list that is open.
    const order = sweep.highest_first ? "highest" : "lowest";
    if (metrics.value !== sweep.metric) metrics.value = sweep.metric;
    if (orders.value !== order) orders.value = order;
    objective.hidden = sweep.metrics.length === 0;
  }

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    const question = asked;
    /** @type {SweepDetail} */
    const sweep = await get("api/sweep", { key, objective: question.metric, order: question.order }, signal);
    if (question !== asked) return;
    best = bestTrial(sweep);
    shown.title = sweepName(sweep);
    const target = { ...sweep, kind: /** @type {const} */ ("sweep"), id: key, name: shown.title };
    const live = ["active", "interrupted"].includes(sweep.status);
    showObjective(sweep);
    patch(
      heading,
      crumb("Sweeps", "#/sweeps"),
      el("h1", { dir: "auto" }, shown.title),
      badge(sweep.status),
      objective,
      live && stopButton(target),
    );
    patch(notices, stopFailure(target), interruption(sweep), problems(sweep.problems));
    patch(stats, ...headlines(sweep, best));
    patch(links, ...trialLinks(sweep));
    list.update(sweep.trials, trialColumns(sweep));
    trials.hidden = sweep.trials.length === 0;

    if (sweep.metrics.length === 0) {
      const nothing = empty(
        "No trials yet",
        live ? "They appear here as they start." : "It started none, or its runs have been pruned.",
      );
      patch(plots, el("section", { class: "panel" }, sweep.trials.length > 0 ? noMetrics() : nothing));
      return;
    }
    const ranking = `${orders.value} ${sweep.metric}`;
    if (drawn?.ranking !== ranking) drawn = { ranking, charts: sweepCharts(key, sweep.metric, orders.value) };
    patch(plots, drawn.charts.element);
    await drawn.charts.refresh(sweep, signal);
  }

  return shown;
}

/** @param {SweepDetail} sweep */
function interruption({ status }) {
  return (
    status === "interrupted" && notice("Its program has gone. Run that again to resume the sweep, or stop it.", "warn")
  );
}

/**
 * @param {SweepDetail} sweep
 * @param {Trial | undefined} best
 */
function headlines(sweep, best) {
  const { planned, running, succeeded, stopped, failed, spent_usd: spent, max_spend_usd: limit } = sweep;
  const outcomes = Object.entries({ succeeded, stopped, failed }).flatMap(([word, n]) =>
    n > 0 ? `${n}\u00a0${word}` : [],
  );
  const progress = planned > 0 && meter(planned, trialsEnded(sweep), running);
  // A full bar warns of a limit, but here it is good news.
  if (progress) progress.classList.remove("full");
  return [
    stat(
      sweep.metric ? `Best ${sweep.metric}` : "Best",
      best ? number(best.value) : none,
      best && name(best.name || best.id, runHref(best.id)),
    ),
    stat("Trials ended", trialsText(sweep), progress, outcomes.join(" · ")),
    stat(
      "Spent",
      spendText(sweep),
      limit > 0 && meter(limit, spent),
      limit > 0 ? `${usd(Math.max(0, limit - spent))} left` : "No limit",
    ),
    stat("Running", String(running), "Started ", when(sweep.created_at)),
  ];
}

/** @param {SweepDetail} sweep */
function trialLinks({ key, trials }) {
  const top = trials.slice(0, compared).map((trial) => trial.id);
  return [
    top.length > 1 &&
      el(
        "a",
        { class: "button", href: `#/compare${query({ runs: top.join(",") })}` },
        `Compare the best ${top.length}`,
      ),
    el("a", { class: "button", href: `#/runs${query({ sweep: key })}` }, "All its runs"),
  ];
}
