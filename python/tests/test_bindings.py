"""The account of the variables that a cell changed."""

import pytest

from redoubt import Sandbox

pytestmark = pytest.mark.embedded


def told(result):
    assert result.variables_changed == len(result.variables)
    return [(v.name, v.status, v.before, v.after) for v in result.variables]


def test_what_a_cell_adds_rebinds_and_removes(sandbox):
    py = sandbox.python()
    py.set(given=1)
    for code, want in [
        ("import os; _hidden = 1; given", []),
        ("x = 1; s = 'dummy-secret'", [("s", "added", "", "str of 12"), ("x", "added", "", "1")]),
        ("x += 1; del s; 1 / 0", [("s", "removed", "str of 12", ""), ("x", "changed", "1", "2")]),
        ("x = 2\nif False: x = 3", []),
        ("d = {'a': 1}", [("d", "added", "", "dict of 1")]),
        ("d['a'] = 2", [("d", "changed", "dict of 1", "dict of 1")]),
        ("d['b'] = 2", [("d", "changed", "dict of 1", "dict of 2")]),
        ("def f():\n global x, y, d\n x = y = 2 ** 200\n del d", [("f", "added", "", "function")]),
        (
            "f()",
            [
                ("d", "removed", "", ""),
                ("x", "changed", "", "int of 201 bits"),
                ("y", "added", "", "int of 201 bits"),
            ],
        ),
        ("class A: pass\na = A()", [("A", "added", "", "type"), ("a", "added", "", "A")]),
        ("del a; a = A()", [("a", "changed", "A", "A")]),  # at the same address
        ("a.inside = 1", []),
        ("globals()[1] = globals()['n\\0\\ud800'] = None", [("n\\ud800", "added", "", "None")]),
        ("x = (", []),
    ]:
        assert told(py.run(code)) == want, code

    many = py.run("globals().update({f'v{n}': n for n in range(5000)})")
    assert (many.variables_changed, len(many.variables)) == (5000, 50)
    assert told(py.run("v7 = 0.5")) == [("v7", "changed", "7", "0.5")]


def test_no_code_of_a_variable_runs_and_none_is_kept_alive(sandbox):
    py = sandbox.python()
    py.run(
        """
def loud(*_): print("ran"); raise SystemExit
names = "__eq__ __hash__ __repr__ __len__ __bool__ __getattribute__ __iter__".split()
Meta = type("Meta", (type,), {**dict.fromkeys(names, loud), "__name__": property(loud)})
DataFrame = Meta("DataFrame", (list,), {**dict.fromkeys(names, loud), "shape": property(loud)})
class Mortal:
    def __del__(self): print("freed")
"""
    ).check()
    made = py.run("frame = DataFrame(); held = [frame]; mortal = Mortal()")
    assert (made.stdout, made.variables[0].after) == ("", "DataFrame")
    result = py.run("frame = DataFrame(); held, DataFrame; del mortal; print('next')")
    assert result.stdout == "freed\nnext\n"
    assert [v.name for v in result.variables] == ["frame", "mortal"]


def test_a_frame_that_changes_its_shape_in_place():
    with Sandbox() as sandbox:
        py = sandbox.python()
        py.run("import pandas; df = pandas.DataFrame({'a': [1, None, 3]})").check()
        shapes = ("DataFrame 3\u00d71", "DataFrame 2\u00d71")
        assert told(py.run("df.dropna(inplace=True)")) == [("df", "changed", *shapes)]


def test_an_array_can_be_resized_in_place():
    with Sandbox() as sandbox:
        py = sandbox.python()
        py.run("import numpy; a = numpy.arange(2); m = numpy.recarray(2, [('x', int)])").check()
        result = py.run("a.resize(3, refcheck=False); m.resize(3, refcheck=False)").check()
        assert told(result) == [("a", "changed", "ndarray 2", "ndarray 3")]


def test_history_has_them_unless_they_were_rolled_back(sandbox):
    sandbox.python().run("x = 1")
    sandbox.python().run("y = 1; assert False", atomic=True)
    sandbox.python().run("z = 1", verify="false")
    sandbox.call_tool("python", {"code": "x = [1, 2]"})
    assert [told(step) for step in sandbox.history().steps] == [
        [("x", "added", "", "1")],
        [],
        [],
        [("x", "changed", "1", "list of 2")],
    ]
    assert "  variables: x changed (list of 2)\n" in sandbox.call_tool("history", {}).text
