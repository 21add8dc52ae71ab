// The flame graph, with the root at the top, and the details of the frame that it is zoomed in on.

import { amountsOf, figureText, sumOf, sumText } from "./amounts.js";
import { functions, withPlace } from "./data.js";
import { groupDetails } from "./details.js";
import { byId, hideTooltip, make, makeButton, showTooltip } from "./dom.js";
import { briefText, exactText } from "./format.js";
import { colourOfFunction } from "./holders.js";
import { moveWithArrows, replaceItems } from "./keyboard.js";
import { matchesOf } from "./search.js";
import { isZoomFound, zoomedBranch } from "./tree.js";
import { goTo, isZoomed } from "./view.js";

/** @import { Branch } from "./tree.js" */
/** @import { View } from "./view.js" */

/**
 * @typedef {object} FlameCell Its left edge and width are in pixels.
 * @property {Branch} branch
 * @property {number} row
 * @property {number} left
 * @property {number} width
 * @property {number} [callers] The cell stands for the branch and those above it, this many in all.
 * @property {number} [skip] The cell stands for the branch's children after this many, which are too narrow.
 */

/** A narrower cell has no room for a name, so it joins its small siblings. */
const NARROWEST_NAMED_CELL = 44;
const NARROWEST_CELL = 3;
/** Zooming in shows what lies deeper. */
const MOST_FLAME_ROWS = 32;
/** Of the frames above the zoomed one, the graph shows the root and this many of the nearest. */
const ANCESTORS_SHOWN = 4;

/** @param {Branch[]} branches */
function weightOf(branches) {
  return branches.reduce((weight, branch) => weight + branch.sum.weight, 0);
}

/**
 * The cells of a cell's children. On the first row under the zoomed frame, one child is always named, and
 * some are even if they are narrow, so that every frame can be reached.
 * @param {FlameCell} parent @param {number} skip @param {boolean} isFirstRow @returns {FlameCell[]}
 */
function childCells({ branch, row, left, width }, skip, isFirstRow) {
  const children = branch.children.slice(skip);
  const scale = width / (skip > 0 ? weightOf(children) : branch.sum.weight);
  const firstNarrow = children.findIndex((child) => child.sum.weight * scale < NARROWEST_NAMED_CELL);
  let count = firstNarrow < 0 ? children.length : firstNarrow;
  if (isFirstRow && count === 0) count = Math.ceil(width / NARROWEST_NAMED_CELL);
  const isLastAlone = count === children.length - 1;
  if (isLastAlone && children[count].sum.weight * scale >= NARROWEST_CELL) count += 1;
  const cells = [];
  let edge = left;
  for (const child of children.slice(0, count)) {
    cells.push({ branch: child, row: row + 1, left: edge, width: child.sum.weight * scale });
    edge += child.sum.weight * scale;
  }
  const restWidth = weightOf(children.slice(count)) * scale;
  if (restWidth > 0) cells.push({ branch, row: row + 1, left: edge, width: restWidth, skip: skip + count });
  return cells.filter((cell) => cell.width >= NARROWEST_CELL || (isFirstRow && cell.skip !== undefined));
}

/** The cells, row by row and from left to right. @param {Branch} zoomed @param {number} skip @param {number} width */
function layOutFlame(zoomed, skip, width) {
  const [root, ...above] = zoomed.lineage;
  // The last of the frames that are left out stands for them all.
  const leftOut = Math.max(above.length - 1 - ANCESTORS_SHOWN, 1);
  /** @type {FlameCell[]} */
  const cells = [root, ...above.slice(leftOut - 1)].map((branch, row) => ({ branch, row, left: 0, width }));
  if (leftOut > 1) cells[1].callers = leftOut;
  let level = childCells(cells[cells.length - 1], skip, true);
  for (let rows = 0; level.length > 0 && rows < MOST_FLAME_ROWS; rows++) {
    cells.push(...level);
    const named = level.filter((cell) => cell.skip === undefined && cell.width >= NARROWEST_NAMED_CELL);
    level = named.flatMap((cell) => childCells(cell, 0, false));
  }
  return { cells, isCut: level.length > 0 };
}

/** @param {Branch} branch */
function cellColour(branch) {
  const { amounts, grouping } = branch.source;
  if (amounts.comparedWith !== null) {
    const net = (branch.sum.now - branch.sum.before) / (branch.sum.weight || 1);
    return `color-mix(in srgb, var(${net > 0 ? "--grew" : "--shrank"}) ${Math.abs(100 * net)}%, var(--library))`;
  }
  const ofHolder = grouping === functions ? colourOfFunction(branch.group) : undefined;
  return ofHolder ?? (branch.kind === "unnamed" ? "var(--own)" : `var(--${branch.kind})`);
}

/** What a cell says, and where it leads. @param {FlameCell} cell @param {View} view */
function cellContents({ branch, skip, callers }, view) {
  const matches = matchesOf(view);
  if (callers !== undefined) {
    const hidden = branch.lineage.slice(1);
    return {
      name: `… ${exactText(callers, "count")} more frames`,
      fullName: `The frames from ${hidden[0].title} to ${branch.title}`,
      place: "",
      sum: branch.sum,
      colour: "var(--overhead)",
      mark: hidden.some((each) => each.markFor(matches) !== "") ? "folded-match" : "",
    };
  }
  if (skip === undefined) {
    const { title, fullName, place, sum } = branch;
    return { name: title, fullName, place, sum, colour: cellColour(branch), mark: branch.markFor(matches) };
  }
  const rest = branch.children.slice(skip);
  const stacks = rest.flatMap((child) => child.stacks);
  const count = exactText(rest.length, "count");
  // A match above these would otherwise mark them all.
  const isBelowMatch = () => branch.lineage.some((above) => above.markFor(matches) !== "");
  const hidesMatch = matches !== null && stacks.some((stack) => matches.stacks[stack]) && !isBelowMatch();
  return {
    name: `${count} more`,
    fullName:
      rest.length === 1 ? rest[0].fullTitle : `${rest[0].title} and other small frames, ${count} in all`,
    place: "",
    sum: sumOf(branch.source.amounts, stacks),
    colour: "var(--overhead)",
    mark: hidesMatch ? "folded-match" : "",
  };
}

/** @param {FlameCell} cell @param {View} view */
function flameButton(cell, view) {
  const { branch, row, left, width, skip } = cell;
  const { amounts } = branch.source;
  const { name, fullName, place, sum, colour, mark } = cellContents(cell, view);
  const figure = figureText(amounts, sum.now - sum.before, briefText);
  // A namesake's title has its file already.
  const hasFile = branch.title !== branch.name && skip === undefined;
  const note = hasFile ? place.replace(/^.*:(?=\d)/, place.includes(", ") ? "lines " : "line ") : place;
  const attributes = {
    class: mark,
    style: `--row:${row};--colour:${colour};left:${left}px;width:${Math.max(width, NARROWEST_CELL)}px`,
    "data-item": skip === undefined ? branch.id : `${branch.id}+${skip}`,
    "data-row": row,
    "aria-label": `${withPlace(name, note)}, ${figure}`,
  };
  const label = [make("b", {}, name), " ", make("span", {}, figure), " ", make("span", {}, note)];
  const zoomIn = () => goTo({ zoom: branch.id, skip: String(skip ?? 0) });
  const button = makeButton(attributes, zoomIn, ...(width < NARROWEST_NAMED_CELL ? [] : label));
  const description = () => [
    make("strong", {}, withPlace(fullName, place)),
    make("div", {}, sumText(amounts, sum)),
  ];
  button.addEventListener("pointermove", (event) => showTooltip(event.clientX, event.clientY, description()));
  button.addEventListener("focus", () => {
    const box = button.getBoundingClientRect();
    if (button.matches(":focus-visible")) showTooltip(box.left, box.bottom, description());
  });
  button.addEventListener("pointerleave", hideTooltip);
  button.addEventListener("blur", hideTooltip);
  return button;
}

/** @param {View} view @param {boolean} isCut */
function flameHint(view, isCut) {
  const amounts = amountsOf(view);
  if (amounts.total.weight === 0)
    return amounts.comparedWith === null ? "There are none." : "Nothing changed.";
  const sentences = [];
  if (amounts.comparedWith !== null)
    sentences.push("Width shows how much changed: red grew, and blue shrank.");
  sentences.push(
    view.first === "holders" ? "Each frame is above its callers." : "Each frame is above those it calls.",
  );
  sentences.push(isCut ? "Choose a frame to zoom in and see deeper calls." : "Choose a frame to zoom in.");
  if (isZoomed(view)) sentences.push("Escape zooms out.");
  return sentences.join(" ");
}

/** @param {View} view */
export function drawFlame(view) {
  const host = byId("flame");
  const zoomed = zoomedBranch(view);
  const canSkip = isZoomFound(view) && Number(view.skip) < zoomed.children.length;
  const { cells, isCut } = layOutFlame(zoomed, canSkip ? Number(view.skip) : 0, host.clientWidth);
  const buttons = cells.map((cell) => flameButton(cell, view));
  host.style.setProperty("--rows", String(cells[cells.length - 1].row + 1));
  replaceItems(host, buttons, zoomed.id);
  byId("flame-hint").textContent = flameHint(view, isCut);
  const details = zoomed.depth === 0 ? [] : [groupDetails(zoomed.group, zoomed.stacks, view)];
  byId("zoomed").replaceChildren(...details);
}

/** @param {string} key @param {HTMLElement} cell @param {HTMLElement[]} cells */
function neighbouringCell(key, cell, cells) {
  const inRow = (/** @type {number} */ offset) =>
    cells.filter((other) => Number(other.dataset.row) === Number(cell.dataset.row) + offset);
  const beside = inRow(0);
  if (key === "ArrowLeft") return beside[beside.indexOf(cell) - 1] ?? cell;
  if (key === "ArrowRight") return beside[beside.indexOf(cell) + 1] ?? cell;
  if (key === "ArrowUp") return inRow(-1).findLast((other) => other.offsetLeft <= cell.offsetLeft) ?? cell;
  if (key !== "ArrowDown") return undefined;
  const below = inRow(1).find((other) => other.offsetLeft >= cell.offsetLeft);
  return below && below.offsetLeft < cell.offsetLeft + cell.offsetWidth - 1 ? below : cell;
}

export function listenToFlame() {
  moveWithArrows(byId("flame"), neighbouringCell);
}
