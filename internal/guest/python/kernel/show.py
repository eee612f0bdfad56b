"""Turns objects into a cell's value, images, tables and displays, within bounds."""

from __future__ import annotations

import sys

from . import core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

MAX_VALUE = 250_000  # characters
MAX_SHOWN = 256  # images, tables and displays in one cell
MAX_ITEM = 8 << 20
MAX_TOTAL = 20 << 20
MAX_SIDE = 4096  # pixels

FORMS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
    "_repr_pdf_": "application/pdf",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
}
BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}


def pieces(value: Any, within: set[int]) -> Iterator[str]:
    """Yields a repr bit by bit. That of a built-in container can be too large to make at all."""
    kind = type(value)
    if kind in (str, bytes, bytearray):
        yield repr(value[: MAX_VALUE + 1])
    elif kind is int and value.bit_length() > 14_000:  # past what Python turns into decimal
        yield f"<an int of {value.bit_length()} bits>"
    elif kind not in BRACKETS or not value:
        yield repr(value)
    elif id(value) in within:
        yield "...".join(BRACKETS[kind])
    else:
        within.add(id(value))
        before = BRACKETS[kind][0]
        for item in value.items() if kind is dict else value:
            yield before
            before = ", "
            if kind is dict:
                yield from pieces(item[0], within)
                yield ": "
            yield from pieces(item[1] if kind is dict else item, within)
        yield ",)" if kind is tuple and len(value) == 1 else BRACKETS[kind][1]
        within.remove(id(value))


def describe(value: object, limit: int = MAX_VALUE) -> str:
    """Returns a repr that UTF-8 can hold, cut at the limit, even if __repr__ is broken."""
    parts, size = [], 0
    try:
        for part in pieces(value, set()):
            parts.append(part[: limit - size])
            size += len(part)
            if size > limit:
                parts.append(" [... the rest is left out ...]")
                break
    except Exception as error:
        from .errors import summary

        parts = [f"<{type(value).__name__[:200]} whose repr raised {summary(error)}>"]
    return "".join(parts).encode("utf-8", "backslashreplace").decode()


def note(message: str) -> None:
    print(f"[redoubt: {message}]", file=sys.stderr)


def add(kind: int, item: object) -> None:
    import json

    # Counted as the guest will spell it, since the whole result must fit in one frame.
    text = json.dumps(item, allow_nan=False)
    data = text.replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026").encode()
    if len(data) > (2 << 20 if kind == core.TABLE else MAX_ITEM):
        note(f"a display of {len(data)} bytes is too large, and was left out; save it to a file")
    elif len(core.shown) < MAX_SHOWN and sum(map(len, core.shown)) + len(data) <= MAX_TOTAL:
        core.shown.append(core.frame(kind, data))
    elif b"" not in core.shown:
        core.shown.append(b"")  # which sends nothing, and marks that this was said
        note(f"a cell shows up to {MAX_SHOWN} things and {MAX_TOTAL >> 20} MiB; more was left out")


def image_size(data: bytes) -> tuple[int, int]:
    def number(at: int, size: int) -> int:
        return int.from_bytes(data[at : at + size], "big")

    if data.startswith(b"\x89PNG"):
        return number(16, 4), number(20, 4)
    at = 2
    while at + 9 < len(data) and data[at] == 0xFF:  # from one JPEG segment to the next
        if data[at + 1] in (0xC0, 0xC1, 0xC2):
            return number(at + 7, 2), number(at + 5, 2)
        at += 2 + number(at + 2, 2)
    return 0, 0


def add_image(mime: str, data: bytes | str) -> None:
    import binascii

    raw = binascii.a2b_base64(data) if isinstance(data, str) else bytes(memoryview(data))
    width, height = image_size(raw)
    encoded = binascii.b2a_base64(raw, newline=False).decode()
    add(core.IMAGE, {"mime": mime, "data": encoded, "width": width, "height": height})


def show_picture(picture: Any) -> None:
    import io

    if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        picture = picture.convert("RGBA" if "A" in picture.mode[-1:].upper() else "RGB")
    side = min(MAX_SIDE, max(picture.size))
    while True:
        size = tuple(max(1, n * side // max(picture.size)) for n in picture.size)
        file = io.BytesIO()
        (picture if size == picture.size else picture.resize(size)).save(file, "PNG")
        if file.tell() < MAX_ITEM * 2 // 3:  # it grows by a third as base64
            return add_image("image/png", file.getvalue())
        side //= 2


def call(value: object, method: str, **options: object) -> Any:
    # On the type: a mock, or a proxy, has every attribute.
    if not hasattr(type(value), method):
        return None
    try:
        result = getattr(value, method)(**options)
    except NotImplementedError:
        return None
    except Exception as error:
        from .errors import summary

        note(f"{type(value).__name__}.{method} raised {summary(error)}")
        return None
    return result[0] if type(result) is tuple and result else result  # the rest is metadata


def as_text(content: object) -> str:
    import binascii
    import json

    if isinstance(content, bytes):
        return binascii.b2a_base64(content, newline=False).decode()
    return content if isinstance(content, str) else json.dumps(content, default=str)


def show_forms(value: object) -> bool:
    forms = dict(call(value, "_repr_mimebundle_", include=None, exclude=None) or ())
    for method, mime in FORMS.items():
        if mime not in forms:
            forms[mime] = call(value, method)
    forms = {str(mime): content for mime, content in forms.items() if content is not None}
    images = [(mime, forms.pop(mime)) for mime in ("image/png", "image/jpeg") if mime in forms]
    if images:
        add_image(*images[0])  # the second is the same picture
    if forms.keys() - {"text/plain"} or (forms and not images):
        add(core.DISPLAY, {mime: as_text(forms[mime]) for mime in list(forms)[:32]})
    return bool(forms or images)


def is_a(value: object, module: str, *names: str) -> bool:
    """Imports nothing: a library that is not loaded has no instances."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(
        issubclass(type(value), getattr(loaded, name, ())) for name in names
    )


def show_rich(value: object) -> bool:
    """Reports whether the value has a form other than its repr."""
    try:
        if is_a(value, "matplotlib.figure", "Figure"):
            from . import figures

            figures.show_figure(value)
        elif is_a(value, "PIL.Image", "Image"):
            show_picture(value)
        elif is_a(value, "pandas", "DataFrame", "Series"):
            from . import tables

            add(core.TABLE, tables.from_pandas(value))
        elif is_a(value, "polars", "DataFrame", "Series"):
            from . import tables

            add(core.TABLE, tables.from_polars(value))
        elif is_a(value, "pyarrow", "Table", "RecordBatch"):
            from . import tables

            add(core.TABLE, tables.from_arrow(value))
        else:
            return show_forms(value)
    except Exception as error:
        from .errors import summary

        note(f"cannot show a {type(value).__name__}: {summary(error)}")
        return False
    return True


def show_value(value: object, plain: bool) -> None:
    text = describe(value)
    if not plain:
        show_rich(value)
    core.shown.append(core.frame(core.VALUE, text.encode()))


def display(value: object) -> None:
    if not show_rich(value):
        print(describe(value))
