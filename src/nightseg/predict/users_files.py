"""Recognising the user's files around an output folder: data sets, and edits to results that carry no stamp."""

import os
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import cv2
import numpy as np

from nightseg.data.classes import Classes
from nightseg.data.layouts import open_splits
from nightseg.data.ledger import Ledger
from nightseg.data.masks import open_mask, write_mask
from nightseg.data.media import is_label_folder, is_picture_folder
from nightseg.data.pictures import is_picture
from nightseg.data.stamps import is_unchanged, read_marker
from nightseg.data.video import is_video
from nightseg.errors import NightsegError
from nightseg.files import subfolders, walk

LABEL_SUBFOLDERS = ("masks", "labelTrainIds", "labelTrainIds_invalid")
# What a labelling tool may have sent back for the pictures of a data set.
_EXPORT_SUFFIXES = (".json", ".xml", ".zip")


def media_in(folder: Path) -> Iterator[Path]:
    return (path for path in walk(folder) if is_picture(path) or is_video(path))


def refuse_data_set(out: Path, written: Collection[str]) -> None:
    """Results in a data set's folders, or masks beside its pictures, would later be read as part of it."""
    real = out.resolve()
    for folder in (real, *real.parents):
        if folder.name in read_marker(folder.parent):
            raise NightsegError(f"{out} is among the results in {folder.parent}. Choose another --out.")
        if (is_label_folder(folder) or is_picture_folder(folder)) and _has_pictures_and_labels(folder.parent):
            raise NightsegError(f"{out} is part of the data set {folder.parent}. Choose an --out outside it.")
    if set(written) & set(LABEL_SUBFOLDERS) and out.is_dir() and _holds_labels(real):
        raise NightsegError(
            f"{out} holds labels that were not written by nightseg, and predictions would be taken for more of them. "
            "Choose another --out."
        )


def replaceable_data_set(out: Path, ledger: Ledger, names: Collection[str]) -> list[Path]:
    """The files of the data set that an earlier run wrote, if a run on the inputs `names` may replace it as a whole."""
    files = [path for path in ledger.entries if os.path.lexists(path)]
    if not files:
        return []
    beside = [*out.iterdir(), *walk(out / "annotations")]
    exports = [path for path in beside if path.suffix.lower() in _EXPORT_SUFFIXES and path not in ledger.entries]
    if users := exports or [path for path in files if not ledger.is_unchanged(path)]:
        raise NightsegError(
            f"{users[0]} was not written by nightseg, or has been changed since, so the data set there is not "
            "replaced. Choose another --out."
        )
    if other := next((path for path in files if (job := ledger.entries[path].job) and job not in names), None):
        raise NightsegError(
            f"{other} belongs to a data set of other inputs, and this run would not replace it. Give all the inputs "
            "in one run, or choose another --out."
        )
    return files


def _holds_labels(folder: Path) -> bool:
    if _has_pictures_and_labels(folder) or (folder / "_classes.csv").is_file():
        return True
    if is_label_folder(folder) and any(path.suffix.lower() == ".png" for path in folder.iterdir()):
        return True
    if read_marker(folder) or not any(map(is_picture_folder, subfolders(folder))):
        return False
    try:  # labels in one file, such as COCO's
        return any(dataset.frames and not dataset.classifies for dataset in open_splits(folder))
    except NightsegError:
        return False


def _has_pictures_and_labels(folder: Path) -> bool:
    try:
        children = subfolders(folder)
    except PermissionError:
        return False
    if not any(map(is_picture_folder, children)):
        return False
    unstamped = [name for name, origin in read_marker(folder).items() if not origin]
    ledger = Ledger(folder)
    return any(
        not is_unchanged(path)
        and not ledger.is_unchanged(path)
        and not (child.name in unstamped and is_unstamped_result(path, child.name))
        for child in filter(is_label_folder, children)
        for path in walk(child)
    )


def is_unstamped_result(path: Path, subfolder: str) -> bool:
    """Whether a file is as version 0.1.0 wrote it, without a stamp.

    It is if encoding its content again gives the same bytes, which another program's encoder would not. Masks of ids
    never count, since any script that uses OpenCV writes them the same way.
    """
    if path.suffix == ".mp4":
        return _is_unstamped_overlay_video(path)
    if path.suffix != ".png":
        return False
    with tempfile.TemporaryDirectory() as folder:
        again = Path(folder, "again.png")
        try:
            if subfolder in LABEL_SUBFOLDERS:
                stored = open_mask(path)
                if stored.names is None or stored.palette is None:
                    return False
                colours = tuple(map(tuple, stored.palette[: len(stored.names)].tolist()))
                write_mask(again, stored.pixels, Classes(stored.names, colours))
            else:
                pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
                if pixels is None:
                    return False
                huffman = [cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_HUFFMAN_ONLY]
                encoded = (
                    cv2.imencode(".png", pixels) if pixels.ndim == 2 else cv2.imencode(".png", pixels[..., :3], huffman)
                )
                again.write_bytes(encoded[1].data)
        except (NightsegError, cv2.error):
            return False
        return again.read_bytes() == path.read_bytes()


def _is_unstamped_overlay_video(path: Path) -> bool:
    """Its index comes first, and then the settings that x264 leaves in the stream. An editor would change either."""
    with path.open("rb") as file:
        head = file.read(2**24)
    settings = (b"cabac=0 ref=1 deblock=0:0:0", b"me=dia subme=0", b"crf=23.0")
    return b"moov" in head[:64] and b"soun" not in head[: head.find(b"mdat")] and all(part in head for part in settings)
