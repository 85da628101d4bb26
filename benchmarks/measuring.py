"""Timers, generated inputs and tables for the benchmarks."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch

from nightseg.data.classes import CAMVID
from nightseg.data.masks import open_mask, write_mask
from nightseg.data.pictures import read_picture, write_picture
from nightseg.data.video import Timing, VideoWriter

SAMPLE = Path(__file__).parent.parent / "tests/fixtures/streets"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {"480×360": (360, 480), "640×360": (360, 640), "1920×1080": (1080, 1920), "3840×2160": (2160, 3840)}
_scratch = tempfile.TemporaryDirectory()
WORK = Path(_scratch.name)


def timed(work, seconds=0.4, least=3, clock=time.perf_counter):
    """The median time of a call in milliseconds, after one to warm up. On a GPU, of a queue of calls."""
    queued = 10 if DEVICE == "cuda" else 1
    work()
    times, started = [], time.perf_counter()
    while len(times) < least or time.perf_counter() - started < seconds:
        wait()
        before = clock()
        for _ in range(queued):
            work()
        wait()
        times.append((clock() - before) / queued)
    return 1000 * statistics.median(times)


def once(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def wait():
    if DEVICE == "cuda":
        torch.cuda.synchronize()


# A small parent, since a child's peak memory starts at its parent's.
_WATCHER = (
    "import resource, subprocess, sys, time; started = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)"
)


def command(*arguments, **environment):
    """Run nightseg in a fresh process. Returns its seconds, and its peak memory in GB."""
    line = [sys.executable, "-c", _WATCHER, sys.executable, "-m", "nightseg", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return tuple(map(float, done.stdout.split()))


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list]

    def __str__(self):
        """As Markdown."""
        lines = [f"| {' | '.join(map(shown, row))} |" for row in (self.header, *self.rows)]
        return "\n".join([lines[0], f"|{'---|' * len(self.header)}", *lines[1:]])


def shown(cell):
    return str(cell) if not isinstance(cell, float) else f"{cell:.0f}" if cell >= 100 else f"{cell:.3g}"


def real_data(name):
    if not os.environ.get("NIGHTSEG_DATA"):
        raise FileNotFoundError(f"This section reads {name}. Give --data.")
    return Path(os.environ["NIGHTSEG_DATA"], name)


@cache
def frame(index, size):
    """A rendered night frame and its mask at `size`, with sensor noise so that it compresses like a photograph."""
    name = f"rendered-{index % 6}"
    pixels = cv2.resize(read_picture(SAMPLE / "night" / "images" / f"{name}.jpg"), size[::-1])
    mask = cv2.resize(
        open_mask(SAMPLE / "night" / "masks" / f"{name}.png").pixels, size[::-1], interpolation=cv2.INTER_NEAREST
    )
    return cv2.add(pixels, np.random.default_rng(index).integers(0, 4, pixels.shape, np.uint8)), mask


def make_dataset(folder, count, size, suffix=".jpg"):
    """Six distinct frames, and hard links to them."""
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(CAMVID.names))
    for index in range(count):
        picture, mask = folder / "images" / f"{index}{suffix}", folder / "masks" / f"{index}.png"
        if index < 6:
            pixels, labels = frame(index, size)
            write_picture(picture, pixels)
            write_mask(mask, labels, CAMVID)
        else:
            for path in (picture, mask):
                os.link(path.with_stem(str(index % 6)), path)
    return folder


def make_video(path, count, size):
    writer, pixels = VideoWriter(path, Fraction(30)), frame(0, size)[0]
    for index in range(count):
        writer.write(np.roll(pixels, size[1] // 160 * index, 1), Timing(index, 1, Fraction(1, 30)))
    writer.close()
    return path
