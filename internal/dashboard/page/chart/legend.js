import { el } from "../dom.js";
import { name } from "../parts.js";

/**
 * A sample of a line, to stand before its name.
 * @param {string} tone its CSS classes
 */
function swatch(tone) {
  return el("span", { class: `chart-swatch ${tone}`, "aria-hidden": "true" });
}

/** @param {{name: string, tone: string, href?: string}[]} entries */
export function legend(entries) {
  return el(
    "ul",
    { class: "chart-legend", "aria-label": "Legend" },
    ...entries.map((entry) => el("li", {}, swatch(entry.tone), name(entry.name, entry.href))),
  );
}
