"""The commands that make a run folder."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import nightseg
from nightseg import ranks
from nightseg.cli import options as o

Weights = Annotated[
    list[float] | None, Option("--weight", metavar="N", help="How often to draw from a data set. Give one for each.")
]
DayData = Annotated[
    list[str] | None, Argument(metavar="[DATA...]", help="Labelled day data sets. A bundled model needs none.")
]


def _run_flags(
    out: o.RunOut,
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
    """Its signature declares the flags that all these commands take."""


def _makes_run(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared flags to a command, which gets them as `**flags`, and say where the model is afterwards."""

    @wraps(command)
    def run(out: Path, encoders: Path | None, **arguments: Any) -> None:
        command(out=out, **arguments)  # --encoders has done its work in its callback
        if ranks.rank() == 0:
            print(f"The model is in {out}, and its report is {out / 'report.html'}")

    *own, _ = inspect.signature(command).parameters.values()
    shared = inspect.signature(_run_flags).parameters.values()
    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*own, *shared)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


@_makes_run
def train(
    data: Annotated[list[str], Argument(metavar="DATA...", help="Labelled day data sets. FOLDER:SPLIT names a split.")],
    init: Annotated[str | None, Option(metavar="M", help="A model to fine-tune.")] = None,
    target: o.Target = None,
    **flags: Any,
) -> None:
    """Train a night model from day labels."""
    nightseg.train(data, init=init, target=target, **flags)


@_makes_run
def adapt(
    model: Annotated[str, Argument(metavar="MODEL", help="The model to adapt, or a recipe to start from.")],
    target: Annotated[Path, Option(metavar="FOLDER|VIDEO", help="Unlabelled night footage.")],
    data: DayData = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="teacher (the default), self-train, adversarial or statistics.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="M", help="The model to learn from, or teacher-base to train one on DATA first.")
    ] = None,
    **flags: Any,
) -> None:
    """Adapt a model to your unlabelled night footage."""
    nightseg.adapt(model, data, target, method=method, teacher=teacher, **flags)


@_makes_run
def teach(
    model: Annotated[str, Argument(metavar="MODEL", help="The model to teach.")],
    labels: Annotated[list[str], Argument(metavar="LABELS...", help="Corrected frames: whole masks, or a few dabs.")],
    target: Annotated[
        Path | None, Option(metavar="FOLDER|VIDEO", help="More footage, on which the model should change little.")
    ] = None,
    **flags: Any,
) -> None:
    """Improve a model from a few corrected frames."""
    nightseg.teach(model, labels, target=target, **flags)


@_makes_run
def distil(
    teacher: Annotated[str, Argument(metavar="TEACHER", help="The model to learn from.")],
    data: DayData = None,
    target: o.Target = None,
    **flags: Any,
) -> None:
    """Train a small, fast network from a large one."""
    nightseg.distil(teacher, data, target=target, **flags)
