"""Writes the results of a whole run into docs/performance.md."""

import re
from pathlib import Path
from statistics import median

from benchmarks.report import HEADER, chart

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def with_table(text, heading, rows):
    """Replaces the first table under a heading."""
    under = re.compile(rf"^## {re.escape(heading)}\n(?:(?!## |\|).*\n)*((?:\|.*\n)+)", re.MULTILINE)
    if not (found := under.search(text)):
        raise ValueError(f"{PAGE.name} has no table under {heading!r}")
    return text[: found.start(1)] + "\n".join([HEADER, *rows, ""]) + text[found.end(1) :]


def publish(rows_by_heading, bars):
    text = PAGE.read_text()
    for heading, rows in rows_by_heading.items():
        text = with_table(text, heading, rows)
    PAGE.write_text(text)
    seconds = {name: median(samples) for name, samples in bars.items()}
    title = "A query for 100,000 files, to the last byte"
    PAGE.with_suffix(".svg").write_text(chart(title, seconds))
