"""A study's tables, and writing them as a page and as CSV files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from nightseg.report.page import MeanAndDeviation, Section, Table, write_csv, write_page


def publish(out: Path, study: str, scale: str, lead: str, sections: Sequence[Section]) -> Path:
    """Write the page and a CSV file for each table into `out`, and return the page's path."""
    for section in sections:
        for number, table in enumerate(section.tables):
            slug = re.sub(r"[^a-z0-9]+", "-", section.title.lower()).strip("-")
            write_csv(out / f"{study}-{slug}{f'-{number + 1}' if number else ''}.csv", table)
    write_page(out / f"{study}.html", f"The {study} study, at {scale} scale", lead, sections)
    return out / f"{study}.html"


def over_seeds(values: Sequence[float]) -> MeanAndDeviation | float:
    """One seed's figure, or the mean and standard deviation of several."""
    return float(values[0]) if len(values) == 1 else MeanAndDeviation(mean(values), stdev(values))


def beside_paper(
    columns: Sequence[str],
    ours: Mapping[str, Sequence[Any]],
    paper: Mapping[str, Sequence[Any]],
    paper_columns: Sequence[str] = (),
) -> Table:
    """Our columns, then the paper's, which have the same names unless `paper_columns` gives others."""
    paper_columns = paper_columns or columns
    rows = [[name, *values, *paper.get(name, [None] * len(paper_columns))] for name, values in ours.items()]
    return Table(["", *columns, *(f"paper: {column}" for column in paper_columns)], rows)
