"""The plot of a video's class shares and confidence over time."""

import warnings
from pathlib import Path

import numpy as np

from nightseg.data.classes import Classes
from nightseg.predict.table import Row

_MOST_POINTS = 1024
_MOST_CLASSES = 20
# A class that never fills more of a frame than this is drawn again on a scale of its own.
_SMALL_PERCENT, _LEAST_PERCENT = 5, 0.02


class Timeline:
    """Neighbouring frames are averaged as the video grows, so memory does not."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        # Columns: frames, then the sums of seconds, confidence and each share.
        self._sums = np.zeros((_MOST_POINTS, 3 + len(classes)))
        self._frames_in_point, self.frames = 1, 0

    def add(self, row: Row) -> None:
        if self.frames == _MOST_POINTS * self._frames_in_point:
            halved = self._sums[0::2] + self._sums[1::2]
            self._sums, self._frames_in_point = np.vstack([halved, np.zeros_like(halved)]), 2 * self._frames_in_point
        self._sums[self.frames // self._frames_in_point] += [1, row.seconds or 0, row.confidence, *row.shares.values()]
        self.frames += 1

    def points(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Seconds, confidence, and C×N shares in percent."""
        used = self._sums[self._sums[:, 0] > 0]
        means = (used / used[:, :1]).T
        return means[1], means[2], 100 * means[3:]

    def draw(self, path: Path, title: str) -> None:
        from matplotlib.figure import Figure  # slow to import, and pictures need no plot

        seconds, confidence, shares = self.points()
        peaks = shares.max(1)
        drawn = sorted(index for index in np.argsort(-peaks)[:_MOST_CLASSES] if peaks[index] >= _LEAST_PERCENT)
        colours, marker = np.array(self._classes.colours) / 255, "o" if len(seconds) == 1 else None
        figure = Figure((10, 6), dpi=100)
        margins = {"left": 0.08, "right": 0.82, "top": 0.93, "bottom": 0.09, "hspace": 0.12}
        stacked, small, sure = figure.subplots(3, sharex=True, height_ratios=(3, 1.3, 1.3), gridspec_kw=margins)
        if drawn:
            areas = stacked.stackplot(seconds, shares[drawn], colors=colours[drawn], linewidth=0)
            names = [_printable(self._classes.names[index])[:24] for index in drawn]
            legend = figure.legend(
                areas[::-1], names[::-1], loc="upper left", bbox_to_anchor=(0.83, 0.94), frameon=False
            )
            for text in legend.get_texts():
                text.set_parse_math(False)
        for index in (index for index in drawn if peaks[index] < _SMALL_PERCENT):
            small.plot(seconds, shares[index], color=colours[index], marker=marker)
        sure.plot(seconds, confidence, color="black", marker=marker)
        stacked.set_title(_printable(title), loc="left", parse_math=False)
        stacked.set(ylabel="% of the frame", ylim=(0, 100), xmargin=0)
        small.set(ylabel="small classes, %", ylim=(0, None), xmargin=0)
        sure.set(ylabel="confidence", xlabel="seconds", ylim=(0, 1), xmargin=0)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(path, format="png", pil_kwargs={"compress_level": 1})


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()
