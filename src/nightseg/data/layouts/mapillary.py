"""Mapillary Vistas, whose configuration file lists the classes in the order of the masks' values."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

from nightseg.data import class_lines
from nightseg.data.classes import IGNORE, Classes, Encoding, spelling
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.pairing import Splits, has_json_key, keyed, paired
from nightseg.files import read_json, subfolders

_Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]


class _Label(msgspec.Struct):
    name: str
    readable: str
    color: tuple[_Byte, _Byte, _Byte]
    evaluate: bool = True


class _Config(msgspec.Struct):
    labels: list[_Label]


def mapillary(root: Path) -> Splits:
    """With several versions, the splits of all but the oldest are named as in v2.0/validation."""
    splits: Splits = {}
    for config in sorted(root.glob("config*.json")):
        version = config.stem.removeprefix("config").removeprefix("_")
        prefix = f"{version}/" if splits else ""
        for folder in subfolders(root) if has_json_key(config, "readable") else []:
            if (folder / "images").is_dir() and (folder / version / "labels").is_dir():
                splits[prefix + folder.name] = partial(_open, config, folder, version)
    return splits


def _open(config: Path, folder: Path, version: str) -> Dataset:
    labels = read_json(config, _Config, "Mapillary configuration", class_lines.MAX_BYTES).labels
    scored = {value: label for value, label in enumerate(labels) if label.evaluate}
    uses = Counter(spelling(label.readable) for label in scored.values())
    names = [label.readable if uses[spelling(label.readable)] == 1 else label.name for label in scored.values()]
    classes = Classes.named(names, [label.color for label in scored.values()], config)
    values = dict.fromkeys([*range(len(labels)), IGNORE], IGNORE) | {value: index for index, value in enumerate(scored)}
    pictures, masks = keyed(folder / "images"), keyed(folder / version / "labels")
    return paired(f"Mapillary Vistas {version}".strip(), classes, pictures, masks, Encoding(values))
