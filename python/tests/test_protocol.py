"""The bridge, as a client that has only docs/protocol.md would use it."""

import json
import select
import socket
import struct
import subprocess

import pytest

from host import PROGRAM

REQUEST, RESULT, FAILURE, END, STDOUT, DATA = 1, 2, 3, 4, 6, 14


class Connection:
    def __init__(self, control, sandbox):
        self.socket, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(control, [b"x"], [theirs.fileno()])
        self.socket.settimeout(60)
        self.sandbox = sandbox

    def send(self, kind, data=b""):
        self.socket.sendall(struct.pack(">BI", kind, len(data)) + data)

    def exactly(self, size):
        data = b""
        while len(data) < size:
            piece = self.socket.recv(size - len(data))
            assert piece, "the bridge hung up"
            data += piece
        return data

    def receive(self):
        kind, size = struct.unpack(">BI", self.exactly(5))
        data = self.exactly(size)
        return json.loads(data) if kind in (RESULT, FAILURE) else data

    def start(self, method, name="", /, **params):
        request = {"method": method, "params": params, "sandbox": self.sandbox, "id": name}
        self.send(REQUEST, json.dumps(request).encode())
        return self

    def call(self, method, /, **params):
        return self.start(method, **params).receive()


@pytest.fixture
def connect(workspace):
    control, theirs = socket.socketpair()
    with theirs:
        bridge = subprocess.Popen([PROGRAM, "bridge"], stdin=theirs)
    made = [Connection(control, "")]
    sandbox = made[0].call("sandbox.open", protocol=1, workspace=str(workspace))["id"]

    def make():
        made.append(Connection(control, sandbox))
        return made[-1]

    yield make
    control.close()
    assert bridge.wait(60) == 0
    for connection in made:
        connection.socket.close()


def test_bad_requests_are_refused_and_the_connection_goes_on(connect):
    c = connect()
    assert c.call("shell.exce")["hint"] == "did you mean shell.exec?"
    assert c.call("shell.exec", comand="true")["hint"] == "did you mean command?"
    assert c.call("shell.exec")["code"] == "invalid"
    assert c.call("shell.exec", command="true", argv=["true"])["code"] == "invalid"
    assert c.call("shell.exec", command="true", timeout_s=-1)["code"] == "invalid"
    assert c.call("shell.exec", command="tr\0ue")["code"] == "invalid"
    assert c.call("shell.attach", argv=["true"])["code"] == "not_found"
    assert c.call("sandbox.open", protocol=2, new=True)["code"] == "unsupported"
    assert c.call("sandbox.open", protocol=1, memory="much")["code"] == "invalid"
    c.send(REQUEST, b"{")
    assert c.receive()["code"] == "invalid"
    assert c.call("shell.exec", command="true", timeout_s=1e300)["exit_code"] == 0
    assert c.call("sandbox.close") == c.call("sandbox.close") == {}
    assert c.call("shell.jobs")["code"] == "closed"


def test_input_that_a_call_did_not_read_is_dropped(connect):
    c = connect().start("shell.exec", command="true", stdin=True)
    assert c.receive()["exit_code"] == 0
    c.send(DATA, b"stale")
    c.send(END)
    c.start("shell.exec", command="cat", stdin=True)
    c.send(DATA, b"fresh")
    c.send(END)
    assert c.receive()["stdout"] == "fresh"


def test_cancelling(connect):
    c, other = connect(), connect()
    script = "trap 'echo bye; exit 5' INT; echo up; while :; do sleep 0.01; done"
    assert c.start("shell.exec", "a", command=script, stream=True).receive() == b"up\n"
    other.call("call.cancel", id="a")
    assert c.receive() == b"bye\n"
    outcome = c.receive()
    assert (outcome["interrupted"], outcome["exit_code"]) == (True, 5)

    job = c.call("shell.start", command="sleep 600")["job"]
    c.start("shell.wait", "b", job=job)
    other.call("call.cancel", id="b")
    assert c.receive()["code"] == "cancelled"
    other.call("call.cancel", id="overtaken")
    assert c.start("shell.wait", "overtaken", job=job).receive()["code"] == "cancelled"


def test_hanging_up_ends_a_call_whose_input_is_stuck(connect, workspace, eventually):
    script = "trap 'touch ended; exit' INT; echo up; while :; do sleep 0.01; done"
    c = connect().start("shell.exec", command=script, stdin=True, stream=True)
    assert c.receive() == b"up\n"
    c.socket.settimeout(0.5)
    with pytest.raises(socket.timeout):
        c.socket.sendall((struct.pack(">BI", DATA, 1 << 20) + bytes(1 << 20)) * 16)
    c.socket.close()
    eventually((workspace / "ended").exists)


def test_calls_are_bounded(connect):
    c = connect()
    job = c.call("shell.start", command="sleep 600")["job"]
    waiting = [connect().start("shell.wait", job=job) for _ in range(257)]
    ready, _, _ = select.select([w.socket for w in waiting], [], [], 60)
    assert next(w for w in waiting if w.socket in ready).receive()["code"] == "too_large"
    assert c.call("sandbox.close") == {}
    assert {w.receive()["code"] for w in waiting if w.socket not in ready} == {"closed"}


def test_it_is_not_for_people():
    done = subprocess.run(
        [PROGRAM, "bridge"], stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    assert (done.returncode, b"SDK" in done.stderr) == (125, True)
