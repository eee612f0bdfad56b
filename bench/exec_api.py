"""Times a new session of `redoubt serve --exec-api`, against a new Python."""

from __future__ import annotations

import http.client
import itertools
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from measuring import REPOSITORY, heading, main, race, row, timed

CODE = "import pandas as pd\ndf = pd.DataFrame({'a': [1, 2, 3]})\nprint(df.a.sum())"
POOL = 2


def report(rounds: int) -> None:
    venv = [sys.executable, "-m", "venv", "--without-pip", "--system-site-packages"]
    subprocess.run([*venv, ".sandbox/venv"], check=True)
    log = Path("log")
    serve = ["serve", "--exec-api", "--listen", "127.0.0.1:0", "--pool", str(POOL)]
    with log.open("w") as stderr:
        server = subprocess.Popen([str(REPOSITORY / "bin/redoubt"), *serve], stderr=stderr)
    try:
        while not (found := re.search(r'"url":"http://([\d.:]+)"', log.read_text())):
            if server.poll() is not None:
                raise SystemExit(f"bench: {log.read_text()}")
            time.sleep(0.05)
        figures = compare(found[1], rounds)
    finally:
        server.terminate()
        server.wait()
    heading("The execution server")
    row("A new session's first `/execute`, with pandas", "`python -c`", figures, 1 / 10)


def compare(address: str, rounds: int) -> tuple[float, float]:
    ids = itertools.count()

    def ask(path: str, **body: str) -> Any:
        connection = http.client.HTTPConnection(address)
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, path, data, {"Content-Type": "application/json"})
        return json.load(connection.getresponse())

    def settled() -> None:
        """Keeps the refilling of the pool out of both sides' time."""
        while ask("/health")["warm_sandboxes"] < POOL:
            time.sleep(0.05)

    session = timed(lambda: ask("/execute", code=CODE, session_id=f"s{next(ids)}")["output"], "6\n")
    python = timed(
        lambda: subprocess.check_output([".sandbox/venv/bin/python", "-c", CODE]), b"6\n"
    )

    def ours() -> float:
        settled()
        return session()

    def peer() -> float:
        settled()
        return python()

    return race(ours, peer, min(rounds, 7))


if __name__ == "__main__":
    main(report)
