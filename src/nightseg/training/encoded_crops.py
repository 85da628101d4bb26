"""Crops that are encoded once, so that each training step costs only the head."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nightseg import ranks
from nightseg.runtimes.pytorch import TorchRuntime
from nightseg.training.augment import jitter
from nightseg.training.batches import Sampler, epoch_order
from nightseg.training.loop import seed_generators
from nightseg.training.views import feature_levels


class EncodedCrops:
    """On disk, each crop's `features.LEVEL`, its `labels`, and the model's `own` class probabilities.

    It encodes the sampler's crops of the given `numbers`. `origins` gives each one's source and frame.
    """

    def __init__(self, model: TorchRuntime, sampler: Sampler, folder: Path, numbers: Iterable[int]) -> None:
        self._sampler, self._folder = sampler, folder
        folder.mkdir(parents=True, exist_ok=True)
        self.origins = ranks.on_first(lambda: [self._encode(model, number) for number in numbers])

    def batch(self, name: str, step: int, among: Sequence[int] | None = None) -> dict[str, Tensor]:
        """A step's crops, with `name` before each key. `among` lists those that may be drawn."""
        among = among or range(len(self.origins))
        places = (divmod(number, len(among)) for number in self._sampler.numbers(step))
        chosen = [among[epoch_order(self._sampler.seed, epoch, len(among))[position]] for epoch, position in places]
        crops = [load_file(self._folder / str(number)) for number in chosen]
        return {f"{name}.{key}": torch.stack([crop[key] for crop in crops]) for key in crops[0]}

    @torch.no_grad()
    def _encode(self, model: TorchRuntime, number: int) -> tuple[int, int]:
        sampler = self._sampler
        crop = sampler.crop_numbered(number)
        rgb, labels = sampler.stack([crop])
        seed_generators(model.device, *sampler.seed, number)
        rgb = jitter(rgb.to(model.device), sampler.augment)
        with model.autocast():
            features = model.network.encode(rgb)
            logits = model.network.decode(features)[0][0].float().cpu()
        tensors = {f"features.{level}": one[0].permute(1, 2, 0).bfloat16() for level, one in enumerate(features)}
        tensors |= {"labels": labels[0], "own": logits.softmax(0).half()}
        save_file({key: one.contiguous().cpu() for key, one in tensors.items()}, self._folder / str(number))
        return crop.source, crop.frame


def features_in(batch: Mapping[str, Tensor], name: str) -> list[Tensor]:
    features = feature_levels(batch, f"{name}.features")
    return features if torch.is_autocast_enabled(features[0].device.type) else [one.float() for one in features]
