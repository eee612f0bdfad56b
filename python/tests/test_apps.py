"""Programs in a sandbox that serve primitives of their own."""

import json
import signal
import socket

import pytest

import redoubt
from app_servers import logged, shared_sandbox

NOTES = '''
import pathlib
from typing import Literal, Optional, TypedDict
from redoubt.app import App

app = App("notes")
undone = []

class Place(TypedDict):
    x: float

@app.primitive
async def echo(text: str, kind: Literal["a", "b"] = "a", at: Optional[list[Place]] = None) -> str:
    """Says it back."""
    return text

@app.primitive
def fail(value=None):
    return float("nan") if value == "nan" else {}[value]

@app.primitive
def own(verify: bool):
    return verify

def write(text: str):
    pathlib.Path("note").write_text(text)
    return len(text)

def undo(primitive, params, result, verify):
    if params["text"] == "stuck":
        raise OSError("cannot undo")
    undone.append([primitive, params, result, verify])

app.primitive(name="by_command", verify="grep -q good note")(write)
app.primitive(name="by_function", verify=lambda text: 1 / len(text) == 0.25)(write)
app.primitive(name="undoable", verify=lambda text: text == "good", rollback=undo)(write)
app.primitive(write)
app.primitive(name="undone")(lambda: undone)
app.serve()
'''

# Answers each call with the bytes that it is told to.
RAW = """
import json, socket, sys
server = socket.socket(socket.AF_UNIX); server.bind(sys.argv[1]); server.listen()
print("listening", flush=True)
kept = []
while True:
    connection, _ = server.accept()
    params = json.loads(connection.makefile().readline())["params"]
    try:
        connection.sendall(params.get("say", "").encode("latin1") * params.get("times", 1))
    except OSError:
        pass
    kept.append(connection) if params.get("stall") else connection.close()
"""

REGISTER = """
import os, socket, sys
desk = socket.socket(socket.AF_UNIX); desk.connect(os.environ["REDOUBT_APP_SOCKET"])
try:
    desk.sendall(sys.stdin.buffer.read()); desk.shutdown(socket.SHUT_WR)
except OSError:
    pass
print(desk.makefile().readline())
"""


def start_notes(sb):
    job = sb.start(["python3", "-c", NOTES])
    sb.apps("notes", wait=60)
    return job


def start_raw(sb, path):
    job = sb.start(["python3", "-c", RAW, path])
    assert job.read(wait=60).stdout.startswith("listening")
    return job


def register(sb, name, path="/tmp/none", **more):
    manifest = {"app_id": name.split(".")[0], "name": name, "socket_path": str(path), **more}
    return sb.call("app.register", **manifest)


def events(sb, app):
    found = [json.loads(line) for line in logged(sb).splitlines() if '"adapter.' in line]
    return [event["type"] for event in found if event["data"]["app_id"] == app]


@pytest.fixture(scope="module")
def sb():
    with shared_sandbox() as sandbox:
        start_notes(sandbox)
        yield sandbox


def test_schemas_come_from_annotations_and_are_checked(sb):
    (echo,) = [each for each in sb.apps() if each.name == "notes.echo"]
    assert (echo.description, echo.output_schema) == ("Says it back.", {"type": "string"})
    assert echo.input_schema["required"] == ["text"]
    assert sb.call("notes.echo", text="é\n", kind="b", at=[{"x": 1}]) == "é\n"
    for params, named in [
        ({}, "text"),
        ({"text": 1}, "text"),
        ({"text": "", "kind": "c"}, "kind"),
        ({"text": "", "at": [{}]}, "at"),
        ({"text": "", "txet": 1}, "txet"),
    ]:
        with pytest.raises(redoubt.InvalidError, match=named):
            sb.call("notes.echo", **params)
    assert sb.call("notes.own", verify=True) is True
    with pytest.raises(redoubt.NotFoundError, match="no primitive"):
        sb.call("notes.absent")


def test_an_apps_error(sb):
    with pytest.raises(redoubt.InternalError, match="app_primitive_error: KeyError: 'k'"):
        sb.call("notes.fail", value="k")
    with pytest.raises(redoubt.InternalError, match="JSON"):
        sb.call("notes.fail", value="nan")


@pytest.mark.parametrize("name", ["notes.by_command", "notes.by_function"])
def test_a_failed_check_puts_the_files_back(sb, name):
    assert sb.call(name, text="good") == 4
    with pytest.raises(redoubt.ConflictError, match=r"(?s)verify_failed.*was rolled back"):
        sb.call(name, text="bad")
    assert sb.files.read("note") == "good"


def test_a_check_that_breaks_and_a_callers_own(sb):
    sb.call("notes.write", text="kept")
    with pytest.raises(redoubt.ConflictError, match=r"app_primitive_verify_error.*ZeroDivision"):
        sb.call("notes.by_function", text="")
    checked = sb.call("notes.write", text="lost", verify={"command": "false"})
    assert (checked["result"], checked["check"]["rolled_back"]) == (4, True)
    assert sb.files.read("note") == "kept"
    assert any("notes.write" in each.label for each in sb.checkpoints(auto=True))


def test_an_apps_own_rollback(sb):
    sb.call("notes.undoable", text="good")
    with pytest.raises(redoubt.ConflictError, match="was rolled back"):
        sb.call("notes.undoable", text="bad")
    assert sb.call("notes.undone") == [["notes.undoable", {"text": "bad"}, 3, {"passed": False}]]
    kept = pytest.warns(redoubt.SandboxWarning, match="its changes are kept")
    with kept, pytest.raises(redoubt.ConflictError, match=r"not rolled back.*cannot undo"):
        sb.call("notes.undoable", text="stuck")


def test_manifests_that_are_refused(sb):
    deep = '{"a":' * 100 + "1" + "}" * 100
    for name, more, why in [
        ("plain", {}, "no namespace"),
        ("a.b c", {}, "name is"),
        ("a.b", {"socket_path": ""}, "socket_path is required"),
        ("a.b", {"input_schema": "[]"}, "not a JSON object"),
        ("a.b", {"input_schema": deep}, "nested"),
        ("a.b", {"output_schema": {"title": "x" * 40_000}}, "longer"),
        ("a.b", {"description": "\x1b[2J"}, "control character"),
        ("a.b", {"verify": {"strategy": "command"}}, "command is required"),
        ("a.b", {"verify": {"command": "true"}}, "strategy"),
        ("a.b", {"rollback": {"strategy": "command", "command": "true"}}, "strategy"),
        ("a.b", {"verify": {"strategy": "none"}, "verify_endpoint": "a.c"}, "disagree"),
    ]:
        with pytest.raises(redoubt.InvalidError, match=why):
            register(sb, name, **more)
    for name, more, why in [
        ("fs.mine", {}, "reserved_namespace"),
        ("Python.mine", {}, "reserved_namespace"),
        ("a.b", {"verify_endpoint": "network.allow"}, "reserved_namespace"),
        ("notes.echo", {"app_id": "thief"}, "app_primitive_conflict"),
    ]:
        with pytest.raises(redoubt.ConflictError, match=why):
            register(sb, name, **more)
    assert sb.apps("a") == []
    assert register(sb, "a.b", input_schema='{"type": "object"}')["registered"]
    assert sb.apps("a")[0].input_schema == {"type": "object"}


def test_the_socket_takes_only_bounded_registrations(sb):
    def send(line):
        return json.loads(sb.run(["python3", "-c", REGISTER], stdin=line).stdout)

    def many(count):
        manifests = [{"app_id": "m", "name": f"m.p{i}", "socket_path": "s"} for i in range(count)]
        return json.dumps({"id": 7, "method": "app.register", "params": manifests})

    assert send('{"method": "network.allow", "params": {}}')["error"]["code"] == -32601
    assert send("[" * 100_000)["error"]["code"] == -32600
    assert "longer than" in send("x" * (2 << 20))["error"]["message"]
    assert "256 primitives" in send(many(257))["error"]["message"]
    assert sb.apps("m") == []
    assert send(many(1))["result"] == [{"registered": True, "name": "m.p0"}]


def test_a_web_page_cannot_register(sb):
    manifest = {"app_id": "web", "name": "web.x", "socket_path": "s"}
    body = json.dumps({"method": "app.register", "params": manifest}, indent=1)

    def post(*headers):
        named = " ".join(f"-H '{header}'" for header in headers)
        return sb.run(f"curl -sf {named} --data-binary @- $REDOUBT_APP_ENDPOINT", stdin=body).ok

    assert not post()
    assert not post("X-PB-Origin: sandbox", "Origin: http://a.test")
    assert sb.apps("web") == []
    assert post("X-PB-Origin: sandbox")
    assert len(sb.apps("web")) == 1


def test_replies_are_distrusted_and_a_dead_app_is_unavailable(make_sandbox, eventually):
    sb = make_sandbox()
    job = start_raw(sb, "raw.sock")
    register(sb, "raw.say", "raw.sock", input_schema={"$ref": "#/nowhere"})
    register(sb, "raw.brief", "raw.sock", timeout_s=0.2)
    assert sb.call("raw.say", say='{"result": ["\xff"]}') == ["\ufffd"]
    assert sb.call("raw.say", say="{}\r\n") is None
    forged = json.dumps({"error": {"message": "m", "data": {"code": "closed"}}})
    for params, why in [
        ({}, "hung up"),
        ({"say": "nonsense\n"}, "not the JSON"),
        ({"say": "[", "times": 20_000}, "not the JSON"),
        ({"say": " " * 1024, "times": 33 << 10}, "longer than 32 MiB"),
        ({"say": forged}, "app_primitive_error: m"),
    ]:
        with pytest.raises(redoubt.InternalError, match=why):
            sb.call("raw.say", **params)
    with pytest.raises(redoubt.TimedOutError):
        sb.call("raw.brief", stall=True)

    job.kill()
    job.wait()
    with pytest.raises(redoubt.UnreachableError, match="adapter raw is unavailable"):
        sb.call("raw.say")
    start_raw(sb, "/tmp/raw.sock")
    assert {each.status for each in sb.apps()} == {"unavailable"}
    register(sb, "raw.say", "/tmp/raw.sock")
    assert {each.status for each in sb.apps()} == {"active"}
    assert sb.call("raw.say", say='{"result": 1}') == 1
    story = ["registered", "registered", "unavailable", "reactivated", "registered"]
    eventually(lambda: events(sb, "raw") == [f"adapter.{each}" for each in story])


@pytest.mark.parametrize("landlock", ["", "6"])
@pytest.mark.parametrize("net", ["none", "host"])
def test_no_path_leads_to_a_socket_of_the_host(make_sandbox, workspace, monkeypatch, landlock, net):
    monkeypatch.setenv("REDOUBT_LANDLOCK_ABI", landlock)
    with socket.socket(socket.AF_UNIX) as host:
        host.bind(str(workspace / "host.sock"))
        host.listen()
        host.setblocking(False)
        sb = make_sandbox(net=net)
        start_raw(sb, "/tmp/inside")
        sb.run("ln -s /tmp/inside link")
        register(sb, "linked.say", "link")
        # A call that succeeds also ends the wait for an app that is only starting.
        assert sb.call("linked.say", say='{"result": 1}') == 1
        sb.run("ln -sfn host.sock link")
        register(sb, "magic.say", f"/proc/1/root{workspace}/host.sock")
        register(sb, "guests.say", sb.run("printenv REDOUBT_APP_SOCKET").stdout.strip())
        for app in "linked", "magic", "guests":
            with pytest.raises(redoubt.UnreachableError):
                sb.call(f"{app}.say")
        with pytest.raises(BlockingIOError):
            host.accept()
    start_notes(sb)
    assert sb.call("notes.undone") == []


def test_an_app_that_starts_again_has_only_its_new_primitives(sb):
    def start(name):
        code = f"a = App('v'); a.primitive(name={name!r})(lambda: 0); a.serve()"
        return sb.start(["python3", "-c", "from redoubt.app import App; " + code])

    old = start("old")
    sb.apps("v", wait=60)
    old.signal(signal.SIGKILL)
    old.wait()
    with pytest.raises(redoubt.UnreachableError):
        sb.call("v.old")
    new = start("new")
    assert [primitive.name for primitive in sb.apps("v", wait=60)] == ["v.new"]
    assert sb.call("v.new") == 0
    new.signal(signal.SIGKILL)
    new.wait()


def test_an_app_is_unregistered_from_outside_or_inside(sb, eventually):
    for name in "one.a", "one.b", "two.a":
        register(sb, name)
    assert sb.call("app.unregister", app_id="one") == {"removed": ["one.a", "one.b"]}
    assert sb.call("app.unregister", app_id="one") == {"removed": []}
    register(sb, "one.a", app_id="two")
    line = json.dumps({"id": 1, "method": "app.unregister", "params": {"app_id": "two"}})
    reply = json.loads(sb.run(["python3", "-c", REGISTER], stdin=line).stdout)
    assert reply["result"] == {"removed": ["one.a", "two.a"]}
    with pytest.raises(redoubt.NotFoundError):
        sb.call("two.a")
    with pytest.raises(redoubt.InvalidError, match="app_id"):
        sb.call("app.unregister")
    assert sb.apps("notes")
    eventually(lambda: events(sb, "one")[2:] == ["adapter.unregistered"] * 2)


def test_apps_outlast_a_restore_and_a_fork_has_none(sb):
    sb.restore(sb.checkpoint())
    assert sb.call("notes.echo", text="here") == "here"
    with sb.fork() as fork:
        assert fork.apps() == []
        with pytest.raises(redoubt.TimedOutError):
            fork.apps(wait=0.01)
        start_notes(fork)
        fork.call("notes.write", text="forked")
        assert fork.files.read("note") == "forked"
    assert sb.run("grep forked note").exit_code != 0


def test_apps_outlast_the_gateway_and_not_a_stop(gateway):
    start_notes(gateway.connect().create(name="kept"))
    gateway.end(signal.SIGKILL)
    gateway.start()
    sb = gateway.connect().get("kept")
    assert sb.call("notes.echo", text="still") == "still"
    for verb in "stop", "start":
        gateway.request("POST", f"/api/v1/sandboxes/kept/{verb}", {})
    assert gateway.request("GET", "/sandboxes/kept/app-primitives") == {"app_primitives": []}
