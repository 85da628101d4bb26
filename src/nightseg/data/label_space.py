"""Training on several class lists at once: the model's classes, and what each data set's labels say about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from nightseg.data.classes import Classes, Colour, meaning, spelling
from nightseg.data.dataset import Dataset
from nightseg.data.matching import INTO_CAMVID, ClassMap, class_keys, covered_classes, is_camvid, renamed
from nightseg.errors import NightsegError

# Labels in tensors use PyTorch's own ignore index, since a classifier may have a class 255.
UNLABELLED = -100

# Names for "everything else", which holds whatever a list leaves out.
_CATCH_ALLS = {"background", "other", "others"}
# Names that cover finer classes, though lists differ in which.
_BROAD = {
    "vehicle": ("car", "truck", "bus", "train", "van", "motorcycle", "bicycle"),
    "human": ("person", "rider"),
    "people": ("person", "rider"),
    "flat": ("road", "sidewalk"),
    "nature": ("vegetation", "terrain"),
    "construction": ("building", "wall", "fence"),
    "object": ("pole", "trafficlight", "trafficsign"),
}


@dataclass(frozen=True)
class Label:
    """A pixel with this label is one of the classes `allowed`, or of `unknown`, which its data set cannot tell."""

    allowed: tuple[int, ...]
    unknown: tuple[int, ...] = ()


class LabelSpace:
    """Numbers the labels of a run's data sets. Label i below the count of classes is exactly class i."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self._numbers = {Label((index,)): index for index in range(len(classes))}
        self.names = list(classes)

    @property
    def labels(self) -> list[Label]:
        return list(self._numbers)

    def add(self, dataset: Dataset, renames: ClassMap, complete: bool = False) -> np.ndarray:
        """A table from the data set's mask values to label numbers.

        `complete` says that the classes which it lacks are under none of its labels.
        """
        names = renamed(dataset.classes.names, renames)
        allowed = _allowed_classes(dataset.classes.names, self.classes, renames)
        if strange := [name for name, found in zip(names, allowed, strict=True) if name is not None and not found]:
            nearest = get_close_matches(strange[0], self.classes, 1, 0)[0]
            raise NightsegError(
                f"The model does not know the classes {', '.join(strange)} of {dataset.name}. Give --map a file with "
                f"a line for each, such as '{strange[0]}: {nearest}', or '{strange[0]}: null' to ignore it. "
                "`nightseg train DATA --init MODEL` teaches a model new classes."
            )
        covered = {index for found in allowed for index in found}
        lacking = tuple(
            index
            for index, name in enumerate(self.classes)
            if not (complete or dataset.classifies or index in covered or is_catch_all(name))
        )
        table = np.full(max(len(names), 256), UNLABELLED, np.int16)
        for value, (name, found) in enumerate(zip(names, allowed, strict=True)):
            if name is not None:
                label = Label(tuple(sorted((*found, *lacking)))) if is_catch_all(name) else Label(found, lacking)
                if label not in self._numbers:
                    self._numbers[label] = len(self.names)
                    self.names.append(name)
                table[value] = self._numbers[label]
        return table

    def shares(self, pixels: np.ndarray) -> np.ndarray:
        """From each label's pixels to how common its classes are. A broad label's pixels go to its classes pro rata."""
        labels, count = self.labels, len(self.classes)
        exact = np.ones(count)
        for label, amount in zip(labels, pixels, strict=True):
            exact[label.allowed[0]] += amount * (len(label.allowed) == 1)
        totals = np.zeros(count)
        for label, amount in zip(labels, pixels, strict=True):
            members = list(label.allowed)
            totals[members] += amount * exact[members] / exact[members].sum()
        return np.array([totals[list(label.allowed)].sum() for label in labels]) / max(totals.sum(), 1)


def join_classes(datasets: Sequence[Dataset], renames: ClassMap) -> Classes:
    """The finest classes of all the lists, in the order and spelling of the longest."""
    if len(datasets) == 1 and not renames:
        return datasets[0].classes
    broad = set(map(spelling, covered_classes(renames)))
    kept = {spelling(member) for finer in covered_classes(renames).values() for member in finer}
    joined: list[str] = []
    for dataset in sorted(datasets, key=lambda one: -len(one.classes)):
        names = [name for name in renamed(dataset.classes.names, renames) if name is not None]
        names = [name for name in names if spelling(name) not in broad - kept]
        known = same_classes(names, joined)
        added = {spelling(name): name for name, found in zip(names, known, strict=True) if not found}
        joined += added.values()
    _refuse_unclear(datasets, joined, renames)
    colours = {
        name: colour for one in datasets for name, colour in zip(one.classes.names, one.classes.colours, strict=True)
    }
    chosen = [colours.get(name) for name in joined]
    own_colours = [colour for colour in chosen if colour]
    return Classes.named(joined, own_colours if len(set(own_colours)) == len(joined) else None)


def lacking_classes(model: Classes, datasets: Sequence[Dataset], renames: ClassMap) -> dict[str, Colour]:
    """The data sets' classes that have no place among the model's, with their colours. Likely slips are refused."""
    lacking: dict[str, Colour] = {}
    settled = set(map(spelling, (*renames, *(to for to in renames.values() if isinstance(to, str)))))
    for dataset in datasets:
        known, own = [*model.names, *lacking], dataset.classes
        allowed = _allowed_classes(own.names, known, renames)
        listed = zip(renamed(own.names, renames), own.colours, allowed, strict=True)
        new = {name: colour for name, colour, found in listed if name is not None and not found}
        unsettled = [name for name in new if spelling(name) not in settled]
        unused = [name for index, name in enumerate(known) if not any(index in found for found in allowed)]
        for name in unsettled:
            if line := _likely_line(name, unused, set()):
                raise NightsegError(
                    f"{dataset.name} has the class '{name}', and the model has {line.strip('[]')}. Give --map a file "
                    f"with the line '{name}: {line}', or '{name}: {name}' to add it as a new class."
                )
        if len(unsettled) > 1 and not any(allowed):
            raise NightsegError(
                f"No class of {dataset.name} ({', '.join(new)}) matches one of the model's ({', '.join(known)}). Give "
                f"--map a file with lines such as '{unsettled[0]}: {get_close_matches(unsettled[0], known, 1, 0)[0]}', "
                f"or '{unsettled[0]}: {unsettled[0]}' for a class to add."
            )
        lacking |= new
    return lacking


def is_catch_all(name: str) -> bool:
    return spelling(name) in _CATCH_ALLS


def same_classes(names: Sequence[str | None], others: Sequence[str | None]) -> list[tuple[int, ...]]:
    """For each name, where `others` has it: by spelling, or else as a synonym that neither list tells apart."""
    places: dict[tuple[str, str | None], tuple[int, ...]] = {}
    for index, (other, key) in enumerate(zip(others, class_keys(others), strict=True)):
        if other is not None:
            for entry in (("spelt", spelling(other)), ("meant", "background" if is_catch_all(other) else key)):
                places[entry] = (*places.get(entry, ()), index)
    return [
        ()
        if name is None
        else places.get(("spelt", spelling(name)))
        or places.get(("meant", "background" if is_catch_all(name) else key), ())
        for name, key in zip(names, class_keys(names), strict=True)
    ]


def _allowed_classes(data: Sequence[str], model: Sequence[str], renames: ClassMap) -> list[tuple[int, ...]]:
    """For each class of the data, the model's classes that a pixel of it may be."""
    names = renamed(data, renames)
    model_names = [to or name for name, to in zip(model, renamed(model, renames), strict=True)]
    finer: dict[str, Sequence[str]] = {}
    if is_camvid(data) or is_camvid(model):
        finer = {
            coarse: [fine for fine, into in INTO_CAMVID.items() if into == coarse] for coarse in INTO_CAMVID.values()
        }
    stated = {meaning(name): members for name, members in covered_classes(renames).items()}
    narrowing = (finer if is_camvid(data) else {}) | stated
    widening = {meaning(member): name for name, members in (finer | stated).items() for member in members}
    own = {meaning(name) for name in names if name is not None}
    allowed = []
    for name, found in zip(names, same_classes(names, model_names), strict=True):
        if name is not None:
            members = [member for member in narrowing.get(meaning(name), ()) if meaning(member) not in own]
            found += tuple(index for places in same_classes(members, model_names) for index in places)
            found = found or same_classes([widening.get(meaning(name))], model_names)[0]
            if not found and is_catch_all(name):
                found = tuple(index for index, other in enumerate(model_names) if meaning(other) not in own)
        allowed.append(tuple(sorted(set(found))))
    return allowed


def _refuse_unclear(datasets: Sequence[Dataset], joined: Sequence[str], renames: ClassMap) -> None:
    """Two lists may well differ. But names that look like one class, or lists with nothing in common, need a map."""
    held = {
        dataset.name: {
            joined[index] for found in _allowed_classes(dataset.classes.names, joined, renames) for index in found
        }
        for dataset in datasets
    }
    settled = set(map(spelling, renames))
    for source, own in held.items():
        others = {name: other for other, names in held.items() if other != source for name in names}
        missing = [name for name in joined if name not in own]
        alone = [name for name in joined if name in own and name not in others]
        for name in alone:
            if spelling(name) not in settled and (line := _likely_line(name, missing, settled)):
                raise NightsegError(
                    f"The class lists cannot be joined: {source} has '{name}', and another has {line.strip('[]')}. "
                    f"Give --map a file with the line '{name}: {line}', or '{name}: {name}' to keep them apart."
                )
        if missing and len(alone) == len(own) and not settled & set(map(spelling, own)):
            raise NightsegError(
                f"The class lists cannot be joined: {source} ({', '.join(alone)}) shares no class with the others "
                f"({', '.join(missing)}). Give --map a file with a line for each class that they share, such as "
                f"'{alone[0]}: {get_close_matches(alone[0], missing, 1, 0)[0]}'."
            )


def _likely_line(name: str, others: Sequence[str], settled: set[str]) -> str | None:
    """What a map would probably say of a class that only one list has."""
    if finer := [other for other in others if meaning(other) in _BROAD.get(spelling(name).removesuffix("s"), ())]:
        return f"[{', '.join(finer)}]"
    candidates = {spelling(other): other for other in others if spelling(other) not in settled}
    # Names with digits, like lane1 and lane2, are numbered and not misspelt.
    close = [key for key in get_close_matches(spelling(name), candidates, 1, 0.85) if (key + spelling(name)).isalpha()]
    return candidates[close[0]] if close else None
