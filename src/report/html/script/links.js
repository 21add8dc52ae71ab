// Follows links, and brings what they lead to into sight.

import { byId, make } from "./dom.js";
import { isZoomFound } from "./tree.js";
import { fieldsNotFound, pushView, STACKS_SECTION, VISITED } from "./view.js";

/** @import { View } from "./view.js" */

/** The results count as out of sight if they start below this share of the window. */
const LOWEST_START = 0.25;

function revealResults() {
  const results = byId("results");
  const { top } = results.getBoundingClientRect();
  if (top < 0 || top > innerHeight * LOWEST_START) results.scrollIntoView();
}

/** A link from outside opens on its result. Back and a reload leave the scrolling to the browser. */
export function revealSharedView() {
  if (history.state === VISITED) return;
  history.replaceState(VISITED, "");
  if (location.hash.length > 1) revealResults();
}

/** Says what the address asks for and this page does not have. @param {View} view */
export function drawNotFound(view) {
  const sentences = [];
  const missing = fieldsNotFound();
  if (missing.length > 0)
    sentences.push(`This page has no ${missing.join(" and no ")}, which the link asks for.`);
  if (view.section === STACKS_SECTION && !isZoomFound(view)) {
    sentences.push("The frame that was zoomed in on cannot be found here, so the graph is zoomed out.");
  }
  byId("not-found").replaceChildren(
    ...sentences.map((sentence) => make("p", { class: "warning" }, sentence)),
  );
}

/** A browser would scroll to the top for an empty fragment, so links go through the history as controls do.
 * @param {MouseEvent} event */
export function followLink(event) {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  if (link === null || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.hash !== location.hash) pushView(link.href);
  if (link.dataset.reveals !== undefined) revealResults();
}
