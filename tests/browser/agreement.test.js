// Holds `summary`, `diff`, `export` and the page to the figures that generated profiles are known to have, for every
// grouping and every pair of moments. tests/suite/page.rs runs this in a directory of its own.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { assertHas, check, flatFigures, inBrowser, inSignedBytes, numberIn, reader } from "./checks.js";
import { FILE, generateEdit } from "./edits.js";
import { GROUPINGS, generate, MOMENTS } from "./generated.js";
import { changes, checkStatus, report, summarySection } from "./reports.js";

/** @import { Placed } from "./edits.js" */
/** @import { Stack } from "./generated.js" */
/** @typedef {[string, number][]} Pairs */
/** @typedef {(stack: Stack) => boolean} Counts */

const SEEDS = [1, 2];
/** In the last four, edits in neighbouring functions move their lines equally far by chance. */
const EDIT_SEEDS = [1, 2, 3, 4, 9, 16, 20, 23];
const WITH_CALLEES_COLUMN = 3;
/** How far the new build's lines have moved. It is the distance between a function's two lines, so one number is in both. */
const SHIFT = 2;

/** Each name's sum, without those that come to nothing. @param {Pairs} pairs */
function summed(pairs) {
  /** @type {Map<string, number>} */
  const sums = new Map();
  for (const [name, amount] of pairs) sums.set(name, (sums.get(name) ?? 0) + amount);
  return Object.fromEntries([...sums].filter(([, sum]) => sum !== 0));
}

/** @param {Stack[]} stacks @param {string} by @param {string} at @returns {Pairs} */
function held(stacks, by, at, sign = 1) {
  return stacks.map((stack) => [stack.groups[by], sign * stack.bytes[at]]);
}

/** A recursive function counts once. @param {string[]} names @param {number} bytes @returns {Pairs} */
function passingThrough(names, bytes) {
  return [...new Set(names)].map((name) => [name, bytes]);
}

/** @param {number} [column] */
async function onPage(column) {
  return summed((await flatFigures(column)).map(([name, figure]) => [name, numberIn(figure)]));
}

/** The page calls a process's frame its program. @param {string} by */
function pageGrouping(by) {
  return by === "process" ? "program" : by;
}

/** The first two cells of each row. @param {string} options */
function inCsv(options) {
  const rows = [...report(`export ${options} --format=csv`).matchAll(/^(\d+),"([^"]*)"/gm)];
  return summed(rows.map(([, bytes, name]) => [name, Number(bytes)]));
}

/** @param {string} options */
function foldedStacks(options) {
  const lines = [...report(`export ${options} --format=folded`).matchAll(/^(.*) (\d+)$/gm)];
  return lines.map(([, names, bytes]) => ({ names: names.split(";"), bytes: Number(bytes) }));
}

/** What Go's own tool makes of an export. @param {string} options */
function inPprof(options) {
  report(`export ${options} --format=pprof -o heap`);
  const words = ["tool", "pprof", "-top", "-unit=B", "-nodefraction=0", "heap"];
  const rows = [
    ...execFileSync("go", words, { encoding: "utf8", stdio: "pipe" }).matchAll(
      /^ *(\d+)B? +\S+% +\S+% +(\d+)B? +\S+% +(.*)$/gm,
    ),
  ];
  return {
    own: summed(rows.map(([, own, , name]) => [name, Number(own)])),
    withCallees: summed(rows.map(([, , all, name]) => [name, Number(all)])),
  };
}

/** @param {Record<string, number>} sums */
function onlyFunctions(sums) {
  return summed(Object.entries(sums).filter(([name]) => !/^\((thread|process)\) /.test(name)));
}

/** @param {Stack[]} stacks @param {string} by @param {string} at */
async function checkMoment(stacks, by, at) {
  const options = `new.json --by=${by} --at=${at}`;
  const expected = summed(held(stacks, by, at));
  const { rows } = summarySection(
    `${options} --top=100`,
    { peak: "Peak", end: "Still held" }[at] ?? "Snapshot",
  );
  assert.deepEqual(
    summed(rows.map(({ name, figure }) => [name, numberIn(figure)])),
    expected,
    `summary ${options}`,
  );
  assert.deepEqual(inCsv(options), expected, `csv ${options}`);
  await reader.show({ by: pageGrouping(by), at, from: "", library: "shown" });
  assert.deepEqual(await onPage(), expected, `page ${options}`);
  if (by !== "function") {
    const leaves = summed(foldedStacks(options).map(({ names, bytes }) => [names[names.length - 1], bytes]));
    assert.deepEqual(leaves, expected, `folded ${options}`);
    assert.deepEqual(inPprof(options).own, expected, `pprof ${options}`);
    return;
  }
  // These stacks keep the library code below their holders, so a function's figure there is with its callees.
  const titles = (/** @type {Stack} */ stack) => stack.calls.map((call) => call.func.title);
  const withCallees = summed(stacks.flatMap((stack) => passingThrough(titles(stack), stack.bytes[at])));
  const folded = summed(foldedStacks(options).flatMap(({ names, bytes }) => passingThrough(names, bytes)));
  assert.deepEqual(onlyFunctions(folded), withCallees, `folded ${options}`);
  assert.deepEqual(onlyFunctions(inPprof(options).withCallees), withCallees, `pprof ${options}`);
  assert.deepEqual(onlyFunctions(await onPage(WITH_CALLEES_COLUMN)), withCallees, `page ${options}`);
  assert.deepEqual(inCsv(`new.json --at=${at}`), expected, `csv of stacks ${options}`);
}

/** @param {Stack[]} older They are the newer ones within one run. @param {Stack[]} newer @param {string} from @param {string} to */
async function checkComparison(older, newer, from, to) {
  const files = older === newer ? "new.json" : "old.json new.json";
  const moments = { at: to, from: older === newer ? from : `old-${from}` };
  for (const by of GROUPINGS) {
    const options = `${files} --by=${by} --from=${from} --to=${to}`;
    const expected = summed([...held(newer, by, to), ...held(older, by, from, -1)]);
    assert.deepEqual(
      summed(changes(options, by).rows.map(({ name, bytes }) => [name, bytes])),
      expected,
      `diff ${options}`,
    );
    await reader.show({ by: pageGrouping(by), ...moments });
    assert.deepEqual(await onPage(), expected, `page ${options}`);
  }
  // A line has its own change. Two unrelated runs give no sign of which line is which, so the page must say so.
  const onLines = (/** @type {Stack[]} */ stacks, /** @type {string} */ at, /** @type {Counts} */ counts) =>
    stacks.filter(counts).reduce((sum, stack) => sum + stack.bytes[at], 0);
  const isCounted = (/** @type {number} */ line) => older !== newer || line === 10;
  /** @type {[Record<string, string>, Counts][]} */
  const choices = [
    [
      { holder: `walk (plug.c:${10 + SHIFT})` },
      ({ holder, calls }) => holder.func.name === "walk" && isCounted(holder.line) && !isWrapped(calls),
    ],
    [
      { search: `plug.c:${10 + SHIFT}` },
      ({ calls }) => calls.some((call) => call.func.file === "plug.c" && isCounted(call.line)),
    ],
  ];
  for (const [choice, counts] of to === "0" ? [] : choices) {
    await reader.show({ ...choice, ...moments });
    const answer = await reader.text("#matches");
    assertHas(answer, `: ${inSignedBytes(onLines(newer, to, counts) - onLines(older, from, counts))}, `);
    assert.equal(answer.includes("plug.c:12 to 14 less the baseline's 10 to 12"), older !== newer, answer);
  }
}

/** The statements that a row's label says it compares. @param {string} label @param {Placed[]} older @param {Placed[]} newer */
function claimOf(label, older, newer) {
  const [, name, first, last = first, remark] = /^(\w+) \(.*?:(\d+)(?: to (\d+))?(.*)\)$/.exec(label) ?? [];
  const [, oldFirst = first, oldLast = oldFirst] = /(\d+)(?: to (\d+))?/.exec(remark) ?? [];
  const within = (/** @type {Placed[]} */ all, /** @type {string} */ from, /** @type {string} */ to) =>
    all.filter((each) => each.name === name && each.line >= Number(from) && each.line <= Number(to));
  return {
    before: remark === " in this run" ? [] : within(older, oldFirst, oldLast),
    after: remark === " in the baseline" ? [] : within(newer, first, last),
    isOneStatement: remark === "" || remark.startsWith(", was"),
  };
}

/** @param {Placed[]} statements */
function bytesOf(statements) {
  return statements.reduce((sum, { bytes }) => sum + bytes, 0);
}

/** Every row of lost bytes must be true of the source, and the page must say the same. @param {number} seed */
async function checkEdit(seed) {
  const { older, newer } = generateEdit(seed);
  writeFileSync("old.json", JSON.stringify(older.json));
  writeFileSync("new.json", JSON.stringify(newer.json));
  report("html new.json --baseline=old.json -o page.html");
  await reader.open("page.html");
  const rows = [
    ...report("diff old.json new.json").matchAll(/^ *(\S+) B {2}(.*?) <- .*, definitely lost$/gm),
  ];
  let total = 0;
  let followed = 0;
  for (const [, figure, label] of rows) {
    const { before, after, isOneStatement } = claimOf(label, older.statements, newer.statements);
    assert.equal(numberIn(figure), bytesOf(after) - bytesOf(before), label);
    total += numberIn(figure);
    // A function's only line stands for the function, whatever statement it has.
    const isOnlyLine = newer.statements.filter(({ name }) => name === after[0]?.name).length === 1;
    if (isOneStatement && !(isOnlyLine && !label.includes("was"))) {
      assert.equal(before[0].id, after[0].id, label);
      followed += 1;
    }
    if (after.length === 0) continue;
    await reader.show({ search: `${FILE}:${after[0].line}` });
    assertHas(await reader.text("#matches"), `: ${inSignedBytes(numberIn(figure))}, `);
  }
  assert.equal(total, bytesOf(newer.statements) - bytesOf(older.statements));
  // The lines that have gone are the file's too, though the baseline was built elsewhere.
  for (const search of [FILE, `/home/new/${FILE}`]) {
    await reader.show({ search });
    const answer = await reader.text("#matches");
    assertHas(answer, `: ${inSignedBytes(total)}, `);
    assert.ok(!answer.includes("Several files"), answer);
  }
  assert.ok(followed > 0, "no line that grew was followed");
}

/** A budget counts the stacks through the namesake that it names, and no other's. @param {Stack[]} stacks */
function checkBudgets(stacks) {
  const titles = (/** @type {Stack} */ stack) => stack.calls.map((call) => call.func.title);
  const expected = summed(stacks.flatMap((stack) => passingThrough(titles(stack), stack.bytes.peak)));
  for (const [title, bytes] of Object.entries(expected)) {
    const statuses = [bytes, bytes - 1].map((size) =>
      checkStatus("new.json", `--max-function=${title}=${size}`),
    );
    assert.deepEqual(statuses, [0, 1], title);
  }
}

/** A call through a wrapper is a holder's row of its own. @param {Stack["calls"]} calls */
function isWrapped(calls) {
  return calls.some((call) => call.func.name === "xmalloc");
}

inBrowser("every report", () => {
  for (const seed of EDIT_SEEDS) {
    check(`gives no line another's change after the edits of seed ${seed}`, () => checkEdit(seed));
  }
  for (const seed of SEEDS) {
    check(`gives the right figures for seed ${seed}`, async () => {
      const older = generate(seed, "/build/old", 0);
      const newer = generate(seed + SEEDS.length, "/home/new", SHIFT);
      writeFileSync("old.json", JSON.stringify(older.json));
      writeFileSync("new.json", JSON.stringify(newer.json));
      checkBudgets(newer.stacks);
      report("html new.json --baseline=old.json -o page.html");
      await reader.open("page.html");
      for (const to of MOMENTS) {
        // The first snapshot is empty, and only worth comparing with.
        for (const by of to === "0" ? [] : GROUPINGS) await checkMoment(newer.stacks, by, to);
        for (const from of MOMENTS) {
          await checkComparison(newer.stacks, newer.stacks, from, to);
          await checkComparison(older.stacks, newer.stacks, from, to);
        }
      }
    });
  }
});
