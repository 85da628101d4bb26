"""Unlabelled footage: the frames of a folder or a video."""

import logging
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np

from nightseg.data.dataset import evenly_spaced
from nightseg.data.media import find_media, log_skipped
from nightseg.data.pictures import read_picture
from nightseg.data.video import DamagedVideo, count_frames, describe_video, is_video, read_video, with_square_pixels
from nightseg.errors import NightsegError
from nightseg.parallel import threaded

MOST_TARGET_FRAMES = 2000

log = logging.getLogger(__name__)


def read_footage(target: Path, most: int | None = None) -> Iterator[np.ndarray]:
    """RGB frames in natural file order. Of more than `most` (or the limit), that many are taken at even steps."""
    if not target.exists():
        raise NightsegError(f"The target {target} does not exist. Give a folder or video of night footage.")
    files = _night_part(target, find_media(target)) if target.is_dir() else [target]
    starts = [0, *accumulate(count_frames(path) if is_video(path) else 1 for path in files)]
    chosen = evenly_spaced(starts[-1], most or MOST_TARGET_FRAMES)
    wanted = {
        path: {index - start for index in chosen[bisect_left(chosen, start) : bisect_left(chosen, end)]}
        for path, start, end in zip(files, starts, starts[1:], strict=False)
    }
    for are_videos, paths in groupby(filter(wanted.get, files), is_video):
        if are_videos:
            for path in paths:
                yield from _frames_of(path, wanted[path])
        else:
            yield from threaded(read_picture, paths)


def _frames_of(video: Path, wanted: set[int]) -> Iterator[np.ndarray]:
    pixel_aspect = describe_video(video).pixel_aspect
    try:
        for pixels, _ in read_video(video, wanted):
            yield with_square_pixels(pixels, pixel_aspect)
    except DamagedVideo as damage:
        log.warning("%s", damage)


def _night_part(target: Path, files: Sequence[Path]) -> list[Path]:
    """Dark Zurich and ACDC keep other conditions, and a daytime twin of each frame, beside their night frames."""
    theirs = {path for path in files if path.stem.endswith(("_rgb_anon", "_rgb_ref_anon"))}
    own = {path for path in theirs if not path.stem.endswith(("_ref_rgb_anon", "_rgb_ref_anon"))}
    night = {path for path in own if "night" in path.relative_to(target).parts}
    others = theirs - (night or own or theirs)
    log_skipped(target, "not taken at night", others)
    return [path for path in files if path not in others]
