// The timeline. Only the rows in sight exist, and only a page of them is in memory.

import { get } from "./api.js";
import { badge, button, choice, empty, fill, h, icon, problem } from "./dom.js";
import { clock, count, duration, oneLine } from "./format.js";
import { note, subjectById } from "./model.js";
import { moved, onList, split } from "./split.js";
import { stepDetail } from "./step.js";

const ROW = 52; // pixels, as in layout.css
const MARGIN = 8; // rows that are drawn out of sight
const AHEAD = 80; // rows that are fetched before those in sight
const FILTERS = [["", "Steps"], ["changed", "Changed"], ["failed", "Failed"], ["refused", "Refused"], ["all", "All calls"]];

function marks(row) {
  const checked = row.check && row.check !== "skipped";
  return [
    row.status === "running" && badge("accent", null, "running"),
    row.status === "lost" && badge("warn", null, "cut off"),
    row.alarms > 0 && badge("bad", "alert", count(row.alarms, "alarm")),
    row.denials > 0 && badge("warn", "shield", `${row.denials} refused`),
    checked && (row.check === "passed" ? badge("good", "check", "check") : badge("bad", "cross", "check")),
    row.rolled_back && badge("violet", "restore", "rolled back"),
    row.variables > 0 && !row.rolled_back && badge("quiet", "cell", count(row.variables, "var")),
    row.changed && !row.rolled_back && row.kind !== "restore" && badge("quiet", "diff", "files"),
  ];
}

const VERBS = { checkpoint: "Checkpoint", restore: "Restore", undo: "Undo", redo: "Redo", fork: "Fork", merge: "Merge", attempt: "Attempt" };

// worded returns the title of a step that moves through history in words, and else nothing.
function worded(row) {
  const [, name, rest] = /^(?:state\.|sandbox\.|macro\.)?(\w+)(?: (.*))?$/s.exec(row.title) ?? [];
  if (["command", "cell", "file"].includes(row.kind) || !Object.hasOwn(VERBS, name)) return "";
  return [VERBS[name], rest && name === "fork" && "from", rest && (name === "checkpoint" ? `“${rest}”` : rest)].filter(Boolean).join(" ");
}

function line(row, index, selected) {
  const element = h(`div.row.${row.status}.kind-${row.kind}${row.within ? ".within" : ""}`,
    { id: `step-${row.id}`, role: "option", "aria-selected": selected, "aria-posinset": index + 1 },
    h("span.bead", icon(row.method === "sandbox.fork" ? "fork" : row.kind)),
    h("span.lines",
      worded(row) ? h("span.what.prose", worded(row)) : h("span.what", oneLine(row.title) || row.method),
      h("span.about", h("time", clock(row.time)), row.end > 0 && row.duration_ns > 0 && h("span", duration(row.duration_ns)),
        row.failure ? h("span.failure", oneLine(row.failure)) : h("span", row.method === "run" ? `run ${row.run}` : row.method))),
    h("span.marks", marks(row)));
  element.style.top = `${index * ROW}px`;
  return element;
}

export function timelineView(subject, place) {
  const query = { subject, show: place.show ?? "", q: place.q ?? "" };
  let page = { total: 0, offset: 0, rows: [] };
  let selected = Number(place.step) || 0; // a step's id
  let cursor = -1; // its place in the list
  let wanted = -1; // a place to select once its row has come
  let sought = selected; // a step to scroll to
  let chosen = selected > 0; // by the user; until then the newest is shown
  let following = !chosen;
  let lastTop = 0; // as scrolled last saw it
  let described = ""; // what the details were last asked for
  let shown = {}; // and what they show
  let lines = new Map(); // the rows' elements, by all that they show
  let [busy, again, closed] = [false, false, false];

  const rows = h("div.rows", { onclick: click });
  const list = h("div.list", { role: "listbox", tabindex: 0, "aria-label": "Steps", onscroll: scrolled }, rows);
  const notice = h("div.notice");
  const tally = h("span.tally", { role: "status" });
  const latest = button("down", "Latest", () => ((chosen = false), (following = true), note({ step: "" }), list.focus(), update()), ".latest");
  const search = h("input", {
    type: "search", placeholder: "Search commands and output", "aria-label": "Search commands and output", value: query.q, maxlength: 60,
    oninput: () => ask({ q: search.value }), onkeydown: (event) => ["Enter", "ArrowDown"].includes(event.key) && list.focus(),
  });
  const panes = split([h("label.search", icon("search"), search, tally), choice("chips", "Show", FILTERS, query.show, (show) => ask({ show }))], list, notice, latest);
  const resizing = new ResizeObserver(() => (keepUp(), scrolled()));
  resizing.observe(list);

  const rowAt = (index) => page.rows[index - page.offset];
  const sight = () => [Math.floor(list.scrollTop / ROW), Math.min(page.total, Math.ceil((list.scrollTop + list.clientHeight) / ROW))];

  function ask(change) {
    Object.assign(query, change);
    [following, chosen] = [true, false];
    note({ ...change, step: "" });
    update();
  }

  // draw builds only the rows that have come into sight or changed, and leaves the others where they are.
  function draw() {
    const [[first, end], before] = [sight(), lines];
    lines = new Map();
    for (let i = Math.max(0, first - MARGIN); i < end + MARGIN; i++) {
      if (!rowAt(i)) continue;
      const look = JSON.stringify([rowAt(i), i, rowAt(i).id === selected]);
      lines.set(look, before.get(look) ?? line(rowAt(i), i, rowAt(i).id === selected));
    }
    for (const [look, element] of before) if (!lines.has(look)) element.remove();
    let next = rows.firstChild;
    for (const element of lines.values()) {
      if (element === next) next = next.nextSibling;
      else rows.insertBefore(element, next);
      if (element.ariaSetSize !== String(page.total)) element.ariaSetSize = page.total;
    }
    list.setAttribute("aria-activedescendant", `step-${selected}`);
    latest.hidden = following || page.total === 0;
  }

  // keepUp follows the end, unless the user has scrolled since the last frame, of which no event has told yet.
  function keepUp(top = list.scrollTop) {
    if (following && top > lastTop - ROW) list.scrollTop = list.scrollHeight;
  }

  function scrolled() {
    lastTop = list.scrollTop;
    if (!sought) following = list.scrollTop + list.clientHeight >= list.scrollHeight - ROW / 2;
    const [first, end] = sight();
    draw();
    if (page.total > 0 && !(rowAt(Math.max(0, first - MARGIN)) && rowAt(Math.min(page.total, end + MARGIN) - 1))) update();
  }

  function click(event) {
    const element = event.target.closest(".row");
    if (!element) return;
    select(element.ariaPosInSet - 1);
    panes.open();
  }

  function select(index) {
    [chosen, cursor, wanted] = [true, index, rowAt(index) ? -1 : index];
    list.scrollTop = Math.max((index + 1) * ROW - list.clientHeight, Math.min(list.scrollTop, index * ROW));
    if (rowAt(index)) {
      selected = rowAt(index).id;
      note({ step: selected });
      describe();
    }
    scrolled();
  }

  // describe shows the selected step, unless nothing that it shows can have changed.
  async function describe() {
    const [id, row] = [selected, page.rows.find((r) => r.id === selected)];
    const now = subjectById(subject);
    const status = now?.kind === "sandbox" && now.status;
    const version = `${id} ${JSON.stringify([row, now?.runs.map((r) => r.run), status])}`;
    if (version === described || (described.startsWith(`${id} `) && !row)) return;
    described = version;
    try {
      const step = id ? await get("step", { id }) : null;
      // To draw it again would close what the user has opened in it.
      const drawn = JSON.stringify([step && { ...step, glimpse: step.status === "lost" && step.glimpse, live: step.live && step.denials?.length }, status]);
      if (described !== version || drawn === shown.drawn) return;
      const same = shown.id === id;
      shown = { id, drawn, files: same ? shown.files : "changes" };
      panes.show(step && stepDetail(subject, step, shown), same);
    } catch (error) {
      if (described !== version) return;
      shown = {};
      panes.show(problem(error));
    }
  }

  function explain() {
    fill(tally, (query.q || query.show) && `${count(page.total, "step")}${page.partial ? "…" : ""}`);
    if (page.total > 0 || page.partial) fill(notice);
    else if (query.q || query.show) fill(notice, empty("search", "No step matches", h("p", "The search covers commands, code, and the two ends of each output.")));
    else fill(notice, empty("command", "No steps yet", h("p", "Each command and cell appears here as it starts.")));
  }

  async function load() {
    const asked = JSON.stringify(query);
    const position = sought ? { around: sought } : following ? {} : { offset: Math.max(0, sight()[0] - AHEAD) };
    const reply = await get("steps", { ...query, ...position });
    if (closed || asked !== JSON.stringify(query)) return;
    page = reply;
    again ||= page.partial;
    const top = list.scrollTop;
    rows.style.height = `${page.total * ROW}px`;
    if (sought && page.at >= 0) list.scrollTop = page.at * ROW - list.clientHeight / 2;
    else if (sought) list.scrollTop = list.scrollHeight;
    else keepUp(top);
    if (sought) panes.open();
    if (!chosen && following) selected = page.rows.at(-1)?.id ?? 0;
    const index = page.rows.findIndex((row) => row.id === selected);
    if (index >= 0 && wanted < 0) cursor = page.offset + index;
    sought = 0;
    explain();
    if (wanted >= 0 && rowAt(wanted)) select(wanted);
    else (scrolled(), describe());
  }

  // update has one request under way at a time, and another after it if anything has happened meanwhile.
  async function update() {
    if (busy) return void (again = true);
    busy = true;
    do {
      again = false;
      await load().catch((error) => fill(notice, problem(error)));
    } while (again && !closed);
    busy = false;
  }

  function key(event) {
    if (event.key === "Enter" && onList(event, list)) return panes.open(), true;
    const to = moved(event, list, cursor, page.total, Math.floor(list.clientHeight / ROW));
    if (to !== undefined) select(to);
    return to !== undefined;
  }

  return { element: panes.element, update, key, back: panes.back, close: () => ((closed = true), resizing.disconnect()) };
}
