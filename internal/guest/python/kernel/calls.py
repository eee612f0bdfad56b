"""The requests other than cells: variables, set and get, and those on all of a session."""

from __future__ import annotations

import itertools
import json
import keyword
import os
import sys
from collections.abc import Iterator
from typing import Any

from . import core
from .errors import clip, summary
from .show import is_a

MAX_VALUE = 4 << 30
MAX_VARIABLES = 5000
PIECE = 1 << 20
SAMPLE = 100


class RefusalError(Exception):
    """A failure frame."""

    def __init__(self, code: str, message: str, hint: str = "") -> None:
        super().__init__(code, message, hint)


def serve(kind: int, request: bytes) -> None:
    call = json.loads(request)
    params = call["params"]
    result: dict[str, object] = {}
    output: list[memoryview] = []
    if call["method"] == "variables":
        error = core.attempt(lambda: result.update(variables=variables()))
    elif call["method"] == "get":
        error = core.attempt(lambda: output.extend(get(params)))
    elif call["method"] == "save":
        error = core.attempt(lambda: result.update(module("saving").save(params)))
    elif call["method"] == "describe":
        error = core.attempt(lambda: module("fingerprints").describe())
    elif call["method"] == "load":
        from .loading import load_all

        error = load_all(result)
    else:
        parts = receive(params.get("sizes"))
        error = core.attempt(lambda: assign(params, parts))
    if error is not None:
        return core.send(core.frame(core.FAILURE, json.dumps(failure(error)).encode()))
    emit(output)
    core.send(core.frame(core.RESULT, json.dumps(result).encode()))


def module(name: str) -> Any:
    return __import__(name, globals(), level=1)


def emit(output: list[memoryview]) -> None:
    for piece in joined(output):
        core.send(bytes((core.DATA,)) + len(piece).to_bytes(4, "big"))
        core.send(piece)


def failure(error: BaseException) -> dict[str, str]:
    if isinstance(error, RefusalError):
        return dict(zip(("code", "message", "hint"), (clip(text, 2000) for text in error.args)))
    if isinstance(error, MemoryError):
        return {"code": "too_large", "message": "the value does not fit in the sandbox's memory"}
    code = "cancelled" if isinstance(error, KeyboardInterrupt) else "invalid"
    return {"code": code, "message": summary(error)}


def joined(views: list[memoryview]) -> Iterator[bytes | memoryview]:
    """Yields pieces that fit a frame: small views together, and large ones without a copy."""
    small = bytearray()
    for view in views:
        if small and len(small) + len(view) > PIECE // 16:
            yield bytes(small)
            small.clear()
        if len(view) <= PIECE // 16:
            small += view
        else:
            yield from (view[at : at + PIECE] for at in range(0, len(view), PIECE))
    if small:
        yield bytes(small)


def allocate(size: int) -> Any:
    if size < 4 << 20:
        return bytearray(size)
    import contextlib
    import mmap

    # Unlike a bytearray it is not cleared first, and huge pages save most of the faults.
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def receive(sizes: list[int] | None) -> list[Any] | Exception:
    """Reads the input, straight into the buffers that will hold it, and always to its end."""
    outcome: list[Any] | Exception
    try:
        outcome = [allocate(size) for size in sizes or ()]
        views = [memoryview(part) for part in reversed(outcome) if len(part)]
    except (MemoryError, OSError, OverflowError, ValueError):
        outcome, views = MemoryError(), []
    rest = bytearray()
    while True:
        kind, size = core.header()
        if kind == core.END:
            break
        while size and views:
            count = os.readv(core.CHANNEL, [views[-1][:size]])
            if not count:
                raise SystemExit
            size -= count
            views[-1] = views[-1][count:]
            if not views[-1]:
                views.pop()
        extra = core.take(size)
        if not (sizes and rest):  # of input that should not be there, a little is enough
            rest += extra
    if not sizes:
        return [rest]
    if isinstance(outcome, list) and (views or rest):
        return RefusalError("invalid", "the input is not as long as its sizes say")
    return outcome


def assign(params: dict[str, Any], parts: list[Any] | Exception) -> None:
    if isinstance(parts, Exception):
        raise parts
    if params["format"] == "json":
        values = json.loads(parts[0])
    else:
        from .unpickling import load

        values = load(params, parts)
    if not isinstance(values, dict):
        raise RefusalError("invalid", "the input must be an object of names and values")
    for name in values:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise RefusalError("invalid", f"{name!r} cannot name a variable", "use an identifier")
    vars(core.user).update(values)


def get(params: dict[str, Any]) -> list[memoryview]:
    name = params["name"]
    if name not in vars(core.user):
        hint = "name a variable; to get an expression, first assign it to one"
        raise RefusalError("not_found", f"the session has no variable {name!r}", hint)
    value = vars(core.user)[name]
    if params["format"] == "json":
        output = [memoryview(to_json(name, value))]
    else:
        from .encoding import encode

        output = encode(name, value, params.get("classes", ()))
    size = sum(map(len, output))
    if size > MAX_VALUE:
        message = f"{name} takes {size} bytes; the limit is {MAX_VALUE >> 30} GiB"
        raise RefusalError("too_large", message, "save it to a file, and download that")
    return output


def to_json(name: str, value: object) -> bytes:
    def plain(other: Any) -> object:
        if is_a(other, "numpy", "ndarray", "generic"):
            return other.tolist()
        raise TypeError(f"it holds a {type(other).__name__}")

    try:
        return json.dumps(value, allow_nan=False, default=plain).encode()
    except (TypeError, ValueError, RecursionError) as error:
        hint = "convert it in a cell to dicts, lists, strings and finite numbers"
        raise RefusalError("unsupported", f"{name} is not JSON: {error}", hint) from None


def variables() -> list[dict[str, object]]:
    """Leaves out modules, and names that start with an underscore."""
    found = []
    for name, value in list(vars(core.user).items()):
        if type(name) is not str or name.startswith("_") or type(value) is type(sys):
            continue
        entry: dict[str, object] = {"name": name[:100], "type": type(value).__name__[:100]}
        try:
            entry["size"] = min(int(size_of(value, 3)), 2**62)
            entry["shape"] = [min(int(n), 2**62) for n in shape_of(value)][:32]
        except Exception:
            entry.setdefault("size", 0)
        found.append(entry)
    found = sorted(found, key=lambda entry: str(entry["name"]))[:MAX_VARIABLES]
    while len(json.dumps(found)) > 2_000_000:
        del found[len(found) // 2 :]
    return found


def shape_of(value: Any) -> Any:
    if type(value) in (list, tuple, set, frozenset, dict):
        return (len(value),)
    # Only where it is known to be at hand: a lazy frame would compute it.
    known = type(value).__module__.partition(".")[0] in ("numpy", "pandas", "pyarrow", "torch")
    return value.shape if known or is_a(value, "polars", "DataFrame", "Series") else ()


def size_of(value: Any, depth: int) -> float:
    """Estimates from a sample, so that a huge container takes no longer than a small one."""
    if is_a(value, "numpy", "ndarray") or is_a(value, "pyarrow", "Table", "Array", "ChunkedArray"):
        return float(value.nbytes)
    if is_a(value, "pandas", "DataFrame", "Series"):
        rows = value.iloc[:: max(1, len(value) // (10 * SAMPLE))]
        usage = rows.memory_usage(deep=True, index=False)
        sampled = usage.sum() if value.ndim == 2 else usage
        return float(sampled * len(value) / max(1, len(rows)) + value.index.nbytes)
    if is_a(value, "polars", "DataFrame", "Series"):
        return float(value.estimated_size())
    size = sys.getsizeof(value)
    if depth and type(value) in (list, tuple, set, frozenset, dict) and value:
        items = list(itertools.islice(value, SAMPLE if depth == 3 else 10))
        parts = items + [value[key] for key in items] if type(value) is dict else items
        return size + sum(size_of(part, depth - 1) for part in parts) * len(value) / len(items)
    return size
