// The files of a checkpoint, as they were.

import { get } from "./api.js";
import { gradually } from "./diff.js";
import { fill, h, icon, later } from "./dom.js";
import { bytesOf, size, text } from "./format.js";
import { picture } from "./output.js";

const AT_ONCE = 1000;

// A name need not be UTF-8, so it is sent byte by byte.
const encode = (name) => Array.from(bytesOf(name), (byte) => `%${byte.toString(16).padStart(2, "0")}`).join("");

function about(entry) {
  return { file: size(entry.size), link: `→ ${text(entry.note)}`, omitted: `not saved: ${text(entry.note)}`, pipe: "a named pipe" }[entry.kind];
}

function content(file) {
  if (file.withheld) return h("p.hint", "This file is hidden by the policy, or named like one that holds secrets, so it is not shown.");
  if (file.image) return picture(file.mime, file.image, text(file.name));
  if (file.binary || file.size === 0) return h("p.hint", file.size ? `A binary file of ${size(file.size)}.` : "An empty file.");
  const lines = file.text.replace(/\r?\n$/, "").split(/\r?\n/).map((body, i) => ({ body, n: i + 1 }));
  return h("div.listing", gradually(lines, AT_ONCE, ({ body, n }) => h("div.line", h("span.n", n), h("span.body", body))));
}

export function fileBrowser(checkpoint) {
  const element = h("div.file.browser", { tabindex: -1 });

  function entries(path, children) {
    if (children.length === 0) return h("p.hint", "An empty folder.");
    return h("div.entries", gradually(children, AT_ONCE, (child) => {
      const inside = [icon({ folder: "folder", link: "link", omitted: "shield" }[child.kind] ?? "file"), h("span.path", text(child.name)), h("span.hint", about(child))];
      return ["file", "folder"].includes(child.kind) ? h("button.entry", { type: "button", onclick: () => visit([...path, child.name]) }, inside) : h("div.entry", inside);
    }));
  }

  function show(path) {
    fill(element,
      h("nav.summary.crumbs", { "aria-label": "Path" }, ["workspace", ...path].map((name, i) => h("button", { type: "button", onclick: () => visit(path.slice(0, i)) }, text(name)))),
      later(get("files", { checkpoint }, `&path=${path.map(encode).join("/")}`), (found) => [
        found.kind === "folder" ? entries(path, found.children) : content(found),
        found.partial && h("p.hint", "Only its start is shown."),
      ]));
  }

  function visit(path) {
    show(path);
    element.focus({ preventScroll: true });
  }

  show([]);
  return element;
}
