"""Opening a model of any kind."""

from nightseg.data.class_groups import ClassesLike, read_class_groups
from nightseg.files import PathLike
from nightseg.locate import locate
from nightseg.predict.segmenter import Segmenter

ModelLike = PathLike | Segmenter


def load(
    model: ModelLike = "default",
    *,
    classes: ClassesLike | None = None,
    device: str | None = None,
    float32: bool = False,
) -> Segmenter:
    """Open a bundled model ("fast", "default", "accurate"), a run folder, a model file or an exported ONNX file.

    `classes` merges its classes, as `Segmenter.with_classes` does.
    It runs on a GPU if there is one, and in bfloat16 where the hardware has it, unless `float32` is set.
    """
    groups = None if classes is None else read_class_groups(classes)
    segmenter = model if isinstance(model, Segmenter) else _open(model, device, float32)
    return segmenter if groups is None else segmenter.with_classes(groups)


def _open(model: PathLike, device: str | None, float32: bool) -> Segmenter:
    path = locate(model)
    if path.suffix.lower() == ".onnx":
        from nightseg.predict.onnx_runtime import OnnxSegmenter

        return OnnxSegmenter(path, str(model), device)

    from nightseg.model.store import read_model
    from nightseg.predict.pytorch import TorchSegmenter
    from nightseg.runtimes.devices import choose_device

    network, card = read_model(path)
    return TorchSegmenter(network.to(choose_device(device)), card, str(model), float32)
