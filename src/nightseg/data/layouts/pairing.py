"""What the layouts share: finding folders, and pairing pictures with masks by name."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from nightseg.data.classes import IGNORE, Classes, Encoding
from nightseg.data.dataset import Dataset, Frame, Size, describe_sizes, evenly_spaced
from nightseg.data.label_space import is_catch_all
from nightseg.data.ledger import Ledger
from nightseg.data.masks import StoredMask, count_values, open_mask
from nightseg.data.pictures import is_picture, opened, upright_size
from nightseg.data.stamps import read_marker, read_stamp
from nightseg.errors import NightsegError
from nightseg.files import subfolders, walk
from nightseg.parallel import threaded

Splits = dict[str, Callable[[], Dataset]]
Keyed = Iterable[tuple[str, Path]]

SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "test", "testing")
_MAX_NAMED = 20


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` in `folder`, in any letter case."""
    present = {entry.name.casefold(): entry for entry in folder.iterdir()} if folder.is_dir() else {}
    return next((present[name.casefold()] for name in names if name.casefold() in present), None)


def unpacked(root: Path, *prefixes: str) -> list[Path]:
    """`root`, and the extra top folders in it that archives whose names start with `prefixes` unpacked to."""
    starts = tuple(prefix.casefold() for prefix in prefixes)
    return [root, *(folder for folder in subfolders(root) if folder.name.casefold().startswith(starts))]


def mentions(path: Path, *words: str) -> bool:
    """Whether a text file has one of these words near its start or its end. It may be too large to read whole."""
    if path.name.startswith(".") or not path.is_file():
        return False
    with path.open("rb") as file:
        ends = file.read(1 << 16)
        file.seek(max(path.stat().st_size - (1 << 16), 0))
        ends = (ends + file.read()).replace(b"\0", b"")  # UTF-16 has a zero beside each letter
    return any(word.encode() in ends for word in words)


def has_json_key(path: Path, *keys: str) -> bool:
    return path.suffix.lower() == ".json" and mentions(path, *(f'"{key}"' for key in keys))


def without_pre_annotations(files: list[Path]) -> list[Path]:
    """A tool's export counts before the untouched file that nightseg wrote for that tool."""
    if len(files) < 2:
        return files
    return [path for path in files if not Ledger(path.parent).is_unchanged(path)] or files


def users_pictures(folder: Path) -> list[Path]:
    """Without the masks and overlays that nightseg wrote beside them."""
    return [
        path
        for path in walk(folder)
        if is_picture(path) and (path.relative_to(folder).parts[0] == "images" or not read_stamp(path))
    ]


def holds_predictions(folder: Path) -> bool:
    """Whether its masks/ came from `segment`. A copy of the folder may have lost the hidden marker."""
    return "masks" in read_marker(folder) or any(map(read_stamp, islice(walk(folder / "masks"), 20)))


def keyed(folder: Path, suffix: str = "") -> list[tuple[str, Path]]:
    """The pictures under `folder` whose stem ends in `suffix`, each under its relative path without that ending."""
    pictures = (path for path in walk(folder) if is_picture(path) and path.stem.endswith(suffix))
    return [(path.relative_to(folder).with_suffix("").as_posix().removesuffix(suffix), path) for path in pictures]


def caseless(key: str) -> str:
    """macOS and Windows change a name's Unicode form and case."""
    return unicodedata.normalize("NFC", key).casefold()


def paired(
    layout: str, classes: Classes, pictures: Keyed, masks: Keyed, encoding: Encoding, *, partly_labelled: bool = False
) -> Dataset:
    """Pair by key. A picture without a mask is a fault, unless the layout is one that is `partly_labelled`."""
    by_key: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for side, files in enumerate((pictures, masks)):
        for key, path in files:
            by_key[caseless(key)][side].append(path)
    frames, faults, spare, bare = [], [], [], []
    for own_pictures, own_masks in by_key.values():
        if not own_pictures:
            spare += own_masks
        elif not own_masks:
            bare += own_pictures
        elif len(own_pictures) == len(own_masks) == 1:
            frames.append(Frame(own_pictures[0], own_masks[0]))
        elif exact := _pair_exactly(own_pictures, own_masks):
            frames += exact
        else:
            rivals = " and ".join(map(str, own_pictures if len(own_pictures) > 1 else own_masks))
            faults.append(f"{rivals} share a name, so pictures and masks cannot be paired. Rename one.")
    notes = [f"{len(spare)} masks have no picture and are not used, such as {spare[0]}."] if spare else []
    if partly_labelled:
        notes += unlabelled_note(bare)
    else:
        faults += [f"{picture} has no mask. Add one of the same name, or remove it." for picture in bare]
    return Dataset(layout, classes, frames, encoding, faults, notes)


def unlabelled_note(pictures: Sequence[object]) -> list[str]:
    if len(pictures) > 1:
        return [f"{len(pictures)} pictures have no labels and are left out, such as {pictures[0]}."]
    return [f"{picture} has no labels, and is left out." for picture in pictures]


def _pair_exactly(pictures: list[Path], masks: list[Path]) -> list[Frame]:
    """For names that differ only in case."""
    by_stem = {mask.stem: mask for mask in masks}
    if len(by_stem) < len(masks) or sorted(by_stem) != sorted(picture.stem for picture in pictures):
        return []
    return [Frame(picture, by_stem[picture.stem]) for picture in pictures]


def resolve_binary(dataset: Dataset, all_masks: Iterable[Path]) -> Dataset:
    """With two classes and masks of only 0 and 255 in every split, 255 is the second class rather than ignore."""
    if dataset.encoding.values != Encoding.of_indices(2).values:
        return dataset
    seen: set[int] = set()
    for path in all_masks:
        try:
            seen.update(values_in(open_mask(path)))
        except NightsegError:
            continue  # `survey` reports it
        if seen - {0, IGNORE}:
            return dataset
    if IGNORE in seen:
        dataset.encoding = replace(dataset.encoding, values={0: 0, IGNORE: 1})
        dataset.notes.append(_binary_note(dataset))
    return dataset


def as_corrections(dataset: Dataset) -> Dataset:
    """Corrections may mark one class and nothing else. So 255 is unmarked, unless the first class is a background."""
    if _binary_note(dataset) in dataset.notes and not is_catch_all(dataset.classes.names[0]):
        dataset.encoding = replace(dataset.encoding, values=Encoding.of_indices(2).values)
        dataset.notes.remove(_binary_note(dataset))
    dataset.partial = True
    return dataset


def _binary_note(dataset: Dataset) -> str:
    return f"The masks hold only 0 and 255, so 255 is read as '{dataset.classes.names[-1]}'."


def values_in(mask: StoredMask) -> set[int]:
    return set(np.flatnonzero(count_values(mask.values())).tolist())


def sample_masks(paths: Sequence[Path], count: int = 5) -> Iterator[StoredMask]:
    """A few masks from all over a set, as evidence of what kind they are."""
    for index in evenly_spaced(len(paths), count):
        try:
            yield open_mask(paths[index])
        except NightsegError:
            continue  # `survey` reports it


def leave_out_wrong_sizes(dataset: Dataset) -> None:
    """Public sets have a few masks of another size than their pictures. If most are, they stay, as faults."""
    if dataset.classifies:
        return
    mismatches = list(threaded(_size_mismatch, dataset.frames))
    named = [f"{mismatch}, so the frame is left out." for mismatch in mismatches if mismatch]
    if 2 * len(named) <= len(dataset):
        dataset.frames = [frame for frame, mismatch in zip(dataset.frames, mismatches, strict=True) if not mismatch]
        dataset.notes += named[:_MAX_NAMED]
        if len(named) > _MAX_NAMED:
            dataset.notes.append(f"{len(named) - _MAX_NAMED} more frames are left out for their labels' size.")


def _size_mismatch(frame: Frame) -> str | None:
    def sizes(measure: Callable[[Path], Size]) -> tuple[Size | None, Size]:
        return measure(frame.label) if isinstance(frame.label, Path) else frame.canvas, measure(frame.picture)

    try:
        for measure in (_header_size, upright_size):
            label, picture = sizes(measure)
            if label is None or label == picture:
                return None
    except NightsegError:
        return None  # `survey` reports it
    return describe_sizes(frame, label or picture, picture)


def _header_size(path: Path) -> Size:
    """Like `upright_size`, but it does not decode a whole PNG to look for an orientation at its end."""
    with opened(path) as image:
        if image.format == "PNG" and "exif" not in image.info:
            return image.height, image.width
    return upright_size(path)
