"""The one path of a call: request, input and output side by side, then the result."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sys
import time
import warnings
import weakref
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from . import _frames, _imports, _writable
from ._bridge import Bridge, Connection, Pool
from ._drivers import Driver
from ._errors import (
    ClosedError,
    InvalidError,
    NeedsContainersError,
    RedoubtError,
    SandboxWarning,
    UnreachableError,
    from_failure,
)
from ._operation import finish
from ._printable import printable
from ._record import Field, Record, each, file_name
from ._streams import Bytes, OnText, Sink, Source, TextSink

PROTOCOL = 1


class Membership:
    """An attempt's id, which is empty once its block has ended, also for tasks that outlive it."""

    def __init__(self, attempt: str) -> None:
        self.attempt = attempt


# By sandbox, the attempt that calls from here are part of. The mapping is replaced, never changed.
ATTEMPTS: ContextVar[Mapping[str, Membership]] = ContextVar("attempts", default={})  # noqa: B039
Resume = Callable[[bytes], Awaitable[dict[str, Any]]]

# How long an interrupted call is given to end, in seconds, before its caller moves on regardless.
_INTERRUPT_PATIENCE = 10.0
_SEND_FLAGS = socket.MSG_DONTWAIT | getattr(socket, "MSG_NOSIGNAL", 0)
_NO_SINKS: Mapping[int, Sink] = {}
_OPENING = ("sandbox.open", "sandbox.create")
# Beside a ConnectionError. Any other OSError may be a signal handler's.
_NETWORK_FAILURES = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN)


class _Description(Record):
    inner = Field(lambda opened: dict(opened or {}), "opened")
    workspace = Field(file_name)
    writable = Field(each(file_name))


class Link:
    """Calls primitives on one sandbox. The sandbox ends when nothing refers to its link."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.opened: dict[str, Any] = {}
        self.writable: list[str] = []
        self.sent_classes: dict[str, type] = {}
        self.has_forked = False  # it, or the sandbox that it came from
        self._bridge: Pool | None = None
        self._ending: dict[str, Any] = {}  # what closing it said, once it is closed

    @property
    def started(self) -> bool:
        return self._bridge is not None

    @property
    def closed(self) -> bool:
        return bool(self._ending) or (self._bridge is not None and self._bridge.stopped)

    @property
    def ending(self) -> Mapping[str, Any]:
        return self._ending

    def require_started(self) -> Pool:
        if self._bridge is None:
            raise InvalidError(
                "the sandbox has not been started",
                "write `async with AsyncSandbox() as sb`, or `sb = await AsyncSandbox()`",
            )
        return self._bridge

    async def open(self, options: Mapping[str, object]) -> None:
        params = {"protocol": PROTOCOL, **options}
        self.hold(bridge := Bridge(options.get("driver") not in (None, "local")))
        try:
            try:
                opened = await self.call("sandbox.open", params)
            except NeedsContainersError:  # the policy file names the driver
                bridge.stop()
                self.hold(Bridge(containers=True))
                opened = await self.call("sandbox.open", params)
            self.know(opened)
        except BaseException:
            await self.close()
            raise

    async def join(self, bridge: Pool, method: str, params: Mapping[str, object]) -> None:
        """Becomes the link of the sandbox that a call makes or finds."""
        self.hold(bridge)
        try:
            self.know(await self.call(method, params))
        except BaseException:
            await self.close()
            raise

    async def fork(self, params: Mapping[str, object]) -> Link:
        """Returns the link of a new fork, which shares this one's bridge."""
        link = Link(self.driver)
        link.sent_classes = dict(self.sent_classes)
        link.hold(self.require_started())  # first, or to close this one meanwhile would stop it
        try:
            link.know(await self.call("sandbox.fork", params))
        except BaseException:
            await link.close()
            raise
        self.has_forked = link.has_forked = True
        return link

    def hold(self, bridge: Pool) -> None:
        self._bridge = bridge
        bridge.hold(self._ending)
        weakref.finalize(self, Link._close_forgotten, bridge, self.opened, self._ending)

    def know(self, opened: dict[str, Any]) -> None:
        """Takes in a sandbox's description, or a gateway's record with one inside."""
        opened = {**self.opened, **opened, **_Description(opened).inner}
        if self.require_started().is_local:
            described = _Description(opened)
            folders = [described.workspace, *described.writable]
            self.writable = [os.path.realpath(f) for f in folders if f[:1] == "/" and "\0" not in f]
            _writable.remember(self.writable)
            _imports.guard()
        self.opened |= opened

    async def until_open(self) -> None:
        """Waits for another task's `open`."""
        bridge = self.require_started()
        while not (self.opened or bridge.stopped):
            await self.driver.ready((), timeout=0.005)
        if bridge.stopped:
            raise bridge.why_closed()

    async def close(self) -> None:
        bridge = self._bridge
        if bridge is None:
            return
        try:
            # A gateway that cannot be reached ends the sandbox by itself.
            with contextlib.suppress(ClosedError, UnreachableError):
                if self.opened and not self._ending and not self.opened.get("name"):
                    self._ending |= await self.call("sandbox.close", {})
        finally:
            self._ending["closed"] = True
            if bridge.let_go(self._ending):
                await self.driver.offload(bridge.stop)

    @staticmethod
    def _close_forgotten(bridge: Pool, opened: dict[str, Any], ending: dict[str, Any]) -> None:
        """Closes by a call, and not just by hanging up: the last alarms come with the answer."""
        if not bridge.stopped:
            link = Link(Driver())
            link._bridge, link.opened, link._ending = bridge, opened, ending
            finish(link.close())

    async def stream(
        self,
        method: str,
        params: dict[str, object],
        on_stdout: OnText | None,
        on_stderr: OnText | None,
        source: Source | None = None,
    ) -> dict[str, Any]:
        """Makes a call that can report its output as it comes."""
        if on_stdout is None and on_stderr is None:
            return await self.call(method, params, source)
        callbacks = {_frames.STDOUT: on_stdout, _frames.STDERR: on_stderr}
        sinks = {k: TextSink(f, self.driver) for k, f in callbacks.items() if f is not None}
        result = await self.call(method, {**params, "stream": True}, source, sinks)
        for sink in sinks.values():
            await sink(b"", final=True)
        return result

    async def gather(
        self, method: str, params: Mapping[str, object]
    ) -> tuple[bytearray, dict[str, Any]]:
        """Makes a call, and returns all of its data with its result."""
        output = bytearray()

        async def keep(piece: memoryview) -> None:
            output.extend(piece)

        return output, await self.call(method, params, None, {_frames.DATA: keep})

    async def call(
        self,
        method: str,
        params: Mapping[str, object],
        source: Source | None = None,
        sinks: Mapping[int, Sink] = _NO_SINKS,
    ) -> dict[str, Any]:
        """Makes a call. Any exception in the middle of it, Ctrl-C included, interrupts it."""
        exchange = await self._begin(method, params, source)
        return await self._await(exchange, sinks)

    async def suspend(
        self, method: str, params: Mapping[str, object]
    ) -> tuple[dict[str, Any], Resume]:
        """Makes a call that sends one object as data, and then waits for its input.

        Returns that object, and a function that sends all of the input and returns the result.
        """
        exchange, sent = await self._begin(method, params, None), bytearray()

        async def keep(piece: memoryview) -> None:
            sent.extend(piece)
            exchange.suspended = sent.endswith(b"}")

        async def resume(data: bytes) -> dict[str, Any]:
            exchange.resume(Source([data] if data else []))
            return await self._await(exchange, _NO_SINKS)

        await self._await(exchange, {_frames.DATA: keep})
        return _frames.parse(sent), resume

    async def _begin(
        self, method: str, params: Mapping[str, object], source: Source | None
    ) -> _Exchange:
        bridge, sandbox = self.require_started(), self.opened.get("id", "")
        if self._ending and not bridge.stopped:  # its forks still use the bridge
            raise ClosedError("the sandbox is closed", "make a new one")
        call_id = os.urandom(8).hex() if bridge.is_networked and source else ""
        within = ATTEMPTS.get().get(sandbox)
        attempt = within.attempt if within else ""
        request = _frames.request(method, sandbox, params, call_id, attempt)
        exchange = _Exchange(await bridge.acquire(self.driver), self.driver, request, source)
        exchange.opening, exchange.call_id = method in _OPENING, call_id
        return exchange

    async def _await(self, exchange: _Exchange, sinks: Mapping[int, Sink]) -> dict[str, Any]:
        bridge, connection, call_id = self.require_started(), exchange.connection, exchange.call_id
        try:
            ending = await exchange.run(sinks)
        except GeneratorExit:
            connection.socket.close()
            raise
        except BaseException:
            with contextlib.closing(connection.socket):
                if call_id:
                    with contextlib.suppress(RedoubtError):
                        await self.call("call.cancel", {"id": call_id})
                await self._interrupt(connection)
            raise
        if ending is not None and ending[0] == _frames.DATA:
            return {}
        if ending is not None and exchange.sent_all:
            bridge.release(connection)
        else:
            connection.socket.close()
        for message in exchange.warnings:
            warnings.warn(message, SandboxWarning, stacklevel=callers_level())
        if ending is None:
            raise bridge.why_closed()
        kind, body = ending
        if kind == _frames.FAILURE:
            raise from_failure(body)
        return body

    async def _interrupt(self, connection: Connection) -> None:
        """Hangs up, and waits for the call to end, so that the next one does not meet it.

        An exception may have come between any two bytes, so no frame can be sent or read here.
        """
        deadline = time.monotonic() + _INTERRUPT_PATIENCE
        sock = connection.socket
        with contextlib.suppress(OSError):
            sock.shutdown(socket.SHUT_WR)
            while (left := deadline - time.monotonic()) > 0:
                await self.driver.ready((sock.fileno(),), timeout=left)
                with contextlib.suppress(BlockingIOError):
                    if not sock.recv_into(connection.buffer, 0, socket.MSG_DONTWAIT):
                        return


class _Exchange:
    """One call on one connection. It never blocks on sending, since output may be waiting."""

    def __init__(
        self, connection: Connection, driver: Driver, request: bytes, source: Source | None
    ) -> None:
        self.connection = connection
        self._driver = driver
        self._source = source
        self._unsent: list[Bytes] = [request]
        # What is said of a new sandbox is where it differs from what was asked for.
        self.opening = False
        self.call_id = ""
        self.sent_all = False
        self.suspended = False
        self.warnings: list[str] = []

    def resume(self, source: Source) -> None:
        self._source, self.sent_all, self.suspended = source, False, False

    async def run(self, sinks: Mapping[int, Sink]) -> tuple[int, dict[str, Any]] | None:
        """Returns the frame that ended or suspended the call, or None if the bridge has gone."""
        connection = self.connection
        while True:
            if self._unsent or self._source:
                await self._send()
            flags = socket.MSG_DONTWAIT if self._unsent or self._source else 0
            if not flags:
                await self._driver.before_receiving(connection.socket.fileno())
            try:
                size = connection.socket.recv_into(connection.buffer, 0, flags)
            except BlockingIOError:
                continue
            except OSError as error:
                if not _is_lost(error):
                    raise
                return None
            if not size:
                return None
            for kind, body in connection.splitter.feed(connection.buffer[:size]):
                if isinstance(body, memoryview):
                    if kind in sinks:
                        await sinks[kind](body)
                elif kind == _frames.NOTICE:
                    self._notice(body)
                else:
                    return kind, body
            if self.suspended:
                return _frames.DATA, {}

    async def _send(self) -> None:
        """Sends some input, or else waits until there is input to send or output to read."""
        sock = self.connection.socket
        if not self._unsent and self._source:
            piece = await self._source.take(self._driver)
            if piece is None:
                self._unsent, self._source = [_frames.HEADER.pack(_frames.END, 0)], None
            elif piece:
                self._unsent = [_frames.HEADER.pack(_frames.DATA, len(piece)), piece]
            else:
                if self._source.fd is not None:
                    await self._driver.ready((sock.fileno(), self._source.fd))
                return
        try:
            sent = sock.sendmsg(self._unsent, (), _SEND_FLAGS)
        except BlockingIOError:
            sent = 0
        except OSError as error:
            if not _is_lost(error):
                raise
            self._unsent, self._source = [], None  # the reason may still be there to read
            return
        while self._unsent and sent >= len(self._unsent[0]):
            sent -= len(self._unsent.pop(0))
        if self._unsent:
            self._unsent[0] = memoryview(self._unsent[0])[sent:]
            await self._driver.ready((sock.fileno(),), write=sock.fileno())
        else:
            self.sent_all = self._source is None

    def _notice(self, notice: Mapping[str, Any]) -> None:
        message = printable(str(notice.get("message", "")))
        if self.opening or notice.get("level") == "alarm":
            # A warning may be set to raise, which must not cut the call short.
            self.warnings.append(message)
        if notice.get("level") != "alarm":
            import logging

            logging.getLogger("redoubt").info("%s", message)


def _is_lost(error: OSError) -> bool:
    return isinstance(error, ConnectionError) or error.errno in _NETWORK_FAILURES


def callers_level() -> int:
    """Returns the stack level, counted from its caller, of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    return level
