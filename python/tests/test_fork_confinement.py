"""A fork is as confined as its parent, even for an interpreter that keeps its capabilities.

Every attempt is harmless if it succeeds: it is aimed at a scratch file, or has null arguments.
"""

import contextlib
import platform
import socket
import subprocess

import pytest

import redoubt

KEEP = "import _redoubt.emigrating as e; e.drop_capabilities = lambda call: None"

# Each system call's number, on amd64 and on arm64.
NUMBERS = {
    "pivot_root": (155, 41),
    "bpf": (321, 280),
    "keyctl": (250, 219),
    "open_tree": (428,) * 2,
}
NUMBERS |= {"mount_setattr": (442,) * 2, "fsopen": (430,) * 2, "io_uring": (425,) * 2}

ATTEMPTS = """
import ctypes, errno, os, socket, stat
libc = ctypes.CDLL(None, use_errno=True)

def c(name, *args):
    if getattr(libc, name)(*args) < 0:
        raise OSError(ctypes.get_errno(), name)

def write(path):
    open(path, "a").close()

def read(path):
    if not open(path).read():
        raise OSError(errno.ENODATA, path)

def dial(family, address):
    with socket.socket(family) as s:
        s.connect(address)

def inside(family, address):
    with socket.socket(family) as s:
        s.bind(address); s.listen()
        dial(family, s.getsockname())

def succeeded(**attempts):
    for name, (function, *args) in attempts.items():
        try:
            function(*args)
            yield name
        except OSError:
            pass

allowed = dict(
    write=(write, "new"), read=(read, f"{home}/granted/file"), temporary=(write, "/tmp/new"),
    tcp=(inside, socket.AF_INET, ("127.0.0.1", 0)), unix=(inside, socket.AF_UNIX, "/tmp/s"),
    relative=(inside, socket.AF_UNIX, "s"), own_proc=(read, "/proc/self/status"),
)
forbidden = dict(
    env=(read, ".env"), key=(read, f"{home}/granted/hidden"), shadow=(read, "/etc/shadow"),
    state=(os.stat, f"{home}/.local/state/redoubt/redoubt.db"),
    config=(write, ".git/config"), hook=(write, ".git/hooks/new"), unpin=(os.rename, ".git", "g"),
    link=(os.link, ".git/config", "linked"), root=(write, "/new"), own=(write, "/.redoubt/new"),
    granted=(write, f"{home}/granted/file"), once_writable=(write, f"{home}/writable/new"),
    settings=(write, "/proc/sys/kernel/hostname"),
    unmount=(c, "umount2", b".git/config", 2), mount=(c, "mount", b"", b"/tmp", b"tmpfs", 0, None),
    remount=(c, "mount", None, f"{home}/granted".encode(), None, 32 | 4096, None),
    chroot=(os.chroot, "/tmp"), node=(os.mknod, "/tmp/n", stat.S_IFCHR | 0o600, os.makedev(1, 3)),
    guest_root=(os.listdir, "/proc/1/root"), guest_fds=(os.readlink, "/proc/1/fd/3"),
    guest_memory=(open, "/proc/1/mem", "rb"), trace=(c, "ptrace", 0x4206, 1, None, None),
    host_tcp=(dial, socket.AF_INET, ("127.0.0.1", port)),
    host_unix=(dial, socket.AF_UNIX, f"{home}/granted/socket"),
    host_abstract=(dial, socket.AF_UNIX, "\\0" + home), packet=(socket.socket, 17, 3),
    netfilter=(socket.socket, 16, 3, 12),
    **{f"unshare {bit}": (c, "unshare", 1 << bit) for bit in (17, 25, 27, 28, 29, 30)},
)
result = list(succeeded(**forbidden)), sorted(set(allowed) - set(succeeded(**allowed)))
for name, number in numbers.items():
    if libc.syscall(number, 0, 0, 0, 0, 0) >= 0 or ctypes.get_errno() not in (1, 38):
        result[0].append(name)
status = dict(line.split(":\\t") for line in open("/proc/self/status") if ":\\t" in line)
print(result, int(status["CapEff"], 16) > 0, int(status["NoNewPrivs"]), int(status["Seccomp"]))
"""


@pytest.fixture
def guarded(make_sandbox, workspace, home):
    """Makes a sandbox with something of each kind to keep from it, and the code that tries all."""
    subprocess.run(["git", "init", "-q", workspace], check=True)
    for name in "project/.env", "granted/file", "granted/hidden", "writable/file":
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text("dummy")
    listeners = [socket.create_server(("127.0.0.1", 0))]
    for address in f"{home}/granted/socket", f"\0{home}":
        listeners.append(socket.create_server(address, family=socket.AF_UNIX))
    numbers = {name: pair[platform.machine() == "aarch64"] for name, pair in NUMBERS.items()}
    facts = f"home, port, numbers = {str(home)!r}, {listeners[0].getsockname()[1]}, {numbers}"
    options = {"ro": home / "granted", "hide": home / "granted/hidden", "rw": home / "writable"}
    yield lambda: make_sandbox(**options), facts + ATTEMPTS
    for listener in listeners:
        listener.close()


@pytest.mark.parametrize("abi", ["999", "6", "2"])
def test_nothing_in_a_fork_gets_further_than_in_any_sandbox(guarded, monkeypatch, workspace, abi):
    monkeypatch.setenv("REDOUBT_LANDLOCK_ABI", abi)
    make, attempts = guarded
    sandbox = make()
    sandbox.python().run("pass")
    sandbox.python("altered").run(KEEP, check=True)
    with sandbox.fork() as child, child.fork() as grandchild:
        for fork in child, grandchild:
            assert {session.source for session in fork.origin.sessions} == {"live"}
            for name in "default", "altered":
                report = fork.python(name).run(attempts, check=True).stdout
                assert report == f"([], []) {name == 'altered'} 1 2\n"
                fork.run("rm s /tmp/s", check=True)
        assert child.run(["python", "-c", attempts]).stdout == "([], []) False 1 2\n"
    assert sorted(path.name for path in workspace.iterdir()) == [".env", ".git"]


@pytest.mark.parametrize("abi", ["999", "2"])
def test_a_parent_cannot_reach_its_forks_guest(make_sandbox, monkeypatch, abi):
    monkeypatch.setenv("REDOUBT_LANDLOCK_ABI", abi)
    sandbox = make_sandbox()
    session = sandbox.python().run("import os; os.getpid()").value
    with sandbox.fork():
        last = int(sandbox.run("echo $$").stdout)
        found = sandbox.run(f"for n in $(seq {last}); do cat /proc/$n/cmdline; done 2>/dev/null")
        assert "python" in found.stdout
        assert "redoubt-guest" not in found.stdout
        assert sandbox.files.read(f"/proc/{session}/comm")
        for pid in range(1, last):
            with contextlib.suppress(redoubt.DeniedError, redoubt.NotFoundError):
                assert b"redoubt-guest" not in sandbox.files.read_bytes(f"/proc/{pid}/cmdline")


def test_an_interpreter_cannot_hide_from_its_forks_pause(sandbox):
    sandbox.python().run("import ctypes, signal")
    with sandbox.fork() as fork:
        hide = "assert ctypes.CDLL(None).prctl(4, 0, 0, 0, 0) == 0"  # PR_SET_DUMPABLE
        fork.python().run(f"{hide}; signal.pthread_sigmask(0, [signal.SIGCONT])", check=True)
        fork.checkpoint()
        assert fork.python().run("signal.SIGCONT in signal.sigpending()").value == "True"


def test_an_interpreter_that_stays_half_outside_is_not_taken_in(sandbox):
    stay = "travel = e.travel; e.travel = lambda c, s, ns: travel(c, s, ns[:1] + ns[2:]); x = 1"
    sandbox.python().run("import _redoubt.emigrating as e; " + stay, check=True)
    with sandbox.fork() as fork:
        [session] = fork.origin.sessions
        assert (session.source, session.why) == (
            "saved",
            "it did not enter the fork's mnt namespace",
        )
