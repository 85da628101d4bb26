"""The commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import nightseg
from nightseg.cli import options as o
from nightseg.cli import training
from nightseg.cli.render import render
from nightseg.cli.serve import serve

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(nightseg.__version__)
        raise Exit


@app.callback()
def _(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Segment street scenes at night with models trained only on daytime labels."""


@app.command()
def segment(
    inputs: Annotated[
        list[str],
        Argument(metavar="INPUT...", help="Files or folders; or one camera (0, /dev/video0) or RTSP or HTTP address."),
    ],
    model: Annotated[str, Option(metavar="M", help=o.MODEL_HELP)] = "default",
    out: o.Out = Path("out"),
    classes: o.Classes = None,
    size: o.Size = None,
    ignore: Annotated[
        Path | None, Option(metavar="MASK.png", help="White where pixels get no class, such as on a bonnet.")
    ] = None,
    smooth: Annotated[bool, Option(help="Steady a video's classes over time.")] = True,
    realtime: Annotated[
        bool, Option("--realtime", help="Run the model on a video's key frames, and follow the motion between them.")
    ] = False,
    overlays: Annotated[bool, Option(help="Write the pictures with the classes over them.")] = True,
    opacity: Annotated[float, Option(help="The strength of the overlays' colours, from 0 to 1.")] = 0.45,
    outlines: Annotated[bool, Option("--outlines", help="Draw the regions' edges.")] = False,
    side_by_side: Annotated[bool, Option("--side-by-side", help="Put the plain picture beside its overlay.")] = False,
    only: Annotated[list[str] | None, Option(metavar="CLASS,...", help="Draw only these classes.")] = None,
    legend: Annotated[bool, Option(help="Name the colours in the overlays.")] = True,
    confidence: Annotated[bool, Option("--confidence", help="Also write 16-bit confidence maps.")] = False,
    masks: Annotated[bool, Option("--masks", help="Also write a mask for each frame of a video.")] = False,
    format: Annotated[
        str,
        Option(
            metavar="NAME",
            help="indices; coco, cvat, labelme, label-studio or yolo for a labelling tool; cityscapes, dark-zurich "
            "or acdc for a benchmark.",
        ),
    ] = "indices",
    pick: Annotated[
        int | None, Option(metavar="N", help="Write only the N frames most worth labelling, as a data set.")
    ] = None,
    retry: Annotated[float, Option(metavar="SECONDS", help="How long to wait for a lost camera or stream.")] = 15,
    duration: Annotated[
        float | None, Option(metavar="SECONDS", help="Stop a camera or stream after this time, not at Ctrl-C.")
    ] = None,
    device: o.Device = None,
    float32: Annotated[bool, Option("--float32", help="Compute in float32, not in int8 or bfloat16.")] = False,
    encoders: o.Encoders = None,
) -> None:
    """Write masks, overlays and a table for pictures, folders, videos and cameras."""
    count = nightseg.segment(
        inputs,
        model,
        out,
        classes=classes,
        size=size,
        ignore=ignore,
        smooth=smooth,
        realtime=realtime,
        overlays=overlays,
        opacity=opacity,
        outlines=outlines,
        side_by_side=side_by_side,
        only=only,
        legend=legend,
        confidence=confidence,
        video_masks=masks,
        format=format,
        pick=pick,
        retry=retry,
        duration=duration,
        device=device,
        float32=float32,
    )
    print(f"Segmented {count} {'file' if count == 1 else 'files'}. The results are in {out}")


for _command in (serve, training.train, training.adapt, training.teach, training.distil):
    app.command()(_command)


@app.command()
def evaluate(
    data: Annotated[list[str], Argument(metavar="DATA...", help="Labelled data sets, such as a day and a night one.")],
    models: o.Models = None,
    predictions: Annotated[Path | None, Option(metavar="DIR", help="Score this folder of masks.")] = None,
    classes: o.Classes = None,
    size: o.Size = None,
    class_map: o.ClassMap = None,
    json: o.Json = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Also write a report.")] = None,
    device: o.Device = None,
    encoders: o.Encoders = None,
) -> None:
    """Score models class by class, day beside night."""
    from nightseg.cli.printing import print_scores, printed_despite_failure

    with printed_despite_failure(print_scores):
        scores = nightseg.evaluate(
            data,
            models or [],
            predictions=predictions,
            classes=classes,
            size=size,
            class_map=class_map,
            json=json,
            report=report,
            device=device,
        )
    print_scores(scores)


@app.command()
def stress(
    data: o.Data,
    models: o.Models = None,
    frames: Annotated[int, Option(min=1, help="How many frames to use.")] = 12,
    class_map: o.ClassMap = None,
    json: o.Json = None,
    report: Annotated[Path, Option(metavar="FILE.html", help="The page of plots.")] = Path("stress.html"),
    device: o.Device = None,
    encoders: o.Encoders = None,
) -> None:
    """Plot accuracy as the light gets worse, from day labels alone."""
    from nightseg.cli.printing import print_stress, printed_despite_failure

    with printed_despite_failure(print_stress):
        records = nightseg.stress(
            data, models or [], frames=frames, class_map=class_map, json=json, report=report, device=device
        )
    print_stress(records)
    print(f"The plots are in {report}")


@app.command()
def invariant(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="CIConv's E, W, C, N, H or W-floor; the thesis's normalised-rgb, dichromatic, comp, hue-ratio, "
            "c-lambda, n-lambda or dlinv; or rgb, lifted-rgb, grey or log-rgb.",
        ),
    ],
    inputs: o.Inputs,
    out: o.Out = Path("out"),
) -> None:
    """Write pictures of what a representation sees."""
    count = nightseg.invariant(name, inputs, out)
    print(f"Wrote {count} {'picture' if count == 1 else 'pictures'} to {out / name}")


@app.command()
def check(data: o.Data) -> None:
    """Find the faults in a data set before training on it."""
    from nightseg.cli.printing import print_surveys

    print_surveys(nightseg.check(data))


@app.command()
def study(
    name: Annotated[str, Argument(metavar="NAME", help="retrieval, robustness, dlinv, segmentation or adaptation.")],
    out: o.Out,
    data: Annotated[Path | None, Option(metavar="DIR", help="A folder that holds data sets by name.")] = None,
    scale: Annotated[str, Option(metavar="NAME", help="smoke, small, night or paper.")] = "small",
    device: o.Device = None,
    encoders: o.Encoders = None,
) -> None:
    """Repeat one of the papers' experiments."""
    print(f"The report is {nightseg.study(name, out, data=data, scale=scale, device=device)}")


@app.command()
def export(
    model: Annotated[str, Argument(metavar="MODEL", help="A bundled name, a run folder or a model file.")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    size: Annotated[
        str | None, Option(metavar="WxH", help="Take only frames of this size, in a graph that any runtime loads.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise, for speed on a CPU.")] = False,
    calibrate: Annotated[
        Path | None, Option(metavar="FOLDER|VIDEO", help="Typical frames, with which --int8 quantises convolutions.")
    ] = None,
    fp16: Annotated[bool, Option("--fp16", help="Half precision, for a GPU.")] = False,
    encoders: o.Encoders = None,
) -> None:
    """Write one ONNX file that takes pictures and gives their masks."""
    agreement = nightseg.export(model, out, size=size, int8=int8, calibrate=calibrate, fp16=fp16)
    print(f"Wrote {out}. It agrees with PyTorch on {agreement:.2%} of the pixels of a dark test frame.")


app.command()(render)


@app.command()
def recipes() -> None:
    """List the built-in recipes: the everyday ones, then the papers' systems."""
    for name, about in nightseg.recipes().items():
        print(f"{name:22} {about}")
