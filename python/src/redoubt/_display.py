"""Results as a notebook shows them. All markup is written here; all of the sandbox's is escaped."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator
from html import escape

from ._history import Diff
from ._printable import printable
from ._record import Record
from ._results import CellResult, CommandResult, Image, Table

# A browser runs no script and fetches nothing for the source of an img, not even for SVG.
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
_FLAGS = ("truncated", "timed_out", "interrupted", "out_of_memory", "state_lost", "rolled_back")
# A notebook keeps what it shows in its file.
_SHOWN_PATCH = 100_000
_TINTS = {"+": "rgba(0,200,0,.15)", "-": "rgba(255,0,0,.15)", "@": "rgba(0,100,255,.1)"}


def html(result: Record) -> str:
    """Returns the markup for a result, an image, a table or a diff."""
    # Without these classes a notebook would typeset whatever lies between dollars, links included.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(_parts(result))}</div>'


def _parts(result: Record) -> Iterator[str]:
    if isinstance(result, Image):
        yield _image(result)
    elif isinstance(result, Table):
        yield _table(result)
    elif isinstance(result, Diff):
        yield from _diff(result)
    elif isinstance(result, (CellResult, CommandResult)):
        if isinstance(result, CellResult):
            yield _text(result.background)
        yield _text(result.stdout)
        yield _text(result.stderr, alert=True)
        if isinstance(result, CellResult):
            yield from _cell(result)
        elif not result.ok:
            yield _text(f"exit code {result.exit_code}", alert=True)
        for flag in _FLAGS:
            if getattr(result, flag, False):
                yield _text(f"[{flag.replace('_', ' ')}]", alert=True)
        for denial in result.denials:
            yield _text(f"{denial.target}: {denial.reason}; {denial.remedy}", alert=True)


def _cell(cell: CellResult) -> Iterator[str]:
    yield from map(_table, cell.tables)
    yield from map(_image, cell.images)
    for forms in cell.displays:
        plain = forms.get("text/plain") or forms.get("text/markdown")
        if plain and plain != cell.value and not cell.tables:
            yield _text(plain)
    # A DataFrame's repr would only repeat its table.
    if cell.value and not (cell.tables and "\n" in cell.value):
        yield _text(cell.value)
    if cell.error:
        yield _text(str(cell.error), alert=True)
    if cell.not_rolled_back:
        yield _text(f"[not rolled back: {cell.not_rolled_back}]", alert=True)


def _diff(diff: Diff) -> Iterator[str]:
    yield _text(repr(diff))
    if diff.patch:
        lines = "".join(map(_patch_line, diff.patch[:_SHOWN_PATCH].split("\n")))
        rest = "… the rest is in .patch" if len(diff.patch) > _SHOWN_PATCH else ""
        yield f"<details><summary>patch</summary><pre>{lines}{rest}</pre></details>"


def _patch_line(line: str) -> str:
    tint = _TINTS.get(line[:1])
    shown = _safe(line + "\n")
    return f'<span style="background:{tint}">{shown}</span>' if tint else shown


def _safe(value: object) -> str:
    return escape(printable(str(value)))


def _text(text: str, alert: bool = False) -> str:
    style = ' style="background:rgba(255,0,0,.1)"' if alert else ""
    return f"<pre{style}>{_safe(text)}</pre>" if text else ""


def _image(image: Image) -> str:
    if image.mime not in _PICTURES:
        return _text(repr(image))
    data = base64.b64encode(image.data).decode()
    return f'<img style="max-width:100%" alt="figure" src="data:{image.mime};base64,{data}">'


def _cells(tag: str, values: Iterable[object]) -> str:
    return "".join(f"<{tag}>{_safe(value)}</{tag}>" for value in values)


def _table(table: Table) -> str:
    labels = iter(table.index)
    rows = "".join(
        f"<tr>{_cells('th', [next(labels, '')])}{_cells('td', row)}</tr>" for row in table.rows
    )
    size = f"{table.total_rows:,} rows, {table.total_columns:,} columns"
    head = _cells("th", ["", *table.columns])
    return f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table><p>{size}</p>"
