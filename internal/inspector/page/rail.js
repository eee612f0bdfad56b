// The list of sandboxes and workspaces, with each fork below its parent.

import { h, icon } from "./dom.js";
import { ago, count, shortPath, size } from "./format.js";
import { link, model, subjectById } from "./model.js";

const MAX_INDENT = 3;

function groupOf(subject) {
  if (subject.kind === "workspace") return "Workspaces";
  return ["destroyed", "ended"].includes(subject.status) ? "Ended" : "Sandboxes";
}

function item(subject, depth, place) {
  const memory = subject.runs.reduce((sum, run) => sum + (run.use?.memory ?? 0), 0);
  const about = subject.kind === "workspace" ? shortPath(subject.path, model.home) : [count(subject.steps, "step"), memory && size(memory)].filter(Boolean).join(" · ");
  return h(`a.subject.depth${Math.min(depth, MAX_INDENT)}`,
    { href: link({ subject: subject.id, tab: place.tab }), "aria-current": subject.id === place.subject ? "page" : null },
    icon(subject.kind === "workspace" ? "folder" : subject.parent ? "fork" : "box"),
    h("span.names", h("span.name", subject.name), h("span.about", about)),
    ["idle", "ended", "destroyed"].includes(subject.status)
      ? h("span.about", ago(subject.active))
      : h(`i.dot.${subject.status}`, { role: "img", title: subject.status, "aria-label": subject.status }));
}

export function subjectList(place) {
  return [
    ["Sandboxes", "Workspaces", "Ended"].map((group) => {
      const members = model.subjects.filter((s) => groupOf(s) === group);
      // What is at work would otherwise trade places under the pointer.
      if (group === "Sandboxes") members.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
      const forks = Map.groupBy(members, (s) => (members.includes(subjectById(s.parent)) ? s.parent : ""));
      const branch = (parent, depth) => (forks.get(parent) ?? []).map((s) => [item(s, depth, place), branch(s.id, depth + 1)]);
      return members.length > 0 && [h("h2", group), branch("", 0)];
    }),
    model.first > 0 && h("p.about", "The oldest steps are left out. redoubt log has them."),
    model.unlisted > 0 && h("p.about", `and ${count(model.unlisted, "older one")}`),
  ];
}
