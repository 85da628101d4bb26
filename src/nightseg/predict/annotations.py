"""Pre-annotations, in the forms that labelling tools import."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import yaml

from nightseg.data.classes import IGNORE, Classes
from nightseg.data.masks import count_values
from nightseg.predict.outlines import trace

# Pixels outside every shape would be read back as background, so ignored ones get shapes with this label.
IGNORE_LABEL = "ignore"


@dataclass(frozen=True)
class Annotated:
    """A picture's path under images/, and its `shapes` in the format's own form, as plain JSON values."""

    picture: str
    width: int
    height: int
    confidence: float
    shapes: list[Any]


# Starts again from the first picture at each call.
Pictures = Callable[[], Iterator[Annotated]]


class Annotator:
    """The plain layout, whose masks are written anyway, and the base of the other formats."""

    files: tuple[str, ...] = ("classes.txt",)

    def __init__(self, classes: Classes) -> None:
        self._classes, self._ignores = classes, False

    def annotate(self, picture: str, mask: np.ndarray, confidence: float) -> Annotated:
        """Any thread may call it."""
        if (mask == IGNORE).any():
            self._ignores = True
        return Annotated(picture, mask.shape[1], mask.shape[0], round(confidence, 4), self._shapes(mask))

    def own_file(self, annotated: Annotated) -> tuple[str, str] | None:
        """The path and text of a picture's own label file, in a format that has one."""
        return None

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        """The text of each of `files`, in pieces."""
        return [self._class_list()]

    def _shapes(self, mask: np.ndarray) -> list[Any]:
        return []

    def _number(self, value: int) -> int:
        return min(value, len(self._classes))

    def _label(self, value: int) -> str:
        return IGNORE_LABEL if value == IGNORE else self._classes.names[value]

    def _colours(self) -> dict[str, str]:
        """Every label, in order."""
        colours = ["#{:02x}{:02x}{:02x}".format(*colour) for colour in self._classes.colours]
        return dict(zip(self._classes.names, colours, strict=True)) | (
            {IGNORE_LABEL: "#000000"} if self._ignores else {}
        )

    def _class_list(self) -> Iterator[str]:
        for name in self._classes.names:
            yield f"{name}\n" if re.fullmatch(r"[^\W\d]+([ -][^\W\d]+)*", name) else f'"{name}"\n'


class Coco(Annotator):
    """One run-length mask for each class in a picture, as in COCO-Stuff. It is exact, holes and all."""

    files = ("annotations.json",)

    def _shapes(self, mask: np.ndarray) -> list[Any]:
        from pycocotools import mask as rle

        columns, shapes = np.asfortranarray(mask), []
        for value in np.flatnonzero(count_values(mask)).tolist():
            runs = rle.encode((columns == value).view(np.uint8))
            shapes.append(
                {
                    "category_id": self._number(value) + 1,
                    "segmentation": {"size": list(mask.shape), "counts": runs["counts"].decode()},
                    "area": int(rle.area(runs)),
                    "bbox": rle.toBbox(runs).tolist(),
                    "iscrowd": 0,
                }
            )
        return shapes

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        def text() -> Iterator[str]:
            labels, ids = enumerate(self._colours(), 1), count(1)
            yield '{"info": {"description": "Model-labelled by nightseg"}, "licenses": [],\n"categories": '
            yield from _json_list({"id": number, "name": name, "supercategory": ""} for number, name in labels)
            yield ',\n"images": '
            yield from _json_list(
                {"id": number, "file_name": one.picture, "width": one.width, "height": one.height}
                for number, one in enumerate(pictures(), 1)
            )
            yield ',\n"annotations": '
            yield from _json_list(
                {"id": next(ids), "image_id": number, **shape}
                for number, one in enumerate(pictures(), 1)
                for shape in one.shapes
            )
            yield "}\n"

        return [text()]


class Cvat(Annotator):
    """CVAT for images 1.1, whose layers keep what lies in a hole on top. The JSON is for a task's label editor."""

    files = ("annotations.xml", "cvat-labels.json")

    def _shapes(self, mask: np.ndarray) -> list[Any]:
        return [
            (self._label(polygon.value), ";".join(f"{x:.2f},{y:.2f}" for x, y in polygon.points))
            for polygon in trace(mask, cut_holes=False)
        ]

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        def text() -> Iterator[str]:
            yield '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  <meta><task>\n'
            yield f"    <size>{sum(1 for _ in pictures())}</size>\n    <mode>annotation</mode>\n    <labels>\n"
            for name, colour in self._colours().items():
                yield f"      <label><name>{escape(name)}</name><color>{colour}</color><attributes/></label>\n"
            yield "    </labels>\n  </task></meta>\n"
            for number, one in enumerate(pictures()):
                size = f'width="{one.width}" height="{one.height}"'
                yield f'  <image id="{number}" name={quoteattr(one.picture)} {size}>\n'
                for layer, (label, points) in enumerate(one.shapes):
                    fields = f'source="auto" occluded="0" points="{points}" z_order="{layer}"'
                    yield f"    <polygon label={quoteattr(label)} {fields}/>\n"
                yield "  </image>\n"
            yield "</annotations>\n"

        labels = ({"name": name, "color": colour, "attributes": []} for name, colour in self._colours().items())
        return [text(), _json_list(labels)]


class LabelMe(Annotator):
    """A JSON file beside each picture. Later shapes cover earlier ones, which keeps what lies in a hole."""

    files = ("labels.txt",)

    def _shapes(self, mask: np.ndarray) -> list[Any]:
        last_pixel = np.subtract(mask.shape[::-1], 1)  # LabelMe's points are pixels, not their corners
        return [
            {
                "label": self._label(polygon.value),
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


class LabelStudio(Annotator):
    """Tasks with polygons as their predictions, and the labelling interface that they name."""

    files = ("tasks.json", "labeling-config.xml", "classes.txt")

    def _shapes(self, mask: np.ndarray) -> list[Any]:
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
                    "polygonlabels": [self._label(polygon.value)],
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
            *(f'    <Label value={quoteattr(name)} background="{hue}"/>\n' for name, hue in self._colours().items()),
            "  </PolygonLabels>\n</View>\n",
        ]
        return [_json_list(tasks), interface, self._class_list()]


class Yolo(Annotator):
    """Ultralytics' segmentation format: a line for each polygon, in shares of the picture's width and height."""

    files = ("data.yaml",)

    def _shapes(self, mask: np.ndarray) -> list[Any]:
        return [
            " ".join(
                [str(self._number(one.value)), *(f"{share:.6f}" for share in (one.points / mask.shape[::-1]).flat)]
            )
            for one in trace(mask, cut_holes=True)
        ]

    def own_file(self, annotated: Annotated) -> tuple[str, str]:
        path = PurePosixPath("labels", annotated.picture).with_suffix(".txt")
        return str(path), "".join(f"{line}\n" for line in annotated.shapes)

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        # Ultralytics insists on both splits.
        content = {"train": "images", "val": "images", "names": dict(enumerate(self._colours()))}
        return [[yaml.safe_dump(content, allow_unicode=True, sort_keys=False)]]


ANNOTATORS: dict[str, type[Annotator]] = {
    "coco": Coco,
    "cvat": Cvat,
    "labelme": LabelMe,
    "label-studio": LabelStudio,
    "yolo": Yolo,
}


def _json_list(items: Iterable[Any]) -> Iterator[str]:
    yield "["
    for position, item in enumerate(items):
        yield f"{',' if position else ''}\n{json.dumps(item)}"
    yield "\n]"
