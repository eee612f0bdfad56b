"""Keeps what a sandbox wrote out of the imports that the SDK causes.

Under `python agent.py` the workspace is often first on sys.path, and the SDK and the libraries
that it calls import modules as they need them. Whose import it is shows on the importing thread's
own stack, so there is no state to share, and a call that imports nothing pays nothing.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType

from ._writable import within

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_ENVIRONMENTS = {"site-packages", "dist-packages"}
# The modules that run the caller's callbacks and read its files. They import nothing late.
_CALLING_BACK = {f"{__package__}._streams"}


def _exposed(entry: str) -> bool:
    """Says whether a sandbox could write at a path, other than in the caller's environment."""
    try:
        path = os.path.abspath(entry)
        if not _ENVIRONMENTS.isdisjoint(path.split(os.sep)) or within(path, (_STANDARD_LIBRARY,)):
            return False
        # Each step counts: a link in a writable folder may be made to lead anywhere.
        while not within(os.path.realpath(path)):
            path, below = os.path.dirname(path), path
            if path == below:
                return False
    except (OSError, ValueError):
        pass
    return True


def _caused_by_sdk(frame: FrameType | None) -> bool:
    between = []
    while frame and frame.f_globals.get("__package__") != __package__:
        between.append(frame.f_globals)
        frame = frame.f_back
    if frame is None or frame.f_globals["__name__"] in _CALLING_BACK:
        return False
    if frame.f_code.co_name == "settle":  # a driver, awaiting a callback
        return False
    # The caller's code can also run on top of the SDK's: a __reduce__, or a signal's handler.
    if any(module.get("__name__") == "__main__" for module in between):
        return False
    files = {module.get("__file__") for module in between}
    return not any(isinstance(file, str) and _exposed(file) for file in files)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # A submodule is looked for only in its package, which has been judged already.
        if path is not None or not _caused_by_sdk(sys._getframe(1)):
            return None
        entries = [entry for entry in sys.path if isinstance(entry, str)]
        safe = [entry for entry in entries if not _exposed(entry)]
        if len(safe) == len(entries):
            return None
        if spec := PathFinder.find_spec(name, safe):
            return spec
        for finder in sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
                return spec  # an editable install, say
        if PathFinder.find_spec(name, entries):
            raise ModuleNotFoundError(
                f"No module named {name!r}, except in a folder that a sandbox can write", name=name
            )
        return None


def guard() -> None:
    """Puts the finder just ahead of the one that searches sys.path."""
    if _Finder not in sys.meta_path and PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
