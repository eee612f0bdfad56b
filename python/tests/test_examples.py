"""The programs in examples/, as written."""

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


@pytest.mark.once
def test_the_cleanings(start_script):
    example = start_script((REPOSITORY / "examples/cleanings.py").read_text())
    output = example.stdout.read()
    assert example.wait() == 0
    ranking = ["interpolate", "repeat the last reading", "fill with the mean", "a slip of the pen"]
    assert [line[8:] for line in output.splitlines()[:4]] == ranking
    assert re.search(r"files:\n +added +clean.csv +\+337\nvariables:\n +changed +df .*\n$", output)


@pytest.mark.once
def test_the_ledger(start_script):
    example = start_script(f"import runpy; runpy.run_path('{REPOSITORY}/examples/ledger.py')")
    assert example.stdout.read().splitlines()[2:] == [
        "500: entry 0",
        "-200: entry 1",
        "-900: failed its check, and was rolled back",
        "a lot: does not fit the schema",
        "balance: 300",
    ]
