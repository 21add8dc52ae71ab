// Clicks and types through the page in the browser that `$BROWSER_NAME` names. tests/suite/page.rs runs this in a
// directory where it has made the profiles and their pages.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import {
  assertHas,
  assertShowsDiff,
  assertShowsSection,
  check,
  FLAT_ROWS,
  FRAME_NAMES,
  FRAMES,
  flatFigures,
  inBrowser,
  inBytes,
  reader,
  rowStarting,
  sectionRows,
} from "./checks.js";
import { PHONE } from "./reader.js";
import { summarySection } from "./reports.js";
import { figuresOutOfLine } from "./sight.js";

/** @param {string} file */
function profileIn(file) {
  return JSON.parse(readFileSync(file, "utf8"));
}

inBrowser("the page", () => {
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
    // The older program has another name, which is no change to any function, but is one to its package.
    assert.ok(!(await reader.text(FRAME_NAMES)).includes("forget_receipts"));
    await reader.page.select("#by", "package");
    await assertShowsDiff("old.json new.json --at=end --by=package", "package");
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
    assert.deepEqual(await figuresOutOfLine(), []);
    await reader.open("compared.html", "#section=scopes", PHONE);
    assert.deepEqual(await figuresOutOfLine(), []);
  });

  check("warns of a profile that is cut off, unfinished or not reproducible", async () => {
    await reader.open("cut.massif.html");
    assertHas(await reader.text("#warnings"), "This profile is cut off");
    await reader.open("unfinished.json.html");
    assertHas(await reader.text("#warnings"), "This profile is unfinished");
    assertHas(await reader.text("#warnings"), "This profile is not reproducible");
  });

  check("repeats what the run warned of, and has no warning for a snapshot that was asked for", async () => {
    await reader.open("launcher.json.html");
    assertHas(await reader.text("#warnings"), "This profile cannot have seen the heap: only ");
    await reader.open("warned.json.html");
    assertHas(await reader.text("#warnings"), "has this warning from its run: a syscall was refused");
    await reader.open("requested.json.html");
    assert.equal(await reader.text("#warnings"), "");
    assertHas(await reader.text("#facts"), "a snapshot of the running program");
  });

  check("gives the peak of a program that has only stacks", async () => {
    await reader.open("stacks.json.html");
    const { timeline } = profileIn("stacks.json");
    const most = Math.max(...timeline.map((/** @type {{stack_bytes: number}} */ each) => each.stack_bytes));
    assertHas(await reader.text("#headline"), "The stacks peaked at 3.8");
    assertHas(await reader.text("#peak"), inBytes(most));
  });

  check("draws no holder as growing back after it was freed", async () => {
    await reader.open("regrowth.massif.html");
    const heights = await reader.page.$eval("#timeline polygon", ({ points }) => {
      const ys = [...points].map((point) => point.y);
      return ys.slice(0, ys.length / 2).map((y) => Math.round(ys[ys.length - 1] - y));
    });
    assert.ok(heights[0] > 100, String(heights));
    assert.deepEqual(heights.slice(1), [0, 0, 0]);
  });

  check("draws no growth before the first allocation", async () => {
    await reader.open("swapped.html");
    for (const shape of ["polygon:last-of-type", "polyline.baseline"]) {
      const points = await reader.page.$eval(
        `#timeline ${shape}`,
        (each) => each.getAttribute("points") ?? "",
      );
      const [start, next] = points.split(" ").map((point) => point.split(",").map(Number));
      assert.ok(next[0] > start[0] + 100, points);
      assert.equal(next[1], start[1], shape);
    }
  });

  check("takes a link's line for the same one only if it held the same", async () => {
    await reader.open("small_first.json.html");
    await reader.click("#holders a", "fill (two_sizes.c:7)");
    const link = await reader.page.evaluate(() => location.hash);
    await reader.open("small_first.json.html", link);
    assert.deepEqual(await reader.rows("#holder .legend"), [["100 B", "fill (two_sizes.c:7)"]]);
    await reader.open("large_first.json.html", link);
    assertHas(await reader.text("#matches"), "may be another one in this run");
    assert.equal(await reader.text("#holder h3"), "fill (two_sizes.c)");
    assert.equal((await reader.rows("#holder .legend")).length, 2);
  });

  check("gives each line its own change, within a run and between two of one build", async () => {
    await reader.open("new.json.html", "#at=end&from=peak");
    await reader.click("#table tbody button", "main (catalog.cpp:49, 50)");
    const own = (await reader.rows("#table .legend")).filter(([, name]) => name.startsWith("main"));
    assert.deepEqual(own, [
      ["−250,000 B", "main (catalog.cpp:50)"],
      ["−150,000 B", "main (catalog.cpp:49)"],
    ]);
    await reader.open("swapped.html");
    await reader.click("#table tbody button", "fill (two_sizes.c:7, 8)");
    assert.deepEqual((await reader.rows("#table .legend")).sort(), [
      ["+700 B", "fill (two_sizes.c:7)"],
      ["−700 B", "fill (two_sizes.c:8)"],
    ]);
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
    assert.deepEqual(await reader.texts("#section [aria-expanded=true] > :first-child"), ["Definitely lost"]);
    assert.deepEqual((await sectionRows(1)).slice(0, 2), [
      ["Definitely lost nothing points to them", "10,000 B", "0.8%", "10"],
      ["forget_receipts() (catalog.cpp:44)", "10,000 B", "0.8%", "10"],
    ]);
  });

  check("shows scopes beside the baseline's, and leads to their call stacks", async () => {
    await reader.open("compared.html");
    await reader.click("#sections a", "Scopes");
    const row = rowStarting(await sectionRows(1), "load_products");
    const instructions = profileIn("new.json").scopes[0].instructions.toLocaleString("en");
    assert.deepEqual(row.slice(1), [
      "797,000 B",
      "637,600 B",
      "3,000",
      "797,000 B",
      "797,000 B",
      instructions,
    ]);
    await reader.click("#section button", "load_products");
    await reader.click("#section a", "See the call stacks");
    assert.deepEqual(await flatFigures(), [["load_products(int)", "797,000 B"]]);
  });

  check("calls the scopes of a suite its tests", async () => {
    await reader.open("suite.json.html");
    await reader.click("#sections a", "Tests");
    assert.equal(await reader.text("#section h2"), "Each test at its own peak");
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
