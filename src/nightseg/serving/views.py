"""Frames, masks and classes in the forms that the page draws from."""

import math
from typing import Any

import cv2
import numpy as np

from nightseg.data.classes import Classes
from nightseg.data.pictures import resize_frame, to_bytes, to_float
from nightseg.predict.overlays import Style, draw_overlay
from nightseg.predict.result import Result
from nightseg.serving.answers import encode_picture

MOST_SHOWN_PIXELS = 3840 * 2160
_LONGEST_SHOWN_SIDE = 16_384  # what browsers' canvases take
_THUMBNAIL_SIDE = 128

Size = tuple[int, int]


def shown_size(pixels: np.ndarray) -> Size:
    """The height and width at which the page shows and corrects a frame: its own, unless it is huge."""
    height, width = pixels.shape[:2]
    zoom = min(math.sqrt(MOST_SHOWN_PIXELS / (height * width)), _LONGEST_SHOWN_SIDE / max(height, width))
    return _zoomed(pixels, zoom)


def resize_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    return mask if mask.shape == size else cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def lifted(pixels: np.ndarray) -> np.ndarray:
    """The square root, in bytes. The page undoes it, so the dark keeps its detail through 8 bits and JPEG."""
    if pixels.dtype == np.uint8:
        return cv2.LUT(pixels, to_bytes(np.sqrt(np.linspace(0, 1, 256))))
    return to_bytes(np.sqrt(to_float(pixels)))


def thumbnail(pixels: np.ndarray, result: Result | None = None) -> bytes:
    size = _zoomed(pixels, _THUMBNAIL_SIDE / max(pixels.shape[:2]))
    small = resize_frame(pixels, size)
    if result is None:
        return encode_picture(lifted(small), "jpeg")
    mask = Result(small, result.classes, result.logits).mask
    return encode_picture(draw_overlay(small, mask, result.classes, Style()), "jpeg")


def run_lengths(mask: np.ndarray) -> dict[str, list[int]]:
    """A mask as its runs, row after row. A PNG would not do: some browsers add noise to what a canvas reads."""
    flat = mask.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return {"values": flat[starts].tolist(), "lengths": np.diff(starts, append=flat.size).tolist()}


def describe_classes(classes: Classes) -> list[dict[str, Any]]:
    return [{"name": name, "colour": colour} for name, colour in zip(classes.names, classes.colours, strict=True)]


def _zoomed(pixels: np.ndarray, zoom: float) -> Size:
    height, width = (max(round(side * min(zoom, 1)), 1) for side in pixels.shape[:2])
    return height, width
