"""The machine that a page's examples run on: a scratch home with a small project in it, and
namespaces whose only network is a loopback and whose processes all end with the page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from local_index import wheel
from manual.usage import REPOSITORY
from redoubt import _program

# Taken before any test hides them: Go and its caches.
BUILDING = dict(os.environ)

FILES = {
    ".ssh/id_ed25519": "dummy\n",
    "datasets/README": "",
    "project/.env": "API_KEY=dummy\n",
    "project/.gitignore": ".env\n__pycache__\n.pytest_cache\n",
    "project/Makefile": "test:\n\t@python3 -B -c 'from src.calc import *; assert add(2, 3) == 5'\n",
    "project/src/calc.py": "def add(a, b):\n    return a + b\n",
    "project/test_calc.py": "from src.calc import add\ndef test_add(): assert add(2, 3) == 5\n",
    "project/readings.csv": "hour,celsius\n1,14.5\n2,\n3,15.5\n",
    "project/refactor.sh": "#!/bin/sh\nsed -i 's/a + b/sum((a, b))/' src/calc.py\n",
    "project/agent": "#!/bin/sh\ncurl -s https://cdn.example.com || true\n",
    ".local/bin/claude": "#!/bin/sh\n",
}

# A new network namespace's loopback is down. The numbers are SIOCSIFFLAGS and IFF_UP.
UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"  # noqa: E501
# The shell is process 1, and stays to reap. The reader is an ordinary user, whoever runs the tests.
INIT = '"$0" -Sc "$1" && shift && unshare --map-user=1000 --map-group=1000 "$0" "$@"; exit $?'
NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


def follow(page, home):
    """Runs a page's examples, and returns how the reader's process ended."""
    for tool in ("bash", "curl", "git", "make", "unshare"):
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    env = _furnish(home)
    command = [*NAMESPACES, "sh", "-c", INIT, sys.executable, UP, "-m", "manual.reader"]
    return subprocess.run(
        [*command, page.path, _build_go(page, home.parent)],
        cwd=home / "project",
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def _furnish(home):
    for name, text in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        (home / name).chmod(0o755 if text.startswith("#!") else 0o644)
    wheels = home.parent / "wheels"
    wheels.mkdir()
    name, content = wheel("seaborn", "1.0")
    (wheels / name).write_bytes(content)

    programs, nothing = Path(_program.find()), home.parent / "nothing"
    path = [home / ".local/bin", programs.parent, Path(sys.executable).parent, "/usr/bin", "/bin"]
    imports = [REPOSITORY / name for name in ("python/src", "python/tests", "python-compat/src")]
    env = {
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "PATH": ":".join(map(str, path)),
        "PYTHONPATH": ":".join(map(str, imports)),
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
        "REDOUBT_BINARY": str(programs),
        # A network namespace does not keep the machine's Unix sockets away.
        "DOCKER_HOST": f"unix://{nothing}",
        "KUBECONFIG": str(nothing),
        "REPL_BOX_SOCKET": str(home.parent / "repl.sock"),
    }
    git = (
        "git init -q && git add -A && git -c user.name=Me -c user.email=me@example.com commit -qm A"
    )
    subprocess.run(git, shell=True, cwd=home / "project", env=env, check=True)
    return env


def _build_go(page, folder):
    """Makes each block a function's body, in a program that runs the one at the line it is told."""
    blocks = [block for block in page.blocks if block.language == "go"]
    if not blocks:
        return ""
    cases = "".join(f'case "{b.line}":\n//line {page.path}:{b.line + 1}\n{b.code}' for b in blocks)
    source = f"""
func main() {{
    if err := run(context.Background()); err != nil {{ panic(err) }}
}}
func run(ctx context.Context) error {{
    switch os.Args[1] {{\n{cases}}}
    return nil
}}"""
    known = ["context", "errors", "fmt", "os", "time", "github.com/redoubt-sandbox/redoubt"]
    used = [name for name in known if re.search(rf"\b{name.split('/')[-1]}\.[A-Z]", source)]
    (folder / "main.go").write_text(
        "package main\n" + "".join(f'import "{name}"\n' for name in used) + source
    )
    build = ["go", "build", "-ldflags=-s", "-o", folder / "example", folder / "main.go"]
    subprocess.run(build, cwd=REPOSITORY, env={**BUILDING, "CGO_ENABLED": "0"}, check=True)
    return folder / "example"
