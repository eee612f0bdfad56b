"""What commands and cells return."""

from __future__ import annotations

import binascii
import os
from typing import Any

from ._checks import Verification
from ._errors import CellFailedError, CommandFailedError, RedoubtError, from_os_error
from ._frames import unspell
from ._local import open_file
from ._printable import printable
from ._record import Field, Record, each, integer, optional, seconds, text


class Denial(Record):
    """A rule that the work ran into. `guess` is set if that was inferred from its messages."""

    target = Field(text)
    reason = Field(text)
    remedy = Field(text)
    guess = Field(bool)


class _Displayed(Record):
    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        from ._display import html

        return {"text/plain": repr(self), "text/html": html(self)}


class _Outcome(_Displayed):
    _quiet = ("stdout_bytes", "stderr_bytes", "stdout_size", "stderr_size", "duration", "cell")

    stdout = Field(text)
    stderr = Field(text)
    stdout_bytes = Field(unspell, "stdout")
    stderr_bytes = Field(unspell, "stderr")
    stdout_size = Field(integer)
    """How many bytes were written, kept or not."""
    stderr_size = Field(integer)
    truncated = Field(bool)
    """Whether the middle of a stream was dropped."""
    timed_out = Field(bool)
    interrupted = Field(bool)
    out_of_memory = Field(bool)
    denials = Field(each(Denial))
    duration = Field(seconds, "duration_ms")
    """In seconds."""
    verification = Field(optional(Verification), "check")
    """What came of `verify`, if that was given."""

    def _verified(self) -> bool:
        return self.verification is None or self.verification.passed

    def _require_verified(self) -> None:
        """Leaves it to the caller to tell of work that failed by itself."""
        if self.verification and self.verification.outcome != "skipped":
            self.verification.check()

    def _stopped_by(self) -> str:
        if self.timed_out:
            return "timed out"
        if self.out_of_memory:
            return "ran out of memory"
        return "was interrupted" if self.interrupted else ""

    def _remedies(self) -> str:
        return "; ".join(dict.fromkeys(d.remedy for d in self.denials if d.remedy))


class CommandResult(_Outcome):
    """How a command ended, and what it wrote."""

    _always = ("exit_code",)

    exit_code = Field(integer)
    signal = Field(lambda number: integer(number) or None)
    """The signal that ended it, if one did."""
    out_of_pids = Field(bool)
    job = Field(lambda number: integer(number) or None)
    """The job that holds the processes it left running, if any."""

    @property
    def ok(self) -> bool:
        """Whether it ran to its end, exited with 0, and passed any check."""
        return self.exit_code == 0 and not (self.timed_out or self.interrupted) and self._verified()

    def check(self) -> CommandResult:
        """Raises `CommandFailedError` or `CheckFailedError` unless `ok`."""
        self._require_verified()
        if self.ok:
            return self
        how = self._stopped_by() or f"exited with {self.exit_code}"
        last = (self.stderr or self.stdout).strip()[-2000:]
        error = CommandFailedError(f"the command {how}\n{last}".rstrip(), self._remedies())
        error.result = self
        raise error


class CellError(Record):
    """The exception that ended a cell. It is a description, and is not raised."""

    _quiet = ("traceback",)

    type = Field(text)
    message = Field(text)
    traceback = Field(text)
    line = Field(lambda number: integer(number) or None)

    def __str__(self) -> str:
        return printable(self.traceback.rstrip() or f"{self.type}: {self.message}")


class Image(_Displayed):
    """A figure or a picture."""

    _quiet = ("data",)

    mime = Field(text)
    data = Field(lambda encoded: binascii.a2b_base64(encoded or ""))
    width = Field(integer)
    height = Field(integer)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes it to a file of the caller's."""
        data = self.data
        try:
            with open(os.fsdecode(path), "wb", opener=open_file) as file:
                file.write(data)
        except RedoubtError:
            raise
        except OSError as error:
            raise from_os_error(error, f"cannot write {os.fspath(path)}") from error


def _plain(value: Any) -> Any:
    return value


class Table(_Displayed):
    """The first rows and columns of a DataFrame, as plain values."""

    _quiet = ("rows", "index", "dtypes")
    _always = ("total_rows",)

    columns = Field(each(_plain))
    dtypes = Field(each(text))
    index = Field(each(_plain))
    rows: Field[list[list[Any]]] = Field(each(each(_plain)))
    total_rows = Field(integer)
    total_columns = Field(integer)


def _forms(bundle: Any) -> dict[str, str]:
    return {mime: text(content) for mime, content in bundle.items()}


class Binding(Record):
    """A variable that a cell added, changed or removed."""

    name = Field(text)
    status = Field(text)
    """One of "added", "changed" and "removed"."""
    before = Field(text)
    """A number, or else a type with its length or shape. It is empty if that is not known."""
    after = Field(text)


class CellResult(_Outcome):
    """What a cell wrote, showed and evaluated to."""

    value = Field(optional(text))
    """The repr of the last expression, unless there was none or it was None."""
    error = Field(optional(CellError))
    images = Field(each(Image))
    tables = Field(each(Table))
    displays = Field(each(_forms))
    """The `_repr_*_` forms of objects, by MIME type. They are the sandbox's: do not trust them."""
    background = Field(text)
    """What earlier cells left running has written since the last cell."""
    variables = Field(each(Binding))
    """The first 50 that it was seen to change. Most changes inside an object are not seen."""
    variables_changed = Field(integer)
    state_lost = Field(bool)
    """Whether the interpreter died, in this cell or since the last, and its variables with it."""
    rolled_back = Field(bool)
    """Whether it was atomic and failed, and its variables and files are as before it."""
    not_rolled_back = Field(text)
    """Why they are not, if it was atomic and failed."""
    cell = Field(integer)

    @property
    def ok(self) -> bool:
        """Whether it ran to its end, and passed any check."""
        return self.error is None and not self._stopped_by() and self._verified()

    def check(self) -> CellResult:
        """Raises `CellFailedError` or `CheckFailedError` unless `ok`, and also if `state_lost`."""
        self._require_verified()
        if self.ok and not self.state_lost:
            return self
        message = f"the cell {self._stopped_by() or 'failed'}\n{self.error or ''}"
        if self.ok:
            message = "the cell ran without the earlier variables: their interpreter had died"
        elif self.rolled_back or self.not_rolled_back:
            why = f"not rolled back: {printable(self.not_rolled_back)}"
            message = f"{message.rstrip()}\nit was {'rolled back' if self.rolled_back else why}"
        error = CellFailedError(message.rstrip(), self._remedies())
        error.result = self
        raise error
