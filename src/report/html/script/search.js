// Finds the frames and stacks that the reader's search names, folded or not, and says what was found.

import { amountsOf, sumOf, sumText } from "./amounts.js";
import { findHolders } from "./chosen_holder.js";
import { data, functions, placeOf, stackCount, titleOf, withPlace } from "./data.js";
import { isAtPlace, placeQueryOf } from "./places.js";
import { framesOf, holderFrameOf, stackFrames, stackStarts } from "./stacks.js";
import { cachedBy } from "./view.js";

/** @import { View } from "./view.js" */

/**
 * @typedef {object} Matches Each array has a 1 for what matches.
 * @property {Uint8Array} frames
 * @property {Uint8Array} holders
 * @property {Uint8Array} stacks
 * @property {string} remark What the reader must know about how well they match.
 */

/** A suggestion needs at most one edit for this many characters. */
const CHARACTERS_PER_TYPO = 3;

/** Makes `main (a.c:3)` and `MAIN a.c:3` the same. @param {string} text */
function plainWords(text) {
  return text
    .toLowerCase()
    .replaceAll("...", "…")
    .replace(/[\s()]+/g, " ")
    .trim();
}

/** @type {{frames: string[], holders: string[]} | undefined} */
let searchTexts;

/** Every way in which the page names a frame, one to a line. @param {number} index */
function spellingsOf(index) {
  const place = placeOf(data.frames[index]);
  const title = functions.ofFrame[index];
  const spellings = [withPlace(functions.names[title], place), withPlace(functions.fullNames[title], place)];
  if (functions.qualifiers[title] !== "")
    spellings.push(titleOf(functions, title, functions.names), titleOf(functions, title));
  for (const grouping of data.groupings.slice(1))
    spellings.push(grouping.fullNames[grouping.ofFrame[index]] ?? "");
  return spellings.map(plainWords).join("\n");
}

/** @param {string} search @returns {Omit<Matches, "stacks">} */
function matchSearch(search) {
  searchTexts ??= {
    frames: data.frames.map((_, index) => spellingsOf(index)),
    holders: data.holders.map((holder) => `${plainWords(holder.label)}\n${plainWords(holder.fullLabel)}`),
  };
  const place = placeQueryOf(search);
  const words = plainWords(place?.name ?? search);
  const isMatch = (/** @type {string} */ text, /** @type {number} */ frame) =>
    Number(text.includes(words) && (place === null || isAtPlace(frame, place)));
  return {
    frames: Uint8Array.from(searchTexts.frames, isMatch),
    holders: Uint8Array.from(searchTexts.holders, (text, holder) =>
      isMatch(text, data.holders[holder].frame),
    ),
    remark: place?.remark ?? "",
  };
}

/** A holder's line may also call others, whose stacks are not its own. So no frame matches.
 * @param {string} key @returns {Omit<Matches, "stacks">} */
function matchHolder(key) {
  const found = findHolders(key);
  const holders = new Uint8Array(data.holders.length);
  for (const holder of found.holders) holders[holder] = 1;
  return { frames: new Uint8Array(data.frames.length), holders, remark: found.remark };
}

/** What stands for a match in a comparison with the baseline matches too.
 * @param {Uint8Array} frames @param {Uint8Array} holders */
function matchStandIns(frames, holders) {
  const keyOf = (/** @type {number} */ frame) => `${functions.ofFrame[frame]} ${placeOf(data.frames[frame])}`;
  const standIns = new Set();
  for (const [key, standIn = 0] of Object.entries(data.stacks.moved)) {
    const stack = Number(key);
    holders[data.stacks.holders[standIn]] |= holders[data.stacks.holders[stack]];
    const standInFrames = framesOf(standIn);
    for (const [at, frame] of framesOf(stack).entries()) {
      if (frames[frame]) standIns.add(standInFrames[at]);
    }
  }
  // The baseline has frames of its own for them if its program had another name.
  const keys = new Set([...standIns].map(keyOf));
  for (const [frame, { remark }] of data.frames.entries()) {
    if (remark && keys.has(keyOf(frame))) frames[frame] = 1;
  }
}

/** @param {View} view @returns {Matches | null} */
function computeMatches(view) {
  if (view.holder === "" && plainWords(view.search) === "") return null;
  const { frames, holders, remark } =
    view.holder === "" ? matchSearch(view.search.trim()) : matchHolder(view.holder);
  matchStandIns(frames, holders);
  const stacks = new Uint8Array(stackCount);
  for (let stack = 0; stack < stackCount; stack++) {
    let matches = holders[data.stacks.holders[stack]];
    for (let at = stackStarts[stack]; !matches && at < stackStarts[stack + 1]; at++)
      matches = frames[stackFrames[at]];
    stacks[stack] = matches;
  }
  return { frames, holders, stacks, remark };
}

export const matchesOf = cachedBy(["search", "holder"], computeMatches);

/** The stacks that the tables add up: those that match, or all without a search. @param {View} view */
function computeListedStacks(view) {
  const matches = matchesOf(view);
  const { stacks } = amountsOf(view);
  return matches === null ? stacks : stacks.filter((stack) => matches.stacks[stack]);
}

export const listedStacksOf = cachedBy(
  ["measure", "at", "from", "by", "search", "holder"],
  computeListedStacks,
);

/** The fewest characters to insert, delete or replace. @param {string} one @param {string} other */
function editDistance(one, other) {
  let previous = Array.from({ length: other.length + 1 }, (_, length) => length);
  for (let row = 0; row < one.length; row++) {
    const current = [row + 1];
    for (let column = 0; column < other.length; column++) {
      const replaced = previous[column] + (one[row] === other[column] ? 0 : 1);
      current.push(Math.min(replaced, previous[column + 1] + 1, current[column] + 1));
    }
    previous = current;
  }
  return previous[other.length];
}

/** The word of a function's or a file's name that a search probably misspells. @param {string} search */
function nearestWord(search) {
  const typed = plainWords(search);
  const texts = new Set([...functions.names, ...data.frames.map((frame) => frame.place)]);
  const words = new Set([...texts].flatMap((text) => text.split(/[^\w.]+/)));
  let fewestEdits = Math.floor(typed.length / CHARACTERS_PER_TYPO) + 1;
  let nearest = null;
  for (const word of words) {
    if (Math.abs(word.length - typed.length) >= fewestEdits) continue;
    const edits = editDistance(typed, word.toLowerCase());
    if (edits < fewestEdits) {
      fewestEdits = edits;
      nearest = word;
    }
  }
  return nearest;
}

/** One line was asked for, and the figure may be that of several.
 * @param {View} view @param {Matches} matches @param {number[]} stacks */
function netRemark(view, matches, stacks) {
  if (view.holder === "" && !placeQueryOf(view.search.trim())?.lines.length) return "";
  const matching = stacks.flatMap((stack) =>
    view.holder === "" ? [...framesOf(stack)].filter((frame) => matches.frames[frame]) : holderFrameOf(stack),
  );
  const places = new Set(
    matching
      .map((frame) => data.frames[frame])
      .filter((frame) => frame.isNet)
      .map(placeOf),
  );
  if (places.size === 0) return "";
  return `Nothing shows which line was which in the baseline, so this counts ${[...places].join(", and ")}.`;
}

/** A name that is unknown, one with no bytes just now, and one with some each get their own words.
 * @param {View} view */
export function searchReport(view) {
  const matches = matchesOf(view);
  if (matches === null) return "";
  const quoted = `“${view.holder === "" ? view.search.trim() : findHolders(view.holder).label}”`;
  if (!matches.stacks.includes(1)) {
    const word = view.holder === "" ? nearestWord(view.search) : null;
    return `Nothing in this profile matches ${quoted}.${word === null ? "" : ` Did you mean “${word}”?`}`;
  }
  const amounts = amountsOf(view);
  const stacks = listedStacksOf(view);
  if (stacks.length === 0) {
    return `${quoted} is in this profile, but has nothing in this view. Try another moment, or “Bytes allocated”.`;
  }
  const subject = view.holder === "" ? `Call stacks that match ${quoted}` : "Call stacks of this holder";
  const sum = `${subject}: ${sumText(amounts, sumOf(amounts, stacks))}.`;
  const report = [sum, matches.remark, netRemark(view, matches, stacks)].filter(Boolean).join(" ");
  const hasFolded = data.frames.some((frame, index) => matches.frames[index] && frame.kind === "library");
  return hasFolded && view.library === "folded"
    ? `${report} A dashed outline means a match is folded inside.`
    : report;
}
