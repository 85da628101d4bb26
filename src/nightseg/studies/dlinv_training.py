"""Training DLInv, the thesis's learnt invariant, on pairs of pictures under two lights."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save
from torch import Tensor

from nightseg.data.pictures import read_picture
from nightseg.files import atomic
from nightseg.nn.dlinv import Decomposer
from nightseg.runtimes.pytorch import to_tensor
from nightseg.studies.objects import FRONT, SIDE, Objects
from nightseg.training.cluster import launch
from nightseg.training.loop import Loop
from nightseg.training.objective import Batch, Losses, Objective
from nightseg.training.recipe import Optimiser, Recipe


class Decomposition(Objective):
    """DLInv (the thesis's equation 5.1), on "first" and "second": the same scenes under two lights."""

    def __init__(self, recipe: Recipe, decomposer: Decomposer) -> None:
        super().__init__(recipe)
        self.decomposer = decomposer

    def forward(self, batch: Batch) -> Losses:
        pictures = torch.cat([batch["first"], batch["second"]])
        reflectance, shading = self.decomposer(pictures)
        return {
            "reconstruction": 2 * F.l1_loss(reflectance * shading, pictures),
            "invariance": F.l1_loss(*reflectance.chunk(2)),
            "activity": 2e-4 * (reflectance.square().mean() + shading.square().mean()),
        }


def read_tensor(path: Path) -> Tensor:
    return to_tensor(read_picture(path), torch.device("cpu"))


def pixel_pairs(objects: Objects) -> Tensor:
    """2×3×P: the pixels that either light reaches, thinned to at most 2,000 an object."""
    pairs = [torch.cat([read_tensor(lights[FRONT]), read_tensor(lights[SIDE])]).flatten(2) for lights in objects]
    pairs = [pair[..., pair.amax((0, 1)) > 0.08] for pair in pairs]
    return torch.cat([pair[..., :: pair.shape[2] // 2000 + 1] for pair in pairs], 2)


def train_decomposer(objects: Objects, steps: int, weights: Path) -> dict[str, Any]:
    pixels = pixel_pairs(objects)

    def batch_at(step: int) -> dict[str, Tensor]:
        # The encoders see one pixel at a time, so random pixels serve as well as whole pictures.
        first, second = pixels[..., np.random.default_rng(step).integers(pixels.shape[2], size=(32, 32))].split(1)
        return {"first": first, "second": second}

    torch.manual_seed(0)
    decomposer = Decomposer()
    recipe = Recipe(steps=steps, optimiser=Optimiser("adam", 1e-3, weight_decay=0, warmup=0, clip=None))
    Loop(launch("cpu"), Decomposition(recipe, decomposer), len(objects)).run(batch_at)
    decomposer.balance_(batch_at(0)["first"])
    write_weights(weights, decomposer)
    return {}


def write_weights(path: Path, module: torch.nn.Module) -> None:
    with atomic(path) as partial:
        partial.write_bytes(save(module.state_dict()))
