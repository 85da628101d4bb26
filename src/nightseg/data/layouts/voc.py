"""Pascal VOC, and the exports of CVAT ("Segmentation mask 1.1") and LabelMe in its layout."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from nightseg.data.classes import IGNORE, Classes, Encoding
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.class_lists import find_class_list, require_class_list
from nightseg.data.layouts.pairing import Splits, caseless, child, keyed, paired, resolve_binary
from nightseg.errors import NightsegError
from nightseg.files import read_text

_NAMES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person "
    "pottedplant sheep sofa train tvmonitor"
)
_VOID = (224, 224, 192)


def voc(root: Path) -> Splits:
    masks = child(root, "SegmentationClassPNG", "SegmentationClass")  # older LabelMe keeps arrays in the second
    if masks is None:
        return {}

    def open_split(listing: Path | None) -> Dataset:
        images = child(root, "JPEGImages", "images")
        if images is None:
            raise NightsegError(f"{root} has masks but no JPEGImages/. Export it again with its images.")
        pictures, labels = keyed(images), keyed(masks)
        if listing is None:
            return _pair(root, pictures, labels)
        wanted = {caseless(line.strip().replace("\\", "/")): line.strip() for line in read_text(listing).splitlines()}
        pictures, labels = ([entry for entry in side if caseless(entry[0]) in wanted] for side in (pictures, labels))
        dataset = _pair(root, pictures, labels)
        missing = wanted.keys() - {caseless(key) for key, _ in pictures} - {""}
        dataset.faults += [f"{listing} lists '{wanted[key]}', which is not in {images}." for key in sorted(missing)]
        return dataset

    listings = sorted((root / "ImageSets" / "Segmentation").glob("[!.]*.txt"))
    return {path.stem.lower(): partial(open_split, path) for path in listings} or {"": partial(open_split, None)}


def _pair(root: Path, pictures: list[tuple[str, Path]], masks: list[tuple[str, Path]]) -> Dataset:
    own = find_class_list(root, or_labels_txt=True)
    if own is None and _is_pascals_own(root, [key for key, _ in masks]):
        classes = Classes.named(_NAMES.split())
        dataset = paired("VOC", classes, pictures, masks, Encoding.of_indices(len(classes)))
        dataset.notes.append(f"{root} has no class list, so its classes are Pascal VOC's.")
        return dataset
    own = own or require_class_list(root)
    dataset = own.paired("VOC", pictures, masks, grey_may_be_colour=own.from_cvat)
    if own.encoding.colours is None:
        return resolve_binary(dataset, (path for _, path in masks))
    dataset.encoding = replace(dataset.encoding, colours={_VOID: IGNORE, **own.encoding.colours})
    return dataset


def _is_pascals_own(root: Path, stems: list[str]) -> bool:
    """Many tools borrow the layout, so the name of the folder or of the frames must say so."""
    named = root.absolute().name.casefold().startswith(("voc", "pascal"))
    return named or any(re.fullmatch(r"20(0[7-9]|1[0-2])_\d{6}", stem) for stem in stems)
