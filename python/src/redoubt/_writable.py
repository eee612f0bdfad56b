"""The folders of this machine in which a sandbox of this process may have left something."""

from __future__ import annotations

import os
from collections.abc import Container, Iterable

# None is ever forgotten: what a sandbox wrote outlasts it.
_folders: set[str] = set()


def remember(folders: Iterable[str]) -> None:
    _folders.update(folders)


def within(path: str, folders: Container[str] = _folders) -> bool:
    """Says whether a clean, absolute path is one of the folders, or lies below one."""
    while path not in folders:
        path, below = os.path.dirname(path), path
        if path == below:
            return False
    return True
