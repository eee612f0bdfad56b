"""The real primitivebox package, unchanged, against `pb server start`.

Its public methods are found by looking at it, and each must have a case here.
"""

import asyncio
import contextlib
import inspect
import json
import re
import shutil
from pathlib import Path

import httpx
import primitivebox
import pytest
from primitivebox import AsyncPrimitiveBoxClient, PrimitiveBoxClient, adapters
from primitivebox.client import RPCError

from pb_server import pb_server  # noqa: F401

# These need more of a machine, and are in test_primitivebox_apps.py.
APP_GROUPS = ("db", "browser")
PASSING = "def test_one():\n    assert True\n"
FAILING = "def test_two():\n    assert False\n"
CASES = {}


def case(*methods):
    return lambda function: CASES.update(dict.fromkeys(methods, function))


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def methods_of(client):
    for name in public(client):
        member = getattr(client, name)
        if callable(member):
            yield name
        elif type(member).__module__.startswith("primitivebox"):
            yield from (f"{name}.{method}" for method in public(member))


class Awaiting:
    """Lets the async client be used as the other is."""

    def __init__(self, wrapped, loop):
        self.wrapped, self.loop = wrapped, loop

    def __getattr__(self, name):
        return Awaiting(getattr(self.wrapped, name), self.loop)

    def __call__(self, *args, **kwargs):
        async def finish(result):
            if inspect.isasyncgen(result):
                return [item async for item in result]
            return await result if inspect.isawaitable(result) else result

        return self.loop.run_until_complete(finish(self.wrapped(*args, **kwargs)))


@contextlib.contextmanager
def connect(kind, url, sandbox_id=""):
    if kind is PrimitiveBoxClient:
        yield kind(url, sandbox_id=sandbox_id)
        return
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        client = Awaiting(kind(url, sandbox_id=sandbox_id), loop)
        client.__aenter__()
        try:
            yield client
        finally:
            client.__aexit__()
            loop.run_until_complete(loop.shutdown_asyncgens())


@pytest.fixture(scope="module")
def record(pb_server):  # noqa: F811
    (pb_server.home / "mounted").mkdir()
    return pb_server.create(mount_source=str(pb_server.home / "mounted"))


@pytest.fixture
def folder(record):
    """The shared sandbox's workspace, emptied."""
    path = Path(record["config"]["mount_source"])
    for entry in path.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    return path


@pytest.fixture
def url(pb_server):  # noqa: F811
    return pb_server.url


@pytest.fixture
def client(url, record):
    return PrimitiveBoxClient(url, sandbox_id=record["id"])


def data(envelope):
    assert isinstance(envelope["duration_ms"], int)
    assert not envelope.get("warning")
    return envelope["data"]


@contextlib.contextmanager
def refused(code, text):
    with pytest.raises(RPCError, match=text) as caught:
        yield
    assert caught.value.code == code


@case("call")
def _(client, folder):
    result = client.call("verify.command", {"command": "echo a"}, {"X-Any": "header"})
    assert (data(result)["passed"], data(result)["stdout"]) == (True, "a\n")
    with refused(-32601, "unknown primitive: no.such"):
        client.call("no.such")
    with refused(-32602, "path is required"):
        client.call("fs.read")


@case("stream_call")
def _(client, folder):
    frames = list(client.stream_call("shell.exec", {"command": "echo hi"}))
    assert [f["event"] for f in frames] == ["started"] * 2 + ["stdout"] + ["completed"] * 2
    assert frames[2]["data"]["message"] == frames[2]["data"]["data"]["chunk"] == "hi"
    assert data(frames[-1]["data"]["result"])["stdout"] == "hi\n"
    odd = "a\x85b\u2028c\rd"  # each of which ends a line, to HTTPX
    frames = list(client.stream_call("shell.exec", {"argv": ["echo", odd]}))
    assert frames[2]["data"]["message"] == odd
    last = list(client.stream_call("fs.read", {"path": "absent"}))[-1]
    assert last["event"] == "error" and "absent" in last["data"]["message"]


@case("on")
def _(client, folder):
    seen = []
    client.on("call", lambda event: seen.append(event["method"]))
    client.on("fail", lambda event: seen.append(event["error"]["code"]))
    client.fs.list()
    with pytest.raises(RPCError):
        client.fs.read("absent")
    assert seen == ["fs.list", -32602]
    if isinstance(client, PrimitiveBoxClient):
        client.on("checkpoint", seen.append)
        assert client.state.checkpoint("seen") == seen[-1]


@case("health")
def _(client, folder):
    health = client.health()
    assert health["status"] == "ok" and health["time"].endswith("Z")


@case("list_primitives")
def _(client, folder):
    listed = {primitive["name"]: primitive for primitive in client.list_primitives()}
    wrapped = {m for m in methods_of(PrimitiveBoxClient()) if "." in m and "stream_" not in m}
    assert wrapped <= set(listed)
    write = listed["fs.write"]
    assert write["input"] == write["input_schema"] and "path" in write["input"]["properties"]
    assert write["side_effect"] == "write" and write["checkpoint_required"]
    assert write["intent"]["risk_level"] == "high"


@case("auto_fix")
def _(client, folder):
    assert client.auto_fix("true")["attempts"] == 1
    result = client.auto_fix("touch litter; false", max_retries=2)
    assert (result["passed"], result["attempts"]) == (False, 2)
    assert not (folder / "litter").exists()


@case("fs.read")
def _(client, folder):
    (folder / "a.txt").write_text("one\ntwö\nthree\n", "utf-8")
    whole = {"content": "one\ntwö\nthree\n", "total_lines": 4, "encoding": "utf-8"}
    assert data(client.fs.read("a.txt")) == whole
    assert data(client.fs.read("a.txt", 2, 2))["content"] == "twö\n"
    assert data(client.fs.read(str(folder / "a.txt"), 3, 99))["content"] == "three\n"
    with refused(-32602, "start_line"):
        client.fs.read("a.txt", 3, 2)
    with refused(-32602, "file not found: absent"):
        client.fs.read("absent")


@case("fs.write")
def _(client, folder):
    result = client.fs.write("d/a.txt", "old old\nend\n", create_dirs=True)
    assert data(result)["bytes_written"] == 12 and result["diff"] == data(result)["diff"]
    effect = {"kind": "file_write", "target": "d/a.txt", "reversible_by": "state.restore"}
    assert data(result)["effect_log"] == [effect]
    edit = client.fs.write("d/a.txt", mode="search_replace", search="end", replace="fin")
    assert "-end\n+fin" in data(edit)["diff"]
    with refused(-32602, "2"):
        client.fs.write("d/a.txt", mode="search_replace", search="old", replace="new")
    with pytest.raises(RPCError):
        client.fs.write("no/parent", "text")
    assert (folder / "d/a.txt").read_text() == "old old\nfin\n"
    client.fs.write("d/a.txt")
    assert (folder / "d/a.txt").read_text() == ""


@case("fs.list")
def _(client, folder):
    (folder / "d").mkdir()
    (folder / "d/a.py").write_text("pass")
    (folder / "b.txt").touch()
    entries = data(client.fs.list())["entries"]
    assert [(e["name"], e["is_dir"]) for e in entries] == [("b.txt", False), ("d", True)]
    entries = data(client.fs.list(recursive=True, pattern="*.py"))["entries"]
    assert [(e["path"], e["size"]) for e in entries] == [("d/a.py", 4)]
    assert data(client.fs.list("d", pattern="*.go"))["entries"] == []


def edited(client):
    client.fs.write("a.txt", "one\n")
    client.state.checkpoint()
    assert not data(client.fs.diff())["has_changes"]
    client.fs.write("a.txt", "two\n")
    client.fs.write("new.txt", "new\n")


@case("fs.diff")
def _(client, folder):
    edited(client)
    diff = data(client.fs.diff())
    assert diff["has_changes"] and diff["changed_files"] == 2 and "-one\n+two" in diff["diff"]
    assert "+two" not in data(client.fs.diff("new.txt"))["diff"]
    assert data(client.fs.diff(staged=True)) == diff


@case("fs.stream_diff")
def _(client, folder):
    edited(client)
    frames = list(client.fs.stream_diff("a.txt"))
    assert (frames[0]["event"], frames[-1]["event"]) == ("started", "completed")
    assert "+two" in data(frames[-1]["data"]["result"])["diff"]


@case("shell.exec")
def _(client, folder):
    ran = data(client.shell.exec("pwd; echo $A >&2; exit 3", env={"A": "b"}))
    assert (ran["stdout"], ran["stderr"], ran["exit_code"]) == (f"{folder}\n", "b\n", 3)
    assert ran["timed_out"] is False and ran["duration_ms"] >= 0
    assert data(client.shell.exec("sleep 60", timeout_s=0.1))["timed_out"]


@case("shell.stream_exec")
def _(client, folder):
    script = "echo $A; until [ -e go ]; do sleep 0.01; done; printf 'x\\n\\ny' >&2"
    lines = []
    for frame in client.shell.stream_exec(script, env={"A": "first"}):
        if frame["event"] in ("stdout", "stderr"):
            lines.append((frame["event"], frame["data"]["data"]["chunk"]))
            (folder / "go").touch()  # so a line comes while the command runs
    assert lines == [("stdout", "first"), ("stderr", "x"), ("stderr", ""), ("stderr", "y")]


@case("state.checkpoint", "state.list")
def _(client, folder):
    made = data(client.state.checkpoint("mine"))
    assert made["label"] == "mine" and made["timestamp"]
    unnamed = data(client.state.checkpoint())
    listed = data(client.state.list())["checkpoints"]
    assert [c["id"] for c in listed[:2]] == [unnamed["checkpoint_id"], made["checkpoint_id"]]
    assert [c["label"] for c in listed[:2]] == [unnamed["label"], "mine"]


@case("state.restore")
def _(client, folder):
    edited(client)
    saved = data(client.state.list())["checkpoints"][0]["id"]
    restored = data(client.state.restore(saved))
    assert (restored["restored_to"], restored["files_changed"]) == (saved, 2)
    assert [(p.name, p.read_text()) for p in folder.iterdir()] == [("a.txt", "one\n")]
    client.fs.write("a.txt", "again\n")
    assert data(client.state.restore("latest"))["restored_to"] == saved
    with pytest.raises(RPCError, match="0000000"):
        client.state.restore("0000000")


@case("verify.test")
def _(client, folder):
    (folder / "test_a.py").write_text(PASSING + FAILING)
    run = data(client.verify.test())
    assert (run["passed"], run["total"], run["failures"], run["errors"]) == (False, 2, 1, 0)
    assert run["summary"].startswith("❌ Tests failed.") and "test_two" in run["output"]
    run = data(client.verify.test("true", timeout_s=30))
    assert run["passed"] and run["summary"].startswith("✅ All tests passed.")


@case("code.search")
def _(client, folder):
    (folder / "a.py").write_text("x = 1\n    Needle = 2\nneedle = 3\n")
    found = data(client.code.search("needle"))
    assert found["total"] == 2
    assert {"file": "a.py", "line": 2, "content": "Needle = 2"}.items() <= found["matches"][
        0
    ].items()
    assert data(client.code.search("needle", case_sensitive=True))["total"] == 1
    found = data(client.code.search(r"= \d", path="a.py", regex=True, max_results=2))
    assert [match["line"] for match in found["matches"]] == [1, 2]
    assert data(client.code.search("absent"))["matches"] == []


@case("code.symbols")
def _(client, folder):
    (folder / "a.py").write_text(
        "class A:\n    def m(self):\n        pass\n\ndef f(x):\n    pass\n"
    )
    outline = data(client.code.symbols("a.py"))
    assert (outline["language"], outline["total"]) == ("python", 3)
    found = [(s["name"], s["kind"], s["start_line"]) for s in outline["symbols"]]
    assert found == [("A", "class", 1), ("m", "method", 2), ("f", "function", 5)]
    (function,) = data(client.code.symbols("a.py", kinds=["function"]))["symbols"]
    assert "def f(x)" in function["signature"]


@case("macro.safe_edit")
def _(client, folder):
    check = "cat a.txt; grep -q good a.txt"
    kept = data(client.macro.safe_edit("a.txt", check, "good\n", checkpoint_label="edit"))
    assert kept["passed"] and not kept["rolled_back"] and kept["checkpoint_id"] and kept["diff"]
    edit = {"mode": "search_replace", "replace": "bad"}
    undone = data(client.macro.safe_edit("a.txt", check, search="good", **edit))
    assert not undone["passed"] and undone["rolled_back"] and "bad" in undone["test_output"]
    unmade = data(client.macro.safe_edit("a.txt", check, search="absent", **edit))
    assert not unmade["passed"] and not unmade["rolled_back"] and unmade["error"]
    assert (folder / "a.txt").read_text() == "good\n"


KINDS = {"sync": PrimitiveBoxClient, "async": AsyncPrimitiveBoxClient}


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (name, method)
        for name, kind in KINDS.items()
        for method in methods_of(kind())
        if method.split(".")[0] not in APP_GROUPS
    ],
)
def test_method(url, record, folder, kind, method):
    with connect(KINDS[kind], url, record["id"]) as client:
        CASES[method](client, folder)


def test_the_other_methods_are_tested_beside_these():
    source = Path(__file__).with_name("test_primitivebox_apps.py").read_text()
    methods = [m for m in methods_of(PrimitiveBoxClient()) if m.split(".")[0] in APP_GROUPS]
    assert len(methods) == 9
    assert [m for m in methods + public(primitivebox.AppServer) if f".{m}(" not in source] == []


@pytest.mark.parametrize("kind", KINDS)
def test_with_no_sandbox_named_calls_are_confined_to_the_servers_workspace(pb_server, kind):  # noqa: F811
    (pb_server.home / "private").write_text("beside the workspace")
    with connect(KINDS[kind], pb_server.url + "/") as client:
        assert client.health()["status"] == "ok" and client.list_primitives()
        client.fs.write("a.txt", kind)
        assert (pb_server.workspace / "a.txt").read_text() == kind
        assert data(client.shell.exec("cat a.txt ../private"))["stdout"] == kind
        with refused(-32602, "private"):
            client.fs.read("../private")


def test_an_unknown_sandbox_is_an_http_error(url):
    with pytest.raises(ConnectionError, match="404"):
        PrimitiveBoxClient(url, sandbox_id="sb-00000000").fs.list()
    failure = pytest.raises(httpx.HTTPStatusError, match="404")
    with connect(AsyncPrimitiveBoxClient, url, "sb-00000000") as client, failure:
        client.health()


def test_adapters(client, folder):
    functions = [name for name in public(adapters) if inspect.isfunction(getattr(adapters, name))]
    assert functions == ["dispatch_tool_call", "export_claude_tools", "export_openai_tools"]
    primitives = client.list_primitives()
    claude = adapters.export_claude_tools(client)
    openai = [tool["function"] for tool in adapters.export_openai_tools(client, primitives)]
    assert len({tool["name"] for tool in claude}) == len(primitives)
    for primitive, one, other in zip(primitives, claude, openai):
        # What both model APIs ask of a tool.
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", one["name"]) and primitive["description"]
        schema = one["input_schema"]
        assert schema == other["parameters"] and schema["type"] == "object"
        assert not {"oneOf", "anyOf", "allOf"} & set(schema)
        # Only the first underscore is turned back into a dot.
        assert one["name"].replace("_", ".", 1) == primitive["name"]

    arguments = json.loads('{"path": "a.txt", "test_command": "true", "content": "hi"}')
    assert data(adapters.dispatch_tool_call(client, "macro_safe_edit", arguments))["passed"]
    assert data(adapters.dispatch_tool_call(client, "fs_stat", {"path": "a.txt"}))["size"] == 2


def test_the_published_example(client, folder):
    (folder / "README.md").write_text("# Mine\n")
    assert client.health()["status"] == "ok"
    assert data(client.fs.read("README.md"))["content"] == "# Mine\n"
    frames = client.shell.stream_exec("printf 'hello\\n'")
    assert [f["data"]["message"] for f in frames if f["event"] == "stdout"] == ["hello"]


def test_the_published_routes(pb_server, client, record):  # noqa: F811
    client.fs.list()
    listed = pb_server.request("GET", "/api/v1/sandboxes")["sandboxes"]
    assert record["id"] in [each["id"] for each in listed]
    assert pb_server.request("GET", f"/api/v1/sandboxes/{record['id']}")["status"] == "running"
    newest = pb_server.request("GET", f"/api/v1/events?sandbox_id={record['id']}")["events"][0]
    assert (newest["type"], newest["method"]) == ("rpc.completed", "fs.list")
    with httpx.stream("GET", pb_server.url + "/api/v1/events/stream", trust_env=False) as stream:
        client.fs.list()
        assert "event: rpc.completed" in stream.iter_lines()
