"""A page is a title and sections of tables and pictures. Everything in it is escaped or embedded."""

import base64
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader
from PIL import Image

from nightseg.files import write_text
from nightseg.result_files import blank_seal, write_sealed

THUMBNAIL_SIDE = 420


@dataclass(frozen=True)
class MeanAndDeviation:
    mean: float
    deviation: float

    def __str__(self) -> str:
        return f"{show(self.mean)} ± {show(self.deviation)}"


Cell = str | int | float | MeanAndDeviation | None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Figure:
    """`source` is a data URI."""

    source: str
    caption: str = ""


@dataclass
class Section:
    """Each of `strips` is a caption and a row of equally wide pictures. `legend` pairs names with CSS colours."""

    title: str
    text: str = ""
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    strips: list[tuple[str, list[Figure]]] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)


def show(cell: Cell) -> str:
    return "n/a" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell)


def embed(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def picture(pixels: np.ndarray, caption: str = "", flat: bool = False) -> Figure:
    """A thumbnail of H×W or H×W×3 bytes. `flat` keeps a mask's colours exact."""
    image, buffer, kind = Image.fromarray(pixels), io.BytesIO(), "png" if flat else "jpeg"
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.NEAREST if flat else Image.Resampling.BILINEAR)
    image.save(buffer, kind, quality=85)
    return Figure(embed(buffer.getvalue(), kind), caption)


def legend(names: Sequence[str], colours: Iterable[Sequence[int]]) -> list[tuple[str, str]]:
    return [(name, f"rgb({r} {g} {b})") for name, (r, g, b) in zip(names, colours, strict=True)]


def write_page(path: Path, title: str, lead: str, sections: Sequence[Section]) -> None:
    environment = Environment(loader=PackageLoader("nightseg.report", "."), autoescape=True, trim_blocks=True)
    template = environment.get_template("page.html")
    page = template.render(title=title, lead=lead, sections=sections, show=show, seal=blank_seal("page"))
    write_sealed(path, page.encode(errors="backslashreplace"), "page")


def write_csv(path: Path, table: Table) -> None:
    def inert(cell: Cell) -> Cell:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    columns = [part for column in zip(table.header, *table.rows, strict=True) for part in _numeric(*column)]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(inert, row) for row in zip(*columns, strict=True))
    write_text(path, buffer.getvalue())


def _numeric(name: Cell, *cells: Cell) -> Iterator[list[Cell]]:
    """The column, and its deviations as one of their own, so that a spreadsheet sees numbers."""
    yield [name, *(cell.mean if isinstance(cell, MeanAndDeviation) else cell for cell in cells)]
    if any(isinstance(cell, MeanAndDeviation) for cell in cells):
        yield [
            f"{name}, deviation",
            *(cell.deviation if isinstance(cell, MeanAndDeviation) else None for cell in cells),
        ]
