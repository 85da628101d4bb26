"""Losses. Each is 0, with finite gradients, on a batch that has no labelled pixel."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightseg.data.label_space import UNLABELLED, LabelSpace
from nightseg.nn.network import Network
from nightseg.training.recipe import Loss

_IMPOSSIBLE = -1e4


class LabelLoss(nn.Module):
    """Cross-entropy with classes weighted by frequency^−`class_balance`, plus a region (Dice) term.

    A label that allows several classes is learnt as their summed probability. Classes that its data set does not know
    are left out of the softmax, so they get no gradient from it. `pixels` counts each label of `space`.
    """

    weights: Tensor
    allowed: Tensor
    unknown: Tensor

    def __init__(self, settings: Loss, space: LabelSpace, pixels: np.ndarray) -> None:
        super().__init__()
        self.settings = settings
        weights = np.maximum(space.shares(pixels), 1e-4) ** -settings.class_balance
        self.register_buffer("weights", torch.tensor(weights).float(), persistent=False)
        self._exact = len(space.labels) == len(space.classes)
        if not self._exact:
            for name in ("allowed", "unknown"):
                table = torch.zeros(len(space.labels), len(space.classes), dtype=torch.bool)
                for row, label in zip(table, space.labels, strict=True):
                    row[list(getattr(label, name))] = True
                self.register_buffer(name, table, persistent=False)

    def forward(self, network: Network, levels: list[Tensor], labels: Tensor) -> Tensor:
        if self.settings.points and labels[0].numel() > self.settings.points:
            places, labels = _sample_points(labels, self.settings.points, self.settings.boundary, network.align_corners)
            levels = [
                F.grid_sample(logits.float(), places, padding_mode="border", align_corners=network.align_corners)
                for logits in levels
            ]
        else:
            levels = [network.enlarge(logits, labels.shape[1:]) for logits in levels]
        main, *others = (self._of_level(logits, labels) for logits in levels)
        return main + self.settings.auxiliary * sum(others)

    def soft(self, levels: list[Tensor], answers: list[Tensor]) -> Tensor:
        """The weighted cross-entropy against another network's logits of the same size."""
        terms = []
        for logits, answer in zip(levels, answers, strict=True):
            wanted = answer.float().contiguous().softmax(1)
            # A weight for each pixel, not each class, or the minimum would not lie at the answer.
            weights = (wanted * self.weights[: wanted.shape[1], None, None]).sum(1)
            errors = -(wanted * logits.float().contiguous().log_softmax(1)).sum(1)
            terms.append((errors * weights).sum() / weights.sum())
        return terms[0] + self.settings.auxiliary * sum(terms[1:])

    def _of_level(self, logits: Tensor, labels: Tensor) -> Tensor:
        labelled, numbers = (labels != UNLABELLED)[:, None], labels.clamp_min(0)
        if self._exact:
            log_probabilities = logits.contiguous().log_softmax(1)
            own = log_probabilities.gather(1, numbers[:, None])
        else:
            allowed, unknown = (table[numbers].movedim(-1, 1).contiguous() for table in (self.allowed, self.unknown))
            log_probabilities = logits.contiguous().masked_fill(unknown, _IMPOSSIBLE).log_softmax(1)
            own = log_probabilities.masked_fill(~allowed, _IMPOSSIBLE).logsumexp(1, keepdim=True)
        weights = self.weights[numbers[:, None]] * labelled
        loss = -(own * weights).sum() / weights.sum().clamp_min(1e-6)
        if not self.settings.dice or labels[0].numel() == 1:
            return loss
        # Every other row and column is enough of a whole crop. Sampled points form one row.
        some = (..., slice(None, None, 2), slice(None, None, 2)) if labels.shape[1] > 1 else (...,)
        if self._exact:
            classes = torch.arange(logits.shape[1], device=labels.device)[:, None, None]
            truth, known = labels[some][:, None] == classes, labelled[some]
        else:  # a broad label says which classes a pixel is not, but not which it is
            broad = allowed[some].sum(1, keepdim=True) > 1
            known = labelled[some] & ~(allowed[some] & broad)
            truth = allowed[some] & known
        return loss + self.settings.dice * _dice(log_probabilities[some].exp() * known, truth)


def _sample_points(labels: Tensor, count: int, boundary: float, align_corners: bool) -> tuple[Tensor, Tensor]:
    """Random labelled pixels, as N×1×count places for `grid_sample` and their labels.

    One within two pixels of another class is 1 + `boundary` times as likely.
    """
    height, width = labels.shape[1:]
    labelled = labels != UNLABELLED
    edges = torch.zeros_like(labelled)
    for axis in (1, 2) if boundary else ():
        length = labels.shape[axis] - 2
        before, after = labels.narrow(axis, 0, length), labels.narrow(axis, 2, length)
        differ = (before != after) & (before != UNLABELLED) & (after != UNLABELLED)
        for shift in range(3):
            edges.narrow(axis, shift, length).logical_or_(differ)
    chosen = torch.multinomial((labelled * (1 + boundary * edges) + 1e-3).flatten(1), count, replacement=True)
    centre, shrink = (0.0, 1) if align_corners else (0.5, 0)
    across, down = (chosen % width + centre) / (width - shrink), (chosen // width + centre) / (height - shrink)
    return 2 * torch.stack([across, down], 2)[:, None] - 1, labels.flatten(1).gather(1, chosen)[:, None]


def _dice(probabilities: Tensor, truth: Tensor) -> Tensor:
    """One minus the soft overlap, over the whole batch, averaged over the classes that it holds."""
    area = truth.sum((0, 2, 3))
    overlap = 2 * (probabilities * truth).sum((0, 2, 3)) / (probabilities.sum((0, 2, 3)) + area + 1)
    return ((1 - overlap) * (area > 0)).sum() / (area > 0).sum().clamp_min(1)
