"""Writing results as a data set: the pictures in images/, and their pre-annotations."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags

from nightseg.data.pictures import opened, write_picture
from nightseg.predict.annotations import Annotated, Annotator
from nightseg.predict.jobs import Job
from nightseg.predict.outputs import OutputFolder
from nightseg.predict.result import Result

# Control characters, a backslash, and the bytes of a name that is not UTF-8: JSON, XML or the tools would garble them.
_UNSAFE = re.compile(r"[\x00-\x1f\\\ud800-\udfff]")


def safe_name(name: str) -> str:
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]) % 256:02X}", name)


class DataSetWriter:
    """Annotations wait in a temporary file until `close`, so memory does not grow with them."""

    def __init__(self, folder: OutputFolder, annotator: Annotator) -> None:
        self._folder, self._annotator = folder, annotator
        self._waiting = tempfile.TemporaryFile("w+")  # noqa: SIM115

    def write_picture(self, job: Job, name: str, result: Result) -> Annotated | None:
        """Write a picture, and its own label file if it has one, from any thread. None if the user's file is there."""
        picture = self._place(job, safe_name(name), result.picture)
        if picture is None:
            return None
        annotated = self._annotator.annotate(picture, result.mask, result.mean_confidence)
        if own_file := self._annotator.own_file(annotated):
            with self._folder.recording(job, own_file[0]) as path:
                path.write_text(own_file[1], encoding="utf-8")
        return annotated

    def add(self, annotated: Annotated) -> None:
        self._waiting.write(json.dumps(vars(annotated)) + "\n")

    def close(self) -> None:
        def pictures() -> Iterator[Annotated]:
            self._waiting.seek(0)
            return (Annotated(**json.loads(line)) for line in self._waiting)

        with self._waiting:
            if self._waiting.tell():
                for name, pieces in zip(self._annotator.files, self._annotator.contents(pictures), strict=True):
                    with self._folder.recording(None, name) as path, path.open("w", encoding="utf-8") as file:
                        file.writelines(pieces)

    def _place(self, job: Job, name: str, pixels: np.ndarray) -> str | None:
        """The picture's path under images/."""
        images, source = self._folder.path / "images", job.source
        original = source if job.frames is None and isinstance(source, Path) else None
        if original and (own := images / f"{name}{original.suffix}").exists() and own.samefile(original):
            return f"{name}{original.suffix}"
        suffix = original and _portable_suffix(original)
        picture = f"{name}{suffix or '.png'}"
        with self._folder.recording(job, f"images/{picture}") as path:
            if original and suffix:
                shutil.copyfile(original, path)
            else:
                write_picture(path, (pixels * 65535).round().astype(np.uint16) if pixels.dtype.kind == "f" else pixels)
        return None if images / picture in self._folder.kept else picture


def _portable_suffix(path: Path) -> str | None:
    """The suffix for a copy, if every tool shows the file as nightseg read it. They differ over EXIF's turns."""
    with opened(path) as image:
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            return None
        suffixes = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",)}.get(image.format or "")
    if suffixes is None:
        return None
    return path.suffix if path.suffix.lower() in suffixes else suffixes[0]
