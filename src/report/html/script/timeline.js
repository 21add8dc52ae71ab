// The timeline: the largest holders over time, on which the reader chooses a moment or two.

import { Chart } from "./chart.js";
import { data, detailedMoments, findMoment, peak } from "./data.js";
import { byId, make, makeSvg, makeSwatch } from "./dom.js";
import { estimateHolders } from "./estimates.js";
import { exactText, sizeText, timeText } from "./format.js";
import { colouredHolders, colourOfHolder, holderSumsAt, largestHolders, seriesColour } from "./holders.js";
import { isPlainKey } from "./keyboard.js";
import { amendView, changesForMoment, changesKeepingComparison, currentView, goTo, HELD } from "./view.js";

/** @import { Moment } from "./data.js" */
/** @import { View } from "./view.js" */

export const OTHER_HOLDERS_COLOUR = "var(--others)";
export const OVERHEAD_COLOUR = "var(--overhead)";
const TOOLTIP_HOLDERS = 3;
/** A dot within this many pixels of one that matters more is left out. Its moment is still in the menu. */
const LEAST_DOT_DISTANCE = 10;
const SHORTEST_DRAG = 12;
const PEAK_LABEL_WIDTH = 100;

/** @type {Chart | undefined} */
let timelineChart;
/** The moments that have dots, and so can be clicked. @type {Moment[]} */
let dottedMoments = [];
const timelineMarks = makeSvg("g", {});

function timelineBands() {
  const { moments } = data.run;
  const estimates = estimateHolders();
  const holders = colouredHolders.map((_, rank) => ({
    colour: seriesColour(rank),
    bytes: estimates.map((bytes) => bytes[rank]),
  }));
  const others = moments.map((moment, index) =>
    estimates[index].reduce((rest, bytes) => rest - bytes, moment.heap),
  );
  const overhead = moments.map((moment, index) => {
    // The end's overhead is not recorded, so it is drawn in the same proportion as just before.
    const model = moment.overhead === null && index > 0 ? moments[index - 1] : moment;
    const shrinkage = model === moment ? 1 : Math.min(moment.heap / (model.heap || 1), 1);
    return (model.overhead ?? 0) * shrinkage + model.stackBytes;
  });
  return [
    ...holders,
    { colour: OTHER_HOLDERS_COLOUR, bytes: others },
    { colour: OVERHEAD_COLOUR, bytes: overhead },
  ];
}

/** What a moment has besides its heap, as the rest of a sentence. @param {Moment} moment */
export function overheadText({ overhead, stackBytes }) {
  const extras = [];
  if (overhead) extras.push(`${exactText(overhead, "bytes")} of allocator overhead`);
  if (stackBytes) extras.push(`${exactText(stackBytes, "bytes")} of stacks`);
  return extras.length === 0 ? "" : `, plus ${extras.join(" and ")}`;
}

/** @param {Moment} moment */
function describeMoment(moment) {
  const holders = largestHolders(holderSumsAt(moment), TOOLTIP_HOLDERS).map(({ holder, amount, label }) =>
    make(
      "div",
      {},
      makeSwatch(colourOfHolder(holder) ?? OTHER_HOLDERS_COLOUR),
      `${sizeText(amount)} ${label}`,
    ),
  );
  return [
    make("strong", {}, `${moment.title}, after ${timeText(moment.time)}`),
    make("div", {}, exactText(moment.heap, "bytes") + overheadText(moment)),
    ...holders,
  ];
}

/** @param {Chart} chart */
function chooseDots(chart) {
  const end = detailedMoments.filter((moment) => moment.id === "end");
  /** @type {Moment[]} */
  const dotted = [];
  for (const moment of [peak, ...end, ...detailedMoments]) {
    const isCrowded = dotted.some((other) => {
      const across = chart.xOf(moment.time) - chart.xOf(other.time);
      return Math.hypot(across, chart.yOf(moment.heap) - chart.yOf(other.heap)) < LEAST_DOT_DISTANCE;
    });
    // Massif's peak snapshot would look like a second peak.
    const isLevelWithPeak = chart.yOf(moment.heap) - chart.yOf(peak.heap) < LEAST_DOT_DISTANCE;
    const isTwin = moment !== peak && moment.isPeak && isLevelWithPeak;
    if (!isCrowded && !isTwin) dotted.push(moment);
  }
  return dotted;
}

/** @param {Chart} chart @param {Moment} moment @param {string} role */
function makeDot(chart, moment, role) {
  const position = { cx: chart.xOf(moment.time), cy: chart.yOf(moment.heap) };
  return makeSvg("circle", { ...position, r: role === "" ? 3.5 : 5, class: role, "data-moment": moment.id });
}

/** @param {Chart} chart */
function makePeakLabel(chart) {
  const x = Math.max(
    Math.min(chart.xOf(peak.time), chart.width - PEAK_LABEL_WIDTH / 2),
    chart.left + PEAK_LABEL_WIDTH / 2,
  );
  const attributes = { x, y: chart.yOf(peak.heap) - 11, class: "peak", "text-anchor": "middle" };
  return makeSvg("text", attributes, `Peak ${sizeText(peak.heap)}`);
}

/** Marks the chosen moment, and shades the time from the one that it is compared with.
 * @param {Chart} chart @param {Moment | undefined} chosen @param {Moment | undefined} compared */
function drawMarks(chart, chosen, compared) {
  const marks = [];
  if (chosen && compared) {
    const [start, end] = [chart.xOf(compared.time), chart.xOf(chosen.time)].sort((one, other) => one - other);
    const top = chart.yOf(chart.ceiling);
    marks.push(
      makeSvg("rect", { class: "span", x: start, y: top, width: end - start, height: chart.bottom - top }),
    );
  }
  for (const moment of dottedMoments) marks.push(makeDot(chart, moment, ""));
  if (compared) marks.push(makeDot(chart, compared, "compared"));
  if (chosen) {
    const x = chart.xOf(chosen.time);
    marks.push(
      makeSvg("line", { class: "chosen", x1: x, x2: x, y1: chart.yOf(chosen.heap), y2: chart.bottom }),
    );
    marks.push(makeDot(chart, chosen, "chosen"));
  }
  timelineMarks.replaceChildren(...marks, makePeakLabel(chart));
}

/** @param {View} view */
export function drawTimeline(view) {
  const host = byId("timeline");
  if (timelineChart?.width !== host.clientWidth) {
    const times = data.run.moments.map((moment) => moment.time);
    const line = data.hasOneClock ? (data.baseline?.moments ?? []).map(pointOf) : [];
    timelineChart = new Chart({ times, bands: timelineBands(), line }, host.clientWidth);
    timelineChart.svg.append(timelineMarks);
    dottedMoments = chooseDots(timelineChart);
    // The tooltip is of the moment that a click would choose.
    timelineChart.describeOnHover(dottedMoments.map(pointOf), (index) =>
      describeMoment(dottedMoments[index]),
    );
    host.replaceChildren(timelineChart.svg);
  }
  const chosen = findMoment(view.at) ?? peak;
  const compared = detailedMoments.find((moment) => moment.id === view.from);
  drawMarks(timelineChart, view.measure === HELD ? chosen : undefined, compared);
  host.ariaValueMax = String(detailedMoments.length - 1);
  host.ariaValueNow = String(detailedMoments.indexOf(chosen));
  host.ariaValueText = `${chosen.title}, ${sizeText(chosen.heap)}`;
}

/** @param {Moment} moment */
function pointOf(moment) {
  return { time: moment.time, bytes: moment.heap };
}

/** @param {MouseEvent} event */
function momentUnder(event) {
  return dottedMoments[timelineChart?.nearestTo(event, dottedMoments.map(pointOf)) ?? 0];
}

/** @param {KeyboardEvent} event */
function stepThroughMoments(event) {
  const index = detailedMoments.findIndex((moment) => moment.id === currentView().at);
  /** @type {Record<string, number>} */
  const targets = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: detailedMoments.length - 1 };
  const moment = detailedMoments[targets[event.key]];
  if (!moment || !isPlainKey(event)) return;
  event.preventDefault();
  amendView(changesKeepingComparison(moment.id));
}

/** A click chooses one moment, and a drag compares two. */
export function listenToTimeline() {
  const host = byId("timeline");
  /** @type {PointerEvent | null} */
  let press = null;
  /** The earlier and the later moment of a drag that has reached this point. @param {PointerEvent} event */
  const draggedOver = (event) => {
    if (press === null || Math.abs(event.clientX - press.clientX) < SHORTEST_DRAG) return [];
    const ends = [momentUnder(press), momentUnder(event)];
    return detailedMoments.filter((moment) => ends.includes(moment));
  };
  host.addEventListener("keydown", stepThroughMoments);
  host.addEventListener("pointerdown", (event) => {
    press = event.button === 0 ? event : null;
  });
  host.addEventListener("pointermove", (event) => {
    const [earlier, later] = draggedOver(event);
    if (timelineChart && later) drawMarks(timelineChart, later, earlier);
  });
  addEventListener("pointerup", (event) => {
    if (press === null) return;
    const [earlier, later] = draggedOver(event);
    press = null;
    goTo(
      later ? { ...changesForMoment(later.id), from: earlier.id } : changesForMoment(momentUnder(event).id),
    );
  });
  host.addEventListener("pointercancel", () => {
    press = null;
    drawTimeline(currentView());
  });
}
