// Stopping a sandbox, a run or a sweep, after asking.

import { post } from "./api.js";
import { el, patch } from "./dom.js";
import { name, notice } from "./parts.js";
import { refreshNow } from "./poll.js";

/** @typedef {import("./types.js").Target & Partial<import("./types.js").Stop> & {name: string}} Stoppable */

const consequences = {
  sandbox: "Its machine is released, and whatever runs on it ends. Its files are lost, except those on a disk.",
  run: "Its program is stopped, its outputs are fetched, and its machine is released.",
  sweep: "Its trials are stopped, their outputs are fetched, and its machines are released. No more trials start.",
};

/**
 * While the stop goes on, the button stays in the tab order, so that it keeps the focus.
 * @param {Stoppable} target
 */
export function stopButton(target) {
  const text = target.stopping ? "Stopping…" : "Stop";
  return el(
    "button",
    {
      type: "button",
      class: "button danger",
      "data-key": `${target.kind} ${target.id}`,
      "aria-label": `${text} ${target.name || target.id}`,
      "aria-disabled": target.stopping && "true",
      onclick: ({ currentTarget }) => {
        if (currentTarget instanceof Element && !currentTarget.ariaDisabled) ask(target);
      },
    },
    text,
  );
}

/** @param {Stoppable} target */
export function stopFailure({ kind, id, name, stopping, stop_error }) {
  return !stopping && stop_error ? notice(`Could not stop ${kind} ${name || id}: ${stop_error}`, "bad") : null;
}

/** @param {Stoppable} target */
function ask(target) {
  const { kind, id } = target;
  const failure = el("div", { hidden: true });
  const cancel = el("button", { type: "button", class: "button push", autofocus: true }, "Cancel");
  const confirm = el("button", { type: "button", class: "button primary danger" }, `Stop ${kind}`);
  const dialog = el(
    "dialog",
    { "aria-labelledby": "stop-title", "aria-describedby": "stop-consequence" },
    el(
      "div",
      { class: "stack" },
      el("div", {}, el("h2", { id: "stop-title" }, `Stop this ${kind}?`), name(target.name || id)),
      el("p", { id: "stop-consequence", class: "muted" }, consequences[kind]),
      failure,
      el("div", { class: "toolbar" }, cancel, confirm),
    ),
  );

  async function stop() {
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    try {
      await post("api/stop", { kind, id });
      dialog.close();
      refreshNow();
    } catch (error) {
      const reason = error instanceof Error ? error.message : String(error);
      patch(failure, notice(`The stop is not confirmed. ${reason}`, "bad"));
      failure.hidden = false;
      confirm.ariaDisabled = null;
      // Closed while the request was under way, it must not fail unseen.
      if (!dialog.open) open();
    }
  }

  function open() {
    document.body.append(dialog);
    dialog.showModal();
  }

  cancel.addEventListener("click", () => dialog.close());
  confirm.addEventListener("click", () => void stop());
  dialog.addEventListener("close", () => dialog.remove());
  open();
}
