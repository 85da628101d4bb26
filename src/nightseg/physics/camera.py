"""A camera at night: from linear scene light, N×3×H×W in any unit, to the 8-bit picture that it would store."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg.physics.colour import LUMA, grey, mix_channels, to_srgb
from nightseg.physics.draws import chance, log_uniform, uniform

_TO_YCC = (LUMA[0], (-0.168736, -0.331264, 0.5), (0.5, -0.418688, -0.081312))
_FROM_YCC = ((1.0, 0.0, 1.402), (1.0, -0.344136, -0.714136), (1.0, 1.772, 0.0))


def photograph(light: Tensor, veiled: float = 0.0, exposure: Tensor | None = None) -> Tensor:
    """Each picture gets a camera of its own, drawn from PyTorch's generator.

    `veiled` is the share of pictures that glare washes out, and `exposure` the mean signal that each is metered to.
    """
    signal = auto_expose(light, log_uniform(light, 0.01, 0.15) if exposure is None else exposure)
    signal = signal + glare(signal) * log_uniform(light, 0.05, 0.5)
    if veiled:
        signal = signal + veil(signal) * log_uniform(light, 0.2, 1.5) * chance(light, veiled)
    signal = motion_blur(signal, uniform(light) ** 3 * 9)
    noise = sensor_noise(signal, log_uniform(light, 300, 50_000), log_uniform(light, 1e-4, 5e-3))
    # Demosaicing and denoising leave noise that is blotchy, and weaker in colour.
    noise = torch.lerp(noise, 1.6 * F.avg_pool2d(noise, 3, 1, 1), chance(light, 0.6))
    signal = signal + torch.lerp(grey(noise), noise, uniform(light, 0.2, 1))
    signal = white_balance(signal, uniform(light) ** 2 * 0.7) * log_uniform(light, 0.9, 1.1, planes=3)
    picture = tone_curve(signal, uniform(light, 0.85, 1.35), uniform(light, -0.03, 0.03))
    picture = torch.lerp(grey(picture), picture, uniform(light, 0.7, 1.3))
    return round_to_8_bits(compress(round_to_8_bits(picture), log_uniform(light, 0.5, 10)))


def auto_expose(light: Tensor, target: Tensor) -> Tensor:
    """Scale each picture to a mean of `target`, metering past the lamps as cameras do."""
    luma = grey(light)
    metered = torch.minimum(luma, 4 * luma.mean((2, 3), keepdim=True)).mean((2, 3), keepdim=True)
    return light * (target / (metered + 1e-9))


def glare(signal: Tensor) -> Tensor:
    """The light that a lens and a windscreen scatter around whatever is too bright for the sensor."""
    level = F.avg_pool2d((signal - 1).clamp_min(0), 2, ceil_mode=True)
    halos = []
    for _ in range(4):
        level = F.avg_pool2d(F.avg_pool2d(level, 3, 1, 1), 3, 1, 1) if min(level.shape[2:]) >= 3 else level
        halos.append(level)
        level = F.avg_pool2d(level, 2, ceil_mode=True)
    halo = halos.pop()
    for finer in reversed(halos):
        halo = finer + F.interpolate(halo, finer.shape[2:], mode="bilinear")
    return F.interpolate(halo / 4, signal.shape[2:], mode="bilinear")


def veil(signal: Tensor) -> Tensor:
    """Veiling glare: a dirty windscreen or mist spreads the scene's light over all of it, most near the lamps."""
    wide = F.adaptive_avg_pool2d(signal.clamp_max(1), 16)
    for _ in range(2):
        wide = F.avg_pool2d(wide, 3, 1, 1, count_include_pad=False)
    wide = torch.lerp(wide, wide.mean((2, 3), keepdim=True), uniform(signal, 0.2, 0.9))
    return F.interpolate(wide.clamp_max(0.25), signal.shape[2:], mode="bilinear")


def motion_blur(signal: Tensor, length: Tensor, samples: int = 5) -> Tensor:
    """Smear each picture over `length` pixels, mostly sideways, as a turning or shaking camera does."""
    count, _, height, width = signal.shape
    angle = uniform(signal, -1, 1) ** 3 * math.pi / 2
    shift = (torch.cat([angle.cos() * 2 / width, angle.sin() * 2 / height], 1) * length).view(count, 1, 1, 2)
    still = F.affine_grid(torch.eye(2, 3, device=signal.device)[None], [1, 3, height, width], align_corners=False)
    moments = [step / (samples - 1) - 0.5 for step in range(samples)]
    views = [F.grid_sample(signal, still + shift * t, padding_mode="border", align_corners=False) for t in moments]
    return torch.stack(views).mean(0)


def sensor_noise(signal: Tensor, full_well: Tensor | float, read: Tensor | float) -> Tensor:
    """Shot noise for a sensor that clips at `full_well` electrons, plus read noise; both in units of the clip level."""
    return torch.randn_like(signal) * torch.sqrt(signal.clamp_min(0) / full_well + read**2)


def white_balance(signal: Tensor, strength: Tensor) -> Tensor:
    """Move towards a grey world. Night cameras get only part of the way."""
    means = signal.clamp(0, 1).mean((2, 3), keepdim=True) + 1e-6
    return signal * (grey(means) / means).clamp(0.25, 4) ** strength


def tone_curve(signal: Tensor, contrast: Tensor, black: Tensor) -> Tensor:
    """The sRGB curve with a power and a lifted or crushed black. Very bright colours burn out to white."""
    signal = signal + 0.15 * (signal.amax(1, keepdim=True) - 1).clamp_min(0)
    return (to_srgb(signal.clamp(0, 1)) ** contrast * (1 - black) + black).clamp(0, 1)


def round_to_8_bits(picture: Tensor) -> Tensor:
    return (picture.clamp(0, 1) * 255).round() / 255


def compress(picture: Tensor, step: Tensor) -> Tensor:
    """Quantise 8×8 cosine blocks as JPEG and video codecs do. `step` is in 8-bit levels, at the lowest frequency."""
    height, width = picture.shape[2:]
    index = torch.arange(8.0, device=picture.device)
    basis = F.normalize(torch.cos((2 * index + 1) * index[:, None] * math.pi / 16), dim=1)
    basis = torch.kron(basis, basis)
    steps = torch.cat([step, 2 * step, 2 * step], 1)[..., None] / 255 * (1 + 0.4 * (index + index[:, None])).flatten()
    planes = F.pad(mix_channels(picture, _TO_YCC), [0, -width % 8, 0, -height % 8], mode="replicate")
    blocks = F.pixel_unshuffle(planes[:, :, None], 8).movedim(2, -1)
    blocks = ((blocks @ basis.T / steps).round() * steps) @ basis
    return mix_channels(F.pixel_shuffle(blocks.movedim(-1, 2), 8)[:, :, 0, :height, :width], _FROM_YCC)
