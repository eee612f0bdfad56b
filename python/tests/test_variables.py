"""Variables are saved whole or named, and a diff sees their contents."""

import pytest

DEFINITIONS = """
import dataclasses, enum, functools, random, sqlite3, threading, xml.dom.minidom
class Colour(enum.Enum):
    RED = 1
@dataclasses.dataclass
class Point:
    x: int
    tags: set = dataclasses.field(default_factory=set)
    @property
    def scaled(self):
        return self.x * scale
@functools.lru_cache(maxsize=9)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def fail():
    raise ValueError(scale)
scale = 2
point = Point(3, {"a", "b"})
shared = [1]
holder = {"list": shared, "point": point, "colour": Colour.RED}
circle = []; circle.append(circle)
squares = (n * n for n in range(9))
db = sqlite3.connect(":memory:"); db.execute("create table t (n)")
mixed = [shared, threading.Lock()]
"""


def test_saved_variables_keep_their_ties_and_the_rest_are_named(make_sandbox, workspace):
    (workspace / "mine.py").write_text("class Thing: pass")
    first = make_sandbox()
    first.python().run(DEFINITIONS, check=True)
    first.python().run("import mine; thing = mine.Thing(); file = open('mine.py')", check=True)
    first.python().run("import sys; sys.path.append('/tmp'); open('/tmp/gone.py', 'w').close()")
    first.python().run("import gone; after = {'text': 'kept'}", check=True)
    checkpoint = first.checkpoint(durable=True)
    drawn = first.python().run("random.random()").value
    first.close()
    unsaved = {loss.name for loss in checkpoint.sessions[0].unsaved}
    assert unsaved == {"squares", "db", "mixed", "file"}

    second = make_sandbox()
    (session,) = second.restore(checkpoint).sessions
    assert {loss.name for loss in session.missing} == unsaved | {"gone"}
    py = second.python()
    result = py.run(
        """
        scale = 10
        assert holder["list"] is shared and holder["point"] is point and circle[0] is circle
        assert type(point) is Point and holder["colour"] is Colour.RED and type(thing) is mine.Thing
        assert (point.scaled, fib(50), fib.cache_info().maxsize) == (30, 12586269025, 9)
        assert after == {"text": "kept"} and dataclasses.replace(point, x=3) == point
        display(xml.dom.minidom.__name__)
        random.random()
        """,
        check=True,
    )
    assert result.value == drawn
    assert "raise ValueError(scale)" in py.run("fail()").error.traceback


def changed(sandbox, checkpoint):
    return {(change.name, change.status) for change in sandbox.diff(checkpoint).variables}


def test_a_diff_sees_changes_in_place_and_not_equal_values(sandbox):
    py = sandbox.python()
    py.run(DEFINITIONS + "numbers = {0, 8}; twins = [shared[:], shared[:]]; words = ['ab'] * 2")
    checkpoint = sandbox.checkpoint()
    py.run("numbers = {8, 0}; twins = [shared[:]] * 2; words[0] = 'AB'.lower()")
    py.run("point = Point(3, {'b', 'a'})\ndef fail():\n    raise ValueError(scale)")
    assert changed(sandbox, checkpoint) == set()
    py.run(
        "next(squares); db.execute('insert into t values (1)'); point.tags.add(1); circle.append(1)"
    )
    py.run("def fail():\n    raise KeyError(scale)")
    names = "squares", "db", "point", "circle", "fail"
    assert changed(sandbox, checkpoint) == {(name, "changed") for name in names}
    assert py.run("next(squares)").value == "1"


@pytest.mark.once
def test_arrays_and_frames_are_compared_by_their_contents(sandbox):
    py = sandbox.python()
    py.run(
        """
        import numpy as np, os, pandas as pd
        array, same = np.zeros((600, 600)), np.arange(6.0).reshape(2, 3)
        frame = pd.DataFrame({"a": [1, 2], "b": [3, 4], "text": ["x", "y"]})
        texts, rebuilt = frame.copy(), frame.copy()
        class Crashes:
            def __reduce__(self):
                os._exit(1)
        last = [np.ones(10**6), Crashes()]
        """,
        check=True,
    )
    checkpoint = sandbox.checkpoint()
    py.run(
        """
        array[-1, -1] = 1; frame.loc[1, "b"] = 0; texts.loc[0, "text"] = "z"
        same = np.asfortranarray(same); rebuilt["b"] = rebuilt["b"] + 0
        """,
        check=True,
    )
    expected = {(name, "changed") for name in ("array", "frame", "texts")}
    assert changed(sandbox, checkpoint) == expected | {("last", "unknown")}
