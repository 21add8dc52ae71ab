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
 * @property {string} holder The key of the one holder whose call stacks are shown, in place of a search.
 * @property {string} zoom The keys of the groups on the way to the frame that fills the graph, joined by dots.
 * @property {string} skip How many of that frame's largest children are left out, to make room for the rest.
 * @property {string} table It is "flat" or "tree".
 * @property {string} sort A column of the flat table. A minus before it reverses the order.
 */

export const STACKS_SECTION = "stacks";
export const HELD = "held";
export const NO_ZOOM = { zoom: "", skip: "0" };
/** The state of an entry in the history that the page has made or shown. A link from outside has none. */
export const VISITED = "visited";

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
  holder: "",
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
  holder: () => true,
  zoom: (value) => /^[\w-]+(\.[\w-]+)*$/.test(value),
  skip: (value) => /^\d+$/.test(value),
  table: (value) => value === "tree",
  sort: (value) => /^-?(own|total|name|now|before)$/.test(value),
};

/** What to call the fields that name something which only some runs have. @type {[keyof View, string][]} */
const FIELD_NOUNS = [
  ["section", "section"],
  ["measure", "measure"],
  ["at", "moment"],
  ["from", "moment"],
  ["by", "grouping"],
];

/** The things that the address names and this page lacks. */
export function fieldsNotFound() {
  const given = new URLSearchParams(location.hash.slice(1));
  return FIELD_NOUNS.flatMap(([field, noun]) => {
    const value = given.get(field) ?? FIRST_VIEW[field];
    return value === FIRST_VIEW[field] || IS_VALID[field](value) ? [] : [`${noun} “${value}”`];
  });
}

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
  if (fragment !== fragmentOf(view)) pushView(fragment);
}

/** @param {string} address */
export function pushView(address) {
  history.pushState(VISITED, "", address);
  dispatchEvent(new Event("hashchange"));
}

/** Changes the view in place, so that typing does not fill the history. @param {Partial<View>} changes */
export function amendView(changes) {
  history.replaceState(VISITED, "", fragmentOf({ ...currentView(), ...changes }));
  dispatchEvent(new Event("hashchange"));
}

/** The baseline's peak goes with the peak, and its end with the end. Snapshots' numbers mean nothing in another run.
 * @param {string} at */
function counterpartOf(at) {
  const counterpart = BASELINE_PREFIX + at;
  return ["peak", "end"].includes(at) && findMoment(counterpart) ? counterpart : "";
}

/** The changes that show a moment as the page would open on it. @param {string} at */
export function changesForMoment(at) {
  return { section: STACKS_SECTION, measure: HELD, at, from: counterpartOf(at) };
}

/** The same, but a reader who is choosing two moments from the menus keeps the other one. @param {string} at */
export function changesKeepingComparison(at) {
  const view = currentView();
  const changes = changesForMoment(at);
  const isFirstView = at === FIRST_VIEW.at && data.baseline !== null;
  const isReadersChoice = !["", at, counterpartOf(view.at)].includes(view.from) && view.measure === HELD;
  return isReadersChoice && !isFirstView ? { ...changes, from: view.from } : changes;
}

/** @param {View} view */
export function isZoomed(view) {
  return view.zoom !== NO_ZOOM.zoom || view.skip !== NO_ZOOM.skip;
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
