"""The srt command, as its users run it."""

import http.server
import json
import os
import pwd
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from host import PROGRAM

SRT = str(Path(PROGRAM).with_name("srt"))


def settings(workspace, network=None, **filesystem):
    """Writes a file as the real srt would accept it, and returns the flag for it."""
    path = workspace.parent / f"settings{len(os.listdir(workspace.parent))}.json"
    network = {"allowedDomains": [], "deniedDomains": [], **(network or {})}
    filesystem = {"denyRead": [], "allowWrite": [], "denyWrite": [], **filesystem}
    path.write_text(json.dumps({"network": network, "filesystem": filesystem}))
    return f"--settings={path}"


@pytest.fixture
def srt(workspace):
    def run(*args, program=SRT, **options):
        options = {"cwd": workspace, "input": "", **options}
        return subprocess.run([program, *args], capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="module")
def site():
    """The port of a web server on this machine's loopback."""

    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"served " + self.path.encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def fetch(site, proxy="$HTTP_PROXY", host="localhost"):
    return f"curl -si --noproxy '' -x {proxy} http://{host}:{site}/page"


@pytest.mark.parametrize(
    ("args", "stdout", "status"),
    [
        (["echo a; echo b"], "a\nb\n", 0),
        (["echo", "a; echo b", "$HOME"], "a; echo b $HOME\n", 0),
        (["-c", "echo $((6 * 7)); exit 3"], "42\n", 3),
        (["echo", "-n", "--unknown", "-d"], "--unknown", 0),
        (["--", "echo", "-d", "-c", "x"], "-d -c x\n", 0),
        (["exit", "4"], "", 4),
        (["A=b", "printenv", "A"], "b\n", 0),
        (["no-such-program", "x"], "", 127),
        (["kill -9 $$"], "", 137),
        ([], "", 1),
        (["true", "--settings"], "", 1),
    ],
)
def test_words_flags_and_statuses(srt, args, stdout, status):
    done = srt(*args)
    assert (done.stdout, done.returncode) == (stdout, status)


def test_what_it_says_itself(srt, monkeypatch):
    assert "No command specified" in srt().stderr
    assert srt("-V").stdout.startswith("0.0.78") and "--settings" in srt("-h").stdout
    assert (srt("true").stdout, srt("true").stderr) == ("", "")
    assert "put -- before" in srt("grep", "-c", "true", "file").stderr
    assert srt("bash", "-c", "true").stderr == ""
    assert "[SandboxDebug] Command string mode" in srt("-d", "-c", "true").stderr
    monkeypatch.setenv("SRT_DEBUG", "1")
    done = srt("true")
    assert "[SandboxDebug] Original command: true" in done.stderr and done.stdout == ""


def test_by_default_all_is_readable_and_nothing_writable(srt, home, workspace, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "dummy")
    (home / ".ssh").mkdir()
    for path in (home / ".ssh/key", workspace / ".env", home.parent / "elsewhere"):
        path.write_text("seen ")
    done = srt("cat ~/.ssh/key .env ../../elsewhere; echo $MY_TOKEN $SANDBOX_RUNTIME $PWD")
    assert done.stdout == f"seen seen seen dummy 1 {workspace}\n"
    assert srt("touch here ~/there").stderr.count("Read-only file system") == 2
    assert srt("echo kept > $(mktemp) && ls ~/.local/state/redoubt").stdout == ""
    assert srt("echo kept > $(mktemp)").returncode == 0
    assert srt("pwd", cwd="/").stdout == "/\n"
    assert sorted(os.listdir(home)) == [".local", ".ssh", "project"]


def test_the_file_rules(srt, home, workspace):
    for name in (
        "a.pem",
        "deep/b.pem",
        "private/x",
        "private/open/y",
        "keep/z",
        ".bashrc",
        "src/s",
    ):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(name + " ")
    flag = settings(
        workspace,
        denyRead=["**/*.pem", "private", "missing"],
        allowRead=["private/open", "a.pem", "src"],
        allowWrite=["./**", "~/missing"],
        denyWrite=["keep"],
    )
    done = srt(
        flag, "cat a.pem private/open/y deep/b.pem; ls private; touch new src/new keep/z .bashrc"
    )
    assert done.stdout == "a.pem private/open/y open\n"
    assert done.stderr.splitlines() == [
        "cat: deep/b.pem: Permission denied",
        "touch: cannot touch 'keep/z': Read-only file system",
        "touch: cannot touch '.bashrc': Read-only file system",
    ]
    assert (workspace / "new").exists() and (workspace / "src/new").exists()
    assert not (home / "missing").exists()


def test_denying_the_root_leaves_what_is_allowed(srt, home, workspace):
    (home / "other").write_text("x")
    flag = settings(workspace, denyRead=["/"], allowRead=["/usr", "/bin", "/lib", "/lib64", "."])
    assert srt(flag, "ls ~").stdout == "project\n"


def test_git_is_protected_unless_the_settings_say_otherwise(srt, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    change = "git config a.b c"
    assert srt(settings(workspace, allowWrite=["."]), change).returncode != 0
    flag = settings(workspace, allowWrite=["."], allowGitConfig=True)
    assert srt(flag, change).returncode == 0
    assert srt(flag, "touch .git/hooks/pre-commit").returncode != 0


def test_freeacts_servers_cannot_be_changed_but_its_plans_can(srt, workspace):
    (workspace / ".freeact").mkdir()
    (workspace / ".freeact/agent.json").write_text("{}")
    done = srt(settings(workspace, allowWrite=["."]), "touch .freeact/plan .freeact/agent.json")
    assert "Read-only" in done.stderr and (workspace / ".freeact/plan").exists()


def test_the_settings_file(srt, home, workspace):
    usual = home / ".srt-settings.json"
    usual.write_bytes(b'\xef\xbb\xbf{"filesystem": {"allowWrite": ["~"], "denyRaed": []},}\r\n')
    done = srt("touch made; cat ~/.srt-settings.json")
    assert (workspace / "made").exists() and done.stdout == ""
    assert done.stderr.startswith("Warning: ") and '"denyRead"' in done.stderr
    assert srt("--sandbox-config", settings(workspace).partition("=")[2], "touch x").returncode == 1

    for text, cause in [
        ("", "is empty"),
        ("{", ":1"),
        ('{"network": {"allowedDomains": ["*"]}}', "allowedDomains"),
        ('{"credentials": {"files": [{"path": "x", "mode": "mask"}]}}', "cannot mask"),
    ]:
        usual.write_text(text)
        done = srt("echo ran")
        assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr
    assert "cannot read" in srt("-s", "missing.json", "true").stderr

    usual.write_text(
        '{"enableWeakerNestedSandbox": true, "network": {"allowAllUnixSockets": true}}'
    )
    done = srt("echo ran")
    assert done.stdout == "ran\n" and done.stderr.count("Warning") == 1


def test_denied_credentials(srt, home, monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    monkeypatch.setenv("DENIED", "2")
    (home / "key").write_text("dummy")
    files, names = [{"path": "~/key", "mode": "deny"}], [{"name": "DENIED", "mode": "deny"}]
    rules = {"credentials": {"files": files, "envVars": names}}
    (home / ".srt-settings.json").write_text(json.dumps(rules))
    assert srt("echo $KEPT$DENIED; cat ~/key").stdout == "1\n"


def test_the_network_and_its_variables(srt, workspace, site, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    assert srt("env | grep -i '^[a-z_]*_proxy'").stdout == ""
    assert srt(f"curl -s http://localhost:{site}/").returncode == 7
    monkeypatch.delenv("https_proxy")

    flag = settings(workspace, {"allowedDomains": ["localhost"], "deniedDomains": ["no.example"]})
    assert srt(flag, "echo $https_proxy $ALL_PROXY $RSYNC_PROXY $CLOUDSDK_PROXY_PORT").stdout == (
        "http://localhost:3128 socks5h://localhost:1080 localhost:1080 3128\n"
    )
    for proxy in ("$HTTP_PROXY", "$ALL_PROXY"):
        assert srt(flag, fetch(site, proxy)).stdout.endswith("served /page")
    refused = srt(flag, fetch(site, host="other.example"))
    assert refused.stdout.startswith("HTTP/1.1 403") and refused.stderr == ""
    assert "X-Proxy-Error: blocked-by-allowlist" in refused.stdout
    assert "Connection blocked by network allowlist" in refused.stdout
    assert srt(flag, fetch(site, "$ALL_PROXY", "other.example")).returncode == 97
    assert "no.example" in srt("-d", flag, fetch(site, host="no.example")).stderr.splitlines()[-1]


def test_an_outside_proxy_does_the_filtering(srt, workspace, site):
    flag = settings(workspace, {"httpProxyPort": site})
    assert srt(flag, "curl -s http://any.example/x").stdout == "served http://any.example/x"


def test_a_unix_socket_of_the_host_only_if_named(srt, home, workspace):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(home / "service"))
        server.listen()
        code = f"import socket; socket.socket(socket.AF_UNIX).connect({str(home / 'service')!r})"
        assert srt("--", sys.executable, "-c", code).returncode == 1
        flag = settings(workspace, {"allowUnixSockets": ["~/service"]})
        assert srt(flag, "--", sys.executable, "-c", code).returncode == 0


def test_rules_change_while_it_runs(workspace, site):
    reading, writing = os.pipe()
    loop = f"while read _; do {fetch(site)} -o /dev/null -w '%{{http_code}}\\n' </dev/null; done"
    command = [SRT, "-d", f"--control-fd={reading}", loop]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=workspace, pass_fds=[reading], text=True, **pipes) as run:

        def status_after(line, awaited):
            os.write(writing, line.encode() + b"\n")
            next(said for said in run.stderr if awaited in said)
            print(file=run.stdin, flush=True)
            return run.stdout.readline().strip()

        assert status_after("", "Original command") == "403"
        assert status_after('{"network": {"allowedDomains": ["localhost"]}}', "updated") == "200"
        assert status_after("{not json", "stay in force") == "200"
        assert status_after('{"network": {"allowedDomains": []}}', "updated") == "403"
    os.close(reading), os.close(writing)


def test_a_control_descriptor_that_was_not_passed(srt):
    for number in ("1", "3", "4", "77", "x"):
        done = srt("--control-fd", number, "echo ran")
        assert (done.returncode, done.stdout) == (1, "") and "--control-fd" in done.stderr


@pytest.mark.parametrize(
    ("sent", "trap", "status", "said"),
    [
        (signal.SIGTERM, "", 0, ""),
        (signal.SIGINT, "", 0, ""),
        (signal.SIGTERM, "trap 'exit 9' TERM; sleep 99 & ", 9, ""),
        (signal.SIGUSR1, "", 1, "Process killed by signal: SIGUSR1\n"),
    ],
)
def test_signals(workspace, sent, trap, status, said):
    command = [SRT, f"{trap}echo up; {'wait' if trap else 'exec sleep 99'}"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=workspace, text=True, **pipes) as run:
        assert run.stdout.readline() == "up\n"
        run.send_signal(sent)
        assert (run.wait(), run.stderr.read()) == (status, said)


def test_the_home_is_found_without_its_variable(srt, home):
    done = srt("echo ~ $HOME", env={"PATH": "/usr/bin:/bin", "REDOUBT_HOME": str(home / "state")})
    try:
        assert done.stdout.split() == [pwd.getpwuid(os.getuid()).pw_dir] * 2
    except KeyError:  # this user has no account
        assert (done.returncode, done.stdout) == (1, "") and "set HOME" in done.stderr


@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_input_that_the_command_does_not_read_is_left_for_the_next(workspace, kind):
    ours, theirs = os.pipe()[::-1] if kind == "pipe" else (s.detach() for s in socket.socketpair())

    def run(code):
        return subprocess.check_output([SRT, code], cwd=workspace, stdin=theirs)

    os.write(ours, b"one\ntwo\n")
    assert run("sleep 0.1") == b""
    assert run("head -n 1") == b"one\n"
    os.write(ours, b"three\nfour\n")
    os.close(ours)
    assert (run("true"), run("read line; echo $line"), run("cat")) == (b"", b"three\n", b"four\n")
    os.close(theirs)


def test_large_input_arrives_whole(srt):
    text = "".join(f"{n}\n" for n in range(300_000))
    assert srt("sleep 0.05; cat", input=text).stdout == text


def test_a_killed_run_raises_no_false_alarm_and_blocks_nothing(srt, workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    for cwd in (workspace, "/"):
        with subprocess.Popen([SRT, "echo up; sleep 99"], cwd=cwd, stdout=subprocess.PIPE) as run:
            run.stdout.readline()
            run.kill()
        assert srt("true", cwd=cwd).stderr == ""
    assert "WARNING" not in srt("run", "--", "true", program=PROGRAM).stderr
