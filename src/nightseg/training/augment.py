"""Changes of colour and light, batched on the training device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nightseg.data.regions import region_tables
from nightseg.physics.colour import grey
from nightseg.physics.draws import uniform
from nightseg.physics.night import Regions, rephotograph, simulate_night
from nightseg.training.recipe import Augment


class Lighting(nn.Module):
    """Turns the first pictures of a batch into night, and jitters the rest. `labels` names each label number."""

    def __init__(self, settings: Augment, labels: Sequence[str]) -> None:
        super().__init__()
        self.settings = settings
        self._tables = {kind: torch.from_numpy(table) for kind, table in region_tables(labels).items()}

    @torch.no_grad()
    def forward(self, rgb: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(rgb.device.type, enabled=False):
            nights = _random_count(self.settings.night, len(rgb))
            day = jitter(rgb[nights:], self.settings)
            if not nights:
                return day
            self._tables = {kind: table.to(rgb.device) for kind, table in self._tables.items()}
            indices = torch.where(labels[:nights, None] < 0, -1, labels[:nights, None])
            regions = {kind: table[indices] for kind, table in self._tables.items()} if labels[0].numel() > 1 else {}
            return torch.cat([simulate_night(rgb[:nights], Regions(**regions), self.settings.glare), day])

    @torch.no_grad()
    def of_footage(self, rgb: Tensor) -> Tensor:
        """Passes the last of a batch of real night pictures through another camera, and jitters the rest."""
        with torch.autocast(rgb.device.type, enabled=False):
            kept = len(rgb) - _random_count(self.settings.camera, len(rgb))
            others = [rephotograph(rgb[kept:], self.settings.glare)] if kept < len(rgb) else []
            return torch.cat([jitter(rgb[:kept], self.settings), *others])


def _random_count(share: float, total: int) -> int:
    """`share` of `total`, rounded up or down at random."""
    return int(share * total + float(torch.rand(())))


def jitter(rgb: Tensor, settings: Augment) -> Tensor:
    def factor(strength: float) -> Tensor:
        return uniform(rgb, 1 - strength, 1 + strength)

    if settings.brightness:
        rgb = (rgb * factor(settings.brightness)).clamp(0, 1)
    if settings.contrast:
        rgb = torch.lerp(grey(rgb).mean((2, 3), keepdim=True), rgb, factor(settings.contrast)).clamp(0, 1)
    if settings.saturation:
        rgb = torch.lerp(grey(rgb), rgb, factor(settings.saturation)).clamp(0, 1)
    if settings.hue:  # a turn about the grey axis
        angle, axis = 2 * math.pi * uniform(rgb, -settings.hue, settings.hue), rgb.mean(1, keepdim=True)
        across = (rgb.roll(1, 1) - rgb.roll(-1, 1)) / math.sqrt(3)
        rgb = (axis + (rgb - axis) * angle.cos() + across * angle.sin()).clamp(0, 1)
    return rgb
