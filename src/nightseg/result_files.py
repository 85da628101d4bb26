"""Single result files (scores, pages, exports) that replace only an unchanged file of their own kind.

Each holds a seal: its kind, and the SHA-256 of all its other bytes. So it needs no record beside it.
"""

import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import Literal

from nightseg.errors import NightsegError
from nightseg.files import atomic

Kind = Literal["scores", "page", "export"]

_LARGEST_RESULT = 2**31


def blank_seal(kind: Kind) -> str:
    """Text to put in a file's content, once or more, for `write_sealed` to fill in."""
    return f"nightseg-{kind}-sha256:{'0' * 64}"


def write_sealed(path: Path, content: bytes, kind: Kind) -> None:
    """A link is written through, not replaced."""
    with atomic(Path(os.path.realpath(path))) as partial:
        seal_into(partial, content, kind)


def seal_into(path: Path, content: bytes, kind: Kind) -> None:
    parts, _ = _split(content, kind)
    digest = _digest(parts)
    with path.open("wb") as file:
        file.write(parts[0])
        for part in parts[1:]:
            file.writelines((digest, part))


def check_destination(path: Path, kind: Kind) -> None:
    """Refuse a path that cannot be written, or that holds anything but an unchanged result of this kind."""
    try:
        if path.is_dir():
            raise NightsegError(f"{path} is a folder. Name a file to write.")
        if path.exists():
            _check_replaceable(path, kind)
        require_writable(Path(os.path.realpath(path)).parent)
    except OSError as error:
        raise NightsegError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def require_writable(folder: Path) -> None:
    """Raise the OSError that making `folder`, or a file in it, would raise. It leaves nothing behind."""
    tempfile.TemporaryFile(dir=next(place for place in (folder, *folder.absolute().parents) if place.exists())).close()


def _check_replaceable(path: Path, kind: Kind) -> None:
    size = path.stat().st_size
    if path.is_file() and size == 0:  # as mktemp leaves it
        return
    parts, digests = _split(path.read_bytes() if path.is_file() and size <= _LARGEST_RESULT else b"", kind)
    if not digests:
        raise NightsegError(
            f"{path} exists and is not marked as an earlier result of this kind, so it is kept. "
            "Name another file, or delete it."
        )
    if digests != {_digest(parts)}:
        raise NightsegError(f"{path} was changed after nightseg wrote it, so it is kept. Name another file.")
    if not os.access(path, os.W_OK):
        raise NightsegError(f"{path} is read-only, so it is kept. Name another file.")


def _split(content: bytes, kind: Kind) -> tuple[list[memoryview], set[bytes]]:
    """The bytes around the seals' digests, uncopied, and the digests."""
    seals = list(re.finditer(rb"nightseg-%b-sha256:([0-9a-f]{64})" % kind.encode(), content))
    edges = [0, *(edge for seal in seals for edge in seal.span(1)), len(content)]
    parts = [memoryview(content)[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    return parts, {seal[1] for seal in seals}


def _digest(parts: list[memoryview]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest().encode()
