"""Telling nightseg's own results from the user's files.

A result ends in a stamp that says what made it and holds a checksum of the rest, so any edit shows. In a PNG it is a
text chunk, and in an MP4 a `free` box. Viewers skip both.
"""

import hashlib
import os
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from nightseg.files import read_text, write_text

# The file in an output folder that lists the folders nightseg made there.
MARKER = ".nightseg"

_KEY = b"nightseg-stamp\0"
_STAMP = re.compile(re.escape(_KEY) + rb"([0-9a-f]{16}) ([a-z-]+) ([0-9a-f]{16}) ([0-9a-f]{16})")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_TAIL_BYTES = 128

# What a result's pixels mean.
INDICES, LABEL_IDS, TRAIN_IDS, PICTURE = "indices", "label-ids", "train-ids", "picture"


@dataclass(frozen=True)
class Stamp:
    """`source` is a digest of the input's name. `form` says what the pixels mean."""

    model_digest: str
    form: str
    source: str


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def add_stamp(path: Path, stamp: Stamp) -> None:
    """Stamp a finished PNG or MP4."""
    with path.open("r+b") as file:
        length = path.stat().st_size - (len(_PNG_END) if path.suffix == ".png" else 0)
        text = _KEY + f"{stamp.model_digest} {stamp.form} {stamp.source} {_checksum(file, length)}".encode()
        file.write(_ending(text, path.suffix))


def read_stamp(path: Path) -> Stamp | None:
    """A file's stamp, whether or not it has been changed since."""
    found = _find(path)
    return Stamp(*(part.decode() for part in found.groups()[:3])) if found else None


def is_unchanged(path: Path) -> bool:
    """Whether nightseg stamped this file, and it is as it was then."""
    if not (found := _find(path)) or not found.string.endswith(ending := _ending(found[0], path.suffix)):
        return False
    with path.open("rb") as file:
        return _checksum(file, path.stat().st_size - len(ending)) == found[4].decode()


def read_marker(out: Path) -> dict[str, tuple[str, ...]]:
    """The folders that nightseg made in `out`, each with its files' model digest and form, if stamped."""
    lines = read_text(out / MARKER).splitlines() if os.access(out / MARKER, os.R_OK) else []
    return {words[0]: tuple(words[1:]) for words in map(str.split, lines) if words}


def write_marker(out: Path, folders: dict[str, tuple[str, ...]]) -> None:
    write_text(out / MARKER, "".join(" ".join([name, *origin]) + "\n" for name, origin in folders.items()))


def _find(path: Path) -> re.Match[bytes] | None:
    try:
        if path.suffix not in (".png", ".mp4") or not path.is_file():
            return None
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            return _STAMP.search(file.read())
    except OSError:
        return None  # reading the file reports the fault


def _ending(text: bytes, suffix: str) -> bytes:
    if suffix == ".png":
        return struct.pack(">I", len(text)) + b"tEXt" + text + struct.pack(">I", zlib.crc32(b"tEXt" + text)) + _PNG_END
    return struct.pack(">I", 8 + len(text)) + b"free" + text


def _checksum(file: BinaryIO, length: int) -> str:
    """Of the next `length` bytes."""
    total = hashlib.sha256()
    while block := file.read(min(length, 2**20)):
        total.update(block)
        length -= len(block)
    return total.hexdigest()[:16]
