"""Checkpoints whose variables outlive their sandbox."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import redoubt

NOISE = "import random; noise = random.Random(1).randbytes(6 << 20)"


def packs(home):
    return set((home / ".local/state/redoubt/store/packs").iterdir())


def test_variables_come_back_after_everything_was_shut_down(make_sandbox, workspace, home, cli):
    # Only a sandbox has /.redoubt, so this loads nowhere else.
    with make_sandbox() as first:
        first.python().run(
            NOISE
            + """
import os, threading
class Point:
    def __init__(self, x): self.x = x
    def twice(self): return 2 * self.x
class Inside:
    def __reduce__(self): return os.path.isdir, ("/.redoubt",)
point, inside, counter = Point(21), Inside(), (n for n in range(3))
alias = [point]
open("f", "w").write("then")
""",
            check=True,
        )
        first.python("other").run("y = 2")
        saved = first.checkpoint("saved", durable=True)
        assert saved.durable
        assert [(s.saved, [v.name for v in s.unsaved]) for s in saved.sessions] == [
            (True, ["counter"]),
            (True, []),
        ]
        assert first.restore(saved).sessions[0].source == "live"
        stored = sum(pack.stat().st_size for pack in packs(home))
        first.checkpoint(durable=True)
        assert sum(pack.stat().st_size for pack in packs(home)) < stored + (4 << 20)
        first.files.write("f", "now")
    cli("gc", "--keep", "0")
    cli("fsck")

    second = make_sandbox()
    py = second.python()
    py.run("stray = 1")
    assert {v.name: v.status for v in second.diff("saved").variables}["point"] == "removed"
    restored = second.restore("saved")
    assert [(s.source, [v.name for v in s.missing]) for s in restored.sessions] == [
        ("saved", ["counter"]),
        ("saved", []),
    ]
    check = "point.twice(), alias[0] is point, inside, 'stray' in dir(), open('f').read()"
    assert py.run(check).value == "(42, True, True, False, 'then')"
    assert py.run("noise == random.Random(1).randbytes(6 << 20)").value == "True"
    assert second.python("other").get("y") == 2
    second.restore(restored.saved)
    assert py.get("stray") == 1


def test_a_durable_checkpoint_outlives_its_scratch_workspace(make_sandbox, workspace, cli):
    with make_sandbox(workspace=None) as first:
        first.python().run("x = 1; open('f', 'w').write('kept')")
        fleeting, durable = first.checkpoint(), first.checkpoint(durable=True)
    with make_sandbox(workspace=None) as second:
        with pytest.raises(redoubt.NotFoundError):
            second.restore(fleeting)
        assert second.restore(durable.id).sessions[0].source == "saved"
        assert (second.python().get("x"), second.files.read("f")) == (1, "kept")
    with pytest.raises(redoubt.NotFoundError, match="another workspace"):
        make_sandbox().restore(durable)
    cli("gc", "--all", "--drop", durable.id)
    with pytest.raises(redoubt.NotFoundError):
        make_sandbox(workspace=None).restore(durable)


def test_the_session_runs_on_while_its_variables_are_saved(sandbox, eventually):
    py = sandbox.python()
    py.run(
        """
import os, time
class Slow:
    def __reduce__(self):
        open("/tmp/saving", "w").close()
        while not os.path.exists("/tmp/go"): time.sleep(0.01)
        return int, ()
slow, x = Slow(), 1
""",
        check=True,
    )
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(sandbox.checkpoint, durable=True)
        eventually(lambda: sandbox.files.exists("/tmp/saving"))
        py.run("x = 2; open('f', 'w').close(); open('/tmp/go', 'w').close()", check=True)
        assert saving.result().sessions[0].saved
    sandbox.restore(saving.result())
    assert py.get("x") == 1


@pytest.mark.once
def test_the_quota_holds(make_sandbox, home):
    (home / "policy.json").write_text(json.dumps({"checkpoints": {"quota": "2M"}}))
    sandbox = make_sandbox(policy=home / "policy.json")
    sandbox.python().run("x = 1")
    assert sandbox.checkpoint(durable=True).durable
    sandbox.python().run(NOISE)
    before = packs(home)
    with pytest.raises(redoubt.NoSpaceError, match=r"not durable.*quota"):
        sandbox.checkpoint(durable=True)
    assert packs(home) == before
    assert [saved.durable for saved in sandbox.checkpoints()] == [False, True]


@pytest.mark.once
def test_damage_is_found_and_never_loaded(make_sandbox, workspace, home, cli):
    with make_sandbox() as first:
        first.python().run(NOISE + "; open('f', 'w').write('then')")
        saved = first.checkpoint(durable=True)
    with max(packs(home), key=lambda pack: pack.stat().st_size).open("r+b") as pack:
        pack.seek(3 << 20)
        pack.write(b"damage")
    found = cli("fsck", status=1)
    assert "variables of session 1" in found.stdout + found.stderr

    second = make_sandbox()
    second.files.write("f", "now")
    restored = second.restore(saved)
    assert restored.sessions[0].source == "ended"
    assert "did not load" in restored.warnings[-1]
    assert (second.files.read("f"), second.python().variables()) == ("then", [])


@pytest.mark.once
def test_under_another_python_data_loads_and_code_is_named(make_sandbox):
    version = "import sys; sys.version_info[:2]"
    with make_sandbox() as first:
        ours = first.python().run("data = {'a': [1]}; f = lambda: 1; " + version).value
        saved = first.checkpoint(durable=True)
    second = make_sandbox(python="/usr/bin/python3")
    same = second.python().run(version).value == ours
    (session,) = second.restore(saved).sessions
    assert (session.source, second.python().get("data")) == ("saved", {"a": [1]})
    assert [loss.name for loss in session.missing] == ([] if same else ["f"])
