"""NumPy, pandas and Arrow values from a sandbox, by those libraries' checked constructors.

Raw bytes only ever become numbers and text, never pointers. Codes and offsets are validated, as
compiled code later follows them unchecked.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ._decoding import Decoder, expect, matching, zone, zone_name

CONSTRUCTORS: dict[str, Callable[..., object]] = {}

_DTYPE = r"[<>|]([biufcSUV]\d{1,9}|[mM]8(\[([1-9]\d{0,3})?[A-Za-z]{1,2}\])?)"
_FREQUENCY = r"-?([1-9]\d{0,5})?[A-Za-z]{1,4}(-\d?[A-Z]{3})?"
_INDEXES = ("pandas.index", "pandas.range", "pandas.multi")
_COLUMNS = (
    *("numpy.array", "numpy.objects", "pandas.categorical", "pandas.zoned", "pandas.strings"),
    *("pandas.periods", "pandas.intervals", "pandas.masked", "pandas.arrow"),
)


def _tag(tag: str) -> Callable[[Callable[..., object]], Callable[..., object]]:
    """Registers a constructor. It gets the library that its tag starts with, imported by then."""
    library = tag.partition(".")[0].replace("arrow", "pyarrow")

    def register(make: Callable[..., object]) -> Callable[..., object]:
        CONSTRUCTORS[tag] = lambda d, *args: make(import_module(library), d, *args)
        return make

    return register


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _shape(sizes: object) -> tuple[int, ...]:
    shape = tuple(expect(size, int) for size in expect(sizes, list))
    _require(len(shape) <= 64 and all(0 <= size < 2**63 for size in shape), "bad shape")
    return shape


def _dtype(np: Any, spec: Any) -> Any:
    if isinstance(spec, str):
        return np.dtype(matching(spec, _DTYPE))
    size, fields = spec
    names, formats, offsets, end = [], [], [], 0
    for name, base, shape, offset in fields:
        names.append(expect(name, str))
        formats.append(np.dtype((_dtype(np, base), _shape(shape))))
        offsets.append(expect(offset, int))
        _require(formats[-1].itemsize > 0, "a field is empty")
    for offset, width in sorted(zip(offsets, (one.itemsize for one in formats))):
        _require(offset >= end, "fields overlap")
        end = offset + width
    _require(end <= expect(size, int) < 2**31, "fields lie outside their record")
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


def _check_bytes(np: Any, array: Any) -> None:
    """Not every pattern of bits is a boolean, or a character."""
    for name in array.dtype.names or ():
        _check_bytes(np, array[name])
    if array.nbytes and array.dtype.kind in "bU":
        unit, most = ("u1", 1) if array.dtype.kind == "b" else ("u4", 0x10FFFF)
        codes = np.ascontiguousarray(array).view(array.dtype.byteorder + unit)
        _require(codes.max() <= most, f"an array of {array.dtype} holds something else")


@_tag("numpy.dtype")
def _numpy_dtype(np: Any, d: Decoder, spec: Any) -> Any:
    return np.dtype(object) if spec == "O" else _dtype(np, spec)


@_tag("numpy.array")
def _array(np: Any, d: Decoder, spec: Any, sizes: Any, order: Any, number: Any) -> Any:
    dtype, shape, data = _dtype(np, spec), _shape(sizes), d.buffer(number)
    count = math.prod(shape)
    _require(count * dtype.itemsize == len(data), "an array does not fit its buffer")
    _require(dtype.itemsize or count <= 1, "an array's items are empty")
    flat = np.frombuffer(data, dtype) if data else np.zeros(count, dtype)
    _check_bytes(np, flat)
    return flat.reshape(shape, order=matching(order, "[CF]"))


@_tag("numpy.objects")
def _objects(np: Any, d: Decoder, sizes: Any, nodes: Any) -> Any:
    items = d.values(nodes)
    flat = np.empty(len(items), object)
    for i, item in enumerate(items):  # one by one, or NumPy would look inside them
        flat[i] = item
    return flat.reshape(_shape(sizes))


def _numbers(d: Decoder, node: Any, kinds: str, dimensions: int = 1) -> Any:
    array = d.part(node, "numpy.array")
    _require(array.dtype.kind in kinds and array.ndim == dimensions, "the wrong kind of array")
    return array


@_tag("numpy.scalar")
def _scalar(np: Any, d: Decoder, node: Any) -> Any:
    return _numbers(d, node, "biufcmMSUV", 0)[()]


@_tag("numpy.masked")
def _masked_array(np: Any, d: Decoder, data: Any, mask: Any) -> Any:
    data, mask = d.part(data, "numpy.array", "numpy.objects"), d.part(mask, "numpy.array")
    _require(data.shape == mask.shape, "a mask does not fit its array")
    return np.ma.MaskedArray(data, mask)


def _column(d: Decoder, node: Any) -> Any:
    values = d.part(node, *_COLUMNS)
    _require(values.ndim == 1, "a column is not flat")
    _require(node[0] != "numpy.array" or values.dtype.kind in "biufcmMS", "a column holds records")
    return values


def _label(d: Decoder, node: Any) -> Any:
    label = d.value(node)
    d.weigh([label])
    return label


def _distinct(d: Decoder, node: Any) -> Any:
    """An index that pandas will hash at once."""
    index = d.part(node, "pandas.index")
    if index.dtype == object:
        d.keys(list(index))
    return index


def _series(pd: Any, values: Any, index: Any) -> Any:
    _require(len(values) == len(index), "a column does not fit its index")
    return pd.Series(values, index=index, dtype=values.dtype, copy=False)


@_tag("pandas.frame")
def _frame(pd: Any, d: Decoder, rows: Any, names: Any, columns: Any, attrs: Any) -> Any:
    index, labels = d.part(rows, *_INDEXES), d.part(names, *_INDEXES)
    _require(len(labels) == len(expect(columns, list)), "the columns do not fit their names")
    positions = pd.RangeIndex(len(index))  # nothing to align, whatever the labels are
    series = {i: _series(pd, _column(d, node), positions) for i, node in enumerate(columns)}
    frame = pd.DataFrame(series, index=positions, copy=False)
    if len(series) > 50:
        frame = frame.copy()  # joins the columns, or pandas would warn that it is fragmented
    frame.index, frame.columns, frame.attrs = index, labels, d.pairs(attrs)
    return frame


@_tag("pandas.series")
def _named_series(pd: Any, d: Decoder, rows: Any, values: Any, name: Any, attrs: Any) -> Any:
    index = d.part(rows, *_INDEXES)
    series = _series(pd, _column(d, values), index)
    series.name, series.attrs = _label(d, name), d.pairs(attrs)
    return series


@_tag("pandas.range")
def _range_index(pd: Any, d: Decoder, start: Any, stop: Any, step: Any, name: Any) -> Any:
    return pd.RangeIndex(range(start, stop, step), name=_label(d, name))


@_tag("pandas.index")
def _index(pd: Any, d: Decoder, node: Any, name: Any, frequency: Any) -> Any:
    values = _column(d, node)
    if node[0] == "numpy.objects":
        d.weigh(values)
    index = pd.Index(values, dtype=values.dtype, name=_label(d, name), tupleize_cols=False)
    if frequency is not None and index.dtype.kind in "mM":
        with contextlib.suppress(ValueError):  # versions of pandas spell it differently
            index.freq = matching(frequency, _FREQUENCY)
    return index


@_tag("pandas.multi")
def _multi_index(pd: Any, d: Decoder, levels: Any, codes: Any, names: Any) -> Any:
    return pd.MultiIndex(
        levels=[_distinct(d, level) for level in levels],
        codes=[_numbers(d, one, "i") for one in codes],
        names=[_label(d, name) for name in names],
        verify_integrity=True,
    )


@_tag("pandas.categorical")
def _categorical(pd: Any, d: Decoder, codes: Any, categories: Any, ordered: Any) -> Any:
    codes = _numbers(d, codes, "i")
    return pd.Categorical.from_codes(codes, _distinct(d, categories), ordered=bool(ordered))


@_tag("pandas.zoned")
def _zoned(pd: Any, d: Decoder, instants: Any, where: Any, is_pytz: Any) -> Any:
    # Given only a name, pandas makes its own kind of zone, which before version 3 is pytz's.
    tz = zone_name(where) if is_pytz and isinstance(where, str) else zone(where)
    return pd.DatetimeIndex(_numbers(d, instants, "M"), tz="UTC").tz_convert(tz).array


@_tag("pandas.strings")
def _strings(pd: Any, d: Decoder, texts: Any, in_python: Any, uses_na: Any) -> Any:
    _require(set(map(type, expect(texts, list))) <= {str, type(None)}, "a string is not one")
    # Before pandas 2.3, strings with NaN for a gap are objects.
    dtype = pd.StringDtype() if uses_na else object
    with contextlib.suppress(ImportError, TypeError):
        storage = "python" if in_python else "pyarrow"
        dtype = pd.StringDtype(storage) if uses_na else pd.StringDtype(storage, math.nan)
    return pd.Series(texts, dtype=dtype).values


@_tag("pandas.periods")
def _periods(pd: Any, d: Decoder, ordinals: Any, frequency: Any) -> Any:
    dtype = pd.PeriodDtype(matching(frequency, _FREQUENCY))
    return pd.arrays.PeriodArray(_numbers(d, ordinals, "i"), dtype=dtype)


@_tag("pandas.intervals")
def _intervals(pd: Any, d: Decoder, left: Any, right: Any, closed: Any) -> Any:
    sides = [d.part(side, "pandas.index") for side in (left, right)]
    _require(all(side.dtype.kind in "iufmM" for side in sides), "an interval is not of numbers")
    return pd.arrays.IntervalArray.from_arrays(*sides, closed=expect(closed, str))


@_tag("pandas.masked")
def _nullable(pd: Any, d: Decoder, data: Any, mask: Any) -> Any:
    data, mask = _numbers(d, data, "biuf"), _numbers(d, mask, "b")
    _require(data.shape == mask.shape, "a mask does not fit its array")
    kinds = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
    return kinds.get(data.dtype.kind, pd.arrays.IntegerArray)(data, mask)


@_tag("pandas.arrow")
def _arrow_column(pd: Any, d: Decoder, node: Any) -> Any:
    return pd.arrays.ArrowExtensionArray(d.part(node, "arrow.chunked"))


@_tag("pandas.missing")
def _missing(pd: Any, d: Decoder, is_time: Any) -> Any:
    return pd.NaT if is_time else pd.NA


@_tag("pandas.timestamp")
def _timestamp(pd: Any, d: Decoder, instant: Any, where: Any) -> Any:
    naive = pd.Timestamp(_numbers(d, instant, "M", 0)[()])
    return naive if where is None else naive.tz_localize("UTC").tz_convert(zone(where))


@_tag("pandas.timedelta")
def _timedelta(pd: Any, d: Decoder, span: Any) -> Any:
    return pd.Timedelta(_numbers(d, span, "m", 0)[()])


@_tag("pandas.period")
def _period(pd: Any, d: Decoder, ordinal: Any, frequency: Any) -> Any:
    return pd.Period(ordinal=expect(ordinal, int), freq=matching(frequency, _FREQUENCY))


@_tag("pandas.interval")
def _interval(pd: Any, d: Decoder, left: Any, right: Any, closed: Any) -> Any:
    return pd.Interval(_label(d, left), _label(d, right), expect(closed, str))


# Arrow's own stream format is not used: it can name extension types, which run code as they
# load, and it can be compressed.


def _field(pa: Any, name: Any, kind: Any, nullable: Any) -> Any:
    return pa.field(expect(name, str), _arrow_type(pa, *kind), expect(nullable, bool))


def _arrow_type(pa: Any, name: str, *args: Any) -> Any:
    def fixed(size: Any) -> int:
        _require(expect(size, int) >= 0, "a negative size")
        return int(size)

    kinds: dict[str, Callable[..., Any]] = {
        "alias": lambda alias: pa.type_for_alias(expect(alias, str)),
        "timestamp": lambda unit, tz: pa.timestamp(unit, None if tz is None else zone_name(tz)),
        "decimal128": pa.decimal128,
        "decimal256": pa.decimal256,
        "fixed_size_binary": lambda size: pa.binary(fixed(size)),
        "list": lambda item, _: pa.list_(_field(pa, *item)),
        "large_list": lambda item, _: pa.large_list(_field(pa, *item)),
        "fixed_size_list": lambda item, size: pa.list_(_field(pa, *item), fixed(size)),
        "struct": lambda fields: pa.struct([_field(pa, *one) for one in fields]),
        "map": lambda key, item, ordered: pa.map_(_field(pa, *key), _field(pa, *item), ordered),
        "dictionary": lambda index, values, ordered: pa.dictionary(
            pa.type_for_alias(index), _arrow_type(pa, *values), ordered
        ),
    }
    return kinds[name](*args)


def _layout(pa: Any, d: Decoder, kind: Any, length: Any, numbers: Any, children: Any) -> Any:
    _require(0 <= expect(length, int) < 2**40, "bad length")
    if pa.types.is_dictionary(kind):
        indices = _layout(pa, d, kind.index_type, *children[0])
        values = _layout(pa, d, kind.value_type, *children[1])
        array = pa.DictionaryArray.from_arrays(indices, values, ordered=kind.ordered, safe=True)
    else:
        _require(len(children) == kind.num_fields, "an array has the wrong children")
        inner = [_layout(pa, d, kind.field(i).type, *child) for i, child in enumerate(children)]
        buffers = [None if n is None else pa.py_buffer(d.buffer(n)) for n in numbers]
        array = pa.Array.from_buffers(kind, length, buffers, children=inner or None)
    if length > 8 * array.get_total_buffer_size():  # nulls take no room, until they are used
        d.spend(length // 64)
    array.validate(full=True)
    return array


@_tag("arrow.array")
def _arrow_array(pa: Any, d: Decoder, kind: Any, layout: Any) -> Any:
    return _layout(pa, d, _arrow_type(pa, *kind), *layout)


@_tag("arrow.scalar")
def _arrow_scalar(pa: Any, d: Decoder, node: Any) -> Any:
    return d.part(node, "arrow.array")[0]


@_tag("arrow.chunked")
def _chunked(pa: Any, d: Decoder, spec: Any, layouts: Any) -> Any:
    kind = _arrow_type(pa, *spec)
    return pa.chunked_array([_layout(pa, d, kind, *layout) for layout in layouts], kind)


@_tag("arrow.table")
def _table(pa: Any, d: Decoder, is_batch: Any, fields: Any, columns: Any, notes: Any) -> Any:
    _require(all(node[0] == "bytes" for node in notes), "a table's metadata is not bytes")
    arrays = [d.part(node, "arrow.array" if is_batch else "arrow.chunked") for node in columns]
    schema = pa.schema([_field(pa, *one) for one in fields], d.pairs(notes) or None)
    _require([array.type for array in arrays] == schema.types, "columns do not fit their schema")
    table = (pa.RecordBatch if is_batch else pa.Table).from_arrays(arrays, schema=schema)
    table.validate()
    return table
