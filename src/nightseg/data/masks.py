"""The one reader and writer of masks."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from nightseg.data.classes import CITYSCAPES_IDS, CITYSCAPES_NAMES, IGNORE, INVALID, Classes, Colour, Encoding
from nightseg.data.pictures import opened
from nightseg.errors import NightsegError

_CLASSES_KEY = "nightseg-classes"
MAX_CLASSES = INVALID
_MAX_STRAY_SHARE = 0.005

CITYSCAPES_LABEL_IDS = Encoding(
    dict.fromkeys([*range(34), IGNORE], IGNORE) | {label: index for index, label in enumerate(CITYSCAPES_IDS)}
)


@dataclass(frozen=True)
class StoredMask:
    """A mask file's content: H×W values or H×W×3 colours, its palette, and the class names if nightseg wrote it."""

    path: Path
    pixels: np.ndarray
    palette: np.ndarray | None
    names: tuple[str, ...] | None

    def values(self) -> np.ndarray:
        """H×W bytes."""
        values = self.pixels if self.pixels.ndim == 2 else _index_channel(self.pixels)
        if values is None:
            raise NightsegError(
                f"{self.path} is a colour mask, but the classes have no colours. "
                "Put each class's colour after its name in classes.txt, as in 'road #804080'."
            )
        return np.ascontiguousarray(values)


def _index_channel(pixels: np.ndarray) -> np.ndarray | None:
    """Editors save indices as three equal channels, and CARLA as one channel beside two empty ones."""
    for part in (pixels[::16, ::16], pixels):  # the sample rules out most colour masks at little cost
        if (part == part[..., :1]).all():
            channel = 0
            continue
        peaks = [int(part[..., index].max()) for index in range(3)]
        if peaks.count(0) != 2 or max(peaks) >= 128:  # a bright red on black is a colour
            return None
        channel = peaks.index(max(peaks))
    return pixels[..., channel]


def open_mask(path: Path) -> StoredMask:
    with opened(path) as image:
        image.verify()  # decoding a PNG does not test its checksums
    with opened(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise NightsegError(f"{path} is a JPEG, whose compression changes class values. Export the masks as PNG.")
        names = image.info.get(_CLASSES_KEY)
        storage = str(image.tile[0].args) if image.format == "PNG" else None  # type: ignore[attr-defined]
        # Pillow stretches 2-bit and 4-bit grey to 0–255, and mask optimisers write those.
        stretch = {"L;2": 85, "L;4": 17}.get(storage or "", 1)
        pixels = np.asarray(ImageOps.exif_transpose(image))
        palette = None
        if image.mode in ("P", "PA"):
            palette = np.frombuffer(bytes(image.getpalette() or ()).ljust(768, b"\0"), np.uint8).reshape(256, 3)
        if pixels.dtype == bool:
            pixels = (pixels.view(np.uint8) != 0).view(np.uint8)
        if pixels.ndim == 3:
            pixels = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]
        if pixels.dtype != np.uint8:
            pixels = np.where((pixels == 65535) | (pixels.astype(np.float32) == -1), IGNORE, pixels)
            if (pixels != pixels.astype(np.uint8)).any():
                raise NightsegError(f"{path} holds values up to {pixels.max()}, which are not class indices.")
        pixels = np.ascontiguousarray(pixels // stretch if stretch > 1 else pixels, np.uint8)
        return StoredMask(path, pixels, palette, tuple(json.loads(names)) if names else None)


def decode(stored: StoredMask, encoding: Encoding) -> tuple[np.ndarray, int]:
    """Class indices with 255 for ignored pixels, and how many pixels were ignored for having a stray colour."""
    if encoding.colours is not None:
        pixels = stored.pixels
        if stored.palette is not None:
            return _from_colours(stored.path, stored.palette[pixels], encoding.colours)
        if pixels.ndim == 2 and encoding.grey_may_be_colour:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
        if pixels.ndim == 3 and not _holds_indices(pixels, encoding):
            return _from_colours(stored.path, pixels, encoding.colours)
    values = stored.values()
    mask = cv2.LUT(values, encoding.table)
    if (mask == INVALID).any():
        raise _unknown_value(stored.path, count_values(values), encoding)
    return mask, 0


def _unknown_value(path: Path, counts: np.ndarray, encoding: Encoding) -> NightsegError:
    value = int((counts * (encoding.table == INVALID)).argmax())
    found = set(np.flatnonzero(counts).tolist())
    advice = f"Add the class, or the line '{value} ignore' to ignore those pixels."
    if value == 0:
        advice = "Number the classes from 0 if the masks do, or add the line '0 ignore'."
    elif value > len(CITYSCAPES_NAMES) and value in CITYSCAPES_IDS and found <= CITYSCAPES_LABEL_IDS.values.keys():
        named = [
            f"'{label} {name}'" for label, name in zip(CITYSCAPES_IDS, CITYSCAPES_NAMES, strict=True) if label in found
        ]
        advice = (
            "The values look like Cityscapes label ids, not indices. If they are, start each line of the list with "
            f"its id, as in {', '.join(named[:3])}, and '0 ignore'."
        )
    return NightsegError(
        f"{path} holds the value {value} in {counts[value]:,} pixels, which is not in the class list. {advice}"
    )


def _holds_indices(pixels: np.ndarray, encoding: Encoding) -> bool:
    """Three channels that hold valid indices, not all of which are also class colours."""
    values = _index_channel(pixels)
    if values is None:
        return False
    found = np.flatnonzero(count_values(values)).tolist()
    used = [bool(pixels[..., channel].any()) for channel in range(3)]
    return all(value in encoding.values for value in found) and not all(
        (value * used[0], value * used[1], value * used[2]) in (encoding.colours or {}) for value in found
    )


def _from_colours(path: Path, pixels: np.ndarray, colours: Mapping[Colour, int]) -> tuple[np.ndarray, int]:
    packed = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA).view("<u4").ravel() & 0xFFFFFF
    # Masks are long runs of one colour, so only the first pixel of each run is looked up.
    starts = np.flatnonzero(np.concatenate([[True], packed[1:] != packed[:-1]]))
    lengths = np.diff(starts, append=len(packed))
    codes, which = np.unique(packed[starts], return_inverse=True)
    found = [(code & 255, code >> 8 & 255, code >> 16) for code in codes.tolist()]
    strays = np.bincount(which, lengths) * [colour not in colours for colour in found]
    if strays.sum() > max(_MAX_STRAY_SHARE * len(packed), 4):
        raise NightsegError(
            f"{path} has {int(strays.max()):,} pixels of the colour {found[strays.argmax()]}, and "
            f"{int(strays.sum()):,} in all, that match no class. Add the colour, or export without anti-aliasing."
        )
    indices = np.array([colours.get(colour, IGNORE) for colour in found], np.uint8)
    return np.repeat(indices[which], lengths).reshape(pixels.shape[:2]), int(strays.sum())


def count_values(mask: np.ndarray) -> np.ndarray:
    """How often each byte occurs."""
    return count_pairs(mask, None)[:, 0]


def count_pairs(first: np.ndarray, second: np.ndarray | None) -> np.ndarray:
    """256×256 counts of each pair of bytes in two masks of one size."""
    flat = [mask.ravel() for mask in (first, second) if mask is not None]
    changed = flat[0][1:] != flat[0][:-1]
    for mask in flat[1:]:
        changed |= mask[1:] != mask[:-1]
    starts = np.concatenate([[0], np.flatnonzero(changed) + 1])
    pairs = flat[0][starts].astype(np.intp) * 256 + (flat[1][starts] if second is not None else 0)
    return np.bincount(pairs, np.diff(starts, append=first.size), 65536).astype(np.int64).reshape(256, 256)


def write_mask(path: Path, mask: np.ndarray, classes: Classes) -> None:
    """A palette PNG of class indices. It carries the class names, so that scoring can match them."""
    image = Image.fromarray(mask)
    image.putpalette(classes.palette().tobytes())
    text = PngImagePlugin.PngInfo()
    text.add_text(_CLASSES_KEY, json.dumps(classes.names))
    image.save(path, "PNG", pnginfo=text, compress_level=1)
