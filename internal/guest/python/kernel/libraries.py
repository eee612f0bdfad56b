"""Fits libraries to a session, just after the user imports them."""

from __future__ import annotations

from typing import Any

from . import core

FILE_BACKENDS = ("pdf", "pgf", "ps", "svg", "cairo")


def adapt(module: Any) -> None:
    if module.__name__ == "multiprocessing.context":
        # Only a forked worker knows the functions that cells defined. This changes the default,
        # which since 3.14 is forkserver, and leaves set_start_method free to be called.
        module._default_context._default_context = module._concrete_contexts["fork"]
    elif module.__name__ == "matplotlib.pyplot":
        # Not by MPLBACKEND, which would reach child processes, where the backend does not exist.
        chosen = str(dict.__getitem__(module.rcParams, "backend")).lower()
        if chosen not in FILE_BACKENDS and not chosen.startswith("module://"):
            module.switch_backend("module://_redoubt.figures")
    elif module.__name__ == "PIL.ImageShow":
        module.register(Viewer(), 0)


class Viewer:
    """Makes Image.show add to the cell's result."""

    def show(self, image: object, **options: object) -> int:
        core.display(image)
        return 1
