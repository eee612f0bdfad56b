"""Commands in the background."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest

import redoubt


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


def test_an_unknown_job(sandbox):
    with pytest.raises(redoubt.NotFoundError):
        sandbox.job(999).wait()
