// What the user can do: restore, fork, allow a host, stop and start. Each asks first.

import { get, post } from "./api.js";
import { diffView } from "./diff.js";
import { badge, button, fill, h, icon, later, problem, sentence } from "./dom.js";
import { count, shortPath } from "./format.js";
import { actor, go, model } from "./model.js";

const TOAST_LIFE = 12_000;

function toast(...content) {
  document.querySelector(".toast")?.remove();
  const element = h("div.toast", { role: "status" }, icon("check"), content);
  document.body.append(element);
  setTimeout(() => element.remove(), TOAST_LIFE);
}

// ask opens a dialog, which can be confirmed once its content has come. It stays if the action fails, or has more to say.
function ask(title, content, verb, action, classes = "") {
  const [head, body, failure] = [h("h2", title), h("div.dialog-body"), h("div")];
  const confirm = h("button.button.primary", { type: "button", disabled: "", onclick: submit }, verb);
  const cancel = button(null, "Cancel", () => dialog.close());
  const dialog = h(`dialog${classes}`, { "aria-label": title, onclose: () => dialog.remove(), onkeydown: (e) => e.key === "Enter" && e.target.matches("input[type=text]") && confirm.click() },
    head, body, failure, h("footer", cancel, confirm));

  async function submit() {
    confirm.disabled = true;
    try {
      const remarks = await action();
      if (!remarks?.length) return dialog.close();
      fill(head, (dialog.ariaLabel = `Done, with ${count(remarks.length, "warning")}`));
      fill(body, remarks.map(warning));
      fill(failure);
      fill(cancel, "Close");
      confirm.remove();
    } catch (error) {
      fill(failure, problem(error));
      confirm.disabled = false;
    }
    cancel.focus();
  }

  fill(body, later(Promise.resolve(content), (drawn) => ((confirm.disabled = false), drawn)));
  document.body.append(dialog);
  dialog.showModal();
  setTimeout(() => dialog.querySelector("input[type=text]")?.focus());
}

const warning = (words) => h("div.callout.warn", icon("alert"), h("p", sentence(words)));

const tick = (label) => {
  const box = h("input", { type: "checkbox" });
  return [box, h("label.tick", box, label)];
};

// What a restore or a fork could not bring back of the sessions.
const losses = (sessions = []) => sessions.flatMap((s) => [
  s.source !== "live" && s.why && `session “${s.name}” ${{ saved: "has only its saved variables", ended: "was closed", none: "is as it was" }[s.source]}: ${s.why}`,
  s.left_behind?.length && `session “${s.name}” is without ${s.left_behind.join(", ")}`,
  s.missing?.length && `session “${s.name}” lacks ${s.missing.map((loss) => loss.name).join(", ")}`,
]).filter(Boolean);

function restore(subject, checkpoint) {
  const asked = { subject: subject.id, checkpoint };
  const [force, forceLabel] = tick("Even if a call is running: a command is paused meanwhile, and a cell is ended");
  const where = subject.path ? `your folder ${shortPath(subject.path, model.home)}` : subject.name;
  let foreseen = [];
  const preview = post("restore", { ...asked, dry_run: true }).then(async (plan) => [
    h("p", plan.files_changed ? `This changes ${count(plan.files_changed, "file")} in ${where}.` : `The files of ${where} are already as they were then.`,
      subject.kind === "sandbox" && " Its Python sessions go back too, if the checkpoint has their memory.",
      " The present is saved first, so a restore can be taken back."),
    (foreseen = plan.warnings ?? []).map(warning),
    plan.files_changed > 0 && diffView(await get("diff", { from: plan.saved, to: plan.restored_to }), { variables: false }),
    subject.kind === "sandbox" && forceLabel,
  ]);
  ask(`Restore checkpoint ${checkpoint}?`, preview, "Restore", async () => {
    const done = await post("restore", { ...asked, force: force.checked });
    toast(h("span", `Restored ${count(done.files_changed, "file")}.`), button("restore", "Take it back", () => restore(subject, done.saved), ".plain"));
    const unwarned = done.sessions?.filter((s) => s.source !== "none"); // a warning tells of the others
    return [...(done.warnings ?? []).filter((w) => !foreseen.includes(w)), ...losses(unwarned)];
  }, ".wide");
}

function fork(subject, checkpoint) {
  const name = h("input", { type: "text", placeholder: "optional", maxlength: 63, spellcheck: false });
  const about = subject.kind === "sandbox"
    ? `A new sandbox starts with the files of that moment, the variables if it has them, and the policy of ${subject.name}.`
    : "A new sandbox of your gateway starts with the files of that moment and no variables, under your default policy.";
  ask(`Fork from checkpoint ${checkpoint}?`, [h("p", about, " It works on its own copy, and lives until you destroy it."), h("label.field", "Name", name)], "Fork", async () => {
    const made = await post("fork", { subject: subject.id, checkpoint, name: name.value.trim() });
    toast(h("span", "Forked. Use it with ", h("code", `redoubt sandbox exec ${name.value.trim() || made.id} -- …`)));
    go({ subject: made.id, tab: "checkpoints" });
    return [...(made.warnings ?? []), ...losses(made.sessions)];
  });
}

// rewinds returns the buttons for a checkpoint, or says why there are none.
export function rewinds(owner, checkpoint, label) {
  const subject = actor(owner);
  if (subject) return [button("restore", label, () => restore(subject, checkpoint)), button("fork", "Fork", () => fork(subject, checkpoint))];
  if (["stopped", "error"].includes(owner?.status)) return h("span.hint", "Start it to restore or fork.");
  if (owner?.status !== "running") return false;
  return [button("fork", "Fork", () => fork(owner, checkpoint)), h("span.hint", "Only the program that opened it can restore it, with ", h("code", `sb.restore("${checkpoint}")`))];
}

export function stop(subject, run) {
  const [force, forceLabel] = tick(`Kill ${run?.lasting ? "its jobs" : "it"} at once, in place of asking`);
  const [title, ...about] = !run
    ? [`Stop ${subject.name}?`, h("p", "Its processes end. Its files stay, and so do the variables that can be saved. It can be started again.")]
    : run.lasting
      ? [`Stop the work of sandbox ${run.run}?`, h("p", "Its running commands and cells are interrupted, and its jobs are sent SIGTERM. Its files and variables stay."),
        h("p", "The program that opened it can go on making calls. To end the sandbox, end that program."), forceLabel]
      : [`Stop run ${run.run}?`, h("p", "Its command is sent SIGTERM. What it changed is saved as usual, and can be undone."), forceLabel];
  ask(title, about, "Stop", async () => (await post("stop", { subject: subject.id, run: run?.run, force: force.checked })).warnings);
}

export function start(subject) {
  ask(`Start ${subject.name}?`, h("p", "It has its files, and the variables that were saved as it stopped."), "Start", async () => (await post("start", { subject: subject.id })).warnings);
}

// denial shows something that was refused. If it is a host and the run is live, it can be allowed.
export function denial(subject, run, { target, reason, remedy, guess }, allowed) {
  const host = !guess && /^to allow it, add --allow (\S+)$/.exec(remedy)?.[1];
  const done = () => badge("good", "check", "allowed");
  const allow = () => ask(`Allow ${host}?`, h("p", `Everything in ${subject.name} could then send data there, until it stops. The sandbox chose this name, so make sure that you know it.`), "Allow", async () => {
    await post("allow", { subject: subject.id, run, host });
    control.replaceWith(done());
    toast(h("span", `${host} is allowed from now on.`));
  });
  const control = host && (allowed.includes(host) ? done() : run && button("check", "Allow", allow));
  return h("div.callout.warn.denial", { "data-run": run }, icon("shield"),
    h("div", h("p", h("strong", guess ? "Probably refused: " : "Refused: "), h("code", target)), h("p.hint", reason, !control && `; ${remedy}`)), control);
}
