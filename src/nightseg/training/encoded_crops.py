"""Crops that are encoded once, so that each training step costs only the head."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from nightseg import ranks
from nightseg.runtimes.pytorch import TorchRuntime
from nightseg.training.batches import Crop, Sampler, epoch_order
from nightseg.training.loop import seed_generators
from nightseg.training.sources import in_time

# What a crop should be taught, given the model's own logits for it, C×h×w.
Targets = Callable[[Crop, Tensor], Tensor]


class EncodedCrops:
    """On disk, each crop's `features.LEVEL`, `labels`, and the class probabilities that are `wanted` for it.

    Without `targets`, those are the model's own. `origins` gives each crop's source and frame.
    """

    def __init__(self, model: TorchRuntime, sampler: Sampler, folder: Path, targets: Targets | None = None) -> None:
        self._model, self._sampler, self._folder, self._targets = model, sampler, folder, targets
        self.origins: list[tuple[int, int]] = []

    def encode(self, light: Callable[[Tensor], Tensor], label: str, seconds: float | None, count: int) -> int:
        """Encode `count` crops after passing them through `light`, or as many as `seconds` allow."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self.origins = ranks.on_first(lambda: [self._encode(n, light) for n in in_time(range(count), label, seconds)])
        return len(self.origins)

    def batch(self, name: str, step: int, among: Sequence[int] | None = None) -> dict[str, Tensor]:
        """A step's crops, with `name` before each key. `among` lists those that may be drawn."""
        among = among or range(len(self.origins))
        places = (divmod(number, len(among)) for number in self._sampler.numbers(step))
        chosen = [among[epoch_order(self._sampler.seed, epoch, len(among))[position]] for epoch, position in places]
        crops = [load_file(self._folder / str(number)) for number in chosen]
        return {f"{name}.{key}": torch.stack([crop[key] for crop in crops]) for key in crops[0]}

    @torch.no_grad()
    def _encode(self, number: int, light: Callable[[Tensor], Tensor]) -> tuple[int, int]:
        model, sampler = self._model, self._sampler
        crop = sampler.crop_numbered(number)
        rgb, labels = sampler.stack([crop])
        seed_generators(model.device, *sampler.seed, number)
        rgb = light(rgb.to(model.device))
        with model.autocast():
            features = model.network.encode(rgb)
            logits = model.network.decode(features)[0][0].float().cpu()
        wanted = self._targets(crop, logits) if self._targets else logits.softmax(0)
        tensors = {f"features.{level}": one[0].permute(1, 2, 0).bfloat16() for level, one in enumerate(features)}
        tensors |= {"labels": labels[0], "wanted": wanted.half()}
        save_file({key: one.contiguous().cpu() for key, one in tensors.items()}, self._folder / str(number))
        return crop.source, crop.frame


def features_in(batch: Mapping[str, Tensor], name: str) -> list[Tensor]:
    levels = sum(key.startswith(f"{name}.features.") for key in batch)
    features = [batch[f"{name}.features.{level}"].permute(0, 3, 1, 2) for level in range(levels)]
    return features if torch.is_autocast_enabled(features[0].device.type) else [one.float() for one in features]
