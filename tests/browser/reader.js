// Uses a page as a person would: with the mouse and the keyboard, and by reading what is on the screen.

import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { DEADLINE_MS } from "./browsers.js";

/** @import { KeyInput, Page } from "puppeteer-core" */

export const DESKTOP = { width: 1280, height: 1400 };
export const LAPTOP = { width: 1280, height: 600 };
export const PHONE = { width: 390, height: 844 };

export class Reader {
  /** What the page's script threw, or the browser complained of. @type {string[]} */
  errors = [];

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    page.setDefaultTimeout(DEADLINE_MS);
    page.on("pageerror", (error) => this.errors.push(String(error)));
    page.on("console", (message) => {
      if (message.type() === "error") this.errors.push(message.text());
    });
  }

  /** Loads a page afresh from `file://`. @param {string} file @param {string} [fragment] */
  async open(file, fragment = "", size = DESKTOP) {
    await this.page.goto("about:blank");
    await this.page.setViewport(size);
    await this.page.goto(pathToFileURL(resolve(file)) + fragment);
  }

  /** Goes to a view of the page that is open. @param {Record<string, string>} view */
  show(view) {
    return this.page.evaluate(
      (fragment) => {
        history.replaceState(history.state, "", fragment);
        dispatchEvent(new Event("hashchange"));
      },
      `#${new URLSearchParams(view)}`,
    );
  }

  /** @param {string} selector */
  texts(selector) {
    return this.page.$$eval(selector, (elements) => elements.map((element) => element.textContent ?? ""));
  }

  /** @param {string} selector */
  async text(selector) {
    return (await this.texts(selector)).join("\n");
  }

  /** The cells of each row, without the lines that hold details. @param {string} body */
  rows(body) {
    return this.page.$$eval(`${body} > tr:not(.wide)`, (rows) =>
      rows.map((row) => [...row.children].map((cell) => cell.textContent ?? "")),
    );
  }

  /** What a menu or a box is set to. @param {string} selector */
  value(selector) {
    return this.page.$eval(selector, (control) => /** @type {HTMLInputElement} */ (control).value);
  }

  /** Where the first such element is in the window. @param {string} selector */
  box(selector) {
    return this.page.$eval(selector, (element) => {
      const { x, y, width, height } = element.getBoundingClientRect();
      return { x: x + width / 2, y: y + height / 2, width, height };
    });
  }

  /** Clicks the first such element whose text starts like this. @param {string} selector @param {string} text */
  async click(selector, text = "") {
    const index = (await this.texts(selector)).findIndex((each) => each.startsWith(text));
    if (index < 0) throw new Error(`no ${selector} starts with "${text}"`);
    await (await this.page.$$(selector))[index].click();
  }

  /** @param {KeyInput} modifier @param {KeyInput} key */
  async pressWith(modifier, key) {
    await this.page.keyboard.down(modifier);
    await this.page.keyboard.press(key);
    await this.page.keyboard.up(modifier);
  }

  /** Types over what the search box has, and returns the answer. @param {string} text */
  async search(text) {
    await this.page.focus("#search");
    await this.pressWith("Control", "a");
    await this.page.keyboard.type(text);
    return this.text("#matches");
  }

  /** Presses Back, and waits for the page to hear of it. */
  back() {
    return this.page.evaluate(
      () =>
        new Promise((heard) => {
          addEventListener("hashchange", () => heard(null), { once: true });
          history.back();
        }),
    );
  }

  /** What the clipboard gives when it is pasted into a new text box. */
  async pasted() {
    await this.page.evaluate(() => document.body.appendChild(document.createElement("textarea")).focus());
    await this.pressWith("Control", "v");
    return this.value("textarea");
  }
}
