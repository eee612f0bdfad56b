// The frame of the page, and the loop that keeps it up to date.

import { get, stored, unlock } from "./api.js";
import { empty, fill, h, iconButton, problem, redraw } from "./dom.js";
import { number } from "./format.js";
import { graphView } from "./graph.js";
import { heading } from "./heading.js";
import { go, link, model, note, subjectById, where } from "./model.js";
import { policyView } from "./policy.js";
import { subjectList } from "./rail.js";
import { timelineView } from "./timeline.js";

const TABS = [["", "Timeline", timelineView], ["checkpoints", "Checkpoints", graphView], ["policy", "Policy", policyView]];
const PAUSE = 200; // between updates, however fast events come
const RETRY = 1500;

const list = h("nav.subjects", { "aria-label": "Sandboxes and workspaces" });
const connection = h("span.connection", { role: "status" });
const head = h("header.heading");
const tabs = h("nav.tabs", { "aria-label": "Views" });
const banner = h("div.banner");
const stage = h("div.stage");
const rail = h("aside.rail",
  h("div.brand", h("img", { src: "icon.svg", alt: "" }), h("strong", "Redoubt"), h("span", "inspector")),
  list,
  h("footer", connection, iconButton("theme", "Switch between light and dark", switchTheme)));
const frame = h("div.frame", rail, h("div.scrim", { onclick: () => drawer(false) }), h("main", banner, head, tabs, stage));

let view = null;
let viewName = null;

function drawer(open) {
  frame.classList.toggle("drawer", open);
  if (open) list.querySelector("a")?.focus();
}

function switchTheme() {
  const now = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  document.documentElement.dataset.theme = stored("theme", now === "dark" ? "light" : "dark");
}

function show(name, make) {
  if (name === viewName) return false;
  view?.close?.();
  [viewName, view] = [name, make()];
  fill(stage, view.element);
  return true;
}

const welcome = () => empty("box", "Nothing has run yet",
  h("p", "Run a command in a sandbox, and it appears here as it happens."),
  h("pre", "cd my-project\nredoubt run -- make test"),
  h("p", "So does whatever an agent does through the SDKs, MCP or the gateway."));

const isLoading = () => model.newest - model.last > 2000;

function draw(changed) {
  const loading = isLoading();
  if (!where().subject && model.subjects.length && !loading) note({ subject: model.subjects[0].id });
  const place = where();
  const subject = subjectById(place.subject);
  redraw(list, subjectList(place));
  redraw(head, iconButton("menu", "Sandboxes and workspaces", () => drawer(true), ".narrow"), subject && heading(subject));
  redraw(connection, h("i.dot.running"), loading ? `Reading the log: ${number(model.newest - model.last)} events left` : "Live");
  redraw(tabs, subject && TABS.map(([tab, name]) => h("a", { href: link({ subject: subject.id, tab }), "aria-current": (place.tab ?? "") === tab ? "page" : null }, name)));
  document.title = subject ? `${subject.name} · Redoubt` : "Redoubt";
  if (subject) {
    const [tab, , make] = TABS.find(([name]) => name === place.tab) ?? TABS[0];
    if (show(`${tab} ${subject.id}`, () => make(subject.id, place)) || changed) view.update();
  } else if (loading) {
    show("loading", () => ({ element: empty("search", "Reading the log…") }));
  } else if (model.subjects.length) {
    show("unknown", () => ({ element: empty("search", "The log does not know this one", h("p", "It may have been purged. Choose another from the list.")) }));
  } else {
    show("welcome", () => ({ element: welcome() }));
  }
}

function lock() {
  fill(document.body, empty("shield", "This page needs its key",
    h("p", "The inspector shows all your workspaces, so it opens only by the link that this command prints. Each start has a new one."),
    h("pre", "redoubt ui")));
}

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function follow() {
  for (let seen = null; ; ) {
    try {
      Object.assign(model, await get("state", { after: seen === null ? "" : model.last, subject: where().subject ?? "" }));
    } catch (error) {
      if (error.status === 401) return lock();
      redraw(connection, h("i.dot.error"), "Disconnected");
      redraw(banner, problem(error));
      seen = null;
      await sleep(RETRY);
      continue;
    }
    // A process that is killed ends its run without an event.
    const now = `${model.last} ${model.subjects.flatMap((s) => s.runs.map((r) => r.run))}`;
    redraw(banner);
    draw(now !== seen);
    seen = now;
    if (!isLoading()) await sleep(PAUSE);
  }
}

addEventListener("hashchange", () => {
  if (where().key || where().ticket) return location.reload();
  drawer(false);
  viewName = null;
  draw(true);
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, dialog")) return;
  const search = stage.querySelector("input[type=search]");
  if (event.key === "/" && search) search.focus();
  else if (event.key === "Escape") (drawer(false), view?.back?.());
  else if (TABS[event.key - 1] && where().subject) go({ subject: where().subject, tab: TABS[event.key - 1][0] });
  else if (!view?.key?.(event)) return;
  event.preventDefault();
});

if (stored("theme")) document.documentElement.dataset.theme = stored("theme");
await unlock();
fill(document.body, frame);
follow();
