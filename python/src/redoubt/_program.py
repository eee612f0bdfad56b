"""Finds the redoubt program that belongs to this package."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ._errors import NoCommandError

VARIABLE = "REDOUBT_BINARY"


def find() -> str:
    """Returns the program's path. The environment need not be activated."""
    if chosen := os.environ.get(VARIABLE):
        if not _runnable(chosen):
            raise NoCommandError(
                f"{VARIABLE} is {chosen!r}, which is not a program", "correct it, or unset it"
            )
        return os.path.abspath(chosen)
    for folder in _folders():
        if _runnable(path := os.path.join(folder, "redoubt")):
            return os.path.normpath(path)
    raise NoCommandError(
        "cannot find the redoubt program",
        f"install this package with pip, run `make build` in a clone, or set {VARIABLE}",
    )


def _runnable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _folders() -> Iterator[str]:
    # Each layout is recognised first: a bin folder that just happens to lie above may be anyone's.
    site = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    if os.path.basename(site) in ("site-packages", "dist-packages"):
        yield os.path.join(site, "../../../bin")
    elif site.endswith("/python/src"):
        yield os.path.join(site, "../../bin")
    yield os.path.join(site, "bin")  # pip install --target

    import sysconfig

    yield sysconfig.get_path("scripts")
    yield from filter(os.path.isabs, os.get_exec_path())
