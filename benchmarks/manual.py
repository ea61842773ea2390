"""Writes a run's figures into the manual, between comments that name them."""

import re
import shutil
from pathlib import Path

from benchmarks import chart, report
from benchmarks.results import Results
from benchmarks.sources import BENCH_DIR

DOCS = Path(__file__).parents[1] / "docs"
SECTION = re.compile(r"^<!-- (?!end)(\S+) -->\n.*?^<!-- end -->$", re.DOTALL | re.MULTILINE)


def update(results: Results) -> None:
    """What the run did not measure stays as it is."""
    sections = report.sections(results) | {"machine": results.machine}
    if results.workloads.keys() >= chart.HEADLINES.keys():
        chart.draw(results, DOCS / "benchmarks.svg")
    else:
        del sections["Targets"]
    if "shuffle" in sections:
        shutil.copyfile(BENCH_DIR / "shuffle.svg", DOCS / "shuffle.svg")

    def rewritten(old: re.Match) -> str:
        if (name := old[1]) not in sections:
            return old[0]
        unpadded = re.sub(r"-{4,}", "---", re.sub(r" {2,}", " ", sections[name].strip()))
        return f"<!-- {name} -->\n{unpadded}\n<!-- end -->"

    page = DOCS / "benchmarks.md"
    page.write_text(SECTION.sub(rewritten, page.read_text()))
