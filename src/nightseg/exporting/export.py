"""Exporting a model as one ONNX file: uint8 pictures in, class indices out."""

import logging
import math
import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from torch import nn

from nightseg.card import METADATA_KEY, encode_card
from nightseg.data.footage import read_footage
from nightseg.data.pictures import read_picture, resize_frame, to_bytes
from nightseg.errors import NightsegError, UsageError
from nightseg.exporting import precision, resizing, tracing
from nightseg.files import PathLike, atomic
from nightseg.locate import locate
from nightseg.nn.encoders import ViTEncoder
from nightseg.parallel import cores
from nightseg.predict.logits import enlarged_argmax
from nightseg.predict.sizing import SizeLike, parse_size
from nightseg.result_files import blank_seal, check_destination, seal_into
from nightseg.runtimes.onnx_graphs import FIXED_SIZE_KEY, MAX_ONNX_BYTES
from nightseg.runtimes.onnx_runtime import open_session
from nightseg.runtimes.pytorch import TorchRuntime

log = logging.getLogger(__name__)

# The most that the file's logits may differ from PyTorch's, as a share of their standard deviation.
_TOLERANCE = {"float32": 0.01, "fp16": 0.05, "int8": 0.25}
_WARN_BELOW_AGREEMENT = 0.95
_ROOM_FOR_NODES = 20_000_000  # bytes
_CALIBRATION_FRAMES = 16


def export(
    model: PathLike,
    out: PathLike,
    *,
    size: SizeLike | None = None,
    int8: bool = False,
    calibrate: PathLike | None = None,
    fp16: bool = False,
) -> float:
    """Write `out`, after checking it against PyTorch on a dark frame. Returns the share of pixels that agreed.

    With `size`, as `(width, height)`, it is a static graph for frames of that size; without, it takes any.
    `calibrate` is a folder or video of typical frames, with which `int8` quantises the convolutions too.
    """
    out, frame = Path(out), _frame_size(size)
    if out.suffix.lower() != ".onnx":
        raise UsageError(f"{out} must end in .onnx.")
    if int8 and fp16:
        raise UsageError("Give --int8 or --fp16, not both.")
    if calibrate is not None and not int8:
        raise UsageError("--calibrate is for --int8. Add that, or leave it out.")
    check_destination(out, "export")
    source = _open_source(os.fspath(model))
    inner = source.card.working_size(*frame) if frame else None
    samples = [] if calibrate is None else _calibration_planes(source, Path(calibrate), inner)
    if int8 and not samples and not any(isinstance(layer, ViTEncoder) for layer in source.network.modules()):
        log.warning("Without --calibrate, --int8 makes a convolutional model smaller, but no faster.")

    with tracing.quiet():
        first, graph = _trace(source, inner)
        if int8 or fp16:  # never the first stage, since invariants need float32
            graph = precision.to_int8(graph, samples) if int8 else precision.to_fp16(graph)
    tracing.prepend(graph, first.graph, "represent/")
    _add_resizing(graph, source, frame, inner)
    with atomic(Path(os.path.realpath(out))) as partial:
        seal_into(partial, graph.SerializeToString(), "export")
        del graph  # a large model's copy is worth freeing before the runtime makes its own
        tolerance = _TOLERANCE["int8" if int8 else "fp16" if fp16 else "float32"]
        agreement = _verify(source, open_session(partial, str(out), None, cores()), frame, tolerance)
        check_destination(out, "export")  # again, since tracing takes minutes
    if agreement < _WARN_BELOW_AGREEMENT:
        log.warning("The file's masks differ noticeably from the model's. Score it with `nightseg evaluate`.")
    return agreement


def _frame_size(size: SizeLike | None) -> tuple[int, int] | None:
    """Height, then width."""
    if size is None:
        return None
    width, height = map(int, parse_size(size, allow_full=False))
    return height, width


def _open_source(model: str) -> TorchRuntime:
    path = locate(model)
    if path.suffix.lower() == ".onnx":
        raise NightsegError(f"{model} is already exported. Give the run folder or model file that it came from.")
    source = TorchRuntime.open(path, "cpu", float32=True)
    _check_weight_size(source.network, model)
    return source


def _check_weight_size(network: nn.Module, name: str) -> None:
    size = sum(tensor.nbytes for tensor in (*network.parameters(), *network.buffers()))
    if size > MAX_ONNX_BYTES - _ROOM_FOR_NODES:
        raise NightsegError(
            f"{name} has {size / 1e9:.1f} GB of weights, and one ONNX file holds at most 2 GB, even before --int8. "
            "Distil it into a smaller network with `nightseg distil`, and export that."
        )


def _calibration_planes(source: TorchRuntime, footage: Path, inner: tuple[int, int] | None) -> list[np.ndarray]:
    if not footage.exists():
        raise NightsegError(f"{footage} does not exist. Give --calibrate a folder or video of typical frames.")
    samples = []
    for pixels in read_footage(footage, _CALIBRATION_FRAMES):
        small = resize_frame(to_bytes(pixels), inner or source.card.working_size(*pixels.shape[:2]))
        samples.append(source.represent(small[None]).numpy())
    if not samples:
        raise NightsegError(f"There are no pictures or videos in {footage}. Give --calibrate some typical frames.")
    return samples


def _trace(source: TorchRuntime, inner: tuple[int, int] | None) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    for layer in source.network.scale_layers():
        layer.pin_scale_()
    card = source.card
    program = tracing.trace(source.stages, inner or (card.size if card.stretch else None), batched=inner is None)
    first, second = tracing.split(tracing.optimised(program, fold_large_constants=inner is not None))
    if inner:
        tracing.separate_gates(second.graph)
    return first, second


def _add_resizing(
    graph: onnx.ModelProto, source: TorchRuntime, frame: tuple[int, int] | None, inner: tuple[int, int] | None
) -> None:
    card = source.card
    if frame and inner:
        logits = source.logits(np.zeros((1, *inner, 3), np.uint8))[0]
        before, after = resizing.for_one_size(frame, inner, logits.shape)
    else:
        before, after = resizing.for_any_size(card)
    tracing.prepend(graph, before, "shrink/")
    tracing.append(graph, after, "enlarge/")
    notes = {METADATA_KEY: encode_card(card), "seal": blank_seal("export")}
    if fixed := inner or (card.size if card.stretch else None):
        notes[FIXED_SIZE_KEY] = f"{fixed[1]}x{fixed[0]}"
    onnx.helper.set_model_props(graph, notes)


def _verify(source: TorchRuntime, session: Any, frame: tuple[int, int] | None, tolerance: float) -> float:
    """A file for any size is tried in two shapes that it was not traced in."""
    probe, agreements = read_picture(Path(__file__).with_name("rendered-probe.jpg")), []
    side = math.sqrt(math.prod(source.card.size))
    for height, width in [frame] if frame else [(int(side * a), int(side * b)) for a, b in ((1.1, 1.9), (1.7, 1.2))]:
        pixels = cv2.resize(probe, (width, height))
        (expected,) = source.logits(resizing.as_graphs_resize(pixels, source.card.working_size(height, width))[None])
        mask, _, logits = (output[0] for output in session.run(None, {"pictures": pixels[None]}))
        if logits.shape != expected.shape or not np.abs(logits - expected).mean() <= tolerance * expected.std() + 1e-6:
            raise NightsegError(f"The exported model does not match PyTorch at {width}×{height}, so it was not kept.")
        agreements.append((mask == enlarged_argmax(expected, (height, width))).mean())
    return float(np.mean(agreements))
