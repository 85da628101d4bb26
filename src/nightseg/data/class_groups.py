"""Coarser class lists, as `--classes` names them: which classes each new class holds."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nightseg.data.classes import CAMVID, CITYSCAPES, Classes, meaning, read_class_list, spelling
from nightseg.data.matching import ClassMap, Match, covered_classes, is_camvid, match_classes
from nightseg.errors import NightsegError, unknown
from nightseg.files import PathLike, read_text
from nightseg.strict_yaml import MAX_YAML_BYTES, parse_yaml

log = logging.getLogger(__name__)

_CATEGORIES = {
    "flat": ("road", "sidewalk"),
    "construction": ("building", "wall", "fence"),
    "object": ("pole", "traffic light", "traffic sign"),
    "nature": ("vegetation", "terrain"),
    "sky": ("sky",),
    "human": ("person", "rider"),
    "vehicle": ("car", "truck", "bus", "train", "motorcycle", "bicycle"),
}
# A class of one of these names takes whatever a user's list leaves out.
_REST_NAMES = ("other", "others", "background", "unlabelled", "unlabeled", "void")
_OTHER_COLOUR = (40, 40, 40)
# What a list without such a class leaves out is not scored, so the two sides' names for it must not match.
_UNLISTED = {"model": "(rest of the model)", "data": "(rest of the data)"}


@dataclass(frozen=True)
class ClassGroups:
    """New classes. Each holds its namesake, and what `stated` and `implied` give it; a stated name must exist.

    A built-in list is `closed`: what has no place in it drops out. With any other list, that goes to "other".
    """

    source: str
    classes: Classes
    stated: Mapping[str, int]
    implied: Mapping[str, int]
    closed: bool = False
    own_colours: bool = True

    def group_of(self, name: str) -> int | None:
        """The index of the new class that holds `name`."""
        by_spelling, by_meaning = self._lookup
        return by_spelling.get(spelling(name), by_meaning.get(meaning(name)))

    @cached_property
    def _lookup(self) -> tuple[dict[str, int], dict[str, int]]:
        named = [*((name, index) for index, name in enumerate(self.classes.names)), *self.stated.items()]
        by_spelling = {spelling(name): index for name, index in named}
        by_meaning = {meaning(name): index for name, index in (*self.implied.items(), *named)}
        return by_spelling, by_meaning

    def assign(self, known: Classes, model: str) -> tuple[Classes, list[list[int]]]:
        """The new class list of a model, and for each new class the indices of the `known` classes that it sums."""
        places = [self.group_of(name) for name in known.names]
        members = [[at for at, place in enumerate(places) if place == group] for group in range(len(self.classes))]
        left_out = [at for at, place in enumerate(places) if place is None]
        empty = [name for name, group in zip(self.classes.names, members, strict=True) if not group]
        if self.closed:
            self._check_closed([known.names[at] for at in left_out], empty, model)
            return self.classes, members

        meanings = set(map(meaning, known.names))
        strange = [name for name in self.stated if meaning(name) not in meanings]
        if strange := strange + [name for name in empty if spelling(name) not in _REST_NAMES]:
            raise NightsegError(f"{self.source} does not fit {model}. {unknown('class', strange[0], known.names)}")
        names, colours = list(self.classes.names), list(self.classes.colours)
        if not self.own_colours:
            colours = [known.colours[group[0]] if group else _OTHER_COLOUR for group in members]
        if left_out:
            rest = next((index for index, name in enumerate(names) if spelling(name) in _REST_NAMES), len(names))
            if rest == len(names):
                names, colours, members = [*names, "other"], [*colours, _OTHER_COLOUR], [*members, []]
            members[rest] += left_out
            log.info("Class %d, '%s', takes %s.", rest, names[rest], ", ".join(known.names[at] for at in left_out))
        return Classes(tuple(names), tuple(colours)), members

    def _check_closed(self, dropped: Sequence[str], empty: Sequence[str], model: str) -> None:
        """A class may be dropped only if the model knows every class that could replace it."""
        if dropped and empty:
            raise NightsegError(
                f"{self.source} has no place for the classes {', '.join(dropped)} of {model}, which does not know "
                f"{', '.join(empty)}. Give --classes a YAML file with lines of the form 'new class: [one, another]'."
            )
        if dropped:
            log.info("%s has no %s, so those pixels get their next best class.", self.source, " or ".join(dropped))
        if empty:
            log.warning("%s does not know %s, so its masks never hold them.", model, ", ".join(empty))


ClassesLike = PathLike | Sequence[str] | Mapping[str, str | Sequence[str] | None] | ClassGroups


def _built_in() -> dict[str, ClassGroups]:
    match = match_classes(CITYSCAPES.names, CAMVID.names)
    into_camvid = {
        name: CAMVID.names.index(match.names[at]) for name, at in zip(CITYSCAPES.names, match.predicted, strict=True)
    }
    colours = [CITYSCAPES.colours[CITYSCAPES.names.index(held[0])] for held in _CATEGORIES.values()]
    into_categories = {name: index for index, held in enumerate(_CATEGORIES.values()) for name in held}
    lists = {
        "cityscapes": (CITYSCAPES, {}),
        "camvid": (CAMVID, into_camvid),
        "categories": (Classes.named(list(_CATEGORIES), colours), into_categories),
    }
    return {
        name: ClassGroups(f"The class list '{name}'", classes, {}, implied, closed=True)
        for name, (classes, implied) in lists.items()
    }


BUILT_IN = _built_in()


def read_class_groups(classes: ClassesLike) -> ClassGroups:
    """From a built-in name, a class list or YAML file, a list of names, or a mapping from new classes to old."""
    if isinstance(classes, ClassGroups):
        return classes
    if not isinstance(classes, str | os.PathLike):
        return _from_content(classes, "The class list")
    if isinstance(classes, str) and classes.casefold() in BUILT_IN:
        return BUILT_IN[classes.casefold()]
    path = Path(classes)
    if not path.is_file():
        raise unknown("class list or file", str(classes), BUILT_IN)
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        content = parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))
        if isinstance(content, list) or (isinstance(content, dict) and not any(type(key) is int for key in content)):
            return _from_content(content, str(path))
    listed, void_colours = read_class_list(path)
    return _from_list(listed, str(path), own_colours=void_colours is not None)


def _from_content(content: object, source: str) -> ClassGroups:
    if not isinstance(content, Mapping):
        return _from_list(Classes.named(_names(content, source), source=source), source, own_colours=False)
    classes = Classes.named(_names(list(content), source), source=source)
    stated: dict[str, int] = {}
    holders: dict[str, int] = {}
    for index, held in enumerate(content.values()):
        for name in _names(held.split(",") if isinstance(held, str) else [] if held is None else held, source):
            stated[name] = holders.setdefault(spelling(name), index)
            if stated[name] != index:
                raise NightsegError(
                    f"{source} gives '{name}' to both '{classes.names[stated[name]]}' and '{classes.names[index]}'. "
                    "Write each line as 'new class: [one, another]', and name a class once."
                )
    return ClassGroups(source, classes, stated, _implied_by_categories(classes, content), own_colours=False)


def _from_list(classes: Classes, source: str, own_colours: bool) -> ClassGroups:
    """A built-in list in another order or spelling, such as a data set's own file, merges as the built-in one does."""
    index = {meaning(name): at for at, name in enumerate(classes.names)}
    for known in BUILT_IN.values():
        if sorted(map(meaning, known.classes.names)) == sorted(map(meaning, classes.names)):
            implied = {name: index[meaning(known.classes.names[at])] for name, at in known.implied.items()}
            return ClassGroups(source, classes, {}, implied, closed=True)
    return ClassGroups(source, classes, {}, _implied_by_categories(classes, {}), own_colours=own_colours)


def _implied_by_categories(classes: Classes, stated: Mapping[str, object]) -> dict[str, int]:
    """A bare `vehicle` or `human` means Cityscapes' category."""
    bare = [(index, name) for index, name in enumerate(classes.names) if not stated.get(name)]
    return {held: index for index, name in bare for held in _CATEGORIES.get(spelling(name), ())}


def _names(names: object, source: str) -> list[str]:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name.strip() for name in names):
        raise NightsegError(
            f"{source} must list class names, or hold lines of the form 'new class: [one, another]'. "
            "Put a name that is a number, yes or no in quotes."
        )
    return [name.strip() for name in names]


def match_grouped(
    model: Sequence[str], data: Sequence[str], renames: ClassMap | None, groups: ClassGroups | None
) -> Match:
    """`match_classes`, after merging both sides into `groups`. A closed list ignores the ego vehicle's labels."""
    # CamVid's labels are coarser than Cityscapes' list, so there is nothing to merge.
    if groups is None or (groups.closed and len(groups.classes) == len(CITYSCAPES) and is_camvid(data)):
        return match_classes(model, data, renames)
    plain = {name: to for name, to in (renames or {}).items() if to is None or isinstance(to, str)}
    joined: dict[str, Sequence[str]] = {}
    # A label that covers several classes goes where they go. If they go to several new classes, those score as one.
    for name, finer in covered_classes(renames or {}).items():
        holders = {member: group for member in (name, *finer) if (group := groups.group_of(member)) is not None}
        if holders and name not in holders:
            plain[name] = next(iter(holders))
        if len(set(holders.values())) > 1:
            joined[name] = [groups.classes.names[group] for group in holders.values()]
    sides = [
        [_grouped_name(name, side, plain, groups) for name in names]
        for side, names in (("model", model), ("data", data))
    ]
    order = {name: index for index, name in enumerate(groups.classes.names)}
    model_names, data_names = (
        sorted(dict.fromkeys(filter(None, side)), key=lambda name: order.get(name, len(order))) for side in sides
    )
    match = match_classes(model_names, data_names, joined)
    predicted = [match.predicted[model_names.index(name)] if name else len(match.names) for name in sides[0]]
    truth = [match.truth[data_names.index(name)] if name else -1 for name in sides[1]]
    unscored = tuple(name for name in match.unscored if name != _UNLISTED["data"])
    return replace(match, truth=np.array(truth), predicted=np.array(predicted), unscored=unscored)


def _grouped_name(name: str, side: str, renames: Mapping[str, str | None], groups: ClassGroups) -> str | None:
    """The new class that holds `name`, or any name that the class map equates with it. None drops it."""
    renamed = next((to for old, to in renames.items() if spelling(old) == spelling(name)), name)
    if renamed is None:
        return None
    aliases = [old for old, to in renames.items() if to is not None and spelling(to) == spelling(renamed)]
    for alias in (renamed, name, *aliases):
        if (group := groups.group_of(alias)) is not None:
            return groups.classes.names[group]
    if groups.closed:  # any other label stays as it is, so that the user hears that it is not scored
        return renamed if side == "data" and meaning(renamed) != meaning("ego vehicle") else None
    return next((rest for rest in groups.classes.names if spelling(rest) in _REST_NAMES), _UNLISTED[side])
