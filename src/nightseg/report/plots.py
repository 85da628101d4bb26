"""Plots as embedded SVG. Text stays text, so the browser's fonts draw any script and nothing is read as maths."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nightseg.report.page import Figure, embed

Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]


@contextmanager
def _axes(width: float, height: float) -> Iterator[Any]:
    import matplotlib.figure  # slow to import, and most commands draw nothing

    style = {
        "svg.fonttype": "none",
        "text.parse_math": False,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        yield matplotlib.figure.Figure((width, height), layout="constrained").subplots()


def _finish(axes: Any, caption: str) -> Figure:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return Figure(embed(buffer.getvalue(), "svg+xml"), caption)


def _legend(series: Mapping[str, object]) -> list[str]:
    """A path that is not UTF-8 cannot be drawn as it is."""
    return [name.encode(errors="replace").decode() for name in series]


def lines(series: Series, x_label: str, y_label: str, caption: str = "") -> Figure:
    with _axes(5.4, 3.4) as axes:
        drawn = [axes.plot(x, y, marker="o" if len(x) < 30 else None, markersize=4)[0] for x, y in series.values()]
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        axes.legend(drawn, _legend(series), frameon=False)
        return _finish(axes, caption)


def bars(groups: Sequence[str], series: Mapping[str, Sequence[float | None]], label: str, caption: str = "") -> Figure:
    with _axes(6.4, 1.2 + len(groups) * (0.12 * len(series) + 0.1)) as axes:
        thickness, drawn = 0.8 / len(series), []
        for index, values in enumerate(series.values()):
            places = np.arange(len(groups)) - 0.4 + thickness * (index + 0.5)
            drawn.append(axes.barh(places, [np.nan if value is None else value for value in values], thickness))
        axes.set_yticks(range(len(groups)), groups)
        axes.set(xlabel=label, ylim=(len(groups) - 0.5, -0.5))
        axes.figure.legend(
            drawn, _legend(series), frameon=False, loc="outside upper center", ncols=1 + (max(map(len, series)) < 30)
        )
        return _finish(axes, caption)


def confusion(counts: np.ndarray, names: Sequence[str], caption: str) -> Figure:
    """Each row as percentages of that true class."""
    shares, side = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1), min(2 + 0.3 * len(names), 11)
    with _axes(side, side) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="none")
        if len(names) <= 40:
            axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
            axes.set_yticks(range(len(names)), names)
            for row, column in np.argwhere(shares >= 1):
                share = shares[row, column]
                axes.text(
                    column, row, f"{share:.0f}", ha="center", va="center", size=7, color="w" if share > 55 else "k"
                )
        axes.set(xlabel="predicted", ylabel="truth")
        return _finish(axes, caption)
