// The call tree as a table, which has room for whole names and exact figures.

import { amountsOf, figureText } from "./amounts.js";
import { capitalised, exactText, shareText } from "./format.js";
import { matchesOf } from "./search.js";
import { rowList } from "./table.js";
import { listedRootOf } from "./tree.js";

/** @import { Row, RowList, Table } from "./table.js" */
/** @import { Branch } from "./tree.js" */
/** @import { View } from "./view.js" */

/** Without a search, a row starts open if it has over this share. */
const OPEN_SHARE = 0.2;

/** @param {Branch} parent @param {View} view @param {boolean} isBelowMatch @returns {RowList} */
function branchRows(parent, view, isBelowMatch) {
  return rowList(parent.children, (child) => branchRow(child, view, isBelowMatch));
}

/** @param {Branch} branch @param {View} view @param {boolean} isBelowMatch @returns {Row} */
function branchRow(branch, view, isBelowMatch) {
  const amounts = amountsOf(view);
  const { now, before, weight } = branch.sum;
  const matches = matchesOf(view);
  const mark = branch.markFor(matches);
  const hasMatched = isBelowMatch || mark !== "";
  const others =
    amounts.comparedWith === null
      ? [shareText(now, amounts.total.now)]
      : [exactText(before, amounts.unit), exactText(now, amounts.unit)];
  return {
    // What the reader opened or closed lasts until the tree's shape or the search changes.
    id: [view.by, view.library, view.first, view.search, view.holder, branch.id].join(":"),
    name: branch.name,
    fullName: branch.fullTitle,
    note: branch.place === "" ? "" : `(${branch.place})`,
    figures: [figureText(amounts, now - before), ...others],
    bar: (now - before) / amounts.total.weight,
    mark,
    children: branchRows(branch, view, hasMatched),
    startsOpen: matches === null ? weight > amounts.total.weight * OPEN_SHARE : !hasMatched,
  };
}

/** @param {Table} table @param {View} view */
export function drawTreeTable(table, view) {
  const titles = amountsOf(view).comparedWith === null ? ["Total", "Share"] : ["Change", "Before", "After"];
  const columns = [capitalised(view.by), ...titles].map((title) => ({ title }));
  table.show(columns, branchRows(listedRootOf(view), view, false));
}
