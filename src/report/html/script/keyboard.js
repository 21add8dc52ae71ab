// Makes a group of many buttons one stop for the Tab key, with the arrow keys to move inside it.

/** @param {Element} container @returns {HTMLElement[]} */
export function itemsIn(container) {
  return [...container.querySelectorAll("[data-item]")].filter((item) => item instanceof HTMLElement);
}

/**
 * Call this once for a container whose buttons have `data-item`.
 * @param {HTMLElement} container
 * @param {(key: string, item: HTMLElement, items: HTMLElement[]) => HTMLElement | undefined} neighbourOf
 */
export function moveWithArrows(container, neighbourOf) {
  container.addEventListener("keydown", (event) => {
    const item = event.target;
    if (!isPlainKey(event) || !(item instanceof HTMLElement) || item.dataset.item === undefined) return;
    const items = itemsIn(container);
    const neighbour = neighbourOf(event.key, item, items);
    if (!neighbour) return;
    event.preventDefault();
    for (const each of items) each.tabIndex = each === neighbour ? 0 : -1;
    neighbour.focus();
  });
}

/** Alt and an arrow, for one, is the browser's Back. @param {KeyboardEvent} event */
export function isPlainKey(event) {
  return !event.altKey && !event.ctrlKey && !event.metaKey;
}

/**
 * Replaces a container's buttons. The focus, if it was inside, goes to the same item, or else to `usualItem`.
 * @param {HTMLElement} container @param {Node[]} children @param {string} [usualItem]
 */
export function replaceItems(container, children, usualItem) {
  const focused = document.activeElement;
  const hadFocus = focused instanceof HTMLElement && container.contains(focused);
  container.replaceChildren();
  for (const child of children) container.append(child);
  const items = itemsIn(container);
  const same = hadFocus ? items.find((item) => item.dataset.item === focused.dataset.item) : undefined;
  const stop = same ?? items.find((item) => item.dataset.item === usualItem) ?? items[0];
  for (const item of items) item.tabIndex = item === stop ? 0 : -1;
  if (hadFocus) stop?.focus({ preventScroll: true });
}
