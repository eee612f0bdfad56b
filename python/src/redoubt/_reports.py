"""What the calls that list, describe or change something return."""

from __future__ import annotations

from ._frames import unspell
from ._record import Field, Record, each, file_name, integer, moment, optional, text


class JobInfo(Record):
    """A background job, as it was when listed."""

    id = Field(integer, "job")
    command = Field(text)
    started = Field(moment)
    running = Field(bool)
    _exit_code = Field(integer, "exit_code")

    _quiet = ("_exit_code",)
    _always = ("running",)

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        return None if self.running else self._exit_code


class JobOutput(Record):
    """What a job has written since it was last read."""

    _quiet = ("stdout_bytes", "stderr_bytes")
    _always = ("running",)

    stdout = Field(text, "stdout_text")
    stderr = Field(text, "stderr_text")
    stdout_bytes = Field(unspell, "stdout")
    stderr_bytes = Field(unspell, "stderr")
    dropped = Field(integer)
    """How many bytes had left the job's log before they were read."""
    running = Field(bool)


class FileInfo(Record):
    """A file, folder or link."""

    _quiet = ("name", "is_dir", "mode", "modified")

    name = Field(file_name)
    path = Field(file_name)
    kind = Field(text)
    is_dir = Field(bool)
    size = Field(integer)
    mode = Field(integer)
    modified = Field(moment)
    target = Field(optional(file_name))
    """Where a link points."""
    denied = Field(bool)
    """Whether the policy hides it, or a listing could not enter it."""


class Skipped(Record):
    """Something that was left out, and the reason."""

    path = Field(file_name)
    why = Field(text)


class Transfer(Record):
    """What an upload or a download copied."""

    _always = ("files", "bytes")

    files = Field(integer)
    bytes = Field(integer)
    skipped = Field(each(Skipped))


class Variable(Record):
    """A name in a session."""

    name = Field(text)
    type = Field(text)
    size = Field(integer)
    """In bytes."""
    shape = Field(optional(lambda lengths: tuple(map(int, lengths))))
    columns = Field(each(text))
    """The first of a DataFrame's, in a diff."""
    value = Field(optional(text), "repr")
    """The repr of a number or a short text, in a diff."""


class SessionInfo(Record):
    """A session, as it was when listed."""

    name = Field(text)
    busy = Field(bool)
    cells = Field(integer)
    version = Field(text)
    executable = Field(text)


class Package(Record):
    """An installed distribution."""

    name = Field(text)
    version = Field(text)


class Installation(Record):
    """What `install` added."""

    _quiet = ("output",)
    _always = ("installed",)

    installed = Field(each(Package))
    installer = Field(text)
    output = Field(text)
