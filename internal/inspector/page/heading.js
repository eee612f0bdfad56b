// A subject's name, state and use of the machine.

import { start, stop } from "./actions.js";
import { badge, button, h } from "./dom.js";
import { duration, number, shortPath, size } from "./format.js";
import { model, subjectById } from "./model.js";

const TONES = { running: "good", creating: "warn", error: "bad" };

const figure = (name, value) => h("div.figure", h("dt", name), h("dd", value));

function figures(subject) {
  const uses = subject.runs.map((run) => run.use).filter(Boolean);
  const total = (field) => uses.reduce((sum, use) => sum + use[field], 0);
  return h("dl.figures",
    uses.length > 0 && [figure("CPU", `${Math.round(total("load") * 100)}%`), figure("Memory", size(total("memory"))), figure("Processes", total("processes"))],
    figure("Steps", number(subject.steps)),
    figure("Busy", duration(subject.busy_ns)),
    subject.sent + subject.received > 0 && figure("Network", size(subject.sent + subject.received)));
}

function controls(subject) {
  if (subject.kind !== "sandbox") {
    return subject.runs.map((run) => button("stop", run.lasting ? `Stop work in ${run.run}` : `Stop run ${run.run}`, () => stop(subject, run)));
  }
  if (subject.status === "running") return button("stop", "Stop", () => stop(subject));
  return ["stopped", "error"].includes(subject.status) && button("play", "Start", () => start(subject));
}

export function heading(subject) {
  const parent = subjectById(subject.parent)?.name;
  const origin = subject.parent ? (parent ? `a fork of ${parent}` : "a fork") : subject.path ? shortPath(subject.path, model.home) : "a scratch workspace";
  return [
    h("div.identity",
      h("div.title", h("h1", subject.name), badge(TONES[subject.status] ?? "quiet", null, subject.status)),
      h("p.about", [origin, subject.kind === "sandbox" && subject.id !== subject.name && subject.id, subject.reason].filter(Boolean).join(" · "))),
    figures(subject),
    h("div.controls", { "data-subject": subject.id }, controls(subject)), // two subjects' buttons must not look the same to redraw
  ];
}
