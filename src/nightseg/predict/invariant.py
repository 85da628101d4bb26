"""Pictures of what a representation sees."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nightseg.data.pictures import is_grey, read_picture, to_bytes, to_float, write_picture
from nightseg.data.stamps import PICTURE, digest
from nightseg.files import PathLike
from nightseg.nn.representations import Reflectance, Representation, representation
from nightseg.physics import invariants
from nightseg.physics.colour import grey
from nightseg.predict.jobs import find_jobs, raise_failures, read_all
from nightseg.predict.outputs import Plan, claim
from nightseg.progress import track

_PIXELS_IN_STRIP = 2**20
_PIXEL_BY_PIXEL = (grey, invariants.normalised_rgb, invariants.dichromatic, invariants.hue_ratio, invariants.c_lambda)

log = logging.getLogger(__name__)


def invariant(name: str, inputs: PathLike | Sequence[PathLike], out: PathLike = "out") -> int:
    """Write each picture in the representation `name` under `out/name`, and return how many there were."""
    out, layer = Path(out), representation(name)
    failures: list[str] = []
    jobs = find_jobs(inputs, videos=False, failures=failures)
    total = len(jobs) + len(failures)
    with claim(out, Plan(digest(name), jobs, {name: PICTURE})) as folder:
        for job, pixels in track(read_all(jobs, read_picture, failures, threads=1), name, len(jobs)):
            if layer.needs_colour and is_grey(pixels):
                log.warning("%s is grey, and %s sees nothing without colour.", job.source, name)
            with folder.writing(job, name, f"{job.name}.png") as path:
                write_picture(path, draw(layer, pixels))
    raise_failures(failures, folder.kept, total, out)
    return len(jobs)


@torch.inference_mode()
def draw(layer: Representation, pixels: np.ndarray) -> np.ndarray:
    """H×W or H×W×3 bytes. A float copy of 100 megapixels takes 1.2 GB, so this works in strips where it can."""
    rows = max(_PIXELS_IN_STRIP // pixels.shape[1], 1)
    strips = [slice(top, top + rows) for top in range(0, len(pixels), rows)]
    low, high = layer.display_range
    drawn = np.empty((*pixels.shape[:2], layer.channels), np.uint8)
    for strip, planes in zip(strips, _planes(layer, pixels, strips), strict=True):
        drawn[strip] = to_bytes((planes[0].permute(1, 2, 0).numpy() - low) / (high - low))
    return drawn[..., 0] if layer.channels == 1 else drawn


def _planes(layer: Representation, pixels: np.ndarray, strips: Sequence[slice]) -> Iterator[Tensor]:
    """The layer's planes of the whole picture, a strip at a time."""

    def rgb_strips() -> Iterator[Tensor]:
        return (torch.from_numpy(to_float(pixels[strip])).permute(2, 0, 1)[None].contiguous() for strip in strips)

    function = getattr(layer, "function", None)
    if len(strips) == 1 or isinstance(layer, Reflectance) or function in _PIXEL_BY_PIXEL:
        return map(layer.planes, rgb_strips())
    if function is invariants.comprehensive:
        gains = invariants.comprehensive_gains(rgb_strips)
        return (invariants.comprehensive_with_gains(rgb, gains) for rgb in rgb_strips())
    whole = torch.empty(1, 3, *pixels.shape[:2])
    for strip, rgb in zip(strips, rgb_strips(), strict=True):
        whole[:, :, strip] = rgb
    planes = layer.planes(whole)
    return (planes[:, :, strip] for strip in strips)
