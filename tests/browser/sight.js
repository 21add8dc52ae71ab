// Measures what a reader can see of the page: what is in the window, what lines up, and what stands out.

import { reader } from "./checks.js";

/** Whether the first such element is wholly within the window's height. @param {string} selector */
export function isInSight(selector) {
  return reader.page.$eval(selector, (element) => {
    const { top, bottom, height } = element.getBoundingClientRect();
    return height > 0 && top >= 0 && bottom <= innerHeight;
  });
}

/** The figures that do not end where their headings do, or that lie beyond the window's edge. */
export function figuresOutOfLine() {
  return reader.page.$$eval("table.rows", (tables) => {
    const shown = tables.filter((table) => table.checkVisibility());
    if (shown.length === 0) return ["there is no table"];
    const endOf = (/** @type {Element} */ cell) => Math.round(cell.getBoundingClientRect().right);
    return shown.flatMap((table) => {
      const headings = [...table.querySelectorAll(":scope > thead th")];
      const figures = [...table.querySelectorAll(":scope > tbody > tr > .figure")];
      const isOutOfLine = (/** @type {Element} */ cell) =>
        endOf(cell) > innerWidth ||
        endOf(cell) !== endOf(headings[/** @type {HTMLTableCellElement} */ (cell).cellIndex]);
      return figures.filter(isOutOfLine).map((cell) => cell.textContent ?? "");
    });
  });
}

/** The text that stands out least from its background, by WCAG's ratio. */
export function leastContrast() {
  return reader.page.evaluate(() => {
    const canvas = /** @type {CanvasRenderingContext2D} */ (
      document.createElement("canvas").getContext("2d")
    );
    /** The luminance of some colours laid over each other. @param {{colour: string, opacity: number}[]} layers */
    function luminanceOf(layers) {
      for (const { colour, opacity } of layers) {
        canvas.fillStyle = colour;
        canvas.globalAlpha = opacity;
        canvas.fillRect(0, 0, 1, 1);
      }
      const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => {
        const share = byte / 255;
        return share <= 0.04045 ? share / 12.92 : ((share + 0.055) / 1.055) ** 2.4;
      });
      return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
    }
    /** @param {Element | null} element @returns {{colour: string, opacity: number}[]} */
    function backgroundsOf(element) {
      if (element === null) return [];
      return [
        ...backgroundsOf(element.parentElement),
        { colour: getComputedStyle(element).backgroundColor, opacity: 1 },
      ];
    }
    let least = { contrast: Number.POSITIVE_INFINITY, text: "" };
    for (const element of document.querySelectorAll("body *")) {
      const hasText = [...element.childNodes].some((node) => node instanceof Text && node.data.trim() !== "");
      if (!hasText || !element.checkVisibility()) continue;
      const style = getComputedStyle(element);
      const ink = {
        colour: element instanceof SVGElement ? style.fill : style.color,
        opacity: Number(style.opacity),
      };
      const sides = [backgroundsOf(element), [...backgroundsOf(element), ink]].map(luminanceOf);
      const contrast = (Math.max(...sides) + 0.05) / (Math.min(...sides) + 0.05);
      if (contrast < least.contrast) least = { contrast, text: element.textContent ?? "" };
    }
    return least;
  });
}
