// A run's output, which follows its end unless the reader has scrolled up.

import { get } from "../../api.js";
import { el, patch } from "../../dom.js";
import { bytes, count } from "../../format.js";
import { notice } from "../../parts.js";
import { terminal } from "./terminal.js";

// The lines that are kept weigh no more than this: their characters, and a fixed amount each.
const budget = 600_000;
const lineWeight = 100;
// While someone reads them, old lines are kept for longer.
const readingBudget = 4 * budget;

/** @param {string} id a run's */
export function logPanel(id) {
  const lines = el("div");
  const streams = { stdout: stream("stdout"), stderr: stream("stderr") };
  const silence = el("div", { class: "gap" });
  const box = el(
    "div",
    // A busy log that was read aloud would drown out all else.
    { class: "log", role: "log", "aria-label": "Log", "aria-live": "off", tabindex: 0 },
    lines,
    streams.stdout.open,
    streams.stderr.open,
    silence,
  );
  const toEnd = el("button", { type: "button", class: "link push", hidden: true }, "Jump to the end");
  const footer = el("div", { class: "stack footer" });
  const element = el(
    "section",
    { class: "panel" },
    el("div", { class: "toolbar" }, el("h2", {}, "Log"), toEnd),
    box,
    footer,
  );

  /** @type {{stdout?: number, stderr?: number}} */
  let offsets = {};
  let ended = false;
  let cut = false;
  let weight = 0;
  let following = true;
  let lastTop = 0;

  function follow() {
    box.scrollTop = box.scrollHeight;
    lastTop = box.scrollTop;
  }

  // Only a move upwards stops the following: a narrower window also leaves the end out of sight.
  function noteScroll() {
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
    following = atEnd || (following && box.scrollTop >= lastTop);
    lastTop = box.scrollTop;
    toEnd.hidden = following;
  }

  box.addEventListener("scroll", noteScroll);
  toEnd.addEventListener("click", () => {
    follow();
    box.focus();
  });

  /**
   * @param {string[]} texts
   * @param {string} kind
   */
  function add(texts, kind) {
    const kept = texts.slice(-budget / lineWeight);
    if (kept.length < texts.length) {
      cut = true;
      add([`… ${count(texts.length - kept.length, "line")} left out …`], "gap");
    }
    for (const text of kept) {
      lines.append(el("div", { class: `line ${kind}` }, text));
      weight += text.length + lineWeight;
    }
  }

  function trim() {
    const reading = !following || getSelection()?.containsNode(lines, true);
    const most = reading ? readingBudget : budget;
    if (weight <= most) return;
    cut = true;
    const fromEnd = following ? 0 : box.scrollHeight - box.scrollTop;
    for (let first = lines.firstChild; first && weight > most; first = lines.firstChild) {
      weight -= (first.textContent ?? "").length + lineWeight;
      first.remove();
    }
    if (!following) box.scrollTop = box.scrollHeight - fromEnd;
  }

  /** @param {number} size */
  function skip(size) {
    cut = true;
    for (const [kind, each] of Object.entries(streams)) add(each.restart(), kind);
    add([`… ${bytes(size)} left out …`], "gap");
  }

  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    if (ended) return;
    /** @type {import("../../types.js").Log} */
    const log = await get(`api/runs/${encodeURIComponent(id)}/log`, offsets, signal);
    offsets = { stdout: log.stdout, stderr: log.stderr };
    ended = log.ended;

    noteScroll();
    if (log.skipped) skip(log.skipped);
    for (const part of log.parts) {
      const kind = part.stderr ? "stderr" : "stdout";
      add(streams[kind].write(part.text), kind);
    }
    trim();
    patch(silence, log.stdout + log.stderr === 0 && (ended ? "It printed nothing." : "It has printed nothing yet."));
    patch(
      footer,
      log.problem && notice(log.problem, "warn"),
      cut &&
        el(
          "p",
          { class: "muted" },
          "Only the latest lines are kept here. For all: ",
          el("code", {}, `gpudev logs ${id}`),
        ),
    );
    if (following) follow();
  }

  return { element, refresh };
}

/**
 * A stream's unfinished line, such as a progress bar, stays below all finished ones.
 * @param {string} kind
 */
function stream(kind) {
  const open = el("div", { class: kind });
  let interpret = terminal();
  return {
    open,
    /** @param {string} text */
    write(text) {
      const shown = interpret(text);
      patch(open, shown.open);
      return shown.ended;
    },
    /** Forgets the unfinished line, and gives it if there was one. */
    restart() {
      const unfinished = open.textContent;
      interpret = terminal();
      patch(open);
      return unfinished ? [unfinished] : [];
    },
  };
}
