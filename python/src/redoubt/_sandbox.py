"""Sandbox and AsyncSandbox."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Mapping
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from . import _arguments, _streams
from ._apps import Apps, AsyncApps
from ._arguments import Command, Environment, Paths, Ports, Terminal, Words
from ._attempts import Attempts
from ._checks import Verify, spell_check
from ._code import Code
from ._drivers import AsyncioDriver, Driver
from ._errors import InvalidError
from ._files import AsyncFiles, Files
from ._forks import Forks
from ._frames import AnyPath, Bare
from ._jobs import AsyncJob, Job
from ._link import Link
from ._operation import Awaiting, Blocking, finish, operation
from ._record import each, file_name
from ._reports import Installation, JobInfo, SessionInfo
from ._results import CommandResult
from ._session import AsyncSession, Session
from ._state import State
from ._streams import Input, OnText
from ._tools import Tools

if TYPE_CHECKING:
    from pathlib import Path

    from typing_extensions import Self

FilesT = TypeVar("FilesT", Files, AsyncFiles)
JobT = TypeVar("JobT", Job, AsyncJob)
SessionT = TypeVar("SessionT", Session, AsyncSession)


class _Sandbox(State, Forks, Attempts, Code, Tools, Generic[FilesT, JobT, SessionT]):
    _driver: Driver
    _files: type[FilesT]
    _job: type[JobT]
    _session: type[SessionT]

    def __init__(
        self,
        workspace: AnyPath | None = None,
        *,
        policy: AnyPath | None = None,
        profile: str | None = None,
        driver: Literal["local", "docker", "kubernetes"] | None = None,
        image: str | None = None,
        workdir: AnyPath | None = None,
        runtime: str | None = None,
        namespace: str | None = None,
        accept: Words | None = None,
        ro: Paths | None = None,
        rw: Paths | None = None,
        hide: Paths | None = None,
        protect: Paths | None = None,
        unhide: Paths | None = None,
        unprotect: Paths | None = None,
        share_home: bool | None = None,
        copy_home: Paths | None = None,
        exclude: Paths | None = None,
        env: Environment | None = None,
        net: Literal["none", "allow", "public", "host"] | None = None,
        allow: Words | None = None,
        deny: Words | None = None,
        publish: Ports | None = None,
        host_port: Ports | None = None,
        secret: Words | None = None,
        timeout: float | str | None = None,
        memory: int | str | None = None,
        cpus: float | str | None = None,
        pids: int | None = None,
        gpu: bool | None = None,
        install: Literal["none", "wheels", "any"] | None = None,
        python: AnyPath | None = None,
        auto_checkpoint: bool | None = None,
    ) -> None:
        """The keywords are the flags of `redoubt run`, and are laid over the policy file.

        With no workspace, the sandbox gets a scratch one, which goes when it closes. `env` is a
        list of names to pass on, or a dict to set. `timeout` is the default for its calls.
        """
        path, paths, flag = _arguments.path, _arguments.paths, _arguments.flag
        if isinstance(workspace, (str, bytes, os.PathLike)):
            workspace = os.path.expanduser(os.fsdecode(workspace))
        self._options = {
            "workspace": path(workspace),
            "policy": path(policy),
            "profile": profile,
            "driver": driver,
            "image": image,
            "workdir": path(workdir),
            "runtime": runtime,
            "namespace": namespace,
            "accept": _arguments.words(accept),
            "ro": paths(ro),
            "rw": paths(rw),
            "hide": paths(hide),
            "protect": paths(protect),
            "unhide": paths(unhide),
            "unprotect": paths(unprotect),
            "share_home": share_home,
            "copy_home": paths(copy_home),
            "exclude": paths(exclude),
            "env": _arguments.environment(env),
            "net": net,
            "allow": _arguments.words(allow),
            "deny": _arguments.words(deny),
            "publish": _arguments.words(publish),
            "host_port": _arguments.words(host_port),
            "secret": _arguments.words(secret),
            "timeout": timeout if isinstance(timeout, str) else flag(_arguments.timeout(timeout)),
            "memory": flag(memory),
            "cpus": flag(cpus),
            "pids": flag(pids),
            "gpu": gpu,
            "install": install,
            "python": path(python),
            "auto_checkpoint": auto_checkpoint,
            "caller_python": path(sys.executable or None),
        }
        if self._options["workspace"] == "":
            raise InvalidError("the workspace is an empty path", "pass None for a scratch one")
        self._attach(Link(self._driver))
        if isinstance(self, Blocking):
            finish(self._open())

    def _attach(self, link: Link) -> None:
        self._link = link
        self.files: FilesT = self._files(link)

    async def _open(self) -> Self:
        if self._link.started:
            await self._link.until_open()
        else:
            await self._link.open(self._options)
        return self

    def _fact(self, name: str) -> Any:
        self._link.require_started()
        return self._link.opened.get(name)

    @property
    def id(self) -> str:
        """Its name in the log."""
        return str(self._fact("id"))

    @property
    def workspace(self) -> Path:
        """The folder that it works in, which has the same path inside."""
        from pathlib import Path

        return Path(file_name(self._fact("workspace")))

    @property
    def scratch(self) -> bool:
        """Whether the workspace goes when the sandbox closes."""
        return bool(self._fact("scratch"))

    @property
    def interpreter(self) -> str | None:
        """The Python that its sessions and commands use, if it has one."""
        return file_name(self._fact("python")) or None

    @property
    def enforced(self) -> dict[str, Any]:
        """The protections that are in force."""
        return dict(self._fact("enforced") or {})

    @property
    def closed(self) -> bool:
        """Whether it has been closed."""
        return self._link.closed

    def __repr__(self) -> str:
        if not self._link.opened:
            return f"<{type(self).__name__}, not started>"
        state = ", closed" if self.closed else ""
        return f"<{type(self).__name__} {self.id} in {str(self.workspace)!r}{state}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidError(
            "a sandbox cannot be copied or pickled", "share it among threads, or make another"
        )

    @operation
    async def close(self) -> None:
        """Ends all of its processes, and its calls. To close it again does nothing."""
        await self._link.close()

    @operation
    async def call(self, method: str, /, **params: object) -> Any:
        """Calls any primitive, an app's too, and returns its result as docs/protocol.md spells it.

        Parameters are JSON values, and those that are None are left out. It has no input.
        """
        result = await self._link.call(method, params, _streams.source(b"", "the input"))
        return result.value if isinstance(result, Bare) else result

    @operation
    async def run(
        self,
        command: Command,
        *,
        cwd: AnyPath | None = None,
        env: Mapping[str, AnyPath] | None = None,
        stdin: Input | None = None,
        timeout: float | None = None,
        on_stdout: OnText | None = None,
        on_stderr: OnText | None = None,
        terminal: Terminal = False,
        max_output: int | None = None,
        verify: Verify = None,
        check: bool = False,
    ) -> CommandResult:
        """Runs a command: a string by `sh -c`, or a list as it is.

        A failure or a timeout is in the result, and is raised only by `check`. The callbacks get
        all of the output, as it comes; the result keeps `max_output` bytes of each stream.
        With `verify`, a command or a `Check`, its changes are kept only if both succeed.
        """
        params = _arguments.command(command, cwd, env, timeout, terminal, max_output)
        params["verify"] = spell_check(verify)
        source = None
        if stdin is not None:
            params["stdin"], source = True, _streams.source(stdin, "stdin")
        outcome = await self._link.stream("shell.exec", params, on_stdout, on_stderr, source)
        return CommandResult(outcome).check() if check else CommandResult(outcome)

    @operation
    async def start(
        self,
        command: Command,
        *,
        cwd: AnyPath | None = None,
        env: Mapping[str, AnyPath] | None = None,
        stdin: bool = False,
        timeout: float | None = None,
        terminal: Terminal = False,
        max_output: int | None = None,
    ) -> JobT:
        """Starts a command in the background. With `stdin`, its input stays open for `write`."""
        if not isinstance(stdin, bool):
            raise InvalidError("a job's stdin is True or False", "pass True, then use job.write")
        params = _arguments.command(command, cwd, env, timeout, terminal, max_output)
        started = await self._link.call("shell.start", {**params, "stdin": stdin})
        return self._job(self._link, JobInfo(started).id)

    @operation
    async def jobs(self) -> list[JobInfo]:
        """Lists the background jobs."""
        return each(JobInfo)((await self._link.call("shell.jobs", {})).get("jobs"))

    def job(self, id: int) -> JobT:
        """Returns the job with this number, to be read from its beginning."""
        return self._job(self._link, id)

    def python(self, name: str = "default") -> SessionT:
        """Returns the session of this name. Its interpreter starts when it is first used."""
        return self._session(self._link, name)

    @operation
    async def sessions(self) -> list[SessionInfo]:
        """Lists the sessions that have started."""
        return each(SessionInfo)((await self._link.call("python.sessions", {})).get("sessions"))

    @operation
    async def install(
        self, *requirements: str, timeout: float | None = None, on_output: OnText | None = None
    ) -> Installation:
        """Installs packages into the sandbox's own environment, from the index that pip uses."""
        if not all(isinstance(requirement, str) for requirement in requirements):
            raise InvalidError("each requirement must be a string", "write install(*names)")
        params = {"requirements": requirements, "timeout_s": _arguments.timeout(timeout)}
        return Installation(
            await self._link.stream("python.install", dict(params), on_output, on_output)
        )

    @operation
    async def allow(self, *hosts: Words) -> None:
        """Lets it reach more hosts: each a name, *.name, an address or a range, and maybe :PORT.

        This lifts an identical denial, and is refused if a wider one would still win.
        """
        await self._link.call("network.allow", _arguments.hosts(hosts))

    @operation
    async def deny(self, *hosts: Words) -> None:
        """Keeps it from these hosts, and cuts its connections to them."""
        await self._link.call("network.deny", _arguments.hosts(hosts))

    @operation
    async def publish(self, port: int, *, host_port: int | None = None) -> str:
        """Makes a port inside reachable on the host's loopback, and returns "127.0.0.1:PORT".

        By default the host's port has the same number, or any other if that is taken.
        """
        published = await self._link.call("network.publish", {"port": port, "host_port": host_port})
        return str(published["address"])


class Sandbox(_Sandbox[Files, Job, Session], Apps, Blocking):
    """A confined set of processes, with one workspace and one policy. Threads may share it.

    It lasts until it is closed, nothing refers to it, or this process ends.

        with Sandbox(".") as sb:
            sb.run("pytest -q", timeout=60).exit_code
            sb.python().run("6 * 7").value
    """

    _driver, _files, _job, _session = Driver(), Files, Job, Session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncSandbox(_Sandbox[AsyncFiles, AsyncJob, AsyncSession], AsyncApps, Awaiting):
    """`Sandbox` for asyncio. It starts when it is entered, or awaited.

    async with AsyncSandbox(".") as sb:
        (await sb.run("pytest -q", timeout=60)).exit_code
    """

    _driver, _files, _job, _session = AsyncioDriver(), AsyncFiles, AsyncJob, AsyncSession

    def __await__(self) -> Generator[Any, None, Self]:
        return self._open().__await__()

    async def __aenter__(self) -> Self:
        return await self._open()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
