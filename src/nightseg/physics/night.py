"""Relight day pictures as night: take the sun and the sky away, then add lamps, headlights and lit windows."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nightseg.physics.camera import photograph
from nightseg.physics.colour import black_body, grey, to_linear
from nightseg.physics.draws import chance, grid, log_uniform, uniform

# Discharge lamps are not black bodies. Linear RGB at about unit luma.
_SODIUM = (1.95, 0.68, 0.08)
_MERCURY = (0.80, 1.20, 0.50)
_TAIL_LIGHT = (2.9, 0.18, 0.10)
# Red, green and amber, about as often as they show, and one that faces away.
_SIGNALS = (*[(2.9, 0.08, 0.12)] * 2, *[(0.05, 1.4, 1.0)] * 3, (2.0, 0.7, 0.04), (0.0, 0.0, 0.0))


class Regions(NamedTuple):
    """Where the labels show each kind of thing, as N×1×H×W weights. None where the class list has no such class."""

    sky: Tensor | None = None
    building: Tensor | None = None
    vehicle: Tensor | None = None
    plant: Tensor | None = None
    sign: Tensor | None = None
    signal: Tensor | None = None
    ground: Tensor | None = None


def simulate_night(rgb: Tensor, regions: Regions | None = None, veiled: float = 0.0) -> Tensor:
    """N×3×H×W day pictures in [0, 1] to night pictures of the same scenes. It draws from PyTorch's generator."""
    return photograph(relight(rgb, regions or Regions()), veiled)


def rephotograph(rgb: Tensor, veiled: float = 0.0) -> Tensor:
    """Real night pictures as they might look under other lamps, through another camera."""
    light = to_linear(rgb)
    exposure = (grey(light).mean((2, 3), keepdim=True) * log_uniform(rgb, 0.3, 6)).clamp(0.003, 0.25)
    # A clipped lamp was far brighter than white, which the new lens needs for its glare.
    light = light * (1 + ((grey(rgb) - 0.85) / 0.15).clamp(0, 1) * log_uniform(rgb, 0.5, 8))
    return photograph(light * lamp_colour(rgb) ** uniform(rgb, 0, 1.1), veiled, exposure)


def relight(rgb: Tensor, regions: Regions) -> Tensor:
    """Linear night light."""
    sky = _sky(rgb, regions.sky)
    lamp = lamp_colour(rgb)
    light = _albedo(rgb, sky) * _illumination(rgb, lamp)
    if regions.plant is not None:
        light = light * torch.lerp(torch.ones_like(sky), log_uniform(rgb, 0.25, 1.2), regions.plant)
    if regions.sign is not None:  # signs reflect headlights straight back
        light = light * torch.lerp(torch.ones_like(sky), log_uniform(rgb, 0.8, 4), regions.sign)
    level = (grey(light) * (1 - sky)).mean((2, 3), keepdim=True) / ((1 - sky).mean((2, 3), keepdim=True) + 0.01) + 1e-4
    light = torch.lerp(light, level * _sky_glow(rgb, lamp), sky)
    return light + level * _emitters(rgb, regions, lamp)


def lamp_colour(batch: Tensor) -> Tensor:
    """One street light for each picture, N×3×1×1: sodium, mercury, or a black body from tungsten to cold LED."""
    colour = black_body(log_uniform(batch, 2700, 8000)[:, 0]).movedim(-1, 1)
    kind = uniform(batch)
    colour = torch.where(kind < 0.35, _colour(batch, _SODIUM), colour)
    return torch.where(kind > 0.88, _colour(batch, _MERCURY), colour)


def light_pools(batch: Tensor, count: int) -> Tensor:
    """N×count×H×W pools of light with peak 1, each falling off as a lamp over flat ground does."""
    y, x = grid(batch)
    radius = log_uniform(batch, 0.1, 0.5, count)
    across = (x - uniform(batch, -0.1, 1.1, count)) / radius
    down = (y - uniform(batch, 0.25, 1.05, count)) / (radius * uniform(batch, 0.4, 1.1, count))
    return (1 + across**2 + down**2) ** -1.5


def _colour(batch: Tensor, rgb: tuple[float, float, float]) -> Tensor:
    return torch.tensor(rgb).to(batch, non_blocking=batch.is_cuda).view(1, 3, 1, 1)


def _enlarged(field: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(field, like.shape[2:], mode="bilinear")


def _blotches(batch: Tensor, cells: int) -> Tensor:
    """Smooth noise in about [−1, 1]."""
    return F.interpolate(batch.new_empty(len(batch), 1, cells, cells).uniform_(-1, 1), batch.shape[2:], mode="bicubic")


def _sky(rgb: Tensor, labelled: Tensor | None) -> Tensor:
    bright = ((rgb[:, 2:] - 0.55) / 0.3).clamp(0, 1)
    if labelled is None:  # take what is bright, and reaches the top of the frame
        near = F.max_pool2d(bright, 4, ceil_mode=True).cummin(2).values
        return _enlarged(near, rgb) * bright * ((0.7 - grid(rgb)[0]) / 0.2).clamp(0, 1)
    # Labels miss the sky between twigs and along roofs, which would stay as a bright outline.
    near = F.max_pool2d(F.max_pool2d(labelled, 4, ceil_mode=True), 5, 1, 2)
    return torch.maximum(labelled, _enlarged(near, rgb) * bright)


def _albedo(rgb: Tensor, sky: Tensor) -> Tensor:
    """Divide out part of the daylight's broad pattern of sun and shade."""
    light = to_linear(rgb)
    weighted = F.adaptive_avg_pool2d(torch.cat([grey(light) * (1 - sky), 1 - sky], 1), 8)
    lit, weight = _enlarged(F.avg_pool2d(weighted, 3, 1, 1), rgb).split(1, 1)
    return light / ((lit + 0.002) / (weight + 0.01) + 0.02) ** uniform(rgb, 0.2, 0.8)


def _illumination(rgb: Tensor, lamp: Tensor) -> Tensor:
    coarse = rgb[:, :, ::4, ::4]
    y, x = grid(coarse)
    pools = light_pools(coarse, 6) * log_uniform(rgb, 0.2, 2, 6) * chance(rgb, 0.6, 6)
    street = pools[:, :4].sum(1, keepdim=True) * lamp + pools[:, 4:].sum(1, keepdim=True) * lamp_colour(rgb)
    ambient = log_uniform(rgb, 0.02, 0.5) * torch.lerp(lamp, lamp_colour(rgb), uniform(rgb, 0, 0.6))
    beam = ((x - uniform(rgb, 0.3, 0.7)) / (0.1 + 0.4 * y)) ** 2 + ((y - uniform(rgb, 0.7, 1)) / 0.2) ** 2
    headlights = torch.exp(-beam) * log_uniform(rgb, 0.2, 2) * chance(rgb, 0.5)
    headlights = headlights * black_body(uniform(rgb, 3200, 6500)[:, 0]).movedim(-1, 1)
    # Lamps point down, so little reaches the top of the frame; trees and cars cast shadows.
    shade = torch.exp(uniform(rgb, 0, 3) * (y - 0.7).clamp_max(0) + uniform(rgb, 0, 1) * _blotches(coarse, 7))
    return _enlarged((ambient + street) * shade + headlights, rgb)


def _sky_glow(rgb: Tensor, lamp: Tensor) -> Tensor:
    """From black to lit cloud over a town or the blue after sunset, relative to the lit scene."""
    colour = torch.lerp(lamp, black_body(uniform(rgb, 6000, 20000)[:, 0]).movedim(-1, 1), uniform(rgb))
    cloud = torch.exp(uniform(rgb) ** 2 * _blotches(rgb, 6))
    return log_uniform(rgb, 0.01, 1.2) * colour * cloud * (0.6 + grid(rgb)[0])


def _emitters(rgb: Tensor, regions: Regions, lamp: Tensor) -> Tensor:
    """Things that shine, relative to the lit scene."""
    y = grid(rgb)[0]
    aloft = (y < 0.6).to(rgb.dtype).expand_as(rgb[:, :1]) if regions.ground is None else 1 - regions.ground
    lamps = _spots(aloft, 6, 5.0)
    lamps = lamps + _haze(lamps) * log_uniform(rgb, 0.02, 1)
    if regions.ground is not None:  # a wet road mirrors each lamp as a streak towards the camera
        streaks = _enlarged(F.avg_pool2d(lamps.mean(2, keepdim=True), (1, 8), ceil_mode=True), rgb).clamp_max(6)
        lamps = lamps + streaks * regions.ground * torch.exp(_blotches(rgb, 24)) * grey(rgb) * chance(rgb, 0.25)
    shine = lamps * lamp + _spots(aloft, 3, 3.0) * log_uniform(rgb, 0.1, 2, planes=3)
    if regions.vehicle is not None:
        colour = torch.lerp(_colour(rgb, _TAIL_LIGHT), _colour(rgb, (1.1, 1.0, 0.8)), chance(rgb, 0.45))
        shine = shine + _spots(regions.vehicle, 4, 4.0, paired=True) * colour
    if regions.building is not None:
        shine = shine + _windows(rgb) * regions.building * lamp_colour(rgb).sqrt()
    if regions.signal is not None:
        shine = shine + _signals(rgb, regions.signal)
    return shine


def _signals(rgb: Tensor, housings: Tensor) -> Tensor:
    """A lit lamp in each traffic light. Crops fall at random, so its place in the picture picks its colour."""
    coarse = F.avg_pool2d(
        torch.cat([housings, housings * (rgb.amax(1, keepdim=True) - rgb.amin(1, keepdim=True))], 1), 2
    )
    cover, colourful = F.avg_pool2d(F.pad(coarse, [1] * 4), 3, 1).split(1, 1)
    places = torch.arange(cover[0].numel(), device=rgb.device).view_as(cover[0])
    # Near the middle of a housing, and where it was lit by day. The places break ties.
    score = cover + colourful + 1e-3 * places / places.numel()
    peaks = (score == F.max_pool2d(F.max_pool2d(score, (1, 7), 1, (0, 3)), (13, 1), 1, (6, 0))) * cover
    colours = torch.tensor(_SIGNALS).to(rgb, non_blocking=rgb.is_cuda)[places[0] % len(_SIGNALS)].movedim(-1, 0)
    lamps = peaks * colours * 300 * 2.0 ** (places % 4)
    return _enlarged(torch.lerp(lamps, F.avg_pool2d(F.pad(lamps, [1] * 4), 3, 1), 0.4), rgb)


def _haze(lamps: Tensor) -> Tensor:
    """Damp air spreads a lamp's light far wider than the lens does."""
    coarse = F.avg_pool2d(lamps, 12, ceil_mode=True)
    for _ in range(3):
        coarse = F.avg_pool2d(F.pad(coarse, [2] * 4), 5, 1)
    return _enlarged(coarse, lamps)


def _spots(allowed: Tensor, count: int, largest: float, paired: bool = False) -> Tensor:
    """Up to `count` small bright discs, centred at random where `allowed` is 1."""
    height, width = allowed.shape[2:]
    coarse = allowed[:, 0, ::4, ::4]
    score, place = (coarse * torch.rand_like(coarse)).flatten(1).topk(min(count, coarse[0].numel()))
    count = place.shape[1]
    row, column = (4 * index[..., None] for index in (place // coarse.shape[2], place % coarse.shape[2]))
    radius = log_uniform(allowed, 0.8, largest, count)[..., 0]
    power = (log_uniform(allowed, 20, 600, count) * chance(allowed, 0.5, count))[..., 0] * (score > 0)[..., None]
    down = torch.exp(-(((torch.arange(height, device=allowed.device) - row) / radius) ** 2).clamp_max(30))
    offsets = torch.arange(width, device=allowed.device) - column
    offsets = offsets.abs() - 4 * radius if paired else offsets
    across = torch.exp(-((offsets / radius) ** 2).clamp_max(30))
    spots = ((down * power).transpose(1, 2) @ across)[:, None]
    return spots * allowed if paired else spots


def _windows(rgb: Tensor) -> Tensor:
    """By day, windows are the dark patches of a façade. Light some of them."""
    luma = grey(rgb)
    surround = _enlarged(F.avg_pool2d(luma, 16, ceil_mode=True), rgb)
    panes = ((0.8 - luma / (surround + 0.02)) / 0.15).clamp(0, 1)
    rooms = F.interpolate(rgb.new_empty(len(rgb), 1, 9, 12).uniform_(), rgb.shape[2:])
    return panes * (rooms < uniform(rgb, -0.05, 0.25)) * log_uniform(rgb, 2, 25) * (0.3 + luma / (surround + 0.02))
