"""The harm check: whether an adapted model is worse than the one that it started from, told without night labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nightseg import ranks
from nightseg.data.dataset import evenly_spaced
from nightseg.evaluation.metrics import mean_iou
from nightseg.evaluation.scoring import score
from nightseg.locate import locate
from nightseg.nn.encoders import resize
from nightseg.nn.network import Network
from nightseg.predict.segmenter import Segmenter
from nightseg.training.frame_order import checked_frames
from nightseg.training.methods import METHODS, Setup
from nightseg.training.parents import Parent
from nightseg.training.sources import Source, in_time
from nightseg.training.teachers import Labeller, choose_judge

_DAY_FRAMES = 8
_JUDGING_SHARE = 0.15
# In mIoU. benchmarks/adapting.py tests them against night labels.
_MOST_AGREEMENT_LOST, _MOST_DAY_LOSS = 1.0, 5.0
_MOST_CHANGED = 0.3
# A class that covers this much of the footage must keep a fifth of its area.
_COMMON_SHARE = 0.01
# The judge's labels count where it is this sure, and for classes that it finds in this share of the pixels.
_CONFIDENT, _FEWEST_PIXELS = 0.6, 3e-4


@dataclass(frozen=True)
class Behaviour:
    """A model's mIoU on a few day frames, its joined masks of a few night frames, and their mIoU against the judge."""

    day_miou: float
    night_labels: np.ndarray
    agreement: float | None


class Guard:
    """It watches the run's model on a few frames before training, and again after. `judge` is a larger model."""

    def __init__(self, setup: Setup, footage: Source, judge: Labeller | None) -> None:
        self._setup, self._judge = setup, judge
        self._pictures = [footage.store[index][0] for index in checked_frames(footage)]
        self._judged: list[np.ndarray] = []
        if judge:
            seconds, most = setup.allowance(_JUDGING_SHARE, 1, None)
            numbers = in_time(range(len(self._pictures))[:most], "Asking the judge", seconds)
            self._judged = ranks.on_first(lambda: [_confident_groups(judge, self._pictures[n]) for n in numbers])
        self._before = self._observe(setup.network)

    @classmethod
    def of(cls, setup: Setup, start: Parent | None) -> Self | None:
        """None unless the run adapts a trained segmenter to footage."""
        settings = setup.recipe.footage
        adapts = METHODS[setup.recipe.objective].needs_footage
        if not (adapts and settings.guard and start and setup.footage) or setup.network.classifies:
            return None
        name = choose_judge(start, setup.recipe.class_map) if settings.judge == "auto" else settings.judge
        if name is None:
            return cls(setup, setup.footage, None)
        same = setup.teacher and setup.teacher.name == name
        return cls(setup, setup.footage, setup.labeller if same else setup.labeller_of(Parent.read(locate(name), name)))

    def verdict(self, network: Network) -> tuple[str | None, dict[str, Any]]:
        """Why the adapted network should not be trusted, if so, and the figures before and after."""
        before, after = self._before, self._observe(network)
        figures = {"day_miou": [before.day_miou, after.day_miou], "agreement": [before.agreement, after.agreement]}
        return ranks.on_first(lambda: harm(before, after, self._setup.card.classes)), figures

    def _observe(self, network: Network) -> Behaviour:
        setup = self._setup
        model, day = Segmenter(setup.runtime(network), setup.recipe.name), setup.datasets[0]
        labels = np.concatenate([model.segment(picture).mask.ravel() for picture in self._pictures])
        scored = score(model, day, setup.recipe.class_map, indices=evenly_spaced(len(day), _DAY_FRAMES))
        return Behaviour(scored.score.miou, labels, self._agreement(labels))

    def _agreement(self, labels: np.ndarray) -> float | None:
        if self._judge is None:
            return None
        judged, groups = np.concatenate(self._judged), len(self._judge.match.names)
        own = self._judge.match.truth[labels[: len(judged)]]
        counted = (judged >= 0) & (own >= 0)
        judged, own = judged[counted], own[counted]
        counts = np.array([np.bincount(one, minlength=groups + 1) for one in (own[own == judged], judged, own)])
        seen = np.flatnonzero(counts[1, :groups] > _FEWEST_PIXELS * len(judged))
        return float(mean_iou(counts[:, seen])) if len(seen) else None


def _confident_groups(judge: Labeller, picture: np.ndarray) -> np.ndarray:
    top, groups = resize(judge.probabilities(picture)[None], picture.shape[:2])[0].max(0)
    return groups.where(top >= _CONFIDENT, -1).numpy().ravel()


def harm(before: Behaviour, after: Behaviour, classes: Sequence[str]) -> str | None:
    """Why the adapted model should not be trusted, if there is a reason."""
    if before.agreement is not None and after.agreement is not None:
        if after.agreement < before.agreement - _MOST_AGREEMENT_LOST:
            return (
                f"its mIoU against a larger model's masks of the footage fell from {before.agreement:.1f} to "
                f"{after.agreement:.1f}"
            )
        if after.agreement > before.agreement + _MOST_AGREEMENT_LOST:
            return None
    if after.day_miou < before.day_miou - _MOST_DAY_LOSS:
        return f"its mIoU by day fell from {before.day_miou:.1f} to {after.day_miou:.1f}"
    old, new = (
        np.bincount(one.night_labels, minlength=len(classes)) / len(one.night_labels) for one in (before, after)
    )
    if lost := [
        name for name, was, now in zip(classes, old, new, strict=True) if was > _COMMON_SHARE and now < was / 5
    ]:
        return f"it has all but stopped finding {', '.join(lost)} in the footage"
    if (changed := float((before.night_labels != after.night_labels).mean())) > _MOST_CHANGED:
        return f"it changed its answer on {changed:.0%} of the footage's pixels"
    return None
