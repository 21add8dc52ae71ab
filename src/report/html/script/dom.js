// Makes elements. Guest text only ever enters the page through here, as a text node or an attribute's value.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes Undefined ones are left out. */
/** @typedef {Node | string} Content */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
/** The tooltip keeps this many pixels from the pointer and from the window's edges. */
const TOOLTIP_GAP = 12;

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (element === null) throw new Error(`page.html has no #${id}`);
  return element;
}

/** @param {Element} element @param {Attributes} attributes @param {Content[]} children */
function fillElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children) element.append(child);
}

/** @param {string} tag @param {Attributes} attributes @param {...Content} children */
export function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  fillElement(element, attributes, children);
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {...Content} children */
export function makeSvg(tag, attributes, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  fillElement(element, attributes, children);
  return element;
}

/** @param {Attributes} attributes @param {() => void} action @param {...Content} children */
export function makeButton(attributes, action, ...children) {
  const button = make("button", { type: "button", ...attributes }, ...children);
  button.addEventListener("click", action);
  return button;
}

/** @param {string} colour */
export function makeSwatch(colour) {
  return make("span", { class: "swatch", style: `background:${colour}` });
}

/** Shows the tooltip beside a point of the window. @param {number} x @param {number} y @param {Content[]} content */
export function showTooltip(x, y, content) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...content);
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const left = Math.min(x + TOOLTIP_GAP, clientWidth - tooltip.offsetWidth - TOOLTIP_GAP);
  const fitsBelow = y + tooltip.offsetHeight + 2 * TOOLTIP_GAP < clientHeight;
  const top = fitsBelow ? y + TOOLTIP_GAP : y - TOOLTIP_GAP - tooltip.offsetHeight;
  tooltip.style.translate = `${Math.max(left, 0)}px ${Math.max(top, 0)}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
