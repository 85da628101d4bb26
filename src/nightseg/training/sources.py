"""Sources: a run's labelled data sets and its footage, checked and stored at working size."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightseg import ranks
from nightseg.data.dataset import Dataset, Size
from nightseg.data.footage import read_footage
from nightseg.data.pictures import brightness
from nightseg.data.survey import survey
from nightseg.errors import NightsegError
from nightseg.progress import track
from nightseg.training.frames import FrameStore, thumbnail

log = logging.getLogger(__name__)

# Rendered day frames with exact labels, which stand in where a run has no day data.
RENDERED_DAY = Path(__file__).with_name("rehearsal")

_FEWEST_TARGET_FRAMES, _FEW_TARGET_FRAMES = 3, 30
_DAYLIGHT = 0.33


@dataclass(frozen=True)
class Source:
    """Frames to draw crops from, in proportion to `weight`.

    `pixels` counts each mask value in each frame, for aiming crops at rare ones. `table` turns mask values into the
    run's label numbers. `thumbnails` tell a resumed run whether these are the same pictures.
    """

    store: FrameStore
    pixels: np.ndarray
    table: np.ndarray | None = None
    weight: float = 1.0
    thumbnails: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.pixels)


def in_time(indices: Sequence[int], label: str, seconds: float | None) -> Iterator[int]:
    """`indices` under a progress bar, until the time is up. There is always a first."""
    deadline = time.monotonic() + (seconds or np.inf)
    for index in track(indices, label, len(indices)):
        yield index
        if time.monotonic() > deadline:
            return


def labelled_source(
    dataset: Dataset, table: np.ndarray, weight: float, store: FrameStore, needs_colour: bool
) -> Source:
    def check() -> tuple[np.ndarray, np.ndarray]:
        thumbnails = {}

        def keep(index: int, picture: np.ndarray, mask: np.ndarray) -> None:
            thumbnails[index] = thumbnail(store.put(index, picture, mask)[0])

        pixels = checked_pixels(dataset, needs_colour, keep)
        return pixels, np.stack([thumbnails[index] for index in sorted(thumbnails)])

    pixels, thumbnails = ranks.on_first(check)
    return Source(store, pixels, table, weight, thumbnails)


def checked_pixels(
    dataset: Dataset, needs_colour: bool, keep: Callable[[int, np.ndarray, np.ndarray], None] | None = None
) -> np.ndarray:
    """Stop on any fault that `check` would list. Otherwise, each frame's pixels of each class."""
    found = survey(dataset, keep)
    dataset.raise_faults(found.faults)
    if needs_colour and found.grey_frames:
        raise NightsegError(
            f"{dataset.name} has {found.grey_frames} grey frames, and this model's invariant sees nothing without "
            "colour. Use rgb, W or E."
        )
    for note in found.notes:
        log.warning("%s", note)
    return found.pixels


def picture_source(place: Path, folder: Path, size_for: Callable[[int, int], Size]) -> Source:
    """Frames without labels, taken at even steps from a folder or video."""
    store = FrameStore(folder, size_for)

    def read() -> np.ndarray:
        frames = track(read_footage(place), f"Reading {place}", None)
        return np.array([thumbnail(store.put(index, pixels)[0]) for index, pixels in enumerate(frames)])

    thumbnails = ranks.on_first(read)
    return Source(store, np.zeros((len(thumbnails), 1)), thumbnails=thumbnails)


def footage_source(target: Path, folder: Path, size_for: Callable[[int, int], Size]) -> Source:
    """The same for night footage, which is checked to be enough and dark."""
    source = picture_source(target, folder, size_for)
    count = len(source)
    if count < _FEWEST_TARGET_FRAMES:
        raise NightsegError(
            f"The target {target} {f'has too few frames ({count})' if count else 'is empty'}. "
            "Give a folder or video of night footage, ideally of 100 frames or more."
        )
    if count < _FEW_TARGET_FRAMES:
        log.warning("The target has only %d frames, too few to expect a gain. 100 or more work better.", count)
    if (level := np.median(list(map(brightness, np.asarray(source.thumbnails))))) > _DAYLIGHT:
        log.warning("The target looks like daytime (brightness %.2f), so it teaches nothing about night.", level)
    return source
