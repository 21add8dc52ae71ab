// What the reader has chosen to see. It lives in the URL's fragment and nowhere else, so that a link, a reload
// and the Back button all give the same view.

import { BASELINE_PREFIX, data, findMeasure, findMoment, functions } from "./data.js";

/**
 * @typedef {object} View
 * @property {string} section
 * @property {string} measure It is HELD, or the id of one of the run's measures.
 * @property {string} at A moment's id.
 * @property {string} from The id of the moment to compare with, or nothing.
 * @property {string} by A grouping's id.
 * @property {string} library It is "folded" or "shown".
 * @property {string} first Whether "callers" or "holders" are at the top of the graph.
 * @property {string} search
 * @property {string} zoom The groups on the way to the frame that fills the graph, joined by dots.
 * @property {string} skip How many of that frame's largest children are left out, to make room for the rest.
 * @property {string} table It is "flat" or "tree".
 * @property {string} sort A column of the flat table. A minus before it reverses the order.
 */

export const STACKS_SECTION = "stacks";
export const HELD = "held";
export const NO_ZOOM = { zoom: "", skip: "0" };

/** @type {View} */
const FIRST_VIEW = {
  section: STACKS_SECTION,
  measure: HELD,
  at: "peak",
  from: data.baseline ? `${BASELINE_PREFIX}peak` : "",
  by: functions.id,
  library: "folded",
  first: "callers",
  search: "",
  ...NO_ZOOM,
  table: "flat",
  sort: "own",
};

const VIEW_FIELDS = /** @type {(keyof View)[]} */ (Object.keys(FIRST_VIEW));

/** A fragment may have been mistyped, or come from another page. @type {Record<keyof View, (value: string) => boolean>} */
const IS_VALID = {
  section: (id) => data.sections.some((section) => section.id === id),
  measure: (id) => findMeasure(data.run, id) !== undefined,
  at: (id) => !id.startsWith(BASELINE_PREFIX) && findMoment(id) !== undefined,
  from: (id) => id === "" || findMoment(id) !== undefined,
  by: (id) => data.groupings.some((grouping) => grouping.id === id),
  library: (value) => value === "shown",
  first: (value) => value === "holders",
  search: () => true,
  zoom: (value) => /^\d+(\.\d+)*$/.test(value),
  skip: (value) => /^\d+$/.test(value),
  table: (value) => value === "tree",
  sort: (value) => /^-?(own|total|name|now|before)$/.test(value),
};

export function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = { ...FIRST_VIEW };
  for (const field of VIEW_FIELDS) {
    const value = given.get(field);
    if (value !== null && IS_VALID[field](value)) view[field] = value;
  }
  if (view.measure !== HELD && view.from !== "") {
    // Such a measure has no moments, so only the baseline's can be compared with it.
    const canCompare = view.from.startsWith(BASELINE_PREFIX) && findMeasure(data.baseline, view.measure);
    view.from = canCompare ? FIRST_VIEW.from : "";
  }
  return view;
}

/** The link to a view that differs from the first in these fields. @param {Partial<View>} view */
export function fragmentOf(view) {
  const differences = new URLSearchParams();
  for (const field of VIEW_FIELDS) {
    const value = view[field];
    if (value !== undefined && value !== FIRST_VIEW[field]) differences.set(field, value);
  }
  return `#${differences}`;
}

/** Goes to a view that Back returns from. @param {Partial<View>} changes */
export function goTo(changes) {
  const view = currentView();
  const fragment = fragmentOf({ ...view, ...changes });
  if (fragment === fragmentOf(view)) return;
  history.pushState(null, "", fragment);
  dispatchEvent(new Event("hashchange"));
}

/** Changes the view in place, so that typing does not fill the history. @param {Partial<View>} changes */
export function amendView(changes) {
  history.replaceState(null, "", fragmentOf({ ...currentView(), ...changes }));
  dispatchEvent(new Event("hashchange"));
}

/** The changes that show a moment. A comparison of two peaks becomes one of two ends. @param {string} at */
export function changesForMoment(at) {
  const view = currentView();
  const counterpart = BASELINE_PREFIX + at;
  const follows = view.from === BASELINE_PREFIX + view.at && !/^\d/.test(at) && findMoment(counterpart);
  return { section: STACKS_SECTION, measure: HELD, at, from: follows ? counterpart : view.from };
}

/** @param {View} view */
export function groupingOf(view) {
  return data.groupings.find((grouping) => grouping.id === view.by) ?? functions;
}

/**
 * Wraps a costly function of some of the view's fields, so that it runs again only when one of them changes.
 * @template Result @param {(keyof View)[]} fields @param {(view: View) => Result} compute
 */
export function cachedBy(fields, compute) {
  /** @type {{key: string, result: Result} | undefined} */
  let last;
  return (/** @type {View} */ view) => {
    const key = JSON.stringify(fields.map((field) => view[field]));
    if (last?.key !== key) last = { key, result: compute(view) };
    return last.result;
  };
}
