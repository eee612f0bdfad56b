"""Our srt beside the real one, and under the programs that were written for that."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from test_srt import SRT, fetch, settings, site, srt  # noqa: F401

pytestmark = pytest.mark.once

NODE = shutil.which("node")  # before any test narrows PATH


@pytest.fixture
def user(workspace, monkeypatch):
    """Runs a story of srt_users.py, with our srt on PATH."""
    python = Path(sys.prefix).parent / "ipybox/bin/python"
    if not python.exists():
        pytest.skip("ipybox's environment needs micromamba")
    monkeypatch.setenv("PATH", f"{Path(SRT).parent}:/usr/bin:/bin")
    (workspace / ".env").write_text("KEY=dummy")

    def run(story, flag, *more):
        command = [python, Path(__file__).with_name("srt_users.py"), story, flag.partition("=")[2]]
        subprocess.run([*command, *more], cwd=workspace, stdin=subprocess.DEVNULL, check=True)

    return run


@pytest.mark.parametrize("version", ["0.0.21", "0.0.78"])
def test_the_same_outcome_as_the_real_one(srt, site, workspace, home, monkeypatch, version):  # noqa: F811
    real = Path(sys.prefix).parent / f"srt-{version}/node_modules/.bin/srt"
    if not (NODE and real.exists() and all(map(shutil.which, ("bwrap", "socat", "rg")))):
        pytest.skip("the real srt needs npm, bubblewrap, socat and ripgrep")
    monkeypatch.setenv("PATH", f"/usr/bin:/bin:{Path(NODE).parent}")
    monkeypatch.setenv("INHERITED", "yes")
    subprocess.run(["git", "init", "-q", workspace], check=True)
    for name in (".env", "secrets/key", "keep/file", ".bashrc", ".vscode/tasks", "../outside"):
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(f"in {name}\n")
    probes = [
        "echo $INHERITED $PWD $HOME $(id -u)",
        *(f"cat {name}" for name in (".env", "secrets/key", "~/outside", "keep/file")),
        "ls -A secrets",
        *(f"touch {name}" for name in ("new", "keep/file", "keep/new", "~/outside", "~/../new")),
        *(f"touch {name}" for name in (".bashrc", ".vscode/tasks", ".git/config", ".git/hooks/h")),
        f"curl -s http://127.0.0.1:{site}/",  # its message has a time in it
    ]
    web = [
        "echo $SANDBOX_RUNTIME $RSYNC_PROXY $CLOUDSDK_PROXY_PORT ${HTTP_PROXY##*[/@]}",
        fetch(site, host="127.0.0.1") + " | tail -n 1",
        *(
            fetch(site, host=host) + " | grep -i '^HTTP/\\|^x-proxy-error' | sort"
            for host in ("denied.example", "a.b.denied.example", "unlisted.example")
        ),
        fetch(site, "$FTP_PROXY", "unlisted.example"),
    ]
    files = {"denyRead": [".env", "secrets"], "allowWrite": ["."], "denyWrite": ["keep"]}
    hosts = {"allowedDomains": ["127.0.0.1"], "deniedDomains": ["*.denied.example"]}
    cases = [
        (settings(workspace), probes),
        (settings(workspace, **files), probes),
        (settings(workspace, allowWrite=["~"], allowGitConfig=True), probes),
        (settings(workspace, hosts), web),
    ]
    for flag, commands in cases:
        script = home / "script"
        script.write_text("".join(f"{c} 2>&1; echo [$?]\n" for c in commands) + "exit 5")
        ours, theirs = (srt(flag, "bash", script, program=each) for each in (SRT, real))
        assert ours.stdout.count("[") == len(commands)
        assert ours.stdout.splitlines() == theirs.stdout.splitlines(), (flag, theirs.stderr)
        assert ours.returncode == theirs.returncode == 5


def test_ipybox(user, home, workspace, site):  # noqa: F811
    # As on freeact's page: one host is allowed, and the file itself cannot be read.
    network = {"allowedDomains": ["localhost"], "allowLocalBinding": True}
    writable = [".", "~/Library/Jupyter/", "~/.ipython/"]
    user("ipybox", settings(workspace, network, denyRead=[".env"], allowWrite=writable), str(site))
    assert (workspace / "made").exists() and not (home / ".ipython").exists()
    log = subprocess.check_output([Path(SRT).with_name("redoubt"), "log", "--json"], cwd=workspace)
    ends = [e["data"] for e in map(json.loads, log.splitlines()) if e["type"] == "run.finished"]
    assert [end.get("signal") != 9 for end in ends] == [True, True], "each should end by itself"


def test_a_stdio_mcp_server(user, workspace):
    (workspace / "open").write_text("readable")
    (workspace / "shut").write_text("dummy")
    user("mcp_client", settings(workspace, denyRead=["shut"], allowWrite=[".", "~/**"]))
