"""Losses against another prediction: a teacher's, or a model's own from before it was fine-tuned."""

import torch
import torch.nn.functional as F
from torch import Tensor

# A probability below this is not kept up.
_NEGLIGIBLE = 1e-4


def imitation_loss(logits: Tensor, wanted: Tensor, counted: Tensor | None = None, balance: float = 0.5) -> Tensor:
    """The Kullback-Leibler divergence from the `wanted` probabilities, at the pixels that `counted` marks.

    A pixel weighs its classes' area^−`balance`. Unlike a weight for each class, that leaves the minimum at `wanted`.
    """
    wanted = wanted.float()
    with torch.no_grad():
        areas = wanted.mean((0, 2, 3), keepdim=True).clamp_min(2e-3)
        weights = (wanted * areas**-balance).sum(1) * (1 if counted is None else counted)
    errors = F.kl_div(logits.float().contiguous().log_softmax(1), wanted, reduction="none").sum(1)
    return (errors * weights).sum() / weights.sum().clamp_min(1e-6)


def area_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """The squared Hellinger distance between the classes' areas and those wanted, crop by crop.

    It keeps a common class from spreading over whatever is too dark to tell.
    """
    own, target = (one.mean((2, 3)).add(1e-4).sqrt() for one in (logits.float().softmax(1), wanted.float()))
    return torch.square(own - target).sum(1).mean()


def fading_loss(logits: Tensor, earlier: Tensor, classes: list[int]) -> Tensor:
    """The squared fall in the log-probability of `classes`, from their `earlier` probabilities.

    Frames without a fence teach that nothing is one. This keeps such a class in the running everywhere.
    """
    earlier = earlier[:, classes].float()
    fall = earlier.clamp_min(_NEGLIGIBLE).log() - logits.float().contiguous().log_softmax(1)[:, classes]
    return (F.relu(fall).square() * (earlier > _NEGLIGIBLE)).sum(1).mean()
