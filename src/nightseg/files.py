"""Reading and writing files without losing what is there."""

import errno
import io
import json
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from nightseg.errors import NightsegError
from nightseg.strict_yaml import MAX_YAML_BYTES, parse_yaml

__all__ = [
    "PathLike", "atomic", "parse_yaml", "read_json", "read_text", "read_yaml", "subfolders", "walk", "write_text",
]  # fmt: skip

PathLike = str | os.PathLike[str]
T = TypeVar("T")

MAX_TEXT_BYTES = 100_000_000
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")

log = logging.getLogger(__name__)


@contextmanager
def atomic(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a path to write, which replaces `path` only if the block ends well. `durable` outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        if durable:
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 or UTF-16 text, without its byte-order mark, and with every line ending as a newline."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            data = file.read(size or max_bytes + 1) if size <= max_bytes else b""
    except OSError as error:
        raise NightsegError(f"Cannot read {path}: {error.strerror}.") from None
    if max(size, len(data)) > max_bytes:
        limit = f"{max_bytes // 10**6} MB" if max_bytes >= 10**6 else f"{max_bytes // 1000} kB"
        raise NightsegError(f"{path} is over the limit of {limit} for a file of its kind. Check the path, or split it.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NightsegError(f"{path} is not UTF-8 or UTF-16 text, from line {line}. Save it as UTF-8.") from None


def read_yaml(path: Path) -> dict[Any, Any]:
    content = parse_yaml(read_text(path, MAX_YAML_BYTES), str(path))
    if not isinstance(content, dict):
        raise NightsegError(f"{path} must hold lines of the form 'key: value', with a space after the colon.")
    return content


def read_json(path: Path, kind: type[T], what: str, max_bytes: int = MAX_TEXT_BYTES) -> T:
    """A JSON file's content as the type `kind`. `what` names the format in messages."""
    try:
        return msgspec.json.decode(read_text(path, max_bytes), type=kind, strict=False)
    except msgspec.DecodeError as error:
        raise NightsegError(f"{path} is not a {what} file: {error}.") from None
    except RecursionError:
        raise NightsegError(f"{path} is not a {what} file: it is nested too deeply.") from None


def walk(folder: Path, on_unreadable: Callable[[str], object] | None = None) -> Iterator[Path]:
    """Every file under `folder` in natural order, through links, without what operating systems hide there.

    A folder that cannot be listed is an error, or its message goes to `on_unreadable` and the walk goes on.
    """

    def report(error: OSError) -> None:
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return
        message = f"The folder {error.filename} cannot be read: {error.strerror}. Allow reading it, or move it away."
        if on_unreadable is None:
            raise NightsegError(message) from None
        on_unreadable(message)

    seen = set()
    for root, folders, names in os.walk(folder, onerror=report, followlinks=True):
        seen.add(os.path.realpath(root))
        folders[:] = [
            name
            for name in _visible(folders)
            if os.path.realpath(Path(root, name)) not in seen and not _leads_back(Path(root, name))
        ]
        for path in (Path(root, name) for name in _visible(names)):
            if _is_link_to_itself(path):
                log.warning("%s is a link to itself, and is skipped.", path)
            else:
                yield path


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    names = [child.name for child in folder.iterdir() if child.is_dir() and not _leads_back(child)]
    return [folder / name for name in _visible(names)]


def _leads_back(folder: Path) -> bool:
    """Whether a folder is a link to one that holds it."""
    return Path(os.path.realpath(folder.parent)).is_relative_to(os.path.realpath(folder))


def _is_link_to_itself(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return error.errno == errno.ELOOP  # any other broken link is named by whatever opens it
    return False


def _visible(names: list[str]) -> list[str]:
    kept = [name for name in names if not name.startswith(".") and name not in _SYSTEM_FOLDERS]
    return sorted(kept, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))
