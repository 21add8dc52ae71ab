// Writes sizes, counts, times and shares, and chooses round ticks for them.

import { data } from "./data.js";

/** @import { Unit } from "./data.js" */
/** @typedef {{step: number, units: string[]}} Scale Each unit is `step` times the one before. */

/** @type {Scale} */
export const BYTE_SCALE = { step: 1024, units: [" B", " KiB", " MiB", " GiB", " TiB"] };
/** @type {Scale} */
const COUNT_SCALE = { step: 1000, units: ["", " k", " M", " G", " T"] };
/** @type {Scale} */
const CLOCK_SCALE = { step: 1000, units: [" ms", " s"] };

/** @type {Record<string, {scale: Scale, title: string, noun: string} | undefined>} */
const TIME_UNITS = {
  i: { scale: COUNT_SCALE, title: "Instructions run", noun: " instructions" },
  ms: { scale: CLOCK_SCALE, title: "Time", noun: "" },
  B: { scale: BYTE_SCALE, title: "Bytes allocated and freed", noun: " allocated and freed" },
};

/** A massif.out from another tool may have a unit of its own. */
export const timeAxis = TIME_UNITS[data.timeUnit] ?? {
  scale: COUNT_SCALE,
  title: `Time in ${data.timeUnit}`,
  noun: ` ${data.timeUnit}`,
};

const WITH_COMMAS = new Intl.NumberFormat("en");
const ROUND_STEPS = [1, 2, 5, 10];

/** The index of the largest unit that a value reaches. @param {number} value @param {Scale} scale */
function unitReached(value, { step, units }) {
  let power = 0;
  while (power + 1 < units.length && value >= step ** (power + 1)) power += 1;
  return power;
}

/** @param {number} value @param {Scale} scale */
function scaledText(value, scale) {
  const power = unitReached(value, scale);
  const scaled = value / scale.step ** power;
  const rounded = scaled < 100 ? Number(scaled.toPrecision(3)) : Math.round(scaled);
  return `${rounded}${scale.units[power]}`;
}

/** @param {number} bytes */
export function sizeText(bytes) {
  return scaledText(bytes, BYTE_SCALE);
}

/** @param {number} time */
export function timeText(time) {
  return scaledText(time, timeAxis.scale) + timeAxis.noun;
}

/** @param {number} amount @param {Unit} unit */
export function exactText(amount, unit) {
  return WITH_COMMAS.format(amount) + (unit === "bytes" ? " B" : "");
}

/** @param {number} amount @param {Unit} unit */
export function briefText(amount, unit) {
  return unit === "bytes" ? sizeText(amount) : exactText(amount, unit);
}

/** @param {number} change @param {Unit} unit @param {(amount: number, unit: Unit) => string} write */
export function signedText(change, unit, write) {
  if (change === 0) return write(0, unit);
  return (change < 0 ? "−" : "+") + write(Math.abs(change), unit);
}

/** @param {number} part @param {number} whole */
export function shareText(part, whole) {
  return `${((100 * part) / (whole || 1)).toFixed(1)}%`;
}

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * Round values from zero up to the first that reaches `greatest`, with at most `most` steps between them.
 * @param {number} greatest @param {number} most @param {Scale} scale
 */
export function roundTicks(greatest, most, scale) {
  const power = unitReached(greatest, scale);
  const unit = scale.step ** power;
  const leastStep = Math.max(greatest / most, 1) / unit;
  const decade = 10 ** Math.floor(Math.log10(leastStep));
  const step = decade * (ROUND_STEPS.find((round) => round * decade >= leastStep) ?? 1);
  const ticks = [{ value: 0, label: "0" }];
  for (let count = 1; ticks[count - 1].value < greatest; count++) {
    const inUnits = Number((count * step).toPrecision(6));
    ticks.push({ value: inUnits * unit, label: `${inUnits}${scale.units[power]}` });
  }
  return ticks;
}
