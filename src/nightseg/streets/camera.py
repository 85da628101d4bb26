"""From rendered light to a picture. Night pictures pass through the same random camera as simulated night does."""

import math

import cv2
import numpy as np
import torch

from nightseg.data.pictures import to_bytes
from nightseg.physics.camera import auto_expose, photograph, sensor_noise
from nightseg.physics.colour import to_srgb
from nightseg.streets.draws import Draws

# The shares of night pictures that glare washes out, and that come from a sensor at its highest gain.
_VEILED_SHARE, _GRAINY_SHARE = 0.25, 0.2


def develop(draws: Draws, light: np.ndarray) -> np.ndarray:
    """H×W×3 linear light to bytes."""
    exposure = torch.tensor(draws.log_uniform(0.01, 0.13) if draws.night else draws.uniform(0.17, 0.3))
    signal = auto_expose(_planes(light), exposure)
    if not draws.night:
        return to_bytes(to_srgb(torch.tanh(1.1 * signal))[0].permute(1, 2, 0).numpy())
    flared = _planes(_with_flare(draws, signal[0].permute(1, 2, 0).numpy()))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(draws.integer(0, 2**31))
        if draws.chance(_GRAINY_SHARE):
            flared = flared + sensor_noise(flared, draws.log_uniform(150, 1500), 0.1 * draws.uniform() * exposure)
        return to_bytes(photograph(flared, _VEILED_SHARE, exposure)[0].permute(1, 2, 0).numpy())


def _with_flare(draws: Draws, signal: np.ndarray) -> np.ndarray:
    """The halo and the streaks that a lens and a wiped windscreen draw around each lamp."""
    reach = max(signal.shape[1] // 9, 2)
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.float32)
    radius = np.hypot(x, y) / reach
    halo = (1 + (radius / draws.uniform(0.03, 0.1)) ** 2) ** -1.3 * (1 - radius).clip(0)
    kernel = halo / halo.sum() * draws.log_uniform(0.08, 0.7)
    for _ in range(draws.pick([0, 0, 1, 2, 3, 5])):
        angle = draws.uniform(0, math.pi)
        streak = np.exp(-np.square((x * math.cos(angle) + y * math.sin(angle)) / 1.2)) * (1 - radius).clip(0) ** 3
        kernel += streak / streak.sum() * draws.log_uniform(0.005, 0.04)
    return signal + cv2.filter2D((signal - 1).clip(0, 400), -1, kernel, borderType=cv2.BORDER_CONSTANT).clip(0)


def _planes(picture: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(picture).float().permute(2, 0, 1)[None].contiguous()
