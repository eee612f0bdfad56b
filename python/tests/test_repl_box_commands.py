"""The commands repl-box and repl-box-client, and the protocol between them."""

import base64
import concurrent.futures
import json
import os
import pickle
import pickletools
import pty
import signal
import socket
import stat
import subprocess
import sys

import cloudpickle
import pytest

from repl_users import (  # noqa: F401
    CLIENT,
    IMPORTS,
    PATIENT,
    SERVER,
    address,
    ask,
    command,
    printed,
    raw,
    repl,
    repl_box,
    serve,
)

# ruff: noqa: F811


def packed(**variables):
    return base64.b64encode(cloudpickle.dumps(variables)).decode()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_published_commands_and_request(serve, address, workspace, eventually, ending):
    address.write_text("stale")
    server = serve()
    assert command(CLIENT, "print('hello')") == (0, "hello\n", "")
    assert command("sh", "-c", 'echo "print(1 + 1)" | "$0" -', CLIENT) == (0, "2\n", "")
    reply = raw(address, b'{"code": "print(1 + 1)"}\n')
    assert reply == b'{"stdout": "2\\n", "stderr": "", "error": null}\n'

    busy = "import time; open('running', 'w').close(); time.sleep(600)"
    with subprocess.Popen([CLIENT, busy], stderr=subprocess.DEVNULL) as client:
        eventually((workspace / "running").exists)
        server.send_signal(ending)
        assert (server.stderr.read(), server.wait()) == (f"Shutting down ({address})\n", 0)
        assert client.wait() == 1
    assert not address.exists()


def test_the_client(repl, home):
    status, out, err = command(CLIENT, "import sys; print(1); print(2, file=sys.stderr); 1/0")
    assert (status, out) == (1, "1\n")
    assert err.startswith("2\nTraceback") and err.endswith("division by zero\n")
    saved = "\ufeffif 1:\r\n\tprint('é')\r\n".encode()
    assert command(CLIENT, "-", stdin=saved) == (0, "é\n", "")
    assert command(CLIENT, "-1") == (0, "", "")
    for (status, out, err), words in [
        (command(CLIENT), "usage"),
        (command(CLIENT, "-", stdin="print(1)".encode("utf-16")), "UTF-8"),
        (command(CLIENT, "1", REPL_BOX_SOCKET=str(home / "none")), "start repl-box"),
    ]:
        assert (status, out) == (1, "") and words in err

    clear = r"print('\x1b[2J')"
    assert command(CLIENT, clear)[1] == "\x1b[2J\n"
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as terminal, open(theirs, "wb", 0) as out:
        subprocess.run([CLIENT, clear], stdout=out, check=True)
        shown = terminal.read(100)
    assert b"[2J" in shown and b"\x1b" not in shown


def test_the_protocol(repl, address):
    assert ask(address, set=packed(f=lambda x: [x, {2}]), get="f", code="1/0") == printed("")
    assert ask(address, code="y = f(1)") == printed("")
    reply = ask(address, get="y", code="1/0")
    value = base64.b64decode(reply.pop("value"))
    assert (reply, pickle.loads(value)) == (printed(""), [1, {2}])
    # Whatever the value, the pickle is this one call.
    steps = [(op.name, arg) for op, arg, _ in pickletools.genops(value)]
    assert [name for name, _ in steps] == "PROTO GLOBAL BINBYTES8 TUPLE1 REDUCE STOP".split()  # noqa: SIM905
    assert steps[1][1] == "repl_box._values load"

    missing = "NameError: name 'z' is not defined"
    assert ask(address, get="z") == {"stdout": "", "stderr": "", "error": missing, "value": None}
    assert ask(address, get="f")["value"] is None
    assert "base64" in ask(address, set="?")["error"]
    assert "cannot load" in ask(address, set="AAAA")["error"]

    assert raw(address, b"\n") == raw(address, b"") == b""
    assert json.loads(raw(address, b'\xef\xbb\xbf { "code" : "print(y[0])" }\r\n')) == printed(
        "1\n"
    )
    assert json.loads(raw(address, b'{"code": "import time; time.sleep(.5)"}')) == printed("")
    keyless = "missing 'code', 'set', or 'get'"
    for line, why in [
        (b"hello", "invalid character 'h' looking for beginning of value"),
        (b"{}", keyless),
        (b"[1]", keyless),
        (b'{"CODE": "1"}', keyless),
        (b'{"code": null}', "'code' must be a string"),
    ]:
        reply = json.loads(raw(address, line + b"\n"))
        assert reply == {"stdout": "", "stderr": "", "error": f"Bad request: {why}"}


def test_requests_take_turns_and_a_silent_client_holds_up_none(repl, address):
    repl.send("import time; n = 0")
    with socket.socket(socket.AF_UNIX) as silent, concurrent.futures.ThreadPoolExecutor(8) as pool:
        silent.connect(str(address))
        replies = pool.map(repl.send, ["m = n; time.sleep(.005); n = m + 1; print(n)"] * 24)
        assert sorted(int(reply["stdout"]) for reply in replies) == list(range(1, 25))
        repl.close()


def test_the_module_as_a_server_with_initial_variables(serve, home, address):
    initial = home / "initial"
    initial.write_bytes(cloudpickle.dumps({"f": lambda: 42}))
    serve(sys.executable, "-m", "repl_box.server", REPL_BOX_INIT=str(initial), PYTHONPATH=IMPORTS)
    assert not initial.exists()
    reply = ask(address, code="import sys; print(f(), sys.executable)")
    assert reply == printed(f"42 {os.path.normpath(sys.executable)}\n")


def test_a_server_that_cannot_start_says_why(home, address):
    (home / "initial").write_text("no pickle")
    (home / "data.csv").write_text("a,b")
    for env, words in [
        ({"REPL_BOX_INIT": str(home / "initial")}, "REPL_BOX_INIT: cannot load"),
        ({"REPL_BOX_INIT": str(home / "none")}, "no such file"),
        ({"REPL_BOX_SOCKET": str(home / "data.csv")}, "a file with data"),
        ({"REPL_BOX_SOCKET": str(home)}, "a folder"),
        ({"REPL_BOX_SOCKET": str(home / "none/a")}, "no such file"),
        ({"REPL_BOX_SOCKET": str(home / ("a" * 110))}, "the limit is 107"),
    ]:
        status, _, err = command(SERVER, **env)
        assert status == 1 and words in err and "hint" in err
    assert not address.exists() and not (home / "initial").exists()
    assert (home / "data.csv").read_text() == "a,b"


def test_the_socket_is_private_also_in_the_workspace(workspace):
    path, before = workspace / "own.sock", os.umask(0)
    try:
        started = repl_box.start(path, **PATIENT)
    finally:
        os.umask(before)
    with started as repl:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        repl.send("import os, socket; s = socket.socket(socket.AF_UNIX); s.bind('in'); s.listen()")
        for step in ("socket.socket(socket.AF_UNIX).connect({!r})", "os.unlink({!r})"):
            assert repl.send(step.format("in"))["error"] is None
            assert repl.send(step.format("own.sock"))["error"] is not None
    assert os.listdir(workspace) == []


def test_a_sandbox_that_is_granted_the_socket_is_still_refused(repl, home, address):
    (home / "policy.json").write_text(json.dumps({"network": {"allowUnixSockets": [str(address)]}}))
    run = [os.path.realpath(SERVER), "run", "--policy", home / "policy.json", "--"]
    read = f"import socket; s = socket.socket(1); s.connect({str(address)!r}); print(s.recv(999))"
    assert "the socket is private" in command(*run, "python3", "-c", read)[1]
    assert repl.send("print(1)") == printed("1\n")


if os.geteuid() == 0:

    def test_another_users_socket_is_neither_used_nor_replaced(home, address):
        listen = f"""
import os, socket, sys
s = socket.socket(socket.AF_UNIX)
s.bind({str(address)!r})
os.chown({str(address)!r}, 61234, 61234)
os.setuid(61234)
s.listen()
print(flush=True)
sys.stdin.read()
"""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", listen], **pipes) as other:
            other.stdout.readline()
            with pytest.raises(PermissionError, match="another user"):
                repl_box.client.send("1")
            with pytest.raises(RuntimeError, match="another user"):
                repl_box.start(**PATIENT)
            assert "another user" in command(CLIENT, "1")[2]
        assert address.stat().st_uid == 61234
