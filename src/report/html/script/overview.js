// The first screen: the run, any warnings, the peak with its holders, and a card for each common question.

import { computeAmounts, figureText } from "./amounts.js";
import { holderKey } from "./chosen_holder.js";
import { BASELINE_PREFIX, data, findMeasure, findMoment, functions, peak, titleOf } from "./data.js";
import { byId, make, makeSwatch } from "./dom.js";
import { briefText, capitalised, exactText, shareText, sizeText, timeText } from "./format.js";
import { colourOfHolder, largestHolders, laterHolders, peakHolders, sumByHolder } from "./holders.js";
import { OTHER_HOLDERS_COLOUR, OVERHEAD_COLOUR, overheadText } from "./timeline.js";
import { currentView, fragmentOf, HELD } from "./view.js";

/** @import { Figures, Unit } from "./data.js" */
/** @import { Content } from "./dom.js" */
/** @import { RankedHolder } from "./holders.js" */
/** @import { View } from "./view.js" */

/** The measures that get a card, if the profile has them. */
const CARD_MEASURES = ["lost", "allocations", "temporary"];

/** @param {string} colour @param {string} share @param {number} bytes @param {Content} name */
function legendRow(colour, share, bytes, name) {
  return make(
    "tr",
    {},
    make("td", { class: "figure faint" }, share),
    make("td", { class: "figure" }, exactText(bytes, "bytes")),
    make("td", { class: "name" }, makeSwatch(colour), name),
  );
}

/** @param {RankedHolder} ranked @param {string} share @param {Partial<View>} view */
function holderRow({ holder, amount, label }, share, view) {
  const href = fragmentOf({ ...view, from: "", holder: holderKey(holder) });
  const link = make("a", { href, title: data.holders[holder].fullLabel, "data-reveals": "" }, label);
  return legendRow(colourOfHolder(holder) ?? OTHER_HOLDERS_COLOUR, share, amount, link);
}

function drawHeadline() {
  const stacks = data.peakOfStacks;
  const isOfStacks = stacks !== null && peak.heap === 0;
  const subject = isOfStacks ? "The stacks" : capitalised(data.subject);
  byId("headline").replaceChildren(
    `${subject} ${data.isOnlyNow ? "is now" : "peaked at"} `,
    make("strong", {}, sizeText(isOfStacks ? stacks.bytes : peak.heap)),
  );
  const ofHeap = `${exactText(peak.heap, "bytes")}${overheadText(peak)}, after ${timeText(peak.time)}.`;
  const sentences = [isOfStacks ? "The heap held nothing." : ofHeap];
  if (stacks)
    sentences.push(
      `In the snapshots, the stacks reached ${exactText(stacks.bytes, "bytes")}, after ${timeText(stacks.time)}.`,
    );
  byId("peak").textContent = sentences.join(" ");
}

function drawPeak() {
  byId("holders").replaceChildren(
    ...peakHolders.map((row) => holderRow(row, shareText(row.amount, peak.heap), {})),
  );

  const rows = [];
  const rest = peakHolders.reduce((bytes, { amount }) => bytes - amount, peak.heap);
  const overhead = (peak.overhead ?? 0) + peak.stackBytes;
  const overheadName = peak.stackBytes > 0 ? "overhead and stacks" : "allocator overhead";
  if (rest > 0) rows.push(legendRow(OTHER_HOLDERS_COLOUR, shareText(rest, peak.heap), rest, "other holders"));
  if (overhead > 0) rows.push(legendRow(OVERHEAD_COLOUR, "plus", overhead, overheadName));
  byId("remainder").replaceChildren(...rows);

  if (laterHolders.length === 0) return;
  const heading = make("tr", {}, make("th", { colspan: 3 }, "Large at other times"));
  byId("later").replaceChildren(
    heading,
    ...laterHolders.map((row) => holderRow(row, "up to", { at: row.at })),
  );
}

/** @param {string} title @param {string} figure @param {string} detail @param {Partial<View>} view */
function makeCard(title, figure, detail, view) {
  return make(
    "a",
    { class: "card", href: fragmentOf(view), title: detail, "data-reveals": "" },
    make("span", { class: "faint" }, title),
    make("strong", {}, figure),
    make("span", { class: "detail" }, detail),
  );
}

/** A total and its largest holder.
 * @param {string} title @param {Figures | null} figures @param {Unit} unit @param {Partial<View>} view */
function totalCard(title, figures, unit, view) {
  const sums = sumByHolder(figures);
  const total = sums.reduce((sum, amount) => sum + amount, 0);
  const [largest] = largestHolders(sums, 1);
  const detail = largest ? `${shareText(largest.amount, total)} ${largest.label}` : "";
  return makeCard(title, exactText(total, unit), detail, { ...view, from: "" });
}

/** A change, and the function that changed most in the same direction.
 * @param {string} title @param {string} at @param {string} from */
function changeCard(title, at, from) {
  const amounts = computeAmounts({ ...currentView(), measure: HELD, by: functions.id, at, from });
  const changes = new Float64Array(functions.names.length);
  for (const stack of amounts.stacks) changes[functions.ofStack[stack]] += amounts.change[stack];
  const change = amounts.total.now - amounts.total.before;
  const direction = change < 0 ? -1 : 1;
  const most = changes.reduce(
    (best, each, title) => (direction * each > direction * changes[best] ? title : best),
    0,
  );
  const detail = changes[most]
    ? `${figureText(amounts, changes[most], briefText)} ${titleOf(functions, most, functions.names)}`
    : "";
  return makeCard(title, figureText(amounts, change), detail, { at, from });
}

function drawCards() {
  const cards = [];
  const end = findMoment("end");
  if (data.baseline) cards.push(changeCard("Peak against the baseline", "peak", `${BASELINE_PREFIX}peak`));
  if (end) cards.push(totalCard(`Held at ${end.phrase}`, end.figures, "bytes", { at: "end" }));
  for (const id of CARD_MEASURES) {
    const measure = findMeasure(data.run, id);
    if (measure) cards.push(totalCard(measure.title, measure.figures, measure.unit, { measure: id }));
  }
  byId("cards").replaceChildren(...cards);
}

function drawUnrecorded() {
  const items = data.unrecorded.map(({ question, option }) =>
    make("li", {}, `${question} `, make("code", {}, option)),
  );
  byId("unrecorded").hidden = items.length === 0;
  byId("options").replaceChildren(...items);
}

/** None of this depends on the view, so it is drawn once. */
export function drawOverview() {
  document.title = `${data.command}: memory profile`;
  byId("command").textContent = data.command;
  byId("facts").textContent = data.facts.join(" · ");
  byId("warnings").replaceChildren(
    ...data.warnings.map((warning) => make("p", { class: "warning" }, warning)),
  );
  byId("baseline-hint").hidden = data.baseline === null || !data.hasOneClock;
  drawHeadline();
  drawPeak();
  drawCards();
  drawUnrecorded();
}
