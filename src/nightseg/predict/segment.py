"""Segmenting pictures, folders, videos and live sources into files."""

import hashlib
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from nightseg.data.class_groups import ClassesLike
from nightseg.data.live import RETRY_SECONDS, live_source
from nightseg.data.pictures import Picture
from nightseg.data.stamps import PICTURE, digest
from nightseg.errors import NightsegError, UsageError, choose
from nightseg.files import PathLike
from nightseg.locate import find
from nightseg.predict import picking
from nightseg.predict.annotations import Annotator
from nightseg.predict.formats import ANNOTATORS, FORMATS
from nightseg.predict.formats.masks import CONFIDENCE, overlay_writer
from nightseg.predict.jobs import Job, find_jobs, raise_failures
from nightseg.predict.load import ModelLike, load
from nightseg.predict.outputs import Plan, claim
from nightseg.predict.overlays import OPACITY, Style, class_indices
from nightseg.predict.segmenter import Segmenter
from nightseg.predict.sizing import SizeLike, parse_size
from nightseg.predict.users_files import LABEL_SUBFOLDERS
from nightseg.predict.writing import OutputOptions, Pipeline, uninterrupted
from nightseg.terms import mention_terms

_SUBFOLDERS = (*LABEL_SUBFOLDERS, "overlays", "confidence", "plots")


def segment(
    inputs: PathLike | int | Sequence[PathLike | int],
    model: ModelLike = "default",
    out: PathLike = "out",
    *,
    classes: ClassesLike | None = None,
    size: SizeLike | None = None,
    ignore: Picture | None = None,
    smooth: bool = True,
    realtime: bool = False,
    overlays: bool = True,
    opacity: float = OPACITY,
    outlines: bool = False,
    side_by_side: bool = False,
    only: str | Collection[str] | None = None,
    legend: bool = True,
    confidence: bool = False,
    video_masks: bool = False,
    format: str = "indices",
    pick: int | None = None,
    retry: float = RETRY_SECONDS,
    duration: float | None = None,
    device: str | None = None,
    float32: bool = False,
) -> int:
    """Write `out/masks`, `out/overlays` and `out/frames.csv`, and return how many inputs there were.

    `inputs` are pictures, folders and videos, or one camera or stream. That is read until Ctrl-C or for `duration`
    seconds, and is retried for `retry` seconds when it is lost. Videos are smoothed over time unless `smooth` is off.
    With `realtime`, the model sees only their key frames, and its result is carried to the others along the motion.
    `classes`, `size`, `ignore` and `float32` are as in `load`, and the overlays' options as in `Result.overlay`.
    `format` is "indices", a benchmark's ("cityscapes", "dark-zurich", "acdc"), or a labelling tool's ("coco", "cvat",
    "labelme", "label-studio", "yolo"). `pick` writes only that many frames, those most worth labelling, as a data set.
    An unreadable input does not stop the others; it is named in the error that is raised at the end. So is a result
    that was changed since it was written, which is kept.
    """
    out, in_format = Path(out), choose("format", format, FORMATS)
    size, style = None if size is None else parse_size(size), Style(opacity, outlines, side_by_side)
    annotator_type = _annotator_type(format, pick)
    failures: list[str] = []
    listed = [inputs] if isinstance(inputs, str | os.PathLike | int) else list(inputs)
    live = _live_job(listed, out, retry, duration)
    jobs = [live] if live else find_jobs([entry for entry in listed if not isinstance(entry, int)], True, failures, out)
    loaded = load(model, classes=classes, size=size, ignore=ignore, device=device, float32=float32)
    segmenter, labels = in_format(loaded)
    class_list = segmenter.card.class_list
    style = replace(style, shown=class_indices(only, class_list))

    extras = {"confidence": CONFIDENCE} if confidence else {}
    options = OutputOptions(
        picture_writers=labels | extras | ({"overlays": overlay_writer(style, legend)} if overlays else {}),
        frame_writers=(labels if video_masks or not overlays or format != "indices" else {}) | extras,
        video_style=style if overlays and not pick else None,
        legend=legend,
        smooth=smooth,
        annotator=annotator_type(class_list) if annotator_type else None,
        pick=pick,
        realtime=realtime,
    )
    pictures, clips = [job for job in jobs if job.frames is None], [job for job in jobs if job.frames is not None]
    forms = {subfolder: writer.form for subfolder, writer in options.picture_writers.items()}
    forms |= {"plots": PICTURE} if clips else {}
    data_set_files = annotator_type.files if annotator_type else ()
    plan = Plan(_model_digest(loaded), jobs, forms, options.frame_writers, _SUBFOLDERS, data_set_files, bool(pick))
    total = len(jobs) + len(failures)

    with claim(out, plan) as folder:
        mention_terms(loaded.card)
        pipeline = Pipeline(segmenter, jobs, folder, options)
        try:
            if pictures:
                pipeline.segment_pictures(pictures, failures)
            for job in clips:
                try:
                    pipeline.segment_clip(job)
                except NightsegError as error:
                    failures.append(str(error))
        except KeyboardInterrupt:
            if not (live and pipeline.has_results):  # it is how a live run ends
                raise
        finally:
            uninterrupted(pipeline.close)
    raise_failures(failures, folder.kept, total, out)
    return len(jobs)


def _annotator_type(format: str, pick: int | None) -> type[Annotator] | None:
    if pick is None:
        return ANNOTATORS.get(format)
    picking.check_count(pick)
    if format != "indices" and format not in ANNOTATORS:
        raise UsageError(f"--pick writes a data set, so its format is one of: indices, {', '.join(ANNOTATORS)}.")
    return ANNOTATORS.get(format, Annotator)


def _live_job(inputs: Sequence[PathLike | int], out: Path, retry: float, duration: float | None) -> Job | None:
    """A recording cannot be made again, so its name holds the time, and no later run replaces it."""
    source = next(filter(None, map(live_source, inputs)), None)
    if source is None:
        if duration is not None:
            raise UsageError("--duration is for a camera or a stream, and the inputs are files.")
        return None
    if len(inputs) > 1:
        raise UsageError(f"{source} is live, so it must be the only input. Run nightseg once for each.")
    first = f"{source.name}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = (first if number == 1 else f"{first}-{number}" for number in count(1))
    name = next(name for name in names if not (out / "plots" / f"{name}.png").exists())
    return Job(replace(source, retry=retry, duration=duration), name, name)


def _model_digest(model: Segmenter) -> str:
    """A digest of the weights, classes, size and ignored area. A name would not do: weights change, and files move."""
    weights = model.name
    if file := find(model.name):
        with file.open("rb") as content:
            weights = hashlib.file_digest(content, "sha256").hexdigest()
    groups, area = model.class_groups, model.ignored_area
    merging = groups and (sorted(groups.stated.items()), sorted(groups.implied.items()))
    return digest(weights, model.card, merging, *filter(None, [model.size, area and area.checksum]))
