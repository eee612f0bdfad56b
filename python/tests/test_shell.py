"""Commands and background jobs."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import redoubt

ESCAPERS = "(setsid sleep 601 &); (sleep 602 >/dev/null 2>&1 &); "


def sleepers(sandbox):
    """The arguments of the sleeps that are alive in a sandbox."""
    script = "for p in /proc/[0-9]*; do tr '\\0' ' ' <$p/cmdline; echo; done"
    lines = sandbox.run(script).stdout.splitlines()
    return sorted(line.split()[1] for line in lines if line.startswith("sleep "))


def test_streams_and_status(sandbox):
    r = sandbox.run("echo out; echo err >&2; exit 3")
    assert (r.exit_code, r.stdout, r.stderr, r.job) == (3, "out\n", "err\n", None)
    r = sandbox.run("kill -TERM $$")
    assert (r.exit_code, r.signal) == (143, 15)


def test_arguments_arrive_byte_for_byte(sandbox):
    words = ["--help", "", "a b", "$HOME", "é\n", os.fsdecode(b"\xff\xfe")]
    r = sandbox.run(["printf", "%s\\0", *words])
    assert r.stdout_bytes.split(b"\0")[:-1] == [os.fsencode(word) for word in words]
    assert "-x: not found" in sandbox.run("-x").stderr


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


def test_cwd_and_env(sandbox, workspace, home):
    (workspace / "sub").mkdir()
    assert sandbox.run("pwd").stdout == f"{workspace}\n"
    assert sandbox.run("pwd", cwd="sub").stdout == f"{workspace}/sub\n"
    assert sandbox.run("pwd", cwd="~").stdout == f"{home}\n"
    assert sandbox.run("echo $A $LANG", env={"A": "1"}).stdout == "1 C.UTF-8\n"
    assert sandbox.run("echo $A").stdout == "\n"


def test_a_cwd_does_not_lead_behind_the_covers(make_sandbox, workspace):
    (workspace / ".env").write_text("dummy-secret")
    (workspace / "sub").mkdir()
    (workspace / "sub" / ".env").write_text("dummy-secret")
    sandbox = make_sandbox()
    for fd in range(3, 40):
        with pytest.raises(redoubt.NotFoundError):
            sandbox.run("cat .env", cwd=f"/proc/self/fd/{fd}")
    assert sandbox.run("ls -A", cwd="sub").stdout == ".env\n"


def test_stdin_is_at_its_end_unless_supplied(sandbox):
    assert sandbox.run("cat; echo done").stdout == "done\n"
    assert sandbox.run("cat; cat; echo done", terminal=True).stdout == "done\r\n"
    data = os.urandom(5 << 20)
    assert sandbox.run("cat", stdin=data, max_output=8 << 20).stdout_bytes == data
    assert sandbox.run("head -c 1", stdin=b"x" * (20 << 20)).stdout == "x"
    assert sandbox.run("echo next").stdout == "next\n"


def test_pagers_and_editors_do_not_wait(make_sandbox, monkeypatch):
    monkeypatch.setenv("PAGER", "sleep 600")
    monkeypatch.setenv("EDITOR", "sleep 600")
    git = "git -c user.name=a -c user.email=a@example.com"
    script = f"git init -q && {git} commit -q --allow-empty -m one && {git} commit -q --amend --allow-empty && git log"  # noqa: E501
    r = make_sandbox().run(script, terminal=True)
    assert r.ok
    assert "one" in r.stdout
    assert make_sandbox(env={"PAGER": "mine"}).run("echo $PAGER").stdout == "mine\n"


def test_output_is_capped_and_never_splits_a_character(sandbox):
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


def test_a_child_lives_on_as_a_job(sandbox, workspace):
    os.mkfifo(workspace / "go")
    r = sandbox.run("echo early; (read _ <go; yes | head -c 5000000; echo late) &", max_output=1000)
    assert (r.stdout, r.exit_code) == ("early\n", 0)
    assert [(j.id, j.running) for j in sandbox.jobs()] == [(r.job, True)]
    assert sandbox.run("echo >go").job is None
    job = sandbox.job(r.job)
    assert job.wait().stdout_size == 5_000_005
    news = job.read()
    assert (news.dropped, news.running) == (5_000_005 - 1000, False)
    assert news.stdout.endswith("y\nlate\n")


def test_a_timeout_ends_only_its_own_tree(sandbox):
    other = sandbox.start("sleep 600")
    r = sandbox.run(ESCAPERS + "echo so far; trap '' TERM; sleep 603", timeout=1)
    assert (r.timed_out, r.stdout, r.job) == (True, "so far\n", None)
    assert sleepers(sandbox) == ["600"]
    other.signal()
    assert other.wait().signal == signal.SIGTERM


def test_the_sandboxs_timeout_is_for_calls_and_not_for_jobs(make_sandbox):
    sandbox = make_sandbox(timeout=0.2)
    job = sandbox.start("cat", stdin=True)
    assert sandbox.run("sleep 600").timed_out
    assert sandbox.run("sleep 0.4", timeout=60).ok
    job.write("still here", close=True)
    assert job.wait().stdout == "still here"
    assert sandbox.start("sleep 600", timeout=0.1).wait().timed_out


def test_a_job_is_read_written_and_killed(sandbox, eventually):
    job = sandbox.start(ESCAPERS + "while read line; do echo got $line; done", stdin=True)
    assert job.read().stdout == ""
    job.write("one\n")
    assert job.read(wait=60).stdout == "got one\n"
    with pytest.raises(redoubt.TimedOutError):
        job.wait(0)
    eventually(lambda: sleepers(sandbox) == ["601", "602"])
    job.kill()
    assert job.wait().signal == signal.SIGKILL
    assert sleepers(sandbox) == []
    with pytest.raises(redoubt.ConflictError, match="ended"):
        job.write("two\n")
    with pytest.raises(redoubt.InvalidError, match="no input"):
        sandbox.start("true").write("x")
    with pytest.raises(redoubt.InvalidError, match="no signal"):
        job.signal(1000)
    with pytest.raises(redoubt.NotFoundError):
        sandbox.job(99).read()


def test_a_job_with_a_terminal(sandbox):
    job = sandbox.start("stty -echo size; read _; stty size", terminal=(10, 20), stdin=True)
    assert job.read(wait=60).stdout.startswith("10 20")
    job.resize(30, 40)
    job.write("\n")
    r = job.wait()
    assert (r.stdout.split()[-2:], r.job) == (["30", "40"], None)


def test_jobs_are_bounded(sandbox):
    jobs = [sandbox.start(["sleep", "600"]) for _ in range(128)]
    with pytest.raises(redoubt.TooLargeError, match="128 jobs"):
        sandbox.start("true")
    assert sandbox.run("kill -KILL -1").ok
    while any(j.running for j in sandbox.jobs()):
        pass
    kept = {j.id for j in sandbox.jobs()}
    assert len(kept) == 64
    with pytest.raises(redoubt.NotFoundError, match="forgotten"):
        next(job for job in jobs if job.id not in kept).wait()
    assert sandbox.start("true").wait().ok


def test_calls_run_side_by_side(sandbox, workspace):
    os.mkfifo(workspace / "meet")
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(sandbox.run, "cat meet")
        assert sandbox.run("echo hello >meet").ok
        assert reader.result().stdout == "hello\n"


def test_a_reader_that_gives_up_frees_the_command(sandbox, eventually):
    def refuse(_):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        sandbox.run("sleep 600 & yes", on_stdout=refuse)
    eventually(lambda: sleepers(sandbox) == [])


def test_memory_is_reported_for_the_call_that_ran_out(make_sandbox):
    sandbox = make_sandbox(memory="64M")
    bystander = sandbox.start("cat", stdin=True)
    assert sandbox.run("head -c 500000000 /dev/zero | tail -n 1 >/dev/null").out_of_memory
    assert not sandbox.run("false").out_of_memory
    bystander.write(close=True)
    r = bystander.wait()
    assert (r.ok, r.out_of_memory) == (True, False)


def test_processes_are_reported_for_the_call_that_ran_out(make_sandbox):
    sandbox = make_sandbox(pids=40)
    r = sandbox.run("for i in $(seq 100); do sleep 600 & done; wait")
    assert r.out_of_pids
    if r.job:
        sandbox.job(r.job).kill()
    r = sandbox.run("false | cat; false")
    assert (r.exit_code, r.out_of_pids) == (1, False)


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


def test_a_sandbox_outlives_the_thread_that_made_it(make_sandbox):
    made = []
    thread = threading.Thread(target=lambda: made.append(make_sandbox()))
    thread.start()
    thread.join()
    assert made[0].run("echo alive").stdout == "alive\n"
