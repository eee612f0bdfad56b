"""Commands in the background."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest

import redoubt
from host import sleepers


def read_until(job, ending):
    text = ""
    while not text.endswith(ending):
        output = job.read(wait=30)
        text += output.stdout
        assert output.running or text.endswith(ending), text
    return text


def test_a_conversation(sandbox):
    job = sandbox.start('while read line; do echo "got $line"; done; exit 4', stdin=True)
    assert job.read().stdout == ""
    job.write("one\n")
    assert read_until(job, "\n") == "got one\n"
    job.write(b"two\n", close=True)
    result = job.wait()
    assert (result.exit_code, result.stdout) == (4, "got one\ngot two\n")
    assert job.read().stdout == "got two\n"
    assert not job.read().running
    assert sandbox.job(job.id).read().stdout == result.stdout


def test_listing(sandbox):
    running, ended = sandbox.start("sleep 1000"), sandbox.start("true")
    ended.wait()
    listed = {job.id: job for job in sandbox.jobs()}
    assert (listed[running.id].command, listed[running.id].exit_code) == ("sleep 1000", None)
    assert (listed[ended.id].running, listed[ended.id].exit_code) == (False, 0)
    assert listed[running.id].started <= datetime.now(timezone.utc)


def test_a_wait_that_times_out_leaves_the_job_running(sandbox):
    job = sandbox.start("trap 'echo bye; exit 7' USR1; echo ready; while :; do sleep 0.05; done")
    read_until(job, "ready\n")
    for timeout in (0, 0.05):
        with pytest.raises(redoubt.TimedOutError):
            job.wait(timeout)
    job.signal(signal.SIGUSR1)
    assert job.wait().exit_code == 7


def test_kill_and_timeout(sandbox):
    killed, limited = sandbox.start("sleep 1000"), sandbox.start("sleep 1000", timeout=0.1)
    killed.kill()
    assert killed.wait().signal == signal.SIGKILL
    assert limited.wait().timed_out


def test_a_terminal_can_be_resized(sandbox):
    job = sandbox.start("stty -echo size; read _; stty size", stdin=True, terminal=(10, 20))
    assert read_until(job, "\n") == "10 20\r\n"
    job.resize(30, 40)
    job.write("\n")
    assert read_until(job, "40\r\n").strip() == "30 40"
    assert job.wait().job is None


def test_reading_never_splits_a_character(sandbox):
    job = sandbox.start(r"printf 'a\342\202'; read _; printf '\254'", stdin=True)
    assert read_until(job, "a") == "a"
    job.write("\n")
    assert read_until(job, "€") == "€"


def test_threads_that_share_a_job_each_get_different_output(sandbox):
    job = sandbox.start("for i in $(seq 20); do printf x; sleep 0.01; done")

    def drain(_):
        text = ""
        while (output := job.read(wait=30)).running:
            text += output.stdout
        return text + output.stdout

    with ThreadPoolExecutor(3) as pool:
        assert "".join(pool.map(drain, range(3))) == "x" * 20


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


def test_the_sandboxs_timeout_is_for_calls_and_not_for_jobs(make_sandbox):
    sandbox = make_sandbox(timeout=0.2)
    job = sandbox.start("cat", stdin=True)
    assert sandbox.run("sleep 600").timed_out
    assert sandbox.run("sleep 0.4", timeout=60).ok
    job.write("still here", close=True)
    assert job.wait().stdout == "still here"
    assert sandbox.start("sleep 600", timeout=0.1).wait().timed_out


def test_a_job_is_read_written_and_killed(sandbox, eventually):
    escapers = "(setsid sleep 601 &); (sleep 602 >/dev/null 2>&1 &); "
    job = sandbox.start(escapers + "while read line; do echo got $line; done", stdin=True)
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
    with pytest.raises(redoubt.NotFoundError):
        sandbox.job(99).wait()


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
