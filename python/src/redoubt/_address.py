"""Where a gateway is, and how a connection to it becomes one that carries frames."""

from __future__ import annotations

import os
import socket
import time
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from . import _program
from ._bridge import Socket, guard
from ._errors import (
    DeniedError,
    InvalidError,
    RedoubtError,
    UnreachableError,
    UnsupportedError,
    from_failure,
)
from ._frames import AnyPath

if TYPE_CHECKING:
    import ssl

# In seconds: to connect and be answered, and for the per-user gateway to start.
_PATIENCE = 30.0
_WAKE_PATIENCE = 120.0
_WAKE_TRIES = 3
_MAX_ANSWER = 16 << 10
_MAX_SOCKET_PATH = 100
_FORMS = "write http://HOST:PORT, https://HOST:PORT or unix:///PATH"


class Address:
    """A gateway's URL, taken apart. With none, it is the per-user gateway."""

    def __init__(self, url: str | None, token: str | None, ca: AnyPath | None) -> None:
        url = os.environ.get("REDOUBT_GATEWAY") or None if url is None else url
        self.state = ""  # the per-user gateway's state folder
        self._file = self._prefix = implied = ""
        self._host, self._port, self._authority = "", 0, "localhost"
        self._tls: ssl.SSLContext | None = None
        if url is None:  # its socket knows its own user, and needs no token
            self.state = _state_folder()
            self._file = os.path.join(self.state, "gateway", "socket")
        else:
            implied = self._parse(url, ca) or os.environ.get("REDOUBT_TOKEN", "")
        if ca is not None and self._tls is None:
            raise InvalidError("a ca is for an https URL", "use https, or leave it out")
        self._token = _checked(implied if token is None else token)

    def _parse(self, url: str, ca: AnyPath | None) -> str:
        """Returns the token in the URL, if there is one. No message quotes the URL, for that."""
        try:
            parts = urlsplit(url.strip())
            self._port = parts.port or (443 if parts.scheme == "https" else 80)
            self._host = (parts.hostname or "").encode("idna").decode()
        except (ValueError, AttributeError, TypeError):
            raise InvalidError("the gateway's URL cannot be read", _FORMS) from None
        if parts.query or parts.fragment or "@" in parts.netloc:
            raise InvalidError("a gateway's URL has no user, query or fragment", _FORMS)
        if parts.scheme == "unix" and not parts.netloc and parts.path[:1] == "/":
            self._file = unquote(parts.path)
            return ""
        if parts.scheme not in ("http", "https") or not self._host or " " in self._host:
            raise InvalidError("the gateway's URL cannot be read", _FORMS)
        self._authority = f"[{self._host}]" if ":" in self._host else self._host
        self._authority += f":{self._port}" if parts.port else ""
        if parts.scheme == "https":
            from . import _tls

            self._tls = _tls.context(os.environ.get("REDOUBT_CA") or None if ca is None else ca)
        path = parts.path.rstrip("/")
        above, marked, token = path.rpartition("/t/")
        if not marked or "/" in token:
            above, token = path, ""
        self._prefix = quote(above, safe="/%")
        return unquote(token)

    def __str__(self) -> str:
        if self._file:
            return f"unix://{self._file}"
        return f"http{'s' if self._tls else ''}://{self._authority}{self._prefix}"

    @property
    def is_networked(self) -> bool:
        return not self._file

    def dial(self, client: str, control: bool) -> tuple[Socket, bool]:
        """Returns a connection, and whether its other end is on this machine. It blocks."""
        for _ in range(_WAKE_TRIES if self.state else 0):
            try:
                return self._dial(client, control)
            except UnreachableError:
                self._wake()
        return self._dial(client, control)

    def _dial(self, client: str, control: bool) -> tuple[Socket, bool]:
        try:
            raw = self._connect()
            try:
                ours, theirs = raw.getsockname(), raw.getpeername()
                is_local = bool(self._file) or ours[0] == theirs[0] or theirs[0][:4] == "127."
                sock: Socket = raw
                if self._tls:
                    from ._tls import Secured

                    sock = Secured(raw, self._tls, self._host)
                self._upgrade(sock, client, control)
                raw.setblocking(True)
            except BaseException:
                raw.close()
                raise
        except RedoubtError:
            raise
        except (OSError, ValueError) as error:
            raise UnreachableError(
                f"cannot reach the gateway at {self}: {getattr(error, 'strerror', '') or error}",
                "check the URL, and that `redoubt serve` is running",
            ) from error
        return sock, is_local

    def _connect(self) -> socket.socket:
        if not self._file:
            sock = guard(socket.create_connection((self._host, self._port), _PATIENCE))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Or a call would wait for ever on a machine that has gone.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
                if hasattr(socket, name):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), 15)
            return sock
        sock = guard(socket.socket(socket.AF_UNIX))
        try:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            sock.setblocking(True)  # with a timeout, a full backlog would be an error
            if len(os.fsencode(self._file)) <= _MAX_SOCKET_PATH:
                sock.connect(self._file)
            else:
                above, name = os.path.split(self._file)
                folder = os.open(above, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    sock.connect(f"/proc/self/fd/{folder}/{name}")
                finally:
                    os.close(folder)
            sock.settimeout(_PATIENCE)
        except BaseException:
            sock.close()
            raise
        return sock

    def _upgrade(self, sock: Socket, client: str, control: bool) -> None:
        query = f"client={client}{'&control=true' * control}"
        lines = [
            f"GET {self._prefix}/api/v1/connection?{query} HTTP/1.1",
            f"Host: {self._authority}",
            "Connection: Upgrade",
            "Upgrade: redoubt",
            *([f"Authorization: Bearer {self._token}"] if self._token else []),
        ]
        unsent = "\r\n".join([*lines, "", ""]).encode()
        while unsent:
            unsent = unsent[sock.sendmsg([unsent], (), 0) :]
        status, headers, body = _answer(sock)
        if status == "101" and headers.get("upgrade", "").lower() == "redoubt":
            return
        message, _, hint = body.strip().partition("\nhint: ")
        if code := headers.get("redoubt-error"):
            raise from_failure({"code": code, "message": message, "hint": hint})
        kinds = {"401": DeniedError, "403": DeniedError}
        kind = UnreachableError if status[0] == "5" else kinds.get(status, UnsupportedError)
        raise kind(
            f"{self} answered {status}, and not as a gateway does: {message:.200}",
            "check the URL; a proxy in between must pass on Upgrade",
        )

    def _wake(self) -> None:
        import subprocess

        command = [_program.find(), "sandbox", "wake"]
        try:
            woken = subprocess.run(
                command,
                env={**os.environ, "REDOUBT_HOME": self.state},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_WAKE_PATIENCE,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UnreachableError(f"cannot start the gateway: {error}") from error
        if woken.returncode:
            said = woken.stderr.decode(errors="replace").strip().removeprefix("redoubt: ")
            message, _, hint = said.partition("\nhint: ")
            raise UnreachableError(message or "cannot start the gateway", hint)


def _checked(token: str) -> str:
    token = token.strip() if isinstance(token, str) else " "
    if not token.isascii() or not token.isprintable() or " " in token:
        raise InvalidError("that is not a token", "pass the one word in the gateway's token file")
    return token


def _state_folder() -> str:
    if chosen := os.environ.get("REDOUBT_HOME"):
        return os.path.abspath(chosen)
    for name, below in (("XDG_STATE_HOME", "redoubt"), ("HOME", ".local/state/redoubt")):
        if os.path.isabs(base := os.environ.get(name, "")):
            return os.path.join(base, below)
    raise InvalidError("there is no folder to keep state in", "set HOME or REDOUBT_HOME")


def _answer(sock: Socket) -> tuple[str, dict[str, str], str]:
    """Reads a status, headers, and the start of a body that has a length."""
    deadline = time.monotonic() + _PATIENCE
    buffer, data = memoryview(bytearray(4 * _MAX_ANSWER)), bytearray()

    def more() -> None:
        try:
            size = sock.recv_into(buffer, 0, 0)
        except BlockingIOError:  # half a TLS record
            size = -1
        if not size or time.monotonic() > deadline:
            raise ConnectionError("it did not answer")
        data.extend(buffer[: max(size, 0)])

    while b"\r\n\r\n" not in data:
        if len(data) > _MAX_ANSWER or not b"HTTP/1.".startswith(data[:7]):
            raise ConnectionError("its answer is not HTTP")
        more()
    start = data.index(b"\r\n\r\n") + 4
    first, *lines = data[:start].decode("latin-1").split("\r\n")
    headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
    length = headers.get("content-length", "")
    while length.isdecimal() and len(data) - start < min(int(length[:9]), _MAX_ANSWER):
        more()
    return first[9:12].ljust(3), headers, data[start:].decode(errors="replace")
