"""Uploads a CSV file, totals one column by another, and saves the chart.

    hutch serve -- python examples/analyse_csv.py sales.csv region amount chart.png

The template needs pandas and matplotlib.
"""

import argparse
import base64
import sys
from pathlib import Path

from e2b_code_interpreter import Sandbox

# A model would write this. The names arrive as variables, so that none can be taken for code.
ANALYSIS = """
import os, pandas
table = pandas.read_csv("data.csv")
totals = table.groupby(os.environ["GROUP"])[os.environ["VALUE"]].sum()
totals.plot.bar(title=f"Total {totals.name}")
totals.reset_index()
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("csv", type=Path)
    parser.add_argument("group", help="the column to group by")
    parser.add_argument("value", help="the column to total")
    parser.add_argument("chart", type=Path, help="the PNG file to write")
    options = parser.parse_args()
    if not options.csv.is_file():
        parser.error(f"there is no file {options.csv}")

    with Sandbox.create() as sandbox, options.csv.open("rb") as data:
        sandbox.files.write("data.csv", data)
        execution = sandbox.run_code(
            ANALYSIS, envs={"GROUP": options.group, "VALUE": options.value}
        )
    if execution.error:
        sys.exit(f"the analysis failed: {execution.error.name}: {execution.error.value!a}")

    for result in execution.results:
        if result.data:
            for group, total in zip(*result.data.values(), strict=True):
                print(f"{group!a}\t{total!a}")
        if result.png:
            options.chart.write_bytes(base64.b64decode(result.png))
            print(f"saved {options.chart}")


if __name__ == "__main__":
    main()
