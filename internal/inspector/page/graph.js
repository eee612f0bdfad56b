// The checkpoints of a sandbox and its forks, as a graph with the newest on top.

import { rewinds } from "./actions.js";
import { get, post } from "./api.js";
import { diffView } from "./diff.js";
import { badge, choice, empty, fill, h, iconButton, later, problem, redraw, svg } from "./dom.js";
import { fileBrowser } from "./files.js";
import { clock, count, oneLine, size } from "./format.js";
import { actor, link, note, ownerOf, subjectById } from "./model.js";
import { moved, onList, split } from "./split.js";

const ROW = 52; // pixels, as in layout.css
const LANE = 18;
const MAX_LANES = 12; // the rest share the last
const COLOURS = 6;

// lay gives each checkpoint a lane, newest first. A lane is taken until its line reaches the parent.
function lay(nodes, ownKey) {
  const lanes = []; // each with the checkpoint that it leads to, and the key that it comes from
  const own = nodes.find((node) => node.key === ownKey && node.head);
  if (own) lanes.push({ to: own.id, key: ownKey });
  return nodes.map((node) => {
    const leading = lanes.flatMap((lane, i) => (lane?.to === node.id ? [i] : []));
    const lane = leading.find((i) => lanes[i].key === node.key) ?? [...lanes, null].indexOf(null);
    for (const i of leading) lanes[i] = null;
    lanes[lane] = node.parent ? { to: node.parent, key: node.key } : null;
    return Math.min(lane, MAX_LANES - 1);
  });
}

function drawing(nodes, lanes, colourOf) {
  const rows = new Map(nodes.map((node, i) => [node.id, i]));
  const at = (i) => [24 + lanes[i] * LANE, (i + 0.5) * ROW];
  const edge = (i, parent, classes) => {
    if (!parent) return null;
    const [x, y] = at(i);
    const [toX, toY] = rows.has(parent) ? at(rows.get(parent)) : [x, nodes.length * ROW];
    return svg(`path.edge.${colourOf(nodes[i])}${classes}`, { d: `M${x} ${y}V${toY - ROW}C${x} ${toY - ROW / 3} ${toX} ${toY - (ROW * 2) / 3} ${toX} ${toY}` });
  };
  const dot = (node, i) => {
    const [cx, cy] = at(i);
    return [node.head && svg(`circle.halo.${colourOf(node)}`, { cx, cy, r: 10 }), svg(`circle.vertex.${colourOf(node)}${node.auto ? "" : ".named"}`, { cx, cy, r: node.auto ? 4 : 5 })];
  };
  return svg("svg.drawing", { width: 48 + Math.max(0, ...lanes) * LANE, height: nodes.length * ROW, "aria-hidden": true },
    nodes.map((node, i) => [edge(i, node.parent, ""), edge(i, node.merged, ".merge")]), nodes.map(dot));
}

const caption = (node) => (node.auto && node.step && !node.rewound ? oneLine(node.step.title) : node.label || "checkpoint");

const named = (node) => (node.auto || !node.label ? h("code", node.id) : `“${node.label}”`);

export function graphView(subjectId, place) {
  let nodes = [];
  let selected = place.checkpoint ?? "";
  let base = place.base ?? ""; // what it is compared with, if not its parent
  let picking = false; // the next that is chosen is compared with this one
  let described = null;
  let [busy, again] = [false, false];

  const rows = h("div.graph", { onclick: click });
  const list = h("div.list", { role: "listbox", tabindex: 0, "aria-label": "Checkpoints" }, rows);
  const notice = h("div.notice");
  const summary = h("p.hint");
  const pairing = h("button", { type: "button", title: "Or hold Shift as you choose", onclick: () => (pick(!picking), list.focus()) }, "Compare with another");
  const panes = split(h("div.chips.apart", summary, pairing), list, notice);
  const byId = (id) => nodes.find((node) => node.id === id);
  const owner = (node) => ownerOf(node.key, subjectById(subjectId));

  function draw() {
    const ownKey = subjectById(subjectId)?.key;
    const keys = [...new Set(nodes.map((node) => node.key).reverse())];
    const colourOf = (node) => `lane${keys.indexOf(node.key) % COLOURS}`;
    const picture = drawing(nodes, lay(nodes, ownKey), colourOf);
    rows.style.setProperty("--indent", `${picture.getAttribute("width")}px`);
    redraw(rows, nodes.map((node) => h("div.row.node", { id: `checkpoint-${node.id}`, role: "option", "aria-selected": node.id === selected },
      h("span.lines",
        h(`span.what${node.auto ? (node.step && !node.rewound ? "" : ".prose.faint") : ".prose.bold"}`, caption(node)),
        h("span.about", h("time", clock(node.time)), h("code", node.id), node.sessions > 0 && h("span", "with memory"))),
      h("span.marks", node.id === base && badge("violet", "diff", "base"), node.damaged && badge("bad", "alert", "damaged"),
        node.head && badge(`tag.${colourOf(node)}`, null, owner(node)?.name ?? "fork")))), picture);
    list.setAttribute("aria-activedescendant", `checkpoint-${selected}`);
    describe();
  }

  function click(event) {
    const id = event.target.closest(".row")?.id.slice("checkpoint-".length);
    if (!id) return;
    select(id, event.shiftKey);
    panes.open();
  }

  function pick(on) {
    picking = on;
    pairing.setAttribute("aria-pressed", on);
    fill(pairing, on ? "Now choose the other one" : "Compare with another");
  }

  // With extend, what was selected becomes the base of a comparison.
  function select(id, extend) {
    base = picking ? selected : extend ? base || selected : "";
    pick(false);
    selected = id;
    note({ checkpoint: selected, base });
    draw();
    rows.querySelector("[aria-selected=true]").scrollIntoView({ block: "nearest" });
  }

  // Variables that are only in memory take a call on the sandbox, which is logged. So they wait to be asked for.
  function comparison(from, to) {
    const subject = owner(to);
    const element = h("div");
    const live = from.sessions && to.sessions && subject?.kind === "sandbox" && subject.status === "running";
    const ask = () => fill(element, later(post("compare", { subject: subject.id, checkpoint: from.id, to: to.id }), diffView));
    return fill(element, later(get("diff", { from: from.id, to: to.id }), (diff) => {
      if (!live || !diff.uncompared) return diffView(diff);
      return [diffView(diff, { variables: false }), h("p", h("button.button", { type: "button", onclick: ask }, "Compare the variables too"))];
    }));
  }

  // forerunner returns the parent or, for a checkpoint with variables, the last ancestor with some to compare.
  function forerunner(node) {
    let ancestor = byId(node.parent);
    while (node.sessions && ancestor && !ancestor.sessions) ancestor = byId(ancestor.parent);
    return ancestor ?? byId(node.parent);
  }

  function describe() {
    const node = byId(selected);
    const subject = node && owner(node);
    const version = `${selected} ${base} ${subject?.status}`;
    if (version === described) return;
    described = version;
    if (!node) return panes.show([]);
    const other = (base !== selected && byId(base)) || forerunner(node);
    const [from, to] = other && nodes.indexOf(other) < nodes.indexOf(node) ? [node, other] : [other, node];
    const body = h("div");
    const views = {
      changes: () => [h("p.hint", "From ", named(from), " to ", named(to), base && iconButton("cross", "Compare with its parent", () => select(selected))), comparison(from, to)],
      now: () => later(post("compare", { subject: actor(subject).id, checkpoint: node.id }), diffView),
      files: () => fileBrowser(node.id),
    };
    const options = [from && ["changes", base ? "Comparison" : "Changes"], ["files", "Files"], actor(subject) && ["now", "Since then"]].filter(Boolean);
    const show = (name) => fill(body, views[name]());
    show(options[0][0]);
    panes.show([
      h("header.detail-head",
        h("div.title", h("h2", node.auto ? "Checkpoint" : caption(node)), badge("quiet", null, node.auto ? "automatic" : node.durable ? "durable" : "kept")),
        h("p.about", [node.id, clock(node.time), `${count(node.files, "file")}, ${size(node.bytes)}`, node.sessions && count(node.sessions, "session")].filter(Boolean).join(" · ")),
        h("div.controls", rewinds(subject, node.id, "Restore"))),
      node.step && subject && h("p.hint", "After ", h("a", { href: link({ subject: subject.id, step: node.step.id }) }, h("code", oneLine(node.step.title)))),
      h("section.section", choice("segments", "Files", options, options[0][0], show), body),
    ]);
  }

  async function load() {
    const reply = await get("graph", { subject: subjectId });
    nodes = reply.nodes.reverse();
    if (!byId(selected)) selected = (nodes.find((node) => node.head && node.key === subjectById(subjectId)?.key) ?? nodes[0])?.id ?? "";
    fill(summary, reply.older > 0 && "The newest ", count(nodes.length, "checkpoint"));
    pairing.hidden = nodes.length < 2;
    fill(notice, nodes.length === 0 && empty("checkpoint", "No checkpoints", h("p", "One is made before each step that can write. A scratch workspace's go with it.")));
    draw();
  }

  async function update() {
    if (busy) return void (again = true);
    busy = true;
    do {
      again = false;
      await load().catch((error) => fill(notice, problem(error)));
    } while (again && rows.isConnected);
    busy = false;
  }

  function key(event) {
    if (event.key === "Enter" && onList(event, list)) return panes.open(), true;
    const to = moved(event, list, nodes.indexOf(byId(selected)), nodes.length, Math.floor(list.clientHeight / ROW));
    if (to !== undefined) select(nodes[to].id, event.shiftKey);
    return to !== undefined;
  }

  return { element: panes.element, update, key, back: panes.back };
}
