"""repl_box from a notebook."""

import os
import sys
import threading

import cloudpickle
import pytest

from repl_users import IMPORTS, address, repl_box  # noqa: F401

notebook = repl_box._notebook

FUNCTIONS = """
def even(n): return n == 0 or odd(n - 1)
def odd(n): return n != 0 and even(n - 1)
def scale(x, by=2, *, plus=1):
    "Scales."
    if x is None: return get_ipython(), lock, held()
    return [x * by + plus + offset for _ in "a"][0]
def held(default=lock): pass
"""


def test_what_is_the_kernels():
    for (
        name
    ) in "get_ipython display exit quit In Out _ __ ___ _i _ii _iii _ih _oh _dh _i42".split():  # noqa: SIM905
        assert notebook._is_notebook_global(name, None)
    for name in ("____", "_i4x", "_1", "Input", "exits"):
        assert not notebook._is_notebook_global(name, None)
    for module, theirs in [("zmq.sugar", True), ("IPython.core", True), ("zmqx", False)]:
        assert notebook._is_notebook_global("x", type("T", (), {"__module__": module})()) is theirs


def test_cleaning():
    class Untouched:
        def __reduce__(self):
            pytest.fail("a global that no function names was pickled")

    lock = threading.Lock()
    space = {"__name__": "__main__", "get_ipython": lock, "lock": lock, "offset": 10, "spare": 1}
    exec(FUNCTIONS, space)
    for other in (test_cleaning, len, 3):
        assert notebook.clean_for_notebook(other) is other
    clean = notebook.clean_for_notebook(space["scale"])
    kept = {name for name in clean.__globals__ if not name.startswith("__")}
    assert kept == {"even", "odd", "scale", "offset", "spare"}
    assert (clean.__name__, clean.__doc__, clean(1)) == ("scale", "Scales.", 13)
    assert space["scale"].__globals__["lock"] is lock

    space["large"] = Untouched()
    prepared = notebook.prepare_variables({"e": space["even"], "s": space["scale"], "n": 1})
    loaded = cloudpickle.loads(cloudpickle.dumps(prepared))
    assert (loaded["e"](4), loaded["e"](3), loaded["s"](1), loaded["n"]) == (True, False, 13, 1)


@pytest.mark.once
def test_in_a_real_kernel(home, workspace):
    manager = pytest.importorskip("jupyter_client.manager")
    kernel = manager.KernelManager(transport="ipc", ip=str(home / "kernel"))
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel(cwd=workspace, env={**os.environ, "PYTHONPATH": IMPORTS})
    client = kernel.client()

    def cell(code):
        said = []
        reply = client.execute_interactive(code, timeout=120, output_hook=said.append)
        assert reply["content"]["status"] == "ok", reply["content"].get("traceback")
        return "".join(each["content"].get("text", "") for each in said)

    try:
        client.start_channels()
        client.wait_for_ready(120)
        cell("import pydantic, repl_box, threading; lock, offset = threading.Lock(), 10")
        cell(FUNCTIONS)
        cell("class Patent(pydantic.BaseModel):\n    title: str")
        cell("def find(title: str) -> Patent: return Patent(title=title * scale(-4))")
        cell("repl = repl_box.start(timeout=60, find=find); history = repl.context('history')")
        cell("repl.set(even=even); history.append(Patent(title='a'))")
        code = "found = find('b'); print(even(4), history)"
        assert cell(f"print(repl.send({code!r})['stdout'])") == "True [{'title': 'a'}]\n\n"
        assert cell("print(repl.get('found') == Patent(title='bbb'))") == "True\n"

        # To run the cell that starts it again is usual.
        cell("repl = repl_box.start(timeout=60, even=even)")
        assert cell("print(repl.send('print(even(1))')['stdout'])") == "False\n\n"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()
