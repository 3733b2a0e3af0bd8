// Keeps the view that is shown up to date, and says when it is not.

import { Refusal, Unreachable } from "./api.js";
import { byId, el, patch } from "./dom.js";

const interval = 2000;
// A server that is suspended accepts a request and never answers it.
const slowAfter = 5000;
const giveUpAfter = 60_000;

/** @type {(() => void) | undefined} */
let wake;

/** Refreshes the view without waiting for its turn. */
export function refreshNow() {
  wake?.();
}

document.addEventListener("visibilitychange", refreshNow);

/**
 * Calls refresh at once, and then regularly while the tab is shown.
 * @param {(signal: AbortSignal) => Promise<void>} refresh
 * @param {AbortSignal} left ends the polling
 */
export async function poll(refresh, left) {
  /** @type {Date | undefined} */
  let updated;
  while (!left.aborted) {
    /** @type {Promise<void>} */
    const woken = new Promise((resolve) => (wake = resolve));
    if (updated && document.hidden) {
      showState("Paused", "", true);
      await woken;
      continue;
    }
    const slow = setTimeout(() => {
      if (!left.aborted) showTrouble("Waiting", "The server is slow to answer.", updated);
    }, slowAfter);
    try {
      await refresh(AbortSignal.any([left, AbortSignal.timeout(giveUpAfter)]));
      if (left.aborted) return;
      updated = new Date();
      showState("Live", "live", false);
      patch(byId("trouble"));
    } catch (error) {
      if (left.aborted) return;
      showTrouble(...explain(error), updated);
    } finally {
      clearTimeout(slow);
    }
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, interval))]);
  }
}

/**
 * @param {unknown} error
 * @returns {[string, string]} a word for the state, and what happened
 */
function explain(error) {
  if (error instanceof Unreachable || (error instanceof DOMException && error.name === "TimeoutError")) {
    return [
      "Offline",
      "The server does not answer, but machines go on billing. Run “gpudev dashboard” again and open the address that it prints.",
    ];
  }
  if (error instanceof Refusal && [401, 403].includes(error.status)) {
    return ["Refused", "The server refuses this address. Open the one that “gpudev dashboard” printed last."];
  }
  const message = error instanceof Error ? error.message : String(error);
  return [error instanceof Refusal && error.status === 404 ? "Not found" : "Failing", message];
}

/**
 * @param {string} word
 * @param {string} message
 * @param {Date | undefined} updated
 */
function showTrouble(word, message, updated) {
  showState(word, "bad", true);
  const since = updated && el("strong", {}, `Not updated since ${updated.toLocaleTimeString()}. `);
  patch(byId("trouble"), el("p", {}, since, el("bdi", {}, message)));
}

/**
 * @param {string} word
 * @param {string} tone
 * @param {boolean} stale
 */
function showState(word, tone, stale) {
  const badge = byId("connection");
  badge.className = `badge ${tone}`;
  patch(badge, word);
  byId("main").classList.toggle("stale", stale);
}
