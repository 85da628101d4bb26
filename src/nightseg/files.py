"""Reading and writing files without losing what is there."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from nightseg.errors import NightsegError

PathLike = str | os.PathLike[str]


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


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise NightsegError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise NightsegError(f"Cannot read {path}: {error.strerror}.") from None


def read_yaml(path: Path) -> dict[Any, Any]:
    content = parse_yaml(read_text(path), str(path))
    if not isinstance(content, dict):
        raise NightsegError(f"{path} must hold lines of the form 'key: value'.")
    return content


def parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise NightsegError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def walk(folder: Path) -> Iterator[Path]:
    """Every file under `folder` in natural order, through links, without what operating systems hide there."""
    seen = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(root).resolve())
        folders[:] = [name for name in _visible(folders) if Path(root, name).resolve() not in seen]
        yield from (Path(root, name) for name in _visible(names))


def subfolders(folder: Path) -> list[Path]:
    if not folder.is_dir():
        return []
    return [folder / name for name in _visible([child.name for child in folder.iterdir() if child.is_dir()])]


def _visible(names: list[str]) -> list[str]:
    kept = [name for name in names if not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")]
    return sorted(kept, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))
