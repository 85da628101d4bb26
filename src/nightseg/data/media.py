"""Finding the pictures and videos in a folder, without its masks and without nightseg's own results."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from nightseg.data.dataset import evenly_spaced
from nightseg.data.pictures import is_picture, opened
from nightseg.data.stamps import read_marker, read_stamp
from nightseg.data.video import is_video
from nightseg.errors import NightsegError
from nightseg.files import walk

_PICTURE_FOLDER = re.compile(r"images?(_\d)?|imgs?|jpegimages|leftimg8bit|rgb_anon|frames", re.IGNORECASE)
_LABEL_FOLDER = re.compile(
    r"([a-z]+[_-])?(masks?|labels?|gt|ground[_ -]?truth|annotations?|semantics?|instances?|panoptic|sem_seg)([_-]\w+)?"
    r"|\w*annot|ann(_dir)?|segs?|segmentation(s|class\w*|object\w*)?|gt(fine|coarse)\w*|labeledapproved_full",
    re.IGNORECASE,
)
_LABEL_NAME = re.compile(
    r"[_.-](gt(fine|coarse)?(_[a-z_]+)?|masks?|seg|labels?|label(train)?ids|instanceids|train_(id|color))$",
    re.IGNORECASE,
)
_FILES_SAMPLED = 3

log = logging.getLogger(__name__)


def is_picture_folder(folder: Path) -> bool:
    return bool(_PICTURE_FOLDER.fullmatch(folder.name))


def is_label_folder(folder: Path) -> bool:
    """Whether it has a name that data sets give their labels."""
    return bool(_LABEL_FOLDER.fullmatch(folder.name))


def find_media(folder: Path, videos: bool = True, on_unreadable: Callable[[str], object] | None = None) -> list[Path]:
    """The pictures, and `videos`, under `folder` in natural order. What is left out is counted in the log."""
    files = list(walk(folder, on_unreadable))
    media = [path for path in files if is_picture(path) or (videos and is_video(path))]
    results = set(_own_results(media))
    masks = set(_masks(folder, [path for path in media if is_picture(path) and path not in results]))
    kinds = "pictures or videos" if videos else "pictures"
    log_skipped(folder, "masks", masks)
    log_skipped(folder, "nightseg's own results", results)
    log_skipped(folder, f"not {kinds} of a known kind", set(files) - set(media))
    return [path for path in media if path not in results and path not in masks]


def log_skipped(folder: Path, reason: str, files: set[Path]) -> None:
    if files:
        count, example = f"{len(files)} {'file' if len(files) == 1 else 'files'}", min(files).relative_to(folder)
        log.warning("Skipped %s in %s as %s, such as %s.", count, folder, reason, example)


def _own_results(files: Iterable[Path]) -> Iterator[Path]:
    @cache
    def made_by_nightseg(folder: Path) -> bool:
        return folder != folder.parent and (
            folder.name in read_marker(folder.parent) or made_by_nightseg(folder.parent)
        )

    real = cache(Path.resolve)
    return (path for path in files if made_by_nightseg(real(path.parent)) or read_stamp(path))


def _masks(folder: Path, pictures: Sequence[Path]) -> Iterator[Path]:
    """A mask looks like one, and either is named like one or has the name of a photograph that it belongs to.

    Files of one kind in one folder are judged together, by a few of them, so that few are decoded twice.
    """
    namesakes: dict[str, list[Path]] = defaultdict(list)
    for path in pictures:
        namesakes[path.stem].append(path)
    in_label_folder = cache(lambda parent: _in_label_folder(folder.absolute(), parent.absolute()))
    named, paired = defaultdict(list), defaultdict(list)
    for path in pictures:
        ending = _LABEL_NAME.search(path.stem)
        if ending or in_label_folder(path.parent):
            named[path.parent, ending and ending[0], path.suffix].append(path)
        elif len(namesakes[path.stem]) > 1 and path.suffix.lower() in (".png", ".tif", ".tiff", ".bmp"):
            paired[path.parent, path.suffix].append(path)

    for group in named.values():
        if all(_looks_like_mask(group[index]) for index in evenly_spaced(len(group), _FILES_SAMPLED)):
            yield from group

    @cache
    def holds_indices(path: Path) -> bool:
        return _looks_like_mask(path, indices_only=True)

    for group in paired.values():
        sample = [group[index] for index in evenly_spaced(len(group), _FILES_SAMPLED)]
        if all(holds_indices(path) and not all(map(holds_indices, namesakes[path.stem])) for path in sample):
            yield from group


def _in_label_folder(top: Path, folder: Path) -> bool:
    """The nearest folder with a telling name decides: BDD100K has its pictures in seg/images."""
    above = [part for part in (folder, *folder.parents) if part.is_relative_to(top)]
    return next((is_label_folder(part) for part in above if is_label_folder(part) or is_picture_folder(part)), False)


def _looks_like_mask(path: Path, indices_only: bool = False) -> bool:
    """Whether it is made of flat regions or of few values. `indices_only` wants both, in a single channel."""
    try:
        with opened(path) as image:
            if indices_only and len(image.getbands()) > 1:
                return False
            rows = np.atleast_3d(np.asarray(image))[:: image.height // 64 + 1]
    except NightsegError:
        return False  # reading it reports the fault
    flat = rows.shape[1] > 1 and (rows[:, 1:] == rows[:, :-1]).all(2).mean() > 0.8
    values = len(np.unique(rows.reshape(-1, rows.shape[2]), axis=0))
    return bool(flat and values <= 64 if indices_only else flat or values <= 64)
