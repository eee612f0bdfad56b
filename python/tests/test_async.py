"""AsyncSandbox."""

import asyncio
import contextlib
import os
from pathlib import Path

import pytest

import redoubt


def in_sandbox(story):
    """Makes a test of a coroutine that takes a sandbox."""

    def test(workspace, home):
        async def main():
            async with redoubt.AsyncSandbox(workspace) as sandbox:
                await story(sandbox, home)

        asyncio.run(main())

    return test


@in_sandbox
async def test_the_whole_surface(sandbox, home):
    await sandbox.files.write("d/a.txt", "one\n")
    saved = await sandbox.checkpoint()
    await sandbox.files.edit("d/a.txt", "one", "two")
    assert (await sandbox.run(["cat", "d/a.txt"])).stdout == "two\n"
    await sandbox.restore(saved)
    await sandbox.files.download("d", home / "copy")
    await sandbox.files.upload(home / "copy")
    assert await sandbox.files.read("copy/a.txt") == "one\n"

    py = sandbox.python()
    await py.set(x=[1, 2])
    await py.run("x.append(3)")
    assert await py.get("x") == [1, 2, 3]

    job = await sandbox.start("cat", stdin=True)
    await job.write("hi", close=True)
    assert (await job.wait()).stdout == "hi"
    with pytest.raises(redoubt.NotFoundError):
        await sandbox.files.read("missing")


@in_sandbox
async def test_calls_run_side_by_side(sandbox, _):
    barrier = "touch at-{0}; until [ $(ls | wc -l) = 10 ]; do sleep 0.05; done; printf {0}"
    results = await asyncio.gather(*(sandbox.run(barrier.format(i)) for i in range(10)))
    assert "".join(result.stdout for result in results) == "0123456789"


@in_sandbox
async def test_input_is_sent_while_an_async_callback_takes_output(sandbox, _):
    data, pieces = os.urandom(3 << 20).hex(), []

    async def keep(text):
        await asyncio.sleep(0)
        pieces.append(text)

    await sandbox.run("cat", stdin=data, on_stdout=keep)
    assert "".join(pieces) == data


@in_sandbox
async def test_cancelling_interrupts_the_call_and_spares_the_rest(sandbox, _):
    py, saved = sandbox.python(), await sandbox.checkpoint()
    await py.run("import time; kept = 42")
    for run, work in (
        (sandbox.run, "echo; sleep 1000"),
        (py.run, "print(flush=True); time.sleep(1000)"),
    ):
        started = asyncio.Event()
        task = asyncio.create_task(run(work, on_stdout=lambda _, event=started: event.set()))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await sandbox.restore(saved, paths=".")  # refused if the call were still running
    assert (await py.run("kept")).value == "42"
    assert "1000" not in (await sandbox.run("cat /proc/[0-9]*/cmdline")).stdout.split("\0")


def bytes_in_open_files(folder):
    """An unfinished download has no name."""
    size = 0
    for fd in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            size += fd.stat().st_size if fd.readlink().parent == folder else 0
    return size


@in_sandbox
async def test_a_cancelled_download_leaves_the_old_file(sandbox, home):
    await sandbox.run("truncate -s 2G /tmp/large", check=True)
    target = home / "out/large"
    target.parent.mkdir()
    target.write_text("old")
    task = asyncio.create_task(sandbox.files.download("/tmp/large", target))
    while bytes_in_open_files(target.parent) < 1 << 20:
        assert not task.done()
        await asyncio.sleep(0.001)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert [(p.name, p.read_text()) for p in target.parent.iterdir()] == [("large", "old")]


def test_a_sandbox_starts_when_awaited_and_is_tied_to_no_loop(workspace):
    sandbox = redoubt.AsyncSandbox(workspace)
    with pytest.raises(redoubt.InvalidError, match="async with"):
        asyncio.run(sandbox.run("true"))

    async def start_twice():
        async def start():
            return (await sandbox).id

        return await asyncio.gather(start(), start())

    try:
        assert asyncio.run(start_twice()) == [sandbox.id] * 2
        assert asyncio.run(sandbox.run("echo hi")).stdout == "hi\n"
    finally:
        asyncio.run(sandbox.close())


def test_a_blocking_sandbox_works_inside_a_loop_and_refuses_async_callbacks(sandbox):
    async def main():
        return sandbox.run("echo hi").stdout

    assert asyncio.run(main()) == "hi\n"
    with pytest.raises(redoubt.InvalidError, match="AsyncSandbox"):
        sandbox.run("echo hi", on_stdout=lambda _: main())
