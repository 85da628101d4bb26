"""Losses. Each is 0, with finite gradients, on a batch that has no labelled pixel."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nightseg.nn.network import Network
from nightseg.training.batches import UNLABELLED
from nightseg.training.recipe import Loss


class LabelLoss(nn.Module):
    """Cross-entropy with classes weighted by frequency^−`class_balance`, plus a region (Dice) term."""

    weights: Tensor

    def __init__(self, settings: Loss, pixels: np.ndarray) -> None:
        super().__init__()
        self.settings = settings
        share = np.maximum(pixels / max(pixels.sum(), 1), 1e-4)
        self.register_buffer("weights", torch.tensor(share**-settings.class_balance).float(), persistent=False)

    def forward(self, network: Network, levels: list[Tensor], labels: Tensor) -> Tensor:
        main, *others = (self._of_level(network.enlarge(logits, labels.shape[1:]), labels) for logits in levels)
        return main + self.settings.auxiliary * sum(others)

    def soft(self, levels: list[Tensor], answers: list[Tensor]) -> Tensor:
        """The weighted cross-entropy against another network's logits of the same size."""
        terms = []
        for logits, answer in zip(levels, answers, strict=True):
            wanted = answer.float().contiguous().softmax(1)
            # A weight for each pixel, not each class, or the minimum would not lie at the answer.
            weights = (wanted * self.weights[:, None, None]).sum(1)
            errors = -(wanted * logits.float().contiguous().log_softmax(1)).sum(1)
            terms.append((errors * weights).sum() / weights.sum())
        return terms[0] + self.settings.auxiliary * sum(terms[1:])

    def _of_level(self, logits: Tensor, labels: Tensor) -> Tensor:
        labelled, indices = (labels != UNLABELLED)[:, None], labels.clamp_min(0)[:, None]
        log_probabilities = logits.contiguous().log_softmax(1)
        own = log_probabilities.gather(1, indices)
        weights = self.weights[indices] * labelled
        loss = -(own * weights).sum() / weights.sum().clamp_min(1e-6)
        if self.settings.dice and labels[0].numel() > 1:
            loss = loss + self.settings.dice * _dice(log_probabilities[..., ::2, ::2].exp(), labels[:, ::2, ::2])
        return loss


def _dice(probabilities: Tensor, labels: Tensor) -> Tensor:
    """One minus the soft overlap, over the whole batch, averaged over the classes that it holds."""
    truth = labels[:, None] == torch.arange(probabilities.shape[1], device=labels.device)[:, None, None]
    probabilities, area = probabilities * (labels != UNLABELLED)[:, None], truth.sum((0, 2, 3))
    overlap = 2 * (probabilities * truth).sum((0, 2, 3)) / (probabilities.sum((0, 2, 3)) + area + 1)
    return ((1 - overlap) * (area > 0)).sum() / (area > 0).sum().clamp_min(1)


def soft_cross_entropy(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The thesis's distillation term, without the usual factor T²: its λ of about 1/T² balances the terms instead."""
    return F.cross_entropy(student / temperature, (teacher / temperature).softmax(1))


def domain_loss(logits: Tensor, is_target: bool, least_squares: bool) -> Tensor:
    wanted = torch.full_like(logits.float(), float(is_target))
    return (F.mse_loss if least_squares else F.binary_cross_entropy_with_logits)(logits.float(), wanted)
