"""The environment of `redoubt serve --exec-api`, its warm sandboxes, its timeout and its expiry."""

import ensurepip
import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from exec_server import new_app, python_on_path  # noqa: F401
from host import until
from local_index import Index, wheel

# ruff: noqa: F811
pytestmark = pytest.mark.embedded
STAND_INS = """pandas numpy openpyxl matplotlib seaborn scipy statsmodels scikit_learn tabulate
python_dateutil xlrd charset_normalizer"""


@pytest.mark.once
def test_the_environment_is_set_up_used_and_rebuilt(new_app):
    app, wheels = new_app, new_app.home / "wheels"
    wheels.mkdir()
    app.env |= {"PATH": python_on_path(), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    app.launch()
    assert app.process.wait(120) == 125
    assert "no such package" in app.log.read_text()

    bundled = Path(ensurepip.__file__).with_name("_bundled")
    kept_apart = sysconfig.get_config_var("WHEEL_PKG_DIR")  # as on Debian
    shutil.copy(next(Path(kept_apart or bundled).glob("pip-*.whl")), wheels)
    for name in [*STAND_INS.split(), "byhand"]:
        file, content = wheel(name, "1.0")
        (wheels / file).write_bytes(content)
    app.start()
    assert any("installing" in s and "seaborn" in s for s in app.log.read_text().splitlines())
    assert app.output("import seaborn, statsmodels; x = 1; print(seaborn.VERSION)") == "1.0"
    subprocess.run([app.sandbox / "venv/bin/pip", "install", "byhand"], env=app.env, check=True)
    assert app.output("import byhand; print(x)") == "1"

    shutil.rmtree(app.sandbox)
    assert "has been rebuilt" in app.error("x")
    assert app.output("import seaborn; open('new', 'w').close(); print('x' in dir())") == "False"
    assert (app.folder() / "new").exists()
    assert app.error("import byhand", "other").startswith("ModuleNotFoundError")


@pytest.mark.once
def test_an_install_reaches_every_session(new_app, request):
    app, index = new_app, Index()
    request.addfinalizer(index.close)
    index.add(wheel("one", "1.0", {"one/old.py": ""}), wheel("one", "2.0"), wheel("needed", "1.0"))
    index.add(wheel("two", "1.0", requires=["needed; extra == 'x'"], extras=["x"], script="two"))
    app.env["PIP_INDEX_URL"] = index.url()
    app.borrow_packages()
    app.start("--pool", "0")
    assert app.error("import one").startswith("ModuleNotFoundError")
    result = app.post("/install", package_name="one == 1.0, two[x]>=1,<2")
    assert (result["success"], result["error"], "needed" in result["output"]) == (True, None, True)
    assert app.output("import one.old, needed; print(one.VERSION)") == "1.0"
    assert subprocess.check_output([app.sandbox / "venv/bin/two"], text=True) == "1.0\n"

    assert app.post("/install", package_name="one>=2")["success"]
    assert app.output("import one; print(one.VERSION)", "other") == "2.0"
    assert app.error("import one.old", "other").startswith("ModuleNotFoundError")
    assert len(list(app.sandbox.glob("venv/lib/*/site-packages/one-*"))) == 1
    for name, why in [("absent", "no such package"), ("--target=x", "option"), ("", "no package")]:
        result = app.post("/install", package_name=name)
        assert not result["success"]
        assert result["error"].startswith(f"Error installing {name}: ")
        assert why in result["error"]


def test_a_warm_sandbox_a_wide_grant_and_the_timeout(new_app):
    app = new_app
    app.borrow_packages()
    (app.folder("warm") / "plots").mkdir(parents=True)
    (app.folder("warm") / "old.txt").write_text("old")
    (app.folder("other") / "plots").mkdir(parents=True)
    (app.root / ".env").write_text("KEY=dummy")
    (app.root / "notes.txt").write_text("notes")
    app.start("--pool", "1", "--timeout", "5s", "--ro", ".")
    until(lambda: app.get("/health")["warm_sandboxes"] == 1)
    code = """import os, sys
print({'pandas', 'matplotlib.pyplot'} <= set(sys.modules), 'pandas' in dir(), os.listdir('..'))
print([open(name).read() for name in ('old.txt', '../../../notes.txt', '../../../.env')])"""
    assert app.output(code, "warm") == "True False ['warm']\n['old', 'notes', '']"

    result = app.execute("import time; x = 1; print('so far'); time.sleep(600)", "warm")
    assert (result["success"], result["output"]) == (False, "so far\n")
    assert result["error"].startswith("Code execution timed out after 5 seconds. ")
    assert app.output("print(x)", "warm") == "1"
    app.stop()
    listed = subprocess.check_output([app.process.args[0], "sandbox", "list"], env=app.env)
    assert b"running" not in listed
    assert (app.folder("warm") / "old.txt").exists()


@pytest.mark.once
def test_a_data_folder_that_is_newer_than_the_warm_sandbox(new_app):
    app = new_app
    app.borrow_packages()
    app.data.rmdir()
    app.start("--pool", "1")
    until(lambda: app.get("/health")["warm_sandboxes"] == 1)
    app.data.mkdir()
    (app.data / "upload.txt").write_text("first")
    assert app.output("print(open('data/upload.txt').read())") == "first"


def test_expiry_keeps_files_and_is_told(new_app):
    app = new_app
    app.borrow_packages()
    app.start("--pool", "0", "--session-ttl", "300ms")
    app.output("import time; x = 1; time.sleep(0.6); open('kept', 'w').close()")
    app.output("pass", "other")
    until(lambda: app.get("/sessions")["count"] == 0)
    assert "variables are gone" in app.post("/reset", session_id="other")["message"]
    assert "variables are gone" in app.error("open('ran', 'w')")
    assert [(app.folder() / name).exists() for name in ("kept", "ran")] == [True, False]


@pytest.mark.once
def test_a_preload_stays_under_the_ceiling(new_app):
    app, ceiling = new_app, new_app.home / "ceiling.json"
    app.borrow_packages()
    folders = {"allowWrite": [str(app.root)], "allowRead": [sys.base_prefix, sys.prefix]}
    ceiling.write_text(json.dumps({"filesystem": folders}))
    for folder in (app.root, app.home):
        (folder / "a.csv").write_text("a\n1\n")
    (app.data / "private").write_text("dummy")
    app.set_policy(denyRead=[str(app.data / "private").replace("[", "\\[")])
    app.start("--pool", "1", "--ceiling", ceiling)
    assert app.output("print(len(open('data/private').read()))") == "0"
    app.preload(app.root / "a.csv")
    assert app.output("print(__preloaded_df.a[0])") == "1"
    app.preload(app.home / "a.csv")
    assert "ceiling" in app.output("import os; assert not os.path.exists(__file_path)")
