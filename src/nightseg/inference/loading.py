"""Opening a model of any kind."""

from nightseg.files import PathLike
from nightseg.inference.segmenter import Segmenter
from nightseg.model.locate import locate

ModelLike = PathLike | Segmenter


def load(model: ModelLike = "default", *, device: str | None = None, float32: bool = False) -> Segmenter:
    """Open a bundled model ("default", "accurate"), a run folder, a model file or an exported ONNX file.

    It runs on a GPU if there is one, and in bfloat16 where the hardware has it, unless `float32` is set.
    """
    if isinstance(model, Segmenter):
        return model
    path = locate(model)
    if path.suffix.lower() == ".onnx":
        from nightseg.inference.onnx_runtime import OnnxSegmenter

        return OnnxSegmenter(path, str(model), device)

    from nightseg.inference.devices import choose_device
    from nightseg.inference.pytorch import TorchSegmenter
    from nightseg.model.store import read_model

    network, card = read_model(path)
    return TorchSegmenter(network.to(choose_device(device)), card, str(model), float32)
