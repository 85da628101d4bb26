"""Training frames at working size, decoded once and then kept: a little in memory, the rest on disk."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Size
from nightseg.data.footage import read_footage
from nightseg.data.pictures import brightness
from nightseg.errors import NightsegError
from nightseg.files import atomic
from nightseg.progress import track

log = logging.getLogger(__name__)

Pair = tuple[np.ndarray, np.ndarray]
_MEMORY_BYTES = 128 * 2**20
_SPARE_DISK_BYTES = 2 * 2**30
_FEWEST_TARGET_FRAMES, _FEW_TARGET_FRAMES = 3, 30
_DAYLIGHT = 0.33


class FrameStore:
    """`reload` decodes a frame again, if it was not kept. Without it, every frame must be kept."""

    def __init__(
        self, folder: Path, size_for: Callable[[int, int], Size], reload: Callable[[int], Pair] | None, shared: bool
    ) -> None:
        self._folder, self._size_for, self._reload = folder, size_for, reload
        self._memory: dict[int, Pair] = {}
        self._memory_left = 0 if shared else _MEMORY_BYTES  # other processes can read only the disk
        folder.mkdir(parents=True, exist_ok=True)

    def put(self, index: int, picture: np.ndarray, mask: np.ndarray | None = None) -> Pair:
        height, width = self._size_for(*picture.shape[:2])
        picture = cv2.resize(
            picture, (width, height), interpolation=cv2.INTER_AREA if height < len(picture) else cv2.INTER_LINEAR
        )
        if mask is None:
            mask = np.full((height, width), IGNORE, np.uint8)
        elif mask.dtype == np.uint8:
            mask = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        if index in self._memory or picture.nbytes + mask.nbytes <= self._memory_left:
            self._memory_left -= picture.nbytes + mask.nbytes
            self._memory[index] = picture, mask
        elif self._reload is None or shutil.disk_usage(self._folder).free > _SPARE_DISK_BYTES:
            with atomic(self._folder / f"{index}.npy") as path, path.open("wb") as file:
                np.save(file, picture)
                np.save(file, mask)
        return picture, mask

    def __getitem__(self, index: int) -> Pair:
        if index in self._memory:
            return self._memory[index]
        try:
            with (self._folder / f"{index}.npy").open("rb") as file:
                return np.load(file), np.load(file)
        except FileNotFoundError:
            if self._reload is None:
                raise NightsegError(f"{self._folder} has lost frames. All nodes must share the run folder.") from None
            return self.put(index, *self._reload(index))


def store_footage(target: Path, store: FrameStore) -> int:
    """Keep frames spread evenly over a folder or video of unlabelled night, and return how many."""
    levels = [
        brightness(store.put(index, pixels)[0])
        for index, pixels in enumerate(track(read_footage(target), f"Reading {target}", None))
    ]
    if len(levels) < _FEWEST_TARGET_FRAMES:
        raise NightsegError(
            f"The target {target} {f'has too few frames ({len(levels)})' if levels else 'is empty'}. "
            "Give a folder or video of night footage, ideally of 100 frames or more."
        )
    if len(levels) < _FEW_TARGET_FRAMES:
        log.warning("The target has only %d frames, too few to expect a gain. 100 or more work better.", len(levels))
    if np.median(levels) > _DAYLIGHT:
        log.warning(
            "The target looks like daytime (brightness %.2f), so it teaches nothing about night.", np.median(levels)
        )
    return len(levels)
