// Draws the page from the data that mod.rs puts beside this script: a timeline of all snapshots, and a flame
// graph and a table of the chosen one.

/**
 * @typedef {{name: string, full: string, place: string, library: boolean, via?: string}} HtmlFrame
 * @typedef {[number, number, number[]]} HtmlStack Bytes, the holder, and the frames from the innermost outwards.
 * @typedef {{time: number, heap: number, total: number, peak: boolean, stacks: HtmlStack[] | null}} HtmlMoment
 * @typedef {{command: string, unit: string, functions: HtmlFrame[], snapshots: HtmlMoment[]}} HtmlData
 *
 * @typedef {object} Branch A node of the tree that the flame graph and the table show.
 * @property {HtmlFrame} frame
 * @property {number} bytes These include the children's.
 * @property {number} own
 * @property {Map<string, Branch>} children
 * @property {Branch} [parent]
 * @property {boolean} [open] It is undefined until the reader opens or closes the row.
 */

const PALETTE = ["#6ea8fe", "#f7a65a", "#63cf9b", "#ef8a9a", "#b79cf5", "#e8cf5e", "#5fcad8"];
const OTHER_HOLDERS_COLOUR = "#aab4c5";
const OVERHEAD_COLOUR = "#8892a455";
const LIBRARY_COLOUR = "#c9d1de";
/** The edges of the timeline's plot, in the units of its viewBox. */
const PLOT = { left: 76, right: 880, top: 22, bottom: 214 };
const TIME_LABELS_Y = 234;
const FLAME_ROW_HEIGHT = 22;
/** The flame graph leaves out cells that are no wider than this percentage. */
const NARROWEST_CELL = 0.2;
const TABLE_INDENT = 12;
const SVG_TAGS = ["polygon", "line", "text", "circle"];

/** @type {HtmlData} */
const profile = JSON.parse(byId("data").textContent);
const detailed = profile.snapshots.filter((snapshot) => snapshot.stacks);
const lastTime = profile.snapshots.at(-1).time || 1;
const highest = profile.snapshots.reduce((most, snapshot) => Math.max(most, snapshot.total), 1);
const holders = new Map(detailed.map((snapshot) => [snapshot, holdersOf(snapshot)]));
const topHolders = largestHolders();
const bands = profile.snapshots.map(bandsOf);
const bandColours = [...PALETTE.slice(0, topHolders.length), OTHER_HOLDERS_COLOUR, OVERHEAD_COLOUR];

/** What the reader has chosen to see. */
const view = {
  snapshot: detailed.find((snapshot) => snapshot.peak),
  /** @type {Branch} */
  root: null,
  /** @type {Branch} */
  zoom: null,
  sort: "bytes",
  reversed: false,
};

// Elements and figures

/** @param {string} id */
function byId(id) {
  return document.getElementById(id);
}

/** Guest text only ever enters the page as a text node or an attribute's value.
 * @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function make(tag, attributes, ...children) {
  const namespace = SVG_TAGS.includes(tag) ? byId("timeline").namespaceURI : document.body.namespaceURI;
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Writes a value in the largest unit that it reaches. Each unit is `step` times the one before.
 * @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  const reached = Math.floor(Math.log(Math.max(value, 1)) / Math.log(step));
  const power = Math.min(reached, units.length - 1);
  const decimals = power === 0 ? 0 : 2;
  return `${Number((value / step ** power).toFixed(decimals))} ${units[power]}`;
}

/** @param {number} bytes */
function sizeText(bytes) {
  return scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
}

/** @param {number} time */
function timeText(time) {
  if (profile.unit === "B") return sizeText(time);
  if (profile.unit === "ms") return scaled(time, 1000, ["ms", "s"]);
  return scaled(time, 1000, ["instr.", "k instr.", "M instr.", "G instr."]);
}

/** @param {number} bytes */
function shareText(bytes) {
  return `${((100 * bytes) / (view.root.bytes || 1)).toFixed(1)}%`;
}

// The timeline

/** Maps each holder's full name to its bytes. @param {HtmlMoment} snapshot */
function holdersOf(snapshot) {
  const bytesByName = new Map();
  for (const [bytes, holder] of snapshot.stacks) {
    const name = profile.functions[holder].full;
    bytesByName.set(name, (bytesByName.get(name) ?? 0) + bytes);
  }
  return bytesByName;
}

/** The full names of the holders that were largest at any time, one for each colour. */
function largestHolders() {
  const figures = [...holders.values()].flatMap((bytesByName) => [...bytesByName]);
  figures.sort(([, first], [, second]) => second - first);
  const names = new Set(figures.map(([name]) => name));
  return [...names].slice(0, PALETTE.length);
}

/** A holder's frame in its largest stack, which names the wrapper that matters most. @param {string} full */
function mainFrameOf(full) {
  let largest = { bytes: -1, frame: null };
  for (const snapshot of detailed) {
    for (const [bytes, holder] of snapshot.stacks) {
      const frame = profile.functions[holder];
      if (frame.full === full && bytes > largest.bytes) largest = { bytes, frame };
    }
  }
  return largest.frame;
}

/** What the legend calls the top holders. Two instances of a template keep the arguments that they differ in. */
function holderLabels() {
  const frames = topHolders.map(mainFrameOf);
  return frames.map((frame) => {
    const isAmbiguous = frames.some((other) => other !== frame && other.name === frame.name);
    const name = isAmbiguous ? frame.full : frame.name;
    return frame.via ? `${name} via ${frame.via}` : name;
  });
}

/** @param {number} time @param {HtmlMoment[]} candidates */
function nearest(time, candidates) {
  let best = candidates[0];
  for (const candidate of candidates) {
    if (Math.abs(candidate.time - time) < Math.abs(best.time - time)) best = candidate;
  }
  return best;
}

/** The edges of a snapshot's bands, from zero upwards. @param {HtmlMoment} snapshot */
function bandsOf(snapshot) {
  let model = snapshot;
  if (!snapshot.stacks) {
    // A snapshot without stacks borrows its shares from the nearest one that has some.
    const candidates = detailed.filter((other) => other.heap > 0 || other.peak);
    model = nearest(snapshot.time, candidates);
  }
  const edges = [0];
  let sum = 0;
  for (const name of topHolders) {
    sum += holders.get(model).get(name) ?? 0;
    edges.push((snapshot.heap * sum) / (model.heap || 1));
  }
  return [...edges, snapshot.heap, snapshot.total];
}

/** @param {number} time */
function xOf(time) {
  return PLOT.left + ((PLOT.right - PLOT.left) * time) / lastTime;
}

/** @param {number} bytes */
function yOf(bytes) {
  return PLOT.bottom - ((PLOT.bottom - PLOT.top) * bytes) / highest;
}

/** A grid line and a label on each axis, at a fraction of their lengths. @param {number} fraction */
function gridMarks(fraction) {
  const bytes = fraction * highest;
  const time = fraction * lastTime;
  const y = yOf(bytes);
  const timeAnchor = fraction === 1 ? "end" : "middle";
  return [
    make("line", { x1: PLOT.left, x2: PLOT.right, y1: y, y2: y }),
    make("text", { x: PLOT.left - 6, y: y + 4, "text-anchor": "end" }, sizeText(bytes)),
    make("text", { x: xOf(time), y: TIME_LABELS_Y, "text-anchor": timeAnchor }, timeText(time)),
  ];
}

/** The points along one edge between bands. @param {number} edge */
function edgePoints(edge) {
  return profile.snapshots.map((snapshot, index) => `${xOf(snapshot.time)},${yOf(bands[index][edge])}`);
}

/** @param {string} fill @param {number} band */
function bandArea(fill, band) {
  const outline = [...edgePoints(band + 1), ...edgePoints(band).reverse()];
  return make("polygon", { fill, points: outline.join(" ") });
}

/** @param {HtmlMoment} snapshot */
function snapshotMarks(snapshot) {
  const x = xOf(snapshot.time);
  const y = yOf(snapshot.total);
  const isChosen = snapshot === view.snapshot;
  const marks = [make("circle", { cx: x, cy: y, r: 3.5, class: isChosen ? "chosen" : "" })];
  if (isChosen) marks.push(make("line", { x1: x, x2: x, y1: y, y2: PLOT.bottom, class: "chosen" }));
  if (snapshot.peak) marks.push(make("text", { x, y: y - 9, class: "peak", "text-anchor": "middle" }, "peak"));
  return marks;
}

function drawTimeline() {
  const grid = [0, 0.25, 0.5, 0.75, 1].flatMap(gridMarks);
  byId("timeline").replaceChildren(...grid, ...bandColours.map(bandArea), ...detailed.flatMap(snapshotMarks));
}

// The chosen snapshot's tree

/** @param {HtmlFrame} frame @param {Branch} [parent] @returns {Branch} */
function newBranch(frame, parent) {
  return { frame, parent, bytes: 0, own: 0, children: new Map() };
}

/** The frames of a stack that the controls let through, from the root of the tree. @param {HtmlStack} stack */
function shownFrames([, holder, indices]) {
  let frames = indices.map((index) => profile.functions[index]);
  if (byId("hide").checked) frames = frames.filter((frame) => !frame.library);
  if (frames.length === 0) return [profile.functions[holder]];
  return byId("invert").checked ? frames : frames.reverse();
}

/** Finds or adds the child for a frame's function. @param {Branch} parent @param {HtmlFrame} frame */
function childFor(parent, frame) {
  if (!parent.children.has(frame.full)) parent.children.set(frame.full, newBranch(frame, parent));
  const child = parent.children.get(frame.full);
  // A branch that stands for calls from several lines shows only their file.
  if (child.frame.place !== frame.place) child.frame = { ...frame, place: frame.place.replace(/:\d+$/, "") };
  return child;
}

/** Merges the chosen snapshot's stacks by function. */
function growTree() {
  const root = newBranch({ name: "all", full: "all", place: "", library: true });
  for (const stack of view.snapshot.stacks) {
    const [bytes] = stack;
    let branch = root;
    branch.bytes += bytes;
    for (const frame of shownFrames(stack)) {
      branch = childFor(branch, frame);
      branch.bytes += bytes;
    }
    branch.own += bytes;
  }
  return root;
}

/** @param {Branch} branch */
function matchesSearch({ frame }) {
  return `${frame.full} ${frame.place}`.toLowerCase().includes(byId("search").value.toLowerCase());
}

/** The bytes under the outermost matches, so that none count twice. @param {Branch} branch @returns {number} */
function matchedBytes(branch) {
  if (branch !== view.root && matchesSearch(branch)) return branch.bytes;
  let sum = 0;
  for (const child of branch.children.values()) sum += matchedBytes(child);
  return sum;
}

// The flame graph

/** @param {HtmlFrame} frame */
function colourOf({ name, full, library }) {
  if (topHolders.includes(full)) return PALETTE[topHolders.indexOf(full)];
  if (library) return LIBRARY_COLOUR;
  // Any other function gets a shade of orange that depends on its name alone.
  let checksum = 0;
  for (const character of name) checksum += character.charCodeAt(0);
  return `hsl(${18 + (checksum % 30)} 75% 84%)`;
}

/** @typedef {{branch: Branch, row: number, left: number, width: number}} FlameCell Widths are percentages. */

/** Adds a cell and those of its descendants. @param {FlameCell[]} cells @param {FlameCell} cell */
function layOut(cells, cell) {
  cells.push(cell);
  const children = [...cell.branch.children.values()].sort((first, second) => second.bytes - first.bytes);
  let left = cell.left;
  for (const branch of children) {
    const width = (cell.width * branch.bytes) / cell.branch.bytes;
    if (width > NARROWEST_CELL) layOut(cells, { branch, row: cell.row + 1, left, width });
    left += width;
  }
}

/** @param {FlameCell} cell */
function flameButton({ branch, row, left, width }) {
  const { frame, bytes } = branch;
  const attributes = {
    type: "button",
    style: `top:${row * FLAME_ROW_HEIGHT}px;left:${left}%;width:${width}%;background:${colourOf(frame)}`,
    title: `${frame.full} ${frame.place}\n${sizeText(bytes)}, ${shareText(bytes)}`,
    class: matchesSearch(branch) ? "" : "dimmed",
  };
  const button = make("button", attributes, `${frame.name}  ${sizeText(bytes)}`);
  button.onclick = () => zoomTo(branch);
  return button;
}

/** Returns the button of the branch that is zoomed in on. */
function drawFlame() {
  const ancestors = [];
  for (let branch = view.zoom.parent; branch; branch = branch.parent) ancestors.unshift(branch);
  const cells = ancestors.map((branch, row) => ({ branch, row, left: 0, width: 100 }));
  layOut(cells, { branch: view.zoom, row: ancestors.length, left: 0, width: 100 });

  const buttons = cells.map(flameButton);
  const lastRow = cells.reduce((last, cell) => Math.max(last, cell.row), 0);
  byId("flame").replaceChildren(...buttons);
  byId("flame").style.height = `${(lastRow + 1) * FLAME_ROW_HEIGHT}px`;
  drawMatches();
  return buttons[ancestors.length];
}

function drawMatches() {
  let text = "";
  if (byId("search").value) {
    const bytes = matchedBytes(view.root);
    text = `Matches hold ${sizeText(bytes)}, ${shareText(bytes)}`;
  }
  byId("matches").textContent = text;
}

/** @param {Branch} branch */
function zoomTo(branch) {
  view.zoom = branch;
  drawFlame().focus({ preventScroll: true });
}

// The table

/** Names sort upwards and figures downwards, unless reversed. @param {Branch} first @param {Branch} second */
function tableOrder(first, second) {
  const order = view.sort === "name" ? first.frame.name.localeCompare(second.frame.name) : second[view.sort] - first[view.sort];
  return view.reversed ? -order : order;
}

/** A row starts open if it holds over a fifth of the bytes. @param {Branch} branch */
function isOpen(branch) {
  return branch.open ?? branch.bytes > view.root.bytes / 5;
}

/** @param {Branch} branch */
function arrowOf(branch) {
  if (branch.children.size === 0) return "·";
  return isOpen(branch) ? "▾" : "▸";
}

/** @param {Branch} branch @param {number} depth */
function tableRow(branch, depth) {
  const { frame, bytes, own } = branch;
  const attributes = {
    type: "button",
    title: frame.full,
    "aria-expanded": isOpen(branch),
    style: `margin-left:${depth * TABLE_INDENT}px`,
  };
  const button = make("button", attributes, `${arrowOf(branch)} ${frame.name}`);
  button.onclick = () => {
    branch.open = !isOpen(branch);
    drawTable().get(branch).querySelector("button").focus();
  };
  return make(
    "tr",
    {},
    make("td", {}, bytes.toLocaleString("en")),
    make("td", {}, own.toLocaleString("en")),
    make("td", {}, shareText(bytes)),
    make("td", {}, button, make("span", { class: "place" }, frame.place)),
  );
}

/** @param {Map<Branch, Element>} rows @param {Branch} parent @param {number} depth */
function addRows(rows, parent, depth) {
  for (const branch of [...parent.children.values()].sort(tableOrder)) {
    rows.set(branch, tableRow(branch, depth));
    if (isOpen(branch)) addRows(rows, branch, depth + 1);
  }
}

/** Returns the row of each branch that is shown. */
function drawTable() {
  const rows = new Map();
  addRows(rows, view.root, 0);
  byId("rows").replaceChildren(...rows.values());
  return rows;
}

/** Sorts by a heading's column, or the other way if it is already sorted so. @param {HTMLElement} heading */
function sortBy(heading) {
  view.reversed = view.sort === heading.dataset.sort && !view.reversed;
  view.sort = heading.dataset.sort;
  const isAscending = view.sort === "name" ? !view.reversed : view.reversed;
  document.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.parentElement.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  drawTable();
}

// The page as a whole

/** @param {HtmlMoment} snapshot */
function show(snapshot) {
  view.snapshot = snapshot;
  view.root = growTree();
  view.zoom = view.root;
  byId("snapshot").selectedIndex = detailed.indexOf(snapshot);
  drawTimeline();
  drawFlame();
  drawTable();
}

function drawFixedParts() {
  const { heap, time } = view.snapshot;
  document.title = `${profile.command}: heap profile`;
  byId("command").textContent = profile.command;
  byId("headline").textContent = `Peak: ${sizeText(heap)} (${heap.toLocaleString("en")} B) at ${timeText(time)}`;
  for (const snapshot of detailed) {
    const mark = snapshot.peak ? " (peak)" : "";
    byId("snapshot").append(make("option", {}, `${sizeText(snapshot.heap)} at ${timeText(snapshot.time)}${mark}`));
  }
  const bandNames = [...holderLabels(), "other holders", "overhead and stacks"];
  for (const [band, name] of bandNames.entries()) {
    byId("legend").append(make("li", { title: name, style: `border-color:${bandColours[band]}` }, name));
  }
}

/** @param {MouseEvent} event */
function showClickedSnapshot(event) {
  const screenToPlot = byId("timeline").getScreenCTM().inverse();
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(screenToPlot);
  const time = ((point.x - PLOT.left) / (PLOT.right - PLOT.left)) * lastTime;
  show(nearest(time, detailed));
}

/** @param {KeyboardEvent} event */
function showNeighbouringSnapshot(event) {
  let index = detailed.indexOf(view.snapshot);
  if (event.key === "ArrowLeft") index -= 1;
  if (event.key === "ArrowRight") index += 1;
  show(detailed[index] ?? view.snapshot);
}

function toggleTheme() {
  const style = document.documentElement.style;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const present = style.colorScheme || preferred;
  style.colorScheme = present === "dark" ? "light" : "dark";
}

function listenToControls() {
  byId("snapshot").onchange = () => show(detailed[byId("snapshot").selectedIndex]);
  byId("invert").onchange = () => show(view.snapshot);
  byId("hide").onchange = () => show(view.snapshot);
  byId("search").oninput = drawFlame;
  byId("flame").onkeydown = (event) => {
    if (event.key === "Escape") zoomTo(view.root);
  };
  byId("timeline").onclick = showClickedSnapshot;
  byId("timeline").onkeydown = showNeighbouringSnapshot;
  byId("theme").onclick = toggleTheme;
  for (const heading of document.querySelectorAll("[data-sort]")) heading.onclick = () => sortBy(heading);
}

drawFixedParts();
listenToControls();
show(view.snapshot);
