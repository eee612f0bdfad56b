"""Parks a copy of the interpreter, and wakes copies of that.

A parked process holds nothing open but its socket, takes no signal, and leaves only by os._exit,
so that it never flushes a buffer. It keeps a note of all that it let go. A copy that wakes
returns from `serve`, as the interpreter did, and so is in the kernel's loop again.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import gc
import os
import sys

from . import channel, core, threads
from .descriptors import Descriptors, slurp
from .mappings import Mappings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

QUIET, THREADED, HELLO = b"q", b"t", b"h"  # as in the guest
NAME = b"redoubt-parked"
TIMERS = _signal.ITIMER_REAL, _signal.ITIMER_VIRTUAL, _signal.ITIMER_PROF

children: list[int] = []  # parked, and not yet waited for


def serve(kind: int, request: bytes) -> None:
    if kind == core.PARK:
        for socket in channel.descriptors():
            park(socket, [int.from_bytes(request[at : at + 8], "big") for at in (0, 8)])
        return
    while children:
        try:  # noqa: SIM105
            os.waitpid(children.pop(), 0)
        except ChildProcessError:  # a thread took it, or SIGCHLD is ignored
            pass


def reply(notes: list[str]) -> bytes:
    lines = [" ".join(note.split("\n"))[:150] for note in notes[:99]]
    if len(notes) > len(lines):
        lines.append(f"and {len(notes) - len(lines)} more")
    return core.frame(core.RESULT, "\n".join(lines).encode("utf-8", "backslashreplace")[:60_000])


def refuse(socket: int, error: BaseException, mark: bytes = HELLO) -> None:
    text = f"{type(error).__name__}: {error}"[:1000].encode("utf-8", "backslashreplace")
    try:  # noqa: SIM105
        os.write(socket, mark + core.frame(core.FAILURE, text))
    except OSError:  # the guest has given up
        pass


def fork() -> int:
    """Without the warning about threads, which the guest is told of instead."""
    warnings: Any = sys.modules.get("warnings")
    if not hasattr(warnings, "catch_warnings"):
        return os.fork()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def park(socket: int, pipes: list[int]) -> None:
    """Returns in the interpreter, and in each copy that wakes."""
    wait = done = -1
    collecting = gc.isenabled()
    blocked = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    try:
        os.write(socket, THREADED if _thread._count() else QUIET)
        gc.disable()  # in the copy it would run finalizers, and touch every page
        image = Image()
        wait, done = os.pipe()
        if pid := fork():
            children.append(pid)
            os.close(done)
            done = -1
            os.read(wait, 1)  # until then, offsets and shared memory must stay as they are
        else:
            ours, socket, wait, done = (socket, wait, done), -1, -1, -1
            image.live(*ours, pipes)
    except Exception as error:
        refuse(socket, error)
    finally:
        for fd in socket, wait, done:
            if fd >= 0:
                os.close(fd)
        if collecting:
            gc.enable()
        _signal.pthread_sigmask(_signal.SIG_SETMASK, blocked)


class Image:
    """What a fork does not keep, or must not share."""

    def __init__(self) -> None:
        """Runs before the fork, whose hooks reset some of this."""
        self.parent = os.getpid()
        self.timers = [_signal.getitimer(which) for which in TIMERS]
        self.wakeup = _signal.set_wakeup_fd(-1)
        self.listen()
        random: Any = sys.modules.get("random")
        self.random = random.getstate() if hasattr(random, "getstate") else None
        self.policy: Any = getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)
        self.loops = getattr(self.policy, "_local", None)
        self.threads = threads.Census()

    def listen(self) -> None:
        try:  # noqa: SIM105
            _signal.set_wakeup_fd(self.wakeup)
        except (OSError, ValueError):  # it was closed, or left behind
            pass

    def live(self, socket: int, wait: int, done: int, pipes: list[int]) -> None:
        """The life of a parked process. It returns only in a copy that has woken."""
        mark = HELLO
        try:
            os.setsid()
            channel.place(socket, core.CHANNEL)
            os.close(wait)
            notes = self.let_go(done, pipes)
            os.close(done)
            core.send(HELLO + reply(notes))
            self.await_waking()
            mark = b""
            core.send(reply(self.wake(channel.descriptors())))
        except BaseException as error:
            try:
                refuse(core.CHANNEL, error, mark)
            finally:
                os._exit(1)

    def let_go(self, done: int, pipes: list[int]) -> list[str]:
        notes = self.threads.left_behind(self.parent)
        self.descriptors = Descriptors(self.parent, {core.CHANNEL, done}, pipes)
        self.mappings = Mappings(self.descriptors)
        self.folder = os.readlink("/proc/self/cwd")
        os.chdir("/")
        self.title = retitle(NAME, NAME)
        return notes + self.descriptors.left_behind

    def await_waking(self) -> None:
        while True:
            kind, size = core.header()
            request = core.take(size)
            if kind == core.WAKE:
                return
            if kind == core.EMIGRATE:
                from . import emigrating

                emigrating.serve(channel.descriptors())
                continue
            if kind == core.REQUEST:
                self.work(request)
            sockets = channel.descriptors() if kind == core.FORK else [core.CHANNEL]
            if not sockets:
                continue
            try:
                pid = fork()
            except OSError as error:
                refuse(sockets[0], error)
            else:
                if not pid:
                    os.setsid()
                    channel.place(sockets[0], core.CHANNEL)
                    core.send(HELLO + reply([]))
                    continue
            if kind == core.MOVE:
                os._exit(0)
            os.close(sockets[0])

    def reopen(self, pipes: list[int] | None) -> list[str]:
        """Takes up by path what was let go. With no pipes, it takes only what is needed to read."""
        core.owner = os.getpid()
        notes = []
        folder = self.folder
        while not enter(folder):
            folder = os.path.dirname(folder)
        if folder != self.folder:
            notes.append(f"the current folder {self.folder}, which is gone")
        if pipes is not None:
            notes += self.descriptors.reopen(pipes)
        notes += self.mappings.reopen(shared=pipes is not None)
        notes += self.descriptors.finish(lock=pipes is not None)
        if self.random is not None:
            sys.modules["random"].setstate(self.random)
        self.threads.mourn()
        return notes

    def wake(self, pipes: list[int]) -> list[str]:
        retitle(*self.title)
        notes = self.reopen(pipes)
        if self.loops is not None:
            self.policy._local = self.loops
        self.listen()
        for which, timer in zip(TIMERS, self.timers):
            _signal.setitimer(which, *timer)
        children.clear()
        return notes

    def work(self, request: bytes) -> NoReturn:
        """Serves one call that reads the variables, in a copy that is made for it."""
        self.reopen(None)
        from . import calls

        calls.serve(core.REQUEST, request)
        os._exit(0)


def enter(folder: str) -> bool:
    try:
        os.chdir(folder)
    except OSError:
        return folder == "/"
    return True


def retitle(name: bytes, line: bytes) -> tuple[bytes, bytes]:
    """Changes what ps and pkill see, and returns what they saw."""
    before = slurp("/proc/self/comm").rstrip(b"\n"), slurp("/proc/self/cmdline")
    try:
        start, end = map(int, slurp("/proc/self/stat").rpartition(b")")[2].split()[45:47])
        for part, data, at in ("comm", name, 0), ("mem", line.ljust(end - start, b"\0"), start):
            fd = os.open(f"/proc/self/{part}", os.O_WRONLY)
            try:
                os.lseek(fd, at, os.SEEK_SET)
                os.write(fd, data[: end - start])
            finally:
                os.close(fd)
    except OSError:  # it made itself undumpable
        pass
    return before
