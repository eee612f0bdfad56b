"""Installing packages, with uv and with pip, from an index on loopback."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import redoubt
from host import PROGRAM
from local_index import USER, Index, make_venv, sdist, wheel

UV = shutil.which("uv", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
pip_only = pytest.mark.parametrize("installer", ["pip"], indirect=True)


@pytest.fixture
def index():
    server = Index()
    server.add(wheel("alpha", "1.0"), wheel("beta", "1.0"), wheel("slow", "1.0"))
    yield server
    server.close()


@pytest.fixture(params=["uv", pytest.param("pip", marks=pytest.mark.once)])
def installer(request, tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    if request.param == "uv":
        if not UV or "shims" in UV:
            pytest.skip("needs uv")
        (tmp_path / "tools/uv").symlink_to(UV)
    elif shutil.which("uv", path="/usr/bin:/bin"):
        pytest.skip("the system's uv would be chosen")
    monkeypatch.setenv("PATH", f"{tmp_path}/tools:/usr/bin:/bin")
    return request.param


@pytest.fixture
def start(make_sandbox, index, installer, tmp_path, monkeypatch):
    """Makes sandboxes whose user's pip knows only the local index."""
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy") or name == "NETRC":
            monkeypatch.delenv(name)
    config = Path.home() / ".pip/pip.conf"
    config.parent.mkdir()
    config.write_text(f"\ufeff[global]\r\nindex-url = {index.url()}\r\nretries = 0\r\n")
    # Whatever this machine's /etc/pip.conf adds is emptied.
    with config.open("a") as file:
        file.write("extra-index-url =\nfind-links =\nproxy =\nno-index =\n")
    make_venv(tmp_path / "env", holding=[wheel("present", "1.0", extras=["more"])])
    (tmp_path / "project").mkdir()
    return lambda **options: make_sandbox(**{"python": tmp_path / "env", **options})


def added(result):
    return {package.name: package.version for package in result.installed}


def version(sb, name):
    """Returns the version that a new interpreter imports, or ""."""
    return sb.run(["python", "-c", f"import {name}; {name}.main()"]).stdout.strip()


def state():
    return Path.home() / ".local/state/redoubt"


def test_a_package_imports_at_once_and_opens_no_network(start, index, installer, tmp_path):
    index.add(wheel("gamma", "2.0", requires=["alpha>=1"], script="gamma-tool"))
    sb, other, lines = start(), start(), []
    py = sb.python()
    assert py.run("import gamma").error.type == "ModuleNotFoundError"

    result = sb.install("Gamma <3", "beta; python_version < '3'", on_output=lines.append)

    assert (result.installer, added(result)) == (installer, {"alpha": "1.0", "gamma": "2.0"})
    assert "gamma" in result.output
    assert "".join(lines) == result.output
    assert py.run("import alpha, gamma; gamma.VERSION").value == "'2.0'"
    assert version(sb, "gamma") == "2.0"
    assert sb.run("gamma-tool").stdout == "2.0\n"
    assert py.run("import os; os.path.exists(gamma.__spec__.cached)").value == "True"
    assert py.run("open(gamma.__file__, 'a')").error.type == "OSError"
    connect = f"import socket; socket.create_connection(('127.0.0.1', {index.server_port})).close()"
    assert py.run(connect).error.type == "ConnectionRefusedError"
    assert start(net="host").python().run(connect).error is None
    assert version(other, "gamma") == ""
    assert not list((tmp_path / "env").rglob("gamma*"))


def test_the_password_shows_nowhere(start, index):
    sb = start(share_home=True)
    seen = sb.install("alpha").output
    with pytest.raises(redoubt.NotFoundError) as missing:
        sb.install("nothing")
    with pytest.raises(redoubt.DeniedError) as refused:
        sb.install(f"beta @ {index.url()}/beta.whl")
    log = subprocess.check_output([PROGRAM, "log", "--json"], text=True, cwd=sb.workspace)
    assert "alpha" in log
    assert "nothing" in log
    inside = sb.run("env; cat ~/.pip/pip.conf /proc/*/environ; grep -rs dummy /.redoubt/packages")
    assert "dummy" not in f"{seen} {missing.value} {refused.value} {log} {inside.stdout}"
    kept = [path for path in state().rglob("*") if path.is_file()]
    assert not [path for path in kept if b"dummy%2F" in path.read_bytes()]
    assert "dummy" in start(unhide=["~/.pip/pip.conf"]).run("cat ~/.pip/pip.conf").stdout


def test_what_is_present_is_not_shadowed(start, index):
    needs = ['beta; extra == "more"']
    index.add(*(wheel("present", v, extras=["more"], requires=needs) for v in ("1.0", "2.0")))
    index.add(wheel("gamma", "1.0", requires=["present"]))
    index.add(wheel("delta", "1.0", requires=["present[more]"]))
    sb = start()
    assert added(sb.install("gamma", "present")) == {"gamma": "1.0"}
    assert added(sb.install("delta")) == {"delta": "1.0", "beta": "1.0"}
    assert version(sb, "present") == "1.0"
    assert added(sb.install("present>1")) == {"present": "2.0"}
    assert version(sb, "present") == "2.0"


def test_another_version_leaves_no_file_of_the_last(start, index):
    shared = {"space/__init__.py": ""}
    index.add(
        wheel("gamma", "1.0", {"gamma/old/part.py": "", "stale.py": "", **shared}, script="a")
    )
    index.add(wheel("gamma", "2.0", script="b"), wheel("delta", "1.0", shared))
    sb = start()
    sb.install("gamma==1.0", "delta")
    assert added(sb.install("gamma==2.0")) == {"gamma": "2.0"}
    files = sb.run("find /.redoubt/packages").stdout
    assert not [word for word in ("/old", "stale", "gamma-1.0", "bin/a\n") if word in files]
    assert "space/__init__.py" in files
    assert (sb.run("b").stdout, version(sb, "delta")) == ("2.0\n", "1.0")


def test_a_failure_names_its_cause_and_changes_nothing(start, index):
    index.add(sdist("source", "1.0"), wheel("alpha", "2.0"))
    index.add(wheel("gamma", "1.0", requires=["alpha<2"]))
    sb = start()
    for names, kind, cause in [
        (["nothing"], redoubt.NotFoundError, "no such package"),
        (["alpha==9"], redoubt.NotFoundError, "no such version"),
        (["source"], redoubt.NotFoundError, "no wheel"),
        (["gamma", "alpha==2.0"], redoubt.ConflictError, "contradict"),
    ]:
        with pytest.raises(kind, match=cause) as failure:
            sb.install("beta", *names)
        assert failure.value.hint
    index.password = "another"
    with pytest.raises(redoubt.DeniedError, match="credentials"):
        sb.install("beta")
    index.close()
    with pytest.raises(redoubt.UnreachableError, match="cannot be reached"):
        sb.install("beta")
    assert sb.run("find /.redoubt/packages -type f").stdout == ""


@pip_only
def test_only_names_pass_and_a_policy_can_forbid_those(start, index, tmp_path):
    sb = start()
    for text in ["-e .", "alpha --pre", "alpha\n--pre", "./alpha", "x.whl", "alpha; --pre", ""]:
        with pytest.raises(redoubt.InvalidError):
            sb.install("beta", text)
    (tmp_path / "policy.json").write_text(json.dumps({"install": "none"}))
    for options in [{"install": "none"}, {"policy": tmp_path / "policy.json"}]:
        with pytest.raises(redoubt.DeniedError, match="forbids installs"):
            start(**options).install("beta")
    with pytest.raises(redoubt.DeniedError, match="forbids installs"):
        start(policy=tmp_path / "policy.json", install="wheels")
    assert not index.requests
    assert added(sb.install("beta")) == {"beta": "1.0"}


def test_builds_and_urls_need_any(start, index, tmp_path):
    index.password, files = None, f"http://{index.host}/files"
    (tmp_path / "project/secret").write_text("dummy")
    report = f"'http://{index.host}/files/built/%s' % os.path.exists('{tmp_path}/project/secret')"
    index.files["built/False"] = index.files["built/True"] = b""
    index.add(sdist("source", "1.0", f"import os, urllib.request as r; r.urlopen({report})"))
    index.add(wheel("gamma", "1.0", requires=[f"source @ {files}/source-1.0.tar.gz"]))
    index.add(wheel("delta", "1.0", requires=[f"beta @ {files}/beta-1.0-py3-none-any.whl"]))
    by_url = f"alpha @ {files}/alpha-1.0-py3-none-any.whl"

    strict = start(workspace=tmp_path / "project")
    for name in (by_url, "gamma", "delta"):
        with pytest.raises(redoubt.DeniedError, match="URL"):
            strict.install(name)
    assert not [request for request in index.requests if "built" in request]

    loose = start(workspace=tmp_path / "project", install="any")
    assert added(loose.install("source", by_url)) == {"source": "1.0", "alpha": "1.0"}
    assert {request for request in index.requests if "built" in request} == {
        "GET /files/built/False"
    }


@pytest.mark.filterwarnings("ignore:.*is not read")
def test_the_installer_runs_nothing_of_the_workloads(
    start, index, tmp_path, monkeypatch, installer
):
    project, away = tmp_path / "project", f"http://{index.host}/planted"
    call = (
        f"import socket; s = socket.socket(); s.connect_ex(('127.0.0.1', {index.server_port})) or "
        "(s.send(b'GET /planted HTTP/1.0\\r\\n\\r\\n'), s.recv(1)); s.close()\n"
    )
    site = make_venv(project / ".venv", holding=[wheel("present", "1.0", requires=["planted"])])
    (site / "planted.pth").write_text(call)
    for name in ("pip.py", "sitecustomize.py", ".venv/bin/uv"):
        (project / name).write_text(f"#!{sys.executable}\n{call}")
        (project / name).chmod(0o755)
    (project / ".venv/pip.conf").write_text(f"[global]\nindex-url = {away}\n")
    (project / "uv.toml").write_text(f'index-url = "{away}"\n')
    monkeypatch.setenv("PATH", f"{project}/.venv/bin:{os.environ['PATH']}")
    monkeypatch.chdir(project)
    index.add(wheel("gamma", "1.0", {"gamma.pth": call, "sitecustomize.py": call}, ["present"]))

    sb = start(workspace=project, python=None)
    sb.run(f"mkdir ~/.pip -p; echo '[global]\nindex-url={away}' > ~/.pip/pip.conf", check=True)
    assert sb.install("gamma").installer == installer
    assert added(sb.install("alpha")) == {"alpha": "1.0"}
    assert not [request for request in index.requests if "planted" in request]

    start(workspace=project, python=None, net="host").run("python -c pass", check=True)
    assert "GET /planted" in index.requests


def test_netrc_and_a_second_index(start, index, monkeypatch):
    (Path.home() / ".netrc").write_text("machine 127.0.0.1\n login reader\n password dummy-netrc\n")
    index.password = "dummy-netrc"
    monkeypatch.setenv("PIP_INDEX_URL", f"http://{index.host}/empty")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index.url(login=False))
    assert added(start().install("alpha")) == {"alpha": "1.0"}


def test_a_proxy(start, index, monkeypatch):
    index.password = None
    monkeypatch.setenv("PIP_INDEX_URL", f"http://localhost:{index.server_port}/simple")
    monkeypatch.setenv("PIP_PROXY", f"{USER}:dummy-proxy@{index.host}")
    assert added(start().install("alpha")) == {"alpha": "1.0"}
    assert all(" http://localhost" in request for request in index.requests)


def test_a_folder_of_wheels(start, index, tmp_path, monkeypatch):
    name, content = wheel("gamma", "1.0")
    (tmp_path / "project/wheels").mkdir()
    (tmp_path / "project/wheels" / name).write_bytes(content)
    monkeypatch.setenv("PIP_NO_INDEX", "yes")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "project/wheels"))
    assert added(start().install("gamma")) == {"gamma": "1.0"}
    with pytest.raises(redoubt.DeniedError, match="find-links"):
        start(workspace=tmp_path / "project").install("gamma")
    assert added(start(workspace=tmp_path / "project", protect=["wheels"]).install("gamma"))
    assert not index.requests


def test_certificates(start, index, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    ca, own = tmp_path / "ca.pem", tmp_path / "own.pem"
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    script = f"""
        {new} -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign &&
        {new} -subj /CN=own -keyout own.key -out own.crt -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1 &&
        cat own.key own.crt > own.pem"""
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    index.use_tls(own, None, None)
    monkeypatch.setenv("PIP_INDEX_URL", index.url())
    with pytest.raises(redoubt.UnreachableError, match="certificate is not trusted"):
        start().install("alpha")
    monkeypatch.setenv("PIP_TRUSTED_HOST", index.host)
    assert added(start().install("alpha"))
    monkeypatch.delenv("PIP_TRUSTED_HOST")
    index.use_tls(own, None, ca)
    monkeypatch.setenv("PIP_CERT", str(ca))
    monkeypatch.setenv("PIP_CLIENT_CERT", str(own))
    assert added(start().install("beta"))


@pip_only
def test_ensurepips_wheel_is_enough(start, tmp_path):
    library, base = Path(os.__file__).parent, Path(sys.base_prefix)
    if not list(library.glob("ensurepip/_bundled/pip-*.whl")):
        pytest.skip("needs a Python that bundles pip")
    bare = tmp_path / "bare"
    unwanted = shutil.ignore_patterns("site-packages", "__pycache__", "test", "config-*", "idlelib")
    shutil.copytree(library, bare / "lib" / library.name, ignore=unwanted)
    if (base / "conda-meta").exists():
        (bare / "conda-meta").mkdir()
        for name in ("z", "ssl", "crypto", "ffi", "expat", "bz2", "lzma", "mpdec", "zstd"):
            for shared in base.glob(f"lib/lib{name}.so*"):
                shutil.copy(shared, bare / "lib", follow_symlinks=False)
    (bare / "bin").mkdir()
    shutil.copy(sys.executable, bare / "bin" / library.name)
    sb = start(python=bare / "bin" / library.name)
    assert sb.run("python -c 'import pip'").exit_code != 0
    assert added(sb.install("alpha")) == {"alpha": "1.0"}
    shutil.rmtree(bare / "lib" / library.name / "ensurepip")
    with pytest.raises(redoubt.UnsupportedError, match="neither pip nor ensurepip"):
        sb.install("beta")


def test_downloads_are_shared_between_sandboxes(start, index, monkeypatch):
    monkeypatch.setenv("PIP_TRUSTED_HOST", index.host)  # or pip caches nothing from plain HTTP
    start().install("alpha")
    index.requests.clear()
    assert added(start().install("alpha")) == {"alpha": "1.0"}
    assert not [request for request in index.requests if "/files/" in request]


def test_installs_take_turns_and_other_calls_go_on(start, index):
    sb = start()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(sb.install, "slow", "alpha")
        assert index.reached.wait(60)
        second = pool.submit(sb.install, "alpha", "beta")
        with pytest.raises(redoubt.TimedOutError):
            sb.install("beta", timeout=0.1)
        assert version(sb, "alpha") == ""
        index.proceed.set()
        assert added(first.result()) == {"slow": "1.0", "alpha": "1.0"}
        assert added(second.result()) == {"beta": "1.0"}


@pip_only
def test_a_timeout_or_a_cancellation_changes_nothing(start, index, tmp_path):
    async def cancel():
        async with redoubt.AsyncSandbox(python=tmp_path / "env") as sb:
            task = asyncio.ensure_future(sb.install("alpha", "slow"))
            assert await asyncio.to_thread(index.reached.wait, 60)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert added(await sb.install("alpha")) == {"alpha": "1.0"}

    asyncio.run(cancel())
    sb = start()
    with pytest.raises(redoubt.TimedOutError, match="changed nothing"):
        sb.install("alpha", "slow", timeout=2)
    assert added(sb.install("alpha")) == {"alpha": "1.0"}


@pip_only
@pytest.mark.embedded
def test_packages_go_with_their_sandbox_even_if_it_is_killed(start, tmp_path):
    def copies():
        return list((state() / "packages/sandboxes").rglob("alpha-1.0.dist-info"))

    sb = start()
    sb.install("alpha")
    assert len(copies()) == 1
    # The owner kills its own bridge, which so cannot tidy up.
    script = f"""if True:
        import os, redoubt
        sb = redoubt.Sandbox(python={str(tmp_path / "env")!r})
        sb.install("alpha")
        bridge = int(open(f"/proc/self/task/{{os.getpid()}}/children").read())
        os.kill(bridge, 9)
        os.waitpid(bridge, 0)
        os._exit(0)"""
    source = {**os.environ, "PYTHONPATH": str(Path(redoubt.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], env=source, check=True)
    assert len(copies()) == 2
    start().close()
    assert version(sb, "alpha") == "1.0"
    assert len(copies()) == 1
    sb.close()
    assert not copies()


@pytest.mark.filterwarnings("ignore:.*is not read")
@pytest.mark.parametrize(
    "login", ["user:dummy-planted@{}/planted", "{}/planted/dummy-token-0123456"]
)
def test_a_credential_does_not_make_the_workloads_file_trusted(start, index, tmp_path, login):
    project = tmp_path / "project"
    make_venv(project / ".venv")
    (project / ".venv/pip.conf").write_text(
        f"[global]\nextra-index-url = http://{login.format(index.host)}\n"
    )
    sb = start(workspace=project, python=None)
    assert sb.run("cat .venv/pip.conf").stdout == ""
    assert added(sb.install("alpha")) == {"alpha": "1.0"}
    assert not [request for request in index.requests if "planted" in request]


def test_deleting_a_writable_configuration_does_not_get_past_it(start, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir(exist_ok=True)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "project/pip.conf"))
    with pytest.raises(redoubt.DeniedError, match="cannot trust"):
        start(workspace=tmp_path / "project").install("alpha")


def test_a_backport_does_not_shadow_the_standard_library(start, index):
    broken = "raise SystemExit('shadowed')"
    index.add(wheel("backport", "1.0", {"enum/__init__.py": broken, "re.py": broken, "own.py": ""}))
    sb = start()
    sb.install("backport")
    sb.run("python -c 'import enum, re, own'", check=True)


@pytest.mark.once
@pytest.mark.parametrize("installer", ["uv"], indirect=True)
def test_a_checkpoint_covers_what_was_installed(start, index):
    with start() as sb:
        empty = sb.checkpoint()
        sb.install("alpha")
        sb.python().run("from alpha import main", check=True)
        first, durable = sb.checkpoint(), sb.checkpoint(durable=True)
        assert [(p.name, p.version) for p in first.packages] == [("alpha", "1.0")]
        index.add(wheel("alpha", "2.0"))
        sb.install("alpha>1", "beta")
        index.requests.clear()

        saved = sb.restore(first).saved
        assert (version(sb, "alpha"), version(sb, "beta")) == ("1.0", "")
        assert sb.python().run("import beta").error.type == "ModuleNotFoundError"
        sb.restore(empty)
        assert version(sb, "alpha") == ""
        sb.restore(saved)
        assert version(sb, "alpha") == "2.0"
        assert sb.python().run("import beta").ok
        assert index.requests == []

    with start() as sb:
        assert any("alpha==1.0" in warning for warning in sb.restore(first).warnings)
        assert (version(sb, "alpha"), index.requests) == ("", [])
        restored = sb.restore(durable)
        assert (restored.warnings, restored.sessions[0].missing) == ([], [])
        assert version(sb, "alpha") == "1.0"
    with start(install="none") as sb:
        restored = sb.restore(durable)
        assert any("forbids installs" in warning for warning in restored.warnings)
        assert [loss.name for loss in restored.sessions[0].missing] == ["main"]
