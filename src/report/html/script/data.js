// The profile as `../data.rs` writes it into the page. Rust has already decided holders, titles and packages.

/**
 * @typedef {object} PageData
 * @property {string} command
 * @property {string[]} facts Short phrases about the run.
 * @property {string[]} warnings
 * @property {string} subject What the bytes are, as in "the heap".
 * @property {string} timeUnit
 * @property {boolean} isOnlyNow The profile is one instant, which stands for its peak.
 * @property {boolean} hasOneClock The baseline, if any, has the same unit of time.
 * @property {{bytes: number, time: number} | null} peakOfStacks The threads' stacks at their largest.
 * @property {Frame[]} frames
 * @property {string[]} paths The source files' whole paths.
 * @property {number[]} pathOfFrame An index into `paths`, or -1.
 * @property {Holder[]} holders
 * @property {Grouping[]} groupings The first is by function.
 * @property {{callers: number[], frames: number[]}} calls The stacks as a prefix tree. A root's caller is -1.
 * @property {Stacks} stacks
 * @property {Run} run
 * @property {Run | null} baseline
 * @property {Section[]} sections
 * @property {{question: string, option: string}[]} unrecorded
 */

/**
 * @typedef {object} Stacks
 * @property {number[]} calls Each stack's innermost call, or -1.
 * @property {number[]} holders
 * @property {Record<number, number | undefined>} moved For a stack whose lines have moved, the one that stands for it
 *   against the baseline.
 * @property {Record<number, number | undefined>} twins For a stack of the baseline's, another with the same functions
 *   and lines.
 */

/**
 * @typedef {object} Frame
 * @property {string} place A file, or "in" and an object, or nothing.
 * @property {number | null} line
 * @property {string} [remark] It follows a line in a comparison with the baseline, as in ", was 12".
 * @property {boolean} [isNet] It stands for lines that could not be paired with the baseline's.
 * @property {"own" | "unnamed" | "library" | "context"} kind A process or a thread is a context.
 */

/** @typedef {{frame: number, label: string, fullLabel: string}} Holder A row of the summary. */

/**
 * @typedef {object} Grouping
 * @property {string} id
 * @property {string[]} names
 * @property {string[]} fullNames These keep their template arguments.
 * @property {string[]} qualifiers The file that tells a function from its namesakes, or nothing.
 * @property {number[]} ofFrame Each frame's own group, or -1.
 * @property {number[]} ofStack The group that each stack is charged to.
 */

/** @typedef {{moments: Moment[], measures: Measure[]}} Run Moments are in order of time. */

/**
 * @typedef {object} Moment
 * @property {string} id It is "peak", "end" or a snapshot's number.
 * @property {string} title
 * @property {string} phrase Its name within a sentence.
 * @property {number} time
 * @property {number} heap
 * @property {number | null} overhead
 * @property {number} stackBytes
 * @property {boolean} isPeak It is the exact peak, or the snapshot that Massif marks as its peak.
 * @property {Figures | null} figures
 */

/**
 * @typedef {object} Measure A figure for each stack that belongs to no moment of the reader's choice.
 * @property {string} id
 * @property {string} title
 * @property {string} when
 * @property {Unit} unit
 * @property {boolean} isInMenu
 * @property {Figures} figures
 */

/** @typedef {"bytes" | "count"} Unit */
/** @typedef {{gaps: number[], amounts: number[]}} Figures Each stack is given as its distance from the last. */

/** @typedef {{id: string, title: string, parts: SectionPart[]}} Section */

/**
 * @typedef {object} SectionPart
 * @property {string} heading
 * @property {string} text
 * @property {{times: number[], series: {name: string, bytes: number[]}[]} | null} chart
 * @property {string} rowTitle
 * @property {{title: string, unit: Unit}[]} columns
 * @property {SectionRow[]} rows
 * @property {number | null} whole What the first column's figures are shares of.
 * @property {SectionLink | null} link
 */

/**
 * @typedef {object} SectionRow
 * @property {string} name
 * @property {string} note
 * @property {(number | null)[]} figures
 * @property {SectionRow[]} children
 * @property {boolean | null} startsOpen
 * @property {SectionLink | null} link
 */

/** @typedef {{text: string, view: Record<string, string>}} SectionLink */

/** @type {PageData} */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

export const functions = data.groupings[0];
export const stackCount = data.stacks.calls.length;
export const detailedMoments = data.run.moments.filter((moment) => moment.figures !== null);

/** What a moment's id starts with in the view, if it is the baseline's. */
export const BASELINE_PREFIX = "old-";

/** Finds a moment that has call stacks. @param {string} id */
export function findMoment(id) {
  const isOld = id.startsWith(BASELINE_PREFIX);
  const run = isOld ? data.baseline : data.run;
  const ownId = isOld ? id.slice(BASELINE_PREFIX.length) : id;
  return run?.moments.find((moment) => moment.id === ownId && moment.figures !== null);
}

/** @param {Run | null} run @param {string} id */
export function findMeasure(run, id) {
  return run?.measures.find((measure) => measure.id === id);
}

/** Rust writes no page for a profile that lacks this moment. */
export const peak = /** @type {Moment} */ (findMoment("peak"));

/** @param {Figures | null | undefined} figures @param {(stack: number, amount: number) => void} visit */
export function forEachFigure(figures, visit) {
  if (!figures) return;
  let stack = 0;
  for (let index = 0; index < figures.gaps.length; index++) {
    stack += figures.gaps[index];
    visit(stack, figures.amounts[index]);
  }
}

/** A frame's file and line, as the summary writes them. @param {Frame} frame */
export function placeOf(frame) {
  return frame.line === null ? frame.place : `${frame.place}:${frame.line}${frame.remark ?? ""}`;
}

/** @param {string} name @param {string} place */
export function withPlace(name, place) {
  return place === "" ? name : `${name} (${place})`;
}

/** A group's name as the other reports have it. @param {Grouping} grouping @param {number} group */
export function titleOf(grouping, group, names = grouping.fullNames) {
  return withPlace(names[group], grouping.qualifiers[group]);
}
