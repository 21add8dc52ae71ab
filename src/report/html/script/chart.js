// A chart of bytes over time in stacked bands, for the timeline and for resident memory. It is drawn in
// pixels and never scaled, so its labels stay readable at any width.

import { hideTooltip, makeSvg, showTooltip } from "./dom.js";
import { BYTE_SCALE, roundTicks, timeAxis } from "./format.js";

/** @import { Content } from "./dom.js" */

/**
 * @typedef {object} ChartSource
 * @property {number[]} times
 * @property {{colour: string, bytes: number[]}[]} bands The lowest comes first.
 * @property {{time: number, bytes: number}[]} line A dashed line over the bands, if it has points.
 */

const CHART_HEIGHT = 250;
const CHART_MARGIN = { left: 62, right: 14, top: 22, bottom: 40 };
const PIXELS_PER_TIME_TICK = 80;
const BYTE_TICKS = 5;
/** A label is centred on its point unless that is within this many pixels of the chart's edge. */
const HALF_A_LABEL = 24;

export class Chart {
  /** @param {ChartSource} source @param {number} width */
  constructor(source, width) {
    this.source = source;
    this.width = width;
    this.left = CHART_MARGIN.left;
    this.right = Math.max(width - CHART_MARGIN.right, this.left + 1);
    this.bottom = CHART_HEIGHT - CHART_MARGIN.bottom;
    this.lastTime = Math.max(source.times.at(-1) ?? 0, source.line.at(-1)?.time ?? 0, 1);

    /** The heights between the bands, from zero upwards. */
    this.edges = [source.times.map(() => 0)];
    for (const band of source.bands) {
      this.edges.push(this.edges[this.edges.length - 1].map((below, index) => below + band.bytes[index]));
    }
    const heights = [...this.edges[this.edges.length - 1], ...source.line.map((point) => point.bytes)];
    const highest = heights.reduce((most, bytes) => Math.max(most, bytes), 1);
    this.byteTicks = roundTicks(highest, BYTE_TICKS, BYTE_SCALE);
    this.ceiling = this.byteTicks[this.byteTicks.length - 1].value;

    this.svg = makeSvg("svg", { width, height: CHART_HEIGHT, "aria-hidden": true });
    this.svg.append(...this.#axes(), ...this.#bands());
  }

  /** @param {number} time */
  xOf(time) {
    return this.left + ((this.right - this.left) * time) / this.lastTime;
  }

  /** @param {number} bytes */
  yOf(bytes) {
    return this.bottom - ((this.bottom - CHART_MARGIN.top) * bytes) / this.ceiling;
  }

  /**
   * The index of the point nearest to the pointer. Height only decides among points of nearly the same time.
   * @param {MouseEvent} event @param {{time: number, bytes: number}[]} points
   */
  nearestTo(event, points) {
    const box = this.svg.getBoundingClientRect();
    const distances = points.map(({ time, bytes }) => {
      const across = Math.abs(this.xOf(time) - (event.clientX - box.left));
      return across + Math.abs(this.yOf(bytes) - (event.clientY - box.top)) / 20;
    });
    return distances.reduce((best, distance, index) => (distance < distances[best] ? index : best), 0);
  }

  #axes() {
    const { left, right, bottom } = this;
    const marks = [];
    for (const { value, label } of this.byteTicks) {
      const y = this.yOf(value);
      marks.push(makeSvg("line", { class: "grid", x1: left, x2: right, y1: y, y2: y }));
      marks.push(makeSvg("text", { class: "tick", x: left - 8, y: y + 4, "text-anchor": "end" }, label));
    }
    const mostTicks = Math.max(Math.floor((right - left) / PIXELS_PER_TIME_TICK), 3);
    for (const { value, label } of roundTicks(this.lastTime, mostTicks, timeAxis.scale)) {
      if (value > this.lastTime) break;
      const x = this.xOf(value);
      const anchor = x > this.width - HALF_A_LABEL ? "end" : "middle";
      marks.push(makeSvg("line", { class: "grid", x1: x, x2: x, y1: bottom, y2: bottom + 4 }));
      marks.push(makeSvg("text", { class: "tick", x, y: bottom + 18, "text-anchor": anchor }, label));
    }
    marks.push(
      makeSvg("text", { x: (left + right) / 2, y: bottom + 35, "text-anchor": "middle" }, timeAxis.title),
    );
    return marks;
  }

  #bands() {
    const { times, bands, line } = this.source;
    const totals = this.edges[this.edges.length - 1];
    const outlines = this.edges.map((edge) =>
      edge.flatMap((bytes, index) => this.#pointsAfter(totals[index - 1], times[index], bytes)),
    );
    const areas = bands.map(({ colour }, index) => {
      const points = [...outlines[index + 1], ...[...outlines[index]].reverse()].join(" ");
      return makeSvg("polygon", { points, style: `fill:${colour}` });
    });
    const points = line.flatMap(({ time, bytes }, index) =>
      this.#pointsAfter(line[index - 1]?.bytes, time, bytes),
    );
    return [...areas, makeSvg("polyline", { class: "baseline", points: points.join(" ") })];
  }

  /** A program may run for long before it first allocates, and a slope from zero would show growth there.
   * @param {number | undefined} previousTotal @param {number} time @param {number} bytes */
  #pointsAfter(previousTotal, time, bytes) {
    return (previousTotal === 0 ? [0, bytes] : [bytes]).map((height) => this.#point(time, height));
  }

  /** @param {number} time @param {number} bytes */
  #point(time, bytes) {
    return `${this.xOf(time).toFixed(1)},${this.yOf(bytes).toFixed(1)}`;
  }

  /** Shows a tooltip for the nearest of some points.
   * @param {{time: number, bytes: number}[]} points @param {(index: number) => Content[]} describe */
  describeOnHover(points, describe) {
    const cursor = makeSvg("line", { class: "cursor", y1: CHART_MARGIN.top, y2: this.bottom });
    this.svg.addEventListener("pointermove", (event) => {
      const index = this.nearestTo(event, points);
      cursor.setAttribute("transform", `translate(${this.xOf(points[index].time)})`);
      this.svg.append(cursor);
      showTooltip(event.clientX, event.clientY, describe(index));
    });
    this.svg.addEventListener("pointerleave", () => {
      cursor.remove();
      hideTooltip();
    });
  }
}
