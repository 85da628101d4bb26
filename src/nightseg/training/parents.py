"""The models that a run starts from or learns from."""

import filecmp
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nightseg.card import Card
from nightseg.errors import NightsegError
from nightseg.files import atomic
from nightseg.locate import BUNDLED, find, locate
from nightseg.model.store import read_model
from nightseg.nn.network import Network
from nightseg.training.recipe import Recipe


@dataclass(frozen=True)
class Parent:
    network: Network
    card: Card
    name: str
    path: Path

    @classmethod
    def read(cls, path: Path, name: str) -> "Parent":
        if path.suffix.lower() == ".onnx":
            raise NightsegError(f"{name} is an exported file, which cannot take part in training. Give its run folder.")
        return cls(*read_model(path), name, path)


@dataclass(frozen=True)
class Parents:
    """The models that a recipe's `init`, `teacher` and `experts` name."""

    init: Parent | None = None
    teacher: Parent | None = None
    experts: Sequence[Parent] = ()

    def all(self) -> dict[str, Parent]:
        found = {"init": self.init, "teacher": self.teacher} | {
            f"expert-{n}": one for n, one in enumerate(self.experts)
        }
        return {role: parent for role, parent in found.items() if parent}

    def keep_in(self, folder: Path) -> None:
        """Copy their files, so that the run resumes whatever becomes of the originals."""
        for role, parent in self.all().items():
            if _kept_file(folder, role) is None and not parent.path.is_relative_to(folder.parent):
                with atomic(folder / role / parent.path.name) as partial:
                    shutil.copyfile(parent.path, partial)


def names_by_role(recipe: Recipe) -> dict[str, str]:
    found = {"init": recipe.init, "teacher": recipe.teacher} | {f"expert-{n}": x for n, x in enumerate(recipe.experts)}
    return {role: name for role, name in found.items() if name}


def resumed_file(role: str, name: str, stored: Recipe, folder: Path) -> Path:
    """The file that a stopped run began with. `name` is what it is called now, and `folder` holds the run's copies."""
    first_name = names_by_role(stored).get(role)
    original = first_name and (_kept_file(folder, role) or _without_copy(first_name, stored, folder.parent))
    changed = name != first_name and original and not filecmp.cmp(original, locate(name), shallow=False)
    if changed or not first_name:
        raise NightsegError(f"{folder.parent} was not started with {name} as its {role}. Resume it as it was.")
    return original or locate(name)


def _kept_file(folder: Path, role: str) -> Path | None:
    return next((folder / role).glob("[!.]*"), None)


def _without_copy(name: str, stored: Recipe, run: Path) -> Path | None:
    """Runs of format 1 kept none. They knew other bundled models, and paths from a directory that they did not note."""
    if stored.format == 1 and (earlier := BUNDLED / "format-1" / f"{name}.safetensors").is_file():
        return earlier
    return next(filter(None, (find(name), *(find(above / name) for above in run.absolute().parents))), None)
