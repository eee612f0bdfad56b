"""`/preload` of `redoubt serve --exec-api`, with files as people save them."""

import openpyxl
import pytest

from exec_server import app  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.embedded
SHOW = "print(__preloaded_df.to_dict('list'))"
PLAIN = "city,sales,n\nMalmö,1234.5,1\nLima,4.25,2\n"
TABLE = {"city": ["Malmö", "Lima"], "sales": [1234.5, 4.25], "n": [1, 2]}


def test_statuses_and_which_frame_is_chosen(app):
    one, two, source = app.data / "one.CSV", app.data / "two.csv", app.data / "source.csv"
    one.write_text("a\n1\n")
    two.write_text("a\n2\n")
    assert app.preload("data/one.CSV") == {"status": "loading", "cache_key": f"default::{one}"}
    assert app.output(SHOW + "; print(__file_path)") == f"{{'a': [1]}}\n{one}"
    assert app.preload(one) == {"status": "already_cached", "cache_key": f"default::{one}"}
    app.preload(two)
    assert app.output(SHOW + "; print(__file_path)") == f"{{'a': [1]}}\n{two}"
    assert app.preload(source) == {"status": "already_cached_shared", "file_path": str(source)}
    assert app.output("print(__preloaded_df.pop('sales').sum())") == "7"
    assert app.get("/health")["preloaded_files"] == app.get("/sessions")["preloaded_files"] == 2

    assert app.preload(two, shared=True)["status"] == "already_cached"
    app.post("/reset")
    assert app.get("/health")["preloaded_files"] == 0
    assert app.output("print('__preloaded_df' in dir())") == "False"
    assert app.preload(two)["status"] == app.preload(source)["status"] == "already_cached_shared"
    assert app.output("print(__preloaded_df.sales.sum())") == "7"


def test_a_file_elsewhere_is_for_its_session_alone(app):
    uploads = app.home.parent / "uploads"
    uploads.mkdir()
    (app.home / "link").symlink_to(uploads)
    path = app.home / "link" / "q1 [final].csv"
    path.write_text("a\n1\n")
    (uploads / "beside.csv").write_text("a\n9\n")
    app.output("kept = 1", "owner")
    app.preload(path, "owner")
    look = f"import os; print(os.path.exists({str(path)!r}) and os.listdir({str(uploads)!r}))"
    assert app.output(look, "owner") == str([path.name])
    assert app.output(look) == "False"
    assert "Read-only" in app.error("open(__file_path, 'a')", "owner")

    (uploads / "beside.csv").replace(path)
    assert app.preload(path, "owner")["status"] == "loading"
    both = "print(kept, __preloaded_df.a[0], open(__file_path).read().split())"
    assert app.output(both, "owner") == "1 9 ['a', '9']"
    app.error("os._exit(1)", "owner")
    assert app.output(SHOW, "owner") == "{'a': [9]}"


def test_the_session_is_told_why_not(app):
    (app.home / ".ssh").mkdir()
    (app.home / ".ssh/key").write_text("dummy")
    (app.data / "empty.csv").touch()
    (app.data / "cut.xlsx").write_bytes(b"PK\x03\x04")
    app.output("open('mine.csv', 'w').write('a\\n1\\n')")
    for path, why in [
        (app.data / "missing.csv", "no such file"),
        (app.data / "empty.csv", "EmptyDataError"),
        (app.data / "cut.xlsx", "zip"),
        (app.home.parent, "not a plain file"),
        (app.home / ".ssh/key", "credentials"),
        (app.home / ".local/state/redoubt/gateway/token", "own state"),
        (app.root / ".env", "hidden"),
        (app.folder() / "mine.csv", "hidden"),
    ]:
        app.preload(path, "told")
        said = app.output("assert '__preloaded_df' not in dir()", "told")
        assert said.startswith(f"[could not preload {path}: ")
        assert why in said
        assert app.output("print(__preload_error)", "told") in said
    app.preload(app.folder() / "mine.csv")
    assert app.output("print(repr(__preload_error))") == "''"


def test_a_workbook_with_a_title(app):
    book = openpyxl.Workbook()
    for row in [["Sales"], [], list(TABLE), *zip(*TABLE.values())]:
        book.active.append(row)
    book.create_sheet("Notes")
    book.save(app.data / "book.xlsx")
    app.preload(app.data / "book.xlsx", "book")
    assert app.output(SHOW, "book") == str(TABLE)
    assert "'Notes'" in app.output("print(__preload_notes)", "book")


EUROPEAN = "city;sales;n\r\nMalmö;1.234,5;1\r\nLima;4,25;2\r\n"
RUSSIAN = {"город": ["Москва столица России", "Нижний Новгород"], "число": [1, 2]}
FILES = {
    "bom": (PLAIN.encode("utf-8-sig"), TABLE),
    "cp1252": (PLAIN.encode("cp1252"), TABLE),
    "unicode text": (PLAIN.replace(",", "\t").encode("utf-16"), TABLE),
    "old mac": (PLAIN.replace("\n", "\r").encode(), TABLE),
    "bars": (PLAIN.replace(",", "|").encode(), TABLE),
    "european": (EUROPEAN.encode("cp1252"), TABLE),
    "declared": (("sep=;\r\n" + EUROPEAN).encode("utf-8-sig"), TABLE),
    "title": (("Sales, 2024\n\n" + EUROPEAN).encode(), TABLE),
    "padded": (("Sales,,,\n,,,\n" + PLAIN.replace("\n", ",\n") + ",,,\n").encode(), TABLE),
    "trailing": (PLAIN.replace("1\n", "1,\n").replace("2\n", "2,\n").encode(), TABLE),
    "cp1251": (
        "город;число\nМосква столица России;1\nНижний Новгород;2\n".encode("cp1251"),
        RUSSIAN,
    ),
    "one column": (b"price\n1,5\n2,25\n", {"price": [1.5, 2.25]}),
    "one column of text": (b"name\nAda\nBo\n", {"name": ["Ada", "Bo"]}),
    "semicolons in text": (b"id,tags\n1,a;b\n2,c;d\n", {"id": [1, 2], "tags": ["a;b", "c;d"]}),
    "dates": (b"day;x\n01.02.2024;1,5\n", {"day": ["01.02.2024"], "x": [1.5]}),
    "thousands": (b"a;b\n1.234;0,5\n", {"a": [1234], "b": [0.5]}),
    "ambiguous": (b"a\tb\n1,234\t2\n", {"a": ["1,234"], "b": [2]}),
    "spaces": (PLAIN.replace(",", ", ").encode(), TABLE),
    "grouped": (PLAIN.replace("1234.5", '"1,234.5"').encode(), TABLE),
    "quoted": (b'a,b\n"x,\n;y",2\n', {"a": ["x,\n;y"], "b": [2]}),
}


@pytest.mark.parametrize("name", FILES)
def test_text_as_people_save_it(app, name):
    content, table = FILES[name]
    (app.data / f"{name}.xls").write_bytes(content)  # as exports are often named
    app.preload(app.data / f"{name}.xls", "text", shared=True)
    assert app.output(SHOW, "text") == str(table)
