"""From what a user calls a model to its file."""

from pathlib import Path

from nightseg.errors import NightsegError
from nightseg.files import PathLike

MODEL_FILE = "model.safetensors"
BUNDLED = Path(__file__).with_name("model") / "bundled"


def find(model: PathLike) -> Path | None:
    """A bundled name, a run folder or a file. `./default` is a folder of that name."""
    if model in bundled_names():
        return BUNDLED / f"{model}.safetensors"
    path = Path(model)
    return next((place for place in (path / MODEL_FILE, path) if place.is_file()), None)


def locate(model: PathLike) -> Path:
    if found := find(model):
        return found
    if Path(model).is_dir():
        raise NightsegError(f"{model} holds no {MODEL_FILE}. If a run there was stopped, finish it with --resume.")
    raise NightsegError(
        f"There is no model '{model}'. Give a run folder, a model file, or one of: {', '.join(bundled_names())}."
    )


def graph_file(model_file: Path) -> Path:
    """The ONNX graph, without weights, that a bundled model has beside its file."""
    return model_file.with_suffix(".onnx-graph")


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.safetensors"))
