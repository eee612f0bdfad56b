"""Cleans an untidy spreadsheet over several cells, in a sandbox, and gets a chart back.

    pip install ./python pandas matplotlib openpyxl
    python examples/spreadsheet.py chart.png

The cells stand for what a model would write. They see the uploaded file, and none of yours.
"""

import sys
import tempfile
from pathlib import Path

from openpyxl import Workbook

from redoubt import Sandbox

SALES = [
    ["Region ", " Month", "Revenue"],
    ["north", "2025-01", "$1,200"],
    ["North ", "2025-02", "$1,350.50"],
    ["North ", "2025-02", "$1,350.50"],
    [None, None, None],
    [" SOUTH", "2025-01", 900],
    ["South", "2025-02", "n/a"],
    ["south", "2025-03", "$1,100"],
    ["West", "2025-01", "2,050"],
]

CELLS = [
    """
import pandas as pd
df = pd.read_excel("sales.xlsx")
df.shape
""",
    """
df.columns = df.columns.str.strip().str.lower()
df = df.dropna(how="all").drop_duplicates()
df["region"] = df["region"].str.strip().str.title()
df.shape
""",
    """
digits = df["revenue"].astype(str).str.replace(r"[$,]", "", regex=True)
df["revenue"] = pd.to_numeric(digits, errors="coerce")
totals = df.groupby("region")["revenue"].sum()
totals.reset_index()
""",
]


def write_spreadsheet(path: Path) -> None:
    book = Workbook()
    for row in SALES:
        book.worksheets[0].append(row)
    book.save(path)


def main(chart: str = "chart.png") -> None:
    with tempfile.TemporaryDirectory() as folder, Sandbox() as sb:
        write_spreadsheet(Path(folder, "sales.xlsx"))
        sb.files.upload(Path(folder, "sales.xlsx"))

        py = sb.python()
        for cell in CELLS:
            result = py.run(cell, check=True)
            print(result.tables[0].rows if result.tables else result.value)

        # A mistake costs one cell. The variables are still there.
        mistake = py.run("totals['East']")
        print("error:", mistake.error and mistake.error.type)

        drawn = py.run("totals.plot.bar(title='Revenue by region', rot=0)", check=True)
        drawn.images[0].save(chart)
        print(py.get("totals").to_dict())
        print(f"The chart is in {chart}.")


if __name__ == "__main__":
    main(*sys.argv[1:2])
