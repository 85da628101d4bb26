"""The record of results that have no room for a stamp: labels for other tools, and the pictures that go with them."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from nightseg.data.stamps import MARKER

LEDGER = f"{MARKER}-files"


@dataclass(frozen=True)
class Entry:
    """`name` is the file's path in the output folder, and `job` the name of the input that it came from, if one."""

    name: str
    model_digest: str
    job: str | None
    checksum: str


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Ledger:
    """An output folder's record, as it stood when this was made."""

    def __init__(self, out: Path) -> None:
        self._file = out / LEDGER
        self.entries: dict[Path, Entry] = {}
        for line in self._file.read_bytes().splitlines() if os.access(self._file, os.R_OK) else []:
            with suppress(ValueError, TypeError):  # a killed process may leave half a line
                entry = Entry(*json.loads(line))
                if not (name := Path(entry.name)).is_absolute() and ".." not in name.parts:
                    self.entries[out / name] = entry

    def is_unchanged(self, path: Path) -> bool:
        entry = self.entries.get(path)
        return entry is not None and path.is_file() and not path.is_symlink() and checksum(path) == entry.checksum

    def append(self, entry: Entry) -> None:
        with self._file.open("a") as file:
            file.write(json.dumps(astuple(entry)) + "\n")

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)
