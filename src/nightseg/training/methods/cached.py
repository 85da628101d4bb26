"""Training a head on features that are computed once, which makes a large frozen transformer affordable on a CPU."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from safetensors import safe_open
from torch import Tensor

from nightseg import ranks
from nightseg.errors import NightsegError
from nightseg.nn.encoders import Branch, ViTEncoder
from nightseg.nn.network import Network, Plain
from nightseg.training.augment import jitter
from nightseg.training.batches import epoch_order
from nightseg.training.loop import seed_generators
from nightseg.training.methods.base import Method, Setup
from nightseg.training.objective import Batch, Losses
from nightseg.training.recipe import Recipe
from nightseg.training.sources import in_time
from nightseg.training.tensor_cache import TensorCache

log = logging.getLogger(__name__)

_ENCODING_SHARE = 0.6


class Cached(Method):
    """It lights and encodes `cache.crops` crops. Each step then cuts a random `cache.window` out of some of them."""

    own_keys = ("cache",)
    ignored_keys = ("optimiser.encoder_factor",)
    expected_setup_share = 0.8
    network: Plain

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.network.encoder.requires_grad_(False)
        self._stride = stride = self.network.encoder.strides[-1]
        # Whole tokens, so that a window of features lies exactly over a window of pixels.
        self._tokens = [side // stride for side in self.crops.crop]
        self._window = [
            min(side // stride, most) for side, most in zip(self.recipe.cache.window, self._tokens, strict=True)
        ]
        self._files: list[Path] = []

    @classmethod
    def check(cls, recipe: Recipe, network: Network) -> None:
        branch = network.encoder if isinstance(network, Plain) else None
        encoder = branch.encoder if isinstance(branch, Branch) else None
        if network.classifies or not (isinstance(encoder, ViTEncoder) and encoder.frozen) or recipe.model.adapters:
            raise NightsegError("The cached method is for a segmenter on one frozen transformer without adapters.")

    def prepare(self, earlier: int | None) -> int:
        seconds, most = self.setup.allowance(_ENCODING_SHARE, self.recipe.batch * ranks.world_size(), earlier)
        self._files = ranks.on_first(lambda: self._encode(seconds, min(most or np.inf, self.recipe.cache.crops)))
        log.info("Training on the features of %d crops.", len(self._files))
        return len(self._files)

    def batch(self, step: int) -> dict[str, Tensor]:
        windows = [self._cut(number) for number in self.crops.numbers(step)]
        return {name: torch.stack([window[name] for window in windows]) for name in windows[0]}

    def forward(self, batch: Batch) -> Losses:
        network = self.network
        features = [batch[f"features.{level}"].permute(0, 3, 1, 2) for level in range(len(network.encoder.widths))]
        if not torch.is_autocast_enabled(batch["source"].device.type):
            features = [feature.float() for feature in features]
        detail = [] if network.detail is None else network.detail(jitter(batch["source"], self.recipe.augment))
        return {"labels": self.label_loss(network, network.decode([*detail, *features]), batch["labels"])}

    @torch.no_grad()
    def _encode(self, seconds: float | None, count: float) -> list[Path]:
        setup, model = self.setup, self.setup.runtime(self.network)
        spec = replace(setup.card.spec, head="", detail=None)
        cache = TensorCache(setup.cache, self.network.encoder, spec)
        crop = (self._tokens[0] * self._stride, self._tokens[1] * self._stride)
        crops = self.crops.alone(crop, self.recipe.cache.seed)

        def encode(rgb: Tensor) -> dict[str, Tensor]:
            with model.autocast():
                features = model.network.get_submodule("encoder")(rgb)
            return {f"features.{level}": one[0].permute(1, 2, 0).bfloat16() for level, one in enumerate(features)}

        files = []
        for number in in_time(range(int(count)), "Encoding the crops", seconds):
            day, labels = (part.to(setup.device) for part in crops(number))
            seed_generators(setup.device, self.recipe.cache.seed, number, 1, 1)
            levels = (self.lighting(day, labels.long()) * 255).round().byte()
            picture = levels[0].cpu().numpy()
            files.append(cache.file_for(picture, partial(encode, levels / 255)))
            np.savez(setup.scratch / f"{number}.npz", picture=picture, labels=labels[0].cpu().numpy())
        return files

    def _cut(self, number: int) -> dict[str, Tensor]:
        epoch, position = divmod(number, len(self._files))
        index = epoch_order(self.crops.seed, epoch, len(self._files))[position]
        corner = np.random.default_rng([*self.crops.seed, number]).integers(np.subtract(self._tokens, self._window) + 1)
        rows, columns = (
            slice(start, start + length) for start, length in zip(corner.tolist(), self._window, strict=True)
        )
        pixels = (..., *(slice(part.start * self._stride, part.stop * self._stride) for part in (rows, columns)))
        with safe_open(self._files[index], "pt") as file, np.load(self.setup.scratch / f"{index}.npz") as crop:
            window = {name: file.get_slice(name)[rows, columns] for name in file.keys()}  # noqa: SIM118 (no __iter__)
            source, labels = (torch.from_numpy(crop[name][pixels]) for name in ("picture", "labels"))
        return window | {"source": source / 255, "labels": labels}
