"""Checks, without night labels, that adaptation is needed and did no harm."""

from dataclasses import dataclass

import numpy as np

from nightseg.data.dataset import Dataset, evenly_spaced
from nightseg.data.matching import ClassMap
from nightseg.evaluation.scoring import score
from nightseg.predict.segmenter import Segmenter
from nightseg.training.sources import Source

_FRAMES = 8
_MOST_DAY_LOSS = 5.0
_LEAST_AGREEMENT = 0.7
# A class that covers this much of the footage must keep a fifth of its area.
_COMMON_SHARE = 0.01
# In mIoU. Unseen day drives, too, are about this much less steady than the frames that a model was trained on.
_LEAST_DISAGREEMENT = 8.0


@dataclass(frozen=True)
class Behaviour:
    """A model's mIoU on a few labelled day frames, and its masks for a few frames of the footage, joined."""

    day_miou: float
    night_labels: np.ndarray

    @classmethod
    def of(cls, model: Segmenter, day: Dataset, footage: Source, renames: ClassMap) -> "Behaviour":
        masks = [
            model.segment(footage.store[index][0]).mask.ravel() for index in evenly_spaced(len(footage.pixels), _FRAMES)
        ]
        return cls(
            score(model, day, renames, indices=evenly_spaced(len(day), _FRAMES)).score.miou, np.concatenate(masks)
        )


def harm(before: Behaviour, after: Behaviour, classes: list[str]) -> str | None:
    """Why the adapted model should not be trusted, if there is a reason."""
    if after.day_miou < before.day_miou - _MOST_DAY_LOSS:
        return f"its mIoU by day fell from {before.day_miou:.1f} to {after.day_miou:.1f}"
    old, new = (
        np.bincount(one.night_labels, minlength=len(classes)) / len(one.night_labels) for one in (before, after)
    )
    if lost := [
        name for name, was, now in zip(classes, old, new, strict=True) if was > _COMMON_SHARE and now < was / 5
    ]:
        return f"it has all but stopped finding {', '.join(lost)} in the footage"
    if (agreement := float((before.night_labels == after.night_labels).mean())) < _LEAST_AGREEMENT:
        return f"it changed its answer on {1 - agreement:.0%} of the footage's pixels"
    return None


def nothing_to_gain(day: np.ndarray, night: np.ndarray) -> str | None:
    """Why self-training would only drift, if so. It learns from the views' disagreement, given as IoU by class."""
    seen = np.isfinite(day + night)
    if not seen.any() or day[seen].mean() - night[seen].mean() >= _LEAST_DISAGREEMENT:
        return None
    return (
        "it is nearly as steady on the footage as on its day frames (two views of a frame agree to "
        f"{night[seen].mean():.0f} and {day[seen].mean():.0f} mIoU), so self-training has nothing to mend"
    )
