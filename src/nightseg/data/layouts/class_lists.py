"""The class list that lies beside a data set. Either it says what the labels are, or it must agree with the layout."""

from dataclasses import dataclass, replace
from pathlib import Path

from nightseg.data.class_lines import ClassLine, read_class_lines
from nightseg.data.classes import Classes, Encoding, classes_of, is_unlabelled, meaning
from nightseg.data.dataset import Dataset
from nightseg.data.layouts.pairing import SPLIT_NAMES, Keyed, child, paired
from nightseg.errors import NightsegError

_CVAT_NAMES = ("labelmap.txt", "label_colors.txt")
_FILE_NAMES = (
    "classes.txt", "class_names.txt", "classnames.txt", "class_list.txt", "classes.names",
    "classes.csv", "_classes.csv", "class_dict.csv", *_CVAT_NAMES,
)  # fmt: skip


@dataclass(frozen=True)
class ClassList:
    path: Path
    lines: list[ClassLine]
    classes: Classes
    encoding: Encoding

    @classmethod
    def read(cls, path: Path, by_position: bool = False) -> "ClassList":
        lines = read_class_lines(path)
        return cls(path, lines, *classes_of(lines, path, by_position=by_position))

    @property
    def numbered(self) -> bool:
        return all(line.value is not None for line in self.lines)

    @property
    def from_cvat(self) -> bool:
        return self.path.name.casefold() in _CVAT_NAMES

    def paired(self, layout: str, pictures: Keyed, masks: Keyed, grey_may_be_colour: bool = False) -> Dataset:
        """A data set of masks in these classes."""
        if len(self.classes) < 2:
            raise NightsegError(
                f"{self.path} has only one class, '{self.classes.names[0]}', and a data set needs at least two. "
                "Write one name a line, with the background first."
            )
        encoding = replace(self.encoding, grey_may_be_colour=grey_may_be_colour)
        # CVAT writes no mask for a frame without shapes.
        dataset = paired(layout, self.classes, pictures, masks, encoding, partly_labelled=self.from_cvat)
        dataset.class_list = self.path
        dataset.notes += [
            f"'{name}' is learnt and scored as a class. To ignore its pixels, call it 'ignore' in {self.path}."
            for name in self.classes.names
            if is_unlabelled(name)
        ]
        return dataset


def class_list_files(folder: Path) -> list[Path]:
    return [path for name in _FILE_NAMES if (path := child(folder, name))]


def find_class_list(
    root: Path, *, in_parent: bool = False, or_labels_txt: bool = False, by_position: bool = False
) -> ClassList | None:
    """The list in `root`, or in its parent if `root` is one split or `in_parent` is set."""
    in_parent = in_parent or root.name.casefold() in SPLIT_NAMES
    for folder in [root, root.absolute().parent] if in_parent else [root]:
        paths = class_list_files(folder)
        # LabelMe's name for the list, under which other tools list label files.
        if not paths and or_labels_txt and (path := child(folder, "labels.txt")):
            paths = [path]
        if paths:
            found = [ClassList.read(path, by_position) for path in paths]
            if rival := next((other for other in found if not same_classes(other.classes, found[0].classes)), None):
                raise NightsegError(f"{found[0].path} and {rival.path} list different classes. Keep the right one.")
            return max(found, key=lambda one: one.encoding.colours is not None)
    return None


def require_class_list(root: Path, *, in_parent: bool = False) -> ClassList:
    if found := find_class_list(root, in_parent=in_parent, or_labels_txt=True):
        return found
    raise NightsegError(
        f"{root} has pictures and labels, but no classes.txt. Write one class name a line, in the order of the indices."
    )


def same_classes(first: Classes, second: Classes, ordered: bool = True) -> bool:
    """Apart from synonyms, and the lines for a background that some lists have and some leave out."""
    one, other = (
        [meaning(name) for name in classes.names if meaning(name) != "background" and not is_unlabelled(name)]
        for classes in (first, second)
    )
    return one == other if ordered else set(one) == set(other)


def check_against_class_list(dataset: Dataset, folder: Path) -> Dataset:
    """A list in `folder` that the layout did not use is a fault if it names other classes."""
    if dataset.class_list is None:
        for path in class_list_files(folder):
            listed, _ = classes_of(read_class_lines(path), path, by_position=True)
            if not same_classes(listed, dataset.classes, ordered=not dataset.classifies):
                dataset.faults.append(
                    f"{path} lists {_first_few(listed)}, but the {dataset.layout} layout here has "
                    f"{_first_few(dataset.classes)}. Remove the list if it is not for these labels, or put the "
                    "pictures in images/ and their masks in masks/ beside it."
                )
    return dataset


def _first_few(classes: Classes) -> str:
    return f"{len(classes)} classes ({', '.join(classes.names[:5])}{', …' * (len(classes) > 5)})"
