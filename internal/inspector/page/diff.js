// The files and variables that differ between two checkpoints.

import { badge, button, fill, h, section } from "./dom.js";
import { count, number, size, text } from "./format.js";

const FILES_AT_ONCE = 200;
const LINES_AT_ONCE = 1000;
const OPEN_LINES = 600; // files start open until they come to so many
const MAX_LINE = 2000; // characters
const TONES = { added: "good", deleted: "bad", removed: "bad", modified: "accent", changed: "accent" };

// unquote reads a name as git writes it.
function unquote(name) {
  if (!name.startsWith('"')) return name;
  const bytes = [];
  for (const [, octal, escaped, plain] of name.slice(1, -1).matchAll(/\\([0-7]{3})|\\(.)|([^\\]+)/gs)) {
    if (octal) bytes.push(parseInt(octal, 8));
    else if (escaped) bytes.push("abtnvfr".includes(escaped) ? 7 + "abtnvfr".indexOf(escaped) : escaped.charCodeAt(0));
    else bytes.push(...new TextEncoder().encode(plain));
  }
  return new TextDecoder().decode(Uint8Array.from(bytes));
}

// parse returns a patch's lines by path, each with its sign and its numbers.
function parse(patch) {
  const files = new Map();
  let [lines, inHunk, was, is] = [[], false, 0, 0];
  for (const line of patch.split("\n")) {
    const [sign, hunk] = [line[0], /^@@ -(\d+)\S* \+(\d+)/.exec(line)];
    if (line.startsWith("diff --git ")) {
      const names = line.slice("diff --git ".length); // the same one twice
      const path = unquote(names.slice(0, (names.length - 1) / 2)).slice("a/".length);
      files.set(path, (lines = files.get(path) ?? []));
      inHunk = false;
    } else if (hunk) {
      [inHunk, was, is] = [true, Number(hunk[1]), Number(hunk[2])];
      if (was > 1 || lines.length > 0) lines.push({ sign: "@", body: line });
    } else if (inHunk && sign === "\\") {
      lines.push({ sign: "@", body: line.slice(2) });
    } else if (inHunk && [" ", "+", "-"].includes(sign)) {
      lines.push({ sign, body: line.slice(1, MAX_LINE) + (line.length > MAX_LINE ? "…" : ""), was: sign !== "+" && was++, is: sign !== "-" && is++ });
    }
  }
  return files;
}

// pair marks what differs within lines, where some were replaced by as many.
function pair(lines) {
  for (const { index, 1: removed, 2: added } of lines.map((line) => line.sign).join("").matchAll(/(-+)(\+*)/g)) {
    for (let i = 0; removed.length === added.length && i < removed.length; i++) {
      const [a, b] = [lines[index + i], lines[index + removed.length + i]];
      const [x, y] = [[...a.body], [...b.body]];
      let [start, end] = [0, 0];
      while (start < Math.min(x.length, y.length) && x[start] === y[start]) start++;
      while (start + end < Math.min(x.length, y.length) && x.at(-1 - end) === y.at(-1 - end)) end++;
      // Whole words are easier to read than the letters that differ.
      const inWord = (char) => /\w/.test(char ?? "");
      while (inWord(x[start - 1]) && (inWord(x[start]) || inWord(y[start]))) start--;
      while (end > 0 && inWord(x.at(-end)) && (inWord(x.at(-1 - end)) || inWord(y.at(-1 - end)))) end--;
      const cut = (chars) => [chars.slice(0, start), chars.slice(start, chars.length - end), chars.slice(chars.length - end)].map((part) => part.join(""));
      if (start + end > 2) [a.parts, b.parts] = [cut(x), cut(y)];
    }
  }
  return lines;
}

function lineView({ sign, body, was, is, parts }) {
  const shown = parts ? [parts[0], h("mark", parts[1]), parts[2].replace(/\r$/, "")] : body.replace(/\r$/, "");
  return h(`div.line.${{ "+": "added", "-": "removed", "@": "hunk" }[sign] ?? "same"}`, h("span.n", was), h("span.n", is), h("span.sign", sign !== "@" && sign), h("span.body", shown));
}

// gradually draws some items, and a button for the next.
export function gradually(items, atOnce, draw, from = 0) {
  const left = items.length - from - atOnce;
  const more = left > 0 && button("down", `Show more: ${number(left)} left`, () => more.replaceWith(...gradually(items, atOnce, draw, from + atOnce)), ".plain");
  return [...items.slice(from, from + atOnce).map(draw), more].filter(Boolean);
}

const tally = (added, removed) => h("span.counts", added > 0 && h("span.plus", `+${number(added)}`), removed > 0 && h("span.minus", `−${number(removed)}`));

function fileView(file, lines, open) {
  const about = [h("span.path", text(file.path)), file.note && h("span.hint", file.note), tally(file.lines_added, file.lines_removed), badge(TONES[file.status], null, file.status)];
  if (lines.length === 0) return h("div.file", h("div.summary", about));
  const body = h("div.listing");
  const draw = () => body.firstChild || fill(body, gradually(pair(lines), LINES_AT_ONCE, lineView));
  if (open) draw();
  return h("details.file", { open: open ? "" : null, ontoggle: draw }, h("summary.summary", about), body);
}

function variable(v) {
  if (!v) return "";
  const columns = v.columns?.length && ` [${v.columns.join(", ")}]`;
  return v.repr || [v.type, v.shape?.length ? ` ${v.shape.map(number).join(" × ")}` : `, ${size(v.size)}`, columns || ""].join("");
}

const variablesTable = (rows) => rows.length > 0 && h("div.frame-table", h("div.scroller", h("table.variables",
  h("thead", h("tr", ["Name", "Before", "After", ""].map((title) => h("th", title)))),
  h("tbody", rows.map(({ name, before, after, status }) => h("tr",
    h("th", name), h("td", before), h("td", after), h("td", badge(Object.hasOwn(TONES, status) ? TONES[status] : "quiet", null, status))))))));

function variablesView({ variables = [], uncompared = [] }) {
  const sessions = new Set(variables.map((v) => v.session));
  return variables.length + uncompared.length > 0 && section("Variables",
    variablesTable(variables.map((v) => ({ name: sessions.size > 1 ? `${v.session}: ${v.name}` : v.name, before: variable(v.before), after: variable(v.after), status: v.status }))),
    uncompared.map(({ name, why }) => h("p.hint", `The session “${name}” cannot be compared: ${why}.`)));
}

// bindingsView shows what a cell's session saw it change.
export function bindingsView({ variables = [], variables_changed: total = 0, rolled_back: rolledBack }) {
  return section("Variables", variablesTable(variables), h("p.hint",
    total === 0 && "None was seen to change. ",
    total > variables.length && `And ${number(total - variables.length)} more. `,
    total > 0 && rolledBack && "These were rolled back. ",
    "A change inside an object may not show here; two checkpoints compare contents."));
}

export function diffView(diff, { variables = true } = {}) {
  const patches = parse(text(diff.diff));
  const sum = (field) => diff.files.reduce((total, file) => total + file[field], 0);
  // What git ignores, and its own files, come last.
  const files = diff.files.toSorted((a, b) => patches.has(text(b.path)) - patches.has(text(a.path)));
  let room = OPEN_LINES;
  return h("div.diff",
    h("p.hint", diff.changed_files ? [`${count(diff.changed_files, "file")} changed `, tally(sum("lines_added"), sum("lines_removed"))] : "No file changed."),
    gradually(files, FILES_AT_ONCE, (file) => {
      const lines = patches.get(text(file.path)) ?? [];
      const open = lines.length <= room;
      if (open) room -= lines.length;
      return fileView(file, lines, open);
    }),
    diff.truncated && h("p.hint", "This diff is too large to show whole. redoubt diff writes all of it."),
    variables && variablesView(diff));
}
