"""Pre-annotations for YOLO."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import yaml

from nightseg.predict.annotations import Annotated, Annotator, Pictures
from nightseg.predict.outlines import trace


class Yolo(Annotator):
    """Ultralytics' segmentation format: a line for each polygon, in shares of the picture's width and height."""

    files = ("data.yaml",)

    def shapes(self, mask: np.ndarray) -> list[Any]:
        return [
            " ".join(
                [str(self.label_number(one.value)), *(f"{share:.6f}" for share in (one.points / mask.shape[::-1]).flat)]
            )
            for one in trace(mask, cut_holes=True)
        ]

    def own_file(self, annotated: Annotated) -> tuple[str, str]:
        path = PurePosixPath("labels", annotated.picture).with_suffix(".txt")
        return str(path), "".join(f"{line}\n" for line in annotated.shapes)

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        # Ultralytics insists on both splits.
        content = {"train": "images", "val": "images", "names": dict(enumerate(self.label_colours()))}
        return [[yaml.safe_dump(content, allow_unicode=True, sort_keys=False)]]
