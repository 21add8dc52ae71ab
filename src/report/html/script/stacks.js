// The call stacks: all of their frames, and the steps of each that the view shows. They are kept in flat
// arrays, since a profile may have millions of frames.

import { data, functions, stackCount } from "./data.js";
import { cachedBy, groupingOf } from "./view.js";

/** @import { Grouping } from "./data.js" */
/** @import { View } from "./view.js" */

/**
 * @typedef {object} Paths A step is one cell of the flame graph, and stands for a span of `stackFrames`: its
 *   own frames and those that are folded into it.
 * @property {Int32Array} starts Where each stack's steps start, and then where the last stack's end.
 * @property {Int32Array} groups
 * @property {Int32Array} spanStarts
 * @property {Int32Array} spanEnds
 */

/** A place lists at most this many lines. */
const MOST_LINES = 4;

function unpackStacks() {
  const { callers, frames: callFrames } = data.calls;
  const depths = new Int32Array(callers.length);
  for (let call = 0; call < callers.length; call++) depths[call] = (depths[callers[call]] ?? 0) + 1;
  const starts = new Int32Array(stackCount + 1);
  for (let stack = 0; stack < stackCount; stack++) {
    starts[stack + 1] = starts[stack] + (depths[data.stacks.calls[stack]] ?? 0);
  }
  const frames = new Int32Array(starts[stackCount]);
  for (let stack = 0; stack < stackCount; stack++) {
    let position = starts[stack + 1];
    for (let call = data.stacks.calls[stack]; call >= 0; call = callers[call]) {
      position -= 1;
      frames[position] = callFrames[call];
    }
  }
  return { starts, frames };
}

/** Every stack's frames, outermost first, and where each stack's start. */
export const { starts: stackStarts, frames: stackFrames } = unpackStacks();

const isLibraryFrame = Uint8Array.from(data.frames, (frame) => Number(frame.kind === "library"));

/** @param {number} stack */
export function holderFrameOf(stack) {
  return data.holders[data.stacks.holders[stack]].frame;
}

/** @param {number} stack */
export function framesOf(stack) {
  return stackFrames.subarray(stackStarts[stack], stackStarts[stack + 1]);
}

/** Whether a frame only repeats the step before it. A named function's recursion is worth showing.
 * @param {Grouping} grouping @param {number} frame */
function mergesWithItsLike(grouping, frame) {
  return grouping !== functions || data.frames[frame].kind === "unnamed";
}

/** Appends a stack's steps, outermost first, and returns where they end.
 * @param {Paths} paths @param {number} stack @param {Grouping} grouping @param {View} view */
function appendSteps({ starts, groups, spanStarts, spanEnds }, stack, grouping, view) {
  const isFolded = view.library === "folded";
  const charged = grouping.ofStack[stack];
  const firstStep = starts[stack];
  const start = stackStarts[stack];
  const end = stackStarts[stack + 1];
  let holderPosition = end - 1;
  while (holderPosition >= start && grouping.ofFrame[stackFrames[holderPosition]] !== charged)
    holderPosition--;
  const hasHolder = holderPosition >= start;

  // Folding keeps the library function that the holder called, which says what kind of memory it is.
  const endsAtHolder = isFolded && hasHolder && view.first === "holders";
  const calleePosition = hasHolder && grouping === functions ? holderPosition + 1 : -1;
  let step = firstStep;
  for (let position = start; position < (endsAtHolder ? holderPosition + 1 : end); position++) {
    const frame = stackFrames[position];
    const group = grouping.ofFrame[frame];
    const isKept = !isFolded || !isLibraryFrame[frame] || group === charged || position === calleePosition;
    const repeats = step > firstStep && groups[step - 1] === group && mergesWithItsLike(grouping, frame);
    if (group < 0 || !isKept || repeats) continue;
    groups[step] = group;
    spanStarts[step] = position;
    step += 1;
  }
  // Some holders, such as "the static initialisers of libLLVM", are none of their stack's frames.
  if (!hasHolder) {
    groups[step] = charged;
    spanStarts[step] = end;
    step += 1;
  }
  spanStarts[firstStep] = start;
  for (let each = firstStep; each < step; each++)
    spanEnds[each] = each + 1 < step ? spanStarts[each + 1] : end;
  return step;
}

/** @param {View} view @returns {Paths} */
function computePaths(view) {
  const grouping = groupingOf(view);
  const mostSteps = stackFrames.length + stackCount;
  const paths = {
    starts: new Int32Array(stackCount + 1),
    groups: new Int32Array(mostSteps),
    spanStarts: new Int32Array(mostSteps),
    spanEnds: new Int32Array(mostSteps),
  };
  for (let stack = 0; stack < stackCount; stack++) {
    paths.starts[stack + 1] = appendSteps(paths, stack, grouping, view);
  }
  return paths;
}

export const pathsOf = cachedBy(["by", "library", "first"], computePaths);

/** Where some frames of one function are, as in "catalog.cpp:14, 22". @param {Iterable<number>} frames */
export function placesText(frames) {
  const placed = [...frames].map((frame) => data.frames[frame]).filter((frame) => frame.place !== "");
  if (placed.length === 0) return "";
  const [first] = placed;
  const inFirstFile = placed.filter((frame) => frame.place === first.place && frame.line !== null);
  if (inFirstFile.length === 0) return first.place;
  inFirstFile.sort((one, other) => Number(one.line) - Number(other.line));
  const lines = [...new Set(inFirstFile.map(({ line, remark }) => `${line}${remark ?? ""}`))];
  const separator = inFirstFile.some(({ remark }) => remark) ? "; " : ", ";
  const text = `${first.place}:${lines.slice(0, MOST_LINES).join(separator)}`;
  return lines.length > MOST_LINES || placed.length > inFirstFile.length ? `${text}, …` : text;
}
