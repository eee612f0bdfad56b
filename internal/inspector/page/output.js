// What a command or a cell showed: text, plots and tables.

import { get } from "./api.js";
import { h, section } from "./dom.js";
import { count, number, size, text } from "./format.js";

const MAX_SHOWN = 200_000; // characters of each text
const GLIMPSE_PAUSE = 400; // milliseconds, as often as a host has news
const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml"];
const ESCAPE = /\x1b\[([0-9;?]*)([@-~])|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)/g;

// terminal shows a text with its colours. It drops other escape sequences, and what a carriage return wrote over.
export function terminal(value, classes = "") {
  let whole = text(value);
  if (whole.length > MAX_SHOWN) {
    whole = `${whole.slice(0, MAX_SHOWN / 2)}\n[… ${number(whole.length - MAX_SHOWN)} characters are not shown …]\n${whole.slice(-MAX_SHOWN / 2)}`;
  }
  whole = whole.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n").replace(/\n$/, "");
  const parts = [];
  let [from, colour, bold] = [0, "", ""];
  const add = (part) => part && parts.push(colour || bold ? h(`span${colour}${bold}`, part) : part);
  for (const match of whole.matchAll(ESCAPE)) {
    add(whole.slice(from, match.index));
    from = match.index + match[0].length;
    for (const code of match[2] === "m" ? match[1].split(";").map(Number) : []) {
      if (code === 38 || code === 48) break; // the rest is a colour of another palette
      if (code === 0 || code === 39) colour = "";
      if (code === 0 || code === 1 || code === 22) bold = code === 1 ? ".bold" : "";
      if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) colour = `.ansi${code % 10}`;
    }
  }
  add(whole.slice(from));
  return h(`pre.code.output${classes}`, { tabindex: 0 }, parts);
}

// In an img, even an SVG runs no script and loads nothing.
export const picture = (mime, base64, alt) => PICTURES.includes(mime) && h("figure.picture", h("img", { src: `data:${mime};base64,${base64}`, alt }));

function table({ columns, dtypes, index, rows, total_rows: totalRows, total_columns: totalColumns }) {
  const cell = (value) => (value === null ? h("td.null", "null") : h(typeof value === "number" ? "td.number" : "td", String(value)));
  const numeric = (i) => (typeof rows?.[0]?.[i] === "number" ? ".number" : "");
  return h("figure.frame-table",
    h("div.scroller", { tabindex: 0 }, h("table",
      h("thead", h("tr", h("td"), columns?.map((name, i) => h(`th${numeric(i)}`, name, h("small", dtypes?.[i]))))),
      h("tbody", rows?.map((row, i) => h("tr", h("th", String(index?.[i] ?? i)), row?.map(cell)))))),
    h("figcaption", `${count(totalRows, "row")} × ${count(totalColumns, "column")}`));
}

// display shows a rich object as a picture or as text. HTML is shown as its source.
function display(forms) {
  if (forms["image/svg+xml"]) {
    const base64 = btoa(Array.from(new TextEncoder().encode(forms["image/svg+xml"]), (byte) => String.fromCharCode(byte)).join(""));
    return picture("image/svg+xml", base64, "A drawing");
  }
  return terminal(forms["text/markdown"] ?? forms["text/plain"] ?? Object.values(forms)[0]);
}

const WHY = {
  "too large": "it was too large to keep whole",
  secret: "it held a secret",
  "not kept": "the whole was not kept",
  expired: "the whole has expired",
};

export function outputView({ stdout, stderr, value, error, images = [], tables = [], displays = [] }, missing) {
  return [
    stdout && terminal(stdout),
    stderr && terminal(stderr, ".stderr"),
    ...images.map((image) => picture(image.mime, image.data, "A plot")),
    ...tables.map(table),
    ...displays.filter(Boolean).map(display),
    value && tables.length + displays.length === 0 && terminal(value, ".value"),
    error && terminal(error.traceback || `${error.type}: ${error.message}`, ".stderr"),
    missing && h("p.hint", `This may be abridged, and without its plots: ${WHY[missing] ?? missing}.`),
  ].filter(Boolean);
}

// liveOutput shows the end of what a step has written, and follows that for as long as it runs and is on the page.
export function liveOutput(step) {
  const running = step.status === "running";
  const streams = { stdout: terminal("", ".live"), stderr: terminal("", ".live.stderr") };
  const about = h("p.hint");
  const element = section(running ? "Output so far" : "Its last output", Object.values(streams), about);

  function draw(glimpse) {
    for (const [name, pane] of Object.entries(streams)) {
      const next = terminal(glimpse[name]);
      pane.hidden = !glimpse[name];
      if (next.textContent === pane.textContent) continue;
      // It stays as it is while the user reads further up, or selects some of it.
      const atEnd = pane.scrollTop + pane.clientHeight >= pane.scrollHeight - 4;
      if (!atEnd || (!getSelection().isCollapsed && pane.contains(getSelection().anchorNode))) continue;
      pane.replaceChildren(...next.childNodes);
      pane.scrollTop = pane.scrollHeight;
    }
    const written = (glimpse.stdout_size ?? 0) + (glimpse.stderr_size ?? 0);
    const end = running && step.kind === "cell" ? "; plots and tables come when it ends." : ".";
    about.textContent = written ? `${size(written)} written${end}` : "None to show yet. A program may hold its output back, and a run that you type into keeps none.";
  }

  async function follow() {
    if (!element.isConnected) return;
    const glimpse = await get("output", { sandbox: step.sandbox_id ?? "", run: step.run ?? 0, call: step.call ?? 0 }).catch(() => ({}));
    if (glimpse.stdout_size || glimpse.stderr_size) draw(glimpse); // there is none between its end and the event that tells of that
    setTimeout(follow, GLIMPSE_PAUSE);
  }

  setTimeout(() => (draw(step.glimpse ?? {}), running && setTimeout(follow, GLIMPSE_PAUSE))); // once it is on the page, and can scroll
  for (const pane of Object.values(streams)) pane.hidden = true;
  return element;
}
