"""Pictures of what a representation sees."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from nightseg.data.pictures import is_grey, read_picture, to_bytes, write_picture
from nightseg.files import PathLike, atomic
from nightseg.inference.folders import read_all
from nightseg.inference.outputs import claim, find_jobs, raise_failures
from nightseg.inference.pytorch import to_tensor
from nightseg.nn.representations import Representation, representation
from nightseg.progress import track

log = logging.getLogger(__name__)


def invariant(name: str, inputs: PathLike | Sequence[PathLike], out: PathLike = "out") -> int:
    """Write each picture in the representation `name` under `out/name`, and return how many there were."""
    out, layer = Path(out), representation(name)
    jobs = find_jobs(inputs, out, videos=False)
    claim(out, [name], jobs, lambda job: [out / name / f"{job.name}.png"])
    failures: list[str] = []
    for job, pixels in track(read_all(jobs, read_picture, failures), name, len(jobs)):
        if layer.needs_colour and is_grey(pixels):
            log.warning("%s is grey, and %s sees nothing without colour.", job.source, name)
        with atomic(out / name / f"{job.name}.png") as path:
            write_picture(path, draw(layer, pixels))
    raise_failures(failures, len(jobs), out)
    return len(jobs)


@torch.inference_mode()
def draw(layer: Representation, pixels: np.ndarray) -> np.ndarray:
    """H×W or H×W×3 bytes."""
    planes = layer.picture(to_tensor(pixels, torch.device("cpu")))[0]
    return to_bytes(planes.permute(1, 2, 0).squeeze(2).contiguous().numpy())
