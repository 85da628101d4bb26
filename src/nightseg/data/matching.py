"""Matching two class lists by name, never by position."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nightseg.data.classes import CAMVID_NAMES, CITYSCAPES_NAMES, meaning, spelling
from nightseg.errors import NightsegError, unknown
from nightseg.files import PathLike, read_yaml

# For a class, its other name; or the finer classes that it covers; or None to ignore it.
ClassMap = Mapping[str, str | Sequence[str] | None]

# The Cityscapes classes that CamVid's eleven merge into another.
INTO_CAMVID = {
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
    renames: dict[str, str | Sequence[str] | None] = {}
    lines = read_yaml(Path(source))
    uses = Counter(spelling(str(name)) for name in lines)
    for name, to in lines.items():
        if uses[spelling(str(name))] > 1:
            raise NightsegError(f"{source} has two lines for '{name}'. Keep one.")
        members = to if isinstance(to, list) else [to]
        if not members or any(isinstance(member, list | dict) for member in members):
            raise NightsegError(f"In {source}, '{name}' must be followed by a name, a list of names, or null.")
        renames[str(name)] = None if to is None else list(map(str, to)) if isinstance(to, list) else str(to)
    return renames


def check_class_map(renames: ClassMap, names: Sequence[str]) -> None:
    """A name that no class list has is a typing slip."""
    known = set(map(spelling, names))
    members = [member for finer in covered_classes(renames).values() for member in finer]
    if strange := [name for name in (*renames, *members) if spelling(name) not in known]:
        raise unknown("class in the class map", strange[0], names)


def covered_classes(renames: ClassMap) -> dict[str, Sequence[str]]:
    """The lines of the form `vehicle: [car, truck]`."""
    return {name: to for name, to in renames.items() if to is not None and not isinstance(to, str)}


def renamed(names: Sequence[str], renames: ClassMap) -> list[str | None]:
    """`names` after the lines that rename or ignore a class."""
    plain = {spelling(name): to for name, to in renames.items() if to is None or isinstance(to, str)}
    return [plain.get(spelling(name), name) for name in names]


def is_camvid(names: Sequence[str]) -> bool:
    return set(map(meaning, names)) == set(map(meaning, CAMVID_NAMES))


def match_classes(model: Sequence[str], data: Sequence[str], renames: ClassMap | None = None) -> Match:
    """`renames` gives classes of either side another name before matching. None ignores a class of the data."""
    renames = renames or {}
    merged = {member: name for name, finer in covered_classes(renames).items() for member in finer}
    model_names, data_names = (renamed(names, {**merged, **renames}) for names in (model, data))
    model_keys, data_keys = class_keys(model_names), class_keys(data_names)

    shown = {key: name for name, key in reversed(list(zip(data_names, data_keys, strict=True)))}
    for coarse, fine in ((model, data), (data, model)):
        if is_camvid(coarse) and set(map(meaning, fine)) >= set(map(meaning, CITYSCAPES_NAMES)):
            model_keys, data_keys = (
                [INTO_CAMVID.get(key or "", key) for key in one] for one in (model_keys, data_keys)
            )
            shown |= {meaning(name): name for name in coarse}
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


def class_keys(names: Sequence[str | None]) -> list[str | None]:
    """Synonyms count as one class, unless the list tells them apart (a 'bike' beside a 'bicycle')."""
    spellings = {spelling(name) for name in names if name is not None}
    uses = Counter(map(meaning, spellings))
    ambiguous = {name for name in spellings if uses[meaning(name)] > 1}
    return [
        None if name is None else spelling(name) if spelling(name) in ambiguous else meaning(name) for name in names
    ]
