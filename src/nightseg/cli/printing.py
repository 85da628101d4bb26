"""Results as text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from nightseg import ranks
from nightseg.data.survey import Survey
from nightseg.errors import NightsegError
from nightseg.evaluation.metrics import Score
from nightseg.evaluation.report import class_table, short_names
from nightseg.evaluation.results import UnsavedResults
from nightseg.report.page import Table, show

_MOST_COLUMNS = 5  # past this, boundary IoU gets a table of its own, so that both fit a terminal


@contextmanager
def printed_despite_failure(print_results: Callable[[Sequence[Any]], None]) -> Iterator[None]:
    """If the scoring ends but a file cannot be written, print the results before the error."""
    try:
        yield
    except UnsavedResults as error:
        print_results(error.results)
        raise


def print_table(table: Table) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False)
    for index, name in enumerate(table.header):
        drawn.add_column(Text(name), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(show(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 1000
    console.print(drawn)


def print_scores(scores: Sequence[Score]) -> None:
    if ranks.rank() == 0:
        table, split = class_table(scores), 1 + len(scores)
        if len(table.header) <= _MOST_COLUMNS:
            print_table(table)
        else:
            print_table(Table(table.header[:split], [row[:split] for row in table.rows]))
            if boundaries := table.header[split:]:
                print()
                print_table(
                    Table(["class", *boundaries], [[row[0], *row[split:]] for row in table.rows if row[-1] != ""])
                )
        for data, layout in {score.data: score.layout for score in scores if "(" in score.layout}.items():
            print(f"{data} was read as {layout}.")


def print_stress(records: Sequence[dict[str, Any]]) -> None:
    names = short_names([record["model"] for record in records])
    rows = [[f"{names[record['model']]}: {record['test']}", *record["miou"]] for record in records]
    print_table(Table(["mIoU", "clean", "mild", "worse", "bad", "worst"], rows))


def print_surveys(surveys: Sequence[Survey]) -> None:
    for found in surveys:
        dataset, totals = found.dataset, found.pixels.sum(0, dtype=np.int64)
        print(f"{dataset.name}: {dataset.layout} layout, {len(dataset)} pictures, {len(dataset.classes)} classes")
        if len(levels := found.brightness[np.isfinite(found.brightness)]):
            print(
                f"Brightness from 0 to 1: median {np.median(levels):.2f}, from {levels.min():.2f} to {levels.max():.2f}"
            )
        shares, frames = 100 * totals / max(totals.sum(), 1), (found.pixels > 0).sum(0).tolist()
        rows = [
            [name, f"{share:.2f}", count]
            for name, share, count in zip(dataset.classes.names, shares, frames, strict=True)
        ]
        print_table(Table(["class", "% of labels", "pictures"], rows))
        for kind, lines in (("Note", found.notes), ("Fault", found.faults)):
            for line in lines:
                print(f"{kind}: {line}")
        print()
    if faults := len({fault for found in surveys for fault in found.faults}):
        raise NightsegError(f"{faults} {'fault' if faults == 1 else 'faults'} would spoil a run.")
    print("No faults.")
