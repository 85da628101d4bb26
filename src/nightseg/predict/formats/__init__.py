"""The output formats, by the name that `--format` gives. A new one is one file and one entry here."""

from nightseg.predict.annotations import Annotator
from nightseg.predict.formats import masks
from nightseg.predict.formats.base import Format
from nightseg.predict.formats.coco import Coco
from nightseg.predict.formats.cvat import Cvat
from nightseg.predict.formats.label_studio import LabelStudio
from nightseg.predict.formats.labelme import LabelMe
from nightseg.predict.formats.yolo import Yolo

# Those that write a data set, beside the plain masks.
ANNOTATORS: dict[str, type[Annotator]] = {
    "coco": Coco,
    "cvat": Cvat,
    "labelme": LabelMe,
    "label-studio": LabelStudio,
    "yolo": Yolo,
}
FORMATS: dict[str, Format] = {
    "indices": masks.indices,
    "cityscapes": masks.cityscapes,
    "dark-zurich": masks.dark_zurich,
    "acdc": masks.acdc,
    **dict.fromkeys(ANNOTATORS, masks.indices),
}
