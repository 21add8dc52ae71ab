// A table whose rows can open to show children or details. The flat table, the call tree and the sections
// all use it. Rows are made only when they are shown.

import { make, makeButton, makeSwatch } from "./dom.js";
import { exactText } from "./format.js";
import { moveWithArrows, replaceItems } from "./keyboard.js";

/**
 * @typedef {object} Row
 * @property {string} id No other row of its table has it.
 * @property {string} name
 * @property {string} [fullName]
 * @property {string} note
 * @property {string[]} figures
 * @property {number} bar The length of its bar, from -1 to 1.
 * @property {string} [colour]
 * @property {string} [mark]
 * @property {RowList} [children]
 * @property {() => Node} [details]
 * @property {boolean} [startsOpen]
 */

/** @typedef {{count: number, rowAt: (index: number) => Row}} RowList */
/** @typedef {{title: string, help?: string, sort?: () => void, order?: "ascending" | "descending"}} Column */

const FIRST_ROWS = 25;
const FIRST_CHILDREN = 12;
const FURTHER_ROWS = 100;
/** Once a table is this long, no more rows open by themselves. */
const LONG_TABLE = 150;
/** Deeper rows are indented no further, or their names would have no room. */
const DEEPEST_INDENT = 24;
/** More figures than this take two lines there, and so do their headings. */
const MOST_FIGURES_ON_A_PHONE = 4;

/** @template Item @param {Item[]} items @param {(item: Item, index: number) => Row} rowOf @returns {RowList} */
export function rowList(items, rowOf) {
  return { count: items.length, rowAt: (index) => rowOf(items[index], index) };
}

/** @param {string} key @param {HTMLElement} item @param {HTMLElement[]} items */
function neighbouringRow(key, item, items) {
  const index = items.indexOf(item);
  /** @type {Record<string, number>} */
  const targets = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: items.length - 1 };
  return items[targets[key]];
}

/** @param {Column} column @param {number} index */
function headingCell({ title, help, sort, order }, index) {
  const attributes = {
    class: index === 0 ? "name" : "figure",
    title: help,
    "aria-sort": order,
    scope: "col",
  };
  return make("th", attributes, sort ? makeButton({ "data-item": title }, sort, title) : title);
}

export class Table {
  /** The rows that the reader opened or closed. @type {Map<string, boolean>} */
  #opened = new Map();
  /** How many children a row shows, if the reader asked for more. @type {Map<string, number>} */
  #lengths = new Map();
  /** @type {RowList} */
  #rows = rowList([], (row) => row);
  #columnCount = 0;
  #head = make("tr", {});
  #body = make("tbody", {});
  element = make("table", { class: "rows" }, make("thead", {}, this.#head), this.#body);

  constructor() {
    moveWithArrows(this.#body, neighbouringRow);
  }

  /** @param {Column[]} columns The first is the names'. @param {RowList} rows */
  show(columns, rows) {
    this.#rows = rows;
    this.#columnCount = columns.length;
    const figures = columns.length - 1;
    const across = figures > MOST_FIGURES_ON_A_PHONE ? Math.ceil(figures / 2) : figures;
    this.element.style.setProperty("--figures", String(across));
    replaceItems(this.#head, columns.map(headingCell));
    for (const button of this.#head.querySelectorAll("button")) button.tabIndex = 0;
    this.#draw();
  }

  /** @param {string} [usualItem] */
  #draw(usualItem) {
    const lines = [];
    const pending = [{ list: this.#rows, parent: "", next: 0 }];
    for (let level = pending.at(-1); level; level = pending.at(-1)) {
      const { list, parent } = level;
      const depth = pending.length - 1;
      const length = this.#lengths.get(parent) ?? (depth === 0 ? FIRST_ROWS : FIRST_CHILDREN);
      if (level.next >= Math.min(length, list.count)) {
        if (list.count > length) lines.push(this.#moreLine(parent, list, length, depth));
        pending.pop();
        continue;
      }
      const row = list.rowAt(level.next);
      level.next += 1;
      /** @type {boolean} */
      const isOpen = this.#opened.get(row.id) ?? (row.startsOpen === true && lines.length < LONG_TABLE);
      lines.push(this.#line(row, depth, isOpen));
      if (isOpen && row.details) lines.push(this.#wideLine(row.details(), depth));
      if (isOpen && row.children) pending.push({ list: row.children, parent: row.id, next: 0 });
    }
    replaceItems(this.#body, lines, usualItem);
  }

  /** @param {Row} row @param {number} depth @param {boolean} isOpen */
  #line(row, depth, isOpen) {
    const canOpen = row.details !== undefined || (row.children?.count ?? 0) > 0;
    const toggle = () => {
      this.#opened.set(row.id, !isOpen);
      this.#draw(row.id);
    };
    const label = [
      ...(row.colour ? [makeSwatch(row.colour)] : []),
      make(row.mark ? "mark" : "span", { class: row.mark }, row.name),
      ...(row.note ? [" ", make("span", { class: "faint" }, row.note)] : []),
    ];
    const name = canOpen
      ? makeButton({ "data-item": row.id, "aria-expanded": isOpen, title: row.fullName }, toggle, ...label)
      : make("span", { class: "leaf", title: row.fullName }, ...label);
    const [first, ...others] = row.figures;
    const bar = {
      class: row.bar < 0 ? "figure bar negative" : "figure bar",
      style: `--bar:${Math.abs(row.bar)}`,
    };
    return make(
      "tr",
      { style: `--depth:${Math.min(depth, DEEPEST_INDENT)}` },
      make("td", { class: "name" }, name),
      make("td", bar, first),
      ...others.map((figure) => make("td", { class: "figure" }, figure)),
    );
  }

  /** @param {Node} content @param {number} depth */
  #wideLine(content, depth) {
    const attributes = { class: "wide", style: `--depth:${Math.min(depth, DEEPEST_INDENT)}` };
    return make("tr", attributes, make("td", { class: "name", colspan: this.#columnCount }, content));
  }

  /** @param {string} parent @param {RowList} list @param {number} length @param {number} depth */
  #moreLine(parent, list, length, depth) {
    const lengthen = () => {
      this.#lengths.set(parent, length + FURTHER_ROWS);
      this.#draw(list.rowAt(length).id);
    };
    const text = `Show more (${exactText(list.count - length, "count")} left)`;
    return this.#wideLine(
      makeButton({ class: "more", "data-item": `${parent}+${length}` }, lengthen, text),
      depth,
    );
  }
}
