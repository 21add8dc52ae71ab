// What the page says of one frame or row: its whole name, what it holds on each line, and its largest call
// chains, which can be copied.

import { amountsOf, figureText, sumOf, sumText } from "./amounts.js";
import { findHolders } from "./chosen_holder.js";
import { data, functions, placeOf, titleOf, withPlace } from "./data.js";
import { make, makeButton } from "./dom.js";
import { exactText } from "./format.js";
import { listedStacksOf } from "./search.js";
import { framesOf, holderFrameOf } from "./stacks.js";
import { groupingOf } from "./view.js";

/** @import { Amounts } from "./amounts.js" */
/** @import { View } from "./view.js" */

const HOLDERS_DETAILED = 6;
const CHAINS_DETAILED = 3;

/** @param {number} frame @param {string[]} names */
function frameText(frame, names) {
  return withPlace(names[functions.ofFrame[frame]], placeOf(data.frames[frame]));
}

/** The lines of a chain, innermost first, with each run of library frames as one if they are folded.
 * @param {number} stack @param {View} view */
function chainItems(stack, view) {
  /** @type {{text: string, isLibrary: boolean, count: number}[]} */
  const items = [];
  for (const frame of [...framesOf(stack)].reverse()) {
    const isLibrary = data.frames[frame].kind === "library" && frame !== holderFrameOf(stack);
    const previous = items.at(-1);
    if (isLibrary && previous?.isLibrary && view.library === "folded") {
      previous.count += 1;
      previous.text = `${previous.count} library frames`;
    } else {
      items.push({ text: frameText(frame, functions.names), isLibrary, count: 1 });
    }
  }
  return items.map(({ text, isLibrary }) => make("li", { class: isLibrary ? "faint" : undefined }, text));
}

/** It copies every frame, folded or not, with whole names. @param {number} stack @param {HTMLElement} list */
function copyButton(stack, list) {
  const button = makeButton({ class: "copy" }, copy, "Copy call chain");
  async function copy() {
    const lines = [...framesOf(stack)].reverse().map((frame) => frameText(frame, functions.fullNames));
    try {
      await navigator.clipboard.writeText(`${lines.join("\n")}\n`);
      button.textContent = "Copied";
    } catch {
      // Browsers give no clipboard to a page that came over plain HTTP.
      list.replaceChildren(...lines.map((line) => make("li", {}, line)));
      getSelection()?.selectAllChildren(list);
      button.textContent = "Selected: press Ctrl+C";
    }
  }
  return button;
}

/** The items with the greatest sizes, without sorting them all.
 * @param {Iterable<number>} items @param {number} most @param {(item: number) => number} sizeOf */
function largestOf(items, most, sizeOf) {
  /** @type {number[]} */
  const largest = [];
  for (const item of items) {
    const least = largest.length < most ? 0 : sizeOf(largest[most - 1]);
    if (sizeOf(item) <= least) continue;
    largest.push(item);
    largest.sort((one, other) => sizeOf(other) - sizeOf(one)).splice(most);
  }
  return largest;
}

/** @param {number[]} stacks @param {Amounts} amounts */
function holderList(stacks, amounts) {
  /** @type {Map<number, number>} */
  const sums = new Map();
  for (const stack of stacks) {
    const holder = data.stacks.holders[stack];
    sums.set(holder, (sums.get(holder) ?? 0) + amounts.change[stack]);
  }
  const rows = largestOf(sums.keys(), HOLDERS_DETAILED, (holder) => Math.abs(sums.get(holder) ?? 0)).map(
    (holder) =>
      make(
        "tr",
        {},
        make("td", { class: "figure" }, figureText(amounts, sums.get(holder) ?? 0)),
        make("td", { class: "name" }, data.holders[holder].label),
      ),
  );
  return make(
    "div",
    {},
    make("h4", {}, "Largest holders, by line"),
    make("table", { class: "legend" }, ...rows),
  );
}

/** Chains of one holder would read alike, so each also names the library code in which it ends.
 * @param {number} stack @param {number[]} shown */
function chainLabel(stack, shown) {
  const holder = data.stacks.holders[stack];
  const { label } = data.holders[holder];
  const innermost = framesOf(stack).at(-1);
  const isAlone = shown.every((other) => other === stack || data.stacks.holders[other] !== holder);
  if (isAlone || innermost === undefined || innermost === holderFrameOf(stack)) return label;
  return `${label}, in ${frameText(innermost, functions.names)}`;
}

/** @param {string} heading @param {number[]} stacks @param {View} view @param {boolean} startsOpen */
function chainList(heading, stacks, view, startsOpen) {
  if (stacks.length === 0) return [];
  const amounts = amountsOf(view);
  const largest = largestOf(stacks, CHAINS_DETAILED, (stack) => Math.abs(amounts.change[stack]));
  const chains = largest.map((stack, rank) => {
    const list = make("ol", { class: "chain" }, ...chainItems(stack, view));
    const label = `${figureText(amounts, amounts.change[stack])} ${chainLabel(stack, largest)}`;
    return make(
      "details",
      { open: startsOpen && rank === 0 ? "" : undefined },
      make("summary", {}, label),
      list,
      copyButton(stack, list),
    );
  });
  const ofAll =
    stacks.length > largest.length ? ` (the largest of ${exactText(stacks.length, "count")})` : "";
  return [make("h4", {}, `${heading}${ofAll}, innermost frame first`), ...chains];
}

/** Its own chains come first, since those of the holders that it calls may be far larger.
 * @param {string} name @param {number[]} stacks @param {(stack: number) => boolean} isOwn @param {View} view */
function makeDetails(name, stacks, isOwn, view) {
  const amounts = amountsOf(view);
  const changed = stacks.filter((stack) => amounts.change[stack] !== 0);
  const own = changed.filter(isOwn);
  const others = changed.filter((stack) => !isOwn(stack));
  const chains = [
    ...chainList("Its own call chains", own, view, true),
    ...chainList("Call chains that only pass through it", others, view, own.length === 0),
  ];
  const sum = sumText(amounts, sumOf(amounts, stacks));
  return make(
    "div",
    { class: "details" },
    make("h3", {}, name),
    make(
      "p",
      { class: "faint" },
      stacks.every(isOwn) ? `As holder: ${sum}` : `With all that it calls: ${sum}`,
    ),
    make("div", { class: "columns" }, holderList(stacks, amounts), make("div", {}, ...chains)),
  );
}

/** @param {number} group @param {number[]} stacks They pass through it. @param {View} view */
export function groupDetails(group, stacks, view) {
  const grouping = groupingOf(view);
  return makeDetails(titleOf(grouping, group), stacks, (stack) => grouping.ofStack[stack] === group, view);
}

/** The details of the holder that the reader has clicked, if it has any stacks in this view. @param {View} view */
export function holderDetails(view) {
  const stacks = view.holder === "" ? [] : listedStacksOf(view);
  return stacks.length === 0 ? [] : [makeDetails(findHolders(view.holder).label, stacks, () => true, view)];
}
