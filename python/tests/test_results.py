"""What a cell's result holds: output, a value, an error, images, tables and displays."""

import json

import pytest


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", None),
        ("# nothing", None),
        ("x = 1", None),
        ("None", None),
        ("x = 2\nx * 1.5", "3.0"),
        ("'é\\n'", "'é\\n'"),
        ("\ufeffx = 1\r\nif x:\r\n    x = 2\r\nx\r\n", "2"),
        ("\n    if True:\n        x = 3\n    x\n    ", "3"),
        ("  # indented\nx = '''\n  a'''\nx", "'\\n  a'"),
        (
            "x = [(), (1,), {2}, set(), {'a': b''}]; x.append(x); x",
            "[(), (1,), {2}, set(), {'a': b''}, [...]]",
        ),
        ("__name__", "'__main__'"),
        ("def f(a: int): pass\nf.__annotations__", "{'a': <class 'int'>}"),
    ],
)
def test_the_value_is_the_last_expression(py, code, expected):
    assert py.run(code, check=True).value == expected


def test_a_future_import_lasts(py):
    py.run("from __future__ import annotations", check=True)
    assert py.run("def f(a: Later): pass\nf.__annotations__").value == "{'a': 'Later'}"


def test_output_of_c_and_of_children_is_in_order_and_in_its_cell(py):
    code = """
import ctypes, os, subprocess, sys
print("python", end=" ")
ctypes.CDLL(None).printf(b"c ")
subprocess.run("printf 'child '; printf oops >&2", shell=True)
os.write(1, b"\\xff\\x02\\0\\0\\0\\0")
print("\\udc80", file=sys.stderr)
"""
    result = py.run(code, check=True)
    assert result.stdout_bytes == b"python c child \xff\x02\0\0\0\0"
    assert result.stderr == "oops\\udc80\n"
    after = py.run("1")
    assert (after.stdout, after.stderr, after.value) == ("", "", "1")


def test_what_an_earlier_cell_left_running_is_kept_apart(sandbox, py):
    sandbox.run("mkfifo go done", check=True)
    py.run("import subprocess; subprocess.Popen('cat go; echo >done', shell=True)", check=True)
    result = py.run(
        "with open('go', 'w') as f: f.write('late')\nopen('done').read(); print('mine')"
    )
    assert (result.stdout, result.background) == ("mine\n", "late")
    assert py.run("1").background == ""


def test_output_is_streamed_while_the_cell_runs(sandbox, py):
    sandbox.run("mkfifo go", check=True)
    seen = []

    def on_stdout(text):
        seen.append(text)
        if text == "?":
            sandbox.run("printf answer >go", check=True)

    result = py.run("print(end='?'); print(open('go').read())", on_stdout=on_stdout, timeout=30)
    assert "".join(seen) == result.stdout == "?answer\n"


def test_long_output_keeps_its_head_and_tail(py):
    result = py.run("print('a' + 'é' * 10**6 + 'z')", max_output=1000)
    assert (result.truncated, result.stdout_size) == (True, 2_000_003)
    assert result.stdout.startswith("aé")
    assert result.stdout.endswith("éz\n")
    assert "\ufffd" not in result.stdout


def test_a_traceback_shows_the_cells_lines_and_none_of_ours(py):
    py.run("def half(n):\n    return n / 0")
    error = py.run(
        "x = 1\ntry:\n    half(x)\nexcept Exception as e:\n    raise KeyError('k') from e"
    ).error
    assert (error.type, error.message, error.line) == ("KeyError", "'k'", 5)
    files = [line.strip() for line in error.traceback.splitlines() if line.startswith("  File")]
    assert files == [
        'File "<cell 2>", line 3, in <module>',
        'File "<cell 1>", line 2, in half',
        'File "<cell 2>", line 5, in <module>',
    ]
    assert "return n / 0" in error.traceback
    assert py.run("import inspect; print(inspect.getsource(half))").stdout.startswith("def half")


def test_a_traceback_from_await_has_no_event_loop_in_it(py):
    error = py.run("import asyncio\nawait asyncio.sleep(0)\n[][1]").error
    assert (error.line, error.traceback.count("  File")) == (3, 1)


def test_inspect_and_warnings_find_the_source_before_any_error(py):
    result = py.run(
        "def f():\n    warnings.warn('old')\nimport inspect, warnings\nf(); inspect.getsource(f)"
    )
    assert "warnings.warn" in result.value
    assert "warnings.warn('old')" in result.stderr


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("print(1)\nx = (", "x = ("),
        ("print(1)\nreturn 2", "return 2"),
        ("print(1)\n%time 1", "IPython"),
    ],
)
def test_a_syntax_error_runs_nothing(py, code, shown):
    result = py.run(code)
    assert (result.error.type, result.error.line, result.stdout) == ("SyntaxError", 2, "")
    assert shown in result.error.traceback
    assert "redoubt" not in result.error.traceback


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("raise ValueError('\\udc80é' * 10**7)", "ValueError"),
        ("class Mute(BaseException):\n  def __str__(self): 1 / 0\nraise Mute", "Mute"),
        ("def f(): f()\nf()", "RecursionError"),
        ("bytearray(2**60)", "MemoryError"),
    ],
)
def test_an_awkward_exception_is_still_reported(py, code, kind):
    result = py.run(code)
    assert (result.error.type, result.state_lost) == (kind, False)
    assert 0 < len(result.error.traceback) < 500_000


@pytest.mark.parametrize(
    ("code", "start"),
    [
        (
            "class A:\n  def __repr__(self): raise OSError('no')\nA()",
            "<A whose repr raised OSError: no>",
        ),
        ("class A:\n  def __repr__(self): return '\\udc80' * 10**7\nA()", "\\udc80"),
        (
            "class A:\n  def __getattr__(self, name): return lambda **_: 'x'\nA()",
            "<__main__.A",
        ),
        ("['x' * 10**6] * 10**6", "['xxx"),
        ("x = []\nfor _ in range(100): x = [x, x]\nx", "[[[["),
        ("10**10000", "<an int"),
    ],
)
def test_a_broken_or_enormous_repr_breaks_nothing(py, code, start):
    result = py.run("print('ran')\n" + code, check=True)
    assert (result.stdout, result.displays) == ("ran\n", [])
    assert result.value.startswith(start)
    assert len(result.value) < 2 << 20


def test_rich_forms(py):
    code = """
class Rich:
    def _repr_html_(self): return "<b>hi</b>"
    def _repr_json_(self): return {"a": 1}, {"expanded": True}
    def _repr_latex_(self): return None
    def _repr_markdown_(self): raise ValueError("broken")
    def _repr_svg_(self): raise NotImplementedError
class Bundle:
    def _repr_mimebundle_(self, include, exclude): return {"text/x-own": "own"}
class Huge:
    def _repr_html_(self): return "<" * 10**7
    def __repr__(self): return "huge"
display(Rich(), [1], Rich, Huge())
Bundle()
"""
    result = py.run(code, check=True)
    assert result.displays == [
        {"text/html": "<b>hi</b>", "application/json": '{"a": 1}'},
        {"text/x-own": "own"},
    ]
    assert result.stdout == "[1]\n<class '__main__.Rich'>\n"
    assert "ValueError: broken" in result.stderr
    assert "too large" in result.stderr
    many = py.run("for _ in range(1000): display(Bundle())\n1", check=True)
    assert (len(many.displays), many.value, many.stderr.count("left out")) == (256, "1", 1)


def test_each_figure_comes_back_once_with_its_cell(py):
    assert py.run("import sys; 'matplotlib' in sys.modules").value == "False"
    py.run("import matplotlib; matplotlib.use('Agg'); import matplotlib.pyplot as plt", check=True)
    py.run("plt.rcParams['figure.figsize'] = 2, 1", check=True)
    for code, count in [
        ("plt.plot([1, 2])", 1),
        ("1", 0),
        ("plt.plot([1]); plt.show(); plt.plot([2]); plt.show(); plt.close()", 2),
        ("fig, ax = plt.subplots(); ax.plot([1]); fig", 1),
        ("ax.set_title('later'); fig", 1),
        ("fig, ax = plt.subplots(); display(fig); fig.savefig('/tmp/f.png'); fig.show(); fig", 1),
        ("fig, ax = plt.subplots(); display(fig); ax.plot([1])", 2),
        ("plt.plot([1]); plt.close(); plt.figure(); None", 0),
        ("plt.plot([1]); 1 / 0", 1),
        ("plt.title('$\\\\nonsense$')", 0),
        ("1", 0),
    ]:
        result = py.run(code)
        assert (len(result.images), result.stderr) == (count, ""), code
        assert (result.error is not None) == ("1 / 0" in code or "nonsense" in code), code
        for image in result.images:
            assert (image.mime, image.data[:4]) == ("image/png", b"\x89PNG")
            assert image.width > image.height > 50


def test_pictures(py):
    code = """
import io
from PIL import Image
class Photo:
    def _repr_jpeg_(self):
        Image.new("RGB", (7, 5)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()
display(Photo(), Image.new("CMYK", (8192, 2)))
Image.new("L", (1, 1)).show()
Image.new("RGBA", (3, 2))
"""
    result = py.run(code, check=True)
    assert [(i.mime[6:], i.width, i.height) for i in result.images] == [
        ("jpeg", 7, 5),
        ("png", 4096, 1),
        ("png", 1, 1),
        ("png", 3, 2),
    ]


def test_tables(py):
    code = """
import numpy as np, pandas as pd, pyarrow as pa
display(pd.Series([True], name="s"), pa.table({"a": [1, None]}))
display(pd.DataFrame(np.zeros((1000, 200))))
display(pd.DataFrame([["\\U0001f600" * 5000] * 100] * 100, dtype=object))
pd.DataFrame({
    "f": [1.0, np.nan, np.inf],
    "i": pd.array([1, None, 2**60], dtype="Int64"),
    "t": pd.to_datetime(["2020-01-02", None, None]),
    3: [b"x", [1], None],
}, index=["a", "b", "c"])
"""
    result = py.run(code, check=True)
    series, arrow, large, wordy, frame = result.tables
    assert (series.columns, series.rows) == (["s"], [[True]])
    assert (arrow.dtypes, arrow.rows) == (["int64"], [[1], [None]])
    assert (len(large.rows), len(large.columns), large.total_rows, large.total_columns) == (
        100,
        100,
        1000,
        200,
    )
    assert 0 < len(wordy.rows) < wordy.total_rows
    assert (frame.columns, frame.index) == (["f", "i", "t", "3"], ["a", "b", "c"])
    assert frame.rows == [
        [1.0, 1, "2020-01-02T00:00:00", "b'x'"],
        [None, None, None, "[1]"],
        ["inf", str(2**60), None, None],
    ]
    assert (result.displays, "2020-01-02" in result.value) == ([], True)
    json.dumps(result.to_dict(), allow_nan=False)


def test_variables(py):
    code = """
import numpy as np, pandas as pd
array, frame = np.zeros((10, 100)), pd.DataFrame({"a": range(5000)})
words, _own = ["x" * 1000] * 500, 1
class Odd:
    def __sizeof__(self): raise OSError
odd = Odd()
"""
    py.run(code, check=True)
    found = {v.name: v for v in py.variables()}
    assert list(found) == ["Odd", "array", "frame", "odd", "words"]
    assert (found["array"].type, found["array"].size, list(found["array"].shape)) == (
        "ndarray",
        8000,
        [10, 100],
    )
    assert 40_000 <= found["frame"].size < 41_000
    assert 500_000 < found["words"].size < 600_000
