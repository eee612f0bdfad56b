"""What `history` returns."""

from __future__ import annotations

from ._history import Checkpoint
from ._record import Field, Record, each, file_name, integer, moment, optional, seconds, text
from ._results import Binding, Denial


class StepCheck(Record):
    """What came of a step's check."""

    outcome = Field(text)
    summary = Field(text)
    attempts = Field(integer)
    rolled_back = Field(bool)


class Step(Record):
    """One call, with all that was done on its behalf."""

    id = Field(integer)
    kind = Field(text)
    """One of "command", "cell", "file", "checkpoint", "restore", "attempt", "look" and "other"."""
    method = Field(text)
    title = Field(text)
    timestamp = Field(moment)
    duration = Field(seconds, "duration_ms")
    status = Field(text)
    """One of "ok", "failed", "running" and "lost"."""
    failure = Field(text)
    denials = Field(each(Denial))
    alarms = Field(each(text))
    check = Field(optional(StepCheck))
    files_changed = Field(optional(integer))
    """How many, or None if that is not known. `files` has the first ten."""
    files = Field(each(file_name))
    variables_changed = Field(integer)
    """How many a cell was seen to change. `variables` has the first ten."""
    variables = Field(each(Binding))
    checkpoint_id = Field(optional(text))
    """What `restore` takes to go back to just before the step, unless that has been dropped."""
    has_variables = Field(bool)
    """Whether that checkpoint has the sessions too."""


class History(Record):
    """A sandbox's last steps, oldest first."""

    steps = Field(each(Step))
    truncated = Field(bool)
    """Whether there are earlier steps."""
    checkpoints = Field(each(Checkpoint))
    """The last ten that were asked for, newest first."""
