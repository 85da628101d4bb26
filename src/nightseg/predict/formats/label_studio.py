"""Pre-annotations for Label Studio."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from nightseg.predict.annotations import Annotator, Pictures, json_list
from nightseg.predict.outlines import trace


class LabelStudio(Annotator):
    """Tasks with polygons as their predictions, and the labelling interface that they name."""

    files = ("tasks.json", "labeling-config.xml", "classes.txt")

    def shapes(self, mask: np.ndarray) -> list[Any]:
        height, width = mask.shape
        return [
            {
                "id": f"region{number}",
                "type": "polygonlabels",
                "from_name": "label",
                "to_name": "image",
                "original_width": width,
                "original_height": height,
                "image_rotation": 0,
                "value": {
                    "points": (100 * polygon.points / (width, height)).round(4).tolist(),
                    "closed": True,
                    "polygonlabels": [self.label_name(polygon.value)],
                },
            }
            for number, polygon in enumerate(trace(mask, cut_holes=True))
        ]

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        tasks = (
            {
                "data": {"image": f"/data/local-files/?d=images/{quote(one.picture)}"},
                "predictions": [{"model_version": "nightseg", "score": one.confidence, "result": one.shapes}],
            }
            for one in pictures()
        )
        interface = [
            '<View>\n  <Image name="image" value="$image" zoom="true"/>\n',
            '  <PolygonLabels name="label" toName="image">\n',
            *(
                f'    <Label value={quoteattr(name)} background="{hue}"/>\n'
                for name, hue in self.label_colours().items()
            ),
            "  </PolygonLabels>\n</View>\n",
        ]
        return [json_list(tasks), interface, self.class_list_text()]
