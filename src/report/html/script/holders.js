// Ranks the holders as the summary does, and gives the largest the colours that they have all over the page.

import { data, detailedMoments, forEachFigure, functions, peak } from "./data.js";

/** @import { Figures, Moment } from "./data.js" */
/** @typedef {{holder: number, amount: number, label: string}} RankedHolder */

/** page.css has a colour for each of these. */
const PEAK_HOLDERS = 8;
const LATER_HOLDERS = 2;
/** A smaller share would be shown as 0.0%. */
const SMALLEST_SHARE = 0.0005;
/** A holder that is small at the peak gets a colour if it ever has this share of the peak. */
const NOTABLE_SHARE = 0.05;

/** @param {Figures | null} figures */
export function sumByHolder(figures) {
  const sums = new Float64Array(data.holders.length);
  forEachFigure(figures, (stack, amount) => {
    sums[data.stacks.holders[stack]] += amount;
  });
  return sums;
}

/** @param {Float64Array} sums @param {number} most @returns {RankedHolder[]} */
export function largestHolders(sums, most) {
  const total = sums.reduce((sum, amount) => sum + amount, 0);
  const holders = [...sums.keys()].filter(
    (holder) => sums[holder] > 0 && sums[holder] >= total * SMALLEST_SHARE,
  );
  const sortsFirst = (/** @type {number} */ one, /** @type {number} */ other) =>
    data.holders[one].fullLabel < data.holders[other].fullLabel ? -1 : 1;
  holders.sort((one, other) => sums[other] - sums[one] || sortsFirst(one, other));
  const shown = holders.slice(0, most);
  return shown.map((holder) => {
    const { label, fullLabel } = data.holders[holder];
    // Two instances of a template differ only in what the short label leaves out.
    const isAmbiguous = shown.some((other) => other !== holder && data.holders[other].label === label);
    return { holder, amount: sums[holder], label: isAmbiguous ? fullLabel : label };
  });
}

const holderSums = new Map(detailedMoments.map((moment) => [moment, sumByHolder(moment.figures)]));

/** @param {Moment} moment */
export function holderSumsAt(moment) {
  return holderSums.get(moment) ?? new Float64Array(data.holders.length);
}

export const peakHolders = largestHolders(holderSumsAt(peak), PEAK_HOLDERS);

/** Each has the most that it ever held, and the id of that moment. */
function findLaterHolders() {
  const greatest = new Float64Array(data.holders.length);
  for (const sums of holderSums.values()) {
    for (let holder = 0; holder < sums.length; holder++)
      greatest[holder] = Math.max(greatest[holder], sums[holder]);
  }
  for (const { holder } of peakHolders) greatest[holder] = 0;
  const notable = largestHolders(greatest, LATER_HOLDERS).filter(
    ({ amount }) => amount >= peak.heap * NOTABLE_SHARE,
  );
  return notable.map((ranked) => {
    const moment = detailedMoments.find(
      (candidate) => holderSumsAt(candidate)[ranked.holder] === ranked.amount,
    );
    return { ...ranked, at: moment?.id };
  });
}

export const laterHolders = findLaterHolders();
export const colouredHolders = [...peakHolders, ...laterHolders];

/** @param {number} rank */
export function seriesColour(rank) {
  return `var(--series-${rank})`;
}

/** The colour of a holder's row in the overview, if it has one. @param {number} holder */
export function colourOfHolder(holder) {
  const rank = colouredHolders.findIndex((coloured) => coloured.holder === holder);
  return rank < 0 ? undefined : seriesColour(rank);
}

/** A function has the colour of its largest line. @param {number} title */
export function colourOfFunction(title) {
  const found = colouredHolders.find(({ holder }) => functions.ofFrame[data.holders[holder].frame] === title);
  return found && colourOfHolder(found.holder);
}
