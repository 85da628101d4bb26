"""Segment street scenes at night with models trained only on daytime labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nightseg.errors import NightsegError

if TYPE_CHECKING:
    from nightseg.data.survey import check
    from nightseg.inference.export import export
    from nightseg.inference.folders import segment
    from nightseg.inference.invariant import invariant
    from nightseg.inference.loading import load
    from nightseg.inference.segmenter import Result, Segmenter
    from nightseg.nn.ciconv import CIConv2d
    from nightseg.report.commands import evaluate, stress
    from nightseg.studies import study
    from nightseg.training.commands import adapt, distil, train
    from nightseg.training.settings import recipes

__version__ = "0.1.0"
__all__ = [
    "CIConv2d",
    "NightsegError",
    "Result",
    "Segmenter",
    "adapt",
    "check",
    "distil",
    "evaluate",
    "export",
    "invariant",
    "load",
    "recipes",
    "segment",
    "stress",
    "study",
    "train",
]

# Imported on first use, so that `--help` and ONNX models never wait for PyTorch.
_HOMES = {
    "CIConv2d": "nn.ciconv",
    "Result": "inference.segmenter",
    "Segmenter": "inference.segmenter",
    "adapt": "training.commands",
    "check": "data.survey",
    "distil": "training.commands",
    "evaluate": "report.commands",
    "export": "inference.export",
    "invariant": "inference.invariant",
    "load": "inference.loading",
    "recipes": "training.settings",
    "segment": "inference.folders",
    "stress": "report.commands",
    "study": "studies",
    "train": "training.commands",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nightseg' has no attribute '{name}'")
    return getattr(import_module(f"nightseg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
