// The figures that `emumassif-report` prints, which those on the page must equal. `$REPORT` is that command.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";

const REPORT = process.env.REPORT ?? "emumassif-report";
const LONGEST_REPORT = 1 << 26;

/** @param {string} line */
export function report(line) {
  return execFileSync(REPORT, line.split(" "), {
    encoding: "utf8",
    maxBuffer: LONGEST_REPORT,
  });
}

/** The exit status of `check`. @param {string[]} words */
export function checkStatus(...words) {
  return spawnSync(REPORT, ["check", ...words]).status;
}

/** The section of a summary whose heading starts like this. It must have rows.
 * @param {string} options @param {string} start */
export function summarySection(options, start) {
  const summary = report(`summary ${options}`);
  const section = summary.split("\n\n").find((each) => each.startsWith(start));
  assert.ok(section, `no "${start}" in ${summary}`);
  const [heading, ...lines] = section.split("\n");
  const rows = [];
  for (const line of lines) {
    const row = /^ +([\d.]+%) +([\d,]+(?: B)?) {2}(.*)$/.exec(line);
    if (row) rows.push({ share: row[1], figure: row[2], name: row[3] });
  }
  assert.notEqual(rows.length, 0, section);
  const afterNumber = heading.replace(/^Snapshot \d+/, "");
  const figures = [...afterNumber.matchAll(/\d[\d,]*\d(?: B)?|\d(?: B)?/g)].map(([figure]) => figure);
  return { figures, rows };
}

/** The total change in a diff, and each group's. @param {string} options @param {string} by Its grouping. */
export function changes(options, by = "function") {
  /** @type {{change_bytes: number, changes: Record<string, string | number>[]}} */
  const diff = JSON.parse(report(`diff ${options} --format=json`));
  const rows = diff.changes.map((change) => ({
    name: String(change[by]),
    bytes: Number(change.change_bytes),
  }));
  return { total: diff.change_bytes, rows };
}
