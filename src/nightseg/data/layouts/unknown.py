"""What to say of a folder that is in no known layout: what it holds, and what is missing."""

from collections import Counter
from itertools import islice
from pathlib import Path

from nightseg.data.layouts.class_lists import class_list_files
from nightseg.data.pictures import is_picture
from nightseg.errors import NightsegError
from nightseg.files import walk

_MAX_FILES = 20_000
_MAX_SHOWN = 8


def unknown_layout(path: Path) -> NightsegError:
    found = ""
    if path.is_dir():
        files = list(islice(walk(path), _MAX_FILES))
        found = f" It holds {_contents(path, files)}. {_missing(path, files)}"
    return NightsegError(
        f"{path} is not a data set in a known layout.{found} The simplest is a folder with images/, masks/ (PNGs of "
        "class indices, named like the images) and classes.txt (one name a line)."
    )


def _contents(root: Path, files: list[Path]) -> str:
    counts = Counter((file.parent.relative_to(root).as_posix(), file.suffix.lower() or "other") for file in files)
    parts = [
        f"{count} {suffix} {'file' if count == 1 else 'files'} {'at the top' if folder == '.' else f'in {folder}/'}"
        for (folder, suffix), count in counts.items()
    ]
    more = len(parts) > _MAX_SHOWN or len(files) == _MAX_FILES
    return (", ".join(parts[:_MAX_SHOWN]) or "no files") + ", and more" * more


def _missing(root: Path, files: list[Path]) -> str:
    suffixes = {file.suffix.lower() for file in files}
    pictures = list(filter(is_picture, files))
    if not pictures:
        return "The pictures are missing." + " Unpack its archives." * bool(suffixes & {".zip", ".tar", ".gz", ".7z"})
    if ".xml" in suffixes:
        return "Labels in XML are not read, except CVAT's: export them as masks or as COCO."
    if len({picture.parent for picture in pictures}) == 1:
        return "A folder of masks, or shapes in a known format, is missing."
    if not class_list_files(root):
        return "A class list is missing, to say what the masks' values mean."
    return "The folders' names do not say which holds the pictures and which the masks."
