"""From a mask to polygons with few enough points to edit by hand."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from nightseg.data.masks import count_values
from nightseg.predict.ignoring import nearest_outside

_LONGEST_TRACED_SIDE = 2048
# In lengths of the picture's diagonal.
_TOLERANCE, _SMALLEST_SIDE = 1 / 900, 1 / 250
_MOST_REGIONS = 1000


@dataclass(frozen=True)
class Polygon:
    """`value` is the mask's. `points` are N×2, x and y, with (0, 0) at the picture's top left corner."""

    value: int
    points: np.ndarray


def trace(mask: np.ndarray, cut_holes: bool) -> list[Polygon]:
    """A polygon for each region, from the bottom layer to the top one. Specks join their surroundings.

    Each reaches a little way under the smaller ones beside it, so simplifying opens no gaps. With `cut_holes`, a
    polygon goes round its holes, along a cut of no width. Without, it lies under whatever is in them.
    """
    zoom = min(_LONGEST_TRACED_SIDE / max(mask.shape), 1)
    size = np.array([max(round(side * zoom), 1) for side in mask.shape[::-1]])
    diagonal = math.hypot(*size)
    tolerance = max(_TOLERANCE * diagonal, 1)
    reach = math.ceil(tolerance) + 1
    small = cv2.resize(mask, size.tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
    regions, values = _regions(_without_specks(small, (_SMALLEST_SIDE * diagonal) ** 2))
    # Outlines run outside the picture and are clipped afterwards, which keeps its edges and corners covered.
    regions = np.pad(regions, reach, "edge")
    boxes = [cv2.boundingRect((regions == region).view(np.uint8)) for region in range(len(values))]
    windows = [np.s_[max(y - reach, 0) : y + h + reach, max(x - reach, 0) : x + w + reach] for x, y, w, h in boxes]
    areas = [_area(regions[window] == region, cut_holes) for region, window in enumerate(windows)]
    order = np.argsort(areas, kind="stable")[::-1]
    layers, polygons = np.argsort(order), []
    for region in order:
        window = windows[region]
        grown = cv2.dilate((regions[window] == region).view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8))
        grown &= layers[regions[window]] >= layers[region]
        for points in _outlines(grown, tolerance, cut_holes):
            placed = (points + np.array([window[1].start, window[0].start]) - reach).clip(0, size)
            placed = placed[(placed != np.roll(placed, 1, 0)).any(1)]
            if len(placed) >= 3:
                polygons.append(Polygon(values[region], placed * (mask.shape[::-1] / size)))
    return polygons


def _regions(mask: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Each pixel's connected region, numbered from 0, and each region's value."""
    regions = np.zeros(mask.shape, np.int32)
    values: list[int] = []
    for value in np.flatnonzero(count_values(mask)).tolist():
        count, own = cv2.connectedComponents((mask == value).view(np.uint8), connectivity=4)
        np.add(own, len(values) - 1, out=regions, where=own > 0)
        values += [value] * (count - 1)
    return regions, values


def _without_specks(mask: np.ndarray, least_area: float) -> np.ndarray:
    regions, _ = _regions(mask)
    areas = np.bincount(regions.ravel())
    kept = np.zeros(len(areas), bool)
    kept[np.argsort(-areas)[: np.clip((areas >= least_area).sum(), 1, _MOST_REGIONS)]] = True
    if kept.all():
        return mask
    nearest = nearest_outside(~kept[regions])
    return mask[nearest[..., 0], nearest[..., 1]]


def _area(inside: np.ndarray, without_holes: bool) -> int:
    pixels = inside.astype(np.uint8)
    if not without_holes:
        cv2.drawContours(pixels, cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, 1, -1)
    return cv2.countNonZero(pixels)


def _outlines(inside: np.ndarray, tolerance: float, cut_holes: bool) -> list[np.ndarray]:
    # OpenCV traces the centres of pixels. At twice the size, those round to the pixels' corners.
    doubled = cv2.resize(inside, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, links = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [_simplified((contour + 1) // 2, tolerance) for contour in contours]
    parents = links[0, :, 3].tolist()
    outlines = {index: ring for index, ring in enumerate(rings) if parents[index] < 0}
    for ring, parent in zip(rings, parents, strict=True):
        if cut_holes and parent >= 0:
            outlines[parent] = _joined(outlines[parent], ring)
    return list(outlines.values())


def _simplified(contour: np.ndarray, tolerance: float) -> np.ndarray:
    simple = cv2.approxPolyDP(contour, tolerance, True)
    return (simple if len(simple) > 3 else cv2.approxPolyDP(contour, tolerance / 3, True))[:, 0]  # a thin pole


def _joined(outline: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """One ring that crosses to the hole where the two are nearest, goes round it and comes back."""
    distances = np.square(outline[:, None] - hole[None]).sum(2)
    leave, enter = np.unravel_index(distances.argmin(), distances.shape)
    return np.vstack([outline[: leave + 1], hole[enter:], hole[: enter + 1], outline[leave:]])
