"""Turns Python's arguments into the protocol's parameters. The bridge judges their values."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Union

from ._errors import InvalidError
from ._frames import AnyPath, spell

Command = Union[str, Sequence[AnyPath]]
Paths = Union[AnyPath, Iterable[AnyPath]]
Words = Union[str, Iterable[str]]
Ports = Union[int, str, Iterable[Union[int, str]]]
Terminal = Union[bool, tuple[int, int]]
Environment = Union[str, Iterable[str], Mapping[str, Union[str, None]]]


def timeout(value: float | None) -> float | None:
    """None is the default, and both 0 and infinity are no limit."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not value >= 0:
        raise InvalidError(
            f"a timeout must be a number of seconds, not {value!r:.60}", "pass 0 for no limit"
        )
    return 0 if value == math.inf else value


def path(value: AnyPath | None) -> object:
    return None if value is None else spell(value)


def paths(values: Paths | None) -> list[object] | None:
    """A lone path is a list of one, and not of its characters."""
    if values is None:
        return None
    if isinstance(values, (str, bytes, os.PathLike)) or not isinstance(values, Iterable):
        return [spell(values)]
    return [spell(value) for value in values]


def words(values: Ports | None) -> list[str] | None:
    """A lone rule or port is a list of one."""
    if values is None:
        return None
    listed = isinstance(values, Iterable) and not isinstance(values, (str, bytes, Mapping))
    given: list[object] = list(values) if listed else [values]  # type: ignore[arg-type]
    for value in given:
        if isinstance(value, bool) or not isinstance(value, (str, int)):
            raise InvalidError(
                f"a rule, a port or a secret must be a string, not {type(value).__name__}",
                'write them as the flags take them: "example.com:443", "9000:8000", "NAME@HOST"',
            )
    return [str(value) for value in given]


def hosts(groups: Iterable[Words]) -> dict[str, object]:
    """Returns the parameters of network.allow and network.deny."""
    return {"hosts": [host for group in groups for host in words(group) or ()]}


def flag(value: str | float | None) -> str | None:
    """Spells a number as the flags take it: with no exponent."""
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    return None if value is None else str(value)


def environment(env: Environment | None) -> list[object] | None:
    """Returns NAME for a variable to pass on, and NAME=VALUE for one to set."""
    if isinstance(env, Mapping):
        env = [
            _name(name) if value is None else f"{_name(name)}={_value(name, value)}"
            for name, value in env.items()
        ]
    return paths(env)


def _name(name: object) -> str:
    if not isinstance(name, str) or not name or "=" in name:
        raise InvalidError(f"{name!r:.60} is not the name of an environment variable")
    return name


def _value(name: str, value: AnyPath) -> str:
    if not isinstance(value, (str, bytes, os.PathLike)):
        raise InvalidError(f"the value of {name} must be text, not {type(value).__name__}")
    return os.fsdecode(value)


def command(
    command: Command,
    cwd: AnyPath | None,
    env: Mapping[str, AnyPath] | None,
    limit: float | None,
    terminal: Terminal,
    max_output: int | None,
) -> dict[str, object]:
    """Returns what shell.exec and shell.start have in common."""
    params = {"cwd": path(cwd), "timeout_s": timeout(limit), "max_output": max_output}
    if isinstance(command, (str, bytes)):
        params["command"] = spell(command, "a command")
    elif isinstance(command, Sequence):
        params["argv"] = [spell(argument, "an argument") for argument in command]
    else:
        raise InvalidError(
            f"a command must be a string or a list, not {type(command).__name__}",
            "a string goes to sh -c; a list is a program and its arguments",
        )
    if env is not None:
        if not isinstance(env, Mapping):
            raise InvalidError("a command's env must be a dict of names and values")
        params["env"] = {_name(name): spell(_value(name, value)) for name, value in env.items()}
    if terminal:
        size = (24, 80) if terminal is True else terminal
        if not isinstance(size, (tuple, list)) or len(size) != 2:
            raise InvalidError("terminal must be True, or a pair of rows and columns")
        params["terminal"] = {"rows": size[0], "cols": size[1]}
    return params
