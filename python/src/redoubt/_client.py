"""connect, and the sandboxes of a gateway."""

from __future__ import annotations

import builtins
import fnmatch
import os
import warnings
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _arguments
from ._address import Address
from ._drivers import AsyncioDriver, Driver
from ._errors import ClosedError, ConflictError, InvalidError, NotFoundError, SandboxWarning
from ._frames import AnyPath, spell
from ._gateway import Gateway
from ._link import Link, callers_level
from ._operation import Awaiting, Blocking, operation
from ._printable import printable
from ._record import Field, Record, each, file_name, optional, text
from ._sandbox import AsyncSandbox, Sandbox
from ._state import pickler_source

if TYPE_CHECKING:
    from typing_extensions import Self

# How often get_or_create starts over, as others make and destroy the name.
_TRIES = 5


def _time(seconds: Any) -> datetime:
    return datetime.fromtimestamp(min(max(int(seconds), 0), 1 << 37), timezone.utc)


def _labels(labels: Any) -> dict[str, str]:
    return {text(key): text(value) for key, value in (labels or {}).items()}


class SandboxInfo(Record):
    """A gateway's sandbox, as it was when asked about."""

    _quiet = ("created", "last_used")

    id = Field(text)
    name = Field(optional(text))
    labels = Field(_labels)
    status = Field(text)
    """"creating", "running", "stopped", or "error" if it died."""
    reason = Field(text)
    """Why it is not running."""
    warnings = Field(each(text))
    """What its last stop or start could not keep."""
    parent = Field(optional(text))
    created = Field(_time, "created_at")
    last_used = Field(_time, "last_accessed_at")
    expires = Field(optional(_time), "expires_at")


async def _ask(
    address: Address, driver: Driver, method: str, params: Mapping[str, object]
) -> dict[str, Any]:
    """Makes one call on a connection of its own, which works even for a closed handle."""
    link = Link(driver)
    link.hold(Gateway(address, owner=False))
    try:
        return await link.call(method, params)
    finally:
        await link.close()


class _Lifecycle:
    _link: Link

    async def _open(self) -> Self:
        return self  # its client has done that

    def _fact(self, name: str) -> Any:
        self._link.require_started()
        if name != "id" and "workspace" not in self._link.opened:
            raise ClosedError("the sandbox was not running when it was found", "call resume()")
        return self._link.opened.get(name)

    def __repr__(self) -> str:
        names = " ".join(str(self._link.opened.get(key, "")) for key in ("id", "name")).strip()
        return printable(f"<{type(self).__name__} {names}{', closed' * self._link.closed}>")

    async def _ask(self, method: str, **params: object) -> SandboxInfo:
        link = self._link
        gateway = link.require_started()
        assert isinstance(gateway, Gateway)
        named = {"sandbox": link.opened["id"], **params}
        record = await _ask(gateway.address, link.driver, method, named)
        link.know({"opened": record.get("opened")})
        return SandboxInfo(record)

    async def _change(self, method: str, **params: object) -> SandboxInfo:
        info = await self._ask(method, **params)
        for message in info.warnings:
            warnings.warn(printable(message), SandboxWarning, stacklevel=callers_level())
        return info

    @property
    def name(self) -> str | None:
        """Its name, if it has one. It then outlives this object, and `close` only lets go."""
        return SandboxInfo(self._link.opened).name

    @operation
    async def info(self) -> SandboxInfo:
        """Returns its status, labels and times."""
        return await self._ask("sandbox.get")

    @operation
    async def stop(self) -> SandboxInfo:
        """Ends its processes, and keeps its files, its packages and the variables that pickle."""
        source = await self._link.driver.offload(pickler_source)
        return await self._change("sandbox.stop", cloudpickle=source)

    @operation
    async def resume(self) -> SandboxInfo:
        """Starts it again after it was stopped, expired or died. If it runs, this does nothing."""
        return await self._change("sandbox.start")

    @operation
    async def destroy(self, *, purge: bool = False) -> None:
        """Ends it for good. `purge` also erases its checkpoints and its logged output.

        A scratch workspace goes with it. A folder of yours is never deleted.
        """
        await self._ask("sandbox.destroy", purge=purge)
        await self._link.close()


class GatewaySandbox(_Lifecycle, Sandbox):
    """A `Sandbox` that a gateway runs, from `Client.create` or `Client.get`."""


class AsyncGatewaySandbox(_Lifecycle, AsyncSandbox):
    """An `AsyncSandbox` that a gateway runs, from `AsyncClient.create` or `AsyncClient.get`."""


SandboxT = TypeVar("SandboxT", GatewaySandbox, AsyncGatewaySandbox)


def _own_values(options: Mapping[str, Any]) -> Iterator[object]:
    """Gives each variable that is named its value here: the gateway's own are not meant."""
    secrets = (secret.rpartition("@")[0].rstrip("?") for secret in options["secret"] or ())
    entries = [file_name(entry) for entry in options["env"] or ()]
    for entry in (*secrets, *entries):
        if "=" in entry:
            yield spell(entry)
        else:
            names = [entry] if entry in os.environ else fnmatch.filter(os.environ, entry)
            yield from (spell(f"{name}={os.environ[name]}") for name in names)


def _placed(options: Mapping[str, Any], address: Address) -> dict[str, object]:
    """Makes the options mean to a gateway what they would mean in this process."""
    if address.state:
        pairs = [spell(name + b"=" + value) for name, value in os.environb.items()]
        return {**options, "caller": {"cwd": spell(os.getcwd()), "env": pairs}}
    absolute = {
        key: spell(os.path.abspath(file_name(options[key])))
        for key in ("workspace", "policy")
        if options[key]
    }
    return {**options, **absolute, "env": [*_own_values(options)], "caller_python": None}


def _seconds(value: float | None, what: str) -> float:
    try:
        return _arguments.timeout(value) or 0
    except InvalidError:
        raise InvalidError(f"{what} must be a number of seconds, not {value!r:.60}") from None


def _named(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidError(f"{name!r:.60} is not a sandbox's name", "pass a word such as 'build'")
    return name


class _Client(Generic[SandboxT]):
    _driver: Driver
    _sandbox: type[SandboxT]

    def __init__(
        self, url: str | None = None, *, token: str | None = None, ca: AnyPath | None = None
    ) -> None:
        self._address = Address(url, token, ca)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._address}>"

    async def _create(
        self,
        workspace: AnyPath | None = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: float | None = None,
        idle_ttl: float | None = None,
        **options: Any,
    ) -> SandboxT:
        sandbox = self._sandbox(workspace, **options)
        lifecycle = {
            "ttl_seconds": _seconds(ttl, "ttl"),
            "idle_ttl_seconds": _seconds(idle_ttl, "idle_ttl"),
        }
        config = {
            **_placed(sandbox._options, self._address),
            "name": None if name is None else _named(name),
            "labels": dict(labels) if isinstance(labels, Mapping) else labels,
            "lifecycle": lifecycle,
        }
        given = {key: value for key, value in config.items() if value is not None}
        await sandbox._link.join(Gateway(self._address), "sandbox.create", {"config": given})
        return sandbox

    async def _get(self, name: str) -> SandboxT:
        sandbox = self._sandbox()
        await sandbox._link.join(Gateway(self._address), "sandbox.get", {"sandbox": _named(name)})
        return sandbox

    @operation
    async def create(
        self,
        /,
        workspace: AnyPath | None = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: float | None = None,
        idle_ttl: float | None = None,
        **options: Any,
    ) -> SandboxT:
        """Starts a sandbox. The other options are the keywords of `Sandbox`.

        With no name, it ends when it is closed or this process ends. With one, it outlives both.
        It is stopped `ttl` seconds after its start, or `idle_ttl` seconds after its last call.
        """
        return await self._create(
            workspace, name=name, labels=labels, ttl=ttl, idle_ttl=idle_ttl, **options
        )

    @operation
    async def get(self, name: str) -> SandboxT:
        """Returns the sandbox of this name or id, running or not. To close it only lets go."""
        return await self._get(name)

    @operation
    async def get_or_create(
        self, /, name: str, workspace: AnyPath | None = None, **options: Any
    ) -> SandboxT:
        """Returns the sandbox of this name, running. The options count only if it is new."""
        tries = 0
        while True:
            try:
                sandbox = await self._get(name)
            except NotFoundError:
                try:
                    return await self._create(workspace, name=name, **options)
                except ConflictError:
                    if (tries := tries + 1) == _TRIES:
                        raise
                    continue
            if sandbox._link.opened.get("status") != "running":
                await sandbox._change("sandbox.start")
            return sandbox

    @operation
    async def list(
        self, *, labels: Mapping[str, str | None] | None = None
    ) -> builtins.list[SandboxInfo]:
        """Lists the sandboxes that have these labels, oldest first. None stands for any value."""
        if not isinstance(labels or {}, Mapping):
            raise InvalidError("labels must be a dict", 'write labels={"team": "data"}')
        wanted = [k if v is None else f"{k}={v}" for k, v in (labels or {}).items()]
        listed = await _ask(self._address, self._driver, "sandbox.list", {"labels": wanted})
        return each(SandboxInfo)(listed.get("sandboxes"))


class Client(_Client[GatewaySandbox], Blocking):
    """A gateway, from `connect`. It holds no connection, so there is nothing to close."""

    _driver, _sandbox = Driver(), GatewaySandbox


class AsyncClient(_Client[AsyncGatewaySandbox], Awaiting):
    """`Client` for asyncio, from `connect_async`."""

    _driver, _sandbox = AsyncioDriver(), AsyncGatewaySandbox


def connect(
    url: str | None = None, *, token: str | None = None, ca: AnyPath | None = None
) -> Client:
    """Returns a client of the gateway at an http, https or unix URL. It connects when first used.

    The defaults are $REDOUBT_GATEWAY, $REDOUBT_TOKEN and $REDOUBT_CA. With no URL at all, it is
    your own gateway, which is started if need be. `ca` is a PEM file to trust for https.
    """
    return Client(url, token=token, ca=ca)


def connect_async(
    url: str | None = None, *, token: str | None = None, ca: AnyPath | None = None
) -> AsyncClient:
    """`connect` for asyncio. It does no I/O, and is not awaited."""
    return AsyncClient(url, token=token, ca=ca)
