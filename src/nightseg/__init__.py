"""Segment street scenes at night with models trained only on daytime labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nightseg.errors import NightsegError
from nightseg.extras import has_extra, require_extra

if TYPE_CHECKING:
    from nightseg.data.check import check
    from nightseg.evaluation.evaluate import evaluate
    from nightseg.evaluation.stress import stress
    from nightseg.exporting.export import export
    from nightseg.nn.ciconv import CIConv2d
    from nightseg.predict.invariant import invariant
    from nightseg.predict.load import load
    from nightseg.predict.result import Result
    from nightseg.predict.segment import segment
    from nightseg.predict.segmenter import Segmenter
    from nightseg.serving.serve import serve
    from nightseg.streets.render import render
    from nightseg.studies.study import study
    from nightseg.training.adapt import adapt
    from nightseg.training.distil import distil
    from nightseg.training.recipes import recipes
    from nightseg.training.teach import teach
    from nightseg.training.train import train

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
    "render",
    "segment",
    "serve",
    "stress",
    "study",
    "teach",
    "train",
]

# Imported on first use, so that `--help` waits for nothing, and a plain install never meets PyTorch.
_HOMES = {
    "CIConv2d": "nn.ciconv",
    "Result": "predict.result",
    "Segmenter": "predict.segmenter",
    "adapt": "training.adapt",
    "check": "data.check",
    "distil": "training.distil",
    "evaluate": "evaluation.evaluate",
    "export": "exporting.export",
    "invariant": "predict.invariant",
    "load": "predict.load",
    "recipes": "training.recipes",
    "render": "streets.render",
    "segment": "predict.segment",
    "serve": "serving.serve",
    "stress": "evaluation.stress",
    "study": "studies.study",
    "teach": "training.teach",
    "train": "training.train",
}
_EXTRAS = dict.fromkeys(("CIConv2d", "adapt", "distil", "invariant", "stress", "teach", "train"), "train") | {
    "export": "export",
    "render": "studies",
    "serve": "serve",
    "study": "studies",
}


def _public(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nightseg' has no attribute '{name}'")
    if name in _EXTRAS and not has_extra(_EXTRAS[name]):
        # Only a call fails, so that `import *`, `help` and editors work in any install.
        return lambda *_, **__: require_extra(_EXTRAS[name], f"`{name}`")
    return getattr(import_module(f"nightseg.{_HOMES[name]}"), name)


if not TYPE_CHECKING:  # or a misspelt name would pass a type checker
    __getattr__ = _public


def __dir__() -> list[str]:
    return __all__
