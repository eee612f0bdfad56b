// The policy that is in force, or was for the last run.

import { denial } from "./actions.js";
import { get } from "./api.js";
import { empty, facts, h, icon, problem, redraw } from "./dom.js";
import { clock, count, duration, number, size, text } from "./format.js";
import { subjectById } from "./model.js";

const MODES = { none: "None", allow: "Only the allowed hosts", public: "The public internet", host: "The host's whole network" };

const tokens = (values) => values?.length > 0 && h("span.tokens", values.map((value) => h("code", text(value))));

const card = (picture, title, ...content) => h("section.card", h("h3", icon(picture), title), content);

const limit = (value, show, { by, weakness } = {}) => (value ? [show(value), by && h("span.hint", ` by ${by}${weakness ? `: ${weakness}` : ""}`)] : "No limit");

function runView(subject, { run, live, lasting, time, started, reach, refused }) {
  const { policy = {}, limits, enforced } = started;
  const name = lasting ? "the sandbox that started" : `run ${run}, which started`;
  return h("article.policy",
    h("p.hint", `${live ? "In force for" : "What was in force for"} ${name} at ${clock(time)}`, started.argv && [": ", h("code", started.argv.map(text).join(" "))]),
    h("div.cards",
      card("link", "Network",
        facts([
          ["Reaches", MODES[started.network] ?? started.network], ["Allowed", tokens(reach.allow)], ["Denied", tokens([...(reach.deny ?? []), ...(reach.denyAddresses ?? [])])],
          ["Published", tokens(reach.publish)], ["Host's ports", reach.localBinding ? "All on loopback" : tokens(reach.hostPorts)], ["Sockets", tokens(reach.unixSockets)], ["Secrets", tokens(reach.secrets)],
        ]),
        refused.toReversed().map((d) => denial(subject, live && run, d, reach.allow ?? []))),
      card("folder", "Files", facts([
        ["Writable", tokens([policy.bare ? "" : started.path ?? (subject.path || "its own workspace"), ...(started.writable ?? [])].filter(Boolean)) || "Nothing"],
        ["Also readable", tokens(policy.readOnly)], ["Hidden", tokens(policy.hide)], ["Protected", tokens(policy.protect)],
        ["Unhidden", tokens(policy.unhide)], ["Unprotected", tokens(policy.unprotect)], ["Not saved", tokens(policy.checkpoints?.exclude)],
        ["Home", !policy.bare && (policy.shareHome ? "Yours, read-only" : "A private one")],
        ["Defaults", policy.bare ? "None" : "Credentials and .env files are hidden; hooks and start-up files are protected"],
        ["Policy file", tokens(policy.file && [policy.file])], ["Profile", policy.profile],
      ])),
      card("box", "Limits", facts([
        ["Memory", limit(limits.memory, size, enforced.memory)], ["CPUs", limit(limits.cpus, number, enforced.cpus)],
        ["Processes", limit(limits.pids, number, enforced.pids)], ["Time", limits.timeoutNs ? duration(limits.timeoutNs) : lasting ? "As each call asks" : "No limit"],
        ["GPU", policy.gpu && "Passed in"], ["Variables", h("details.raw", h("summary", count(started.env.length, "name")), tokens(started.env))],
      ])),
      card("shield", "Confinement", facts([
        ["Driver", enforced.driver], ["Image", enforced.image], ["Runtime", enforced.runtime], ["Namespaces", tokens(enforced.namespaces)],
        ["Seccomp", enforced.seccomp ? "On" : "Off"], ["Landlock", enforced.landlock ? `Version ${enforced.landlock}` : "Off"],
        ["Host's sockets", enforced.sockets && `Guarded by ${enforced.sockets}`], ["Downgrades", tokens(enforced.downgrades)],
      ]))));
}

export function policyView(subjectId) {
  const element = h("div.page", { tabindex: -1 });
  let [asked, shown] = [0, ""];

  async function update() {
    const turn = ++asked;
    try {
      const runs = await get("overview", { subject: subjectId });
      if ((turn !== asked && shown) || shown === JSON.stringify(runs)) return;
      shown = JSON.stringify(runs);
      redraw(element, runs.length ? runs.map((run) => runView(subjectById(subjectId), run)) : empty("shield", "No run to describe", h("p", "A gateway's sandbox has its own entry in the list. redoubt policy shows what a run here would have.")));
    } catch (error) {
      shown = "";
      redraw(element, problem(error));
    }
  }

  return { element, update };
}
