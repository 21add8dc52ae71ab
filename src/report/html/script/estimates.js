// Estimates the coloured holders' bytes between the moments that have call stacks.
//
// Between two such moments, a holder only goes from what it held at one to what it holds at the other. Bytes that
// come and go in between belong to no holder that we know of, so they are left to "other holders".

import { data } from "./data.js";
import { colouredHolders, holderSumsAt } from "./holders.js";

/** @import { Moment } from "./data.js" */

/** @param {Float64Array} sums */
function totalOf(sums) {
  return sums.reduce((total, bytes) => total + bytes, 0);
}

/** @param {Moment[]} between @param {Float64Array} earlier @param {Float64Array} later Each has every holder's bytes. */
function estimateBetween(between, earlier, later) {
  const staying = earlier.map((bytes, holder) => Math.min(bytes, later[holder]));
  const allStaying = totalOf(staying);
  const allLeaving = totalOf(earlier) - allStaying;
  const allArriving = totalOf(later) - allStaying;
  const room = between.map((moment) => Math.max(moment.heap - allStaying, 0));

  // What had no room at one moment has been freed, and does not come back.
  const leaving = [...room];
  for (const index of room.keys()) leaving[index] = Math.min(room[index], leaving[index - 1] ?? allLeaving);
  // What has no room at a later moment has not come yet.
  const arriving = [...room];
  for (let index = room.length - 1; index >= 0; index--) {
    arriving[index] = Math.min(room[index] - leaving[index], arriving[index + 1] ?? allArriving);
  }

  return between.map((moment, index) =>
    colouredHolders.map(({ holder }) => {
      const stays = staying[holder] * Math.min(moment.heap / (allStaying || 1), 1);
      const leaves = ((earlier[holder] - staying[holder]) * leaving[index]) / (allLeaving || 1);
      const arrives = ((later[holder] - staying[holder]) * arriving[index]) / (allArriving || 1);
      return stays + leaves + arrives;
    }),
  );
}

/** For each moment, the bytes of each coloured holder. */
export function estimateHolders() {
  const nothing = new Float64Array(data.holders.length);
  const estimates = [];
  let earlier = nothing;
  /** @type {Moment[]} */
  let between = [];
  for (const moment of data.run.moments) {
    if (moment.figures === null) {
      between.push(moment);
      continue;
    }
    const sums = holderSumsAt(moment);
    estimates.push(...estimateBetween(between, earlier, sums));
    estimates.push(colouredHolders.map(({ holder }) => sums[holder]));
    earlier = sums;
    between = [];
  }
  return [...estimates, ...estimateBetween(between, earlier, nothing)];
}
