"""What a session of the execution server does inside its sandbox: runs, plots, tables, preloads."""

from __future__ import annotations

import builtins
import contextlib
import glob
import importlib
import json
import linecache
import os
import re
import sys
import threading
import time
import warnings
from typing import Any, Callable

MAX_ROWS = 100
MAX_TABLES = 4 << 20  # bytes of JSON in one reply
MAX_ERROR = 100_000
LOAD_PATIENCE = 10

display = vars(builtins)["display"]  # before any code can replace it
Reader = Callable[[str], "tuple[Any, list[str]]"]


class Reply(dict):  # type: ignore[type-arg]
    """Reaches the server as one of the cell's displays."""

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        return {"application/x-exec-reply": json.dumps(self)}

    def send(self) -> None:
        display(self)


class Load(threading.Thread):
    """A preload. It ends with a frame or an error."""

    def __init__(self, read: Reader, path: str, version: int, refusal: str) -> None:
        super().__init__(daemon=True)
        self.read, self.path, self.version, self.error = read, path, version, refusal
        self.frame: Any = None
        self.notes: list[str] = []
        self.told = False
        self.start()

    def run(self) -> None:
        try:
            if not self.error:
                self.frame, self.notes = self.read(self.path)
        except Exception as error:
            self.error = f"{type(error).__name__}: {str(error).strip()[:2000]}"


class Session:
    def __init__(self, read: Reader) -> None:
        self.read, self.loads = read, dict[str, Load]()
        self.names = vars(sys.modules["__main__"])
        self.folder = self.plots = self.path = ""
        self.shared = False
        # Since 3.13 these hold the text of -c, which tracebacks would show for the code's own.
        linecache.cache.pop("<string>", None)
        getattr(linecache, "_interactive_cache", {}).clear()
        warnings.filterwarnings("ignore", ".*non-(interactive|GUI)")
        # A figure must stay open after show(), to be saved.
        sys.modules["_redoubt.core"].load("libraries").FILE_BACKENDS += ("agg",)
        os.environ.update(MPLBACKEND="agg", MPLCONFIGDIR="/tmp/.matplotlib")

    def prepare(self, fonts: dict[str, str], warm: bool) -> None:
        """Takes matplotlib's lists of fonts, which take seconds to make, or hands them back."""
        cache = os.environ["MPLCONFIGDIR"]
        os.makedirs(cache, exist_ok=True)
        for name, text in fonts.items():
            write(os.path.join(cache, name), text)
        for module in ("pandas", "matplotlib.pyplot", "tabulate", "openpyxl") if warm else ():
            with contextlib.suppress(Exception):  # whoever imports it will see why
                importlib.import_module(module)
        with contextlib.suppress(Exception):
            if warm:
                sys.modules["pandas"].DataFrame({"a": [1.5]}).to_markdown()
        made = {}
        for path in () if fonts else glob.glob(f"{cache}/fontlist*.json"):
            with open(path, encoding="utf-8") as file:
                made[os.path.basename(path)] = file.read()
        Reply(fonts=made).send()

    def enter(self, folder: str) -> None:
        self.folder, self.plots = folder, os.path.join(folder, "plots")
        os.chdir(folder)
        os.environ["PWD"] = folder
        self.make_folders()

    def make_folders(self) -> None:
        for name in ("plots", "tables"):
            path = os.path.join(self.folder, name)
            if os.path.islink(path) or os.path.isfile(path):
                os.replace(path, path + ".moved")
            os.makedirs(path, exist_ok=True)

    def preload(self, files: list[dict[str, Any]], last: str, shared: bool) -> None:
        self.path, self.shared = last, shared
        for file in files:
            path = file["path"]
            if path not in self.loads or self.loads[path].version != file["version"]:
                self.loads[path] = Load(self.read, path, file["version"], file["refusal"])

    def predefine(self) -> None:
        self.make_folders()
        deadline = time.monotonic() + LOAD_PATIENCE
        for load in self.loads.values():
            load.join(max(0, deadline - time.monotonic()))
            if load.is_alive():
                print(f"[{load.path} is still being preloaded]")
            elif load.error and not load.told:
                print(f"[could not preload {load.path}: {load.error}]")
                load.told = True
        last = self.loads.get(self.path)
        self.names.update({"plots_dir": self.plots, "__file_path": self.path})
        self.names["__preload_error"] = last.error if last else ""
        ready = [load for load in self.loads.values() if load.frame is not None]
        self.names.pop("__preloaded_df", None)
        # Another file's frame must not pass for that of one that failed.
        if last is not None and last.frame is not None:
            load = last if self.shared else ready[0]
            self.names.update({"__preloaded_df": load.frame, "__preload_notes": load.notes})

    def execute(self, code: str) -> None:
        owner = os.getpid()
        try:
            self.predefine()
            before = set(os.listdir(self.plots))
            exec(compile(code.lstrip("\ufeff"), "<string>", "exec", dont_inherit=True), self.names)
            if os.getpid() == owner:
                self.make_folders()
                self.save_figures(before)
                new = sorted(name for name in set(os.listdir(self.plots)) - before if "." in name)
                Reply(plots=new, tables=self.tables()).send()
        except BaseException as error:
            Reply(error=describe(error)).send()
            raise  # for the engine to tell whether the policy was the cause
        finally:
            if pyplot := sys.modules.get("matplotlib.pyplot"):
                pyplot.close("all")

    def save_figures(self, before: set[str]) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        count = 0
        for number in pyplot.get_fignums() if pyplot else ():
            figure = sys.modules["matplotlib.pyplot"].figure(number)
            if label := figure.get_label():
                name = safe(label) + ".png"
            else:
                count = max(count + 1, number)
                while (name := f"figure_{count}.png") in before:
                    count += 1
            path = os.path.join(self.plots, name)
            if not os.path.lexists(path):
                figure.savefig(path, dpi=150, bbox_inches="tight")

    def tables(self) -> list[dict[str, object]]:
        kind = getattr(sys.modules.get("pandas"), "DataFrame", ())
        found, room = [], MAX_TABLES
        for name, frame in list(self.names.items()):
            if not isinstance(frame, kind) or str(name).startswith("_"):
                continue
            with contextlib.suppress(Exception):  # the code itself has succeeded
                if table := self.save_table(str(name), frame):
                    # It is escaped once more on its way, and < > & take six bytes each.
                    text = json.dumps(json.dumps(table))
                    size = len(text) + 5 * sum(map(text.count, "<>&"))
                    if size <= room:
                        found.append(table)
                        room -= size
                    else:
                        print(f"[the table {name} is too large to return; see tables/{name}.md]")
        return found

    def save_table(self, name: str, frame: Any) -> dict[str, object] | None:
        if len(frame) > MAX_ROWS:
            return None
        markdown, stem = frame.to_markdown(), os.path.join(self.folder, "tables", safe(name))
        with contextlib.suppress(OSError, UnicodeError):
            write(stem + ".md", f"# {name}\n\n{markdown}")
            frame.to_csv(stem + ".csv")
        return {"name": name, "markdown": markdown, "shape": frame.shape}


def safe(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name).encode()[:240].decode(errors="ignore")


def write(path: str, text: str) -> None:
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)


def describe(error: BaseException) -> str:
    """Returns `Type: message` and the traceback, without Redoubt's frames."""
    kernel = sys.modules["_redoubt.core"].load("errors")
    return str(kernel.clip(f"{kernel.summary(error)}\n{kernel.format_error(error)}", MAX_ERROR))
