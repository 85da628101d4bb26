import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "tests/fixtures/streets"
NIGHTSEG = [sys.executable, "-m", "nightseg"]
TINY = {"model.encoder": "toy-norm", "crop": [64, 64], "optimiser.rate": 0.01, "augment.night": 0.25}
# For `adapt`: the harm check without its large judge, which would take longer than the run.
NO_JUDGE = {"footage.judge": None}
TINY_FLAGS = [part for key, value in TINY.items() for part in ("--set", f"{key}={value}")]

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def opened(path):
    with Image.open(path) as image:
        return np.array(image)


def noise(height=12, width=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def make_dataset(folder, time="day", count=6):
    """The rendered sample at 128×96."""
    for index in range(count):
        picture, mask = (
            Image.open(SAMPLE / time / part / f"rendered-{index}.{suffix}")
            for part, suffix in (("images", "jpg"), ("masks", "png"))
        )
        save(folder / "images" / f"{index}.png", picture.resize((128, 96)))
        save(folder / "masks" / f"{index}.png", np.array(mask.resize((128, 96), Image.Resampling.NEAREST)))
    write(folder / "classes.txt", (SAMPLE / time / "classes.txt").read_text())
    return folder


def weights(run):
    return load_file(run / "model.safetensors")


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
