"""Keeping the files that are dropped on the page."""

import filecmp
import re
import threading
from itertools import count
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from nightseg.data.pictures import is_picture, read_picture
from nightseg.data.video import is_video
from nightseg.errors import NightsegError
from nightseg.serving.bodies import MAX_CLIP_BYTES, MAX_PICTURE_BYTES, limited_stream
from nightseg.serving.refusals import Refusal
from nightseg.serving.seeking import SeekableVideo

_MOST_BYTES_IN_STEM = 120

_naming = threading.Lock()


def portable_stem(name: str) -> str:
    """A file's stem, without folders, and short and plain enough for any file system."""
    stem = re.sub(r"[^\w-]+", "_", PurePosixPath(name.replace("\\", "/")).stem)
    return stem.encode()[:_MOST_BYTES_IN_STEM].decode(errors="ignore") or "_"


async def receive_upload(request: Request, name: str, folder: Path) -> Path:
    """Save the body in `folder` if it can be read. It never replaces a file, and an identical one is kept only once."""
    given = Path(name)
    if not (is_picture(given) or is_video(given)):
        raise Refusal(415, f"{name} is not a picture or a video of a known kind.")
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        received = Path(scratch, portable_stem(name) + given.suffix.lower())
        with received.open("wb") as file:
            async for piece in limited_stream(request, MAX_CLIP_BYTES if is_video(given) else MAX_PICTURE_BYTES, name):
                file.write(piece)
        return await run_in_threadpool(_keep, received, name, folder)


def _keep(received: Path, name: str, folder: Path) -> Path:
    try:
        SeekableVideo(received).read(0) if is_video(received) else read_picture(received)
    except NightsegError as error:
        raise NightsegError(str(error).replace(str(received), name)) from None
    with _naming:
        for number in count(1):
            path = folder / (received.name if number == 1 else f"{received.stem}-{number}{received.suffix}")
            if not path.exists():
                received.replace(path)
                break
            if filecmp.cmp(received, path, shallow=False):
                break
    return path
