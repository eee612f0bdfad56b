"""The bubbleproc module and command."""

import asyncio
import concurrent.futures
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from test_srt import SRT, site  # noqa: F401

MODULE = Path(__file__).resolve().parents[2] / "python-compat/src/bubbleproc.py"
COMMAND = str(Path(SRT).with_name("bubbleproc"))
sys.path.insert(0, str(MODULE.parent))

import bubbleproc  # noqa: E402
from bubbleproc import Sandbox, SandboxError, check_output, run  # noqa: E402

SECRETS = """.ssh .gnupg .pki .aws .azure .gcloud .config/gcloud .kube .docker .helm .npmrc .yarnrc
.pypirc .netrc .gem/credentials .cargo/credentials .cargo/credentials.toml .composer/auth.json
.password-store .local/share/keyrings .config/op .config/keybase .config/gh .config/hub
.config/netlify .config/heroku .config/doctl .mozilla .config/google-chrome .config/chromium
.config/BraveSoftware .config/vivaldi .secrets .credentials .private .bash_history .zsh_history
.python_history .psql_history .mysql_history .node_repl_history""".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def unpatched():
    yield
    bubbleproc.unpatch_subprocess()


def plant(folder, **files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def test_results(workspace, capfd):
    done = run("echo out; echo err >&2; exit 3", capture_output=True)
    assert (done.args, done.returncode) == ("echo out; echo err >&2; exit 3", 3)
    assert (done.stdout, done.stderr) == ("out\n", "err\n")
    assert run("echo through", unknown_to_us=None).stdout is None
    assert capfd.readouterr() == ("through\n", "")
    assert check_output("cat", input="text") == "text"
    assert check_output("cat", input=b"\xff", text=False) == b"\xff"
    assert check_output("wc -c", input=b"\xff\xfe") == "2\n"
    for failing in (lambda: run("exit 2", check=True), lambda: check_output("exit 2")):
        with pytest.raises(subprocess.CalledProcessError) as caught:
            failing()
        assert (caught.value.returncode, caught.value.cmd) == (2, "exit 2")


def test_only_what_is_named_is_there(home, workspace):
    plant(home, **{"data/a": "read", "other/b": "unseen", "project/.env": "KEY=1"})
    sandbox = Sandbox(ro=["~/data", "~/missing"], rw=[workspace])
    assert sandbox.check_output("cat ~/data/a .env; echo; ls -A ~; hostname; pwd").split() == [
        *("readKEY=1", ".cache", ".config", ".local", "data", "project", "sandbox", str(workspace))
    ]
    assert sandbox.run("touch made ~/disposable /tmp/x /run/x /var/tmp/x").returncode == 0
    assert (workspace / "made").exists() and not (home / "disposable").exists()
    for refused in ("touch ~/data/a", "touch /usr/x", "ls /etc/apt", "ls /opt", "ls ~/disposable"):
        assert sandbox.run(refused, capture_output=True).returncode != 0, refused
    assert "CapEff:\t0000000000000000" in sandbox.check_output("cat /proc/self/status")


def test_where_it_starts(home, workspace, monkeypatch):
    plant(home, **{"data/a": "", "project/sub/b": ""})
    monkeypatch.chdir(home)
    for options, start in [
        ({}, "/tmp"),
        ({"ro": ["data/a"]}, home / "data"),
        ({"ro": ["data"], "rw": ["missing", "project"]}, workspace),
        ({"rw": "project", "cwd": "~/project/sub"}, workspace / "sub"),
    ]:
        assert check_output("pwd", **options) == f"{start}\n"
    assert Sandbox(rw=[home], cwd=home).check_output("pwd", cwd="data") == f"{home}/data\n"
    with pytest.raises(SandboxError, match="does not see"):
        run("true", cwd="/etc/apt")


@pytest.mark.parametrize("grant", [{"share_home": True}, {"ro": ["~"]}, {"rw": ["~"]}])
def test_secrets_are_masked(home, grant):
    assert len(SECRETS) == 41
    plant(home, **{"notes": "plain", ".ssh/key": "dummy"}, **dict.fromkeys(SECRETS[1:], "dummy"))
    script = (
        f"cd; cat notes; ls -A .ssh; for f in {' '.join(SECRETS[1:])}; do cat $f && echo $f; done"
    )
    assert run(script, capture_output=True, **grant).stdout == "plain"
    named = {**grant, "ro": [*grant.get("ro", []), "~/.netrc"], "allow_secrets": [".ssh"]}
    assert Sandbox(**named).check_output("cat ~/.ssh/key ~/.netrc") == "dummydummy"


@pytest.mark.parametrize("path", ["/", "/etc", "/usr/local/bin", "/var", "/root/x", "~/link"])
def test_the_system_cannot_be_made_writable(home, path):
    (home / "link").symlink_to("/etc")
    with pytest.raises(
        SandboxError, match=r"Write access to '.*' is forbidden \(system path\)"
    ) as e:
        Sandbox(rw=[path])
    done = subprocess.run([COMMAND, "--rw", path, "--", "true"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith(f"bubbleproc error: {e.value}\n")


def test_hooks_are_protected_unless_named(workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    assert run("git config a.b c", rw=[workspace], capture_output=True).returncode != 0
    assert run("git config a.b c", rw=[workspace], unprotect=[".git/config"]).returncode == 0


def test_the_environment(home, monkeypatch):
    sandbox = Sandbox(env={"SET": "a=b c", "LANG": "C"}, env_passthrough=["PASSED", "UNSET"])
    for name in ("PASSED", "LEAKED"):
        monkeypatch.setenv(name, name.lower())
    monkeypatch.setenv("TMPDIR", "/var/cache/elsewhere")
    echo = "echo $SET/$LANG/$PASSED/$LEAKED/$HOME/$MORE; mktemp >/dev/null"
    assert sandbox.check_output(echo) == f"a=b c/C/passed//{home}/\n"
    assert sandbox.check_output(echo, env={**os.environ, "MORE": "1"}).endswith(f"//{home}/1\n")
    assert check_output("echo $HOME", env={"HOME": "/tmp/x"}) == "/tmp/x\n"
    with sandbox.Popen("cat", stdin=subprocess.PIPE) as process:
        assert b"a=b c" not in Path(f"/proc/{process.pid}/cmdline").read_bytes()


def test_the_network(site):  # noqa: F811
    fetch = f"curl -s http://127.0.0.1:{site}/x"
    assert run(fetch).returncode == 7
    assert check_output(fetch, network=True) == "served /x"


def alive(marker):
    def has_it(path):
        try:
            return path.read_bytes() == f"sleep\0{marker}\0".encode()
        except OSError:
            return False

    return any(map(has_it, Path("/proc").glob("[0-9]*/cmdline")))


def test_a_timeout_ends_the_whole_tree(eventually):
    marker = f"98.{os.getpid()}"
    with pytest.raises(subprocess.TimeoutExpired):
        Sandbox(timeout=0.5).run(f"setsid sleep {marker} & sleep {marker}", capture_output=True)
    eventually(lambda: not alive(marker))
    assert Sandbox(timeout=0.001).run("sleep 0.05", timeout=60).returncode == 0


def test_it_dies_with_its_parent_and_not_with_a_thread(start_script, eventually):
    marker = f"97.{os.getpid()}"
    parent = start_script(f"""
import sys, threading
sys.path.insert(0, {str(MODULE.parent)!r})
import bubbleproc
thread = threading.Thread(target=bubbleproc.Sandbox().Popen, args=["sleep 0.2; sleep {marker}"])
thread.start()
thread.join()
sys.stdin.read()
""")
    eventually(lambda: alive(marker))
    parent.kill()
    eventually(lambda: not alive(marker))


def test_popen_is_live():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Sandbox().Popen("trap 'exit 7' TERM; while read x; do echo got $x; done", **pipes) as p:
        assert isinstance(p, subprocess.Popen) and p.pid > 0
        for word in ("one", "two"):
            print(word, file=p.stdin, flush=True)
            assert p.stdout.readline() == f"got {word}\n"
        assert p.poll() is None
        p.send_signal(signal.SIGTERM)
        assert p.wait() == 7


def test_calls_run_side_by_side(workspace):
    def meet(n):
        return run(f"touch {n}; until [ $(ls | wc -l) = 4 ]; do sleep 0.02; done", rw=[workspace])

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert [done.returncode for done in pool.map(meet, range(4))] == [0] * 4


def test_without_the_program(monkeypatch):
    assert bubbleproc.is_available()
    monkeypatch.setenv("REDOUBT_BINARY", "/nonexistent")
    assert not bubbleproc.is_available()
    for call in (lambda: run("true"), bubbleproc.patch_subprocess):
        with pytest.raises(SandboxError, match="cannot find the redoubt program"):
            call()


def test_patching(home, workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    names = ["run", "call", "check_call", "check_output", "Popen", "getoutput", "getstatusoutput"]
    originals = [getattr(subprocess, name) for name in names]
    bubbleproc.unpatch_subprocess()
    bubbleproc.patch_subprocess(rw=["~/project"])
    bubbleproc.patch_subprocess(rw=["~"])
    assert bubbleproc.is_patched()
    assert not any(getattr(subprocess, name) in originals for name in names)

    inside = "echo $REDOUBT_SANDBOX $OPENAI_API_KEY"
    assert subprocess.run(inside, shell=True, capture_output=True).stdout == b"1 dummy\n"
    assert subprocess.getstatusoutput(f"{inside}; exit 3") == (3, "1 dummy")
    assert subprocess.check_output(["echo", "a;b"], shell=True, text=True) == "a;b\n"
    assert subprocess.check_output("pwd", shell=True, cwd=home) == f"{home}\n".encode()
    assert subprocess.call("touch ~/x", shell=True, stderr=subprocess.DEVNULL) == 1
    assert subprocess.check_call("touch x", shell=True) == 0 and (workspace / "x").exists()
    assert subprocess.check_output(["sh", "-c", inside]) == b"dummy\n"
    assert subprocess.check_output(inside, shell=True, env={"BUBBLEPROC_DISABLE": "1"}) == b"\n"

    async def by_asyncio():
        process = await asyncio.create_subprocess_shell(inside, stdout=subprocess.PIPE)
        return (await process.communicate())[0]

    assert asyncio.run(by_asyncio()) == b"1 dummy\n"
    bubbleproc.unpatch_subprocess()
    assert [getattr(subprocess, name) for name in names] == originals
    assert not bubbleproc.is_patched()

    bubbleproc.patch_subprocess(everything=True, env_passthrough=["OTHER"])
    assert subprocess.check_output(["sh", "-c", inside]) == b"1\n"
    assert subprocess.check_output("hostname") == b"sandbox\n"


def test_the_published_examples(home, monkeypatch, capfd):
    tool = '#!/bin/sh\necho "${0##*/} $* $ANTHROPIC_API_KEY" >> log\n'
    plant(home / "myproject", **{f"bin/{name}": tool for name in ("python", "npm", "aider")})
    plant(home, **{"code/x": "", "project/README.md": "TODO\n", "allowed-directory/y": ""})
    monkeypatch.setenv("PATH", f"{home}/myproject/bin:/usr/bin:/bin")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")

    run("python script.py", rw=["~/myproject"])
    run("npm install", rw=["~/myproject"], network=True)
    assert run("ls -la", ro=["~/code"]).returncode == 0 and " x\n" in capfd.readouterr().out
    assert (
        run("grep -r TODO .", ro=["~/project"], capture_output=True).stdout == "./README.md:TODO\n"
    )
    assert check_output("cat README.md", ro=["~/project"]) == "TODO\n"
    plant(home, **{"q[/note": "no glob"})
    assert check_output("cat note", rw=["~/q["]) == "no glob"
    sb = Sandbox(rw=["~/myproject"], network=True, env_passthrough=["ANTHROPIC_API_KEY"])
    sb.run("npm test")
    bubbleproc.create_aider_sandbox("~/myproject").run("aider --message 'add docstrings'")
    assert (home / "myproject/log").read_text().splitlines() == [
        *(
            "python script.py ",
            "npm install ",
            "npm test dummy",
            "aider --message add docstrings dummy",
        )
    ]
    sb = Sandbox(rw=["~/allowed-directory"], network=False)
    assert sb.run("ls", capture_output=True, check=True).stdout == "y\n"
    bubbleproc.patch_subprocess(rw=["~/project"], network=True)
    assert subprocess.run(f"rm -rf {home}/code", shell=True).returncode != 0
    assert (home / "code/x").exists()


def test_aider_may_be_given_keys(home, workspace):
    plant(home, **{".gnupg/key": "g", ".ssh/key": "s"})
    read = "cat ~/.gnupg/key ~/.ssh/key 2>/dev/null || true"
    for flags, seen in (({}, ""), ({"allow_gpg": True}, "g"), ({"allow_ssh": True}, "s")):
        assert bubbleproc.create_aider_sandbox(workspace, **flags).check_output(read) == seen


def test_the_command(home, workspace, monkeypatch):
    def command(*args):
        done = subprocess.run([COMMAND, *args], capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    monkeypatch.setenv("PASSED", "p")
    assert command("--", "echo", "a;", "$HOME") == (0, "a; $HOME\n", "")
    flags = [
        "--env",
        "A=b",
        "--env-passthrough",
        "PASSED",
        "--ro",
        "~",
        "--cwd",
        workspace,
        "--gpu",
    ]
    assert command(*flags, "--", "echo $A$PASSED $PWD $PATH; exit 4")[:2] == (
        *(4, f"bp {workspace} /usr/local/bin:/usr/bin:/bin\n"),
    )
    assert command("--timeout", "0.1", "--", "sleep", "99")[0] == 124
    assert command("--version")[1].startswith("bubbleproc 1.0.4")
    for usage in ([], ["--unknown", "true"], ["--env", "A", "true"], ["--timeout=nan", "true"]):
        assert command(*usage)[0] == 2
    monkeypatch.setenv("BUBBLEPROC_DEBUG", "1")
    assert "running" in command("true")[2]


@pytest.mark.once
def test_the_one_file_alone_on_python_3_8(home, workspace, monkeypatch, site):  # noqa: F811
    python = Path(sys.prefix).parent / "py38/bin/python"
    if not python.exists():
        pytest.skip("Python 3.8 needs micromamba")
    shutil.copy(MODULE, workspace)
    plant(home, **{".gitconfig": "settings"})
    monkeypatch.setenv("PATH", f"{Path(SRT).parent}:/usr/bin:/bin")

    def said(*args):
        done = subprocess.run([python, "-B", *args], cwd=workspace, capture_output=True, text=True)
        return done.stdout + done.stderr

    assert said("bubbleproc.py", "--rw", "~/project", "--", "ls") == "bubbleproc.py\n"
    assert said("bubbleproc.py", "--network", "--", "curl", "-s", f"localhost:{site}") == "served /"
    assert said("bubbleproc.py", "--share-home", "--", "cat", home / ".gitconfig") == "settings"
    assert said("bubbleproc.py", "--rw", "/etc", "--", "true").startswith("Sandbox error: ")
    use = "import bubbleproc as b; b.patch_subprocess(); b.subprocess.run('hostname', shell=1)"
    assert said("-c", use + "; print(b.check_output('cat', input='in'))") == "sandbox\nin\n"
