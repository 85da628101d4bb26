"""Scores, all from integer counts over the whole data set."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, repr=False)
class Score:
    """One model on one data set. Percentages throughout.

    `confusion[truth, predicted]` has one more row and column than `classes`, for whatever only one side knows.
    `frames` holds each frame's hits, labelled pixels and predicted pixels for each class, F×3×C.
    `boundaries` holds the same three counts within the boundary bands, 3×C for the whole set; a classifier has none.
    """

    model: str
    data: str
    layout: str
    classes: tuple[str, ...]
    confusion: np.ndarray
    frames: np.ndarray
    unscored: tuple[str, ...] = ()
    boundaries: np.ndarray | None = None

    @property
    def iou(self) -> dict[str, float | None]:
        """Each class's IoU. None for a class with no labelled pixel, or one that the model does not know."""
        return self._by_class(class_iou(self.frames.sum(0)))

    @property
    def boundary_iou(self) -> dict[str, float | None]:
        """IoU within 2% of the picture's diagonal of each region's outline. None for a class with no true outline."""
        if self.boundaries is None:
            return dict.fromkeys(self.iou)
        return self._by_class(class_iou(self.boundaries))

    @property
    def boundary_miou(self) -> float | None:
        """The mean over the classes that have a true outline. None for a classifier."""
        return None if self.boundaries is None else float(mean_iou(self.boundaries))

    def _by_class(self, values: np.ndarray) -> dict[str, float | None]:
        scored = zip(self.classes, values.tolist(), strict=True)
        return {name: None if np.isnan(value) else value for name, value in scored} | dict.fromkeys(self.unscored)

    @property
    def miou(self) -> float:
        """The mean over the `divisor` classes that have labelled pixels."""
        return float(mean_iou(self.frames.sum(0)))

    @property
    def divisor(self) -> int:
        """How many classes have labelled pixels."""
        return int((self.frames[:, 1].sum(0) > 0).sum())

    @property
    def cityscapes_divisor(self) -> int:
        return int((self.frames.sum((0, 1)) > 0).sum())

    @property
    def cityscapes_miou(self) -> float:
        """Cityscapes' rule: a class without labelled pixels also counts, as 0, if it was ever predicted."""
        return self.miou * self.divisor / max(self.cityscapes_divisor, 1)

    @property
    def accuracy(self) -> float:
        """The share of labelled pixels that are right; for a classifier, of pictures."""
        return float(100 * self.frames[:, 0].sum() / max(self.frames[:, 1].sum(), 1))

    def frame_mious(self) -> np.ndarray:
        """Each frame's mIoU. NaN for a frame with nothing labelled."""
        return np.where(self.frames[:, 1].any(1), mean_iou(self.frames), np.nan)

    def interval(self, draws: int = 1000) -> tuple[float, float]:
        """A 95% bootstrap interval of the mIoU over frames. Frames of one drive are alike, so it is optimistic."""
        generator, count = np.random.default_rng(0), len(self.frames)
        flat = self.frames.reshape(count, -1).astype(np.float64)
        totals = [np.bincount(generator.integers(count, size=count), minlength=count) @ flat for _ in range(draws)]
        low, high = np.percentile(mean_iou(np.reshape(totals, (draws, 3, -1))), [2.5, 97.5])
        return float(low), float(high)

    def summary(self) -> dict[str, Any]:
        """The object that `--json` writes."""
        names = (
            "model",
            "data",
            "layout",
            "miou",
            "divisor",
            "cityscapes_miou",
            "cityscapes_divisor",
            "accuracy",
            "iou",
            "boundary_miou",
            "boundary_iou",
        )
        extras = {"frames": len(self.frames), "interval": self.interval(), "confusion": self.confusion.tolist()}
        return {name: getattr(self, name) for name in names} | extras

    def __repr__(self) -> str:
        return f"Score({self.model} on {self.data}: {self.miou:.1f} mIoU)"


def class_counts(confusion: np.ndarray) -> np.ndarray:
    """From `confusion[truth, predicted]` to 3×C hits, labelled pixels and predicted pixels."""
    return np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)])


def class_iou(counts: np.ndarray) -> np.ndarray:
    """In percent, from …×3×C hits, labelled pixels and predicted pixels. NaN for a class with no labelled pixel."""
    hits, labelled, predicted = np.moveaxis(counts, -2, 0)
    return np.where(labelled > 0, 100 * hits / np.maximum(labelled + predicted - hits, 1), np.nan)


def mean_iou(counts: np.ndarray) -> np.ndarray:
    """The mean of `class_iou` over the classes that have labelled pixels."""
    values = class_iou(counts)
    return np.nansum(values, -1) / np.maximum(np.isfinite(values).sum(-1), 1)
