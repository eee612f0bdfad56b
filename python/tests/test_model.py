"""Random work in a family of sandboxes, which must always agree with a plain reference.

REDOUBT_SEEDS=100-200 runs those seeds. A failure prints its seed and its steps.
"""

from __future__ import annotations

import contextlib
import copy
import os
import random
from dataclasses import dataclass, field

import pytest

import edits
import redoubt
import reference
from reference import Entry, State, Stream, changes, is_folder, log_of, pickled

FIRST, LAST = map(int, os.environ.get("REDOUBT_SEEDS", "9-11").split("-"))
STEPS, MAX_OPEN = 100, 4
SESSIONS = "default", "other"
FAILURES = "1 / 0", "import os; os.kill(os.getpid(), 9)", "import os; os._exit(3)"


@dataclass(eq=False)
class Member:
    """A sandbox, and what it should hold."""

    sandbox: redoubt.Sandbox
    state: State
    parent: Member | None = None
    began: dict = field(default_factory=dict)
    merged: dict = field(default_factory=dict)
    """The files of each fork, as they were when it was last merged."""
    has: dict = field(default_factory=dict)
    """The same, for the merges that no restore has gone back past."""

    def line(self):
        return [self, *(self.parent.line() if self.parent else ())]


@dataclass
class Saved:
    """A checkpoint, and what it should hold."""

    id: str
    state: State
    owner: Member
    """It can be reached from this one and its forks, until this one is closed."""
    holder: Member | None = None
    """The one whose interpreters were parked."""
    durable: bool = False
    has: dict = field(default_factory=dict)


class Model:
    def __init__(self, seed, workspace, stack):
        self.rng, self.stack = random.Random(seed), stack
        self.workspace = workspace if seed % 3 else None
        self.family, self.saved, self.ends, self.steps = [], [], [], []
        # Each seed has its own habits, or long runs of one kind of step would be too rare.
        usual = {self.cell: 8, self.edit: 6, self.checkpoint: 4, self.restore: 3, self.diff: 2}
        usual.update({self.fork: 3, self.merge: 4, self.close: 1.5})
        self.habits = {act: n * self.rng.choice([0.2, 1, 1, 3]) for act, n in usual.items()}

    def say(self, member, *what):
        self.steps.append(f"{member.sandbox.id}: " + " ".join(map(str, what)))

    def open_members(self):
        return [member for member in self.family if not member.sandbox.closed]

    def step(self):
        if not self.open_members():
            files = self.family[0].state.files if self.family and self.workspace else {}
            auto = self.rng.random() < 0.6
            sandbox = redoubt.Sandbox(self.workspace, auto_checkpoint=auto)
            self.stack.enter_context(sandbox)
            self.family = [Member(sandbox, State(dict(files)))]
            self.ends = self.ends if self.workspace else []
            self.say(self.family[0], "open", self.workspace, f"auto_checkpoint={auto}")
        [action] = self.rng.choices(list(self.habits), list(self.habits.values()))
        action(self.rng.choice(self.open_members()))
        # Not always, as a look could hide a fault by refreshing something.
        for member in self.open_members():
            if self.rng.random() < 0.2:
                self.compare(member)

    def compare(self, member):
        sandbox, state, found = member.sandbox, member.state, {}
        for info in sandbox.files.list(recursive=True)[1:]:  # the first is the workspace
            data = sandbox.files.read(info.path) if info.kind == "file" else info.target or ""
            found[info.path] = Entry(info.kind, 0 if info.target else info.mode, data)
        assert found == state.files, f"the files of {sandbox.id}"
        running = [session.name for session in sandbox.sessions()]
        for name in SESSIONS:
            py, variables = sandbox.python(name), state.sessions.get(name, {})
            names = {v.name for v in py.variables()} if name in running else set()
            assert names & {"table", "items", "counter", "log"} == set(variables), sandbox.id
            for variable, value in pickled(variables).items():
                assert py.get(variable) == value, f"{variable} in {name} of {sandbox.id}"

    def compose(self, state, name):
        """Returns a cell, which asserts what it finds, and does the same to the state."""
        rng, variables, code = self.rng, state.sessions.setdefault(name, {}), []
        for kind in rng.sample(["data", "data", "counter", "log", "files"], rng.randint(1, 3)):
            n = rng.randrange(100)
            if kind == "data":
                changed = [f"items.append({n})", f"table[{n % 3}] = [{n}]", "del items[:1]"]
                changed += ["table['items'].reverse()", "del items, table"]
                made = f"items = [{n}]; table = {{'items': items}}"
                code.append(rng.choice(changed) if "items" in variables else made)
                exec(code[-1], {}, variables)
            elif kind == "counter":
                if "counter" not in variables:
                    code.append("counter = (n for n in range(1000))")
                counter = variables.setdefault("counter", Stream())
                code.append(f"assert next(counter) == {counter.position}")
                counter.position += 1
            elif kind == "log":
                path = log_of(name)
                if "log" not in variables or variables["log"].stale:
                    code.append(f"log = open({path!r}, 'w')")
                    variables["log"] = Stream()
                    reference.edit(state.files, "write", path)
                code.append(f"assert log.tell() == {variables['log'].position}")
                code.append(f"print({n}, file=log, flush=True)")
                variables["log"].position += len(f"{n}\n")
                reference.edit(state.files, "append", path, f"{n}\n")
            else:
                code.append(edits.as_python(edits.draw(rng, state.files)))
        return "\n".join(code)

    def cell(self, member):
        name, after = self.rng.choice(SESSIONS), member.state.copy()
        atomic = self.rng.random() < 0.4
        failure = self.rng.choice(FAILURES) if self.rng.random() < (0.7 if atomic else 0.1) else ""
        code = f"{self.compose(after, name)}\n{failure}"
        self.say(member, "atomic cell" if atomic else "cell", name, repr(code))
        cell = member.sandbox.python(name).run(code, atomic=atomic)
        error = "SessionLost" if "os." in failure else "ZeroDivisionError" if failure else None
        assert (cell.error and cell.error.type) == error, cell.error
        assert cell.rolled_back == bool(atomic and failure), cell.not_rolled_back
        if error == "SessionLost":
            after.sessions[name] = {}
        if not cell.rolled_back:
            member.state = after

    def edit(self, member):
        sandbox, drawn = member.sandbox, edits.draw(self.rng, member.state.files)
        way = self.rng.choice(["command", "calls", *(() if member.parent else ["host"] * 2)])
        self.say(member, "edit by", way, drawn)
        if way == "command":
            sandbox.run(edits.as_command(drawn), check=True)
        elif way == "calls":
            edits.by_file_calls(sandbox, drawn)
        else:
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(sandbox.workspace)
                exec(edits.as_python(drawn), {})

    def checkpoint(self, member):
        durable = self.rng.random() < 0.3
        made = member.sandbox.checkpoint(durable=durable)
        self.say(member, "durable checkpoint" if durable else "checkpoint", made.id)
        self.saved.append(Saved(made.id, member.state.copy(), member, member, durable, member.has))

    def pick(self, member):
        """Returns a checkpoint that a sandbox should be able to reach, if there is one."""

        def reachable(saved):
            if not saved.owner.parent and (self.workspace or saved.durable):
                return True
            return saved.owner in member.line() and not saved.owner.sandbox.closed

        return self.rng.choice([*filter(reachable, self.saved), *self.ends] or [None])

    def recall(self, member, saved, reported, live):
        """Follows what was reported of the sessions, which must be no less than was promised."""
        sessions, sources = member.state.sessions, {s.name: s.source for s in reported}
        if saved.state.sessions is None:
            assert set(sources.values()) <= {"none"}
            return
        kept = saved.durable or not saved.holder.sandbox.closed
        allowed = ["live"] if live else ["live", "saved"] if kept else ["live", "saved", "none"]
        for name in SESSIONS:
            then, source = (copy.deepcopy(saved.state.sessions.get(name)), sources.get(name))
            assert not then or source in allowed, reported
            if source != "none":
                sessions[name] = (pickled(then or {}) if source == "saved" else then) or {}

    def restore(self, member):
        if not (saved := self.pick(member)):
            return
        self.say(member, "restore", saved.id)
        before, restored = member.state.copy(), member.sandbox.restore(saved.id)
        self.say(member, "which saved", restored.saved, restored.sessions)
        self.saved.append(Saved(restored.saved, before, member, member, has=member.has))
        member.state.replace_files(saved.state.files)
        self.recall(member, saved, restored.sessions, live=saved.holder is member)
        member.has = saved.has if saved.owner is member else {}

    def diff(self, member):
        if not (since := self.pick(member)):
            return
        until = self.rng.choice([None, self.pick(member)])
        self.say(member, "diff", since.id, until and until.id)
        diff = member.sandbox.diff(since.id, until and until.id)
        states = since.state, (until or member).state

        old, new = ({p: e for p, e in s.files.items() if not is_folder(e)} for s in states)
        listed = {change.path for change in diff.files}
        folders = {p for s in states for p, entry in s.files.items() if is_folder(entry)}
        assert set(changes(old, new)) <= listed <= set(changes(*(s.files for s in states)))
        assert listed - folders == set(changes(old, new)) - folders

        uncompared = {loss.name for loss in diff.uncompared}
        if all(saved.holder is member for saved in (since, until) if saved):
            assert not uncompared, diff.uncompared
        for name in set(SESSIONS) - uncompared if None not in [s.sessions for s in states] else ():
            old, new = (pickled(state.sessions.get(name, {})) for state in states)
            found = {v.name: v.status for v in diff.variables if v.session == name}
            assert {k: found[k] for k in ("items", "table") if k in found} == changes(old, new)

    def fork(self, member):
        if len(self.open_members()) == MAX_OPEN:
            return
        chosen = self.rng.choice([None, self.pick(member)])
        options = {"copy": self.rng.random() < 0.25, "separate": self.rng.random() < 0.1}
        self.say(member, "fork", chosen and chosen.id, options)
        sandbox = self.stack.enter_context(member.sandbox.fork(chosen and chosen.id, **options))
        origin, source = (sandbox.origin, chosen or Saved("", member.state.copy(), member, member))
        fork = Member(sandbox, State(dict(source.state.files)), member, source.state.files)
        self.say(fork, "began at", origin.checkpoint.id, origin.sessions)
        self.family.append(fork)
        self.saved.append(Saved(origin.checkpoint.id, source.state, fork, source.holder))
        live = source.holder is member and not options["separate"]
        self.recall(fork, source, origin.sessions, live)

    def merge(self, member):
        others = [one for one in self.family if one not in member.line()]
        if others:
            still_open = [one for one in others if not one.sandbox.closed]
            self.merge_from(member, self.rng.choice(others + still_open * 4))

    def merge_from(self, member, fork):
        line = member.line()
        parting = next(one for one in fork.line() if one.parent in line)
        last, force = member.has.get(fork), self.rng.random() < 0.4
        base = last if last is not None and last is member.merged[fork] else parting.began
        files, conflict = reference.merge(base, fork.state.files, member.state.files)
        self.say(member, "merge", fork.sandbox.id, "by force" if force else "")
        if conflict and not force:
            with pytest.raises(redoubt.ConflictError):
                member.sandbox.merge(fork.sandbox)
        else:
            merged = member.sandbox.merge(fork.sandbox, force=force)
            self.say(member, "which saved", merged.saved)
            member.merged[fork] = dict(fork.state.files)
            had, member.has = member.has, {**member.has, fork: member.merged[fork]}
            before = State(dict(member.state.files), None)
            has = had if merged.files else member.has
            self.saved.append(Saved(merged.saved, before, member, has=has))
            member.state.replace_files(files)
        self.compare(member)

    def close(self, member):
        self.compare(member)
        self.say(member, "close")
        member.sandbox.close()
        if member.parent:
            last = member.sandbox.last_checkpoint
            self.say(member, "which left", last.id)
            self.ends.append(Saved(last.id, State(member.state.files, None), member))
        for other in self.open_members():
            if member in other.merged:
                self.merge_from(other, member)


@pytest.mark.once
@pytest.mark.filterwarnings("ignore::redoubt.SandboxWarning")
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_sandboxes_agree_with_the_reference(seed, workspace):
    with contextlib.ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))
        model = Model(seed, workspace, stack)
        try:
            for _ in range(STEPS):
                model.step()
            while members := model.open_members():
                model.close(model.rng.choice(members))
        finally:
            print(f"REDOUBT_SEEDS={seed}-{seed}", *model.steps, sep="\n")
