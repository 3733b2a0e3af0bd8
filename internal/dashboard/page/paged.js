// A table of rows that are all at hand, shown a page at a time.

import { el, patch } from "./dom.js";
import { count } from "./format.js";
import { button } from "./parts.js";
import { sorted, table } from "./table.js";

/**
 * @template Row
 * @param {object} options
 * @param {string} options.label
 * @param {string} options.noun what a row is
 * @param {number} options.pageSize
 * @param {(row: Row) => string} options.key
 * @param {string} options.sort
 * @param {number} [options.page] from 0
 * @param {(row: Row) => string} [options.rowClass]
 * @param {(place: {sort: string, page: number}) => void} [options.onChange]
 */
export function pagedTable({ label, noun, pageSize, key, sort, page = 0, rowClass, onChange }) {
  /** @type {Row[]} */
  let rows = [];
  /** @type {import("./table.js").Column<Row>[]} */
  let columns = [];
  const list = table({ label, columns, key, sort, rowClass, onSort: (order) => go(order, 0) });
  const pager = el("div", { class: "toolbar pager" });

  /**
   * @param {string} order
   * @param {number} to
   */
  function go(order, to) {
    [sort, page] = [order, to];
    draw();
    onChange?.({ sort, page });
  }

  function draw() {
    const last = Math.max(0, Math.ceil(rows.length / pageSize) - 1);
    page = Math.min(page, last);
    const shown = sorted(rows, columns, sort).slice(page * pageSize, (page + 1) * pageSize);
    list.update(shown, columns);
    pager.hidden = last === 0;
    patch(
      pager,
      el(
        "span",
        { class: "muted grow" },
        `${page * pageSize + 1}–${page * pageSize + shown.length} of ${count(rows.length, noun)}`,
      ),
      button("Previous", () => go(sort, page - 1), page === 0),
      button("Next", () => go(sort, page + 1), page === last),
    );
  }

  return {
    /** The table and its pager, to put in a panel. */
    elements: [list.element, pager],
    /**
     * @param {Row[]} newRows
     * @param {import("./table.js").Column<Row>[]} newColumns
     */
    update(newRows, newColumns) {
      [rows, columns] = [newRows, newColumns];
      draw();
    },
  };
}
