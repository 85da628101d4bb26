"""Exporting a model as one ONNX file: uint8 pictures of any size in, class indices out."""

import contextlib
import io
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from nightseg.card import METADATA_KEY, SHORTEST_SIDE, Card, encode_card, longest_side
from nightseg.data.pictures import read_picture
from nightseg.errors import NightsegError, UsageError
from nightseg.files import PathLike, atomic
from nightseg.nn.network import Network
from nightseg.predict.load import load
from nightseg.predict.onnx_runtime import MAX_ONNX_BYTES, open_session, require_export_extra
from nightseg.predict.pytorch import TorchSegmenter, coarse_logits, to_tensor
from nightseg.progress import cores
from nightseg.result_files import blank_seal, check_destination, seal_into

_OPSET = 20
# The most that the file's logits may differ from PyTorch's, as a share of their spread, in float and in int8.
_TOLERANCE = {False: 0.01, True: 0.25}
_ROOM_FOR_NODES = 20_000_000  # bytes


def export(model: PathLike, out: PathLike, *, int8: bool = False) -> float:
    """Write `out`, after checking it against PyTorch at two other sizes. Returns the share of pixels that agreed."""
    out = Path(out)
    if out.suffix.lower() != ".onnx":
        raise UsageError(f"{out} must end in .onnx.")
    require_export_extra("onnx", "onnxscript", "onnxruntime")
    check_destination(out, "export")
    source = load(os.fspath(model), device="cpu", float32=True)
    if not isinstance(source, TorchSegmenter):
        raise NightsegError(f"{model} is already exported. Give the run folder or model file that it came from.")
    _check_size(source.network, source.name)
    import onnx

    from nightseg.exporting import precision

    with _quiet():
        graph = _trace(source.network, source.card)
        graph = precision.quantise(graph) if int8 else graph
    graph = _wrap(graph, source.card)
    onnx.helper.set_model_props(graph, {METADATA_KEY: encode_card(source.card), "seal": blank_seal("export")})
    with atomic(Path(os.path.realpath(out))) as partial:
        seal_into(partial, graph.SerializeToString(), "export")
        del graph  # a large model's copy is worth freeing before the runtime makes its own
        agreement = _verify(source, open_session(partial, str(out), None, cores()), _TOLERANCE[int8])
        check_destination(out, "export")  # again, since tracing takes minutes
    return agreement


def _check_size(network: nn.Module, name: str) -> None:
    size = sum(tensor.nbytes for tensor in (*network.parameters(), *network.buffers()))
    if size > MAX_ONNX_BYTES - _ROOM_FOR_NODES:
        raise NightsegError(
            f"{name} has {size / 1e9:.1f} GB of weights, and one ONNX file holds at most 2 GB, even before --int8. "
            "Distil it into a smaller network with `nightseg distil`, and export that."
        )


class _Logits(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, rgb: Tensor) -> Tensor:
        return coarse_logits(self.network, rgb)


def _trace(network: Network, card: Card) -> Any:
    for layer in network.scale_layers():
        layer.pin_scale_()
    free = torch.export.Dim.DYNAMIC
    # An example with no even division in it, so that no shortcut for such sizes is recorded.
    example, sides = ((2, 3, *card.size), {}) if card.stretch else ((2, 3, 211, 307), {2: free, 3: free})
    program: Any = torch.onnx.export(
        _Logits(network).eval(),
        (torch.rand(example),),
        dynamic_shapes=({0: free, **sides},),
        input_names=["rgb"],
        output_names=["logits"],
        opset_version=_OPSET,
        verbose=False,
    )
    graph = program.model_proto
    # The exporter records the source paths of this machine in each node.
    for part in (graph.graph, *graph.graph.node, *graph.graph.initializer, *graph.graph.input, *graph.graph.output):
        del part.metadata_props[:]
    for node in graph.graph.node:
        settings = {attribute.name: attribute for attribute in node.attribute}
        # PyTorch's antialiasing leaves out what lies past the border, which the exporter does not say.
        if node.op_type == "Resize" and "antialias" in settings and settings["antialias"].i:
            if "exclude_outside" not in settings:
                settings["exclude_outside"] = node.attribute.add(
                    name="exclude_outside", type=settings["antialias"].type
                )
            settings["exclude_outside"].i = 1
    return graph


def _wrap(model: Any, card: Card) -> Any:
    """Add `Card.working_size` and the resizing on both sides. PyTorch cannot export sizes computed like these."""
    import onnx

    height, width = card.size
    fitted = f"""
        sides = Cast<to=11>(full)
        pixels = ReduceProd(sides)
        area = Constant<value=double {{{height * width}}}>()
        share = Div(area, pixels)
        zoom = Sqrt(share)
        exact = Mul(sides, zoom)
        half = Constant<value=double {{0.5}}>()
        raised = Add(exact, half)
        rounded = Cast<to=7>(raised)
        shortest = Constant<value_int={SHORTEST_SIDE}>()
        longest = Constant<value_int={longest_side(card.size)}>()
        working = Clip(rounded, shortest, longest)"""
    before = f"""
        full = Shape<start=1, end=3>(pictures)
        {f"working = Constant<value_ints=[{height}, {width}]>()" if card.stretch else fitted}
        planes = Transpose<perm=[0, 3, 1, 2]>(pictures)
        levels = Cast<to=1>(planes)
        leading = Shape<end=2>(levels)
        small_shape = Concat<axis=0>(leading, working)
        small = Resize<mode="linear", antialias=1, exclude_outside=1>(levels, , , small_shape)
        white = Constant<value_float=255.0>()
        rgb = Div(small, white)"""
    after = """
        outer = Shape<end=2>(logits)
        large_shape = Concat<axis=0>(outer, full)
        large = Resize<mode="linear">(logits, , , large_shape)
        mask = ArgMax<axis=1, keepdims=0>(large)
        probabilities = Softmax<axis=1>(logits)
        one = Constant<value_ints=[1]>()
        confidence = ReduceMax<keepdims=0>(probabilities, one)"""
    signature = (
        "g (uint8[N, H, W, 3] pictures) => (int64[N, H, W] mask, float[N, h, w] confidence, float[N, C, h, w] logits)"
    )
    frames = [onnx.parser.parse_graph(f"{signature} {{{body}}}") for body in (before, after)]
    public = {"", "pictures", "rgb", "logits", "mask", "confidence"}
    for node in (node for frame in frames for node in frame.node):
        for names in (node.input, node.output):
            names[:] = [name if name in public else f"nightseg/{name}" for name in names]
    graph = model.graph
    nodes = [*frames[0].node, *graph.node, *frames[1].node]
    for field, content in ((graph.node, nodes), (graph.input, frames[0].input), (graph.output, frames[0].output)):
        del field[:]
        field.extend(content)
    del graph.value_info[:]  # it describes the example's sizes
    return model


@torch.inference_mode()
def _verify(source: TorchSegmenter, session: Any, tolerance: float) -> float:
    probe, agreements = read_picture(Path(__file__).with_name("rendered-probe.jpg")), []
    for size in ((701, 397), (301, 451)):
        pixels = cv2.resize(probe, size)
        expected = source.logits(to_tensor(pixels, source.device, source.card.working_size(*pixels.shape[:2])))[
            0
        ].numpy()
        mask, _, logits = (output[0] for output in session.run(None, {"pictures": pixels[None]}))
        if logits.shape != expected.shape or not np.abs(logits - expected).mean() <= tolerance * expected.std() + 1e-6:
            raise NightsegError(
                f"The exported model does not match PyTorch at {size[0]}×{size[1]}, so it was not kept."
            )
        agreements.append((mask == source.from_logits(pixels, expected).mask).mean())
    return float(np.mean(agreements))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser narrate their work, through every channel."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
