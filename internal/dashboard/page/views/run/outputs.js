// The files that a run left.

import { get } from "../../api.js";
import { el, patch } from "../../dom.js";
import { bytes, count } from "../../format.js";
import { empty, facts, name, panel, problems } from "../../parts.js";
import { hasEnded } from "../../runcolumns.js";
import { table } from "../../table.js";

// Listing may walk a large folder or ask a bucket, so it is not done at every refresh.
const listEvery = 15_000;

/** @type {import("../../table.js").Column<import("../../types.js").File>[]} */
const columns = [
  { id: "name", label: "File", cell: (file) => name(file.name), value: (file) => file.name },
  { id: "place", label: "In", minor: true, cell: (file) => (file.in_bucket ? "the bucket" : "the folder") },
  { id: "size", label: "Size", numeric: true, descending: true, cell: (f) => bytes(f.size), value: (f) => f.size },
];

export function outputsPanel() {
  const files = table({ label: "Outputs", columns, key: (file) => `${file.in_bucket} ${file.name}` });
  files.element.classList.add("short");
  const about = el("div", { class: "stack" });
  const element = panel("Outputs", about, files.element);
  let listed = { status: "", at: 0 };

  /**
   * @param {import("../../types.js").RunRow} run
   * @param {AbortSignal} signal
   */
  async function refresh(run, signal) {
    if (run.status === listed.status && (hasEnded(run) || performance.now() - listed.at < listEvery)) return;
    /** @type {import("../../types.js").Outputs} */
    const outputs = await get(`api/runs/${encodeURIComponent(run.id)}/outputs`, {}, signal);
    listed = { status: run.status, at: performance.now() };

    const any = outputs.files.length > 0;
    const total = `${outputs.more ? "the first " : ""}${count(outputs.files.length, "file")}, ${bytes(outputs.bytes)}`;
    const places = facts([
      ["Folder", outputs.dir && el("code", {}, outputs.dir)],
      ["Bucket", outputs.stored && el("code", {}, outputs.stored)],
      ["Listed", total],
    ]);
    const nothing = hasEnded(run)
      ? empty(
          "No outputs",
          "Name what to fetch when you start a run:",
          "gpudev run --output model.pt -- python3 train.py",
        )
      : empty("No outputs yet", "They are fetched when the run ends.");
    patch(about, problems(outputs.problems), any ? places : nothing);
    files.update(outputs.files, outputs.stored ? columns : columns.filter((column) => column.id !== "place"));
    files.element.hidden = !any;
  }

  return { element, refresh };
}
