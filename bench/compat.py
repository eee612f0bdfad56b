"""Times the faces of the tools that Redoubt replaces, against those tools."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from pathlib import Path

from measuring import REPOSITORY, Measure, heading, main, race, row, timed

sys.path.insert(0, str(REPOSITORY / "python-compat/src"))

# Ample for the kernel to take the last sample's namespaces apart.
TEARDOWN = 0.06


def apart(measure: Measure) -> Measure:
    def after_a_pause() -> float:
        time.sleep(TEARDOWN)
        return measure()

    return after_a_pause


def running(*command: str | Path) -> Measure:
    return apart(timed(lambda: subprocess.run(command, stdin=subprocess.DEVNULL).returncode, 0))


def srt(rounds: int) -> tuple[float, float]:
    real = Path(sys.prefix).parent / "srt-0.0.78/node_modules/.bin/srt"
    return race(running(REPOSITORY / "bin/srt", "true"), running(real, "true"), rounds)


def bubblewrap() -> list[str]:
    """Returns the command that makes bubbleproc's default sandbox."""
    home = os.environ["HOME"]
    etc = "resolv.conf hosts localtime ssl pki ca-certificates alternatives passwd group"
    etc += " nsswitch.conf ld.so.cache ld.so.conf ld.so.conf.d terminfo"
    command = ["bwrap", "--unshare-all", "--hostname", "sandbox", "--die-with-parent"]
    command += ["--cap-drop", "ALL", "--new-session", "--proc", "/proc", "--dev", "/dev"]
    for path in ("usr", "bin", "sbin", "lib", "lib64", "lib32", *(f"etc/{n}" for n in etc.split())):
        command += ["--ro-bind-try", f"/{path}", f"/{path}"]
    for path in ("/tmp", "/var/tmp", "/run", home):
        command += ["--tmpfs", path]
    for path in (".cache", ".config", ".local/share"):
        command += ["--dir", f"{home}/{path}"]
    return [*command, "--chdir", "/tmp", "--"]


def bubbleproc_run(rounds: int) -> tuple[float, float]:
    import bubbleproc

    ours = apart(timed(lambda: bubbleproc.run("true", stdin=subprocess.DEVNULL).returncode, 0))
    return race(ours, running(*bubblewrap(), "sh", "-c", "true"), 4 * rounds)


def report(rounds: int) -> None:
    heading("The replaced tools")
    row("`srt true`", "srt 0.0.78", srt(rounds), 1 / 30)
    row('`bubbleproc.run("true")`', "bubblewrap, by `subprocess`", bubbleproc_run(rounds), 2)


if __name__ == "__main__":
    main(report)
