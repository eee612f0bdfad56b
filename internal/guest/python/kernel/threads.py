"""Finds the threads and child processes that a fork leaves behind."""

from __future__ import annotations

import _thread
import os
import sys

from .descriptors import slurp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HARMLESS = (b"jemalloc_bg_thd",)  # it only gives memory back sooner


def tasks(pid: int) -> list[int]:
    return [int(tid) for tid in os.listdir(f"/proc/{pid}/task")]


class Census:
    """Is made before the fork. Each note on a thread starts with that word, for the guest."""

    def __init__(self) -> None:
        threading: Any = sys.modules.get("threading")
        running = threading.enumerate() if _thread._count() and threading else ()
        self.named = {t.native_id: t.name for t in running if t.ident != _thread.get_ident()}
        self.native: list[str] = []
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            self.has_children = True
        except ChildProcessError:
            self.has_children = False
        if len(tasks(os.getpid())) > 1 + len(self.named):
            from .pools import rest_openmp

            rest_openmp()

    def left_behind(self, parent: int) -> list[str]:
        """Runs in the fork, by when the libraries that expect one have ended their threads."""
        notes = [f"thread {name!r}" for name in self.named.values()]
        for tid in tasks(parent):
            name = slurp(f"/proc/{parent}/task/{tid}/comm").strip()
            if tid != parent and tid not in self.named and name and name not in HARMLESS:
                self.native.append(name.decode("utf-8", "replace").rstrip("0123456789-_."))
        for kind in sorted(set(self.native)):
            notes.append(f"threads of compiled code: {self.native.count(kind)} named {kind!r}")
        return notes

    def mourn(self) -> None:
        """Makes what relied on them start afresh, or fail."""
        if self.named or self.native or self.has_children:
            from . import pools

            pools.repair(bool(self.named) or self.has_children, self.native)
