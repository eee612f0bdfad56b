"""TLS under a call, which waits on the socket itself and so must find nothing held back here."""

from __future__ import annotations

import contextlib
import os
import socket
import ssl
from typing import Any

from ._errors import DeniedError, InvalidError
from ._frames import AnyPath

# More than any one record, and so than what can be left over from the last read.
_RECORD = 17 << 10
_AT_ONCE = 256 << 10


def context(ca: AnyPath | None) -> ssl.SSLContext:
    """Trusts the system's authorities, or else only those in a PEM file."""
    try:
        made = ssl.create_default_context(cafile=None if ca is None else os.fsdecode(ca))
    except (OSError, TypeError, ValueError) as error:
        raise InvalidError(
            f"cannot read certificates from {ca!r:.200}: {error}", "name a PEM file"
        ) from error
    made.minimum_version = ssl.TLSVersion.TLSv1_2
    made.set_alpn_protocols(["http/1.1"])
    return made


class Secured:
    """Offers what a call needs of a socket. ssl.SSLSocket takes no flags, and reads ahead."""

    def __init__(self, sock: socket.socket, trusted: ssl.SSLContext, host: str) -> None:
        self._socket = sock
        self.fileno, self.shutdown, self.close = sock.fileno, sock.shutdown, sock.close
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = trusted.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._unsent = memoryview(b"")
        self._taken = 0  # how much of the caller's data is in _unsent
        self._ended = False
        self._shake_hands(host)

    def _shake_hands(self, host: str) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                self._socket.sendall(self._outgoing.read())
                if not (received := self._socket.recv(_RECORD)):
                    raise ConnectionError("it hung up during the TLS handshake") from None
                self._incoming.write(received)
            except ssl.SSLCertVerificationError as error:
                raise DeniedError(
                    f"the certificate of {host} is not trusted: {error.verify_message}",
                    "pass the file of the authority that signed it as ca",
                ) from error
            else:
                self._socket.sendall(self._outgoing.read())
                return

    def sendmsg(self, buffers: list[Any], ancdata: tuple[()], flags: int, /) -> int:
        """Data counts as sent once all of its records are. Until then, offer it again."""
        if not self._unsent:
            plain = bytes(memoryview(buffers[0])[:_AT_ONCE])
            if len(plain) == len(buffers[0]) and len(buffers) > 1:
                plain += memoryview(buffers[1])[:_AT_ONCE]
            try:
                self._taken = self._tls.write(plain)
            except ssl.SSLError as error:
                raise ConnectionError(str(error)) from error
            self._unsent = memoryview(self._outgoing.read())
        while self._unsent:
            self._unsent = self._unsent[self._socket.send(self._unsent, flags) :]
        return self._taken

    def recv_into(self, buffer: memoryview, nbytes: int, flags: int, /) -> int:
        """Reads no more than is sure to fit the buffer once it is decrypted."""
        if self._ended or not (size := self._socket.recv_into(buffer[:-_RECORD], 0, flags)):
            return 0
        self._incoming.write(buffer[:size])
        filled = 0
        try:
            while piece := self._tls.read(_RECORD):
                buffer[filled : filled + len(piece)] = piece
                filled += len(piece)
            self._ended = True
        except ssl.SSLWantReadError:
            if not filled:
                raise BlockingIOError from None
        except ssl.SSLError:
            self._ended = True
        if self._ended:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)  # so that whoever waits on it hears of that
        return filled
