// The call tree that the flame graph and the tree table show. A branch finds its children only when it is
// asked for them, so the work follows what is on the screen and no stack has to be left out.

import { amountsOf, sumOf } from "./amounts.js";
import { data, functions, titleOf } from "./data.js";
import { listedStacksOf } from "./search.js";
import { holderFrameOf, pathsOf, placesText, stackFrames } from "./stacks.js";
import { cachedBy, groupingOf } from "./view.js";
import { findByZoomKey, zoomKeyOf } from "./zoom_keys.js";

/** @import { Amounts } from "./amounts.js" */
/** @import { Grouping } from "./data.js" */
/** @import { Matches } from "./search.js" */
/** @import { Paths } from "./stacks.js" */
/** @import { View } from "./view.js" */

/** @typedef {{amounts: Amounts, paths: Paths, grouping: Grouping, isInverted: boolean}} TreeSource */
/** @typedef {"match" | "folded-match" | ""} Mark */

/** The stacks that start with the same steps. */
export class Branch {
  /** @type {Branch[] | undefined} */
  #children;
  /** @type {number[] | undefined} */
  #frames;
  /** @type {string | undefined} */
  #key;

  /** @param {TreeSource} source @param {Branch | null} parent @param {number} group @param {number[]} stacks */
  constructor(source, parent, group, stacks) {
    this.source = source;
    this.parent = parent;
    this.group = group;
    this.stacks = stacks;
    /** The root has depth 0. @type {number} */
    this.depth = parent === null ? 0 : parent.depth + 1;
    this.sum = sumOf(source.amounts, stacks);
  }

  get name() {
    return this.source.grouping.names[this.group] ?? "All";
  }

  /** Its name, with its file if other functions have that name. */
  get title() {
    const { grouping } = this.source;
    return this.depth === 0 ? "All" : titleOf(grouping, this.group, grouping.names);
  }

  get fullName() {
    return this.source.grouping.fullNames[this.group] ?? "All";
  }

  get fullTitle() {
    return this.depth === 0 ? "All" : titleOf(this.source.grouping, this.group);
  }

  get key() {
    this.#key ??= zoomKeyOf(this.source.grouping, this.group);
    return this.#key;
  }

  /** The branches from the root to this one. */
  get lineage() {
    const branches = [];
    for (let branch = /** @type {Branch | null} */ (this); branch; branch = branch.parent)
      branches.push(branch);
    return branches.reverse();
  }

  /** What the view's `zoom` calls it. */
  get id() {
    const keys = this.lineage.slice(1).map((branch) => branch.key);
    return keys.join(".");
  }

  /** A stack's step at a depth, or -1 if it is shorter. @param {number} stack @param {number} depth */
  #stepAt(stack, depth) {
    const { starts } = this.source.paths;
    if (depth === 0 || depth > starts[stack + 1] - starts[stack]) return -1;
    return this.source.isInverted ? starts[stack + 1] - depth : starts[stack] + depth - 1;
  }

  /** The largest comes first. In a comparison, those in which nothing changed are left out. */
  get children() {
    if (this.#children) return this.#children;
    /** @type {Map<number, number[]>} */
    const stacksByGroup = new Map();
    for (const stack of this.stacks) {
      const step = this.#stepAt(stack, this.depth + 1);
      if (step < 0) continue;
      const group = this.source.paths.groups[step];
      const stacks = stacksByGroup.get(group);
      if (stacks) stacks.push(stack);
      else stacksByGroup.set(group, [stack]);
    }
    const children = [...stacksByGroup].map(
      ([group, stacks]) => new Branch(this.source, this, group, stacks),
    );
    this.#children = children.filter((child) => child.sum.weight > 0);
    return this.#children.sort((one, other) => other.sum.weight - one.sum.weight || one.group - other.group);
  }

  /** The frames that were merged into it. In a comparison, only those count in which something changed. */
  get frames() {
    if (this.#frames) return this.#frames;
    const { paths, grouping, amounts } = this.source;
    const frames = new Set();
    for (const stack of this.depth === 0 ? [] : this.stacks) {
      if (amounts.change[stack] === 0) continue;
      const step = this.#stepAt(stack, this.depth);
      for (let at = paths.spanStarts[step]; at < paths.spanEnds[step]; at++) {
        if (grouping.ofFrame[stackFrames[at]] === this.group) frames.add(stackFrames[at]);
      }
    }
    this.#frames = [...frames];
    return this.#frames;
  }

  get place() {
    return this.source.grouping === functions ? placesText(this.frames) : "";
  }

  get kind() {
    return this.frames.length === 0 ? "library" : data.frames[this.frames[0]].kind;
  }

  /** @param {Matches | null} matches @returns {Mark} */
  markFor(matches) {
    if (matches === null || this.depth === 0) return "";
    const { paths, grouping } = this.source;
    let hasFoldedMatch = false;
    for (const stack of this.stacks) {
      if (!matches.stacks[stack]) continue;
      const step = this.#stepAt(stack, this.depth);
      const holder = matches.holders[data.stacks.holders[stack]] ? holderFrameOf(stack) : -1;
      const isStandIn = paths.spanStarts[step] === paths.spanEnds[step];
      if (holder >= 0 && isStandIn) return "match";
      for (let at = paths.spanStarts[step]; at < paths.spanEnds[step]; at++) {
        const frame = stackFrames[at];
        if (!matches.frames[frame] && frame !== holder) continue;
        if (grouping.ofFrame[frame] === this.group) return "match";
        hasFoldedMatch = true;
      }
    }
    return hasFoldedMatch ? "folded-match" : "";
  }
}

/** @param {View} view @param {number[]} stacks */
function makeRoot(view, stacks) {
  const source = {
    amounts: amountsOf(view),
    paths: pathsOf(view),
    grouping: groupingOf(view),
    isInverted: view.first === "holders",
  };
  return new Branch(source, null, -1, stacks);
}

/** @type {(keyof View)[]} */
const TREE_FIELDS = ["measure", "at", "from", "by", "library", "first"];

const rootOf = cachedBy(TREE_FIELDS, (view) => makeRoot(view, amountsOf(view).stacks));

/** The tree of the stacks that match the search. */
export const listedRootOf = cachedBy([...TREE_FIELDS, "search", "holder"], (view) =>
  makeRoot(view, listedStacksOf(view)),
);

/** @param {View} view */
function findZoomedBranch(view) {
  /** @type {Branch | undefined} */
  let branch = rootOf(view);
  for (const key of view.zoom === "" ? [] : view.zoom.split("."))
    branch = findByZoomKey(branch?.children ?? [], key);
  return branch;
}

/** @param {View} view */
export function isZoomFound(view) {
  return findZoomedBranch(view) !== undefined;
}

/** The branch that the view zooms in on. No other may pass for it, so without it this is the root. @param {View} view */
export function zoomedBranch(view) {
  return findZoomedBranch(view) ?? rootOf(view);
}
