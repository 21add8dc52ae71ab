// Uses the page of a Python, a Rust and a Go program. tests/suite/page.rs has profiled `new/store.*`, and an older
// `old/store.*` whose lines lie elsewhere and whose first size is the larger.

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
  inSignedBytes,
  numberIn,
  reader,
  rowStarting,
} from "./checks.js";
import { LAPTOP, PHONE } from "./reader.js";
import { summarySection } from "./reports.js";
import { figuresOutOfLine, isInSight, leastContrast } from "./sight.js";

/** @typedef {{ending: string, fill: string, descend: string, variable: string}} Language */

/** @type {Language[]} */
const LANGUAGES = [
  { ending: "py", fill: "fill", descend: "descend", variable: "store.kept" },
  { ending: "rs", fill: "store::fill", descend: "store::descend", variable: "store::KEPT" },
  { ending: "go", fill: "main.fill", descend: "main.descend", variable: "main.kept" },
];
const LEAST_CONTRAST = 4.5;

/** One of the lines of `fill`, by the comment that ends it. @param {Language} language @param {string} comment */
function lineOf({ ending, fill }, comment, side = "new", at = "peak") {
  const lines = readFileSync(`${side}/store.${ending}`, "utf8").split("\n");
  const number = lines.findIndex((line) => line.endsWith(` ${comment}`)) + 1;
  const label = `${fill} (store.${ending}:${number})`;
  const { rows } = summarySection(
    `${side}/${ending}.json --at=${at} --top=100`,
    at === "peak" ? "Peak" : "Still held",
  );
  return { number, label, bytes: numberIn(rows.find((row) => row.name === label)?.figure ?? "0") };
}

/** The figure of each holder that the details of a function's row list. @param {string} name */
async function linesInRow(name) {
  await reader.click("#table tbody button", `${name} (`);
  const rows = await reader.rows("#table .legend");
  return Object.fromEntries(rows.map(([figure, label]) => [label, figure]));
}

/** Zooms in on the deepest of the recursive calls. @param {Language} language */
async function zoomDeep({ descend }) {
  const names = await reader.texts(FRAME_NAMES);
  await (await reader.page.$$(FRAMES))[names.lastIndexOf(descend)].click();
  assert.equal(await reader.text("#zoomed h3"), descend);
}

/** @param {Language} language */
function checkFigures(language) {
  const { ending, fill } = language;
  const profile = `new/${ending}.json`;

  check(`${ending}: has the figures of summary and diff`, async () => {
    await reader.open(`new/${ending}.html`);
    for (const grouping of ["file", "package", "function"]) {
      await reader.page.select("#by", grouping);
      await assertShowsSection(`${profile} --by=${grouping}`, "Peak: ");
    }
    await reader.page.select("#from", "0");
    await assertShowsDiff(`${profile} --from=0 --to=peak`);
  });

  check(`${ending}: gives a change within a run to its own line`, async () => {
    await reader.open(`new/${ending}.html`, "#at=end&from=peak");
    await assertShowsDiff(`${profile} --from=peak --to=end`);
    const scratch = lineOf(language, "scratch");
    const lines = await linesInRow(fill);
    const left = lineOf(language, "scratch", "new", "end");
    assert.equal(lines[scratch.label], inSignedBytes(left.bytes - scratch.bytes));
    assert.equal(lines[lineOf(language, "first").label], undefined);
  });

  check(`${ending}: gives a change between builds to its own line`, async () => {
    await reader.open(`${ending}.compared.html`);
    await assertShowsDiff(`old/${ending}.json ${profile}`);
    assert.ok(!(await reader.texts(FRAME_NAMES)).includes(language.descend));
    const lines = await linesInRow(fill);
    for (const comment of ["first", "second"]) {
      const [old, now] = [lineOf(language, comment, "old"), lineOf(language, comment)];
      assert.ok(Math.abs(now.bytes - old.bytes) > 500_000);
      assert.equal(
        lines[now.label.replace(/\)$/, `, was ${old.number})`)],
        inSignedBytes(now.bytes - old.bytes),
      );
    }
  });

  check(`${ending}: finds a line as a compiler writes it, and adds up only that`, async () => {
    await reader.open(`new/${ending}.html`);
    const { number, label, bytes } = lineOf(language, "second");
    const report = await reader.search(`new/store.${ending}:${number}:9`);
    assertHas(report, `: ${inBytes(bytes)}, `);
    assert.ok(!report.includes("No file"), report);
    assert.deepEqual(
      (await reader.rows(FLAT_ROWS)).map((row) => row.slice(0, 2)),
      [[label, inBytes(bytes)]],
    );
    await reader.click("#tables a", "Call tree");
    assert.equal(rowStarting(await reader.rows(FLAT_ROWS), fill)[1], inBytes(bytes));
    for (const pasted of [`--> store.${ending}:${number}:9`, `store.${ending}:${number} +0x1d`])
      assertHas(await reader.search(pasted), `: ${inBytes(bytes)}, `);
    for (const part of [`tore.${ending}:${number}`, `tore.${ending}`])
      assertHas(await reader.search(part), "Nothing in this profile matches");
  });
}

/** @param {Language} language */
function checkHandling(language) {
  const { ending, descend, fill } = language;
  const page = `new/${ending}.html`;

  check(`${ending}: shows a clicked holder's own chains, in sight`, async () => {
    await reader.open(page, "", PHONE);
    const { label, bytes } = lineOf(language, "first");
    await reader.click("#holders a", label);
    assert.ok(await isInSight("#holder h3"));
    assert.deepEqual(await reader.rows("#holder .legend"), [[inBytes(bytes), label]]);
    await reader.click("#holder .copy");
    await reader.page.waitForFunction(
      () => document.querySelector("#holder .copy")?.textContent === "Copied",
    );
    assertHas(await reader.pasted(), `${label}\n`);
    await reader.click("#all-holders");
    await reader.click("#table tbody button", `${fill} (`);
    assert.ok(!(await reader.text("#table details[open]")).includes(descend));
  });

  check(`${ending}: marks the callers that a deep zoom leaves out, and zooms out by touch`, async () => {
    await reader.open(page, "", PHONE);
    const rowOf = (/** @type {string} */ selector) =>
      reader.page.$$eval(selector, (cells) =>
        Math.max(...cells.map((cell) => Number(cell.getAttribute("data-row")))),
      );
    const deepest = `${FRAMES}[aria-label^="${descend} "]`;
    const [first, depth] = [await reader.texts(FRAME_NAMES), await rowOf(deepest)];
    await zoomDeep(language);
    const standsFor = depth - (await rowOf(deepest)) + 1;
    assert.equal((await reader.texts(FRAME_NAMES))[1], `… ${standsFor} more frames`);
    await reader.page.tap("#zoom-out");
    await reader.page.waitForFunction(() => location.hash === "");
    assert.deepEqual(await reader.texts(FRAME_NAMES), first);
  });

  check(`${ending}: chooses the moment that the tooltip names, and ends a comparison`, async () => {
    await reader.open(page);
    await reader.show({ at: "end", from: "peak" });
    const { x, y, width } = await reader.box("#timeline");
    for (const share of [-0.3, -0.1, 0.1, 0.3, 0.45]) {
      await reader.page.mouse.move(x + share * width, y);
      const [named] = (await reader.text("#tooltip strong")).split(", after");
      assert.match(named, /^(Peak|Exit|Snapshot)/);
      await reader.page.mouse.click(x + share * width, y);
      assertHas(await reader.text("#at option:checked"), `${named}: `);
      assert.equal(await reader.value("#from"), "");
    }
  });

  check(`${ending}: compares the peak with the baseline's again`, async () => {
    await reader.open(`${ending}.compared.html`);
    await reader.page.select("#at", "0");
    assert.equal(await reader.value("#from"), "");
    await reader.page.select("#at", "peak");
    assert.equal(await reader.value("#from"), "old-peak");
    await reader.show({ at: "end", from: "0" });
    const peak = await reader.box("[data-moment=peak]");
    await reader.page.mouse.click(peak.x, peak.y);
    assert.equal(await reader.value("#from"), "old-peak");
  });

  check(`${ending}: opens a link on its result, on another run's page too`, async () => {
    await reader.open(page);
    await reader.click(FRAMES, descend);
    const zoom = await reader.page.evaluate(() => location.hash);
    await reader.open(`old/${ending}.html`, zoom, LAPTOP);
    assert.equal(await reader.text("#zoomed h3"), descend);
    assert.ok(await isInSight(FRAMES));
    assert.equal(await reader.text("#not-found"), "");
    const other = LANGUAGES.find((each) => each !== language)?.ending;
    await reader.open(`new/${other}.html`, `${zoom}&at=9999`, LAPTOP);
    assert.equal(await reader.text("#zoomed"), "");
    assertHas(await reader.text("#not-found"), "cannot be found here");
    assertHas(await reader.text("#not-found"), "no moment “9999”");
    assert.ok(await isInSight("#not-found"));
    const holder = `#${new URLSearchParams({ holder: lineOf(language, "first").label })}`;
    await reader.open(`old/${ending}.html`, holder);
    assertHas(await reader.text("#matches"), "This run has no such line");
    assertHas(await reader.text("#holder .legend"), lineOf(language, "first", "old").label);
    await reader.open(`new/${other}.html`, holder);
    assertHas(await reader.text("#matches"), "Nothing in this profile matches");
  });

  check(`${ending}: can be read on a phone, and in the dark`, async () => {
    for (const fragment of ["", "#from=&table=tree", "#section=retainers"]) {
      await reader.open(`${ending}.compared.html`, fragment, PHONE);
      assert.deepEqual(await figuresOutOfLine(), [], fragment);
    }
    const cutOff = await reader.page.$$eval(".card > *", (parts) =>
      parts
        .filter((part) => part.scrollHeight > part.clientHeight + 1 || part.scrollWidth > part.clientWidth)
        .map((part) => part.textContent),
    );
    assert.deepEqual(cutOff, []);
    assertHas(await reader.text(".card"), `(store.${ending}:`);
    for (const fragment of ["#from=", "#at=end&from=peak", `#search=${fill}`]) {
      await reader.open(`${ending}.compared.html`, fragment);
      await reader.click("#theme");
      const { contrast, text } = await leastContrast();
      assert.ok(contrast >= LEAST_CONTRAST, `${contrast} for "${text}"`);
    }
  });

  check(`${ending}: names the variable that keeps the memory`, async () => {
    await reader.open(page);
    await reader.click("#sections a", "Retainers");
    const atExit = await reader.rows("#section > article:nth-child(2) tbody");
    assert.ok(numberIn(rowStarting(atExit, language.variable)[1]) > 4_000_000);
  });
}

inBrowser("the page of each language", () => {
  for (const language of LANGUAGES) {
    checkFigures(language);
    checkHandling(language);
  }

  check("has a <module> for each of Python's files", async () => {
    await reader.open("new/py.html");
    const rows = await flatFigures();
    const bars = await reader.texts(FRAME_NAMES);
    for (const [file, letters] of Object.entries({
      "rows.py": 4,
      "disk/__init__.py": 4,
      "net/__init__.py": 3,
    })) {
      const overhead = numberIn(rowStarting(rows, `<module> (${file})`)[1]) - 100_000 * letters;
      assert.ok(overhead > 0 && overhead < 1000, `${file}: ${overhead}`);
    }
    assert.ok(
      bars.includes("<module> (store.py)") && bars.includes("<module> (json/__init__.py)"),
      bars.join(),
    );
    await reader.page.click("#library");
    await reader.search("<module>");
    const withCallees = await flatFigures(3);
    rowStarting(withCallees, "<module> (json/__init__.py)");
    rowStarting(withCallees, "<module> (decoder.py)");
  });

  check("tells a file from those whose names end like it, and says which it found", async () => {
    await reader.open("new/py.html");
    for (const search of ["s.py:2", "s.py", 'File "new/s.py", line 2, in <module>']) {
      await reader.search(search);
      assert.deepEqual(
        (await flatFigures(3)).map(([name]) => name),
        ["<module> (s.py)"],
        search,
      );
    }
    await reader.search("net/__init__.py:2");
    assert.deepEqual(
      (await flatFigures()).map(([name]) => name),
      ["<module> (net/__init__.py)"],
    );
    assertHas(await reader.search("__init__.py:2"), "Several files have that name");
    assertHas(await reader.search("src/rows.py:2"), "No file’s path ends in “src/rows.py”");
  });

  check("says where each of an import's chains ends", async () => {
    await reader.open("new/py.html", `#${new URLSearchParams({ holder: "<module> (store.py:3)" })}`);
    const chains = await reader.texts("#holder summary");
    assert.equal(chains.length, 3);
    for (const chain of chains) assert.match(chain, / B <module> \(store\.py:3\), in \S+ \(.+\)$/);
  });

  check("spells out Rust's lost cycle", async () => {
    await reader.open("new/rs.html", "#section=retainers");
    await reader.click("#section > article:nth-child(2) button", "(lost)");
    assertHas(await reader.text("#section > article:nth-child(2)"), "1 cycle: ");
  });

  check("shows Go's stuck goroutines", async () => {
    await reader.open("new/go.html", "#section=retainers");
    assertHas(await reader.text("#section"), "stuck in chan receive at main.waitForEver (store.go:");
  });
});
