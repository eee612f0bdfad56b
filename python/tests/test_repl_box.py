"""The module repl_box."""

import copy
import dataclasses
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import types

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest

from repl_users import COMPAT, PATIENT, address, printed, repl, repl_box  # noqa: F401

# ruff: noqa: F811


def test_the_published_examples(workspace, address):
    with repl_box.start(**PATIENT) as repl:
        repl.send("x = 6 * 7")
        assert repl.send("print(x)") == {"stdout": "42\n", "stderr": "", "error": None}

    (workspace / "data.csv").write_text("a,b\n1,2\n3,4\n5,6\n")
    df = pd.read_csv("data.csv")
    with repl_box.start(df=df, **PATIENT) as repl:
        assert repl.send("print(df.shape)") == printed("(3, 2)\n")
        assert repl.send("summary = df.describe()") == printed("")
        pd.testing.assert_frame_equal(repl.get("summary"), df.describe())

    with repl_box.start(**PATIENT) as repl:
        repl.send("x = 1")
        repl.set(x=42)
        assert repl.send("print(x)") == printed("42\n")
    assert not address.exists()
    assert os.listdir(workspace) == ["data.csv"]


def test_errors_are_replies_and_the_session_goes_on(repl):
    assert repl.send("6 * 7") == printed("")
    reply = repl.send("import sys\nkept = 1\nprint('a'); print('b', file=sys.stderr)\n1 / 0")
    assert (reply["stdout"], reply["stderr"]) == ("a\n", "b\n")
    lines = reply["error"].split("\n")
    assert lines[:2] == [
        "Traceback (most recent call last):",
        '  File "<repl>", line 4, in <module>',
    ]
    assert lines[-1] == "ZeroDivisionError: division by zero"
    assert "SyntaxError" not in reply["error"]
    assert 'File "<repl>", line 1' in repl.send("def (")["error"]
    assert repl.send("sys.exit(3)")["error"].endswith("\nSystemExit: 3")
    assert "limit" in repl.send("#" * (17 << 20))["error"]
    assert repl.send("print('x' * 3_000_000)") == printed("x" * 3_000_000 + "\n")
    assert repl.get("kept") == 1

    assert "variables are lost" in repl.send("import os; os._exit(1)")["error"]
    assert repl.send("print('kept' in dir())") == printed("False\n")


def test_the_transcript(monkeypatch):
    monkeypatch.setenv("REPL_BOX_TRANSCRIPT", "1")
    with repl_box.start(**PATIENT) as repl:
        for code, shown in [
            ("1+1", "In [1]: 1+1\nOut[1]: 2\n"),
            ("print(2)", "In [2]: print(2)\n2\n"),
            ("x=1\nx", "In [3]: x=1\n   ...: x\n"),
            ("", "In [4]: \n"),
            ("1/0", "In [5]: 1/0\n"),
            ("print(1, end='') or 'v'\n", "In [6]: print(1, end='') or 'v'\n1\nOut[6]: 'v'\n"),
            ("[x,\r\n2]", "In [7]: [x,\n   ...: 2]\nOut[7]: [1, 2]\n"),
            ("x; x", "In [8]: x; x\n"),
        ]:
            repl.set(uncounted=0)
            assert repl.send(code)["stdout"] == shown


@pytest.mark.once
def test_a_figure_stays_open_between_requests(repl):
    assert repl.send("import matplotlib.pyplot as plt; plt.plot([1, 2])")["error"] is None
    assert repl.send("print(len(plt.gca().lines))")["stdout"] == "1\n"


def test_values_travel_both_ways(repl):
    @dataclasses.dataclass
    class Point:
        x: int

    class Patent(pydantic.BaseModel):
        title: str

    step = 3
    array, table = np.arange(1 << 20), pa.table({"a": [1, 2]})
    repl.set(add=lambda x: x + step, Point=Point, Patent=Patent, array=array, table=table, self=1)
    code = "made = [Point(add(self)), Patent(title='é')]; array += 1"
    assert repl.send(code) == printed("")
    assert repl.get("made") == [Point(4), Patent(title="é")]
    assert np.array_equal(repl.get("array"), array + 1)
    assert repl.get("table") == table


def test_what_cannot_travel_says_why(repl):
    class Theirs:
        pass

    repl.send("class Theirs: pass\nt = Theirs(); t.a = 1\nf = lambda: 0")
    with pytest.raises(NameError, match=r"^NameError: name 'nope' is not defined$"):
        repl.get("nope")
    with pytest.raises(NameError, match=r"classes=\[Theirs\]"):
        repl.get("t")
    with pytest.raises(NameError, match="code never leaves"):
        repl.get("f")
    got = repl.get("t", classes=[Theirs])
    assert (type(got), got.a) == (Theirs, 1)

    with pytest.raises(RuntimeError, match="cannot send"):
        repl.set(lock=threading.Lock())
    with pytest.raises(RuntimeError, match="cannot name a variable"):
        repl.set(**{"a b": bytes(4 << 20), "fine": 1})
    assert repl.send("print('fine' in dir())") == printed("False\n")


def test_a_context_follows_every_change(repl):
    class Message(pydantic.BaseModel):
        text: str
        extra: int = None

    history, model = repl.context("history", [3, 1]), [3, 1]
    assert isinstance(history, repl_box.Context)
    assert repl_box.context.Context is repl_box.Context
    changes = [
        lambda it: it.append(7),
        lambda it: it.extend(iter([5, 2])),
        lambda it: it.insert(1, 9),
        lambda it: it.remove(it[0]),
        lambda it: it.pop(),
        lambda it: it.sort(reverse=True),
        lambda it: it.reverse(),
        lambda it: it.__setitem__(0, 4),
        lambda it: it.__setitem__(slice(1), [8, 6]),
        lambda it: it.__delitem__(-1),
        lambda it: it.__iadd__([0]),
        lambda it: it.__imul__(2),
    ]
    for change in [
        *changes,
        *random.Random(1).sample(changes, len(changes)),
        lambda it: it.clear(),
    ]:
        assert change(history) == change(model)
        assert repl.get("history") == history == model

    message = Message(text="hi")
    history.append(message)
    history += [message]
    history.insert(0, message)
    history[1], history[2:] = message, [message]
    assert repl.get("history") == json.loads(json.dumps(history)) == [{"text": "hi"}] * 3
    assert type(copy.copy(history)) is type(pickle.loads(pickle.dumps(history))) is list
    assert repl.context("unconverted", [message])[0] is message


def test_the_callers_interpreter_and_imports_are_there(home, workspace, monkeypatch):
    for name in ("lib/far.py", "project/src/near.py", "edited/mapped/__init__.py", "own.txt"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("def name(): return __name__")
    for folder in (home, home / "lib", workspace, workspace / "src", home / "missing", "/var/tmp"):
        monkeypatch.syspath_prepend(folder)
    (home / "lib/.env").write_text("KEY=dummy")
    finder = types.SimpleNamespace(MAPPING={"mapped": str(home / "edited/mapped")})
    monkeypatch.setitem(sys.modules, "__editable___mapped_finder", finder)
    with repl_box.start(name=__import__("far").name, **PATIENT) as repl:
        code = "import near, os, sys; print(name(), near.name(), sys.executable, os.getcwd())"
        assert repl.send(code) == printed(
            f"far near {os.path.normpath(sys.executable)} {workspace}\n"
        )

        def opens(path, mode):
            return repl.send(f"open({str(path)!r}, {mode!r}).close()")["error"] is None

        assert opens("new", "w") and opens("src/new", "w")
        assert repl.send("import tempfile; tempfile.TemporaryFile(dir='/var/tmp')") == printed("")
        assert opens(home / "edited/mapped/__init__.py", "r")
        assert not opens(home / "lib/new", "w")
        assert repl.send(f"print(open({str(home / 'lib/.env')!r}).read())") == printed("\n")
        assert not opens(home / "own.txt", "r")


def test_the_policy(home, workspace, monkeypatch):
    (workspace / ".env").write_text("KEY=dummy")
    monkeypatch.setenv("DUMMY_TOKEN", "dummy")
    look = "import os; print(os.environ.get('DUMMY_TOKEN'), repr(open('.env').read()))"
    with repl_box.start(**PATIENT) as repl:
        assert repl.send(look) == printed("None ''\n")

    policy = {"env": ["DUMMY_TOKEN"], "filesystem": {"unhide": [".env"]}}
    (home / "policy.json").write_text(json.dumps(policy))
    monkeypatch.setenv("REDOUBT_POLICY", "../policy.json")
    with repl_box.start(**PATIENT) as repl:
        assert repl.send(look) == printed("dummy 'KEY=dummy'\n")

    (home / "policy.json").write_text('{"limits": {"timeout": "1s"}}')
    with repl_box.start(**PATIENT) as repl:
        assert "timed out" in repl.send("while True: pass")["error"]

    (home / "policy.json").write_text('{"filesistem": {}}')
    with pytest.raises(RuntimeError, match="filesistem"):
        repl_box.start(**PATIENT)


def test_servers_on_several_paths_and_on_one(home, address):
    with repl_box.start(x=1, **PATIENT) as first, repl_box.start("../b", x=2, **PATIENT) as other:
        assert (first.get("x"), other.get("x")) == (1, 2)
        assert repl_box.client.send("print(x)") == printed("1\n")
        assert repl_box.client.send("print(x)", socket_path=home / "b") == printed("2\n")
        with repl_box.start(x=3, **PATIENT) as later:
            with pytest.raises(ConnectionError, match="a later server"):
                first.send("x = 4")
            first.close()
            assert later.get("x") == 3
    with pytest.raises(ConnectionError, match="has ended"):
        first.send("")
    with pytest.raises(FileNotFoundError, match="no repl-box server"):
        repl_box.client.send("")


def test_the_default_path(monkeypatch):
    monkeypatch.delenv("REPL_BOX_SOCKET")
    assert repl_box.client.choose_path(None) == "/tmp/repl-box.sock"


def test_a_start_that_fails_leaves_nothing(home, address, monkeypatch):
    with pytest.raises(RuntimeError, match="cannot send"):
        repl_box.start(lock=threading.Lock(), **PATIENT)
    assert not address.exists()

    slow = home / "slow"
    slow.write_text("#!/bin/sh\nexec sleep 60\n")
    slow.chmod(0o755)
    monkeypatch.setenv("REDOUBT_BINARY", str(slow))
    with pytest.raises(RuntimeError, match=r"^repl-box server did not start within 0\.1s$"):
        repl_box.start(timeout=0.1)


def test_the_server_dies_with_its_owner(start_script, address, eventually):
    owner = start_script(f"""
import gc, os, sys, time
sys.path.append({str(COMPAT)!r})
import repl_box
repl_box.start(timeout=60, x=1)
gc.collect()
print(repl_box.client.send("print(x)")["stdout"], end="", flush=True)
if os.fork():
    print("forked", flush=True)
sys.stdin.read()
""")
    assert [owner.stdout.readline() for _ in range(2)] == ["1\n", "forked\n"]
    owner.kill()
    eventually(lambda: not address.exists())


def test_ctrl_c_interrupts_the_code_and_keeps_the_variables(start_script, workspace, eventually):
    owner = start_script(f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.path.append({str(COMPAT)!r})
import repl_box
with repl_box.start(timeout=60, x=1) as repl:
    try:
        repl.send("import time; open('running', 'w').close(); time.sleep(600)")
    except KeyboardInterrupt:
        print(repl.get("x"))
""")
    eventually((workspace / "running").exists)
    os.killpg(owner.pid, signal.SIGINT)
    assert owner.stdout.read() == "1\n"


def test_a_module_that_the_sandbox_wrote_is_not_imported_for_a_value(workspace):
    code = f"""
import sys
sys.path += {[str(COMPAT), str(COMPAT.parents[1] / "python/src")]!r}
import repl_box
with repl_box.start(timeout=60) as repl:
    repl.send("import fractions; half = fractions.Fraction(1, 2)")
    repl.send("with open('fractions.py', 'w') as f: f.write('print(123)')")
    print(repl.get("half"))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1/2\n"
    assert (workspace / "fractions.py").exists()
