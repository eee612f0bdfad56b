"""The network as the SDK has it: rules that change, denials in results, ports and secrets."""

import http.server
import os
import socket
import subprocess
import threading
import urllib.request

import pytest

import redoubt
from host import PROGRAM
from local_index import Index, sdist


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello\n")
        if self.path == "/endless":
            self.rfile.read()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve():
    """Starts servers on the host's loopback, and returns the address of each."""
    servers = []

    def start():
        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01], daemon=True).start()
        return f"127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def fetch(address):
    """The servers are on loopback, for which the proxy is not used unless asked."""
    return f"curl -sfN --noproxy '' {address}"


def targets(result):
    return [denial.target for denial in result.denials if not denial.guess]


def test_each_result_has_its_own_denials(make_sandbox, serve, eventually):
    allowed, first, second = serve(), serve(), serve()
    with pytest.warns(redoubt.SandboxWarning, match="--host-port"):
        sb = make_sandbox(allow=allowed)
    result = sb.run(f"{fetch(first)}; {fetch(first)}; {fetch(allowed)}")
    assert (result.stdout, targets(result)) == ("hello\n", [first])
    assert f"--allow {first}" in result.denials[0].remedy
    assert sb.run(fetch(allowed)).denials == []

    job = sb.start(fetch(second))
    eventually(lambda: not sb.jobs()[0].running)
    assert targets(sb.python().run(f"import os; os.system({fetch(first)!r})")) == [first]
    assert targets(job.wait()) == [second]


def test_rules_change_while_it_runs(make_sandbox, serve, workspace, eventually):
    address = serve()
    sb = make_sandbox(net="allow")
    assert not sb.run(fetch(address)).ok
    sb.allow(address)
    stream = sb.start(f"{fetch(address)}/endless > streamed")
    eventually(lambda: sb.run("grep hello streamed").ok)
    sb.deny([address])
    stream.wait()
    assert targets(sb.run(fetch(address))) == [address]
    subprocess.run([PROGRAM, "allow", address], cwd=workspace, check=True, capture_output=True)
    assert sb.run(fetch(address)).stdout == "hello\n"

    for hosts, cause in [
        ((f"http://{address}/path",), f"write {address}"),
        ((), "no host"),
        ((None,), "no host"),
        ((b"a.test",), "must be a string"),
    ]:
        with pytest.raises(redoubt.InvalidError, match=cause):
            sb.allow(*hosts)


def test_without_a_network_ports_still_work(make_sandbox, serve, workspace, eventually):
    address = serve()
    sb = make_sandbox(host_port=int(address.split(":")[1]))
    assert sb.run(f"curl -sf {address}").stdout == "hello\n"
    with pytest.raises(redoubt.DeniedError, match='net="allow"'):
        sb.allow(address)

    (workspace / "page").write_text("inside")
    sb.start("python3 -m http.server --bind 127.0.0.1 8123")
    eventually(lambda: sb.run("curl -sf 127.0.0.1:8123/page").ok)
    published = sb.publish(8123)
    assert sb.publish(8123) == published
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{published}/page") as response:
        assert response.read() == b"inside"
    for port in (0, 65536, "8123"):
        with pytest.raises(redoubt.InvalidError):
            sb.publish(port)


def test_closing_frees_a_published_port(make_sandbox, serve):
    taken = int(serve().split(":")[1])
    with make_sandbox() as sb, socket.socket() as again:
        port = int(sb.publish(taken).split(":")[1])
        with pytest.raises(OSError, match="in use"):
            again.bind(("127.0.0.1", port))
        sb.close()
        again.bind(("127.0.0.1", port))


def test_no_call_brings_a_secret_in(make_sandbox, serve, monkeypatch):
    key = "dummy-0123456789"
    monkeypatch.setenv("KEY", key)
    sb = make_sandbox(secret=f"KEY@{serve()}", env="KEY")
    stand_in = sb.python().run("import os; print(os.environ['KEY'])").stdout
    assert stand_in.strip() not in ("", key)
    assert sb.run(f"echo {key}; echo $OTHER", env={"OTHER": key}).stdout == 2 * stand_in
    assert sb.start(["echo", key]).wait().stdout == stand_in
    with pytest.raises(redoubt.InvalidError, match="ABSENT is not set"):
        make_sandbox(secret="ABSENT@a.test")


@pytest.mark.once
def test_the_installer_has_neither_the_rules_nor_the_keys(make_sandbox, monkeypatch, request):
    index = Index()
    request.addfinalizer(index.close)
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in ("KEY", "dummy-0123456789"), ("PIP_CONFIG_FILE", os.devnull):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PIP_INDEX_URL", index.url())
    build = "import os; assert not [n for n in os.environ if n == 'KEY' or n == 'HTTPS_PROXY']"
    index.add(sdist("source", "1.0", build))
    sb = make_sandbox(secret="KEY@a.test", deny="127.0.0.1", install="any")
    assert [package.name for package in sb.install("source").installed] == ["source"]
    assert targets(sb.run(fetch(index.host))) == [index.host]
