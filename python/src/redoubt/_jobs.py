"""Commands that run in the background."""

from __future__ import annotations

import threading

from . import _arguments, _streams
from ._errors import TimedOutError
from ._frames import unspell
from ._link import Link
from ._operation import Awaiting, Blocking, operation
from ._reports import JobOutput
from ._results import CommandResult

_STREAMS = ("stdout", "stderr")
_SIGKILL, _SIGTERM = 9, 15


class _Job:
    def __init__(self, link: Link, id: int) -> None:
        self._link = link
        self.id = id
        self._lock = threading.Lock()  # guards the offsets and the decoders; never held in a call
        self._offsets = {"stdout_offset": 0, "stderr_offset": 0}
        self._decoders = {stream: _streams.decoder() for stream in _STREAMS}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    @operation
    async def read(self, *, wait: float = 0) -> JobOutput:
        """Returns what is new since this object last read. If nothing is, waits `wait` seconds."""
        while True:
            offsets = self._offsets
            news = await self._link.call("shell.read", {"job": self.id, "wait_s": wait, **offsets})
            with self._lock:
                if self._offsets != offsets:
                    continue  # another thread was handed this output
                self._offsets = {key: news.get(key, 0) for key in offsets}
                for stream, decoder in self._decoders.items():
                    raw = unspell(news.get(stream))
                    news[f"{stream}_text"] = decoder.decode(raw, not news.get("running"))
            return JobOutput(news)

    @operation
    async def write(self, data: _streams.Input = b"", *, close: bool = False) -> None:
        """Writes to the stdin of a job started with `stdin=True`. `close` then ends its input."""
        source = _streams.source(data, "the input")
        await self._link.call("shell.write", {"job": self.id, "close": close}, source)

    @operation
    async def wait(self, timeout: float | None = None) -> CommandResult:
        """Waits for its end. Past `timeout` seconds, raises `TimedOutError` and lets it run."""
        # To the bridge, 0 is no limit. Here it is a look, as it is to Popen.wait.
        limit = 0.001 if timeout == 0 else _arguments.timeout(timeout) or 0
        outcome = await self._link.call("shell.wait", {"job": self.id, "timeout_s": limit})
        if outcome.get("running"):
            raise TimedOutError(f"job {self.id} is still running", "wait longer, or kill it")
        return CommandResult(outcome)

    @operation
    async def signal(self, number: int = _SIGTERM) -> None:
        """Sends a signal to its processes."""
        await self._link.call("shell.signal", {"job": self.id, "signal": number})

    @operation
    async def kill(self) -> None:
        """Ends all of its processes at once."""
        await self._link.call("shell.signal", {"job": self.id, "signal": _SIGKILL})

    @operation
    async def resize(self, rows: int, cols: int) -> None:
        """Changes the size of its terminal."""
        await self._link.call("shell.resize", {"job": self.id, "rows": rows, "cols": cols})


class Job(_Job, Blocking):
    """A background command, from `Sandbox.start` or `Sandbox.job`."""


class AsyncJob(_Job, Awaiting):
    """A background command, from `AsyncSandbox.start` or `AsyncSandbox.job`."""
