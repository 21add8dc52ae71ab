// Names a holder in a link, and finds it again. Another run may have another statement on a line of that number, so the
// link also has the most that the holder held, and means the line only on a page where that is the same.

import { data, detailedMoments } from "./data.js";
import { holderSumsAt } from "./holders.js";

const LABEL_AND_BYTES = /^(.*?)(?: @(\d+))?$/s;

/** In a comparison, a remark may follow the line. @param {string} label */
function withoutLine(label) {
  return label.replace(/:\d+[^:()]*\)$/, ")");
}

/** @param {number} holder */
function mostHeldBy(holder) {
  return detailedMoments.reduce((most, moment) => Math.max(most, holderSumsAt(moment)[holder]), 0);
}

/** The value of the view's `holder` that chooses this one. @param {number} holder */
export function holderKey(holder) {
  return `${data.holders[holder].fullLabel} @${mostHeldBy(holder)}`;
}

/** The holder with a key, or else all the lines of its function. @param {string} key */
export function findHolders(key) {
  const [, label = "", bytes] = LABEL_AND_BYTES.exec(key) ?? [];
  const all = [...data.holders.keys()];
  const labelled = all.filter((holder) => data.holders[holder].fullLabel === label);
  const exact = labelled.filter((holder) => bytes === undefined || mostHeldBy(holder) === Number(bytes));
  if (exact.length > 0) return { holders: exact, label, remark: "" };
  const wider = withoutLine(label);
  const holders = all.filter((holder) => withoutLine(data.holders[holder].fullLabel) === wider);
  const doubt =
    labelled.length > 0 ? "The link’s line may be another one in this run" : "This run has no such line";
  const remark = wider === label ? "" : `${doubt}, so these are all the function’s lines.`;
  return { holders, label: wider, remark };
}
