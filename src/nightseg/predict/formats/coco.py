"""Pre-annotations for COCO."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np

from nightseg.data.masks import count_values
from nightseg.predict.annotations import Annotator, Pictures, json_list


class Coco(Annotator):
    """One run-length mask for each class in a picture, as in COCO-Stuff. It is exact, holes and all."""

    files = ("annotations.json",)

    def shapes(self, mask: np.ndarray) -> list[Any]:
        from pycocotools import mask as rle

        columns, shapes = np.asfortranarray(mask), []
        for value in np.flatnonzero(count_values(mask)).tolist():
            runs = rle.encode((columns == value).view(np.uint8))
            shapes.append(
                {
                    "category_id": self.label_number(value) + 1,
                    "segmentation": {"size": list(mask.shape), "counts": runs["counts"].decode()},
                    "area": int(rle.area(runs)),
                    "bbox": rle.toBbox(runs).tolist(),
                    "iscrowd": 0,
                }
            )
        return shapes

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        def text() -> Iterator[str]:
            labels, ids = enumerate(self.label_colours(), 1), count(1)
            yield '{"info": {"description": "Model-labelled by nightseg"}, "licenses": [],\n"categories": '
            yield from json_list({"id": number, "name": name, "supercategory": ""} for number, name in labels)
            yield ',\n"images": '
            yield from json_list(
                {"id": number, "file_name": one.picture, "width": one.width, "height": one.height}
                for number, one in enumerate(pictures(), 1)
            )
            yield ',\n"annotations": '
            yield from json_list(
                {"id": next(ids), "image_id": number, **shape}
                for number, one in enumerate(pictures(), 1)
                for shape in one.shapes
            )
            yield "}\n"

        return [text()]
