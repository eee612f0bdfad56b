"""The kernel's loop, and all that a plain cell needs.

Every session compiles this as it starts, so the rest is in modules that load when first used. It
imports only what the interpreter has built in or has already loaded. It starts no thread and
holds no lock, so that the process can be forked between cells.
"""

from __future__ import annotations

import _ast
import _signal  # type: ignore[import-not-found]
import _weakref
import builtins
import faulthandler
import os
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder, SourceFileLoader
from os import getpid, read, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, ModuleType
    from typing import Any

# The kinds of frame, as in the guest.
REQUEST, RESULT, FAILURE, END, DATA = 1, 2, 3, 4, 14
CELL, PIPES, HELLO, VALUE, ERROR, IMAGE, TABLE, DISPLAY = range(32, 40)
PARK, REAP, FORK, MOVE, WAKE, EMIGRATE, BINDINGS = range(40, 47)

CHANNEL = 255  # out of the way of code that writes to a low descriptor by number
CO_COROUTINE = 0x80
FUTURE_ANNOTATIONS = 0x1000000

NO_IMPORTS = b"imports fail in this session: a cell may have changed sys.path or left files open"
UNDESCRIBED = b'{"type": "%s", "message": "no details, as ' + NO_IMPORTS + b'"}'
UNSERVED = b'{"message": "' + NO_IMPORTS + b'"}'

user = type(sys)("__main__")
shown: list[bytes] = []  # the frames that the running cell will answer with
lines: dict[str, tuple[int, None, list[str], str]] = {}  # cells' sources, as linecache holds them
first_path: list[str] = []  # sys.path before any cell
owner = getpid()
account: Any = None  # of the running cell's variables
armed = False  # whether SIGINT may raise: never while a frame is half read or half written
flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


def frame(kind: int, data: bytes = b"") -> bytes:
    return bytes((kind,)) + len(data).to_bytes(4, "big") + data


def send(data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        view = view[write(CHANNEL, view) :]


def take(size: int) -> bytes:
    data = b""
    while len(data) < size:
        piece = read(CHANNEL, size - len(data))
        if not piece:
            raise SystemExit  # the session is closed: flush files, run atexit
        data += piece
    return data


def header() -> tuple[int, int]:
    data = take(5)
    return data[0], int.from_bytes(data[1:], "big")


def on_interrupt(number: int, where: object) -> None:
    if armed:
        raise KeyboardInterrupt


def attempt(work: Callable[..., object], *args: object) -> BaseException | None:
    """Runs what may reach the user's code, open to interruption, and returns what it raised."""
    global armed
    error = None
    try:
        try:
            armed = True
            work(*args)
        finally:
            armed = False
    except BaseException as raised:
        armed, error = False, raised
    _signal.signal(_signal.SIGINT, on_interrupt)
    if getpid() != owner:  # the cell forked, and this is the child: it must not answer too
        try:
            from .errors import exit_child

            exit_child(error)
        finally:
            os._exit(1)
    return error


class Importer:
    """Loads the kernel's modules from memory, and watches the user's imports."""

    watched = ("linecache", "matplotlib.pyplot", "multiprocessing.context", "PIL.ImageShow")
    stale = False

    def __init__(self, sources: dict[bytes, bytes]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, part = name.partition(".")
        if package == "_redoubt":
            return ModuleSpec(name, self) if part.encode() in self.sources else None  # type: ignore[arg-type]
        if Importer.stale:
            Importer.stale = False
            forget_folders()
        if name not in self.watched:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        load = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            load(module)
            adapt(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        part = module.__name__.partition(".")[2]
        # The copy that was made before any cell could replace a builtin.
        vars(module)["__builtins__"] = globals()["__builtins__"]
        exec(compile(self.sources[part.encode()], f"<redoubt {part}>", "exec"), vars(module))


def forget_folders() -> None:
    """Lets a package that was just installed be found.

    importlib.invalidate_caches would do, but it imports importlib.metadata, which is slow.
    """
    for folder, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            sys.path_importer_cache.pop(folder, None)
        elif hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()
    namespaces: Any = getattr(sys.modules[PathFinder.__module__], "_NamespacePath", None)
    if hasattr(namespaces, "_epoch"):
        namespaces._epoch += 1


def adapt(module: Any) -> None:
    if module.__name__ == "linecache":
        module.cache.update(lines)
    else:
        from . import libraries

        libraries.adapt(module)


class Source:
    """Keeps a cell's lines, for tracebacks and `inspect`, while any of its code is alive."""

    watchers: dict[int, tuple[object, Source]] = {}  # noqa: RUF012

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        lines[name] = len(text), None, [line + "\n" for line in text.split("\n")], name
        getattr(sys.modules.get("linecache"), "cache", {})[name] = lines[name]

    def follow(self, code: CodeType) -> CodeType:
        watchers = self.watchers
        watcher = _weakref.ref(code, lambda dead: watchers.pop(id(dead)))
        watchers[id(watcher)] = watcher, self
        for constant in code.co_consts:
            if type(constant) is type(code):
                self.follow(constant)
        return code

    def __del__(self, modules: Any = sys.modules, lines: Any = lines) -> None:
        # Those are bound here, since globals may be gone when the interpreter exits.
        lines.pop(self.name, None)
        getattr(modules.get("linecache"), "cache", {}).pop(self.name, None)


def evaluate(parts: list[CodeType]) -> object:
    """Runs each, and returns the value of the last."""
    if any(code.co_flags & CO_COROUTINE for code in parts):
        from .awaiting import finish

        return finish(parts)
    value = None
    for code in parts:
        value = eval(code, vars(user))
    return value


def execute(text: str, source: Source, plain: bool) -> None:
    global flags, account
    tree: Any = compile(text, source.name, "exec", flags | _ast.PyCF_ONLY_AST, True)
    last = None
    if tree.body and type(tree.body[-1]) is _ast.Expr and not (plain and tree.body[1:]):
        last = _ast.Expression(tree.body.pop().value)
    # Both are compiled before either runs, so that a SyntaxError means that nothing happened.
    body = compile(tree, source.name, "exec", flags, True) if tree.body else None
    expression = last and compile(last, source.name, "eval", flags, True)
    if body:
        flags |= body.co_flags & FUTURE_ANNOTATIONS
    parts = [source.follow(code) for code in (body, expression) if code]
    if bindings := sys.modules.get("_redoubt.bindings") or load("bindings"):
        account = bindings.Account([name for code in parts for name in code.co_names])
    value = evaluate(parts)
    if value is None:
        return
    vars(builtins)["_"] = value
    if type(value) in (float, bool) or (type(value) is int and value.bit_length() < 1000):
        shown.append(frame(VALUE, repr(value).encode()))
    else:
        from .show import show_value

        show_value(value, plain)


def load(part: str) -> Any:
    """Returns one of the kernel's modules, or None if a cell has broken imports."""
    try:
        return __import__(part, globals(), level=1)
    except Exception:
        return None


def refuse(kind: int, request: bytes) -> None:
    """Keeps in step with the guest when a request cannot be served."""
    if kind != REQUEST:
        take(kind != REAP)  # the byte that carries descriptors
        return
    while request.startswith((b'{"method":"set"', b'{"method":"load"')) and kind != END:
        kind, size = header()
        take(size)
    send(frame(FAILURE, UNSERVED))


def run_cell(request: bytes) -> None:
    plain = bool(request[4])
    text = request[5:].decode().lstrip("\ufeff").replace("\r\n", "\n")
    if text.lstrip("\n")[:1] in (" ", "\t") and (errors := load("errors")):
        text = errors.dedent(text)
    source = Source(f"<cell {int.from_bytes(request[:4], 'big')}>", text)
    error = attempt(execute, text, source, plain)
    if "matplotlib.pyplot" in sys.modules and not plain:
        late = attempt(show_figures)
        error = late if error is None else error
    if error is not None:
        if errors := load("errors"):
            errors.report(error, source.name)
        else:
            name = type(error).__name__[:200].encode()
            shown.append(frame(ERROR, UNDESCRIBED % (name if name.isalnum() else b"Exception")))
    if account is not None:
        attempt(end_account)
    attempt(flush)
    count = len(shown)  # a thread may be adding more
    send(b"".join(shown[:count]) + frame(RESULT))
    del shown[:count]


def end_account() -> None:
    global account
    ended, account = account, None
    if told := ended.end():
        shown.append(told)


def show_figures() -> None:
    from . import figures

    figures.end_cell()


def flush() -> None:
    """Empties any buffer that the user put in the way, and reopens what the cell closed."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name, None)
        if getattr(stream, "closed", False):
            raw = open(number, "wb" if number else "rb", -1 if number == 0 else 0, closefd=False)  # noqa: SIM115
            wrapper = sys.modules["_io"].TextIOWrapper
            setattr(sys, name, wrapper(raw, "utf-8", "backslashreplace", write_through=True))
        elif number and stream is not None:
            stream.flush()


def display(*objects: object, **options: object) -> None:
    """Adds figures, images, data frames and objects with _repr_*_ methods to the cell's result.

    Anything else is printed.
    """
    from . import show

    for one in objects:
        show.display(one)


def main(sources: dict[bytes, bytes], unset: str) -> None:
    os.dup2(3, CHANNEL, inheritable=False)
    os.close(3)
    _signal.signal(_signal.SIGINT, on_interrupt)
    faulthandler.enable(all_threads=False)
    for name in unset.split():
        os.environ.pop(name, None)
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]

    # The workspace comes after the standard library, so that a json.py in it breaks nothing.
    standard = os.path.dirname(os.__file__)
    last = [i for i, at in enumerate(sys.path) if at == standard or at.endswith("lib-dynload")]
    sys.path.insert(last[-1] + 1 if last else len(sys.path), "")
    first_path[:] = sys.path
    sys.argv = [""]
    package = type(sys)("_redoubt")
    vars(package).update(__path__=[], core=sys.modules["__main__"].core)
    globals()["__package__"] = "_redoubt"
    sys.modules.update({"_redoubt": package, "_redoubt.core": package.core, "__main__": user})
    sys.meta_path.insert(0, Importer(sources))
    vars(user)["__builtins__"] = builtins
    vars(builtins)["display"] = display

    send(frame(HELLO, sys.version.split()[0].encode()))
    while True:
        kind, size = header()
        request = take(size)
        Importer.stale = True
        if kind == CELL:
            run_cell(request)
        elif server := load({REQUEST: "calls", PIPES: "channel"}.get(kind, "parking")):
            server.serve(kind, request)
        else:
            refuse(kind, request)
