"""Lets a program inside a sandbox serve primitives of its own.

    from redoubt.app import App

    app = App("notes")

    @app.primitive
    def add(text: str) -> int: ...

    app.serve()

Every sandbox can import this module, so it needs nothing but Python 3.9.
"""

from __future__ import annotations

import inspect
import json
import os
import socket
import tempfile
import threading
import traceback
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeVar, Union, overload

__all__ = ["App"]

F = TypeVar("F", bound=Callable[..., Any])

_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def _schema(kind: Any, within: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Returns the JSON Schema of an annotation. One that JSON has no word for allows anything."""
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is typing.Annotated:
        notes = [part for part in parts[1:] if isinstance(part, str)]
        return {**_schema(parts[0], within), **({"description": notes[0]} if notes else {})}
    if origin is Literal:
        return {"enum": list(parts)}
    if origin in (Union, getattr(types, "UnionType", Union)):
        return {"anyOf": [_schema(part, within) for part in parts]}
    if not isinstance(origin, type) or origin in within:
        return {}
    if origin in _PLAIN:
        return {"type": _PLAIN[origin]}
    if hasattr(origin, "__required_keys__"):  # a TypedDict
        hints = typing.get_type_hints(origin, include_extras=True)
        fields = {name: _schema(hint, (*within, origin)) for name, hint in hints.items()}
        required = sorted(origin.__required_keys__)
        return {"type": "object", "properties": fields, "required": required}
    if origin in (dict, Mapping):
        return {"type": "object", "additionalProperties": _schema(parts and parts[1], within)}
    if origin in (list, Sequence):
        return {"type": "array", "items": _schema(parts and parts[0], within)}
    return {}


def _schemas(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # such as "int | None" before Python 3.10
        hints = {}
    fields, required, more = {}, [], False
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            more = True
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            fields[name] = _schema(hints.get(name))
            if parameter.default is parameter.empty:
                required.append(name)
    shape = {"properties": fields, "required": required, "additionalProperties": more}
    return {
        "input_schema": {"type": "object", **shape},
        "output_schema": _schema(hints.get("return")),
    }


def _line(message: dict[str, Any]) -> bytes:
    return json.dumps(message, allow_nan=False).encode() + b"\n"


class App:
    """A set of primitives, whose names start with `app_id` and a dot."""

    def __init__(self, app_id: str) -> None:
        self.app_id = app_id
        self._handlers: dict[str, Callable[..., Any]] = {}
        self._manifests: list[dict[str, Any]] = []

    @overload
    def primitive(self, function: F, /) -> F: ...
    @overload
    def primitive(
        self,
        /,
        *,
        name: str | None = ...,
        verify: Callable[..., Any] | str | None = ...,
        rollback: Callable[..., Any] | None = ...,
        timeout: float | None = ...,
        category: str = ...,
        reversible: bool | None = ...,
        risk: str = ...,
    ) -> Callable[[F], F]: ...
    def primitive(
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        verify: Callable[..., Any] | str | None = None,
        rollback: Callable[..., Any] | None = None,
        timeout: float | None = None,
        category: str = "mutation",
        reversible: bool | None = None,
        risk: str = "high",
    ) -> F | Callable[[F], F]:
        """Makes a function a primitive. Its annotations and its docstring describe it.

        `verify` is a command, or a function that gets the same arguments, and fails the call by
        raising or by returning `False`. `rollback` then gets `primitive`, `params`, `result`
        and `verify`, or those of them that it names.
        """

        def add(function: F) -> F:
            full = f"{self.app_id}.{name or function.__name__}"
            intent = {
                "category": category,
                "reversible": rollback is not None if reversible is None else reversible,
                "risk_level": risk,
            }
            manifest = {"app_id": self.app_id, "name": full, "intent": intent, "timeout_s": timeout}
            manifest.update(_schemas(function), description=inspect.getdoc(function) or "")
            self._handlers[full] = function
            if isinstance(verify, str):
                manifest["verify"] = {"strategy": "command", "command": verify}
            elif verify is not None:
                manifest["verify_endpoint"] = f"{full}.verify"
                self._handlers[f"{full}.verify"] = _verdict(verify)
            if rollback is not None:
                manifest["rollback_endpoint"] = f"{full}.rollback"
                self._handlers[f"{full}.rollback"] = _choosing(rollback)
            self._manifests.append(manifest)
            return function

        return add if function is None else add(function)

    def serve(self) -> NoReturn:
        """Registers the primitives, and serves each call on a thread of its own, for ever."""
        desk = os.environ.get("REDOUBT_APP_SOCKET")
        if not desk:
            raise RuntimeError("an app runs inside a sandbox: start it with Sandbox.start")
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            path = os.path.join(folder, "app")
            listener.bind(path)
            listener.listen(socket.SOMAXCONN)
            self._register(desk, [{**each, "socket_path": path} for each in self._manifests])
            while True:
                connection, _ = listener.accept()
                threading.Thread(target=self._answer, args=[connection], daemon=True).start()

    @staticmethod
    def _register(desk: str, manifests: list[dict[str, Any]]) -> None:
        if not manifests:
            raise RuntimeError("the app has no primitives: mark a function with @app.primitive")
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
            connection.connect(desk)
            connection.sendall(_line({"id": 1, "method": "app.register", "params": manifests}))
            error = json.loads(replies.readline())["error"]
        if error:
            raise RuntimeError(f"{error['message']}\nhint: {error['data'].get('hint', '')}")

    def _answer(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as requests:
            request: dict[str, Any] = {}
            try:
                request = json.loads(requests.readline())
                result = _call(self._handlers[request["method"]], request["params"])
                reply = _line({"id": request["id"], "result": result, "error": None})
            except Exception as error:
                traceback.print_exc()
                failure = {"code": -32603, "message": f"{type(error).__name__}: {error}"}
                reply = _line({"id": request.get("id"), "result": None, "error": failure})
            try:
                connection.sendall(reply)
            except OSError:
                return  # the caller gave up


def _call(function: Callable[..., Any], params: dict[str, Any]) -> Any:
    result = function(**params)
    if inspect.iscoroutine(result):
        import asyncio

        return asyncio.run(result)
    return result


def _choosing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Passes a function only the arguments that it names."""
    named = inspect.signature(function).parameters
    every = any(each.kind is each.VAR_KEYWORD for each in named.values())
    return lambda **given: _call(function, {k: v for k, v in given.items() if every or k in named})


def _verdict(verify: Callable[..., Any]) -> Callable[..., Any]:
    chosen = _choosing(verify)

    def judge(**params: Any) -> Any:
        found = chosen(**params)
        return found if isinstance(found, dict) else {"passed": found is None or bool(found)}

    return judge
