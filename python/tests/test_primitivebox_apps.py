"""PrimitiveBox's own package, unchanged: its AppServer, and its db and browser groups."""

import asyncio
import inspect
import json
from pathlib import Path

import primitivebox
import pytest
from primitivebox.async_client import AsyncPrimitiveBoxClient
from primitivebox.client import PrimitiveBoxClient, RPCError

from app_servers import need_chromium, site

ORIGIN = {"X-PB-Origin": "sandbox"}

KV = """
import os, threading
from primitivebox.app import AppServer
from primitivebox.client import PrimitiveBoxClient

app = AppServer("kv", PrimitiveBoxClient(os.environ["REDOUBT_APP_ENDPOINT"], "any"))
at, store = "/tmp/kv.sock", {}
schema = {"type": "object", "required": ["key"]}
hooks = {"verify_endpoint": "kv.fits", "rollback_endpoint": "kv.undo"}

@app.primitive("set", socket_path=at, input_schema=schema, **hooks)
def put(key, value):
    "Stores a value."
    store[key] = value
    return {"stored": key}

app.primitive("get", socket_path=at, category="query")(lambda key: store[key])
app.primitive("fits", socket_path=at)(lambda key, value: {"passed": len(value) < 5})
app.primitive("undo", socket_path=at)(lambda params, **rest: store.pop(params["key"]))
gate = {"verify_strategy": "command", "verify_command": "test -e open"}
app.primitive("gated", socket_path=at, **gate)(dict)
app.serve(at)
print("serving", flush=True)
threading.Event().wait()
"""


@pytest.fixture
def box(gateway):
    packages = str(Path(primitivebox.__file__).parents[1])
    page = "<title>Shop</title><h1>Tea</h1><a href=/next>more</a>"
    with (
        site({"/": page, "/next": "<p>Coffee"}) as port,
        gateway.connect().create(ro=packages, host_port=port) as sb,
    ):
        client = PrimitiveBoxClient(f"{gateway.url}/t/{gateway.token}", sb.id)
        client.packages, client.site = packages, f"http://127.0.0.1:{port}"
        yield client


def failure(call, *arguments, **more):
    with pytest.raises(RPCError) as raised:
        call(*arguments, **more)
    return raised.value


def test_the_app_server(box, gateway, eventually):
    started = {"argv": ["python3", "-c", KV], "env": {"PYTHONPATH": box.packages}}
    job = box.call("shell.start", started)["data"]["job"]
    said = box.call("shell.read", {"job": job, "wait_s": 60})["data"]
    assert said.get("stdout", "").startswith("serving"), said

    assert box.call("kv.set", {"key": "a", "value": "1"}) == {"stored": "a"}
    assert box.call("kv.get", {"key": "a"}) == "1"
    *_, last = box.stream_call("kv.get", {"key": "a"})
    assert last["data"]["result"]["data"] == "1"
    for method, params, code, start in [
        ("kv.set", {"key": "b", "value": "too long"}, -32603, "app_primitive_verify_failed: "),
        ("kv.get", {"key": "b"}, -32603, "app_primitive_error: 'b'"),
        ("kv.set", {"key": "c", "value": 1}, -32603, "app_primitive_verify_error: "),
        ("kv.gated", {}, -32603, "app_primitive_verify_failed: "),
        ("kv.set", {}, -32602, "kv.set: "),
        ("kv.absent", {}, -32601, "unknown primitive: kv.absent"),
    ]:
        error = failure(box.call, method, params)
        assert (error.code, error.message[: len(start)]) == (code, start)
    box.fs.write("open", "")
    assert box.call("kv.gated") == {}

    (listed,) = [each for each in box.list_primitives() if each["name"] == "kv.set"]
    assert [listed[key] for key in ("source", "adapter", "status")] == ["app", "kv", "active"]
    assert (listed["description"], listed["input"]["required"]) == ("Stores a value.", ["key"])

    box.call("shell.signal", {"job": job, "signal": 9})
    box.call("shell.wait", {"job": job})
    error = failure(box.call, "kv.get", {"key": "a"})
    assert (error.code, error.message) == (-32603, "adapter kv is unavailable")
    assert (error.data["socket_path"], error.data["primitive"]) == ("/tmp/kv.sock", "kv.get")
    apps = gateway.request("GET", f"/api/v1/sandboxes/{box.sandbox_id}/app-primitives")
    assert {each["status"] for each in apps["app_primitives"]} == {"unavailable"}
    assert gateway.request("GET", "/app-primitives") == {"app_primitives": []}
    query = f"/api/v1/events?sandbox_id={box.sandbox_id}&type=adapter.unavailable"
    eventually(lambda: gateway.request("GET", query)["events"])


def test_registering_through_the_gateway(box):
    manifest = {
        "app_id": "x",
        "name": "x.y",
        "socket_path": "/tmp/x",
        "input_schema": json.dumps({}),
    }
    assert failure(box.call, "app.register", manifest).code == -32601
    host = PrimitiveBoxClient(box.endpoint)
    assert failure(host.call, "app.register", manifest, ORIGIN).code == -32601
    assert box.call("app.register", manifest, ORIGIN) == {"registered": True, "name": "x.y"}
    for change, code in (
        ({"name": ""}, -32600),
        ({"name": "fs.y"}, -32603),
        ({"app_id": "z"}, -32603),
    ):
        assert failure(box.call, "app.register", {**manifest, **change}, ORIGIN).code == code


@pytest.fixture(params=["sync", "async"])
def play(request, box):
    """Runs a story with either client. The story unwraps each result with `await data(...)`."""

    async def data(result):
        return (await result if inspect.isawaitable(result) else result)["data"]

    async def run(story):
        if request.param == "sync":
            return await story(box, data)
        async with AsyncPrimitiveBoxClient(box.endpoint, box.sandbox_id) as client:
            return await story(client, data)

    return lambda story: asyncio.run(run(story))


def test_the_db_group(play):
    async def story(client, data):
        at = {"dialect": "sqlite", "path": f"{type(client).__name__}.db"}
        await data(client.db.execute(at, "CREATE TABLE t (a INTEGER)"))
        done = await data(client.db.execute(at, "INSERT INTO t VALUES (1), (NULL)"))
        assert (done["dialect"], done["rows_affected"]) == ("sqlite", 2)
        assert await data(client.db.query(at, "SELECT a FROM t")) == [{"a": 1}, {"a": None}]
        some = await data(client.db.query_readonly(at, "SELECT a FROM t", max_rows=1))
        assert (some["rows"], some["limited"]) == ([{"a": 1}], True)
        assert some["columns"] == [{"name": "a", "database_type": "INTEGER", "nullable": True}]
        assert [table["name"] for table in (await data(client.db.schema(at)))["tables"]] == ["t"]
        for where, sql, code in [
            (at, "DELETE FROM t", -32602),
            (at, "SELECT nonsense", -32603),
            ({**at, "path": "../outside.db"}, "SELECT 1", -32602),
        ]:
            with pytest.raises(Exception, match=str(code)):
                await data(client.db.query(where, sql))

    play(story)


@pytest.mark.once
def test_the_browser_group(play, box):
    need_chromium()

    async def story(client, data):
        page = await data(client.browser.goto(box.site))
        assert (page["title"], page["markdown"]) == ("Shop", f"# Tea\n\n[more]({box.site}/next)")
        session = page["session_id"]
        assert (await data(client.browser.extract(session, "h1")))["text"] == "Tea"
        assert (await data(client.browser.click(session, "a")))["url"] == f"{box.site}/next"
        assert (await data(client.browser.read(session)))["text"] == "Coffee"
        assert (await data(client.browser.screenshot(session)))["image_base64"].startswith("iVBOR")
        with pytest.raises(Exception, match="-32602"):
            await data(client.browser.read("browser-00000000"))

    play(story)
