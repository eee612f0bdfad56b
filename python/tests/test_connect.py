"""connect: what a gateway's sandboxes have beyond the rest of the suite, which runs on them too."""

import asyncio
import concurrent.futures
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

import gateways
import redoubt
from host import PATIENCE


def test_a_named_sandbox_outlives_its_handle_and_an_unnamed_one_does_not(gateway, workspace):
    client = gateway.connect()
    with client.create(workspace, name="dev", labels={"team": "data"}, idle_ttl=3600) as named:
        named.python().run("x = 41")
        with client.create() as unnamed, named.fork() as fork:
            assert (named.name, unnamed.name, fork.name) == ("dev", None, None)
            assert [info.id for info in client.list()] == [named.id, unnamed.id, fork.id]
            client.get(unnamed.id).close()  # which only lets go
            assert unnamed.run("true").ok
            assert fork.python().get("x") == 41
    with pytest.raises(redoubt.ClosedError):
        named.run("true")
    [info] = client.list()
    assert (info.name, info.status, info.labels) == ("dev", "running", {"team": "data"})
    assert info.expires > info.created
    assert client.list(labels={"team": None}) == client.list(labels={"team": "data"}) == [info]
    assert client.list(labels={"team": "web"}) == []
    assert client.get("dev").python().run("x + 1").value == "42"
    with pytest.raises(redoubt.ConflictError, match="dev"):
        client.create(name="dev")
    named.destroy()
    with pytest.raises(redoubt.NotFoundError, match="dev"):
        client.get("dev")


def test_stop_and_resume_keep_files_and_variables(gateway):
    client = gateway.connect()
    sb = client.create(name="dev")
    sb.files.write("a.txt", "kept")
    sb.python().run("def double(n): return 2 * n\nlost = (n for n in ())")
    with pytest.warns(redoubt.SandboxWarning, match="lost"):
        assert sb.stop().status == "stopped"
    with pytest.raises(redoubt.ClosedError, match="stopped"):
        sb.run("true")
    found = client.get("dev")
    assert (found.id, found.info().status, "dev" in repr(found)) == (sb.id, "stopped", True)
    with pytest.raises(redoubt.ClosedError, match="resume"):
        _ = found.workspace
    with pytest.warns(redoubt.SandboxWarning, match="lost"):
        assert found.resume().status == "running"
    assert found.workspace == sb.workspace
    assert (sb.files.read("a.txt"), sb.python().run("double(21)").value) == ("kept", "42")
    sb.stop()
    assert client.get_or_create("dev").files.read("a.txt") == "kept"


def test_ten_at_once_get_or_create_the_same_sandbox(gateway):
    client = gateway.connect()
    with concurrent.futures.ThreadPoolExecutor(10) as pool:
        made = list(pool.map(lambda _: client.get_or_create("shared"), range(10)))
    assert {sb.id for sb in made} == {info.id for info in client.list()} == {made[0].id}
    assert all(sb.scratch for sb in made)


def test_the_asyncio_client(gateway):
    async def main():
        client = redoubt.connect_async(gateway.url, token=gateway.token)
        async with await client.get_or_create("dev") as sb:
            ran = await asyncio.gather(*(sb.run(f"echo {n}") for n in range(5)))
            assert [result.stdout for result in ran] == [f"{n}\n" for n in range(5)]
        assert [info.name for info in await client.list()] == ["dev"]
        await (await client.get("dev")).destroy(purge=True)
        assert await client.list() == []

    asyncio.run(main())


def test_unnamed_sandboxes_die_with_their_owner(gateway, start_script, eventually):
    script = start_script(f"""
import os, sys, redoubt
client = redoubt.connect({gateway.url!r}, token={gateway.token!r})
named, unnamed = client.create(name="stays"), client.create()
fork = named.fork()
if os.fork() == 0:  # which must not keep them alive
    sys.stdin.read()
    os._exit(0)
print(flush=True)
unnamed.run("sleep 1000")
""")
    script.stdout.readline()
    client = gateway.connect()
    assert len(client.list()) == 3
    script.kill()
    eventually(lambda: [info.name for info in client.list()] == ["stays"])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_handle_outlasts_a_restart_and_no_call_is_repeated(make_gateway, workspace, how):
    gateway = make_gateway("--grace", "0s")
    sb, unnamed = gateway.connect().create(workspace, name="dev"), gateway.connect().create()
    sb.python().run("x = 42")
    with pytest.raises(redoubt.UnreachableError, match="not repeated"):
        sb.run("echo once >> ran; echo now; sleep 1000", on_stdout=lambda _: gateway.end(how))
    with pytest.raises(redoubt.UnreachableError, match="cannot reach"):
        sb.run("echo never >> ran")
    gateway.start()
    assert sb.python().get("x") == 42
    gateway.end(how)  # now with an idle connection
    gateway.start()
    assert sb.files.read("ran") == "once\n"
    with sb.fork() as fork:
        assert fork.files.read("ran") == "once\n"
    with pytest.raises((redoubt.ClosedError, redoubt.NotFoundError)):
        unnamed.run("true")
    unnamed.close()


def test_a_call_gets_its_grace_and_idle_connections_hold_up_nothing(make_gateway, workspace):
    gateway = make_gateway("--grace", "1h")
    idle, busy = gateway.connect().create(), gateway.connect().create(workspace)

    def shut_down(_):
        gateway.process.terminate()
        (workspace / "go").touch()

    script = "echo; until test -e go; do sleep 0.01; done; sleep 0.2; echo done >&2"
    assert busy.run(script, on_stdout=shut_down).stderr == "done\n"
    assert gateway.process.wait(PATIENCE) == 0
    idle.close()


def test_a_token_for_one_sandbox_reaches_no_further(gateway):
    owner = gateway.connect()
    ours, other = owner.create(name="ours"), owner.create(name="other")
    token = gateway.request("POST", "/api/v1/tokens", {"sandbox_id": "ours"})
    client = redoubt.connect(f"{gateway.url}/t/{token['token']}/")
    assert token["token"] not in repr(client)
    sb = client.get("ours")
    assert sb.run("true").ok
    assert [info.id for info in client.list()] == [ours.id]
    for refused in (
        lambda: client.get("other"),
        lambda: client.get(other.id),
        lambda: client.get("nothing"),
        lambda: client.create(name="new"),
        client.create,
        sb.fork,
        lambda: sb.allow("example.com"),
        lambda: sb.publish(8000),
        lambda: sb.destroy(purge=True),
        lambda: sb.call("sandbox.merge", fork=other.id),
        lambda: sb.call("sandbox.destroy", sandbox="other"),
        lambda: sb.call("sandbox.stop", sandbox=other.id),
    ):
        with pytest.raises(redoubt.DeniedError):
            refused()
    assert other.run("true").ok

    def revoke(_):
        gateway.request("DELETE", f"/api/v1/tokens/{token['id']}")

    with pytest.raises(redoubt.UnreachableError):
        sb.run("echo; sleep 1000", on_stdout=revoke)
    with pytest.raises(redoubt.DeniedError, match="revoked"):
        sb.run("true")
    assert ours.run("true").ok


def test_the_ceiling_holds(make_gateway, home, workspace):
    (home / "ceiling.json").write_text(f'{{"filesystem": {{"allowWrite": ["{workspace}"]}}}}')
    client = make_gateway("--ceiling", home / "ceiling.json").connect()
    (home / "other").mkdir()
    with pytest.raises(redoubt.DeniedError):
        client.create(home / "other")
    with client.create(workspace) as sb, pytest.raises(redoubt.DeniedError):
        sb.allow("example.com")


def test_a_gateway_at_a_url_gets_only_the_variables_that_are_named(
    make_gateway, workspace, monkeypatch
):
    monkeypatch.setenv("THEIRS", "the gateway's")
    gateway = make_gateway()
    monkeypatch.delenv("THEIRS")
    for name in ("OURS_A", "OURS_B", "UNNAMED", "KEY"):
        monkeypatch.setenv(name, f"dummy-value-of-{name}")
    (workspace / "below").mkdir()
    monkeypatch.chdir(workspace / "below")
    with gateway.connect().create(".", env=["THEIRS", "OURS_*"], secret="KEY@example.com") as sb:
        assert sb.workspace == workspace / "below"
        seen = dict(line.split("=", 1) for line in sb.run("env").stdout.splitlines())
    assert seen["OURS_B"] == "dummy-value-of-OURS_B"
    assert seen["KEY"] != "dummy-value-of-KEY"
    assert not {"THEIRS", "UNNAMED"} & set(seen)


@pytest.fixture
def own_gateway(home, monkeypatch, eventually):
    """The folder of the per-user gateway, whose path is too long for a socket's address."""
    folder = home / ("long" * 30) / "gateway"
    monkeypatch.setenv("REDOUBT_HOME", str(folder.parent))
    yield folder
    gateways.destroy_all(redoubt.connect())
    pid = int((folder / "lock").read_text())
    os.kill(pid, signal.SIGTERM)
    eventually(lambda: not (folder / "socket").exists() and has_ended(pid))


def has_ended(pid):
    """Its connections stay open until its last thread has gone."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        return "State:\tZ" in status and "Threads:\t1\n" in status
    except OSError:
        return True


def test_with_no_url_your_own_gateway_starts_when_needed(own_gateway, monkeypatch, eventually):
    monkeypatch.setenv("WHO", "first")
    monkeypatch.setenv("REDOUBT_TOKEN", "dummy-for-another-gateway")
    client = redoubt.connect()
    assert client.list() == []
    monkeypatch.setenv("WHO", "second")
    sb = client.create(name="dev", env=["WHO"])
    pid = int((own_gateway / "lock").read_text())
    assert b"WHO" not in Path(f"/proc/{pid}/environ").read_bytes()
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: has_ended(pid))
    assert sb.run("echo $WHO").stdout == "second\n"


@pytest.fixture
def secured(make_gateway, home):
    """A gateway with TLS, and its certificate."""
    cert, key = home / "cert.pem", home / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    return make_gateway("--tls-cert", cert, "--tls-key", key), cert


def test_https_carries_large_streams_both_ways(secured):
    gateway, cert = secured
    with pytest.raises(redoubt.DeniedError, match="not trusted"):
        gateway.connect().list()
    with pytest.raises(redoubt.DeniedError, match="not trusted"):
        redoubt.connect(gateway.url.replace("127.0.0.1", "localhost"), ca=cert).list()
    text = os.urandom(3 << 20).hex()
    with redoubt.connect(gateway.url, token=gateway.token, ca=cert).create() as sb:
        assert sb.run("cat", stdin=text, max_output=8 << 20).stdout == text

    async def main():
        client, pieces = redoubt.connect_async(gateway.url, token=gateway.token, ca=cert), []
        async with await client.create() as sb:
            await sb.run("cat", stdin=text, on_stdout=pieces.append)
        assert "".join(pieces) == text

    asyncio.run(main())


def test_an_interrupt_overtakes_input_that_is_not_read(secured):
    gateway, cert = secured

    def stop(_):
        raise KeyboardInterrupt

    with redoubt.connect(gateway.url, token=gateway.token, ca=cert).create() as sb:
        with pytest.raises(KeyboardInterrupt):
            sb.run("sleep 0.5; echo; exec sleep 1000", stdin=bytes(40 << 20), on_stdout=stop)
        assert "sleep" not in sb.run("cat /proc/[0-9]*/comm").stdout


def test_a_wrong_token_or_address_is_named(gateway, monkeypatch):
    with pytest.raises(redoubt.DeniedError, match="wrong") as raised:
        redoubt.connect(f"{gateway.url}/t/dummy-token").list()
    assert raised.value.hint
    with pytest.raises(redoubt.DeniedError, match="needs a token"):
        redoubt.connect(gateway.url).list()
    with pytest.raises(redoubt.UnsupportedError, match="404"):
        redoubt.connect(f"{gateway.url}/elsewhere", token=gateway.token).list()
    for url in ("", "localhost:1", "ftp://a", "http://", "http://a:b/t/dummy-token", "unix://a", 1):
        with pytest.raises(redoubt.InvalidError, match="unix:///PATH") as raised:
            redoubt.connect(url)
        assert "dummy-token" not in str(raised.value)
    for options in ({"token": "a\r\nb: c"}, {"ca": "ca.pem"}):
        with pytest.raises(redoubt.InvalidError):
            redoubt.connect(gateway.url, **options)
    for options in ({"ttl": -1}, {"idle_ttl": "1h"}, {"name": ""}, {"labels": {"a": 1}}):
        with pytest.raises(redoubt.InvalidError):
            gateway.connect().create(**options)
    assert redoubt.connect(gateway.socket_url).list() == []
    monkeypatch.setenv("REDOUBT_GATEWAY", gateway.url)
    monkeypatch.setenv("REDOUBT_TOKEN", f"{gateway.token}\r\n")
    assert redoubt.connect().list() == []


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (b"SSH-2.0-Dummy\r\n", redoubt.UnreachableError),
        (b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 10_000, redoubt.UnreachableError),
        (b"HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n\r\n", redoubt.UnsupportedError),
        (b"HTTP/1.1 400 \r\nRedoubt-Error: invalid\r\n\r\n\x1b[2J", redoubt.InvalidError),
    ],
    ids=["not HTTP", "endless", "a redirect", "an escape"],
)
def test_what_is_no_gateway_is_an_error(answer, error):
    def serve():
        with server.accept()[0] as peer:
            peer.recv(1 << 16)
            peer.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(error) as raised:
            redoubt.connect(f"http://127.0.0.1:{server.getsockname()[1]}").list()
    assert "\x1b" not in str(raised.value)
