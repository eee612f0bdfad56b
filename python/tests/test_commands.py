"""Commands: arguments, input, output, timeouts and limits."""

import hashlib
import io
import os
import signal
import sys

import pytest

import redoubt
from host import sleepers

PYTHON = sys.executable


def test_a_string_goes_to_the_shell_and_the_streams_stay_apart(sandbox):
    result = sandbox.run("echo out; echo err >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
    assert not (result.ok or result.timed_out or result.truncated or result.denials or result.job)
    assert sandbox.run("true").ok


def test_arguments_arrive_byte_for_byte(sandbox):
    arguments = ["", "a b", "$HOME", "*", "'\"\\", "--", "--help", "é\n😀", b"\xff\xfe", "\udc80"]
    result = sandbox.run(["printf", "%s\\0", *arguments])
    assert result.stdout_bytes.split(b"\0")[:-1] == [os.fsencode(a) for a in arguments]
    assert "-x: not found" in sandbox.run("-x").stderr


def test_cwd_and_env_last_for_one_call(sandbox, workspace, home):
    (workspace / "sub dir").mkdir()
    show = 'printf "%s|%s" "$(pwd)" "$X"'
    result = sandbox.run(show, cwd="sub dir", env={"X": b"a=\xff"})
    assert result.stdout_bytes == os.fsencode(workspace / "sub dir") + b"|a=\xff"
    assert sandbox.run(show).stdout == f"{workspace}|"
    assert sandbox.run("pwd; echo $LANG", cwd="~", env={"X": "1"}).stdout == f"{home}\nC.UTF-8\n"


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
    assert (result.stdout, result.job) == ("so far\n", None)
    assert sleepers(sandbox) == ["1001"]
    assert [job.id for job in sandbox.jobs() if job.running] == [other.id]
    other.signal()
    assert other.wait().signal == signal.SIGTERM


def test_the_sandboxes_timeout_is_the_default_and_can_be_lifted(make_sandbox):
    sandbox = make_sandbox(timeout=0.2)
    assert sandbox.run("sleep 100").timed_out
    assert sandbox.run("sleep 0.4", timeout=0).ok
    assert sandbox.run("sleep 0.4", timeout=float("inf")).ok


def test_stdin_is_at_its_end_unless_supplied(sandbox):
    assert sandbox.run("cat; read line; echo $?").stdout == "1\n"
    assert sandbox.run("cat; cat; echo done", terminal=True).stdout == "done\r\n"
    data = os.urandom(5 << 20)
    assert sandbox.run("cat", stdin=data, max_output=8 << 20).stdout_bytes == data
    assert sandbox.run("head -c 1", stdin=b"x" * (20 << 20)).stdout == "x"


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
    failed = sandbox.run("false | cat; false")
    assert (failed.exit_code, failed.out_of_pids) == (1, False)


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


def test_what_cannot_start_says_why(sandbox, workspace):
    (workspace / "data").write_text("x")
    with pytest.raises(redoubt.NoCommandError, match="no-such-program"):
        sandbox.run(["no-such-program"])
    with pytest.raises(redoubt.NotRunnableError, match="chmod"):
        sandbox.run(["./data"])
    with pytest.raises(redoubt.NotFoundError, match="nowhere"):
        sandbox.run("true", cwd="nowhere")
    with pytest.raises(redoubt.TooLargeError, match="stdin"):
        sandbox.run("#" * 200_000)
    with pytest.raises(redoubt.InvalidError, match="max_output"):
        sandbox.run("true", max_output=1 << 30)
    assert sandbox.run(["true"]).ok


def test_a_cwd_does_not_lead_behind_the_covers(make_sandbox, workspace):
    (workspace / ".env").write_text("dummy-secret")
    (workspace / "sub").mkdir()
    (workspace / "sub" / ".env").write_text("dummy-secret")
    sandbox = make_sandbox()
    for fd in range(3, 40):
        with pytest.raises(redoubt.NotFoundError):
            sandbox.run("cat .env", cwd=f"/proc/self/fd/{fd}")
    assert sandbox.run("ls -A", cwd="sub").stdout == ".env\n"


def test_the_callers_pager_and_editor_count_only_if_named(make_sandbox, monkeypatch):
    monkeypatch.setenv("PAGER", "sleep 600")
    monkeypatch.setenv("EDITOR", "sleep 600")
    git = "git -c user.name=a -c user.email=a@example.com"
    script = f"git init -q && {git} commit -q --allow-empty -m one && {git} commit -q --amend --allow-empty && git log"  # noqa: E501
    r = make_sandbox().run(script, terminal=True)
    assert r.ok
    assert "one" in r.stdout
    assert make_sandbox(env={"PAGER": "mine"}).run("echo $PAGER").stdout == "mine\n"


def test_capped_output_is_streamed_whole_and_its_gap_is_counted(sandbox):
    pieces = []
    script = "printf start; yes € | tr -d '\\n' | head -c 3000000; printf end; echo err >&2"
    r = sandbox.run(script, max_output=1001, on_stdout=pieces.append)
    assert (r.truncated, r.stdout_size, r.stderr) == (True, 3_000_008, "err\n")
    head, gap, tail = r.stdout_bytes.decode().split("\n")
    assert head.startswith("start€")
    assert tail.endswith("€end")
    assert str(r.stdout_size - len((head + tail).encode())) in gap
    assert "".join(pieces) == "start" + "€" * 1_000_000 + "end"


def test_the_largest_output_fits_whatever_it_holds(sandbox):
    r = sandbox.run("head -c 8388608 /dev/zero | tee /dev/stderr", max_output=8 << 20)
    assert r.stdout_bytes == r.stderr_bytes == bytes(8 << 20)


def test_a_reader_that_gives_up_frees_the_command(sandbox, eventually):
    def refuse(_):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        sandbox.run("sleep 600 & yes", on_stdout=refuse)
    eventually(lambda: sleepers(sandbox) == [])


def test_denials_belong_to_their_call(make_sandbox, workspace):
    (workspace / ".env").write_text("dummy-secret")
    sandbox = make_sandbox()
    r = sandbox.run("cat .env")
    assert (r.stdout, [d.target for d in r.denials]) == ("", [f"{workspace}/.env"])
    assert sandbox.run("true").denials == []
    assert sandbox.run("touch /usr/redoubt-test").denials[0].guess


def test_a_secret_that_the_host_replaces_stays_hidden(make_sandbox, workspace):
    (workspace / ".env").write_text("dummy-one")
    sandbox = make_sandbox()
    for i in range(20):
        (workspace / "new").write_text(f"dummy-{i}")
        assert sandbox.run("cat new").stdout == f"dummy-{i}"
        (workspace / "new").rename(workspace / ".env")
        assert sandbox.run("cat .env").stdout == ""


def test_memory_is_reported_for_the_call_that_ran_out(make_sandbox):
    sandbox = make_sandbox(memory="64M")
    bystander = sandbox.start("cat", stdin=True)
    assert sandbox.run("head -c 500000000 /dev/zero | tail -n 1 >/dev/null").out_of_memory
    assert not sandbox.run("false").out_of_memory
    bystander.write(close=True)
    r = bystander.wait()
    assert (r.ok, r.out_of_memory) == (True, False)
