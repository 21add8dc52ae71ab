/**
 * @typedef {{name: string, full: string, place: string, library: boolean}} Frame
 * @typedef {[number, number, number[]]} Stack Bytes, the holder, and the frames from the innermost outwards.
 * @typedef {{time: number, heap: number, total: number, peak: boolean, stacks: Stack[] | null}} Snapshot
 * @typedef {{frame: Frame, bytes: number, own: number, children: Map<string, Branch>, parent?: Branch, open?: boolean}} Branch
 */

/** @param {string} id */
const byId = (id) => document.getElementById(id);
/** @type {{command: string, unit: string, functions: Frame[], snapshots: Snapshot[]}} */
const profile = JSON.parse(byId("data").textContent);
const detailed = profile.snapshots.filter((snapshot) => snapshot.stacks);
const PALETTE = ["#6ea8fe", "#f7a65a", "#63cf9b", "#ef8a9a", "#b79cf5", "#e8cf5e", "#5fcad8"];
const [OTHER, OVERHEAD, ROW_HEIGHT] = ["#aab4c5", "#8892a455", 22];
const PLOT = { left: 76, right: 880, top: 22, bottom: 214 };
const view = { snapshot: detailed.find((snapshot) => snapshot.peak), root: null, zoom: null, sort: "bytes", reversed: false };

/** Guest text only ever enters the page as a text node or an attribute's value.
 * @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function make(tag, attributes, ...children) {
  const isSvg = ["polygon", "line", "text", "circle"].includes(tag);
  const element = isSvg ? document.createElementNS(byId("timeline").namespaceURI, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  const power = Math.min(Math.floor(Math.log(Math.max(value, 1)) / Math.log(step)), units.length - 1);
  return `${Number((value / step ** power).toFixed(power ? 2 : 0))} ${units[power]}`;
}
/** @param {number} bytes */
const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
/** @param {number} time */
const moment = (time) =>
  ({ B: size(time), ms: scaled(time, 1000, ["ms", "s"]) })[profile.unit] ?? scaled(time, 1000, ["instr.", "k instr.", "M instr.", "G instr."]);
/** @param {number} bytes */
const share = (bytes) => `${((100 * bytes) / (view.root.bytes || 1)).toFixed(1)}%`;

/** Bytes by holder's name. @param {Snapshot} snapshot */
function holdersOf(snapshot) {
  const holders = new Map();
  for (const [bytes, holder] of snapshot.stacks) {
    const name = profile.functions[holder].name;
    holders.set(name, (holders.get(name) ?? 0) + bytes);
  }
  return holders;
}
const holders = new Map(detailed.map((snapshot) => [snapshot, holdersOf(snapshot)]));
const ranked = [...holders.values()].flatMap((map) => [...map]).sort((first, second) => second[1] - first[1]);
const topHolders = [...new Set(ranked.map(([name]) => name))].slice(0, PALETTE.length);

const lastTime = profile.snapshots.at(-1).time || 1;
const highest = profile.snapshots.reduce((most, snapshot) => Math.max(most, snapshot.total), 1);
/** @param {number} time */
const xOf = (time) => PLOT.left + ((PLOT.right - PLOT.left) * time) / lastTime;
/** @param {number} bytes */
const yOf = (bytes) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * bytes) / highest;
/** @param {number} time @param {Snapshot[]} among */
const nearest = (time, among = detailed) =>
  among.reduce((best, next) => (Math.abs(next.time - time) < Math.abs(best.time - time) ? next : best));

/** The top of each band, from the bottom one up. @param {Snapshot} snapshot */
function bandsOf(snapshot) {
  const model = snapshot.stacks ? snapshot : nearest(snapshot.time, detailed.filter((other) => other.heap || other.peak));
  let sum = 0;
  const tops = topHolders.map((name) => {
    sum += holders.get(model).get(name) ?? 0;
    return (snapshot.heap * sum) / (model.heap || 1);
  });
  return [...tops, snapshot.heap, snapshot.total];
}
const bands = profile.snapshots.map(bandsOf);
const colours = [...topHolders.map((_, index) => PALETTE[index]), OTHER, OVERHEAD];

function drawTimeline() {
  const grid = [0, 0.25, 0.5, 0.75, 1].flatMap((part) => [
    make("line", { x1: PLOT.left, x2: PLOT.right, y1: yOf(part * highest), y2: yOf(part * highest) }),
    make("text", { x: PLOT.left - 6, y: yOf(part * highest) + 4, "text-anchor": "end" }, size(part * highest)),
    make("text", { x: xOf(part * lastTime), y: 234, "text-anchor": part === 1 ? "end" : "middle" }, moment(part * lastTime)),
  ]);
  const areas = colours.map((fill, band) => {
    /** @param {number} level */
    const edge = (level) => profile.snapshots.map(({ time }, index) => `${xOf(time)},${yOf(bands[index][level] ?? 0)}`);
    return make("polygon", { fill, points: [...edge(band), ...edge(band - 1).reverse()].join(" ") });
  });
  const dots = detailed.flatMap((snapshot) => {
    const [x, y] = [xOf(snapshot.time), yOf(snapshot.total)];
    const marks = [make("circle", { cx: x, cy: y, r: 3.5, class: snapshot === view.snapshot ? "chosen" : "" })];
    if (snapshot === view.snapshot) marks.push(make("line", { x1: x, x2: x, y1: y, y2: PLOT.bottom, class: "chosen" }));
    if (snapshot.peak) marks.push(make("text", { x, y: y - 9, class: "peak", "text-anchor": "middle" }, "peak"));
    return marks;
  });
  byId("timeline").replaceChildren(...grid, ...areas, ...dots);
}

/** @param {Frame} frame @param {Branch} [parent] @returns {Branch} */
const branch = (frame, parent) => ({ frame, parent, bytes: 0, own: 0, children: new Map() });

/** Merges the chosen snapshot's stacks by function. */
function growTree() {
  const root = branch({ name: "all", full: "all", place: "", library: true });
  for (const [bytes, holder, ids] of view.snapshot.stacks) {
    let frames = ids.map((id) => profile.functions[id]).filter((frame) => !(byId("hide").checked && frame.library));
    if (!frames.length) frames = [profile.functions[holder]];
    let node = root;
    for (const frame of byId("invert").checked ? frames : frames.reverse()) {
      node.bytes += bytes;
      if (!node.children.has(frame.full)) node.children.set(frame.full, branch(frame, node));
      node = node.children.get(frame.full);
      // No one line stands for calls from several.
      if (node.frame.place !== frame.place) node.frame = { ...frame, place: frame.place.replace(/:\d+$/, "") };
    }
    node.bytes += bytes;
    node.own += bytes;
  }
  return root;
}

/** @param {Branch} node */
const isMatch = ({ frame }) => `${frame.full} ${frame.place}`.toLowerCase().includes(byId("search").value.toLowerCase());
/** @param {Branch} node @returns {number} */
const matchedBytes = (node) => (node.parent && isMatch(node) ? node.bytes : [...node.children.values()].reduce((sum, child) => sum + matchedBytes(child), 0));
/** @param {Frame} frame */
function colourOf({ name, library }) {
  if (topHolders.includes(name)) return PALETTE[topHolders.indexOf(name)];
  return library ? "#c9d1de" : `hsl(${18 + ([...name].reduce((sum, c) => sum + c.charCodeAt(0), 0) % 30)} 75% 84%)`;
}

function drawFlame() {
  const cells = [];
  let rows = 0;
  /** @param {Branch} node @param {number} row @param {number} left @param {number} width */
  const addCell = (node, row, left, width) => {
    const style = `top:${row * ROW_HEIGHT}px;left:${left}%;width:${width}%;background:${colourOf(node.frame)}`;
    const title = `${node.frame.full} ${node.frame.place}\n${size(node.bytes)}, ${share(node.bytes)}`;
    const cell = make("button", { type: "button", style, title, class: isMatch(node) ? "" : "dimmed" }, `${node.frame.name}  ${size(node.bytes)}`);
    cell.onclick = () => zoomTo(node);
    cells.push(cell);
    rows = Math.max(rows, row + 1);
  };
  /** @param {Branch} node @param {number} row @param {number} left @param {number} width */
  const addSubtree = (node, row, left, width) => {
    addCell(node, row, left, width);
    let start = left;
    for (const child of [...node.children.values()].sort((first, second) => second.bytes - first.bytes)) {
      const part = (width * child.bytes) / node.bytes;
      if (part > 0.2) addSubtree(child, row + 1, start, part);
      start += part;
    }
  };
  const above = [];
  for (let node = view.zoom.parent; node; node = node.parent) above.unshift(node);
  for (const [row, node] of above.entries()) addCell(node, row, 0, 100);
  addSubtree(view.zoom, above.length, 0, 100);
  byId("flame").replaceChildren(...cells);
  byId("flame").style.height = `${rows * ROW_HEIGHT}px`;
  byId("matches").textContent = byId("search").value ? `Matches hold ${size(matchedBytes(view.root))}, ${share(matchedBytes(view.root))}` : "";
  return cells[above.length];
}

/** @param {Branch} node */
function zoomTo(node) {
  view.zoom = node;
  drawFlame().focus({ preventScroll: true });
}

/** @param {Branch} [focused] */
function drawTable(focused) {
  const rows = [];
  /** @param {Branch} first @param {Branch} second */
  const order = (first, second) =>
    (view.reversed ? -1 : 1) * (view.sort === "name" ? first.frame.name.localeCompare(second.frame.name) : second[view.sort] - first[view.sort]);
  let focus = null;
  /** @param {Branch} parent @param {number} depth */
  const addRows = (parent, depth) => {
    for (const node of [...parent.children.values()].sort(order)) {
      const isOpen = node.open ?? node.bytes > view.root.bytes / 5;
      const arrow = node.children.size ? (isOpen ? "▾" : "▸") : "·";
      const button = make("button", { type: "button", title: node.frame.full, "aria-expanded": isOpen, style: `margin-left:${depth * 12}px` }, `${arrow} ${node.frame.name}`);
      button.onclick = () => {
        node.open = !isOpen;
        drawTable(node);
      };
      if (node === focused) focus = button;
      const figures = [node.bytes.toLocaleString("en"), node.own.toLocaleString("en"), share(node.bytes)];
      rows.push(make("tr", {}, ...figures.map((text) => make("td", {}, text)), make("td", {}, button, make("span", { class: "place" }, node.frame.place))));
      if (isOpen) addRows(node, depth + 1);
    }
  };
  addRows(view.root, 0);
  byId("rows").replaceChildren(...rows);
  focus?.focus();
}

/** @param {Snapshot} [snapshot] */
function show(snapshot = view.snapshot) {
  view.snapshot = snapshot;
  view.root = growTree();
  view.zoom = view.root;
  byId("snapshot").selectedIndex = detailed.indexOf(snapshot);
  drawTimeline();
  drawFlame();
  drawTable();
}

document.title = `${profile.command}: heap profile`;
byId("command").textContent = profile.command;
byId("headline").textContent = `Peak: ${size(view.snapshot.heap)} (${view.snapshot.heap.toLocaleString("en")} B) at ${moment(view.snapshot.time)}`;
byId("snapshot").append(...detailed.map(({ time, heap, peak }) => make("option", {}, `${size(heap)} at ${moment(time)}${peak ? " (peak)" : ""}`)));
byId("legend").append(...[...topHolders, "other holders", "overhead and stacks"].map((name, band) => make("li", { title: name, style: `border-color:${colours[band]}` }, name)));

byId("snapshot").onchange = () => show(detailed[byId("snapshot").selectedIndex]);
byId("invert").onchange = () => show();
byId("hide").onchange = () => show();
byId("search").oninput = drawFlame;
byId("flame").onkeydown = (event) => {
  if (event.key === "Escape") zoomTo(view.root);
};
byId("timeline").onclick = (event) => {
  const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(byId("timeline").getScreenCTM().inverse());
  show(nearest(((x - PLOT.left) / (PLOT.right - PLOT.left)) * lastTime));
};
byId("timeline").onkeydown = (event) => show(detailed[detailed.indexOf(view.snapshot) + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0)]);
byId("theme").onclick = () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
};
for (const button of document.querySelectorAll("[data-sort]")) {
  button.onclick = () => {
    view.reversed = view.sort === button.dataset.sort && !view.reversed;
    view.sort = button.dataset.sort;
    document.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    button.parentElement.setAttribute("aria-sort", view.reversed === (view.sort === "name") ? "descending" : "ascending");
    drawTable();
  };
}
show();
