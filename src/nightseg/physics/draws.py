"""Random numbers for each picture of a batch, and pixel coordinates, shaped to broadcast over the batch."""

import math

import torch
from torch import Tensor


def uniform(batch: Tensor, low: float = 0.0, high: float = 1.0, planes: int = 1) -> Tensor:
    return batch.new_empty(len(batch), planes, 1, 1).uniform_(low, high)


def log_uniform(batch: Tensor, low: float, high: float, planes: int = 1) -> Tensor:
    return uniform(batch, math.log(low), math.log(high), planes).exp()


def chance(batch: Tensor, probability: float, planes: int = 1) -> Tensor:
    """1.0 with that probability, else 0.0."""
    return (uniform(batch, planes=planes) < probability).to(batch.dtype)


def grid(batch: Tensor) -> tuple[Tensor, Tensor]:
    """Row and column coordinates in [0, 1], H×1 and 1×W."""
    height, width = batch.shape[-2:]
    rows, columns = (torch.linspace(0, 1, length, device=batch.device) for length in (height, width))
    return rows[:, None], columns[None, :]
