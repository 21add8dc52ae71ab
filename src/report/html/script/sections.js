// The sections that only some profiles have, such as leaks and retainers. Their analyses have worded each and
// worked out its figures, so this only lays them out.

import { Chart } from "./chart.js";
import { data } from "./data.js";
import { byId, make, makeSwatch } from "./dom.js";
import { exactText, shareText, timeText } from "./format.js";
import { seriesColour } from "./holders.js";
import { rowList, Table } from "./table.js";
import { fragmentOf } from "./view.js";

/** @import { SectionLink, SectionPart, SectionRow } from "./data.js" */
/** @import { RowList } from "./table.js" */
/** @import { View } from "./view.js" */

/** A row that is part of a whole starts open if it has over this share of it. */
const OPEN_SECTION_SHARE = 0.1;

/** Each part keeps its table, and so the rows that the reader opened. @type {Map<SectionPart, Table>} */
const partTables = new Map();

/** @param {SectionLink} link */
function makeLink({ text, view }) {
  return make("a", { href: fragmentOf({ ...view, from: "" }), "data-reveals": "" }, text);
}

/** @param {SectionRow[]} rows @param {SectionPart} part @param {string} parent @returns {RowList} */
function sectionRows(rows, part, parent) {
  const { columns, whole, chart } = part;
  const fullBar = whole ?? part.rows.reduce((most, row) => Math.max(most, row.figures[0] ?? 0), 0);
  return rowList(rows, ({ name, note, figures, children, link, startsOpen }, index) => {
    const id = `${parent}.${index}`;
    const first = figures[0] ?? 0;
    const texts = columns.map(({ unit }, column) => {
      const figure = figures[column] ?? null;
      return figure === null ? "" : exactText(figure, unit);
    });
    if (whole !== null) texts.splice(1, 0, shareText(first, whole));
    const series = parent === "" ? (chart?.series.findIndex((each) => each.name === name) ?? -1) : -1;
    return {
      id,
      name,
      note,
      figures: texts,
      bar: first / (fullBar || 1),
      colour: series < 0 ? undefined : seriesColour(series),
      details: link ? () => makeLink(link) : undefined,
      children: sectionRows(children, part, id),
      startsOpen: startsOpen ?? (whole !== null && first > whole * OPEN_SECTION_SHARE),
    };
  });
}

/** @param {SectionPart} part */
function partTable(part) {
  const table = partTables.get(part) ?? new Table();
  partTables.set(part, table);
  const columns = [{ title: part.rowTitle }, ...part.columns];
  if (part.whole !== null) columns.splice(2, 0, { title: "Share" });
  table.show(columns, sectionRows(part.rows, part, ""));
  return table.element;
}

/** @param {NonNullable<SectionPart["chart"]>} chart @param {number} width */
function partChart({ times, series }, width) {
  const bands = series.map(({ bytes }, rank) => ({ colour: seriesColour(rank), bytes }));
  const describe = (/** @type {number} */ index) => [
    make("strong", {}, `After ${timeText(times[index])}`),
    ...series.map(({ name, bytes }, rank) =>
      make("div", {}, makeSwatch(seriesColour(rank)), `${exactText(bytes[index], "bytes")} ${name}`),
    ),
  ];
  const chart = new Chart({ times, bands, line: [] }, width);
  const tops = chart.edges[series.length];
  chart.describeOnHover(
    times.map((time, index) => ({ time, bytes: tops[index] })),
    describe,
  );
  return chart.svg;
}

/** @param {View} view */
export function drawSection(view) {
  const host = byId("section");
  const parts = data.sections.find((section) => section.id === view.section)?.parts ?? [];
  const articles = parts.map((part) => {
    const text = make("p", { class: "faint" }, part.text);
    if (part.link) text.append(" ", makeLink(part.link));
    const article = make("article", {}, make("h2", {}, part.heading), text);
    if (part.chart) article.append(partChart(part.chart, host.clientWidth));
    if (part.rows.length > 0) article.append(partTable(part));
    return article;
  });
  host.replaceChildren(...articles);
}
