// The figure that the view gives each stack: what it holds or allocated, or how much that changed.

import { BASELINE_PREFIX, data, findMeasure, findMoment, forEachFigure, peak, stackCount } from "./data.js";
import { briefText, exactText, shareText, signedText } from "./format.js";
import { framesOf } from "./stacks.js";
import { cachedBy, groupingOf } from "./view.js";

/** @import { Figures, Grouping, Unit } from "./data.js" */
/** @import { View } from "./view.js" */

/**
 * @typedef {object} Amounts
 * @property {string} title
 * @property {string} when
 * @property {string | null} comparedWith
 * @property {Unit} unit
 * @property {Float64Array} now
 * @property {Float64Array} before These are zero unless there is a comparison.
 * @property {Float64Array} change
 * @property {number[]} stacks Those that have a figure on either side.
 * @property {Sum} total
 */

/** @typedef {{now: number, before: number, weight: number}} Sum Growth and shrinkage both add to the weight. */

/** @param {Figures | null | undefined} figures @param {(stack: number) => number | undefined} standInOf */
function spread(figures, standInOf) {
  const amounts = new Float64Array(stackCount);
  forEachFigure(figures, (stack, amount) => {
    amounts[standInOf(stack) ?? stack] += amount;
  });
  return amounts;
}

/** A twin stands for a stack only if that moves no bytes between the groups on show, as a renamed program's would
 * between packages. @param {number} stack @param {Grouping} grouping */
function twinOf(stack, { ofStack, ofFrame }) {
  const twin = data.stacks.twins[stack];
  if (twin === undefined || ofStack[twin] !== ofStack[stack]) return undefined;
  const twinFrames = framesOf(twin);
  return framesOf(stack).every((frame, at) => ofFrame[frame] === ofFrame[twinFrames[at]]) ? twin : undefined;
}

/** @param {View} view */
function chosenSides(view) {
  const measure = findMeasure(data.run, view.measure);
  if (measure) {
    const old = view.from === "" ? undefined : findMeasure(data.baseline, view.measure);
    return { ...measure, oldFigures: old?.figures, comparedWith: old ? "the baseline" : null };
  }
  const moment = findMoment(view.at) ?? peak;
  const old = findMoment(view.from);
  const whose = view.from.startsWith(BASELINE_PREFIX) ? " of the baseline" : "";
  return {
    title: "Bytes held",
    when: `at ${moment.phrase}`,
    unit: /** @type {Unit} */ ("bytes"),
    figures: moment.figures,
    oldFigures: old?.figures,
    comparedWith: old ? old.phrase + whose : null,
  };
}

/** @param {View} view @returns {Amounts} */
export function computeAmounts(view) {
  const { title, when, unit, figures, oldFigures, comparedWith } = chosenSides(view);
  const isAcrossRuns = view.from.startsWith(BASELINE_PREFIX);
  const grouping = groupingOf(view);
  const now = spread(figures, (stack) => (isAcrossRuns ? data.stacks.moved[stack] : stack));
  const before = spread(oldFigures, (stack) => twinOf(stack, grouping));
  const stacks = [];
  for (let stack = 0; stack < stackCount; stack++) {
    if (now[stack] > 0 || before[stack] > 0) stacks.push(stack);
  }
  const change = now.map((amount, stack) => amount - before[stack]);
  const total = sumOf({ now, before, change }, stacks);
  return { title, when, comparedWith, unit, now, before, change, stacks, total };
}

export const amountsOf = cachedBy(["measure", "at", "from", "by"], computeAmounts);

/** @param {Pick<Amounts, "now" | "before" | "change">} amounts @param {number[]} stacks @returns {Sum} */
export function sumOf({ now, before, change }, stacks) {
  const sum = { now: 0, before: 0, weight: 0 };
  for (const stack of stacks) {
    sum.now += now[stack];
    sum.before += before[stack];
    sum.weight += Math.abs(change[stack]);
  }
  return sum;
}

/**
 * A figure, which has a sign in a comparison.
 * @param {Amounts} amounts @param {number} figure @param {(amount: number, unit: Unit) => string} [write]
 */
export function figureText(amounts, figure, write = exactText) {
  return amounts.comparedWith === null
    ? write(figure, amounts.unit)
    : signedText(figure, amounts.unit, write);
}

/** A sum in full: with its share, or with both sides of the comparison. @param {Amounts} amounts @param {Sum} sum */
export function sumText(amounts, { now, before }) {
  const figure = figureText(amounts, now - before);
  if (amounts.comparedWith === null) return `${figure}, ${shareText(now, amounts.total.now)}`;
  return `${figure}, from ${briefText(before, amounts.unit)} to ${briefText(now, amounts.unit)}`;
}
