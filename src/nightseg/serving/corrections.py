"""What a person marked, as a data set of images/, masks/ and classes.txt. Every other pixel of a mask is 255."""

import re
import shutil
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock

from nightseg.data.class_lines import MAX_NAME_LENGTH, is_ignored
from nightseg.data.classes import IGNORE, Classes, Encoding, meaning, spelling
from nightseg.data.layouts.class_lists import ClassList
from nightseg.data.ledger import checksum
from nightseg.data.masks import MAX_CLASSES, count_values, decode, open_mask, write_mask
from nightseg.data.pictures import write_picture
from nightseg.data.stamps import digest
from nightseg.errors import NightsegError
from nightseg.files import atomic, read_text
from nightseg.predict.annotations import Annotator
from nightseg.serving.library import Frame, Library, Source
from nightseg.serving.refusals import Refusal

_CLASS_LIST = "classes.txt"
# In a set of two classes whose masks hold only 0 and 255, readers take 255 for the second class. This stops them.
_NOT_BINARY = "254 ignore\n"
_MASK_NAME = re.compile(r"(?P<stem>.+)\.(?P<fingerprint>[0-9a-f]{8})(?:\.(?P<number>\d{6,9}))?\.png")


@dataclass(frozen=True)
class Marks:
    """`mask` holds indices into `classes`, or is None if nothing is marked. `version` changes whenever it does."""

    mask: np.ndarray | None
    classes: Classes
    version: str


class Corrections:
    """A frame's files are named after its source's content, so inputs that share a name never share corrections.

    The class list starts as the model's, and only ever grows at its end, so every mask keeps its meaning.
    """

    def __init__(self, folder: Path, model_classes: Classes) -> None:
        self.folder = folder
        self._first_names = [name for name in model_classes.names if not is_ignored(name)][:MAX_CLASSES]

    def classes(self) -> Classes:
        path = self.folder / _CLASS_LIST
        return _read_classes(path) if path.exists() else Classes.named(self._first_names)

    def read(self, frame: Frame) -> Marks:
        if not self.folder.is_dir():
            return self._read(frame)
        with self._locked():
            return self._read(frame)

    def save(self, frame: Frame, pixels: np.ndarray, mask: np.ndarray, names: Sequence[str], version: str) -> str:
        """Replace the marks of `version` by `mask`, which holds indices into `names`. Returns the new version."""
        with self._locked():
            stored, path = self._read(frame), self._mask_path(frame)
            classes, mask = _in_classes(mask, names, stored.classes)
            unchanged = (mask == (IGNORE if stored.mask is None else stored.mask)).all()
            # A page that missed the answer to a save sends the same marks again.
            if version != stored.version and not unchanged:
                raise Refusal(409, f"{frame.source.name} was corrected elsewhere since this page read it.")
            picture = self._picture_path(frame)
            if (mask == IGNORE).all():
                picture.unlink(missing_ok=True)
                path.unlink(missing_ok=True)
                return _version(path)
            if classes != stored.classes or not (self.folder / _CLASS_LIST).exists():
                with atomic(self.folder / _CLASS_LIST, durable=True) as partial:
                    self._write_classes(partial, classes)
            # The mask lands first. If the server dies between the two, a mask without a picture spoils no data set.
            with ExitStack() as files:
                if not picture.exists():
                    _write_frame(files.enter_context(atomic(picture, durable=True)), frame, pixels)
                write_mask(files.enter_context(atomic(path, durable=True)), mask, classes)
            return _version(path)

    def new_class(self, name: str) -> tuple[str, tuple[int, int, int]]:
        """A class's name and colour, if the list can hold it. It joins the list with its first mark."""
        name, known = " ".join(unicodedata.normalize("NFC", name).split()), self.classes()
        for key in (spelling, meaning):
            if key(name) in (keys := list(map(key, known.names))):
                return known.names[keys.index(key(name))], known.colours[keys.index(key(name))]
        classes = _extended(known, [name])
        with self._locked(), TemporaryDirectory(prefix=".partial-", dir=self.folder) as scratch:
            self._write_classes(Path(scratch, _CLASS_LIST), classes)
        return name, classes.colours[-1]

    def count(self) -> int:
        """Of all the corrected frames, whichever input they came from."""
        return len(self._mask_paths())

    def among(self, library: Library) -> Iterator[tuple[Source, int, str]]:
        """The source, number and version of each corrected frame in `library`."""
        for path in self._mask_paths():
            if found := _MASK_NAME.fullmatch(path.name):
                for source in library.copies_of(found["stem"], found["fingerprint"]):
                    with suppress(FileNotFoundError):  # it was erased just now
                        yield source, int(found["number"] or 0), _version(path)

    def copy_to(self, folder: Path) -> None:
        """As they stand at one moment, since correcting goes on while they are used."""
        if not self.count():
            raise NightsegError("Nothing is corrected yet. Choose a class, and paint where the model is wrong.")
        with self._locked():
            shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns(".*"))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Against other threads, and against another server with the same folder."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            yield

    def _read(self, frame: Frame) -> Marks:
        path, classes = self._mask_path(frame), self.classes()
        mask = decode(open_mask(path), Encoding.of_indices(len(classes)))[0] if path.exists() else None
        return Marks(mask, classes, _version(path))

    def _write_classes(self, path: Path, classes: Classes) -> None:
        """The present list's own text, with the new names after it. It must read back as `classes`."""
        present = self.folder / _CLASS_LIST
        text, known = (read_text(present).rstrip() + "\n", len(self.classes())) if present.exists() else ("", 0)
        (lines,) = Annotator(classes).contents(lambda: iter(()))
        text += "".join(list(lines)[known:])
        if len(classes) == 2 and not present.exists():
            text += _NOT_BINARY
        path.write_text(text, encoding="utf-8")
        with suppress(NightsegError):
            if _read_classes(path).names == classes.names:
                return
        raise NightsegError(f"{_CLASS_LIST} cannot hold a class named '{classes.names[-1]}'. Choose another name.")

    def _mask_paths(self) -> list[Path]:
        return sorted((self.folder / "masks").glob("[!.]*.png"))

    def _mask_path(self, frame: Frame) -> Path:
        number = f".{frame.number:06}" if frame.source.is_clip else ""
        return self.folder / "masks" / f"{frame.source.stem}.{frame.source.fingerprint()}{number}.png"

    def _picture_path(self, frame: Frame) -> Path:
        stem = self._mask_path(frame).stem
        suffix = ".png" if frame.source.is_clip else frame.source.path.suffix.lower()
        # Two copies of one picture may differ in their suffix, and share a mask.
        return next((self.folder / "images").glob(f"{stem}.*"), self.folder / "images" / f"{stem}{suffix}")


def _version(mask: Path) -> str:
    return digest(mask.name, checksum(mask) if mask.exists() else None)


def _read_classes(path: Path) -> Classes:
    found = ClassList.read(path)
    in_order = Encoding.of_indices(len(found.classes)).values.items() <= found.encoding.values.items()
    if found.encoding.colours or not in_order:
        raise NightsegError(
            f"{path} must hold only names, one a line, for the page to add to it. Choose another --out."
        )
    return found.classes


def _extended(classes: Classes, names: Sequence[str]) -> Classes:
    if len(classes) + len(names) > MAX_CLASSES:
        raise NightsegError(f"A mask holds at most {MAX_CLASSES} classes.")
    for name in names:
        if not spelling(name) or len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise NightsegError(f"A class needs a name of 1 to {MAX_NAME_LENGTH} printable characters.")
        if is_ignored(name):
            raise NightsegError(f"'{name}' means pixels without a class. Leave those unmarked, or choose another name.")
    return Classes.named([*classes.names, *names]) if names else classes


def _in_classes(mask: np.ndarray, names: Sequence[str], classes: Classes) -> tuple[Classes, np.ndarray]:
    """`classes` with any further ones that `mask` uses, and `mask` in their indices."""
    used = np.flatnonzero(count_values(mask)[:IGNORE]).tolist()
    if used and used[-1] >= len(names):
        raise Refusal(400, f"The marks hold the value {used[-1]}, which is no class.")
    known = set(map(spelling, classes.names))
    new = {spelling(names[value]): names[value] for value in used if spelling(names[value]) not in known}
    classes = _extended(classes, list(new.values()))
    spellings, table = list(map(spelling, classes.names)), np.full(256, IGNORE, np.uint8)
    table[used] = [spellings.index(spelling(names[value])) for value in used]
    return classes, table[mask]


def _write_frame(path: Path, frame: Frame, pixels: np.ndarray) -> None:
    if frame.source.is_clip:
        write_picture(path, pixels)
    else:
        shutil.copyfile(frame.source.path, path)
