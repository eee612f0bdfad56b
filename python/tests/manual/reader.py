"""Does what a page says, from top to bottom, as a reader would: in one shell and one interpreter.

machine.py starts this, with a Markdown file and the program that it built from its Go blocks.
"""

import contextlib
import io
import os
import select
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from manual.pages import SHELL, Page, matches

PATIENCE = 100
HOME = os.environ["HOME"]


class Shell:
    def __init__(self):
        self.process = subprocess.Popen(["bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def start(self, code, background=False):
        """Returns the file that gets its output. The status is that of the last part to fail."""
        descriptor, output = tempfile.mkstemp(dir=Path(HOME).parent)
        os.close(descriptor)
        script = f"eval {shlex.quote(code)} </dev/null >>{output} 2>&1 {'&' * background}"
        script = f"set -o pipefail; trap '_status=$?' ERR; _status=0\n{script}\necho $_status\n"
        self.process.stdin.write(script.encode())
        self.process.stdin.flush()
        return Path(output)

    def status(self):
        ended = select.select([self.process.stdout], [], [], PATIENCE)[0]
        return self.process.stdout.readline().decode().strip() if ended else "none: it still runs"


def listeners():
    return Path("/proc/net/tcp").read_text().count(" 0A ")


def agrees(shown, printed):
    return shown is None or matches(shown, printed.replace(HOME, "/home/me"))


def run_shell(shell, block):
    for code, shown in block.commands():
        before = listeners()
        output = shell.start(code, block.keeps_running)
        status = shell.status()
        deadline = time.monotonic() + PATIENCE
        while block.keeps_running and not (
            listeners() > before and agrees(shown, output.read_text())
        ):
            assert time.monotonic() < deadline, f"{code} never served:\n{output.read_text()}"
            time.sleep(0.02)
        printed = output.read_text()
        # A command may fail only where the page shows how.
        assert status == "0" or (status.isdigit() and shown), f"{code}: {status}\n{printed}"
        assert agrees(shown, printed), f"{code} printed:\n{printed}"


def main(path, go_program):
    shell, variables = Shell(), {"__name__": "__main__"}
    for block in Page.read(Path(path)).blocks:
        print(f"{path}:{block.line}", file=sys.stderr)
        printed = io.StringIO()
        if block.not_run:
            continue
        elif block.saved_as:
            file = Path(block.saved_as).expanduser()
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block.code)
        elif block.language in SHELL:
            run_shell(shell, block)
            continue
        elif block.language == "python":
            with contextlib.redirect_stdout(printed):
                exec(compile("\n" * block.line + block.code, path, "exec"), variables)
        elif block.language == "go":
            printed.write(subprocess.check_output([go_program, str(block.line)], text=True))
        assert agrees(block.output, printed.getvalue()), f"it printed:\n{printed.getvalue()}"


if __name__ == "__main__":
    main(*sys.argv[1:])
