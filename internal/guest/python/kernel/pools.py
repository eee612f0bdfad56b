"""Sees that no library waits for workers that a fork left behind."""

from __future__ import annotations

import gc
import os
import sys

from .descriptors import slurp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

GONE = "its workers did not come along from the checkpoint"
POLARS_CALLS = {
    "": ("collect_all", "concat_df"),
    "PyLazyFrame": ("collect", "profile"),
    "PyDataFrame": ("to_arrow", "to_pandas", "hash_rows", "read_", "sort", "transpose"),
}

openmp: dict[str, Callable[[int], int]] = {}
modules_seen = 0


def rest_openmp() -> None:
    """Ends GNU OpenMP's threads, for which a fork would wait for ever. They restart when needed."""
    global modules_seen
    if modules_seen != len(sys.modules):
        maps = slurp("/proc/self/maps")
        for line in maps.split(b"\n") if b"/libgomp" in maps else ():
            if b"/libgomp" in line and (path := os.fsdecode(line.split(None, 5)[5])) not in openmp:
                try:
                    import ctypes

                    openmp[path] = ctypes.CDLL(path, os.RTLD_NOLOAD).omp_pause_resource_all
                except (ImportError, OSError, AttributeError):  # it came with GCC 9
                    pass
        modules_seen = len(sys.modules)
    for pause in openmp.values():
        pause(1)  # omp_pause_soft


def repair(workers: bool, native: list[str]) -> None:
    if native:
        retire_stacks()
    if "polars" in native or "rayon" in native:
        disable_polars()
    if not workers:
        return
    kinds = {}
    for module, name, mend in (
        ("concurrent.futures.thread", "ThreadPoolExecutor", renew_threads),
        ("concurrent.futures.process", "ProcessPoolExecutor", break_processes),
        ("concurrent.futures._base", "Future", fail_running),
        ("joblib.externals.loky.process_executor", "ProcessPoolExecutor", break_loky),
        ("multiprocessing.pool", "Pool", end_pool),
        ("multiprocessing.queues", "Queue", lambda queue: queue._after_fork()),
        ("subprocess", "Popen", end_process),
    ):
        family = [kind] if (kind := getattr(sys.modules.get(module), name, None)) else []
        for kind in family:
            kinds[kind] = mend
            family += kind.__subclasses__()
    # An instance refers to its class. Unlike a list of all objects, this writes to no page.
    for found in gc.get_referrers(*kinds) if kinds else ():
        if type(found) in kinds:
            try:  # noqa: SIM105
                kinds[type(found)](found)
            except Exception:  # it was half made, or its insides have changed
                pass


def retire_stacks() -> None:
    """Makes new threads too large for the stacks of lost ones.

    A thread's handle is the address of its stack. To join a lost thread returns at once, unless
    another thread has taken its stack.
    """
    try:
        import ctypes

        libc, size = ctypes.CDLL(None), ctypes.c_size_t()
        attributes = (ctypes.c_long * 16)()  # room for a pthread_attr_t
        if not libc.pthread_getattr_default_np(attributes):
            libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
            size.value += os.sysconf("SC_PAGE_SIZE")
            libc.pthread_attr_setstacksize(attributes, size)
            libc.pthread_setattr_default_np(attributes)
    except (ImportError, AttributeError):
        pass


def fail(future: Any) -> None:
    future._condition._at_fork_reinit()
    if not future.done():
        future.set_exception(RuntimeError(f"the task cannot finish: {GONE}"))


def fail_running(future: Any) -> None:
    if future._state == "RUNNING":
        fail(future)


def renew_threads(executor: Any) -> None:
    waiting, executor._work_queue = executor._work_queue, type(executor._work_queue)()
    executor._threads = set()
    executor._idle_semaphore = type(executor._idle_semaphore)(0)
    while not waiting.empty():
        if item := waiting.get_nowait():
            fail(item.future)


def break_processes(executor: Any) -> None:
    executor._broken = GONE
    for item in list(executor._pending_work_items.values()):
        fail(item.future)


def break_loky(executor: Any) -> None:
    """joblib then makes another."""
    module = sys.modules.get("joblib.externals.loky.reusable_executor")
    if getattr(module, "_executor", None) is executor:
        vars(module)["_executor"] = None
    executor._flags.broken = RuntimeError(GONE)


def end_pool(pool: Any) -> None:
    pool._state = "TERMINATE"


def end_process(process: Any) -> None:
    """Or it would pass for one that succeeded."""
    if process.returncode is None:
        process.returncode = -9


def disable_polars() -> None:
    """Its threads are made once in a process. The guest ends any other call that needs them."""

    def refuse(*args: object, **options: object) -> NoReturn:
        raise RuntimeError(
            f"Polars cannot compute in this session: {GONE}. "
            "Pickle its frames to a file, reset the session, and load them"
        )

    module = sys.modules.get("polars._plr") or sys.modules.get("polars.polars")
    for name, starts in POLARS_CALLS.items():
        owner = getattr(module, name, None) if name else module
        for call in dir(owner):
            if call.startswith(starts) and not call.endswith("schema"):
                setattr(owner, call, refuse)
