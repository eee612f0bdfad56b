"""A matplotlib backend that shows a figure by adding it to the cell's result."""

from __future__ import annotations

import io
import weakref
from typing import Any

from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

from . import show as results

# The hash of each figure's picture, if it was shown during this cell.
pictures: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


class FigureManager(FigureManagerBase):
    def show(self) -> None:
        show_figure(self.canvas.figure)


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager


def show_figure(figure: Any) -> None:
    """Shows it, unless this cell already has, and it looks the same."""
    if figure in pictures and not figure.stale:
        return
    dpi = min(figure.dpi, results.MAX_SIDE / max(figure.get_size_inches()))
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=dpi, bbox_inches="tight")
    figure.stale = False
    data = file.getvalue()
    if pictures.get(figure) != hash(data):
        pictures[figure] = hash(data)
        results.add_image("image/png", data)


def show(*args: object, **options: object) -> None:
    """Shows the open figures and closes them. This is pyplot.show, and the end of every cell."""
    errors = []
    try:
        for manager in sorted(Gcf.get_all_fig_managers(), key=lambda manager: manager.num):
            figure = manager.canvas.figure
            try:
                if len(figure.get_children()) > 1:  # more than its background
                    show_figure(figure)
            except Exception as error:
                errors.append(error)
    finally:
        Gcf.destroy_all()
    if errors:
        raise errors[0]


def end_cell() -> None:
    try:
        show()
    finally:
        pictures.clear()
