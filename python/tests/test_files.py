"""The file primitives: what they do, and what they leave when they fail."""

import io
import os
import resource
import stat
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import redoubt
from redoubt import _streams
from redoubt._operation import finish

MIB = 1 << 20


def sh(sandbox, line):
    result = sandbox.run(line)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def call(sandbox, method, data=None, **params):
    """Calls a primitive with parameters that the SDK's own methods never send."""
    link = sandbox._link
    source = None if data is None else _streams.source(data, "the input")
    return finish(link.call(method, params, source))


def paths(entries):
    return [entry.path for entry in entries]


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_any_bytes_under_any_name(sandbox, workspace):
    name, data = os.fsdecode(b"new dir/ -\xff\n$(x)"), bytes(range(256)) * 9000
    assert sandbox.files.write(name, data) == len(data)
    assert (workspace / name).read_bytes() == sandbox.files.read_bytes(name) == data
    assert paths(sandbox.files.list("new dir")) == [name]


def test_paths_mean_what_they_do_to_a_command(sandbox, workspace, home):
    sandbox.files.write("~/note", "private")
    assert sh(sandbox, "cat ~/note; mkdir -p /tmp/a/b; ln -s /tmp/a/b deep") == "private"
    assert not (home / "note").exists()
    sandbox.files.write("deep/../up", "beside b")
    assert sandbox.files.read("/tmp/a/up") == "beside b"
    assert "MemTotal" in sandbox.files.read("/proc/meminfo")


@pytest.mark.parametrize(
    ("start", "end", "want"),
    [(None, None, "a\r\nb\nc"), (2, 2, "b\n"), (None, 1, "a\r\n"), (2, 99, "b\nc"), (9, None, "")],
)
def test_lines(sandbox, workspace, start, end, want):
    (workspace / "f").write_bytes(b"a\r\nb\nc")
    assert sandbox.files.read("f", start_line=start, end_line=end) == want


def test_the_results_of_read_and_write(sandbox):
    def write(**params):
        return call(sandbox, "fs.write", path="d/f", **params)

    with pytest.raises(redoubt.NotFoundError, match="create_dirs"):
        write(content="a\n")
    written = write(create_dirs=True)
    assert (written["bytes_written"], written["diff"]) == (0, "+++ (new file)")
    assert call(sandbox, "fs.read", path="d/f")["total_lines"] == 0
    write(content="a\nb\n")
    assert write(content="a\nb\n")["diff"] == "(no changes)"
    diff = write(content="a\n")["diff"]
    assert diff.startswith("--- old (3 lines)\n+++ new (2 lines)\n")
    assert diff.endswith(" a\n-b\n")
    for wrong in ({"search": "a", "replace": "b"}, {"mode": "search_replace"}, {"mode": "other"}):
        with pytest.raises(redoubt.InvalidError):
            write(**wrong)
    read = call(sandbox, "fs.read", path="d/f")
    assert read == {"content": "a\n", "total_lines": 2, "encoding": "utf-8"}
    with pytest.raises(redoubt.InvalidError, match="start_line"):
        sandbox.files.read("d/f", start_line=2, end_line=1)
    diff = write(content="é\n" * 100_000)["diff"]
    assert len(diff.encode()) <= 32_000
    assert "truncated" in diff


def test_a_read_that_is_too_large_says_how_to_go_on(sandbox, workspace):
    line = "x" * 1023 + "\n"
    (workspace / "big").write_text(line * 20_000)
    with pytest.raises(redoubt.TooLargeError, match="end_line to 8192"):
        sandbox.files.read("big")
    assert sandbox.files.read("big", end_line=8192) == line * 8192
    assert sandbox.files.read("big", start_line=19_999) == line * 2
    with pytest.raises(redoubt.TooLargeError, match="16 MiB"):
        sandbox.files.edit("big", "x", "y")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_edit_keeps_the_mode_the_mark_and_the_line_ends(sandbox, workspace, encoding, end):
    file = workspace / "f"
    file.write_bytes("\ufeffone\ntwo\nthree 🙂\n".replace("\n", end).encode(encoding))
    file.chmod(0o751)
    assert "+2½" in sandbox.files.edit("f", "one\ntwo\n", "1\n2\n2½\n")
    sandbox.files.append("f", "four\n")
    want = "\ufeff1\n2\n2½\nthree 🙂\nfour\n".replace("\n", end)
    assert file.read_bytes() == want.encode(encoding)
    assert sandbox.files.read("f") == want
    assert mode(file) == 0o751


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb\r\nc\n", "b", "x\ny", b"a\nx\r\ny\r\nc\n"),
        (b"a\r\nb", "\nb", "\nc\nd", b"a\r\nc\r\nd"),
        (b"a\nb\n", "a\r\nb", "c\r\nd", b"c\nd\n"),
        (b"\xef\xbb\xbfa\n", "\ufeffa", "b", b"\xef\xbb\xbfb\n"),
        (b"caf\xe9\nx\n", "x", "y", b"caf\xe9\ny\n"),
        (b"\0\r\nx", "x", "\n", b"\0\r\n\n"),
    ],
)
def test_an_edit_touches_nothing_else(sandbox, workspace, before, old, new, after):
    (workspace / "f").write_bytes(before)
    sandbox.files.edit("f", old, new)
    assert (workspace / "f").read_bytes() == after


@pytest.mark.parametrize(
    ("old", "why"), [("z", "not in it"), ("b", "lines 2 and 3"), ("aa", "once")]
)
def test_an_edit_must_match_once(sandbox, workspace, old, why):
    (workspace / "f").write_text("aaa\nb\nb\n")
    with pytest.raises(redoubt.InvalidError, match=why):
        sandbox.files.edit("f", old, "new")
    assert (workspace / "f").read_text() == "aaa\nb\nb\n"


def test_edits_side_by_side_are_all_kept(sandbox, workspace):
    (workspace / "f").write_text("".join(f"<{n}>" for n in range(40)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: sandbox.files.edit("f", f"<{n}>", f"{n},"), range(40)))
    assert (workspace / "f").read_text() == "".join(f"{n}," for n in range(40))


def test_new_files_follow_the_umask(make_sandbox, workspace):
    old = os.umask(0o027)
    try:
        sandbox = make_sandbox()
    finally:
        os.umask(old)
    sandbox.files.write("d/uploaded", "")
    sandbox.files.append("d/appended", "")
    sandbox.files.write("d/given", "", mode=0o755)
    modes = {path.name: mode(path) for path in workspace.rglob("*")}
    assert modes == {"d": 0o750, "uploaded": 0o640, "appended": 0o640, "given": 0o755}


@pytest.mark.parametrize("size", [3, 17 * MIB])
@pytest.mark.parametrize("linked", [False, True])
def test_a_file_that_is_replaced_keeps_its_mode_and_links(sandbox, workspace, size, linked):
    sh(sandbox, "echo old content > f; chmod 640 f; ln -s f soft" + "; ln f hard" * linked)
    sandbox.files.write("soft", b"n" * size)
    assert (workspace / "soft").is_symlink()
    assert mode(workspace / "f") == 0o640
    for name in ["f", "hard"][: 1 + linked]:
        assert (workspace / name).read_bytes() == b"n" * size
    assert len(os.listdir(workspace)) == 2 + linked


def test_a_file_that_is_granted_alone_can_be_written(make_sandbox, home):
    (home.parent / "alone").write_text("old")
    make_sandbox(rw=[home.parent / "alone"]).files.write(home.parent / "alone", "new text")
    assert (home.parent / "alone").read_text() == "new text"


@pytest.mark.parametrize("name", ["kept", "new/file"])
def test_an_upload_that_breaks_leaves_what_was_there(sandbox, workspace, eventually, name):
    class Breaking(io.RawIOBase):
        left = 8

        def read(self, size):
            assert [path.name for path in workspace.rglob("*") if path.is_file()] == ["kept"]
            self.left -= 1
            if not self.left:
                raise KeyboardInterrupt
            return b"x" * size

    (workspace / "kept").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        sandbox.files.write(name, Breaking())
    eventually(lambda: os.listdir(workspace) == ["kept"])
    assert sandbox.files.read("kept") == "old"


def test_a_write_that_finds_no_room_leaves_what_was_there(make_sandbox, workspace):
    (workspace / "kept").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MIB, limits[1]))
    try:
        files = make_sandbox().files
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for act in (files.write, files.append, lambda name, text: files.edit(name, "l", text)):
        with pytest.raises(redoubt.TooLargeError):
            act("kept", "x" * 3 * MIB)
    with pytest.raises(redoubt.TooLargeError):
        files.append("new/file", "x" * 3 * MIB)
    assert os.listdir(workspace) == ["kept"]
    files.append("kept", "er")
    assert files.read("kept") == "older"


def test_a_stalled_upload_holds_up_no_checkpoint(sandbox):
    class Slow(io.RawIOBase):
        pieces = 3

        def read(self, size):
            self.pieces -= 1
            assert sandbox.checkpoint().files == 0
            return b"x" * self.pieces

    assert sandbox.files.write("f", Slow()) == 3
    assert sandbox.checkpoint().files == 1


def test_listing(sandbox):
    sh(sandbox, "mkdir -p a/b; touch a/b/x.py a/y.txt a.py; ln -s a link")
    files, everything = sandbox.files, [".", "a", "a/b", "a/b/x.py", "a/y.txt", "a.py", "link"]
    assert paths(files.list()) == ["a", "a.py", "link"]
    assert paths(files.list(recursive=True)) == everything
    assert paths(files.list(recursive=True, pattern="*.py")) == ["a/b/x.py", "a.py"]
    assert paths(files.list("a", recursive=True, pattern="b/*")) == ["a/b/x.py"]
    for n, after in enumerate(everything, 1):
        page = call(sandbox, "fs.list", recursive=True, limit=2, after=after)
        assert [entry["path"] for entry in page["entries"]] == everything[n : n + 2]
        assert page.get("truncated", False) == (n + 2 < len(everything))
    assert files.stat("link").is_dir
    assert files.stat("link", follow_symlinks=False).target == "a"
    with pytest.raises(redoubt.InvalidError, match="pattern"):
        files.list(pattern="[")


def test_making_moving_and_removing(sandbox, workspace):
    files = sandbox.files
    files.mkdir("a/b")
    files.mkdir("a/b")
    with pytest.raises(redoubt.NotFoundError, match="parents"):
        files.mkdir("x/y", parents=False)
    sh(sandbox, "echo 1 > one; echo 2 > two; mkdir kept; touch kept/f; ln -s ../kept a/link")
    for act in (
        lambda: files.mkdir("one"),
        lambda: files.move("one", "two"),
        lambda: files.remove("a"),
    ):
        with pytest.raises(redoubt.ConflictError):
            act()
    with pytest.raises(redoubt.InvalidError, match="itself"):
        files.move("a", "a/b/c")
    files.move("one", "two", overwrite=True)
    files.remove("a", recursive=True)
    assert sh(sandbox, "find . | sort; cat two") == ".\n./kept\n./kept/f\n./two\n1\n"


def test_a_move_between_mounts_is_whole_or_nothing(sandbox, workspace):
    describe = r"find . ! -type l -printf '%p %m %T@\n' -o -printf '%p %l\n' | sort; cat l"
    before = sh(
        sandbox,
        f"mkdir -p /tmp/d/s; cd /tmp/d; echo x > s/f; chmod 707 s s/f; ln -s s/f l; {describe}",
    )
    sandbox.files.move("/tmp/d", "moved")
    assert sh(sandbox, f"test ! -e /tmp/d && cd moved && {describe}") == before
    sh(sandbox, "mkfifo moved/z")
    with pytest.raises(redoubt.InvalidError, match="fifo"):
        sandbox.files.move("moved", "/tmp/d")
    assert not sandbox.files.exists("/tmp/d")
    assert (workspace / "moved/l").read_text() == "x\n"


def test_a_folder_goes_in_and_comes_out(sandbox, home):
    source = home / "source"
    (source / "empty").mkdir(parents=True)
    (source / ("é" * 120)).write_text("#!/bin/sh\necho ran\n")
    (source / ("é" * 120)).chmod(0o755)
    (source / "run").symlink_to("é" * 120)
    for _ in range(2):
        assert sandbox.files.upload(source, "in/here").files == 2
    assert sh(sandbox, "in/here/run") == "ran\n"
    sandbox.files.download("in/here", home / "back")
    subprocess.run(["diff", "-r", "--no-dereference", source, home / "back"], check=True)
    assert os.access(home / "back/run", os.X_OK)


def archive(*members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, kind, target in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode = kind, target, 0o4755
            tar.addfile(info)
    return data.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        archive(("../out", tarfile.REGTYPE, "")),
        archive(("up", tarfile.SYMTYPE, ".."), ("up/out", tarfile.REGTYPE, "")),
        archive(("null", tarfile.CHRTYPE, "")),
        b"not an archive" * 100,
    ],
    ids=["name", "link", "device", "junk"],
)
def test_an_archive_stays_in_its_folder(sandbox, workspace, data):
    with pytest.raises(redoubt.InvalidError):
        call(sandbox, "fs.upload", data, path="into", archive=True)
    honest = archive(
        ("a/b/f", tarfile.SYMTYPE, "../../../out"),
        ("a/b/f", tarfile.REGTYPE, ""),
        ("hard", tarfile.LNKTYPE, "a/b/f"),
    )
    call(sandbox, "fs.upload", honest, path="into", archive=True)
    assert not (workspace / "out").exists()
    assert (workspace / "into/hard").samefile(workspace / "into/a/b/f")
    assert mode(workspace / "into/hard") & 0o7700 == 0o700


def peak_memory():
    """The most that each of Redoubt's own processes below this one has held, by process id."""
    peaks, todo = {}, [os.getpid()]
    while todo:
        for children in Path(f"/proc/{todo.pop()}/task").glob("*/children"):
            for pid in children.read_text().split():
                lines = Path(f"/proc/{pid}/status").read_text().splitlines()
                kib = [int(line.split()[1]) for line in lines if line.startswith("VmHWM")]
                peaks[pid] = sum(kib) << 10
                todo.append(pid)
    return peaks


@pytest.mark.once
def test_a_gigabyte_each_way_leaves_memory_flat(sandbox, workspace, home):
    with (workspace / "big").open("wb") as file:
        for offset in range(0, 10**9, 10**7):
            file.seek(offset + 10**7 - 8)
            file.write(os.urandom(8))
    sandbox.files.list()
    before = peak_memory()
    assert len(before) >= 2, "the bridge and the guest"
    assert sandbox.files.download("big", home / "big").bytes == 10**9
    assert sandbox.files.upload(home / "big", "back").bytes == 10**9
    after = peak_memory()
    assert max(after[pid] - before[pid] for pid in before) < 64 * MIB, (before, after)
    subprocess.run(["cmp", workspace / "big", workspace / "back"], check=True)
