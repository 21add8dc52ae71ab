// Finds the holder that the view names. A link has its label, so that it also works on another run's page.

import { data } from "./data.js";

/** @param {string} label */
function withoutLine(label) {
  return label.replace(/:\d+\)$/, ")");
}

/** The holders with a label, or else those on the other lines of its function. @param {string} label */
export function findHolders(label) {
  const all = [...data.holders.keys()];
  const exact = all.filter((holder) => data.holders[holder].fullLabel === label);
  if (exact.length > 0) return { holders: exact, remark: "" };
  const holders = all.filter((holder) => withoutLine(data.holders[holder].fullLabel) === withoutLine(label));
  return { holders, remark: "This run has no such line, so these are the function’s other lines." };
}
