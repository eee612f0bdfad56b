"""Searching, and symbols."""

import argparse
import ast
import asyncio
import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest

import redoubt


def plant(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def places(found):
    return [(match.file, match.line) for match in found.matches]


def files_of(found):
    return [match.file for match in found.matches]


def random_tree(rng):
    words = ["alpha", "Beta", "GAMMA", "größe", "ЖУК", "x1", "a.b", "(", "\t", "foo_bar", "42"]
    names = ["a", "b", "a.b", "a-b", "src", "build", ".hid", "é"]
    rules = ["build/", "*.log", "!a.log", "/a", "b/*.py", "**/src/*.txt", "!b", ".hid", "a*.py"]
    files = {".git/info/exclude": rng.choice(rules)}
    for _ in range(250):
        folder = "".join(rng.choice(names) + "/" for _ in range(rng.randrange(4)))
        lines = [" ".join(rng.choices(words, k=rng.randrange(5))) for _ in range(rng.randrange(9))]
        text = rng.choice(["\n", "\r\n"]).join([*lines, "end"]) + rng.choice(["", "\n"])
        encoded = rng.choice([text.encode()] * 6 + [text.encode("utf-16"), text.encode() + b"\0"])
        files[folder + rng.choice(names) + rng.choice([".py", ".txt", ".log"])] = encoded
        if rng.random() < 0.1:
            kind = rng.choice([".gitignore", ".gitignore", ".ignore"])
            files[folder + kind] = "\n".join(rng.sample(rules, 2))
    return files


def ripgrep(folder, query, *flags):
    if not shutil.which("rg"):
        pytest.skip("ripgrep is not installed")
    usual = ["--json", "--crlf", "--hidden", "--sort=path", "--glob=!.git", "--no-ignore-parent"]
    printed = subprocess.run(
        ["rg", *usual, *flags, "-e", query, "./"], cwd=folder, capture_output=True
    )
    assert printed.returncode in (0, 1), printed.stderr
    events = [json.loads(line) for line in printed.stdout.splitlines()]
    return [
        (
            e["data"]["path"]["text"][2:],
            e["data"]["line_number"],
            e["data"]["lines"]["text"].strip(),
        )
        for e in events
        if e["type"] == "match"
    ]


@pytest.mark.parametrize("seed", [1, 2])
def test_a_search_finds_what_ripgrep_does(make_sandbox, workspace, seed):
    plant(workspace, random_tree(random.Random(seed)))
    sandbox = make_sandbox()
    for query, options, flags in [
        ("beta", {}, ["-Fi"]),
        ("GRÖßE жук", {"all": True}, ["-Fi", "--no-ignore"]),
        ("a.b (", {"case_sensitive": True, "all": True}, ["-F", "--no-ignore"]),
        (r"^(alpha|x\d) .*[A-Z4]\w+$", {"regex": True, "case_sensitive": True}, []),
        (r"[0-9]{2}\s+\S", {"regex": True}, ["-i"]),
        ("end", {"globs": ["!*.py", "!src"]}, ["-Fi", "--glob=!*.py", "--glob=!src"]),
    ]:
        expected = ripgrep(workspace, query, *flags)
        found = sandbox.search(query, max_results=10_000, **options)
        assert [(m.file, m.line, m.content) for m in found.matches] == expected, query
        assert expected
        assert not found.truncated
        for limit in (1, len(expected) // 2 + 1, len(expected)):
            first = sandbox.search(query, max_results=limit, **options)
            assert first.matches == found.matches[:limit]
            assert first.truncated == (limit < len(expected))


def test_a_search_reaches_only_what_a_command_can(make_sandbox, workspace, home):
    secret = "needle"
    plant(workspace, {"open": secret, ".env": secret, "private/a": secret, "locked/a": secret})
    plant(home, {"outside/a": secret})
    (workspace / "link").symlink_to("open")
    (workspace / "loop").symlink_to(".")
    sandbox = make_sandbox(hide="private", env={"MARK": secret})
    assert sandbox.run("mkfifo pipe && chmod 0 locked").ok
    found = sandbox.search(secret)
    assert files_of(found) == ["open"]
    assert [(k.path, k.why) for k in found.skipped] == [
        (".env", "the policy hides it"),
        ("locked", "permission denied"),
        ("private", "the policy hides it"),
    ]
    assert not sandbox.run("false").denials
    assert files_of(sandbox.search(secret, "link")) == ["open"]
    assert not sandbox.search(".", "/proc", regex=True).matches
    for path in (".env", "private", home / "outside", "/proc/1/environ"):
        with pytest.raises(redoubt.DeniedError):
            sandbox.search(secret, path)
    with pytest.raises(redoubt.InvalidError, match="outside workspace"):
        sandbox.call("repo.search", query=secret, path="..", workspace_only=True)
    assert files_of(make_sandbox(unhide=".env").search(secret, globs=".e*")) == [".env"]


def test_ignore_files_hold_below_a_path_and_stop_at_a_repository(make_sandbox, workspace):
    names = "a.log src/a.log src/a.py src/b.py lib/a.log lib/b.py build/a.py tree/a.py tree/b.py"
    plant(workspace, dict.fromkeys(names.split(), "\ufeffneedle\r\n"))
    rules = {
        ".gitignore": "\ufeff*.log\r\nbuild/\r\n/src/b.py\r\n",
        "lib/.git/info/exclude": "b.py",
        "lib/.git/worktrees/t/commondir": "../..\n",
        "tree/.git": "gitdir: ../lib/.git/worktrees/t\n",
    }
    plant(workspace, rules)
    sandbox = make_sandbox()

    def search(*path, **options):
        return files_of(sandbox.search("^needle$", *path, regex=True, **options))

    assert search() == ["lib/a.log", "src/a.py", "tree/a.py"]
    assert search("src") == ["src/a.py"]
    assert search("build") == ["build/a.py"]
    assert search("a.log") == ["a.log"]
    assert search(all=True, globs=["src/*.{log,txt}", "b.*", "!tree/"]) == [
        "lib/b.py",
        "src/a.log",
        "src/b.py",
    ]


def test_context_and_bad_options(sandbox, workspace):
    plant(workspace, {"a": "one\n  two\n\tthree  \nfour"})
    (match,) = sandbox.search("THREE", context=2).matches
    assert (match.before, match.indent, match.content) == (["one", "  two"], "\t", "three")
    assert match.after == ["four"]
    for options in ({"context": 11}, {"max_results": -1}, {"globs": "["}, {"regex": True}):
        with pytest.raises(redoubt.InvalidError):
            sandbox.search("(", **options)


def test_a_search_can_be_cancelled_and_holds_up_no_checkpoint():
    async def story():
        async with redoubt.AsyncSandbox() as sb:
            # Each of these bytes is a new state of the automaton, in each of the links.
            await sb.files.write("/tmp/0", "".join(random.Random(1).choices("ab", k=1 << 19)))
            await sb.python().run(
                "import os\nfor i in range(1, 5000): os.link('/tmp/0', f'/tmp/{i}')"
            )
            search = asyncio.ensure_future(sb.search("a[ab]{40}[cd]", "/tmp", regex=True))
            await sb.checkpoint()
            assert not search.done()
            search.cancel()
            with pytest.raises(asyncio.CancelledError):
                await search
            assert places(await sb.search("a", "/tmp/7")) == [("/tmp/7", 1)]

    asyncio.run(story())


def test_python_symbols_are_where_python_says_they_are(sandbox, workspace):
    def declared(node, parent):
        for child in ast.iter_child_nodes(node):
            if isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                start = min(each.lineno for each in [child, *child.decorator_list])
                yield (parent, child.name, start, child.end_lineno)
                yield from declared(child, f"{parent}.{child.name}".lstrip("."))
            else:
                yield from declared(child, parent)

    for module in (argparse, ast, asyncio.tasks, subprocess, random):
        source = Path(module.__file__).read_bytes()
        plant(workspace, {"a.py": source})
        found = [(s.parent, s.name, s.start_line, s.end_line) for s in sandbox.symbols("a.py")]
        assert found == list(declared(ast.parse(source), "")), module
    assert {s.kind for s in sandbox.symbols("a.py", kinds="class")} == {"class"}
    plant(workspace, {"a.txt": "def f(): pass"})
    assert sandbox.call("code.symbols", path="a.txt")["language"] == "unknown"
    with pytest.raises(redoubt.InvalidError, match="kinds are"):
        sandbox.symbols("a.py", kinds="def")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_patch_keeps_the_files_form(sandbox, workspace, encoding):
    source = "class Größe:\r\n\tdef f(self):\r\n\t\treturn {}\r\n\r\n\tx = 1\r\n"
    plant(workspace, {"a.py": source.format(1).encode(encoding)})
    (workspace / "a.py").chmod(0o751)
    assert sandbox.read_symbol("a.py", "f") == "\tdef f(self):\r\n\t\treturn 1"
    patched = sandbox.patch_symbol("a.py", "f", "def f(self):\n    return 2\n", tests=None)
    assert (patched.symbol, patched.passed) == ("Größe.f", True)
    assert "+\t\treturn 2" in patched.diff
    assert (workspace / "a.py").read_bytes() == source.format(2).encode(encoding)
    assert (workspace / "a.py").stat().st_mode & 0o777 == 0o751
    sandbox.restore(sandbox.checkpoints(auto=True)[0])
    assert (workspace / "a.py").read_bytes() == source.format(1).encode(encoding)


def test_a_patch_that_fails_its_tests_is_taken_back(make_sandbox, workspace):
    source, test = "def f():\n    return 1\n", "from a import f\ndef test_f(): assert f() > 0"
    plant(workspace, {"a.py": source, "test_a.py": test, "kept.py": source})
    sandbox = make_sandbox(protect="kept.py")
    failed = sandbox.call("repo.patch_symbol", path="a.py", symbol="f", body="def f(): return 0")
    assert (failed["passed"], failed["rolled_back"], failed["bytes_written"]) == (False, True, 0)
    assert failed["check"]["tests"]["failures"] == 1
    assert (workspace / "a.py").read_text() == source
    assert sandbox.patch_symbol("a.py", "f", "def f(): return 2", tests="grep 2 a.py").passed
    assert (workspace / "a.py").read_text() == "def f(): return 2\n"
    assert sandbox.call("repo.run_tests")["passes"] == 1
    with pytest.raises(redoubt.InvalidError, match="no symbol"):
        sandbox.patch_symbol("a.py", "g", "def g(): pass", tests="true")
    with pytest.raises(redoubt.DeniedError, match="protect"):
        sandbox.patch_symbol("kept.py", "f", "def f(): pass", tests="true")
