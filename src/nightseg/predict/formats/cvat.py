"""Pre-annotations for CVAT."""

from collections.abc import Iterable, Iterator
from typing import Any
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from nightseg.predict.annotations import Annotator, Pictures, json_list
from nightseg.predict.outlines import trace


class Cvat(Annotator):
    """CVAT for images 1.1, whose layers keep what lies in a hole on top. The JSON is for a task's label editor."""

    files = ("annotations.xml", "cvat-labels.json")

    def shapes(self, mask: np.ndarray) -> list[Any]:
        return [
            (self.label_name(polygon.value), ";".join(f"{x:.2f},{y:.2f}" for x, y in polygon.points))
            for polygon in trace(mask, cut_holes=False)
        ]

    def contents(self, pictures: Pictures) -> list[Iterable[str]]:
        def text() -> Iterator[str]:
            yield '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  <meta><task>\n'
            yield f"    <size>{sum(1 for _ in pictures())}</size>\n    <mode>annotation</mode>\n    <labels>\n"
            for name, colour in self.label_colours().items():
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

        labels = ({"name": name, "color": colour, "attributes": []} for name, colour in self.label_colours().items())
        return [text(), json_list(labels)]
