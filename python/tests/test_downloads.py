"""What a download may do on the caller's side, also if the guest sends an archive of its choice."""

import contextlib
import io
import os
import tarfile

import pytest

import redoubt
from redoubt._landing import NewFolder


def member(name, content=b"", format=tarfile.PAX_FORMAT, **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(format) + content + bytes(-len(content) % 512)


def link(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=target)


def unpack(folder, *members, end=bytes(1024)):
    stream = io.BytesIO(b"".join(members) + end)
    with contextlib.closing(NewFolder(str(folder))) as landing:
        while piece := stream.read(77):
            landing.write(memoryview(piece))
        landing.finish(0)
    return [skipped["path"] for skipped in landing.skipped]


def test_a_folder_goes_in_and_comes_back_the_same(sandbox, home):
    def describe(root):
        return {
            path.relative_to(root): (
                path.lstat().st_mode,
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            )
            for path in root.rglob("*")
        }

    original = home / "original"
    deep = original / ("é" * 100) / ("x" * 200)
    deep.mkdir(parents=True)
    (deep / os.fsdecode(b"\xff \n")).write_bytes(os.urandom(3_000_001))
    (original / "empty").mkdir()
    (original / "run").touch(0o755)
    (deep / "up").symlink_to("../../run")
    assert sandbox.files.upload(original).bytes == 3_000_001
    assert not sandbox.files.download("original", home / "new/copy").skipped
    assert describe(home / "new/copy") == describe(original)


def test_links_that_lead_out_are_left_out_and_listed(sandbox, home):
    sandbox.run("mkdir d; cd d; touch a; ln -s a in; ln -s /etc/passwd abs; ln -s ../x up")
    got = sandbox.files.download("d", home / "d")
    assert sorted(skipped.path for skipped in got.skipped) == ["abs", "up"]
    assert sorted(os.listdir(home / "d")) == ["a", "in"]


def test_failures_on_the_callers_side_are_of_the_family(sandbox, home):
    sandbox.files.write("a", "x")
    with pytest.raises(redoubt.NotFoundError, match="missing"):
        sandbox.files.upload(home / "missing")
    with pytest.raises(redoubt.NotFoundError):
        sandbox.files.download("missing", home / "b")
    with pytest.raises(redoubt.InvalidError, match="is a file"):
        sandbox.files.download("a", home)
    assert not (home / "b").exists()


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_names_and_modes(home, format):
    name = "d/" + "n" * 200
    unpack(home / "out", member(name, b"content", format, mode=0o6755, mtime=86400))
    found = (home / "out" / name).stat()
    assert (found.st_size, found.st_mode & 0o7700, found.st_mtime) == (7, 0o700, 86400)


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{home}/escaped"])
def test_a_name_cannot_leave_the_folder(home, name):
    with pytest.raises(redoubt.DamagedError):
        unpack(home / "out", member(name.format(home=home), b"x"))
    assert not (home / "escaped").exists()


def test_a_chain_of_links_hard_links_and_devices_are_left_out(home):
    (home / "secret").write_text("dummy")
    skipped = unpack(
        home / "out",
        link("here", "."),
        link("out", "here/.."),
        member("hard", type=tarfile.LNKTYPE, linkname="../secret"),
        member("fifo", type=tarfile.FIFOTYPE),
        member("null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
    )
    assert skipped == ["out", "hard", "fifo", "null"]
    assert os.listdir(home / "out") == ["here"]


def test_nothing_is_written_through_a_link_that_was_there(home):
    (home / "out").mkdir()
    (home / "victim").write_text("kept")
    (home / "out/file").symlink_to(home / "victim")
    (home / "out/folder").symlink_to(home)
    unpack(home / "out", member("file", b"new"))
    with pytest.raises(redoubt.ConflictError):
        unpack(home / "out", member("folder/victim", b"new"))
    assert ((home / "out/file").read_text(), (home / "victim").read_text()) == ("new", "kept")


@pytest.mark.parametrize(
    "archive",
    [
        member("a", b"x" * 2000)[:1000],
        b"not a tar" * 100,
        member("x", format=tarfile.GNU_FORMAT, type=tarfile.XHDTYPE, size=1 << 40),
        member("x", b"0 path=a\n", type=tarfile.XHDTYPE),
    ],
    ids=["cut short", "noise", "huge header", "endless header"],
)
def test_a_bad_archive_leaves_no_part_of_a_file(home, archive):
    with pytest.raises(redoubt.DamagedError):
        unpack(home / "out", archive, end=b"")
    assert os.listdir(home / "out") == []
