"""The endpoints of `redoubt serve --exec-api`, as the Excel Analysis Agent calls them."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from exec_server import app  # noqa: F401
from host import PROGRAM, until

# ruff: noqa: F811
pytestmark = pytest.mark.embedded
PLOT = "import matplotlib.pyplot as plt\n"


def test_the_apps_order_of_calls(app):
    health = app.get("/health")
    assert (health["status"], health["sandbox_dir"]) == ("healthy", str(app.sandbox))
    message = "Session first did not exist (nothing to reset)"
    assert app.post("/reset", session_id="first") == {"success": True, "message": message}
    assert app.post("/execute", code="x = 6 * 7\nprint(x)\nx", session_id="first", more=1) == {
        "success": True,
        "output": "42\n",
        "error": None,
        "plots": [],
        "tables": [],
    }
    names = "print([n for n in dir() if n[0] != '_'], plots_dir, repr(__file_path))"
    assert app.output(names, "first") == f"['plots_dir', 'x'] {app.folder('first')}/plots ''"
    listed = app.get("/sessions")
    assert "first" in listed["sessions"]
    assert listed["count"] == len(listed["sessions"]) == health["active_sessions"] + 1

    app.output("open('kept.txt', 'w').write('kept'); plots_dir = None", "first")
    assert app.output("print(plots_dir)", "first") == str(app.folder("first") / "plots")
    assert app.post("/reset", session_id="first")["message"] == "Session first reset successfully"
    assert "first" in app.get("/sessions")["sessions"]
    assert app.output("print('x' in dir(), open('kept.txt').read())", "first") == "False kept"


def test_a_failure_has_its_output_and_its_traceback(app):
    code = "import sys\nprint('out'); print('err', file=sys.stderr)\ndef f(): 1 / 0\nf()"
    result = app.post("/execute", code=code)
    assert (result["success"], result["output"]) == (False, "out\n")
    lines = result["error"].splitlines()
    assert lines[0] == lines[-1] == "ZeroDivisionError: division by zero"
    assert lines[1:-1] == [
        "Traceback (most recent call last):",
        '  File "<string>", line 4, in <module>',
        '  File "<string>", line 3, in f',
    ]
    assert app.error("x = (").startswith("SyntaxError: ")
    assert app.error("sys.exit(3)").startswith("SystemExit: 3")
    text = "é\U0001f600\\ \"' \u2028<&>"
    assert app.output(f"\ufeffprint(f.__name__)\r\nprint({text!r})\r\n") == f"f\n{text}"


def test_plots(app):
    plots = app.folder() / "plots"
    first = app.execute(PLOT + "plt.plot([1, 2]); plt.show(); plt.figure('a b/c'); plt.plot([3])")
    assert first["plots"] == [str(plots / "a_b_c.png"), str(plots / "figure_1.png")]
    assert all(Path(path).read_bytes().startswith(b"\x89PNG") for path in first["plots"])
    assert app.execute("plt.plot([2, 1])")["plots"] == [str(plots / "figure_2.png")]
    assert app.output("print(plt.get_fignums(), plt.get_backend().lower())") == "[] agg"

    write = "for name in 'small.txt', 'nodot': open(f'{plots_dir}/{name}', 'w').write('x')"
    assert app.execute(write)["plots"] == [str(plots / "small.txt")]
    assert app.execute(write)["plots"] == []
    app.error("plt.plot([1]); 1 / 0")


def test_code_makes_no_link_for_the_app_to_follow(app):
    secret = str(app.root / ".env")
    assert "PermissionError" in app.error(f"import os; os.symlink({secret!r}, 'plots/a')", "links")
    child = f"import subprocess; print(subprocess.call(['ln', '-s', {secret!r}, 'plots/a']))"
    assert app.output(child, "links") == "1"
    assert list((app.folder("links") / "plots").iterdir()) == []
    assert app.execute("os.rename('data', 'plots/a.png')", "links")["plots"] == []


def test_tables(app):
    code = """import pandas as pd
second = pd.DataFrame({'a': [1, 2], 'b': ['x', 'é']})
first, long, _hidden = (pd.DataFrame({'n': range(n)}) for n in (100, 101, 1))
class Broken(pd.DataFrame):
    def to_markdown(self): raise ValueError
broken = Broken()
print(second.to_markdown())"""
    result = app.execute(code)
    markdown = result["output"].rstrip("\n")
    assert [(t["name"], t["shape"]) for t in result["tables"]] == [
        ("second", [2, 2]),
        ("first", [100, 1]),
    ]
    assert result["tables"][0]["markdown"] == markdown
    assert (app.folder() / "tables/second.md").read_text() == f"# second\n\n{markdown}"
    assert (app.folder() / "tables/second.csv").read_text() == ",a,b\n0,1,x\n1,2,é\n"
    assert app.execute("pass")["tables"] == result["tables"]
    result = app.execute("first = pd.DataFrame({'n': ['<' * 1_000_000]})")
    assert [t["name"] for t in result["tables"]] == ["second"]
    assert "first is too large" in result["output"]
    app.output("del first")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/execute", {}),
        ("/execute", {"code": 1}),
        ("/execute", {"code": "#" * (3 << 20)}),
        ("/execute", []),
        ("/install", {"package": "a"}),
        ("/preload", {"file_path": "a.csv", "shared": "maybe"}),
        *(
            ("/execute", {"code": "", "session_id": name})
            for name in ("", "..", "../venv", "a/b", "a\0", "a\n", "x" * 201, 7)
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_malformed_body(app, path, body):
    before = app.get("/sessions")
    reply = app.client.post(path, json=body)
    assert (reply.status_code, reply.json()["detail"][0]["loc"][0]) == (422, "body")
    assert app.get("/sessions") == before


def test_sessions_are_apart(app):
    one, other = "né 1*", "other"
    app.output(PLOT + "secret = 1; plt.figure(); open('mine.txt', 'w'); open('/tmp/t', 'w')", one)
    assert (app.folder(one) / "mine.txt").exists()
    look = f"""import os, sys
print('secret' in dir(), 'matplotlib' in sys.modules, os.listdir('..'))
print(*map(os.path.exists, [{str(app.folder(one) / "mine.txt")!r}, '/tmp/t']))"""
    assert app.output(look, one) == f"True True [{one!r}]\nTrue True"
    assert app.output(look, other) == "False False ['other']\nFalse False"


def test_what_a_session_reads_and_writes(app):
    assert app.output("import os; print(os.getcwd())") == str(app.folder())
    for name in ("data/source.csv", str(app.data / "source.csv")):
        assert app.output(f"print(open({name!r}).readline())") == "city,sales"
    for name in (app.data / "new", app.sandbox / "venv/new"):
        assert "Read-only" in app.error(f"open({str(name)!r}, 'w')")
    assert "FileNotFoundError" in app.error(f"open({str(app.root / '.env')!r})")


def test_a_folder_that_the_user_deletes_comes_back(app):
    app.output("x = 1", "tidy")
    shutil.rmtree(app.folder("tidy"))
    assert app.output("open('new', 'w').close(); print(x)", "tidy") == "1"
    assert (app.folder("tidy") / "new").exists()


@pytest.mark.parametrize("crash", ["os.kill(os.getpid(), 11)", "os._exit(0)"])
def test_a_crash_is_an_error_and_the_session_starts_again(app, crash):
    app.output("x = 1")
    assert "variables are lost" in app.error(f"import os; x = 1; {crash}", "crash")
    assert app.output("print('x' in dir(), plots_dir)", "crash").startswith("False /")
    assert app.output("print(x)") == "1"


def test_a_loop_holds_up_no_other_session_and_no_reset(app):
    stubborn = "import signal, time\nsignal.signal(2, signal.SIG_IGN)\nopen('began', 'w').close()\n"
    with ThreadPoolExecutor() as threads:
        looping = threads.submit(app.error, stubborn + "while True: time.sleep(0.01)", "loop")
        until((app.folder("loop") / "began").exists)
        assert app.output("print(1)") == "1"
        assert not looping.done()
        app.post("/reset", session_id="loop")
        assert "was reset" in looping.result()
    assert app.output("print(2)", "loop") == "2"


@pytest.mark.once
def test_fifty_sessions_at_once(app):
    names = [f"many-{n}" for n in range(50)]
    # Each waits for the file until all fifty are running.
    code = f"""import os, time
open('began', 'w').close()
while not os.path.exists({str(app.data / "go")!r}): time.sleep(0.2)
me = os.path.basename(os.getcwd())"""
    with ThreadPoolExecutor(50) as threads:
        running = [threads.submit(app.output, code, name) for name in names]
        try:
            until(lambda: all((app.folder(name) / "began").exists() for name in names))
        finally:
            (app.data / "go").touch()
        assert [one.result() for one in running] == [""] * 50
        assert list(threads.map(lambda name: app.output("print(me)", name), names)) == names
        list(threads.map(lambda name: app.post("/reset", session_id=name), names))


def test_only_the_owner_drives_it(app):
    body, before = {"code": "", "session_id": "intruder"}, app.get("/sessions")
    for header, status in [
        ({"Origin": "http://example.test"}, 403),
        ({"Host": "example.test"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Authorization": "Bearer wrong"}, 401),
    ]:
        assert app.client.post("/execute", json=body, headers=header).status_code == status
    assert app.client.post("/rpc", json={}).status_code == 404
    token = (app.home / ".local/state/redoubt/gateway/token").read_text().strip()
    assert app.get(f"/t/{token}/sessions") == before

    curl = ["curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", app.url + "/health"]
    inside = [PROGRAM, "run", "--net", "host", "--no-checkpoint", "--", *curl]
    statuses = [
        subprocess.run(command, cwd=app.data, env=app.env, capture_output=True, text=True).stdout
        for command in (curl, inside)
    ]
    assert statuses[0] == "200" != statuses[1]


def test_a_port_in_use_and_wrong_flags(app):
    for flags, said in [
        (["--exec-api", "--listen", app.url[len("http://") :]], "already listens"),
        (["--pool", "1"], "only for --exec-api"),
        (["--exec-api", "--pool", "-1"], "out of range"),
        (["--exec-api", "--ro", "missing"], "no such folder"),
    ]:
        command = [PROGRAM, "serve", *flags]
        ended = subprocess.run(command, cwd=app.root, env=app.env, capture_output=True, text=True)
        assert (ended.returncode, said in ended.stderr) == (125, True), ended.stderr
