// Clicks and types through the page in the browser that `$BROWSER_NAME` names. tests/suite/page.rs runs this in a
// directory where it has made the profiles and their pages.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, describe, it } from "node:test";
import { startBrowser } from "./browsers.js";
import { PHONE, Reader } from "./reader.js";
import { changes, summarySection } from "./reports.js";

const FLAT_ROWS = "#table > table > tbody";
const FRAMES = "#flame button";
const FRAME_NAMES = "#flame button b";

/** @type {import("puppeteer-core").Browser} */
let browser;
/** @type {Reader} */
let reader;

/** A check that also fails if the page reports an error. @param {string} name @param {() => Promise<void>} body */
function check(name, body) {
  it(name, async () => {
    await body();
    assert.deepEqual(reader.errors.splice(0), []);
  });
}

/** @param {string} text @param {string} part */
function assertHas(text, part) {
  assert.ok(text.includes(part), `no "${part}" in "${text}"`);
}

/** The name and the first figure of each of the flat table's rows that has one, without files and lines. */
async function flatFigures() {
  const rows = (await reader.rows(FLAT_ROWS)).filter(([, figure]) => !/^0( B)?$/.test(figure));
  return rows.map(([name, figure]) => [name.replace(/ \((in |[\w.]+:).*\)$/, ""), figure]);
}

/** Holds the heading and the flat table to a section of the summary. @param {string} options @param {string} start */
async function assertShowsSection(options, start) {
  const { figures, rows } = summarySection(`${options} --top=100`, start);
  assertHas(await reader.text("#heading"), `: ${figures[0]}`);
  assert.deepEqual((await flatFigures()).sort(), rows.map(({ name, figure }) => [name, figure]).sort());
}

/** Holds the heading and the flat table to a diff. @param {string} options */
async function assertShowsDiff(options) {
  const { total, rows } = changes(options);
  assertHas(await reader.text("#heading"), `: ${total}, `);
  assert.deepEqual((await flatFigures()).sort(), rows.sort());
}

/** The rows of one of a section's tables. @param {number} part It counts from 1. */
function sectionRows(part) {
  return reader.rows(`#section > article:nth-child(${part}) tbody`);
}

/** @param {string[][]} rows @param {string} start */
function rowStarting(rows, start) {
  const row = rows.find(([name]) => name.startsWith(start));
  assert.ok(row, `no "${start}" in ${rows.join("\n")}`);
  return row;
}

/** @param {string} file */
function profileIn(file) {
  return JSON.parse(readFileSync(file, "utf8"));
}

/** @param {number} bytes */
function inBytes(bytes) {
  return `${bytes.toLocaleString("en")} B`;
}

describe("the page", () => {
  before(async () => {
    browser = await startBrowser(process.env.BROWSER_NAME ?? "");
    reader = new Reader(await browser.newPage());
  });
  after(() => browser.close());

  check("states the peak and its holders as the summary does", async () => {
    for (const file of ["new.json", "new.massif"]) {
      await reader.open(`${file}.html`);
      const { figures, rows } = summarySection(file, "Peak: ");
      assertHas(await reader.text("#peak"), `${figures[0]}, plus ${figures[1]} of allocator overhead`);
      const expected = rows.map(({ share, figure, name }) => [share, figure, name]);
      assert.deepEqual(await reader.rows("#holders"), expected);
      assert.equal(await reader.text("#warnings"), "");
    }
  });

  check("gives the summary's totals for each moment, measure and grouping", async () => {
    await reader.open("new.json.html");
    for (const grouping of ["file", "package", "function"]) {
      await reader.page.select("#by", grouping);
      await assertShowsSection(`new.json --by=${grouping}`, "Peak: ");
    }
    await reader.click(".card", "Held at exit");
    await assertShowsSection("new.json --by=function", "Still held at exit");
    await reader.click(".card", "Bytes lost");
    await assertShowsSection("new.json --by=function", "Of that, lost");
    await reader.page.select("#measure", "allocations");
    await assertShowsSection("new.json --by=function", "Allocations");
    await reader.page.select("#measure", "temporary");
    await assertShowsSection("new.json --by=function", "Of those, temporary");
    await reader.page.select("#measure", "allocated");
    assertHas(await reader.text("#heading"), inBytes(profileIn("new.json").allocated_bytes));
    assert.equal(rowStarting(await flatFigures(), "check_prices")[1], "400,000 B");
  });

  check("shows the moment that is clicked, and the difference across a drag", async () => {
    await reader.open("new.json.html");
    const dots = await reader.page.$$eval("#timeline circle", (all) => all.map((dot) => dot.dataset.moment));
    const number = dots.findLast((id) => Number(id) > 0);
    const snapshot = await reader.box(`[data-moment="${number}"]`);
    await reader.page.mouse.click(snapshot.x, snapshot.y);
    await assertShowsSection(`new.json --by=function --at=${number}`, "Snapshot ");

    const peak = await reader.box("[data-moment=peak]");
    const end = await reader.box("[data-moment=end]");
    await reader.page.mouse.move(peak.x, peak.y);
    await reader.page.mouse.down();
    await reader.page.mouse.move(end.x, end.y, { steps: 2 });
    await reader.page.mouse.up();
    await assertShowsDiff("new.json --from=peak --to=end");
  });

  check("compares a run with its baseline", async () => {
    await reader.open("compared.html");
    await assertShowsDiff("old.json new.json");
    await reader.page.select("#at", "end");
    await assertShowsDiff("old.json new.json --at=end");
  });

  check("folds library frames until it is asked not to", async () => {
    await reader.open("new.json.html");
    const hasInnerFrame = async () => (await reader.text(FRAME_NAMES)).includes("::allocate(");
    assert.equal(await hasInnerFrame(), false);
    await reader.click("#library");
    assert.equal(await hasInnerFrame(), true);
    await reader.click("#library");
    await reader.click("#first");
    assert.deepEqual((await reader.texts(FRAME_NAMES)).slice(0, 3), [
      "All",
      "build_index(int)",
      "load_products(int)",
    ]);
  });

  check("has exact totals for a holder of thousands of small stacks", async () => {
    await reader.open("many.json.html");
    assert.equal(profileIn("many.json").stacks.length, 3001);
    assert.deepEqual(await flatFigures(), [
      ["scattered", "48,000 B"],
      ["single", "1,000 B"],
    ]);
    assert.equal(rowStarting(await reader.rows(FLAT_ROWS), "descend")[3], "48,000 B");
  });

  check("shows each line of a function, and copies rows and call chains", async () => {
    await reader.open("new.json.html");
    await reader.click("#table tbody button", "main (catalog.cpp:49, 50, 51)");
    const selected = await reader.page.$eval(`${FLAT_ROWS} > tr`, (row) => {
      getSelection()?.selectAllChildren(row);
      return String(getSelection());
    });
    assert.match(selected, /^\s*build_index\(int\) \(catalog\.cpp:36\)\s+[\d,]+ B\s/);
    await reader.click(FRAMES, "load_products");
    const lines = await reader.rows("#zoomed .legend");
    assert.deepEqual(lines[0], ["400,000 B", "load_products(int) (catalog.cpp:24)"]);
    await reader.click("#zoomed .copy");
    await reader.page.waitForFunction(
      () => document.querySelector("#zoomed .copy")?.textContent === "Copied",
    );
    assert.match(
      await reader.pasted(),
      /::assign.*\nload_products\(int\) \(catalog\.cpp:24\)\nmain \(catalog\.cpp:52\)\n$/,
    );
  });

  check("finds lines, shown names and folded frames, and says why it finds nothing", async () => {
    await reader.open("new.json.html", "#table=tree");
    assertHas(await reader.search("catalog.cpp:23"), ": 301,000 B, ");
    assert.deepEqual(await reader.texts("#table mark"), ["load_products(int)"]);
    assert.deepEqual(await reader.texts("#flame .match b"), ["load_products(int)"]);
    assertHas(await reader.search("main (catalog.cpp:50)"), ": 250,000 B, ");
    assertHas(await reader.search("vector<…>::assign"), ": 400,000 B, ");
    assertHas(await reader.search("_M_fill_assign"), ": 400,000 B, ");
    assertHas(await reader.text("#flame .folded-match b"), "::assign");
    assertHas(await reader.search("thumbnails"), "is in this profile, but has nothing in this view");
    assertHas(
      await reader.search("biuld_index"),
      "Nothing in this profile matches “biuld_index”. Did you mean “build_index”?",
    );
  });

  check("draws one peak at the headline's height, with round ticks and figures on hover", async () => {
    await reader.open("new.json.html");
    const { heap, ticks, dots } = await reader.page.evaluate(() => ({
      heap: document.querySelector("#headline strong")?.textContent ?? "",
      ticks: [...document.querySelectorAll("#timeline line.grid")].map((line) =>
        Number(line.getAttribute("y1")),
      ),
      dots: [...document.querySelectorAll("#timeline circle:not(.chosen)")].map((dot) =>
        Number(dot.getAttribute("cy")),
      ),
    }));
    const labels = await reader.texts("#timeline .tick");
    assert.deepEqual(labels.slice(0, 6), ["0", "1 MiB", "2 MiB", "3 MiB", "0", "5 M"]);
    assert.equal(await reader.text("#timeline .peak"), `Peak ${heap}`);
    const heights = dots.map((y) => `${((ticks[0] - y) / (ticks[0] - ticks[1])).toFixed(2)} MiB`);
    assert.equal(heights.filter((height) => height === heap).length, 1, heights.join());

    const peak = await reader.box("[data-moment=peak]");
    await reader.page.mouse.move(peak.x, peak.y);
    const { figures } = summarySection("new.json", "Peak: ");
    assertHas(await reader.text("#tooltip:not([hidden])"), `${figures[0]}, plus ${figures[1]}`);
  });

  check("keeps the view in its address, through Back and for another reader", async () => {
    const seen = async () => [
      ...(await Promise.all(["#at", "#by", "#search"].map((control) => reader.value(control)))),
      await reader.text("#heading, #matches, #flame, #table"),
    ];
    await reader.open("new.json.html");
    const first = await seen();
    await reader.page.select("#at", "end");
    const atEnd = await seen();
    assert.notDeepEqual(atEnd, first);
    await reader.click(FRAMES, "load_products");
    await reader.search("map");
    const last = await seen();
    const fragment = await reader.page.evaluate(() => location.hash);
    await reader.back();
    await reader.back();
    assert.deepEqual(await seen(), atEnd);
    await reader.back();
    assert.deepEqual(await seen(), first);
    await reader.open("new.json.html", fragment);
    assert.deepEqual(await seen(), last);
    await reader.open("new.json.html", "#at=9999&by=colour&zoom=x&section=%&measure=__proto__&from=old-peak");
    assert.deepEqual(await seen(), first);
  });

  check("can be used with the keyboard alone", async () => {
    const { keyboard } = reader.page;
    const focused = () => reader.text(":focus");
    await reader.open("new.json.html");
    await reader.page.focus("#first");
    await keyboard.press("Tab");
    assert.match(await focused(), /^All /);
    await keyboard.press("Tab");
    assert.equal(await focused(), "Flat table");
    await reader.pressWith("Shift", "Tab");
    await keyboard.press("ArrowDown");
    await keyboard.press("ArrowDown");
    await keyboard.press("ArrowRight");
    await keyboard.press("Enter");
    assert.equal(await reader.text("#zoomed h3"), "load_products(int)");

    await reader.page.focus("#timeline");
    await keyboard.press("x");
    await keyboard.press("End");
    assert.equal(await reader.value("#at"), "end");
    assert.equal(await reader.text("#zoomed h3"), "load_products(int)");
    await keyboard.press("Escape");
    assert.equal(await reader.text("#zoomed h3"), "");
  });

  check("is readable on a phone", async () => {
    await reader.open("new.json.html", "#table=tree&library=shown", PHONE);
    assert.ok((await reader.box("#timeline .tick")).height >= 11);
    const { overflow, narrowestName } = await reader.page.evaluate(() => ({
      overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
      narrowestName: Math.min(...[...document.querySelectorAll("td.name")].map((name) => name.clientWidth)),
    }));
    assert.ok(overflow <= 0, String(overflow));
    assert.ok(narrowestName >= 150, String(narrowestName));
  });

  check("warns of a profile that is cut off, unfinished or not reproducible", async () => {
    await reader.open("cut.massif.html");
    assertHas(await reader.text("#warnings"), "This profile is cut off");
    await reader.open("unfinished.json.html");
    assertHas(await reader.text("#warnings"), "This profile is unfinished");
    assertHas(await reader.text("#warnings"), "This profile is not reproducible");
  });

  check("keeps the program's text as text", async () => {
    await reader.open("markup.json.html");
    await reader.click(FRAMES, "</script>");
    for (const place of ["#command", "#holders", "#table", "#zoomed"]) {
      assertHas(await reader.text(place), "</script><img src=x>");
    }
    assert.deepEqual(await reader.texts("img"), []);
  });

  check("shows leaks", async () => {
    await reader.open("new.json.html");
    await reader.click("#sections a", "Leaks");
    await reader.click("#section button", "Definitely lost");
    assert.deepEqual((await sectionRows(1)).slice(0, 2), [
      ["Definitely lost nothing points to them", "10,000 B", "0.8%", "10"],
      ["forget_receipts() (catalog.cpp:44)", "10,000 B", "0.8%", "10"],
    ]);
  });

  check("shows scopes beside the baseline's, and leads to their call stacks", async () => {
    await reader.open("compared.html");
    await reader.click("#sections a", "Scopes");
    const row = rowStarting(await sectionRows(1), "load_products");
    assert.deepEqual(row.slice(1), ["797,000 B", "637,600 B", "3,000", "797,000 B", "797,000 B"]);
    await reader.click("#section button", "load_products");
    await reader.click("#section a", "See the call stacks");
    assert.deepEqual(await flatFigures(), [["load_products(int)", "797,000 B"]]);
  });

  check("shows the parts of resident memory", async () => {
    await reader.open("resident.json.html");
    await reader.click("#sections a", "Resident memory");
    const { figures, rows } = summarySection("resident.json", "Peak of resident memory");
    assertHas(await reader.text("#section > article:first-child h2"), figures[0]);
    const shown = await sectionRows(1);
    const parts = ["Live blocks", "Free memory", "Stacks", "Static data", "Shared memory", "Other mappings"];
    assert.deepEqual(
      parts.map((part) => rowStarting(shown, part).slice(1)),
      rows.map(({ figure, share }) => [figure, share]),
    );
    assert.notEqual(rowStarting(shown, "Live blocks")[1], "0 B");
  });

  check("shows processes", async () => {
    await reader.open("tree.json.html");
    await reader.click("#sections a", "Processes");
    const [largest] = summarySection("tree.json", "Largest processes").rows;
    const [first] = await sectionRows(1);
    assert.deepEqual(first.slice(0, 3), [
      "./catalog 200 process 2, pid 5000002",
      largest.figure,
      largest.share,
    ]);
    await reader.click("#section a", "See the totals by program");
    assert.equal(rowStarting(await flatFigures(), "catalog")[1], largest.figure);
  });
});
