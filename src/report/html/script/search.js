// Finds the frames and stacks that the reader's search names, folded or not, and says what was found.

import { amountsOf, sumOf, sumText } from "./amounts.js";
import { data, functions, placeOf, stackCount, withPlace } from "./data.js";
import { stackFrames, stackStarts } from "./stacks.js";
import { cachedBy } from "./view.js";

/** @import { View } from "./view.js" */

/**
 * @typedef {object} Matches Each array has a 1 for what matches.
 * @property {Uint8Array} frames
 * @property {Uint8Array} holders
 * @property {Uint8Array} stacks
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
  for (const grouping of data.groupings.slice(1))
    spellings.push(grouping.fullNames[grouping.ofFrame[index]] ?? "");
  return spellings.map(plainWords).join("\n");
}

/** Makes the test of a text for a search. Line 14 is not line 140, and "a.c:3, 9" means either line.
 * @param {string} search @returns {(text: string) => boolean} */
function matcherFor(search) {
  const words = plainWords(search).replace(/, …$/, "");
  const withLines = /^(.*:)(\d+(?:, ?\d+)*)$/.exec(words);
  if (withLines === null) return (text) => text.includes(words);
  const endings = withLines[2].split(",").map((line) => `${withLines[1]}${line.trim()}\n`);
  return (text) => endings.some((ending) => `${text}\n`.includes(ending));
}

/** @param {View} view @returns {Matches | null} */
function computeMatches(view) {
  if (plainWords(view.search) === "") return null;
  searchTexts ??= {
    frames: data.frames.map((_, index) => spellingsOf(index)),
    holders: data.holders.map((holder) => `${plainWords(holder.label)}\n${plainWords(holder.fullLabel)}`),
  };
  const isMatch = matcherFor(view.search);
  const frames = Uint8Array.from(searchTexts.frames, (text) => Number(isMatch(text)));
  const holders = Uint8Array.from(searchTexts.holders, (text) => Number(isMatch(text)));
  const stacks = new Uint8Array(stackCount);
  for (let stack = 0; stack < stackCount; stack++) {
    let matches = holders[data.stacks.holders[stack]];
    for (let at = stackStarts[stack]; !matches && at < stackStarts[stack + 1]; at++)
      matches = frames[stackFrames[at]];
    stacks[stack] = matches;
  }
  return { frames, holders, stacks };
}

export const matchesOf = cachedBy(["search"], computeMatches);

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

/** A name that is unknown, one with no bytes just now, and one with some each get their own words.
 * @param {View} view */
export function searchReport(view) {
  const matches = matchesOf(view);
  if (matches === null) return "";
  const quoted = `“${view.search.trim()}”`;
  if (!matches.stacks.includes(1)) {
    const word = nearestWord(view.search);
    return `Nothing in this profile matches ${quoted}.${word === null ? "" : ` Did you mean “${word}”?`}`;
  }
  const amounts = amountsOf(view);
  const stacks = amounts.stacks.filter((stack) => matches.stacks[stack]);
  if (stacks.length === 0) {
    return `${quoted} is in this profile, but has nothing in this view. Try another moment, or “Bytes allocated”.`;
  }
  const report = `Call stacks that match ${quoted}: ${sumText(amounts, sumOf(amounts, stacks))}.`;
  const hasFolded = data.frames.some((frame, index) => matches.frames[index] && frame.kind === "library");
  return hasFolded && view.library === "folded"
    ? `${report} A dashed outline means a match is folded inside.`
    : report;
}
