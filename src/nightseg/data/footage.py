"""Unlabelled footage: the frames of a folder or a video."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from nightseg.data.dataset import evenly_spaced
from nightseg.data.pictures import is_picture, read_picture
from nightseg.data.video import describe_video, is_video, read_video
from nightseg.errors import NightsegError
from nightseg.files import walk
from nightseg.progress import threaded

MOST_TARGET_FRAMES = 2000


def read_footage(target: Path) -> Iterator[np.ndarray]:
    if not target.exists():
        raise NightsegError(f"The target {target} does not exist. Give a folder or video of night footage.")
    # A labelled folder's masks are not footage.
    top = target / "images" if (target / "images").is_dir() and (target / "masks").is_dir() else target
    files = list(walk(top)) if top.is_dir() else [top]
    pictures, videos = list(filter(is_picture, files)), list(filter(is_video, files))
    total = len(pictures) + sum(describe_video(video)[0] for video in videos)
    every = max(-(-total // MOST_TARGET_FRAMES), 1)
    yield from threaded(
        read_picture, [pictures[index] for index in evenly_spaced(len(pictures), -(-len(pictures) // every))]
    )
    for video in videos:
        yield from islice((pixels for pixels, _ in read_video(video, every)), MOST_TARGET_FRAMES)
