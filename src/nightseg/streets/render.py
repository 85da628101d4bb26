"""Rendering streets into a data set."""

from pathlib import Path

import joblib
import msgspec
from PIL import Image

from nightseg.data.masks import write_mask
from nightseg.errors import NightsegError, UsageError, unknown
from nightseg.files import PathLike, atomic, read_json, walk, write_text
from nightseg.parallel import cores
from nightseg.predict.sizing import SizeLike, parse_size
from nightseg.progress import track
from nightseg.streets.frame import render_frame
from nightseg.streets.materials import CLASSES
from nightseg.streets.tracing import vectorised_mitsuba

_TIMES = ("day", "night")
# Raise it when a seed no longer gives the same streets, so that no folder is continued with others.
_GENERATOR_VERSION = 1
_SETTINGS_FILE = "render.json"
_MOST_PIXELS = 1920 * 1080


class _Settings(msgspec.Struct, frozen=True):
    time: str
    seed: int
    width: int
    height: int
    generator: int = _GENERATOR_VERSION


def render(
    out: PathLike, frames: int = 100, *, time: str = "night", seed: int = 0, size: SizeLike = (672, 378)
) -> Path:
    """Fill `out` with a data set of `frames` rendered streets in the bundled models' 20 classes, and return it.

    Frames that are there are kept, so the same call finishes a stopped set, and more `frames` extend it. One `seed`
    gives the same streets by day and by night.
    """
    if time not in _TIMES:
        raise unknown("time", time, _TIMES)
    if frames < 1 or not 0 <= seed < 2**63:
        raise UsageError("Give at least 1 frame, and a seed from 0 to 2^63 − 1.")
    sides = parse_size(size, allow_full=False)
    assert sides != "full"
    if sides[0] * sides[1] > _MOST_PIXELS:
        raise UsageError("A rendered frame has at most as many pixels as 1920x1080. Give a smaller size.")
    folder, settings = Path(out), _Settings(time, seed, *sides)
    vectorised_mitsuba()  # fails before anything is written
    _claim(folder, settings)
    missing = [index for index in range(frames) if not all(path.exists() for path in _files(folder, index))]
    workers = joblib.Parallel(min(cores(), len(missing)) or 1, return_as="generator_unordered")
    done = workers(joblib.delayed(_write_frame)(folder, settings, index) for index in missing)
    for _ in track(done, "Rendering", len(missing)):
        pass
    return folder


def _claim(folder: Path, settings: _Settings) -> None:
    """Start a set in an empty folder, or check that the one there is the same."""
    if (folder / _SETTINGS_FILE).exists():
        stored = read_json(folder / _SETTINGS_FILE, _Settings, "nightseg render")
        if stored.generator != settings.generator:
            raise NightsegError(f"{folder} was rendered by another version of the generator. Name another folder.")
        if stored != settings:
            flags = f"--time {stored.time} --seed {stored.seed} --size {stored.width}x{stored.height}"
            raise NightsegError(f"{folder} was rendered with {flags}. Give those, or name another folder.")
    elif folder.is_file() or (folder.exists() and any(walk(folder))):
        raise NightsegError(f"{folder} is not an empty folder, nor a rendered set. Name another folder.")
    else:
        write_text(folder / _SETTINGS_FILE, msgspec.json.encode(settings).decode() + "\n")
    if not (folder / "classes.txt").exists():
        write_text(folder / "classes.txt", "\n".join(CLASSES.names) + "\n")


def _files(folder: Path, index: int) -> tuple[Path, Path]:
    return folder / "images" / f"rendered-{index}.jpg", folder / "masks" / f"rendered-{index}.png"


def _write_frame(folder: Path, settings: _Settings, index: int) -> None:
    picture, mask = render_frame((settings.seed, index), settings.time == "night", settings.width, settings.height)
    picture_file, mask_file = _files(folder, index)
    if not picture_file.exists():
        with atomic(picture_file) as partial:
            Image.fromarray(picture).save(partial, quality=92)
    if not mask_file.exists():
        with atomic(mask_file) as partial:
            write_mask(partial, mask, CLASSES)
