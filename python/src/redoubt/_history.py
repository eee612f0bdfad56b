"""What checkpoints, restores and diffs return."""

from __future__ import annotations

from collections.abc import Iterator

from ._frames import unspell
from ._printable import printable
from ._record import Field, Record, each, file_name, integer, moment, optional, text
from ._reports import Package, Skipped, Variable
from ._results import _Displayed

# How many files, variables and columns a diff shows. Its fields have them all.
_SHOWN_ROWS = 50
_SHOWN_COLUMNS = 8


class Loss(Record):
    """A variable or a session that was left out, and the reason."""

    name = Field(text)
    why = Field(text)


class CapturedSession(Record):
    """What a checkpoint took of a session."""

    _always = ("captured",)

    name = Field(text)
    captured = Field(bool)
    why = Field(text)
    """Why it was not captured."""
    left_behind = Field(each(text))
    """The threads, processes and sockets that no restore brings back."""
    saved = Field(bool)
    """Whether its variables are in the store, but for the `unsaved`."""
    unsaved = Field(each(Loss))


class Checkpoint(Record):
    """The workspace's files, the sessions' memory and the installed packages, at one instant."""

    id = Field(text, "checkpoint_id")
    label = Field(text)
    timestamp = Field(moment)
    auto = Field(bool)
    """Whether Redoubt made it by itself."""
    durable = Field(bool)
    files = Field(integer)
    bytes = Field(integer)
    skipped = Field(each(Skipped))
    sessions = Field(each(CapturedSession))
    packages = Field(each(Package))


class RestoredSession(Record):
    """What a restore did to a session."""

    name = Field(text)
    source = Field(text)
    """Where its memory came from: "live" or "saved". With "none" it is as it was before the
    restore, and with "ended" it is closed."""
    why = Field(text)
    """Why it is not "live"."""
    left_behind = Field(each(text))
    missing = Field(each(Loss))
    """The variables that could not be saved, or loaded."""


class Restore(Record):
    """What a restore did, or would do."""

    _always = ("files_changed",)

    restored_to = Field(text)
    saved = Field(text)
    """The checkpoint of how things were just before. Restore it to take this restore back."""
    files_changed = Field(integer)
    files = Field(each(file_name), "restored_files")
    sessions = Field(each(RestoredSession))
    warnings = Field(each(text))


class FileChange(Record):
    """One file of a diff."""

    path = Field(file_name)
    status = Field(text)
    lines_added = Field(integer)
    lines_removed = Field(integer)
    note = Field(text)


class VariableChange(Record):
    """One variable of a diff."""

    session = Field(text)
    name = Field(text)
    status = Field(text)
    """One of "added", "removed", "changed" or, if its contents cannot be compared, "unknown"."""
    before = Field(optional(Variable))
    after = Field(optional(Variable))


class Diff(_Displayed):
    """What differs between two states. It is false if nothing is known to."""

    files = Field(each(FileChange))
    variables = Field(each(VariableChange))
    uncompared = Field(each(Loss))
    """The sessions of whose variables nothing can be said."""
    patch = Field(text, "diff")
    patch_bytes = Field(unspell, "diff")
    truncated = Field(bool)
    """Whether `files` stops short. The patch never does."""

    def __bool__(self) -> bool:
        return bool(self._raw.get("has_changes"))

    def __repr__(self) -> str:
        files = [(f.status, f.path, _lines(f)) for f in self.files[:_SHOWN_ROWS]]
        variables = [(v.status, _name(v), _change(v)) for v in self.variables[:_SHOWN_ROWS]]
        lines = [
            *_section("files", files, integer(self._raw.get("changed_files"))),
            *_section("variables", variables, len(self.variables)),
            *(f"session {s.name} is not compared: {s.why}" for s in self.uncompared),
        ]
        return "\n".join(map(_one_line, lines)) or "no changes"


def _one_line(line: str) -> str:
    return printable(line.replace("\n", "\\n")).rstrip()


def _section(title: str, rows: list[tuple[str, str, str]], total: int) -> Iterator[str]:
    if rows:
        yield f"{title}:"
        width = min(max(len(name) for _, name, _ in rows), 40)
        yield from (f"  {status:<8}  {name:<{width}}  {detail}" for status, name, detail in rows)
        if total > len(rows):
            yield f"  and {total - len(rows):,} more"


def _lines(file: FileChange) -> str:
    counts = (f"+{file.lines_added}", f"-{file.lines_removed}")
    return " ".join([*(count for count in counts if count[1:] != "0"), file.note]).strip()


def _name(change: VariableChange) -> str:
    return change.name if change.session == "default" else f"{change.session}: {change.name}"


def _brief(variable: Variable) -> str:
    return variable.value or f"{variable.type} {variable.shape or ''}".rstrip()


def _change(change: VariableChange) -> str:
    ends = [variable for variable in (change.before, change.after) if variable]
    shown = " -> ".join(dict.fromkeys(map(_brief, ends)))
    if len(ends) == 2:
        old, new = ends[0].columns, ends[1].columns
        columns = [f"-{c}" for c in old if c not in new] + [f"+{c}" for c in new if c not in old]
    else:
        columns = [column for variable in ends for column in variable.columns]
    if len(columns) > _SHOWN_COLUMNS:
        columns[_SHOWN_COLUMNS:] = ["…"]
    return f"{shown}, columns {', '.join(columns)}" if columns else shown
