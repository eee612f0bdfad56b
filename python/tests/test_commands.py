"""Commands: arguments, input, output, timeouts and limits."""

import hashlib
import io
import os
import sys

import pytest

import redoubt

PYTHON = sys.executable


def sleepers(sandbox):
    """Returns the arguments of the sleep commands that are alive in the sandbox."""
    listed = sandbox.run("cat /proc/[0-9]*/cmdline 2>/dev/null").stdout.split("\0")
    return sorted(after for word, after in zip(listed, listed[1:]) if word == "sleep")


def test_a_string_goes_to_the_shell_and_the_streams_stay_apart(sandbox):
    result = sandbox.run("echo out; echo err >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert not (result.ok or result.timed_out or result.truncated or result.denials)
    assert sandbox.run("true").ok


def test_arguments_arrive_byte_for_byte(sandbox):
    arguments = ["", "a b", "$HOME", "*", "'\"\\", "--", "--help", "é\n😀", b"\xff\xfe", "\udc80"]
    result = sandbox.run(["printf", "%s\\0", *arguments])
    assert result.stdout_bytes.split(b"\0")[:-1] == [os.fsencode(a) for a in arguments]


def test_cwd_and_env_last_for_one_call(sandbox, workspace):
    (workspace / "sub dir").mkdir()
    show = 'printf "%s|%s" "$(pwd)" "$X"'
    result = sandbox.run(show, cwd="sub dir", env={"X": b"a=\xff"})
    assert result.stdout_bytes == os.fsencode(workspace / "sub dir") + b"|a=\xff"
    assert sandbox.run(show).stdout == f"{workspace}|"


def test_a_signal_is_reported(sandbox):
    result = sandbox.run("kill -TERM $$")
    assert (result.exit_code, result.signal) == (143, 15)
    assert sandbox.run("true").signal is None


def test_a_background_child_does_not_hold_the_call_and_lives_on(sandbox, workspace, eventually):
    flood = "until [ -e go ]; do sleep 0.02; done; head -c 30000000 /dev/zero; echo end; touch done"
    result = sandbox.run(f"({flood}) & echo started")
    assert result.stdout == "started\n"
    (workspace / "go").touch()
    eventually((workspace / "done").exists)  # so its output was drained, with nobody reading
    job, kept, dropped = sandbox.job(result.job), b"", 0
    while True:
        output = job.read(wait=30)
        kept, dropped = kept + output.stdout_bytes, dropped + output.dropped
        if not output.running:
            break
    assert kept.endswith(b"\0end\n")
    assert len(kept) <= 8 << 20
    assert len(kept) + dropped >= 30_000_004


def test_a_timeout_ends_the_whole_tree_and_nothing_else(sandbox):
    other = sandbox.start(["sleep", "1001"])
    tree = "(setsid sleep 1002 &); ( (sleep 1003 &) & ); trap '' TERM; echo so far; sleep 1004"
    result = sandbox.run(tree, timeout=1)
    assert result.timed_out
    assert not result.ok
    assert result.stdout == "so far\n"
    assert sleepers(sandbox) == ["1001"]
    assert [job.id for job in sandbox.jobs() if job.running] == [other.id]


def test_the_sandboxes_timeout_is_the_default_and_can_be_lifted(make_sandbox):
    sandbox = make_sandbox(timeout=0.2)
    assert sandbox.run("sleep 100").timed_out
    assert sandbox.run("sleep 0.4", timeout=0).ok
    assert sandbox.run("sleep 0.4", timeout=float("inf")).ok


def test_stdin_is_at_its_end_unless_supplied(sandbox):
    assert sandbox.run("cat; read line; echo $?").stdout == "1\n"


@pytest.mark.parametrize("terminal", [False, True])
def test_pagers_and_editors_do_not_wait(sandbox, terminal):
    git = "git -c user.name=T -c user.email=t@example.com"
    sandbox.run(f"git init -q /tmp/r && cd /tmp/r && seq 500 > f && {git} add f", check=True)
    assert not sandbox.run(f"{git} commit", cwd="/tmp/r", terminal=terminal, timeout=30).timed_out
    shown = sandbox.run("git --paginate diff --cached", cwd="/tmp/r", terminal=terminal, timeout=30)
    assert shown.ok
    assert "500" in shown.stdout


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: "é\r\n", "é\r\n".encode()),
        (lambda: "", b""),
        (lambda: b"\xff\0", b"\xff\0"),
        (lambda: memoryview(b"abcdef")[::2], b"ace"),
        (lambda: io.BytesIO(b"\xfe"), b"\xfe"),
        (lambda: io.StringIO("ü"), "ü".encode()),
    ],
)
def test_stdin_is_text_bytes_or_a_file(sandbox, make, expected):
    assert sandbox.run("cat", stdin=make()).stdout_bytes == expected


def test_input_is_sent_while_output_arrives(sandbox, home):
    data = os.urandom(8 << 20).hex()
    (home / "input").write_text(data)
    echoed = hashlib.sha256()
    with open(home / "input", "rb") as file:
        result = sandbox.run("cat", stdin=file, on_stdout=lambda text: echoed.update(text.encode()))
    assert echoed.digest() == hashlib.sha256(data.encode()).digest()
    assert result.stdout_size == len(data)


def test_input_may_wait_for_output(sandbox):
    read, write = os.pipe()
    with open(read, "rb") as theirs, open(write, "wb", 0) as ours:
        ours.write(b"skipped\nbuffered\n")
        theirs.readline()
        result = sandbox.run(
            'read a; printf "name?"; read b; printf "$a $b" >&2',
            stdin=theirs,
            on_stdout=lambda _: ours.write(b"Ada\n"),
        )
    assert result.stderr == "buffered Ada"


def test_a_command_need_not_read_its_input(sandbox):
    with open("/dev/zero", "rb") as endless:
        assert sandbox.run("head -c 3", stdin=endless).stdout_bytes == bytes(3)
    assert sandbox.run("cat").stdout == ""


def test_output_is_streamed_before_the_end(sandbox, workspace):
    seen = []

    def release(text):
        seen.append(text)
        sandbox.files.write("go", "")  # a callback may make calls of its own

    waits = "printf first >&2; until [ -e go ]; do sleep 0.02; done; echo last"
    result = sandbox.run(waits, on_stderr=release)
    assert seen == ["first"]
    assert (result.stdout, result.stderr) == ("last\n", "first")


def test_streaming_never_splits_a_character(sandbox):
    pieces = []
    bytewise = r"for b in '\360' '\237' '\230' '\200' '\303'; do printf $b; sleep 0.03; done"
    sandbox.run(bytewise, on_stdout=pieces.append)
    assert pieces == ["😀", "\ufffd"]


@pytest.mark.parametrize("limit", [1000, 1001, 1002])
def test_capped_output_keeps_head_and_tail_in_whole_characters(sandbox, limit):
    code = "print('HEAD' + '€' * 100000 + 'TAIL', end='')"
    result = sandbox.run([PYTHON, "-c", code], max_output=limit)
    assert result.truncated
    assert result.stdout_size == 300_008
    assert result.stdout.startswith("HEAD€")
    assert result.stdout.endswith("€TAIL")
    assert "\ufffd" not in result.stdout
    assert len(result.stdout_bytes) < limit + 200


def test_a_flood_is_capped_in_memory_and_on_disk(sandbox, home):
    result = sandbox.run("head -c 50000000 /dev/urandom; echo small >&2")
    assert (result.stdout_size, result.stderr) == (50_000_000, "small\n")
    assert len(result.stdout_bytes) < (1 << 20) + 200
    assert sum(file.stat().st_size for file in home.rglob("*") if file.is_file()) < 10 << 20


def test_output_can_be_had_as_bytes(sandbox):
    result = sandbox.run(r"printf 'a\377\r\n'; printf '\0\376' >&2")
    assert (result.stdout_bytes, result.stderr_bytes) == (b"a\xff\r\n", b"\0\xfe")
    assert result.stdout == "a\ufffd\r\n"


def test_a_terminal(sandbox):
    assert (
        sandbox.run("test -t 0 && test -t 1 && stty size", terminal=(33, 99)).stdout == "33 99\r\n"
    )
    assert sandbox.run("stty size", terminal=True).stdout == "24 80\r\n"
    assert not sandbox.run("test -t 1").ok


def test_running_out_of_memory_is_reported_as_that(make_sandbox):
    sandbox = make_sandbox(memory="200M")
    hog = "import time; kept = [b'x' * 10**7 for _ in range(100)]; time.sleep(30)"
    result = sandbox.run([PYTHON, "-c", hog])
    assert result.out_of_memory
    assert not result.ok
    modest = sandbox.run([PYTHON, "-c", "b'x' * 10**7"])
    assert modest.ok
    assert not modest.out_of_memory


def test_running_out_of_processes_is_reported_as_that(make_sandbox, eventually):
    sandbox = make_sandbox(pids=40)
    result = sandbox.run("for i in $(seq 200); do sleep 1000 & done; wait", timeout=10)
    assert result.out_of_pids
    if result.job:
        sandbox.job(result.job).kill()
        sandbox.job(result.job).wait()
    modest = sandbox.run("true & true & wait")
    assert modest.ok
    assert not modest.out_of_pids


def test_busy_cpus_do_not_take_the_guest_along(sandbox):
    result = sandbox.run("for i in 1 2 3 4; do while :; do :; done & done; wait", timeout=0.5)
    assert result.timed_out
    assert sandbox.run("echo alive").stdout == "alive\n"


def test_check_raises_with_the_result(sandbox):
    with pytest.raises(redoubt.CommandFailedError, match=r"exited with 2\nno \\x1b\[2J") as raised:
        sandbox.run(r"printf 'no \033[2J' >&2; exit 2", check=True)
    assert raised.value.result.exit_code == 2
    with pytest.raises(redoubt.CommandFailedError, match="timed out"):
        sandbox.run("sleep 100", timeout=0.1, check=True)
    assert sandbox.run("echo fine", check=True).stdout == "fine\n"
