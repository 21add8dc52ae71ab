// Starts the page, and draws it again whenever the view or the window's width changes.

import { amountsOf, figureText } from "./amounts.js";
import { drawControls, listenToControls } from "./controls.js";
import { holderDetails } from "./details.js";
import { byId, hideTooltip } from "./dom.js";
import { drawFlame, listenToFlame } from "./flame.js";
import { drawFlatTable } from "./flat_table.js";
import { exactText } from "./format.js";
import { drawNotFound, followLink, revealSharedView } from "./links.js";
import { drawOverview } from "./overview.js";
import { searchReport } from "./search.js";
import { drawSection } from "./sections.js";
import { Table } from "./table.js";
import { drawTimeline, listenToTimeline } from "./timeline.js";
import { drawTreeTable } from "./tree_table.js";
import { currentView, STACKS_SECTION } from "./view.js";

/** @import { View } from "./view.js" */

const stacksTable = new Table();
let drawnWidth = 0;

/** @param {View} view */
function stacksHeading(view) {
  const amounts = amountsOf(view);
  const { title, when, comparedWith, total, unit } = amounts;
  if (comparedWith === null) return `${title} ${when}: ${exactText(total.now, unit)}`;
  const change = figureText(amounts, total.now - total.before);
  const sides = `from ${exactText(total.before, unit)} to ${exactText(total.now, unit)}`;
  return `${title} ${when}, against ${comparedWith}: ${change}, ${sides}`;
}

/** @param {View} view */
function drawStacks(view) {
  byId("heading").textContent = stacksHeading(view);
  byId("matches").textContent = searchReport(view);
  byId("holder").replaceChildren(...holderDetails(view));
  byId("stacks").classList.toggle("comparison", amountsOf(view).comparedWith !== null);
  drawFlame(view);
  if (view.table === "tree") drawTreeTable(stacksTable, view);
  else drawFlatTable(stacksTable, view);
}

function drawPage() {
  const view = currentView();
  const showsStacks = view.section === STACKS_SECTION;
  drawnWidth = document.body.clientWidth;
  hideTooltip();
  byId("stacks").hidden = !showsStacks;
  byId("section").hidden = showsStacks;
  drawControls(view);
  drawNotFound(view);
  drawTimeline(view);
  if (showsStacks) drawStacks(view);
  else drawSection(view);
  revealSharedView();
}

drawOverview();
byId("table").append(stacksTable.element);
drawPage();
listenToControls();
listenToTimeline();
listenToFlame();
addEventListener("click", followLink);
addEventListener("hashchange", drawPage);
// A browser may put its own memory of the controls back after the script has run.
addEventListener("pageshow", () => drawControls(currentView()));
addEventListener("resize", () => {
  if (document.body.clientWidth !== drawnWidth) drawPage();
});
