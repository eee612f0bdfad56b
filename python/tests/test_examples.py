"""The example, and the code in the docs, as written."""

import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def test_the_spreadsheet(start_script, workspace):
    import PIL.Image

    example = start_script((REPOSITORY / "examples/spreadsheet.py").read_text())
    output = example.stdout.read()
    assert example.wait() == 0
    assert "error: KeyError\n{'North': 2550.5, 'South': 2000.0, 'West': 2050.0}\n" in output
    with PIL.Image.open(workspace / "chart.png") as chart:
        assert len(chart.getcolors(1 << 20)) > 2


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_code_in_the_docs_runs(start_script, page):
    blocks = re.findall(r"^```python\n(.*?)^```", (REPOSITORY / page).read_text(), re.M | re.S)
    assert blocks
    script = start_script("\n".join(blocks))
    script.stdout.read()
    assert script.wait() == 0
