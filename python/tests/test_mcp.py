"""`redoubt mcp` and the gateway's MCP: under the official client once, and by hand as each user."""

import asyncio
import base64
import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

PROGRAM = os.environ.get("REDOUBT_BINARY") or str(Path(__file__).parents[2] / "bin/redoubt")
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}


@pytest.fixture(autouse=True)
def _this_python(home, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def stdio(*flags, cwd):
    from mcp import StdioServerParameters

    return StdioServerParameters(
        command=PROGRAM, args=["mcp", *flags], cwd=cwd, env=dict(os.environ)
    )


def client(server, mode="auto"):
    from mcp import Client

    return Client(server, mode=mode)


@contextlib.contextmanager
def started(*arguments, cwd):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([PROGRAM, *arguments], cwd=cwd, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture
def listening(workspace):
    """The address of `redoubt mcp --listen`, and its token."""
    with started("mcp", "--listen", "127.0.0.1:0", "--net", "host", cwd=workspace) as server:
        said = next(line for line in server.stderr if "serving" in line)
        url, token_file = re.search(r"at (\S+)/mcp .* in (\S+)", said).groups()
        yield url, Path(token_file).read_text().strip()


def post(url, message=HELLO, **headers):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        usual = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("POST", parts.path, json.dumps(message), {**usual, **given})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def call(number, command):
    params = {"name": "run", "arguments": {"command": command}}
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}


async def use(session, tool, **arguments):
    result = await session.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content[0].text


def undo_id(text):
    return re.search(r"To undo: restore checkpoint (\w+)", text)[1]


async def edit_test_and_undo(session, workspace):
    source = "def add(a, b):\r\n    return a + b\r\n"
    (workspace / "calc.py").write_bytes(source.encode())
    hints = {tool.name: tool.annotations for tool in (await session.list_tools()).tools}
    read_only = {name for name in hints if hints[name].read_only_hint}
    assert read_only == {"read", "search", "diff", "history"}
    assert len(hints) == 11

    test = "python3 -B check.py"
    await use(
        session, "write", path="check.py", content="from calc import *\nassert add(2, 3) == 5"
    )
    assert "[Exit code 0]" in await use(session, "run", command=test)
    assert await use(session, "search", query="A + B") == "calc.py:2:    return a + b"
    edit = await use(session, "edit", path="calc.py", old_text="a + b", new_text="a * b")
    assert re.search(r"AssertionError\n\[Exit code 1\]", await use(session, "run", command=test))
    assert "+    return a * b" in await use(session, "diff", checkpoint=undo_id(edit))
    told = await use(session, "history", limit=2)
    assert re.search(r"ok: edit calc.py\n  changed: calc.py\n.*\nStep \d+, command, failed", told)
    await use(session, "restore", checkpoint=re.search(r"before it: checkpoint (\w+)", told)[1])
    assert (workspace / "calc.py").read_bytes() == source.encode()
    assert "[Exit code 0]" in await use(session, "run", command=test)
    assert (await session.call_tool("read", {"path": "missing"})).is_error


async def cancel_a_command(session):
    """It also waits to hear of progress."""
    heard = asyncio.Event()

    async def on_progress(*_):
        heard.set()

    arguments = {"command": "touch /tmp/begun; sleep 600"}
    call = asyncio.ensure_future(session.call_tool("run", arguments, progress_callback=on_progress))
    await heard.wait()
    await use(session, "run", command="until [ -e /tmp/begun ]; do sleep 0.02; done")
    job = re.search(r"(\S+)\trunning\ttouch", await use(session, "jobs"))[1]
    call.cancel()
    assert "ended by signal 15" in await use(session, "jobs", job=job)


@pytest.mark.once
@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_an_edit_is_tested_and_undone(request, workspace, transport, mode):
    async def story(server):
        async with client(server, mode) as session:
            assert (session.protocol_version >= "2026-07-28") == (mode == "auto")
            await edit_test_and_undo(session, workspace)
            await cancel_a_command(session)

    if transport == "stdio":
        asyncio.run(story(stdio(cwd=workspace)))
    else:
        asyncio.run(story("{}/t/{}/mcp".format(*request.getfixturevalue("listening"))))


@pytest.mark.once
def test_a_plot_is_an_image(workspace):
    async def story():
        async with client(stdio(cwd=workspace)) as session:
            code = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"
            return (await session.call_tool("python", {"code": code})).content

    _, image = asyncio.run(story())
    assert image.mime_type == "image/png"
    assert base64.b64decode(image.data).startswith(b"\x89PNG")


@pytest.mark.once
def test_a_server_in_no_project_says_so_and_runs_nothing(home, workspace):
    async def touch(server):
        async with client(server) as session:
            return await session.call_tool("run", {"command": "touch made"})

    for cwd in ("/", home):
        refused = asyncio.run(touch(stdio(cwd=cwd)))
        assert refused.is_error
        assert "--workspace" in refused.content[0].text
    assert not (home / "made").exists()
    assert not asyncio.run(touch(stdio("--workspace", str(workspace), cwd="/"))).is_error
    assert (workspace / "made").exists()


@pytest.mark.parametrize("end", ["close", "kill"])
def test_stdout_has_only_protocol_and_the_sandbox_ends_with_the_client(workspace, eventually, end):
    def is_locked():
        return subprocess.run(["flock", "-n", workspace / "lock", "true"]).returncode != 0

    with started("mcp", cwd=workspace) as server:
        for message in (HELLO, call(2, "echo noise; echo {} > .mcp.json")):
            print(json.dumps(message), file=server.stdin, flush=True)
            assert json.loads(server.stdout.readline())["id"] == message["id"]
        print(json.dumps(call(3, "flock lock sleep 600")), file=server.stdin, flush=True)
        eventually(is_locked)
        if end == "close":
            server.stdin.close()
            assert server.wait(30) == 0  # and so before the call's own wait is over
        server.kill()
        eventually(lambda: not is_locked())
        assert all(json.loads(line)["jsonrpc"] for line in server.stdout)
        assert ".mcp.json" in server.stderr.read()


def test_http_has_the_gateways_guards(listening):
    url, token = listening
    bearer = {"Authorization": f"Bearer {token}"}
    assert post(f"{url}/mcp", **bearer).status == 200
    assert post(f"{url}/mcp").status == 401
    assert post(f"{url}/mcp", Authorization="Bearer wrong").status == 401
    assert post(f"{url}/mcp", Origin="https://example.com", **bearer).status == 403
    assert post(f"{url}/mcp", Host="example.com", **bearer).status == 403
    assert post(f"{url}/mcp", Content_Type="text/plain", **bearer).status == 415
    assert post(f"{url}/rpc", **bearer).status == 404

    session = post(f"{url}/mcp", **bearer).getheader("Mcp-Session-Id")
    look = call(2, f"cat {os.environ['HOME']}/.local/state/redoubt/gateway/*; env")
    seen = post(f"{url}/mcp", look, Mcp_Session_Id=session, **bearer).text
    assert "PATH=" in seen
    assert token not in seen


@pytest.mark.once
@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--sandbox", "work", "--net", "host"], "cannot change a named sandbox"),
        (["--token-file", "a"], "--listen"),
        (["--sandbox", "work", "--listen", "127.0.0.1:0", "--token-file", "a"], "cannot be hidden"),
        (["--memory", "plenty"], "plenty"),
    ],
)
def test_bad_flags_are_named(workspace, flags, phrase):
    with started("mcp", *flags, cwd=workspace) as server:
        assert (server.wait(), server.stdout.read()) == (125, "")
        assert phrase in server.stderr.read()


@pytest.mark.once
def test_a_named_sandbox_is_served_by_stdio_and_by_its_gateway(gateway, workspace):
    async def by_stdio():
        async with client(stdio("--sandbox", "work", cwd="/")) as session:
            await edit_test_and_undo(session, workspace)
            await use(session, "python", code="kept = 42")

    async def by_http(mode):
        async with client(url("work", token), mode) as session:
            return await use(session, "python", code="kept")

    def url(name, token):
        return f"{gateway.url}/t/{token}/api/v1/sandboxes/{name}/mcp"

    owner = gateway.connect()
    owner.create(workspace=workspace, name="work").close()
    owner.create(name="other").close()
    token = gateway.request("POST", "/api/v1/tokens", {"sandbox_id": "work"})["token"]
    asyncio.run(by_stdio())
    assert [asyncio.run(by_http(mode))[:3] for mode in ("auto", "legacy")] == ["42\n"] * 2
    assert post(url("other", token)).status == 403

    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    session = post(url("work", token)).getheader("Mcp-Session-Id")
    assert post(url("work", token), ping, Mcp_Session_Id=session).status == 200
    assert post(url("other", gateway.token), ping, Mcp_Session_Id=session).status == 404
