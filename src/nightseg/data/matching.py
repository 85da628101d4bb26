"""Matching two class lists by name, never by position."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightseg.data.classes import CAMVID_NAMES, CITYSCAPES_NAMES, IGNORE, meaning, spelling
from nightseg.errors import NightsegError, unknown
from nightseg.files import PathLike, read_yaml

ClassMap = Mapping[str, str | None]

# The Cityscapes classes that CamVid's eleven fold into another.
_INTO_CAMVID = {
    "wall": "building",
    "trafficlight": "trafficsign",
    "terrain": "vegetation",
    "truck": "car",
    "bus": "car",
    "train": "car",
    "motorcycle": "rider",
    "bicycle": "rider",
}


@dataclass(frozen=True)
class Match:
    """The classes that both sides know, and each side's index into them.

    Index `len(names)` is "something else": predicting it misses, and predicting a class on it is a false alarm.
    Truth at −1 is ignored.
    """

    names: tuple[str, ...]
    truth: np.ndarray
    predicted: np.ndarray
    unscored: tuple[str, ...]


def read_class_map(source: PathLike | ClassMap | None) -> ClassMap:
    if source is None or isinstance(source, Mapping):
        return source or {}
    return {str(name): None if to is None else str(to) for name, to in read_yaml(Path(source)).items()}


def check_class_map(renames: ClassMap, names: Sequence[str]) -> None:
    """A name that no class list has is a typing slip."""
    known = set(map(spelling, names))
    if strange := [name for name in renames if spelling(name) not in known]:
        raise unknown("class in the class map", strange[0], names)


def match_classes(model: Sequence[str], data: Sequence[str], renames: ClassMap | None = None) -> Match:
    """`renames` gives classes of either side another name before matching. None ignores a class of the data."""
    renames = renames or {}
    renamed = {spelling(name): to for name, to in renames.items()}
    model_names = [renamed.get(spelling(name), name) for name in model]
    data_names = [renamed.get(spelling(name), name) for name in data]
    model_keys, data_keys = _keys(model_names), _keys(data_names)

    shown = {key: name for name, key in reversed(list(zip(data_names, data_keys, strict=True)))}
    if {frozenset(map(meaning, model)), frozenset(map(meaning, data))} == {
        frozenset(map(meaning, names)) for names in (CITYSCAPES_NAMES, CAMVID_NAMES)
    }:
        model_keys, data_keys = ([_INTO_CAMVID.get(key or "", key) for key in keys] for keys in (model_keys, data_keys))
        shown |= {meaning(name): name for name in min(model, data, key=len)}
    common = [key for key in dict.fromkeys(data_keys) if key is not None and key in model_keys]
    if not common:
        raise NightsegError(
            f"The model's classes ({', '.join(model)}) and the data's ({', '.join(data)}) share no name. "
            "Give --map a YAML file with lines of the form 'one name: the other'."
        )
    index = {key: position for position, key in enumerate(common)}
    return Match(
        tuple(str(shown[key]) for key in common),
        np.array([-1 if key is None else index.get(key, len(common)) for key in data_keys]),
        np.array([index.get(key or "", len(common)) for key in model_keys]),
        tuple(name for name, key in zip(data, data_keys, strict=True) if key is not None and key not in index),
    )


def relabelling(data: Sequence[str], model: Sequence[str]) -> np.ndarray:
    """A table from the data's class indices to the model's, for training a model further. It must know them all."""
    match = match_classes(model, data)
    if match.unscored:
        raise NightsegError(
            f"The model does not know the data's classes {', '.join(match.unscored)}. "
            "Train it on this data first, with `nightseg train DATA --init MODEL`."
        )
    table = np.full(256, IGNORE, np.uint8)
    for index, shared in enumerate(match.truth):
        # A label that could be any of several of the model's classes teaches nothing safe.
        (candidates,) = np.nonzero(match.predicted == shared)
        table[index] = candidates[0] if len(candidates) == 1 else IGNORE
    return table


def _keys(names: Sequence[str | None]) -> list[str | None]:
    """Synonyms count as one class, unless the list tells them apart (a 'bike' beside a 'bicycle')."""
    spellings = {spelling(name) for name in names if name is not None}
    ambiguous = {name for name in spellings if sum(meaning(other) == meaning(name) for other in spellings) > 1}
    return [
        None if name is None else spelling(name) if spelling(name) in ambiguous else meaning(name) for name in names
    ]
