"""What an encoder sees: each representation turns N×3×H×W RGB in [0, 1] into `channels` standardised planes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from nightseg.errors import choose
from nightseg.nn.ciconv import CIConv2d
from nightseg.nn.dlinv import intrinsic_encoder
from nightseg.physics import invariants
from nightseg.physics.ciconv import ciconv, standardise
from nightseg.physics.colour import grey
from nightseg.physics.formulas import TERMS
from nightseg.physics.gaussian import Padding

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Representation(nn.Module):
    channels: int
    needs_colour = False
    # The typical mean and standard deviation of `planes`, with which they are standardised.
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    display_range = (-2.5, 2.5)

    def planes(self, rgb: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, rgb: Tensor, raw: bool = False) -> Tensor:
        with torch.autocast(rgb.device.type, enabled=False):
            planes = self.planes(rgb)
        if raw or self.std == (1.0,):
            return planes
        mean, std = torch.tensor([self.mean, self.std]).to(planes, non_blocking=planes.is_cuda)[..., None, None]
        return (planes - mean) / std


class Fixed(Representation):
    """A function with nothing to learn, whose values lie in about [0, 1]."""

    display_range = (0.0, 1.0)

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        channels: int,
        mean: Sequence[float] = (0.45,),
        std: Sequence[float] = (0.225,),
        needs_colour: bool = True,
    ) -> None:
        super().__init__()
        self.function, self.channels, self.mean, self.std, self.needs_colour = (
            function,
            channels,
            mean,
            std,
            needs_colour,
        )

    def planes(self, rgb: Tensor) -> Tensor:
        return self.function(rgb)


class LogRGB(Representation):
    """Gain and white balance become offsets in the log, which standardising each plane removes."""

    channels = 3

    def planes(self, rgb: Tensor) -> Tensor:
        return standardise(torch.log(rgb + 0.1 * _mean(rgb, (2, 3)) + 0.004))


class Edges(Representation):
    channels = 1

    def __init__(self, invariant: str, padding: Padding = "replicate") -> None:
        super().__init__()
        self.ciconv = CIConv2d(invariant, padding=padding)
        self.needs_colour = invariant in "CNH"

    def planes(self, rgb: Tensor) -> Tensor:
        return self.ciconv(rgb)


class NoiseFloorEdges(Edges):
    """W with its ε replaced by a multiple of the picture's noise level, so that dark noise is not read as edges.

    An offset leaves W's numerator alone and adds to its denominator. The noise level scales with the picture,
    so the result stays invariant to gain.
    """

    def __init__(self, padding: Padding = "replicate", floor: float = 20.0) -> None:
        super().__init__("W", padding)
        self.floor = floor

    def planes(self, rgb: Tensor) -> Tensor:
        offset = self.floor * invariants.noise_level(rgb)
        return self.ciconv((rgb + offset) / (1 + offset))


class MeanSubtractedEdges(Edges):
    """W done wrong, on AdaptSegNet's input: BGR from 0 to 255, less a mean. It exists as a control."""

    def __init__(self, padding: Padding = "replicate") -> None:
        super().__init__("W", padding)

    def planes(self, rgb: Tensor) -> Tensor:
        bgr = (
            rgb.flip(1) * 255
            - torch.tensor((104.007, 116.669, 122.679)).to(rgb, non_blocking=rgb.is_cuda)[:, None, None]
        )
        return ciconv(bgr, "W", self.ciconv.acting_scale, padding=self.ciconv.padding)


class Reflectance(Representation):
    """DLInv's learnt reflectance. It is trained on pairs of pictures, and stays fixed in a segmenter."""

    channels = 3
    mean, std, display_range = (0.45,), (0.225,), (0.0, 1.0)

    def __init__(self) -> None:
        super().__init__()
        self.encoder = intrinsic_encoder(3).requires_grad_(False)
        self.load(Path(__file__).with_name("dlinv.safetensors"))

    def load(self, path: Path) -> None:
        self.encoder.load_state_dict(load_file(path))

    def planes(self, rgb: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or rgb.is_cuda:
            return self.encoder(rgb)
        # In strips that stay in the cache, since the hidden layers are five times the picture's size.
        strips = rgb.split(max(2**14 // (len(rgb) * rgb.shape[3]), 1), 2)
        return torch.cat([self.encoder(strip.contiguous(memory_format=torch.channels_last)) for strip in strips], 2)


class Stacked(Representation):
    """Several representations in one stack, standardised by "fixed" statistics, by each "image", or not at all."""

    def __init__(self, parts: Sequence[Representation], standardisation: str = "fixed") -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self.channels = sum(part.channels for part in parts)
        self.standardisation = standardisation

    def use_rgb_statistics(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Standardise the RGB parts as an encoder expects."""
        for part in self.parts:
            if isinstance(part, Fixed) and part.mean is _IMAGENET_MEAN and len(mean) == 3:
                part.mean, part.std = mean, std

    def planes(self, rgb: Tensor) -> Tensor:
        planes = [part(rgb, raw=self.standardisation != "fixed") for part in self.parts]
        stack = planes[0] if len(planes) == 1 else torch.cat(planes, 1)
        return standardise(stack) if self.standardisation == "image" else stack


def _lifted(rgb: Tensor) -> Tensor:
    """A power curve that brings a dark picture's mean up towards a day picture's, and leaves a bright one alone."""
    power = (math.log(0.35) / _mean(rgb, (1, 2, 3)).clamp(0.01, 0.35).log()).clamp_min(0.45)
    if torch.compiler.is_exporting():  # OpenCV's Pow needs a constant exponent, and ONNX Runtime's is slow
        return ((rgb.clamp_min(0) + 0.004).log() * power).exp() - (power * math.log(0.004)).exp()
    return (rgb.clamp_min(0) + 0.004) ** power - 0.004**power


def _mean(planes: Tensor, axes: tuple[int, ...]) -> Tensor:
    """An exported graph takes one axis at a time, since other runtimes sum naively and lose digits over a frame."""
    if not torch.compiler.is_exporting():
        return planes.mean(axes, keepdim=True)
    for axis in reversed(axes):
        planes = planes.mean(axis, keepdim=True)
    return planes


def _unchanged(rgb: Tensor) -> Tensor:
    return rgb


_EDGES: dict[str, Callable[..., Representation]] = {
    **{name: partial(Edges, name) for name in TERMS},
    "W-floor": NoiseFloorEdges,
    "W-mean-subtracted": MeanSubtractedEdges,
}
REPRESENTATIONS: dict[str, Callable[..., Representation]] = {
    "rgb": partial(Fixed, _unchanged, 3, _IMAGENET_MEAN, _IMAGENET_STD, needs_colour=False),
    "lifted-rgb": partial(Fixed, _lifted, 3, _IMAGENET_MEAN, _IMAGENET_STD, needs_colour=False),
    "grey": partial(Fixed, grey, 1, needs_colour=False),
    "log-rgb": LogRGB,
    "normalised-rgb": partial(Fixed, invariants.normalised_rgb, 3, (0.33,), (0.1,)),
    "dichromatic": partial(Fixed, invariants.dichromatic, 3),
    "comp": partial(Fixed, invariants.comprehensive, 3, (0.5,), (0.05,)),
    "hue-ratio": partial(Fixed, invariants.hue_ratio, 1),
    "c-lambda": partial(Fixed, invariants.c_lambda, 1, (0.5,), (0.1,)),
    "n-lambda": partial(Fixed, invariants.n_lambda, 1, (0.06,), (0.08,)),
    **_EDGES,
    "dlinv": Reflectance,
}


def representation(name: str, padding: Padding = "replicate") -> Representation:
    make = choose("representation", name, REPRESENTATIONS)
    return make(padding) if name in _EDGES else make()
