"""A folder of predicted masks, from nightseg or from any other tool."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from nightseg.data.classes import CITYSCAPES_IDS, CITYSCAPES_NAMES, IGNORE
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.pairing import caseless
from nightseg.data.masks import CITYSCAPES_LABEL_IDS, Encoding, decode, open_mask
from nightseg.data.pictures import is_picture
from nightseg.data.stamps import LABEL_IDS, TRAIN_IDS, read_marker, read_stamp
from nightseg.errors import NightsegError
from nightseg.files import walk

_PICTURE_ENDING = re.compile(r"_(leftimg8bit|rgb_anon)$")


class Predictions:
    def __init__(self, folder: Path, dataset: Dataset) -> None:
        if not folder.is_dir():
            raise NightsegError(f"{folder} is not a folder. Give --predictions a folder of masks.")
        self.name, self._dataset = str(folder), dataset
        self.files = _pair(_masks_in(folder), dataset)
        # nightseg's own masks say what their values mean; any others are taken to use the data's classes.
        self._form = _shared_form(self.files)
        self._names = open_mask(self.files[0]).names
        self.classes: Sequence[str] = self._names or dataset.classes.names
        if self._form in (LABEL_IDS, TRAIN_IDS):
            self.classes = CITYSCAPES_NAMES
        self._colours = Encoding({}, dataset.encoding.colours or Encoding.of_colours(dataset.classes).colours)
        self._coloured = False

    def read(self, index: int) -> np.ndarray:
        """The stored values, whose meaning `table` decides once all have been seen."""
        stored = open_mask(self.files[index])
        if stored.names != self._names:
            raise NightsegError(f"{stored.path} and {self.files[0]} come from models with different classes.")
        pixels = stored.pixels
        if pixels.ndim == 3 and (pixels != pixels[..., :1]).any():
            self._coloured = True
            return decode(stored, self._colours)[0]
        return stored.values()

    def table(self, found: Collection[int]) -> np.ndarray:
        """From stored values to indices into `classes`, with 255 for "no class"."""
        found = set(found) - {IGNORE}
        encoding = Encoding.of_indices(len(self.classes))
        if self._form == LABEL_IDS:
            encoding = CITYSCAPES_LABEL_IDS
        elif not self._form and not self._names and not self._coloured:
            if self._dataset.classes.names == CITYSCAPES_NAMES:
                encoding = CITYSCAPES_LABEL_IDS if self._holds_label_ids(found) else encoding
            elif self._holds_0_and_255(found) or self._holds_the_datas_values(found):
                encoding = self._dataset.encoding
        if strange := sorted(found - set(encoding.values)):
            culprit = next(path for index, path in enumerate(self.files) if (self.read(index) == strange[0]).any())
            raise NightsegError(
                f"{culprit} holds the value {strange[0]}, which is past the {len(self.classes)} classes."
            )
        return encoding.table

    def _holds_0_and_255(self, found: set[int]) -> bool:
        """Where the data's masks use 255 for the second class, masks of only 0 and 255 follow them."""
        return self._dataset.encoding.values.get(IGNORE) == 1 and found <= {0}

    def _holds_the_datas_values(self, found: set[int]) -> bool:
        """A class list may number its classes otherwise than from 0. Predictions may follow it, or count from 0."""
        own = {value: index for value, index in self._dataset.encoding.values.items() if index != IGNORE}
        if not found <= own.keys() or all(own[value] == value for value in found):
            return False
        if max(found) < len(self.classes):
            raise NightsegError(
                f"The masks in {self.name} hold only {sorted(found)}, which could be the values of the data's masks or "
                "indices from 0. Save them as colour masks, or score frames that hold every class."
            )
        return True

    def _holds_label_ids(self, found: set[int]) -> bool:
        named = "/".join(self.files[0].parts).casefold()
        if max(found, default=0) >= len(CITYSCAPES_NAMES):
            return True
        if "trainid" in named or "labelid" in named:
            return "trainid" not in named
        if found <= set(CITYSCAPES_IDS):
            raise NightsegError(
                f"The masks in {self.name} hold only {sorted(found)}, which could be Cityscapes ids or train ids. "
                "Name their folder labelIds or labelTrainIds."
            )
        return False


def _masks_in(folder: Path) -> Path:
    """`segment`'s --out stands for the masks in it."""
    made = list(read_marker(folder)) or (["masks"] if (folder / "overlays").is_dir() else [])
    return next(
        (folder / name for name in ("masks", "labelTrainIds") if name in made and (folder / name).is_dir()), folder
    )


def _shared_form(files: Sequence[Path]) -> str | None:
    """The form in the files' stamps, or None if they have none. A score is one model's, so all must agree."""
    origins = {(stamp.model_digest, stamp.form) if (stamp := read_stamp(path)) else None: path for path in files}
    (origin, first), *others = origins.items()
    if not others:
        return origin[1] if origin else None
    if None in origins:
        raise NightsegError(
            f"{origins[None]} was changed, or not written by the model that wrote the other masks, so the score would "
            "be no model's. Segment again into a new folder, and score that."
        )
    raise NightsegError(
        f"{first} and {others[0][1]} come from different models or formats. Keep each one's masks in its own folder."
    )


def _pair(folder: Path, dataset: Dataset) -> list[Path]:
    """A mask has its picture's stem, or that stem and a suffix after "_". Folders settle a tie."""
    exact, prefixed = defaultdict(list), defaultdict(list)
    for path in filter(is_picture, walk(folder)):
        stem = caseless(path.stem)
        exact[stem].append(path)
        for cut in re.finditer("_(?![0-9])", stem):
            prefixed[stem[: cut.start()]].append(path)
    files, missing = [], []
    for frame in dataset.frames:
        stem = caseless(frame.picture.stem)
        short = _PICTURE_ENDING.sub("", stem)
        candidates = exact[caseless(frame.picture.name)] or exact[stem] or exact[short] or prefixed[short]
        depths = [_shared_folders(path, frame.picture) for path in candidates]
        best = [path for path, depth in zip(candidates, depths, strict=True) if depth == max(depths)]
        if len(best) > 1:
            raise NightsegError(f"Both {best[0]} and {best[1]} could be the prediction for {frame.picture}. Keep one.")
        files += best
        missing += [] if best else [frame.picture.name]
    if missing:
        raise NightsegError(
            f"{folder} has no mask for {len(missing)} of the pictures, such as {', '.join(missing[:3])}."
        )
    if len(set(files)) < len(files):
        raise NightsegError(f"Pictures of one name in different folders would share a mask in {folder}.")
    return files


def _shared_folders(first: Path, second: Path) -> int:
    pairs = list(zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False))
    return next((depth for depth, (one, other) in enumerate(pairs) if one != other), len(pairs))
