"""Arguments that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def _use_encoders(folder: Path | None) -> None:
    if folder:
        os.environ["NIGHTSEG_ENCODERS"] = str(folder)


MODEL_HELP = "A bundled name (fast, default, accurate, open), a run folder, a model file or an ONNX file."

Data = Annotated[str, Argument(metavar="DATA", help="A labelled data set. FOLDER:SPLIT names one split.")]
Inputs = Annotated[list[Path], Argument(metavar="INPUT...", help="Files or folders.")]
Models = Annotated[list[str] | None, Option("--model", metavar="M", help=f"{MODEL_HELP} Repeat it to compare.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder for the results.")]
RunOut = Annotated[Path, Option("--out", metavar="RUN", help="The run folder to make.")]
Target = Annotated[Path | None, Option(metavar="FOLDER|VIDEO", help="Unlabelled night footage.")]
Val = Annotated[str | None, Option(metavar="DATA", help="Labelled data to report on. It never picks the weights.")]
Recipe = Annotated[str | None, Option(metavar="NAME|FILE", help="See `nightseg recipes`.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one value of the recipe.")]
Minutes = Annotated[float | None, Option(help="Fit the whole schedule into this time.")]
Steps = Annotated[int | None, Option(help="Train for this many steps.")]
Seed = Annotated[int | None, Option(help="The random seed. It is 0 unless the recipe says otherwise.")]
Resume = Annotated[bool, Option("--resume", help="Go on with the run in --out.")]
Devices = Annotated[int, Option(min=1, help="Processes to train with, one for each GPU.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda, cuda:1 or mps. By default a GPU, if there is one.")
]
Encoders = Annotated[
    Path | None, Option(metavar="DIR", callback=_use_encoders, help="Take encoder weights from here, not from the hub.")
]
ClassMap = Annotated[
    Path | None, Option("--map", metavar="FILE", help="YAML lines 'name: other name', to match classes.")
]
Classes = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="Merge the classes into cityscapes, camvid, categories, or those of a file."),
]
Size = Annotated[
    str | None,
    Option(metavar="WxH|full", help="See pictures at this size, in tiles if it is large. By default the model's own."),
]
Json = Annotated[Path | None, Option("--json", metavar="FILE", help="Also write the figures here.")]
