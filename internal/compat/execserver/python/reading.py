"""Reads a CSV file or a workbook as people save it, and notes what it had to decide."""

from __future__ import annotations

import codecs
import collections
import contextlib
import csv
import importlib
import io
import itertools
import re
from typing import Any

HEAD = 256 << 10
SAMPLE_ROWS = 200
SEPARATORS = ";\t|,"  # of two that fit as well the first wins, since commas are also in numbers
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
NUMBER = r"[-+]?[\d.,]+"
COMMA_NUMBER = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:[. \xa0\u202f]\d{3})+)(?:,\d+)?"
POINT_NUMBER = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?"
GROUPED = r"[-+]?[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})"


def read(path: str) -> tuple[Any, list[str]]:
    """Goes by the content: an export is often text under a workbook's name."""
    notes: list[str] = []
    with open(path, "rb") as file:
        head = file.read(HEAD)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return tidy(read_workbook(path, notes), notes), notes
    encoding = next((name for mark, name in MARKS.items() if head.startswith(mark)), "utf-8-sig")
    try:
        frame = read_text(path, head, encoding, notes)
    except UnicodeDecodeError as error:
        encoding = legacy_encoding(error)
        notes = [f"it is not UTF-8, and was read as {encoding}"]
        frame = read_text(path, head, encoding, notes)
    return tidy(frame, notes), notes


def legacy_encoding(error: UnicodeDecodeError) -> str:
    if error.encoding != "utf-8":
        raise error
    # Western text has its accents one or two at a time, and too few for a detector to be right.
    if not re.search(rb"[\x80-\xff]{4}|(?:[\x81-\x9f][\x40-\xfc]){3}", error.object):
        return "cp1252"
    with contextlib.suppress(ImportError):
        detector = importlib.import_module("charset_normalizer")
        usual = ["cp1251", "cp932", "gb18030", "cp949", "cp950", "cp1253", "cp1255", "cp1256"]
        lines = error.object.partition(b"\n")[2].rpartition(b"\n")[0] or error.object
        if best := detector.from_bytes(lines, cp_isolation=usual).best():
            return str(best.encoding)
    raise ValueError("its encoding is unknown; save it as UTF-8, or give pd.read_csv an encoding")


def read_workbook(path: str, notes: list[str]) -> Any:
    import pandas

    with open(path, "rb") as file, pandas.ExcelFile(file) as book:
        if len(book.sheet_names) > 1:
            notes.append(f"this is the first of the sheets {book.sheet_names}")
        top = book.parse(header=None, nrows=SAMPLE_ROWS, dtype=str).fillna("")
        return book.parse(skiprows=find_header(top.values.tolist(), notes))


def read_text(path: str, head: bytes, encoding: str, notes: list[str]) -> Any:
    import pandas

    text = head.decode(encoding, "replace")
    if "\0" in text or re.match(r"\s*(?:<(?:!doctype|html|table|\?xml)|%PDF)", text, re.IGNORECASE):
        raise ValueError("it is neither a workbook nor CSV; save it as .xlsx, or as CSV in UTF-8")
    declared = re.match(r'"?sep=(.)"?[\r\n]', text)
    separator = declared[1] if declared else max(SEPARATORS, key=lambda one: fit(text, one))
    if not declared and not fit(text, separator)[0]:
        # One column. Under a heading without one, a comma is part of a number.
        separator = ";" if re.search(r"^[-+]?[\d.]+,\d+\r?$", text, re.MULTILINE) else ","
    rows = sample(text, separator)[bool(declared) :]
    start = find_header(rows, notes)
    # Unless it is told, pandas takes a separator at the end of each row for the sign of an index.
    width = len(rows[start]) if rows else 0
    index = None if any("".join(row[width:]) for row in rows[start:]) else False

    def parse(**options: object) -> Any:
        with open(path, encoding=encoding, newline="") as file:
            for _ in itertools.islice(
                csv.reader(file, delimiter=separator), start + bool(declared)
            ):
                pass
            return pandas.read_csv(
                file, sep=separator, index_col=index, skipinitialspace=separator != "\t", **options
            )

    frame = parse(low_memory=False)
    if index is None and not isinstance(frame.index, pandas.RangeIndex):
        notes.append("its rows are longer than its header, so their first fields are the index")
    if separator != ",":
        notes.append(f"its separator is {separator!r}")
        if has_decimal_commas(rows[start + 1 :], separator):
            notes.append("its numbers have decimal commas")
            for name, column in parse(dtype=str).items():
                if column.dropna().str.strip().str.fullmatch(COMMA_NUMBER).all():
                    digits = column.str.replace("[. \xa0\u202f]", "", regex=True)
                    frame[name] = pandas.to_numeric(digits.str.replace(",", "."))
    # Without a point or a second comma, 1,234 could be either, and stays text.
    clear = {n for row in rows[start + 1 :] for n, c in enumerate(row) if re.fullmatch(GROUPED, c)}
    for name in frame.columns[sorted(n for n in clear if n < width and index is False)]:
        if frame[name].dropna().astype(str).str.fullmatch(POINT_NUMBER).all():
            notes.append(f"the commas in {name!r} separate thousands")
            frame[name] = pandas.to_numeric(frame[name].str.replace(",", ""))
    return frame


def sample(text: str, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with contextlib.suppress(csv.Error):  # a field that is too long ends the sample
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        rows.extend(itertools.islice(reader, SAMPLE_ROWS))
    return rows


def fit(text: str, separator: str) -> tuple[bool, int]:
    """Says whether a separator makes a table with a header, and how many rows agree in width."""
    rows = [row for row in sample(text, separator) if row]
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    count = max(widths.values(), default=0)
    first = next((row for row in rows if len(row) > 1), None)
    headed = first is not None and (first is rows[0] or is_header(first))
    return headed and (2 * count >= len(rows) or count > 2), count


def is_header(row: list[str]) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    return len(cells) > 1 and not re.fullmatch(NUMBER, cells[0])


def find_header(rows: list[list[str]], notes: list[str]) -> int:
    """Passes over empty rows, and titles: rows of one cell above a header that has no gap."""
    titles = []
    for number, row in enumerate(rows):
        cells = [cell for cell in row if cell.strip()]
        if len(cells) == 1 and row[0].strip() and number < 20:
            titles.append(cells[0])
        elif cells and not titles:
            return number
        elif cells:
            # Years may head columns, but a row of data right under a sparse header may not.
            apart = len(rows[number - 1]) < 2 or not "".join(rows[number - 1]).strip()
            if is_header(row) and (apart or not any(re.fullmatch(NUMBER, c) for c in cells)):
                notes.append(f"the rows above the header were left out: {titles}")
                return number
            break
    return next((number for number, row in enumerate(rows) if "".join(row).strip()), 0)


def has_decimal_commas(rows: list[list[str]], separator: str) -> bool:
    """1,234 alone decides nothing, except among semicolons."""
    cells = [cell.strip() for row in rows for cell in row if "," in cell]
    numbers = [cell for cell in cells if re.fullmatch(COMMA_NUMBER, cell)]
    clear = [cell for cell in numbers if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell)]
    points = any(re.fullmatch(r"[-+]?[\d,]+\.\d\d?", cell) for row in rows for cell in row)
    return bool(clear or (numbers and separator == ";" and not points))


def tidy(frame: Any, notes: list[str]) -> Any:
    """Drops the empty rows and nameless empty columns that a spreadsheet leaves around a table."""
    empty = frame.isna()
    nameless = [str(name).startswith("Unnamed: ") for name in frame.columns]
    rows, kept = empty.all(axis=1), [not (a and b) for a, b in zip(empty.all(), nameless)]
    if len(frame) and not all(kept):
        frame = frame.loc[:, kept].copy()
    if rows.any() and frame.shape[1] > 1:
        notes.append(f"{rows.sum()} empty rows were left out")
        numbered = type(frame.index).__name__ == "RangeIndex"
        frame = frame[~rows].reset_index(drop=numbered)
        for name, column in frame.select_dtypes("float").items():
            if ((column % 1 == 0) & (column.abs() < 2**53)).all():
                frame[name] = column.astype("int64")  # only the empty rows made it float
    return frame
