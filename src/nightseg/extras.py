"""The parts of nightseg that a plain install leaves out."""

from importlib.util import find_spec

from nightseg.errors import NightsegError

_TRAIN = ("torch", "timm", "lightning", "numba", "tensorboard")
_SERVE = ("cachetools", "fastapi", "python_multipart", "uvicorn")
_MODULES = {"train": _TRAIN, "serve": _SERVE, "export": (*_TRAIN, "onnxscript"), "studies": _TRAIN}

# The public names that need one.
NEEDED_EXTRAS = {
    **dict.fromkeys(("CIConv2d", "adapt", "distil", "invariant", "stress", "teach", "train"), "train"),
    **dict.fromkeys(("render", "study"), "studies"),
    "export": "export",
    "serve": "serve",
}


def has_extra(extra: str) -> bool:
    """Found without importing anything. Mitsuba is left out: only some studies need it, and they check for it."""
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str, needed_by: str, otherwise: str = "") -> None:
    if not has_extra(extra):
        raise NightsegError(
            f"{needed_by} needs the '{extra}' extra. In nightseg's folder, run: pip install \".[{extra}]\"{otherwise}"
        )
