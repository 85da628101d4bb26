"""Pictures of what a representation sees."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from nightseg.data.pictures import is_grey, read_picture, to_bytes, to_float, write_picture
from nightseg.data.stamps import PICTURE, digest
from nightseg.files import PathLike
from nightseg.inference.jobs import find_jobs, raise_failures, read_all
from nightseg.inference.outputs import claim
from nightseg.nn.representations import Reflectance, Representation, representation
from nightseg.progress import track

_PIXELS_IN_STRIP = 2**20

log = logging.getLogger(__name__)


def invariant(name: str, inputs: PathLike | Sequence[PathLike], out: PathLike = "out") -> int:
    """Write each picture in the representation `name` under `out/name`, and return how many there were."""
    out, layer = Path(out), representation(name)
    failures: list[str] = []
    jobs = find_jobs(inputs, videos=False, failures=failures)
    total = len(jobs) + len(failures)
    with claim(out, digest(name), {name: PICTURE}, jobs) as folder:
        for job, pixels in track(read_all(jobs, read_picture, failures, threads=1), name, len(jobs)):
            if layer.needs_colour and is_grey(pixels):
                log.warning("%s is grey, and %s sees nothing without colour.", job.source, name)
            with folder.writing(job, name, f"{job.name}.png") as path:
                write_picture(path, draw(layer, pixels))
    raise_failures(failures, folder.kept, total, out)
    return len(jobs)


@torch.inference_mode()
def draw(layer: Representation, pixels: np.ndarray) -> np.ndarray:
    """H×W or H×W×3 bytes.

    A float copy of 100 megapixels takes 1.2 GB, so only the layer's input and output ever exist at full size.
    """
    rows = max(_PIXELS_IN_STRIP // pixels.shape[1], 1)
    strips = [slice(top, top + rows) for top in range(0, len(pixels), rows)]
    if isinstance(layer, Reflectance) and len(strips) > 1:  # it sees each pixel alone
        return np.concatenate([draw(layer, pixels[strip]) for strip in strips])

    rgb = np.empty((1, 3, *pixels.shape[:2]), np.float32)
    for strip in strips:
        rgb[0, :, strip] = to_float(pixels[strip]).transpose(2, 0, 1)
    planes = layer.planes(torch.from_numpy(rgb))[0].permute(1, 2, 0).squeeze(2).numpy()
    del rgb
    low, high = layer.display_range
    drawn = np.empty(planes.shape, np.uint8)
    for strip in strips:
        drawn[strip] = to_bytes((planes[strip] - low) / (high - low))
    return drawn
