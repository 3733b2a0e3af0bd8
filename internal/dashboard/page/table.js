// A table that is updated in place, row by row.

import { el, patch } from "./dom.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} id names the column in a sort order
 * @property {string} label
 * @property {(row: Row) => import("./dom.js").Child} cell
 * @property {(row: Row) => string | number | null | undefined} [value] what the table sorts the column by
 * @property {boolean} [sortable] for a column without a value: the caller sorts its rows
 * @property {boolean} [numeric] set to the right
 * @property {boolean} [descending] the first click puts the highest first
 * @property {boolean} [minor] left out on a narrow screen
 * @property {boolean} [unlabelled] the label is only for screen readers
 */

const collator = new Intl.Collator(undefined, { numeric: true });

/**
 * A sort order is a column's id, after a "-" for the highest first.
 * @template Row
 * @param {object} options
 * @param {string} options.label
 * @param {Column<Row>[]} options.columns
 * @param {(row: Row) => string} options.key tells a row from all others
 * @param {string} [options.sort]
 * @param {(sort: string) => void} [options.onSort]
 * @param {(row: Row) => string} [options.rowClass]
 */
export function table({ label, columns, key, sort = "", onSort, rowClass }) {
  const head = el("tr");
  const body = el("tbody");
  const element = el(
    "div",
    { class: "table", role: "region", "aria-label": label, "data-key": label },
    el("table", {}, el("thead", {}, head), body),
  );
  /** @type {Row[]} */
  let rows = [];
  /** @type {Map<string, HTMLTableRowElement>} */
  let shown = new Map();

  /** @param {Column<Row>} column */
  function classes(column) {
    return [column.numeric && "numeric", column.minor && "minor"].filter(Boolean).join(" ") || null;
  }

  /** @param {Column<Row>} column */
  function heading(column) {
    const text = el("bdi", { class: column.unlabelled && "unseen" }, column.label);
    const up = column.id;
    const down = `-${column.id}`;
    const onclick = () => {
      const [first, second] = column.descending ? [down, up] : [up, down];
      sort = sort === first ? second : first;
      draw();
      onSort?.(sort);
    };
    const order = (sort === up && "ascending") || (sort === down && "descending");
    return el(
      "th",
      { scope: "col", class: classes(column), "aria-sort": order, "data-key": column.id },
      column.value || column.sortable ? el("button", { type: "button", onclick }, text) : text,
    );
  }

  function draw() {
    patch(head, ...columns.map(heading));
    const before = shown;
    shown = new Map();
    for (const row of sorted(rows, columns, sort)) {
      const id = key(row);
      const line = before.get(id) ?? el("tr", { "data-key": id });
      line.className = rowClass?.(row) ?? "";
      patch(line, ...columns.map((c) => el("td", { class: classes(c), "data-key": c.id }, c.cell(row))));
      shown.set(id, line);
    }
    arrange(body, [...shown.values()]);
  }

  draw();
  return {
    element,
    /**
     * @param {Row[]} newRows
     * @param {Column<Row>[]} [newColumns]
     */
    update(newRows, newColumns = columns) {
      rows = newRows;
      columns = newColumns;
      draw();
    },
  };
}

/**
 * Leaves the rows as they are if the order names no column with a value.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {string} sort
 */
export function sorted(rows, columns, sort) {
  const column = columns.find(({ id }) => sort === id || sort === `-${id}`);
  const value = column?.value;
  if (!value) return rows;
  const direction = sort === column.id ? 1 : -1;
  return rows.toSorted((a, b) => compare(value(a), value(b), direction));
}

/**
 * Rows without a value go last in either direction.
 * @param {string | number | null | undefined} a
 * @param {string | number | null | undefined} b
 * @param {number} direction
 */
function compare(a, b, direction) {
  const [noA, noB] = [a, b].map((v) => v === null || v === undefined || Number.isNaN(v));
  if (noA || noB) return Number(noA) - Number(noB);
  if (typeof a === "number" && typeof b === "number") return direction * (Number(a > b) - Number(a < b));
  return direction * collator.compare(String(a), String(b));
}

/**
 * Puts rows in order. Moving an element takes the focus and the selection
 * from it, so the row that has either stays and the others move around it.
 * @param {HTMLElement} body
 * @param {HTMLElement[]} rows
 */
function arrange(body, rows) {
  const selection = getSelection();
  const held = selection && !selection.isCollapsed ? selection.anchorNode : null;
  const fixed = rows.find((row) => row.contains(document.activeElement)) ?? rows.find((row) => row.contains(held));
  const wanted = new Set(/** @type {Element[]} */ (rows));
  for (const row of [...body.children]) {
    if (!wanted.has(row)) row.remove();
  }
  let at = body.firstElementChild;
  for (const row of rows) {
    if (row === at || row === fixed) at = row.nextElementSibling;
    else body.insertBefore(row, at);
  }
}
