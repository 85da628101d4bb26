"""Training frames at working size, decoded once and then kept: a little in memory, the rest on disk."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from nightseg import ranks
from nightseg.card import SHORTEST_SIDE
from nightseg.data.classes import IGNORE
from nightseg.data.dataset import Dataset, Size, evenly_spaced
from nightseg.data.pictures import resize_frame, to_bytes, upright_size
from nightseg.errors import NightsegError
from nightseg.files import atomic

Pair = tuple[np.ndarray, np.ndarray]
_MEMORY_BYTES = 128 * 2**20
_SPARE_DISK_BYTES = 2 * 2**30


class FrameStore:
    """`reload` decodes a frame again, if it was not kept. Without it, every frame must be kept."""

    def __init__(
        self, folder: Path, size_for: Callable[[int, int], Size], reload: Callable[[int], Pair] | None = None
    ) -> None:
        self._folder, self._size_for, self._reload = folder, size_for, reload
        self._memory: dict[int, Pair] = {}
        self._memory_left = 0 if ranks.world_size() > 1 else _MEMORY_BYTES  # other processes can read only the disk
        folder.mkdir(parents=True, exist_ok=True)

    def put(self, index: int, picture: np.ndarray, mask: np.ndarray | None = None) -> Pair:
        height, width = self._size_for(*picture.shape[:2])
        picture = resize_frame(picture, (height, width))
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


def thumbnail(picture: np.ndarray) -> np.ndarray:
    """4×4 pixels: enough to tell one picture from another, and the same from any decoder."""
    return to_bytes(cv2.resize(picture, (4, 4), interpolation=cv2.INTER_AREA))


def fitted_size(size: Size, datasets: Sequence[Dataset], stretch: bool) -> Size:
    """The recipe's size, shrunk to the largest data set's frames if those are smaller: enlarging adds only work."""
    typical = max((_typical_size(dataset) or size for dataset in datasets), key=np.prod)
    shape = size if stretch else typical
    zoom = np.sqrt(min(np.prod(size), np.prod(typical)) / np.prod(shape))
    return max(round(shape[0] * zoom), SHORTEST_SIDE), max(round(shape[1] * zoom), SHORTEST_SIDE)


def _typical_size(dataset: Dataset) -> Size | None:
    sizes = []
    for index in evenly_spaced(len(dataset), 15):
        try:
            sizes.append(upright_size(dataset.frames[index].picture))
        except NightsegError:
            continue  # `survey` reports it
    return sorted(sizes, key=np.prod)[len(sizes) // 2] if sizes else None
