"""Values go in whole, and what comes out can do the caller no harm."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import json
import pathlib
import pickle
import random
import subprocess
import sys
import threading
import types
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest

import redoubt
from redoubt import _values

PARIS = zoneinfo.ZoneInfo("Europe/Paris")

PLAIN = [
    *(None, True, 0, -(2**64), 2**3000, -0.0, float("inf"), float("nan"), 1 + 2j),
    *("", "é\0\ud83d\ude00", "long" * 1000, b"", b"\xff" * 100_000, bytearray(b"ab")),
    *((), (1, [2]), {1}, frozenset([(1, 2)]), {(1, "a"): {None: 2}}, range(1, 9, 2)),
    collections.OrderedDict(b=1, a=2),
    collections.Counter("aab"),
    collections.defaultdict(list, a=[1]),
    collections.deque([1], 3),
    types.SimpleNamespace(a=1),
    dt.date(2020, 1, 2),
    dt.time(1, 2, 3, 4, dt.timezone.utc),
    dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=PARIS),
    dt.datetime(2020, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3), "own")),
    dt.timedelta(-1, 2, 3),
    decimal.Decimal("1.50"),
    fractions.Fraction(1, 3),
    uuid.UUID(int=5),
    pathlib.Path("/a/b"),
    pathlib.PureWindowsPath("c:/a"),
]


def arrays():
    return [
        np.arange(24.0).reshape(2, 3, 4),
        np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)),
        np.arange(10)[::-3],
        np.zeros((0, 3), "f2"),
        np.array(True),
        np.array(["é", "\U0001f600"]),
        np.array(["2020-01-01", "NaT"], "M8[D]"),
        np.array([(1, ["a", "b"])], [("n", "u1"), ("s", "U2", 2)]),
        np.array([[1, None], ["a", {2}]], object),
        np.ma.masked_array([1, 2], [True, False]),
        *(np.float32(1.5), np.str_(""), np.bool_(True), np.timedelta64(1, "s"), np.dtype("c8")),
    ]


def frames():
    days = pd.date_range("2020-03-28", periods=3, name="day")
    frame = pd.DataFrame(
        {
            "f": [1.5, np.nan, 3],
            "text": ["a", None, "c"],
            "string": pd.array(["a", None, "c"], "string"),
            "objects": pd.Series([dt.datetime(2020, 1, 1)] * 3, dtype=object),
            "nullable": pd.array([1, None, 3], "UInt8"),
            "boolean": pd.array([True, None, False]),
            "category": pd.Categorical(["x", None, "y"], ordered=True),
            "bins": pd.cut([1, 2, 3], 2),
            "zoned": days.tz_localize("Europe/Paris"),
            "span": days - days[0],
            "period": days.to_period("M"),
            "arrow": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int8()))),
        }
    )
    frame.attrs["source"] = "test"
    return [
        frame,
        frame.iloc[:0],
        frame.set_index(["text", "nullable"]),
        frame.set_index("category"),
        pd.DataFrame(np.eye(3), days, ["a", "a", ("b", 1)]),
        pd.DataFrame(np.eye(120)),
        pd.DataFrame(index=["a", "a"]),
        pd.Series([1, 2], ["a", "a"], name=("x", 1)),
    ]


def arrow_values():
    table = pa.table(
        {
            "text": ["a", None, "ccc"],
            "flag": [True, None, False],
            "nested": [{"a": [1, 2]}, None, {"a": []}],
            "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
            "pairs": pa.array([[1, 2]] * 3, pa.list_(pa.float32(), 2)),
            "codes": pa.array(["x", "y", "x"]).dictionary_encode(),
            "when": pa.array([1, 2, 3], pa.timestamp("ms", "+01:00")),
            "money": [decimal.Decimal("1.5")] * 3,
            "day": [dt.date(2020, 1, 1)] * 3,
            "nothing": [None] * 3,
        },
        metadata={"k": "v"},
    )
    batch = table.to_batches()[0]
    return [
        table,
        table.slice(1),
        table.slice(0, 0),
        batch,
        table["text"],
        batch["nested"],
        pa.scalar(1),
    ]


def there_and_back(py, value, **options):
    py.set(value=value)
    return py.get("value", **options)


def test_plain_data(py):
    assert list(map(repr, there_and_back(py, PLAIN))) == list(map(repr, PLAIN))


def test_shared_and_recursive_containers(py):
    py.run("a = [1]; t = ([],); t[0].append(t); d = {}; d['d'] = d; x = [a, a, t, d]", check=True)
    py.run("for _ in range(100): a = [a, a]", check=True)
    first, second, ring, mapping = py.get("x")
    assert (first is second, ring[0][0] is ring, mapping["d"] is mapping) == (True, True, True)
    doubled = py.get("a")
    assert doubled[0] is doubled[1]


def test_numpy(py):
    for got, sent in zip(there_and_back(py, arrays()), arrays()):
        # NumPy's own pickles turn another byte order into this machine's.
        assert type(got) is type(sent)
        assert repr(got) in (repr(sent), repr(pickle.loads(pickle.dumps(sent, 5))))
        assert not isinstance(got, np.ndarray) or got.flags.writeable


def assert_same_frames(got, sent, **options):
    assert len(got) == len(sent)
    for one, other in zip(got, sent):
        same = pd.testing.assert_frame_equal if other.ndim == 2 else pd.testing.assert_series_equal
        same(one, other, **options)
        assert one.attrs == other.attrs


def test_pandas(py):
    got = there_and_back(py, frames())
    assert_same_frames(got, frames())
    got[0].loc[0, "f"] = 7
    scalars = [
        pd.NA,
        pd.NaT,
        pd.Timestamp(1, tz="Asia/Tokyo"),
        pd.Timedelta(1),
        pd.Period("2020Q1"),
    ]
    scalars += [pd.Interval(0, 1), pd.Index([1], name="i"), pd.Categorical(["a"])]
    assert list(map(repr, there_and_back(py, scalars))) == list(map(repr, scalars))


def test_arrow(py):
    got = there_and_back(py, arrow_values())
    assert got == arrow_values()
    assert got[0].schema.metadata == {b"k": b"v"}


def test_large_arrays_travel_out_of_band_and_arrive_writable(py):
    frame = pd.DataFrame(np.arange(3_000_000.0).reshape(-1, 3))
    frozen = np.frombuffer(bytes(100_000))
    _, pieces = _values.encode({"frame": frame}, {})
    assert np.shares_memory(np.asarray(max(pieces, key=len)), frame.values)
    py.set(frame=frame, frozen=frozen, blob=b"x" * 5_000_000)
    py.run("frame.iloc[0, 0] = -1; frozen[0] = 1; assert blob == b'x' * 5_000_000", check=True)
    frame.iloc[0, 0] = -1
    pd.testing.assert_frame_equal(py.get("frame"), frame)


def test_code_goes_in_without_cloudpickle_in_the_sandbox(py):
    py.run("import sys; sys.modules['cloudpickle'] = None", check=True)
    factor = 3

    class Counter:
        def __init__(self):
            self.n = 0

        def bump(self):
            self.n += factor

    py.set(triple=lambda n: n * factor, Counter=Counter, mine=Counter())
    py.set(other=Counter())
    assert py.run("mine.bump(); triple(2), type(other) is Counter").value == "(6, True)"
    got = py.get("mine")
    assert (type(got), got.n) == (Counter, 3)


def test_instances_of_classes_that_were_sent_come_back(py):
    class Colour(enum.Enum):
        RED = 1

    class Mode(enum.IntFlag):
        A, B = 1, 2

    @dataclasses.dataclass(frozen=True)
    class Point:
        x: int
        colour: Colour

    class Model(pydantic.BaseModel):
        name: str
        tags: list[str] = []

    class Slotted:
        __slots__ = ("a", "unset")

    class Items(list):
        pass

    pair, slotted = collections.namedtuple("Pair", "a b")(1, 2), Slotted()
    slotted.a = slotted
    sent = [{Point(1, Colour.RED)}, Mode.A | Mode.B, pair, Model(name="n"), Items([1])]
    got = there_and_back(py, sent)
    assert (got, list(map(type, got))) == (sent, list(map(type, sent)))
    assert got[3].model_dump(exclude_unset=True) == {"name": "n"}
    got = there_and_back(py, slotted)
    assert (got.a is got, hasattr(got, "unset")) == (True, False)


def test_two_classes_of_one_name_stay_apart(py):
    kinds = [dataclasses.make_dataclass("Row", ["a"]) for _ in range(2)]
    assert list(map(type, there_and_back(py, [kind(1) for kind in kinds]))) == kinds


def test_a_cells_class_must_be_named_and_none_of_its_hooks_run(py):
    calls = []

    class Point:
        def __init__(self):
            calls.append("init")

        def __setstate__(self, state):
            calls.append("setstate")

        def __setattr__(self, name, value):
            calls.append("setattr")

        def save(self):
            pass

    py.run("class Point: pass\np = Point(); p.x = 1", check=True)
    with pytest.raises(redoubt.UnsupportedError, match=r"classes=\[Point\]"):
        py.get("p")
    got = py.get("p", classes=[Point])
    assert (type(got), got.x, calls) == (Point, 1, [])
    py.run("p.save = 'not a method'", check=True)
    with pytest.raises(redoubt.InvalidError, match="hide a method"):
        py.get("p", classes=[Point])


@pytest.mark.parametrize(
    "kind", [subprocess.Popen, pd.Index, types.FunctionType, ValueError, "Point"]
)
def test_some_classes_cannot_be_named(py, kind):
    with pytest.raises(redoubt.InvalidError):
        py.get("x", classes=[kind])


def test_what_cannot_travel_says_why_and_loses_nothing(py):
    py.set(x=1)
    py.run(
        "f = lambda: 1; g = [iter([])]; deep = []\nfor _ in range(10_000): deep = [deep]",
        check=True,
    )
    for call, kind, words in [
        (lambda: py.set(x=2, lock=threading.Lock()), redoubt.InvalidError, "lock"),
        (lambda: py.set({"x": 2, "not a name": 1}), redoubt.InvalidError, "identifier"),
        (lambda: py.set(x=there_and_back), redoubt.NotFoundError, "register_pickle_by_value"),
        (lambda: py.get("missing"), redoubt.NotFoundError, "missing"),
        (lambda: py.get("f"), redoubt.UnsupportedError, "code never leaves"),
        (lambda: py.get("g"), redoubt.UnsupportedError, "list_iterator"),
        (lambda: py.get("deep"), redoubt.TooLargeError, "deeply"),
    ]:
        with pytest.raises(kind, match=words):
            call()
    assert py.get("x") == 1


def test_between_versions_data_works_and_code_is_refused(make_sandbox):
    here = pathlib.Path(sys.prefix)
    found = sorted(here.parent.glob("py3*/bin/python"))
    others = [p for p in found if p.parent.parent.name not in (here.name, "py38")]  # too old
    if not others:
        pytest.skip("needs another version of Python, from python/scripts/environments")
    py = make_sandbox(python=str(others[0])).python()
    assert list(map(repr, there_and_back(py, PLAIN))) == list(map(repr, PLAIN))
    frame = pd.DataFrame(
        {"n": np.arange(3), "text": list("abc"), "day": pd.date_range("2020", periods=3)}
    )
    assert_same_frames(
        [there_and_back(py, frame)], [frame], check_dtype=False, check_column_type=False
    )
    with pytest.raises(redoubt.UnsupportedError, match="define them in a cell"):
        py.set(f=lambda: 1)
    assert py.run("len(value)").value == "3"


def test_a_value_that_would_run_code_as_a_pickle_does_not(py, home):
    marker = home / "marker"
    code = f"""
import numpy, os, pandas, pickle
class Trap:
    def __reduce__(self): return os.mkdir, ({str(marker)!r},)
bare, listed, boxed = Trap(), [Trap()], numpy.array([Trap()])
framed, pickled = pandas.DataFrame({{"a": boxed}}), pickle.dumps(Trap())
"""
    py.run(code, check=True)
    for name in "bare", "listed", "boxed", "framed":
        with pytest.raises(redoubt.UnsupportedError, match="Trap"):
            py.get(name)
    pickled = py.get("pickled")
    py.run("import _redoubt.calls as c; c.get = lambda params: [memoryview(pickled)]", check=True)
    with pytest.raises(redoubt.RedoubtError):
        py.get("bare")
    assert not marker.exists()
    pickle.loads(pickled)  # the trap was a real one
    assert marker.exists()


def forged(root, *buffers):
    """What an altered kernel could send."""
    document = json.dumps([list(map(len, buffers)), root]).encode()
    output = len(document).to_bytes(8, "big") + document
    for buffer in buffers:
        output += bytes(-len(output) % 64) + buffer
    return output


def array(dtype, length, buffer=0):
    return ["numpy.array", None, dtype, [length], "C", buffer]


def doubling(count):
    """Tuples, each of which holds the one before twice, and then a set of the last."""
    tuples = [["tuple", n, [["ref", n - 1]] * 2 if n else []] for n in range(count)]
    return ["list", None, [*tuples, ["set", None, [["ref", count - 1]]]]]


def colliding(count):
    return ["set", None, [n * sys.hash_info.modulus for n in range(count)]]


def categorical(code):
    labels = ["pandas.index", None, ["numpy.objects", None, [1], ["a"]], None, None]
    return forged(["pandas.categorical", None, array("|i1", 1), labels, False], bytes([code]))


def arrow_text(end):
    layout = [1, [None, 0, 1], []]
    return forged(
        ["arrow.array", None, ["alias", "string"], layout], np.int32([0, end]).tobytes(), b"ab"
    )


def instance(module, name):
    return forged(["object", None, [None, module, name, name], [], [], []])


# Each forgery, and a twin that differs only in being harmless.
FORGERIES = {
    "pointers": [forged(array(dtype, 1), b"A" * 8) for dtype in ("|O", "<i8")],
    "pointers in a record": [
        forged(array([8, [["a", t, [], 0]]], 1), b"A" * 8) for t in ("|O8", "<i8")
    ],
    "a dict that NumPy takes for a pointer": [
        forged(["namespace", None, ["__array_interface__", ["dict", None, "dict", None, pairs]]])
        for pairs in (["typestr", "<i8", "data", ["tuple", None, [8, False]]], ["data", 8])
    ],
    "nulls without end": [
        forged(["arrow.array", None, ["alias", "null"], [n, [None], []]]) for n in (2**36, 10**6)
    ],
    "a short buffer": [forged(array("<i8", n), b"A" * 8) for n in (1000, 1)],
    "no such character": [forged(array("<U1", 1), data) for data in (b"\xff" * 4, b"a\0\0\0")],
    "a unit of zero": [forged(array(t, 1), bytes(8)) for t in ("<M8[0s]", "<M8[2s]")],
    "a buffer used twice": [
        forged(["list", None, [["bytes", None, 0], ["bytes", None, n]]], b"a", b"b") for n in (0, 1)
    ],
    "a code out of range": [categorical(100), categorical(0)],
    "an offset out of range": [arrow_text(10**6), arrow_text(2)],
    "a zone that is a file": [
        forged(["zone", None, z]) for z in ("../../../etc/hostname", "Asia/Tokyo")
    ],
    "a key that takes for ever to hash": [forged(doubling(90)), forged(doubling(5))],
    "keys with one hash": [forged(colliding(2000)), forged(colliding(20))],
    "a class that was only mentioned": [instance("argparse", "FileType"), instance("x", "Mine")],
}


@pytest.mark.parametrize("name", FORGERIES)
def test_an_altered_kernel_cannot_forge_a_harmful_value(py, name):
    import argparse

    class Mine:
        pass

    harmful, harmless = FORGERIES[name]
    py.set(harmful=harmful, harmless=harmless, mentioned=[argparse.FileType, Mine])
    py.run(
        "import _redoubt.calls as c; c.get = lambda p: [memoryview(globals()[p['name']])]",
        check=True,
    )
    assert py.get("harmless") is not None
    with pytest.raises(redoubt.RedoubtError):
        py.get("harmful")


@pytest.mark.filterwarnings("ignore")
def test_damaged_values_give_errors_and_never_a_crash(py):
    py.set(values=[PLAIN[:4], *arrays(), *frames()[:5], *arrow_values()])
    code = (
        "from _redoubt.encoding import encode; out = [b''.join(encode('v', v, ())) for v in values]"
    )
    py.run(code, check=True)
    rng, refused = random.Random(1), 0
    for output in py.get("out") * 40:
        damaged = bytearray(output)
        end = 8 + int.from_bytes(output[:8], "big")
        digits = [at for at in range(8, end) if chr(output[at]).isdigit()]
        if end < len(output) and rng.random() < 0.5:
            damaged[rng.randrange(end, len(output))] = rng.randrange(256)
        else:
            damaged[rng.choice(digits)] = rng.choice(b"0123456789")
        try:
            _values.decode(damaged, {})
        except redoubt.RedoubtError:
            refused += 1
    assert 100 < refused < 900
