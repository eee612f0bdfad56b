// A list beside its detail. In a narrow window the detail covers the list.

import { button, fill, h } from "./dom.js";

export function split(toolbar, list, ...overList) {
  const detail = h("div.detail-body");
  const pane = h("section.detail", { "aria-label": "Details", tabindex: -1 }, button("back", "Back", back, ".plain.narrow.back"), detail);
  const element = h("div.split", h("div.master", h("div.toolbar", toolbar), list, overList), pane);

  function back() {
    element.classList.remove("open");
    list.focus();
  }

  function open() {
    element.classList.add("open");
    if (!list.checkVisibility({ visibilityProperty: true })) pane.focus();
  }

  function show(content, keepPlace) {
    const focused = detail.contains(document.activeElement);
    fill(detail, content);
    if (focused) pane.focus({ preventScroll: true });
    if (!keepPlace) pane.scrollTop = 0;
  }

  return { element, detail, show, open, back };
}

// A key is also the list's while nothing has the focus.
export const onList = (event, list) => event.target === list || event.target === document.body;

// moved returns the place in a list that a key leads to, or undefined. The arrows are left to scroll the detail.
export function moved(event, list, at, length, page) {
  const anywhere = { j: at + 1, k: at - 1 };
  const inList = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + page, PageUp: at - page, Home: 0, End: length - 1 };
  const to = anywhere[event.key] ?? (onList(event, list) ? inList[event.key] : undefined);
  return to === undefined || length === 0 ? undefined : Math.max(0, Math.min(length - 1, to));
}
