"""Which classes are sky, buildings, vehicles and so on, by name. The night model lights each its own way."""

from collections.abc import Sequence

import numpy as np

from nightseg.data.classes import meaning

_KINDS = {
    "sky": ("sky",),
    "building": ("building", "house"),
    "vehicle": ("car", "truck", "bus", "train", "van", "vehicle", "motorcycle"),
    "plant": ("vegetation", "terrain", "grass", "plant"),
    "sign": ("trafficsign", "trafficlight"),
    "signal": ("trafficlight",),
    "ground": ("road", "sidewalk", "street", "ground", "parking", "lanemarkings"),
}


def region_tables(names: Sequence[str]) -> dict[str, np.ndarray]:
    """For each kind that the list has, a weight for each name, and a last one of 0 for unlabelled pixels."""
    meanings = [*map(meaning, names), ""]
    tables = {kind: np.isin(meanings, members).astype(np.float32) for kind, members in _KINDS.items()}
    return {kind: table for kind, table in tables.items() if table.any()}
