// The flat table: one row for each function, file or package, with exact totals over all of its stacks.
// A search leaves only the stacks that match.

import { amountsOf, figureText } from "./amounts.js";
import { data, functions, titleOf } from "./data.js";
import { groupDetails } from "./details.js";
import { capitalised, exactText, shareText } from "./format.js";
import { colourOfFunction } from "./holders.js";
import { listedStacksOf, matchesOf } from "./search.js";
import { framesOf, holderFrameOf, placesText, stackFrames, stackStarts } from "./stacks.js";
import { rowList } from "./table.js";
import { cachedBy, goTo, groupingOf } from "./view.js";

/** @import { Grouping } from "./data.js" */
/** @import { Column, Row, Table } from "./table.js" */
/** @import { View } from "./view.js" */

/** Each group's figures as a holder, and its `total` over the stacks that it is in. @param {View} view */
function computeGroupSums(view) {
  const amounts = amountsOf(view);
  const { names, ofFrame, ofStack } = groupingOf(view);
  const now = new Float64Array(names.length);
  const before = new Float64Array(names.length);
  const total = new Float64Array(names.length);
  // Growth on one line may make up for shrinkage on another, and is still worth a row.
  const weight = new Float64Array(names.length);
  // A recursive function is in a stack many times, and counts once.
  const lastStack = new Int32Array(names.length).fill(-1);
  /** A frame has 1 if it is in a stack with a figure, and 2 if it is that stack's holder. */
  const frameRoles = new Uint8Array(data.frames.length);
  for (const stack of listedStacksOf(view)) {
    const charged = ofStack[stack];
    const figure = amounts.change[stack];
    const isPresent = figure !== 0;
    now[charged] += amounts.now[stack];
    before[charged] += amounts.before[stack];
    total[charged] += figure;
    weight[charged] += Math.abs(figure);
    lastStack[charged] = stack;
    if (isPresent) frameRoles[holderFrameOf(stack)] = 2;
    for (let at = stackStarts[stack]; at < stackStarts[stack + 1]; at++) {
      const frame = stackFrames[at];
      const group = ofFrame[frame];
      if (isPresent) frameRoles[frame] ||= 1;
      if (group < 0 || lastStack[group] === stack) continue;
      lastStack[group] = stack;
      total[group] += figure;
    }
  }
  return { now, before, own: now.map((figure, group) => figure - before[group]), total, weight, frameRoles };
}

const groupSumsOf = cachedBy(["measure", "at", "from", "by", "search", "holder"], computeGroupSums);

/** Each group's frames. @param {View} view */
function computeGroupFrames(view) {
  const { names, ofFrame } = groupingOf(view);
  const frames = names.map(() => /** @type {number[]} */ ([]));
  for (const [frame, group] of ofFrame.entries()) frames[group]?.push(frame);
  return frames;
}

const groupFramesOf = cachedBy(["by"], computeGroupFrames);

/** The groups that the search names, or null without a search. @param {View} view */
function matchedGroups(view) {
  const matches = matchesOf(view);
  if (matches === null) return null;
  const { ofFrame, ofStack } = groupingOf(view);
  const groups = new Set(ofFrame.filter((_, frame) => matches.frames[frame]));
  for (const stack of listedStacksOf(view)) {
    if (matches.holders[data.stacks.holders[stack]]) groups.add(ofStack[stack]);
  }
  return groups;
}

/** The rows in order. A search shows its matches, folded or not. @param {View} view */
function listedGroups(view) {
  const { names } = groupingOf(view);
  const sums = groupSumsOf(view);
  const groupFrames = groupFramesOf(view);
  const matched = matchedGroups(view);
  const groups = [...names.keys()].filter((group) => {
    if (sums.weight[group] === 0 && sums.total[group] === 0) return false;
    if (matched !== null) return matched.has(group);
    if (sums.weight[group] !== 0 || view.library === "shown") return true;
    return groupFrames[group].some((frame) => data.frames[frame].kind !== "library");
  });
  const column = /** @type {"own" | "total" | "now" | "before" | "name"} */ (view.sort.replace("-", ""));
  if (column === "name") {
    const { compare } = new Intl.Collator("en");
    groups.sort((one, other) => compare(names[one], names[other]));
  } else {
    const sizes = sums[column].map(Math.abs);
    const totals = sums.total.map(Math.abs);
    const { weight } = sums;
    groups.sort(
      (one, other) => sizes[other] - sizes[one] || weight[other] - weight[one] || totals[other] - totals[one],
    );
  }
  return view.sort.startsWith("-") ? groups.reverse() : groups;
}

/** The lines on which a function holds memory, or else those on which it calls a holder.
 * @param {number} title @param {View} view */
function linesOfFunction(title, view) {
  const { frameRoles } = groupSumsOf(view);
  const all = groupFramesOf(view)[title];
  const matched = all.filter((frame) => matchesOf(view)?.frames[frame]);
  const frames = matched.length > 0 ? matched : all;
  const bestRole = frames.reduce((best, frame) => Math.max(best, frameRoles[frame]), 0);
  return placesText(frames.filter((frame) => frameRoles[frame] === bestRole));
}

/** @param {number} stack @param {Grouping} grouping @param {number} group */
function passesThrough(stack, { ofStack, ofFrame }, group) {
  if (ofStack[stack] === group) return true;
  return framesOf(stack).some((frame) => ofFrame[frame] === group);
}

/** @param {number} group @param {View} view @returns {Row} */
function flatRow(group, view) {
  const amounts = amountsOf(view);
  const grouping = groupingOf(view);
  const { now, before, own, total } = groupSumsOf(view);
  const middle =
    amounts.comparedWith === null
      ? [shareText(own[group], amounts.total.now)]
      : [exactText(before[group], amounts.unit), exactText(now[group], amounts.unit)];
  const place = grouping === functions ? linesOfFunction(group, view) : "";
  return {
    id: `${grouping.id}:${group}`,
    name: grouping.names[group],
    fullName: titleOf(grouping, group),
    note: place === "" ? "" : `(${place})`,
    figures: [figureText(amounts, own[group]), ...middle, figureText(amounts, total[group])],
    bar: own[group] / (amounts.total.weight || 1),
    colour: grouping === functions ? (colourOfFunction(group) ?? "transparent") : undefined,
    mark: matchesOf(view) === null ? undefined : "match",
    details: () => {
      const stacks = listedStacksOf(view).filter((stack) => passesThrough(stack, grouping, group));
      return groupDetails(group, stacks, view);
    },
  };
}

/** A second click reverses the order. @param {View} view @param {string} id @param {Column} column @returns {Column} */
function sortableColumn(view, id, column) {
  const sort = () => goTo({ sort: view.sort === id ? `-${id}` : id });
  if (view.sort.replace("-", "") !== id) return { ...column, sort };
  const isAscending = (id === "name") === (view.sort === id);
  return { ...column, sort, order: isAscending ? "ascending" : "descending" };
}

/** @param {Table} table @param {View} view */
export function drawFlatTable(table, view) {
  const isComparison = amountsOf(view).comparedWith !== null;
  const middle = isComparison
    ? [sortableColumn(view, "before", { title: "Before" }), sortableColumn(view, "now", { title: "After" })]
    : [{ title: "Share" }];
  const ownHelp = "What is charged to it, as in the summary. That includes the library code that it calls.";
  const columns = [
    sortableColumn(view, "name", { title: capitalised(view.by) }),
    sortableColumn(view, "own", { title: isComparison ? "Change" : "As holder", help: ownHelp }),
    ...middle,
    sortableColumn(view, "total", { title: "With callees", help: "Every call stack that passes through it" }),
  ];
  table.show(
    columns,
    rowList(listedGroups(view), (group) => flatRow(group, view)),
  );
}
