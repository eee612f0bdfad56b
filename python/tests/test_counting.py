"""verify.test, on the real pytest."""

import sys

import pytest

from redoubt import Check

SUITE = """
import subprocess, sys, pytest

@pytest.mark.parametrize("n", [1, 2])
def test_one(n):
    assert n == 1, "not one"

def test_inner():
    subprocess.run([sys.executable, "-m", "pytest", "inner.py"])
    assert 0, "after a pytest of its own"

class TestOthers:
    def test_error(self, no_such_fixture): pass
    def test_skip(self): pytest.skip()
"""
PYTEST = f"{sys.executable} -m pytest"


@pytest.fixture
def project(make_sandbox, workspace):
    (workspace / "test_a.py").write_text(SUITE)
    (workspace / "inner.py").write_text("def test_a(): pass\ndef test_b(): assert 0\n")
    quiet = {"PYTEST_ADDOPTS": "-p no:cacheprovider", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return make_sandbox(python=sys.executable, env=quiet)


def counts(run):
    return run.total, run.passes, run.failures, run.errors, run.skipped


@pytest.mark.once
@pytest.mark.parametrize("command", [f"{PYTEST} -qq | tail", f"{PYTEST} --junitxml=/tmp/own.xml"])
def test_pytest_is_counted(project, workspace, command):
    run = project.test(command)
    assert (run.passed, counts(run)) == (False, (5, 1, 2, 1, 1))
    failing = {f.name: f.message for f in run.failing}
    assert sorted(failing) == [
        "test_a.py::TestOthers::test_error",
        "test_a.py::test_inner",
        "test_a.py::test_one[2]",
    ]
    assert "not one" in failing["test_a.py::test_one[2]"]
    assert run.summary.startswith("❌ Tests failed.")
    assert "redoubt-tests" not in run.output
    assert {p.name for p in workspace.iterdir()} <= {"test_a.py", "inner.py", "__pycache__"}
    assert project.run("ls /dev/shm").stdout == ""


@pytest.mark.once
def test_every_pytest_of_a_makefile_counts(project, workspace):
    (workspace / "broken.py").write_text("import no_such_module")
    (workspace / "Makefile").write_text(
        f"test:\n\t-@PYTHONPATH=. {PYTEST} -qqx -k one\n\t@{PYTEST} -q broken.py\n"
    )
    run = project.test("make test")
    assert counts(run) == (3, 1, 1, 1, 0)
    assert run.failing[1].name == "broken.py"
    assert "no_such_module" in run.failing[1].message


@pytest.mark.once
def test_a_check_needs_tests_that_pass(project, workspace):
    check = Check(tests=f"{PYTEST} -k 'skip or (one and not 2)'")
    assert project.run("true", verify=check).verification.tests.passes == 1
    found = project.run("sed -i s/test_one/one/ test_a.py", verify=check).verification
    assert (found.outcome, found.rolled_back) == ("failed", True)
    assert "At least 1 must pass" in found.summary


def test_reports_and_what_cannot_be_counted(sandbox, workspace):
    report = '<testsuite><testcase name="a"/><testcase name="b"><skipped/></testcase></testsuite>'
    (workspace / "out/deep").mkdir(parents=True)
    (workspace / "out/stale.xml").write_text(report)
    write = "cp stale.xml new.xml; cp stale.xml deep/new.xml"
    run = sandbox.test(write, cwd="out", report="**/*.xml", min_tests=2)
    assert (run.passed, counts(run)) == (True, (4, 2, 0, 0, 2))
    for command, options, why in [
        ("true", {}, "neither pytest nor go test"),
        ("true", {"report": "out/stale.xml"}, "wrote no report"),
        ("true", {"report": "none/*.xml"}, "wrote no report"),
        ("echo '<a' > r.xml", {"report": "*.xml"}, "r.xml is not a JUnit XML report"),
    ]:
        run = sandbox.test(command, **options)
        assert (run.passed, run.counted, run.total, why in run.summary) == (True, False, None, True)
    assert not sandbox.test("true", min_tests=1).passed
    assert sandbox.test("sleep 100", timeout=0.1).timed_out
