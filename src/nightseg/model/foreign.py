"""The RefineNet checkpoints that the CIConv authors published."""

import logging
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nightseg.card import Card, Spec
from nightseg.data.classes import CITYSCAPES
from nightseg.errors import NightsegError
from nightseg.model.build import build
from nightseg.nn.network import Network

log = logging.getLogger(__name__)

_DECODER_NAMES = {
    r"p_ims1d2_outl(\d)_dimred": "enter",
    r"adapt_stage(\d)_b2_joint_varout_dimred": "join",
    r"adapt_stage(\d)_b\.0\.(\d)_conv": "adapt.{}.first",
    r"adapt_stage(\d)_b\.0\.(\d)_conv_relu_varout_dimred": "adapt.{}.second",
    r"mflow_conv_g(\d)_pool\.0\.(\d)_outvar_dimred": "pool.links.{}",
    r"mflow_conv_g(\d)_b\.0\.(\d)_conv": "settle.{}.first",
    r"mflow_conv_g(\d)_b\.0\.(\d)_conv_relu_varout_dimred": "settle.{}.second",
    r"mflow_conv_g(\d)_b3_joint_varout_dimred": "leave",
}
# By the number of blocks in the third stage, and whether they are bottlenecks.
_RESNETS = {
    (2, False): "resnet18",
    (6, False): "resnet34",
    (6, True): "resnet50",
    (23, True): "resnet101",
    (36, True): "resnet152",
}


def is_pytorch_file(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(9)
    return start[8:] != b"{" and start.startswith((b"PK", b"\x80"))  # safetensors has JSON after an 8-byte length


def read_reference(path: Path) -> tuple[Network, Card]:
    state = _load_weights_only(path)
    if "clf_conv.weight" not in state or "resnet.conv1.weight" not in state:
        raise NightsegError(f"{path} is a PyTorch file, but not a RefineNet checkpoint from the CIConv authors' code.")
    blocks = len({key.split(".")[2] for key in state if key.startswith("resnet.layer3.")})
    spec = Spec(
        input=_invariant(path) if "resnet.ciconv.scale" in state else "rgb",
        padding="zeros",
        encoder=_RESNETS.get((blocks, "resnet.layer1.0.conv3.weight" in state), "resnet101"),
        pretrained=False,
        head="refinenet",
    )
    network = build(spec, len(CITYSCAPES))
    # The twentieth output is "void", which was never a target and is no legal prediction.
    kept = {key: value[: len(CITYSCAPES)] if key.startswith("clf_conv.") else value for key, value in state.items()}
    try:
        network.load_state_dict(
            {_rename(key): value for key, value in kept.items() if not key.startswith("resnet.fc.")}
        )
    except RuntimeError as error:
        raise NightsegError(f"{path} does not fit RefineNet: {' '.join(str(error).split())[:300]}") from None
    for layer in network.scale_layers():
        layer.clamp_scale_()
    terms = "Imported from the CIConv authors' format. Their weights are for non-commercial use."
    card = Card(spec, CITYSCAPES.names, CITYSCAPES.colours, (512, 1024), True, network.needs_colour, terms=terms)
    return network.eval(), card


def _load_weights_only(path: Path) -> dict[str, Tensor]:
    # Resume files hold their scores as NumPy numbers, pickled under NumPy 1's or NumPy 2's names.
    scalar, array = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
    numbers: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype, np.ndarray]
    numbers += [array, (array, "numpy.core.multiarray._reconstruct"), *(type(np.dtype(code)) for code in "efdilq")]
    try:
        with torch.serialization.safe_globals(numbers):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise NightsegError(
            f"{path} is a pickle with Python objects in it, which could run code, so it was not opened. "
            "Save its state dict alone."
        ) from None
    except (RuntimeError, EOFError, OSError):
        raise NightsegError(f"{path} is cut short, or is not a model file. Copy it again.") from None
    state = content.get("model_state_dict", content) if isinstance(content, dict) else {}
    return {str(key).removeprefix("module."): value for key, value in state.items()}


def _invariant(path: Path) -> str:
    """The file does not say which invariant it needs; the published names do, as in cityscapes_w.pth.tar."""
    letters = {word for word in re.split(r"[^A-Z0-9]+", path.name.upper()) if word in ("E", "W", "C", "N", "H")}
    if len(letters) > 1:
        raise NightsegError(f"The name of {path} mentions several invariants. Keep one, as in cityscapes_w.pth.tar.")
    if not letters:
        log.warning(
            "%s does not say its invariant. Using W, the published one; for another, add it as in x_c.pth.", path
        )
    return letters.pop() if letters else "W"


def _rename(key: str) -> str:
    module, _, leaf = key.rpartition(".")
    if key == "resnet.ciconv.scale":
        return "encoder.representation.parts.0.ciconv.scale"
    if key.startswith("resnet."):
        return "encoder.encoder.body." + key.removeprefix("resnet.")
    if module == "clf_conv":
        return f"head.classify.{leaf}"
    for pattern, name in _DECODER_NAMES.items():
        if match := re.fullmatch(pattern, module):
            stage, *unit = (int(number) - 1 for number in match.groups())
            return f"head.stages.{stage}.{name.format(*unit)}.{leaf}"
    return key
