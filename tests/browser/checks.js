// What the files of checks share: the browser that `$BROWSER_NAME` names, and ways to read the page's figures.

import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { startBrowser } from "./browsers.js";
import { Reader } from "./reader.js";
import { changes, summarySection } from "./reports.js";

export const FLAT_ROWS = "#table > table > tbody";
export const FRAMES = "#flame button";
export const FRAME_NAMES = "#flame button b";

/** @type {Reader} */
export let reader;

/** Runs some checks in one browser. @param {string} subject @param {() => void} declareChecks */
export function inBrowser(subject, declareChecks) {
  describe(subject, () => {
    /** @type {import("puppeteer-core").Browser} */
    let browser;
    before(async () => {
      browser = await startBrowser(process.env.BROWSER_NAME ?? "");
      reader = new Reader(await browser.newPage());
    });
    after(() => browser.close());
    declareChecks();
  });
}

/** A check that also fails if the page reports an error. @param {string} name @param {() => Promise<void>} body */
export function check(name, body) {
  it(name, async () => {
    await body();
    assert.deepEqual(reader.errors.splice(0), []);
  });
}

/** @param {string} text @param {string} part */
export function assertHas(text, part) {
  assert.ok(text.includes(part), `no "${part}" in "${text}"`);
}

/** The title and one figure of each of the flat table's rows that has it. The first figure is in column 1. */
export async function flatFigures(column = 1) {
  const rows = await reader.page.$eval(FLAT_ROWS, (body) => {
    for (
      let more = body.querySelector(".more");
      more instanceof HTMLElement;
      more = body.querySelector(".more")
    ) {
      more.click();
    }
    return [...body.querySelectorAll(":scope > tr:not(.wide)")].map((row) => [
      row.querySelector("button")?.title ?? "",
      ...[...row.children].slice(1).map((cell) => cell.textContent ?? ""),
    ]);
  });
  return rows.map((row) => [row[0], row[column]]).filter(([, figure]) => !/^0( B)?$/.test(figure));
}

/** Text leaves template arguments out where it can, and the page's titles never do. @param {string[][]} rows */
function comparable(rows) {
  return rows.map(([name, figure]) => [name.replace(/(?<=\w)<.*>/, "<>"), figure]).sort();
}

/** Holds the heading and the flat table to a section of the summary. @param {string} options @param {string} start */
export async function assertShowsSection(options, start) {
  const { figures, rows } = summarySection(`${options} --top=100000`, start);
  assertHas(await reader.text("#heading"), `: ${figures[0]}`);
  assert.deepEqual(
    comparable(await flatFigures()),
    comparable(rows.map(({ name, figure }) => [name, figure])),
  );
}

/** Holds the heading and the flat table to a diff. @param {string} options */
export async function assertShowsDiff(options, by = "function") {
  const { total, rows } = changes(options, by);
  assertHas(await reader.text("#heading"), `: ${inSignedBytes(total)}, `);
  const expected = rows.map(({ name, bytes }) => [name, inSignedBytes(bytes)]);
  assert.deepEqual((await flatFigures()).sort(), expected.sort());
}

/** The rows of one of a section's tables. @param {number} part It counts from 1. */
export function sectionRows(part) {
  return reader.rows(`#section > article:nth-child(${part}) tbody`);
}

/** @param {string[][]} rows @param {string} start */
export function rowStarting(rows, start) {
  const row = rows.find(([name]) => name.startsWith(start));
  assert.ok(row, `no "${start}" in ${rows.join("\n")}`);
  return row;
}

/** @param {number} bytes */
export function inBytes(bytes) {
  return `${bytes.toLocaleString("en")} B`;
}

/** @param {number} bytes */
export function inSignedBytes(bytes) {
  if (bytes === 0) return inBytes(0);
  return (bytes < 0 ? "−" : "+") + inBytes(Math.abs(bytes));
}

/** The number in a figure, with either kind of minus sign. @param {string} figure */
export function numberIn(figure) {
  return Number(figure.replace("−", "-").replace(/[^\d-]/g, ""));
}
