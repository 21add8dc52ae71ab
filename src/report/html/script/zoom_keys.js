// Names the frames in a link. A group's number differs from page to page, and its name may be a page long, so a link
// has a hash of the name and the file.

import { data } from "./data.js";

/** @import { Grouping } from "./data.js" */

/** These are the constants of the 32-bit FNV-1a hash. */
const HASH_START = 0x811c9dc5;
const HASH_PRIME = 0x01000193;
const KEY_RADIX = 36;

/** @param {string} text */
function hashOf(text) {
  let hash = HASH_START;
  for (let index = 0; index < text.length; index++)
    hash = Math.imul(hash ^ text.charCodeAt(index), HASH_PRIME);
  return (hash >>> 0).toString(KEY_RADIX);
}

/** The name of each function's file, without the directories that differ between builds. */
const filesOfFunctions = new Map(
  data.frames.flatMap(({ place, line }, frame) =>
    line === null ? [] : [[data.groupings[0].ofFrame[frame], place.slice(place.lastIndexOf("/") + 1)]],
  ),
);

/** A second part tells apart namesakes whose files have one name too. @param {Grouping} grouping @param {number} group */
export function zoomKeyOf(grouping, group) {
  const file = (grouping === data.groupings[0] && filesOfFunctions.get(group)) || "";
  const key = hashOf(`${grouping.fullNames[group]}\n${file}`);
  const qualifier = grouping.qualifiers[group];
  return qualifier === "" || qualifier === file ? key : `${key}-${hashOf(qualifier)}`;
}

/** The item that a key names. A run without the namesakes has no second part.
 * @template {{key: string}} Item @param {Item[]} items @param {string} wanted */
export function findByZoomKey(items, wanted) {
  const alike = items.filter(({ key }) => key.startsWith(`${wanted}-`) || wanted.startsWith(`${key}-`));
  return items.find(({ key }) => key === wanted) ?? (alike.length === 1 ? alike[0] : undefined);
}
