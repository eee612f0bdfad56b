"""`python -m repl_box.server` is the command repl-box, with this interpreter and import path."""

from __future__ import annotations

import os
import sys

from ._launch import command


def main() -> None:
    argv, env = command()
    os.execve(argv[0], [*argv, *sys.argv[1:]], env)


if __name__ == "__main__":
    main()
