// The menus, boxes and tabs. They hold no state: each changes the view, and is set from it.

import { BASELINE_PREFIX, data, findMeasure } from "./data.js";
import { byId, make } from "./dom.js";
import { capitalised, sizeText, timeText } from "./format.js";
import {
  amendView,
  changesKeepingComparison,
  currentView,
  fragmentOf,
  goTo,
  HELD,
  isZoomed,
  NO_ZOOM,
  STACKS_SECTION,
} from "./view.js";

/** @import { Run } from "./data.js" */
/** @import { View } from "./view.js" */
/** @typedef {{value: string, text: string}} Choice */

/** @param {string} id */
function controlOf(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** The peak and the end come before the snapshots. @param {Run | null} run @param {boolean} isBaseline */
function momentChoices(run, isBaseline) {
  const moments = run?.moments.filter((moment) => moment.figures !== null) ?? [];
  const named = ["peak", "end"].flatMap((id) => moments.filter((moment) => moment.id === id));
  const snapshots = moments.filter((moment) => !named.includes(moment));
  return [...named, ...snapshots].map((moment) => {
    const when = named.includes(moment) ? "" : `, after ${timeText(moment.time)}`;
    const text = `${moment.title}: ${sizeText(moment.heap)}${when}`;
    if (!isBaseline) return { value: moment.id, text };
    return {
      value: BASELINE_PREFIX + moment.id,
      text: `Baseline’s ${text.charAt(0).toLowerCase()}${text.slice(1)}`,
    };
  });
}

/** @param {string} id @param {Choice[]} choices @param {string} chosen */
function setMenu(id, choices, chosen) {
  const menu = /** @type {HTMLSelectElement} */ (byId(id));
  const isCurrent =
    menu.length === choices.length && choices.every(({ text }, at) => menu.options[at].text === text);
  if (!isCurrent) menu.replaceChildren(...choices.map(({ value, text }) => make("option", { value }, text)));
  menu.value = chosen;
  menu.disabled = choices.length < 2;
}

/** @param {View} view */
function setMomentMenus(view) {
  const nothing = { value: "", text: "Nothing" };
  const measure = findMeasure(data.run, view.measure);
  if (measure) {
    const baseline = { value: `${BASELINE_PREFIX}peak`, text: "The baseline" };
    setMenu("at", [{ value: "", text: capitalised(measure.when) }], "");
    setMenu("from", findMeasure(data.baseline, measure.id) ? [nothing, baseline] : [nothing], view.from);
  } else {
    const moments = momentChoices(data.run, false);
    setMenu("at", moments, view.at);
    setMenu("from", [nothing, ...momentChoices(data.baseline, true), ...moments], view.from);
  }
}

/** @param {string} id @param {{text: string, isChosen: boolean, view: View}[]} tabs */
function setTabs(id, tabs) {
  const host = byId(id);
  // The links stay, so that the one that has the focus keeps it.
  if (host.childElementCount === 0) host.append(...tabs.map(({ text }) => make("a", {}, text)));
  for (const [index, { isChosen, view }] of tabs.entries()) {
    host.children[index].setAttribute("href", fragmentOf(view));
    host.children[index].setAttribute("aria-current", String(isChosen));
  }
}

/** @param {View} view */
export function drawControls(view) {
  const sections = [{ id: STACKS_SECTION, title: "Call stacks" }, ...data.sections];
  setTabs(
    "sections",
    sections.map(({ id, title }) => ({
      text: title,
      isChosen: id === view.section,
      view: { ...view, section: id },
    })),
  );
  setTabs("tables", [
    { text: "Flat table", isChosen: view.table === "flat", view: { ...view, table: "flat" } },
    { text: "Call tree", isChosen: view.table === "tree", view: { ...view, table: "tree" } },
  ]);
  const listed = data.run.measures.filter(({ id, isInMenu }) => isInMenu || id === view.measure);
  const measures = listed.map(({ id, title }) => ({ value: id, text: title }));
  setMenu("measure", [{ value: HELD, text: "Bytes held" }, ...measures], view.measure);
  setMomentMenus(view);
  const groupings = data.groupings.map(({ id }) => ({ value: id, text: capitalised(id) }));
  setMenu("by", groupings, view.by);
  controlOf("library").checked = view.library === "folded";
  controlOf("first").checked = view.first === "holders";
  byId("zoom-out").hidden = !isZoomed(view);
  byId("all-holders").hidden = view.holder === "";
  // Setting it to what it has would move the caret.
  if (controlOf("search").value !== view.search) controlOf("search").value = view.search;
}

function toggleTheme() {
  const { style } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
}

/** Escape undoes the zoom, or else the search or the choice of a holder, wherever the focus is. @param {KeyboardEvent} event */
function backOut(event) {
  if (event.key !== "Escape") return;
  // Browsers would also empty the search box.
  event.preventDefault();
  goTo(isZoomed(currentView()) ? NO_ZOOM : { search: "", holder: "" });
}

export function listenToControls() {
  /** @type {Record<string, (control: HTMLInputElement) => Partial<View>>} */
  const changesFor = {
    measure: ({ value }) => ({ measure: value }),
    at: ({ value }) => changesKeepingComparison(value),
    from: ({ value }) => ({ from: value }),
    by: ({ value }) => ({ by: value, ...NO_ZOOM }),
    library: ({ checked }) => ({ library: checked ? "folded" : "shown", ...NO_ZOOM }),
    first: ({ checked }) => ({ first: checked ? "holders" : "callers", ...NO_ZOOM }),
  };
  for (const [id, changes] of Object.entries(changesFor)) {
    byId(id).addEventListener("change", () => goTo(changes(controlOf(id))));
  }
  byId("search").addEventListener("input", () => {
    // A search is one step of the history, however many keys it took.
    const change = currentView().search === "" ? goTo : amendView;
    change({ search: controlOf("search").value, holder: "" });
  });
  byId("zoom-out").addEventListener("click", () => goTo(NO_ZOOM));
  byId("all-holders").addEventListener("click", () => goTo({ holder: "" }));
  byId("theme").addEventListener("click", toggleTheme);
  addEventListener("keydown", backOut);
}
