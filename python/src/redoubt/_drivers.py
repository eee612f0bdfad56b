"""The two ways to wait. Nothing else differs between the blocking and the asyncio classes."""

from __future__ import annotations

import contextlib
import select
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from ._errors import InvalidError

T = TypeVar("T")


class Driver:
    """Waits in the calling thread. Its coroutines never suspend."""

    async def ready(
        self, read: Sequence[int], write: int | None = None, timeout: float | None = None
    ) -> None:
        """Waits until one of the descriptors can be used, or the time is up."""
        poll = select.poll()
        for fd in read:
            poll.register(fd, select.POLLIN | (select.POLLOUT if fd == write else 0))
        poll.poll(None if timeout is None else timeout * 1000)

    async def before_receiving(self, fd: int) -> None:
        """Comes before a blocking read, which is all the waiting that a thread needs."""

    async def offload(self, work: Callable[[], T]) -> T:
        """Does work that may block, such as reading a local file."""
        return work()

    async def settle(self, returned: Awaitable[object]) -> None:
        """Deals with an awaitable that a callback returned."""
        getattr(returned, "close", lambda: None)()
        raise InvalidError(
            "a Sandbox cannot await a callback", "pass a plain function, or use AsyncSandbox"
        )


class AsyncioDriver(Driver):
    """Waits in whichever event loop is running."""

    async def ready(
        self, read: Sequence[int], write: int | None = None, timeout: float | None = None
    ) -> None:
        import asyncio

        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        with contextlib.ExitStack() as undo:
            for fd in read:
                loop.add_reader(fd, wake)
                undo.callback(loop.remove_reader, fd)
            if write is not None:
                loop.add_writer(write, wake)
                undo.callback(loop.remove_writer, write)
            if timeout is not None:
                undo.callback(loop.call_later(timeout, wake).cancel)
            await woken

    async def before_receiving(self, fd: int) -> None:
        await self.ready((fd,))

    async def offload(self, work: Callable[[], T]) -> T:
        import asyncio

        future = asyncio.get_running_loop().run_in_executor(None, work)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            # A thread cannot be stopped, and the caller is about to close what it is using.
            with contextlib.suppress(Exception):
                await future
            raise

    async def settle(self, returned: Awaitable[object]) -> None:
        await returned
