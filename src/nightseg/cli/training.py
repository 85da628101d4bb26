"""The commands that make a run folder."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import nightseg
from nightseg.cli import options as o
from nightseg.extras import require_extra

Data = Annotated[list[str], Argument(metavar="DATA...", help="Labelled day data sets. FOLDER:SPLIT names one split.")]
Weights = Annotated[
    list[float] | None, Option("--weight", metavar="N", help="How often to draw from a data set. Give one for each.")
]


def _run_options(given: dict[str, Any]) -> Any:
    require_extra("train", "Training")
    from nightseg.training.start import Options

    return {name: value for name, value in given.items() if name in Options.__annotations__}


def _announce(out: Path) -> None:
    from nightseg import ranks

    if ranks.position()[0] == 0:
        print(f"The model is in {out}, and its report is {out / 'report.html'}")


def train(
    data: Data,
    out: o.RunOut,
    val: o.Val = None,
    weights: Weights = None,
    class_map: o.ClassMap = None,
    recipe: o.Recipe = None,
    settings: o.Settings = None,
    init: Annotated[str | None, Option(metavar="M", help="A model to fine-tune.")] = None,
    target: o.Target = None,
    minutes: o.Minutes = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    resume: o.Resume = False,
    device: o.Device = None,
    devices: o.Devices = 1,
    encoders: o.Encoders = None,
) -> None:
    """Train a night model from day labels."""
    nightseg.train(data, out, init=init, target=target, **_run_options(locals()))
    _announce(out)


def adapt(
    model: Annotated[str, Argument(metavar="MODEL", help="The model to adapt, or a recipe to start from.")],
    data: Data,
    target: Annotated[Path, Option(metavar="FOLDER|VIDEO", help="Unlabelled night footage.")],
    out: o.RunOut,
    method: Annotated[str | None, Option(help="self-train (the default), adversarial or statistics.")] = None,
    val: o.Val = None,
    weights: Weights = None,
    class_map: o.ClassMap = None,
    recipe: o.Recipe = None,
    settings: o.Settings = None,
    minutes: o.Minutes = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    resume: o.Resume = False,
    device: o.Device = None,
    devices: o.Devices = 1,
    encoders: o.Encoders = None,
) -> None:
    """Adapt a model to your unlabelled night footage."""
    nightseg.adapt(model, data, target, out, method=method, **_run_options(locals()))
    _announce(out)


def distil(
    teacher: Annotated[str, Argument(metavar="TEACHER", help="The model to learn from.")],
    data: Data,
    out: o.RunOut,
    target: o.Target = None,
    val: o.Val = None,
    weights: Weights = None,
    class_map: o.ClassMap = None,
    recipe: o.Recipe = None,
    settings: o.Settings = None,
    minutes: o.Minutes = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    resume: o.Resume = False,
    device: o.Device = None,
    devices: o.Devices = 1,
    encoders: o.Encoders = None,
) -> None:
    """Teach a small, fast network from a large one."""
    nightseg.distil(teacher, data, out, target=target, **_run_options(locals()))
    _announce(out)
