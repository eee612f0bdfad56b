"""Results in a notebook and on a terminal."""

import base64
from html.parser import HTMLParser

import pytest

import redoubt

MARKUP = '<script>alert(1)</script><img src=x onerror="alert(1)">'


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        bundle = result._repr_mimebundle_()
        assert set(bundle) == {"text/plain", "text/html"}
        self.tags, self.attributes, self.sources, self.text = set(), set(), [], ""
        self.feed(bundle["text/html"])

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)
        self.sources += [value for name, value in attrs if name == "src"]

    def handle_data(self, data):
        self.text += data


def test_images_and_tables_are_shown_and_markup_stays_text(sandbox):
    py = sandbox.python()
    py.set(markup=MARKUP)
    picture = py.run("import PIL.Image; PIL.Image.new('RGB', (3, 2))", check=True)
    encoded = base64.b64encode(picture.images[0].data).decode()
    assert Page(picture).sources == Page(picture.images[0]).sources
    assert Page(picture).sources == [f"data:image/png;base64,{encoded}"]

    frame = py.run(
        "import pandas; pandas.DataFrame({markup: [markup]}, index=[markup])", check=True
    )
    assert "table" in Page(frame).tags
    assert Page(frame.tables[0]).text.count(MARKUP) == 3

    rich = py.run("""
class Rich:
    __repr__ = _repr_html_ = _repr_markdown_ = _repr_javascript_ = lambda self: markup
Rich()""")
    assert rich.displays[0]["text/html"] == MARKUP
    failed = py.run("print(markup); raise ValueError(markup)")
    for result in (frame, rich, failed, sandbox.run(["echo", MARKUP])):
        page = Page(result)
        assert MARKUP in page.text
        assert page.tags <= {"div", "pre", "p", "table", "thead", "tbody", "tr", "th", "td"}
        assert page.attributes <= {"class", "style"}


def test_an_images_type_cannot_break_out_of_its_tag():
    page = Page(redoubt.Image({"mime": f'image/png">{MARKUP}', "data": "AAAA"}))
    assert page.tags == {"div", "pre"}


def test_reprs_and_messages_escape_control_characters(sandbox):
    hostile = "\x1b]0;title\x07\x9b2J\u202e"
    sandbox.files.write(hostile, "")
    cell = sandbox.python().run(f"print({hostile!r}); raise ValueError({hostile!r})")
    assert cell.error.message == hostile
    with pytest.raises(redoubt.CellFailedError) as raised:
        cell.check()
    command, listing = sandbox.run(["echo", hostile]), sandbox.files.list()
    for shown in (repr(cell), str(cell.error), str(raised.value), str(command), repr(listing)):
        assert "\\x1b]0;title" in shown
        assert shown.replace("\n", "").isprintable()


def test_a_malformed_answer_is_an_error_of_the_family():
    with pytest.raises(redoubt.InternalError, match="images"):
        _ = redoubt.CellResult({"images": 7}).images
