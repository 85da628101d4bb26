"""What takes long to derive, kept on disk between runs. Nothing depends on the cache being there or writable."""

import logging
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from nightseg.files import atomic

FOLDER_VARIABLE = "NIGHTSEG_CACHE"

log = logging.getLogger(__name__)


def cached(name: str, key: str, derive: Callable[[], list[bytes]]) -> list[bytes]:
    """The result of `derive`, which must depend on nothing but what `key` sums up.

    A name keeps only its latest key, so the cache does not grow. Processes that race each write a whole file.
    """
    path = _folder() / f"{name}.zip"
    try:
        with zipfile.ZipFile(path) as archive:  # which checks each part's CRC
            if archive.comment == key.encode():
                return [archive.read(part) for part in archive.infolist()]
    except Exception as error:  # a damaged archive raises errors of many kinds
        log.debug("%s is not used: %s", path, error)
    parts = derive()
    try:
        with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
            archive.comment = key.encode()
            for number, part in enumerate(parts):
                archive.writestr(str(number), part)
    except OSError as error:
        log.debug("%s is not written: %s", path, error)
    return parts


def _folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("nightseg", appauthor=False))
