// Building elements. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";

// Controls, and the marks that reorder text or take no room, with which a name could pass for another.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

function visible(string) {
  return string.replace(INVISIBLE, (c) => {
    const code = c.charCodeAt(0);
    return code < 32 ? String.fromCharCode(0x2400 + code) : `\\u${code.toString(16).padStart(4, "0")}`;
  });
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : visible(String(child))));
}

function build(element, classes, rest) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  if (rest[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(rest.shift())) {
      if (typeof value === "function") element.addEventListener(name.slice(2), value);
      else if (value !== undefined && value !== null) element.setAttribute(name, value);
    }
  }
  return fill(element, rest);
}

// h("p.note", {title, onclick}, children…). The attributes may be left out, and so is any child that is false or empty.
export function h(tag, ...rest) {
  const [name, ...classes] = tag.split(".").filter(Boolean);
  return build(document.createElement(name), classes, rest);
}

export function svg(tag, ...rest) {
  const [name, ...classes] = tag.split(".").filter(Boolean);
  return build(document.createElementNS(SVG, name), classes, rest);
}

export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const node of nodes(children)) fragment.append(node);
  element.replaceChildren(fragment);
  return element;
}

// redraw is fill for what is drawn again and again. It keeps each child that would not change,
// so that no button is replaced in the middle of a click, and it keeps the focus.
export function redraw(element, ...children) {
  const next = [...fill(element.cloneNode(), children).childNodes];
  const controls = () => [...element.querySelectorAll("a, button")];
  const place = controls().indexOf(document.activeElement);
  next.forEach((node, i) => {
    const old = element.childNodes[i];
    if (!old) element.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (element.childNodes.length > next.length) element.lastChild.remove();
  if (place >= 0 && !element.contains(document.activeElement)) controls()[place]?.focus({ preventScroll: true });
}

const ICONS = {
  command: "M3 4.5 6.5 8 3 11.5M8.5 12H13",
  cell: "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  file: "M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5",
  folder: "M2 4h4.5L8 5.5h6V13H2z",
  checkpoint: "M4 14V2.5h8.5L10.5 5.75l2 3.25H4",
  restore: "M2.5 3v3.5H6M2.8 6.3A5.4 5.4 0 1 1 3 10.5",
  attempt: "M6 2h4M6.7 2v4L3 13.5h10L9.3 6V2M4.7 10.5h6.6",
  look: "M1.5 8S4 3.5 8 3.5 14.5 8 14.5 8 12 12.5 8 12.5 1.5 8 1.5 8zM8 7.5v1",
  other: "M8 2.5 13.5 8 8 13.5 2.5 8z",
  fork: "M4.5 2v12M4.5 10.5c0-3.5 7-1.5 7-6V2M9.5 4l2-2 2 2",
  box: "M8 1.8 13.5 5v6L8 14.2 2.5 11V5zM2.5 5 8 8l5.5-3M8 8v6.2",
  shield: "M8 1.8 13 3.7V8c0 3-2.2 5.2-5 6.2C5.2 13.2 3 11 3 8V3.7z",
  check: "M3 8.5 6.5 12 13 4.5",
  cross: "M4 4l8 8M12 4l-8 8",
  alert: "M8 2.2 14.5 13.5h-13zM8 6.5v3M8 11.5v.1",
  stop: "M4 4h8v8H4z",
  play: "M5 3l8 5-8 5z",
  search: "M11 11l3 3M2.5 7a4.5 4.5 0 1 0 9 0 4.5 4.5 0 0 0-9 0",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  back: "M10 3 5 8l5 5",
  down: "M8 3v10M4 9l4 4 4-4",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  diff: "M8 2.5v6M5 5.5h6M5 12.5h6",
  link: "M6.5 9.5l3-3M7 4.5l1-1a3 3 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3 3 0 0 1 3.5 8l1-1",
};

export const icon = (name) => svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[name] ?? ICONS.other }));

export const button = (picture, label, onclick, classes = "") => h(`button.button${classes}`, { type: "button", onclick }, picture && icon(picture), label && h("span", label));

export const iconButton = (picture, label, onclick, classes = "") =>
  h(`button.button.plain${classes}`, { type: "button", onclick, title: label, "aria-label": label }, icon(picture));

export const badge = (tone, picture, label) => h(`span.badge.${tone}`, picture && icon(picture), label);

export const section = (title, ...children) => h("section.section", h("h3", title), children);

export const empty = (picture, title, ...children) => h("div.empty", icon(picture), h("h2", title), children);

// A command keeps its small letter, since it may be copied.
export const sentence = (words) => (words.startsWith("redoubt ") ? words : words[0].toUpperCase() + words.slice(1));

export const problem = (error) => h("div.callout.bad", { role: "alert" }, icon("alert"), h("div", h("p", sentence(error.message || "it failed")), error.hint && h("p.hint", sentence(error.hint))));

export const facts = (pairs) => h("dl.facts", pairs.filter((pair) => pair?.[1]).map(([name, value]) => [h("dt", name), h("dd", value)]));

// later is an element that shows what a promise comes to.
export function later(promise, draw) {
  const element = h("div", h("p.loading", "Loading…"));
  promise.then(draw).then((drawn) => fill(element, drawn), (error) => fill(element, problem(error)));
  return element;
}

// choice is a row of buttons of which one is pressed.
export function choice(classes, label, options, chosen, choose) {
  const press = (value) => buttons.forEach((b, i) => b.setAttribute("aria-pressed", options[i][0] === value));
  const buttons = options.map(([value, name]) => h("button", { type: "button", onclick: () => (press(value), choose(value)) }, name));
  press(chosen);
  return h(`div.${classes}`, { role: "group", "aria-label": label }, buttons);
}
