"""Opening a model of any kind."""

from nightseg.data.class_groups import ClassesLike, read_class_groups
from nightseg.data.pictures import Picture
from nightseg.files import PathLike
from nightseg.locate import locate
from nightseg.predict.segmenter import Segmenter
from nightseg.predict.sizing import SizeLike, parse_size
from nightseg.runtimes.choice import RuntimeName, open_runtime

ModelLike = PathLike | Segmenter


def load(
    model: ModelLike = "default",
    *,
    classes: ClassesLike | None = None,
    size: SizeLike | None = None,
    ignore: Picture | None = None,
    device: str | None = None,
    float32: bool = False,
    runtime: RuntimeName | None = None,
) -> Segmenter:
    """Open a bundled model ("fast", "default", "accurate", "open"), a run folder, a model file or an ONNX file.

    `classes`, `size` and `ignore` are as in a `Segmenter`'s `with_classes`, `with_size` and `with_ignored`.
    It runs on a GPU if the install can use one. A bundled model runs in either `runtime`: by default in ONNX Runtime,
    unless PyTorch is installed and faster here. Unless `float32`, ONNX Runtime computes "default" in int8 on a CPU,
    and PyTorch uses bfloat16 where the hardware has it.
    """
    groups = None if classes is None else read_class_groups(classes)
    size = None if size is None else parse_size(size)
    if not isinstance(model, Segmenter):
        model = Segmenter(open_runtime(locate(model), str(model), runtime, device, float32), str(model))
    return (model if groups is None else model.with_classes(groups)).with_size(size).with_ignored(ignore)
