"""Pre-annotations for LabelMe."""

import json
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from nightseg.predict.annotations import Annotated, Annotator
from nightseg.predict.outlines import trace


class LabelMe(Annotator):
    """A JSON file beside each picture. Later shapes cover earlier ones, which keeps what lies in a hole."""

    files = ("labels.txt",)

    def shapes(self, mask: np.ndarray) -> list[Any]:
        last_pixel = np.subtract(mask.shape[::-1], 1)  # LabelMe's points are pixels, not their corners
        return [
            {
                "label": self.label_name(polygon.value),
                "points": np.minimum(polygon.points, last_pixel).round(2).tolist(),
                "group_id": None,
                "description": "",
                "shape_type": "polygon",
                "flags": {},
            }
            for polygon in trace(mask, cut_holes=False)
        ]

    def own_file(self, annotated: Annotated) -> tuple[str, str]:
        picture = PurePosixPath("images", annotated.picture)
        content: dict[str, Any] = {
            "version": "5.5.0",
            "flags": {},
            "shapes": annotated.shapes,
            "imagePath": picture.name,
            "imageData": None,
            "imageHeight": annotated.height,
            "imageWidth": annotated.width,
        }
        return str(picture.with_suffix(".json")), json.dumps(content)
