// All that is known of one step.

import { denial, rewinds } from "./actions.js";
import { get, post } from "./api.js";
import { bindingsView, diffView } from "./diff.js";
import { badge, button, choice, fill, h, icon, later, problem, section } from "./dom.js";
import { fileBrowser } from "./files.js";
import { clock, count, duration, text } from "./format.js";
import { actor, subjectById } from "./model.js";
import { liveOutput, outputView, terminal } from "./output.js";

const KINDS = { command: "Command", cell: "Python cell", file: "File change", checkpoint: "Checkpoint", restore: "Restore", attempt: "Attempt" };

function status(step) {
  if (step.status === "running") return badge("accent", null, "running");
  if (step.status === "lost") return badge("warn", "alert", "cut off");
  const exit = step.exit_code !== undefined && `exit ${step.exit_code}`;
  return step.status === "ok" ? badge("good", "check", exit || "done") : badge("bad", "cross", step.exit_code ? exit : "failed");
}

function verdict({ outcome, summary, tries, rolled_back: rolledBack }) {
  const passed = outcome === "passed";
  const title = { passed: "The check passed", skipped: "The check was not run", timeout: "The check timed out", error: "The check could not be made" }[outcome] ?? "The check failed";
  return h(`div.callout.${passed ? "good" : "bad"}`, icon(passed ? "check" : "cross"),
    h("div", h("p", h("strong", title), tries > 1 && ` after ${count(tries, "try", "tries")}`, rolledBack && ", so the step was rolled back"), summary && h("p.hint", summary)));
}

function changes(subject, step) {
  const undone = step.check?.rolled_back && (step.result?.check ?? step.result)?.saved;
  if (undone) return [h("p.hint", "These were rolled back."), later(get("diff", { from: step.before, to: undone }), (diff) => diffView(diff, { variables: false }))];
  if (step.after === step.before) return h("p.hint", "No file changed.");
  if (step.after) return later(get("diff", { from: step.before, to: step.after }), (diff) => diffView(diff, { variables: false }));
  const element = h("div.pending", h("p.hint", "Its changes are saved when the next step begins, or when it is over."));
  const compare = () => fill(element, later(post("compare", { subject: actor(subject).id, checkpoint: step.before }), (diff) => diffView(diff, { variables: false })));
  if (actor(subject)) element.append(button("diff", "Compare with now", compare));
  return element;
}

function files(subject, step, memo) {
  const body = h("div");
  const views = { changes: () => changes(subject, step), before: () => fileBrowser(step.before), after: () => fileBrowser(step.after) };
  const options = [["changes", "Changes"], ["before", "Files before"], step.after && ["after", "Files after"]].filter(Boolean);
  const show = (name) => fill(body, views[(memo.files = name)]());
  show(memo.files);
  return h("section.section", choice("segments", "Files", options, memo.files, show), body);
}

const json = (title, value) => value && h("details.raw", h("summary", title), h("pre.code", JSON.stringify(value, null, 2)));

// memo.files names the view of its files, and outlasts this drawing.
export function stepDetail(subjectId, step, memo) {
  const listed = subjectById(subjectId);
  const subject = subjectById(step.sandbox_id) ?? listed;
  const source = text(step.params?.code ?? step.params?.command) || step.title;
  const saved = step.kind === "checkpoint" ? step.after || step.before : step.before;
  const output = outputView(step.output, step.missing);
  return [
    h("header.detail-head",
      h("div.title", h("h2", step.tool || KINDS[step.kind] || step.method), status(step)),
      h("p.about", [clock(step.time), step.end && step.duration_ns && duration(step.duration_ns), step.call ? `call ${step.call}` : step.run && `run ${step.run}`].filter(Boolean).join(" · ")),
      saved && h("div.controls", rewinds(subject, saved, step.kind === "checkpoint" ? "Restore" : "Restore to before"))),
    h(`pre.code.source.kind-${step.kind}`, source),
    step.error ? problem(step.error) : step.failure && !step.output.error && !step.exit_code && !step.check && problem({ message: step.failure }),
    step.alarms?.map((alarm) => problem({ message: alarm })),
    step.denials?.map((d) => denial(subject, step.live && step.run, d, step.allowed)),
    step.check && verdict(step.check),
    output.length > 0 && section("Output", output),
    (step.glimpse || (step.status === "running" && !["attempt", "restore", "checkpoint"].includes(step.kind))) && liveOutput(step),
    step.kind === "cell" && step.end && !step.error && step.status !== "lost" && bindingsView(step),
    step.result?.check?.output && section("Output of the check", terminal(step.result.check.output)),
    step.kind === "checkpoint" ? saved && section("Files", fileBrowser(saved)) : step.before && files(subject, step, memo),
    h("div.raws", json("Parameters", step.params), json("Result", step.result)),
  ];
}
