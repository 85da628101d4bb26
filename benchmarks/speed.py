"""Time every feature through the command line, Python and ONNX, each beside its baseline or its floor.

    python benchmarks/speed.py [SECTION...]

It prints Markdown. Run nothing else meanwhile. With a GPU it runs `ciconv` and `gpu`; hide the GPU to time the CPU.
"""

import contextlib
import io
import json
import math
import sys
import tempfile
import traceback
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from dense import dense_ciconv
from measuring import DEVICE, command, frame, make_dataset, make_video, once, table, timed
from torch.utils.flop_counter import FlopCounterMode

import nightseg
from nightseg.card import Card, Spec, working_size
from nightseg.data.classes import CAMVID, CITYSCAPES_IDS
from nightseg.data.layouts import open_dataset
from nightseg.data.pictures import write_picture
from nightseg.locate import BUNDLED
from nightseg.model.build import build
from nightseg.nn.representations import REPRESENTATIONS, representation
from nightseg.runtimes.pytorch import TorchRuntime, to_tensor
from nightseg.training.batches import Sampler
from nightseg.training.frames import FrameStore
from nightseg.training.recipe import Augment
from nightseg.training.settings import make_recipe, recipe_content
from nightseg.training.sources import Source

SIZES = {"480×360": (360, 480), "1920×1080": (1080, 1920), "1237×701": (701, 1237)}
_scratch = tempfile.TemporaryDirectory()
WORK = Path(_scratch.name)


def ciconv():
    def rows():
        cases = [((3, 3, 384, 768), name, sigma) for sigma in (0.5, 1) for name in "EWCNH"]
        # On a CPU the dense form takes a quarter of a minute a call at σ = 4, so the picture is smaller.
        wide = (3, 3, 384, 768) if DEVICE == "cuda" else (1, 3, 128, 192)
        cases += [(wide, name, sigma) for sigma in (2, 4) for name in "EWCNH"]
        for shape, name, sigma in cases + [(shape, "W", 1) for shape in ((2, 3, 333, 517), (1, 3, 1080, 1920))]:
            rgb, layer = torch.rand(shape, device=DEVICE), nightseg.CIConv2d(name, scale=math.log2(sigma)).to(DEVICE)
            gradient, row = torch.randn_like(rgb[:, :1]), ["×".join(map(str, shape)), name, sigma]
            forms = partial(dense_ciconv, rgb, name, layer.scale), partial(layer, rgb)
            with torch.no_grad():
                forward = [timed(form, 0.2) for form in forms]
            both = [timed(lambda form=form, gradient=gradient: form().backward(gradient), 0.2) for form in forms]
            yield row + [cell for dense, fused in (forward, both) for cell in (dense, fused, f"{dense / fused:.0f}×")]

    table(
        "CIConv (ms)",
        ["input", "invariant", "σ", "dense", "fused", "gain", "dense + backward", "fused + backward", "gain"],
        rows(),
    )


@torch.no_grad()
def invariants():
    pictures = [to_tensor(frame(0, size)[0], torch.device(DEVICE)) for size in SIZES.values()]
    rows = [["floor: copy the picture", *(timed(rgb.clone, 0.1) for rgb in pictures)]]
    for name in [name for name in REPRESENTATIONS if name not in ("rgb", "W-mean-subtracted")]:
        rows.append([name, *(timed(partial(representation(name).to(DEVICE).planes, rgb), 0.1) for rgb in pictures)])
    table("Representations (ms)", ["", *SIZES], rows)


def untrained(recipe, **settings):
    """Speed does not depend on the weights."""
    spec = make_recipe(recipe_content(recipe), {"model.pretrained": False} | settings).model
    card = Card(spec, CAMVID.names, CAMVID.colours, (360, 480))
    return nightseg.Segmenter(TorchRuntime(build(spec, 11).to(DEVICE), card), recipe)


@cache
def exported(model, int8=False):
    path = WORK / f"{Path(model).name}{'-int8' if int8 else ''}.onnx"
    frames = make_dataset(WORK / "calibration", 6, (360, 480)) / "images" if int8 and model == "fast" else None
    nightseg.export(model, path, int8=int8, calibrate=frames)
    return path


@torch.no_grad()
def frames():
    sizes = {"480×360": (360, 480), "640×360": (360, 640), "1920×1080": (1080, 1920)}
    pictures = [frame(0, size)[0] for size in sizes.values()]
    reference = build(Spec("W", encoder="resnet101", pretrained=False, head="refinenet"), 19).to(DEVICE).eval()
    baseline = timed(partial(reference, to_tensor(pictures[0], torch.device(DEVICE))))
    square = torch.rand(2048, 2048)
    flops_per_ms = 2 * 2048**3 / timed(lambda: square @ square)

    def floor(model):
        if not isinstance(model.runtime, TorchRuntime):
            return ""
        with (
            FlopCounterMode(display=False) as counter,
            torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        ):
            model.network.logits(torch.rand(1, 3, *model.card.working_size(360, 480), device=DEVICE))
        return counter.get_total_flops() / flops_per_ms

    def rows():
        yield ["W-RefineNet-101, plain float32", baseline, "1×", "", "", ""]
        models = {
            f"{name}, {runtime}": partial(nightseg.load, name, runtime=runtime)
            for name in ("fast", "default", "accurate")
            for runtime in ("onnx", "pytorch")
        }
        models["default of 0.1.0, pytorch"] = partial(nightseg.load, BUNDLED / "format-1/default.safetensors")
        for name in ("fast", "default"):
            models[f"{name}, exported as int8"] = lambda name=name: nightseg.load(exported(name, True))
        models |= {name: partial(untrained, name) for name in ("w-resnet18", "fc-densenet", "deeplab")}
        for name, make in models.items():
            model = make()
            first = timed(partial(model.segment, pictures[0]), 1, least=2)
            # A slow network's time hardly depends on the picture's size.
            others = [timed(partial(model.segment, pixels), 1) if first < 500 else "" for pixels in pictures[1:]]
            yield [name, first, f"{baseline / first:.1f}×", floor(model), *others]

    title = f"One frame through model.segment (ms); the floor is at {flops_per_ms / 1e6:.0f} GFLOP/s"
    table(title, ["", "480×360", "gain", "floor", *list(sizes)[1:]], rows())


def streams():
    count = 16

    def rows():
        models = {"default": "default", "fast": "fast"} | {"default, ONNX int8": exported("default", True)}
        for label, size in list(SIZES.items())[:2]:
            folder, video = (
                make_dataset(WORK / label, count, size) / "images",
                make_video(WORK / f"{label}.mp4", count, size),
            )
            for name, path in models.items():
                model = nightseg.load(path)
                bare = 1000 / timed(partial(model.segment, frame(0, size)[0]), 1)
                rates = [
                    count / once(partial(nightseg.segment, source, model, tempfile.mkdtemp(dir=WORK)))
                    for source in (folder, video)
                ]
                yield [name, label, bare, *(f"{rate:.1f} ({rate / bare:.0%})" for rate in rates)]

    table("Folders and video (frames a second)", ["", "size", "bare model", "JPEG folder", "video"], rows())


def cold():
    picture = make_dataset(WORK / "cold", 1, (360, 480)) / "images"
    lines = {
        "--help": ["--help"],
        "check": ["check", picture.parent],
        "invariant W": ["invariant", "W", picture, "--out", tempfile.mkdtemp(dir=WORK)],
    }
    for name, model in {
        "default": "default",
        "fast": "fast",
        "ONNX int8": exported("default", True),
    }.items():
        lines[f"segment one picture, {name}"] = [
            "segment",
            picture,
            "--model",
            model,
            "--out",
            tempfile.mkdtemp(dir=WORK),
        ]
    table(
        "A fresh process, best of two",
        ["nightseg …", "seconds", "peak GB"],
        ([name, *min(command(*line) for _ in range(2))] for name, line in lines.items()),
    )


def training():
    data = make_dataset(WORK / "training", 3, (360, 480))
    target, resnet = (
        ["--target", data / "images"],
        ["--set", "model.encoder=resnet50.a1_in1k", "--set", "crop=[224,224]", "--set", "batch=2"],
    )
    lines = {name: (["train", data, "--recipe", name], 12) for name in ("default", "w-resnet18", "student")}
    lines |= {name: (["train", data, "--recipe", name], 3) for name in ("fc-densenet",)}
    lines |= {
        f"{name} (ResNet-50)": (["train", data, "--recipe", name, *resnet], 3) for name in ("w-refinenet", "deeplab")
    }
    lines["adaptsegnet (ResNet-50)"] = ["train", data, "--recipe", "adaptsegnet", *resnet, *target], 3
    lines["adapt default"] = ["adapt", "default", data, *target, "--set", "footage.guard=false"], 12

    def rows():
        for number, (name, (line, steps)) in enumerate(lines.items()):
            run = WORK / f"run{number}"
            _, peak = command(*line, "--out", run, "--steps", steps)
            metrics, recipe = (
                json.loads((run / "metrics.json").read_text()),
                make_recipe(recipe_content(run / "recipe.yaml")),
            )
            seconds = metrics["seconds"] - metrics["setup_seconds"]
            batch = 1 if recipe.objective == "self-train" else recipe.batch
            yield [
                name,
                batch,
                steps * batch / seconds,
                f"{metrics['waiting_seconds'] / seconds:.1%}",
                peak,
            ]

    table(
        "Training, warm-up included",
        ["recipe", "batch", "crops a second", "waiting for data", "peak GB"],
        rows(),
    )


def loader():
    dataset = open_dataset(make_dataset(WORK / "large", 36, (1024, 2048), ".png"))
    store = FrameStore(WORK / "cache", partial(working_size, size=(480, 640), stretch=False), dataset.load)
    sampler = Sampler([Source(store, np.ones((36, 11)))], (224, 224), Augment(rare=0), 4, (0,))
    rates = [36 / once(lambda first=first: [sampler(step) for step in range(first, first + 9)]) for first in (0, 9)]
    table(
        "The loader on 2048×1024 PNGs, one thread (frames a second)",
        ["first epoch", "later, from disk", "gain"],
        [[*rates, f"{rates[1] / rates[0]:.0f}×"]],
    )


def scoring():
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

    ids, root = np.array(CITYSCAPES_IDS, np.uint8), WORK / "cityscapes"
    pictures, truths, predictions = root / "leftImg8bit/val/a", root / "gtFine/val/a", root / "predicted"
    for folder in (pictures, truths, predictions):
        folder.mkdir(parents=True)
    for index in range(40):
        mask, stem = ids[frame(index, (1024, 2048))[1]], f"a_000000_{index:06}"
        (pictures / f"{stem}_leftImg8bit.png").touch()
        write_picture(truths / f"{stem}_gtFine_labelIds.png", mask)
        write_picture(predictions / f"{stem}.png", np.roll(mask, 5, 1))
    official.args.evalInstLevelScore, official.args.quiet, official.args.JSONOutput = False, True, False
    np.in1d = np.isin  # cityscapesScripts still calls it
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = once(
            lambda: official.evaluateImgLists(
                *(sorted(map(str, folder.iterdir())) for folder in (predictions, truths)), official.args
            )
        )
    nightseg.evaluate(root, predictions=predictions)
    ours, whole = (
        once(lambda: nightseg.evaluate(root, predictions=predictions)),
        command("evaluate", root, "--predictions", predictions)[0],
    )
    rows = [
        [name, seconds, f"{theirs / seconds:.1f}×"]
        for name, seconds in (("cityscapesScripts", theirs), ("Python", ours), ("command", whole))
    ]
    table("Scoring 40 masks of 2048×1024", ["", "seconds", "gain"], rows)


def scaling():
    """With a toy network, so that the reading and writing around it is what is measured."""
    toy = ["--set", "model.encoder=toy-norm", "--set", "size=[120,160]", "--steps", 5]
    command("train", make_dataset(WORK / "toy-data", 6, (120, 160)), "--out", WORK / "toy", *toy)
    segment = ["segment", "--model", WORK / "toy", "--out", WORK / "toy-out"]
    jobs = {
        "train, 2048×1024 frames": (
            3000,
            lambda n: [
                "train",
                make_dataset(WORK / f"t{n}", n, (1024, 2048)),
                "--out",
                WORK / f"r{n}",
                *toy[:2],
                *toy[4:],
            ],
        ),
        "segment, 320×240 video": (3000, lambda n: [*segment, make_video(WORK / f"v{n}.mp4", n, (240, 320))]),
        "segment, 320×240 pictures": (
            5000,
            lambda n: [*segment, make_dataset(WORK / f"p{n}", n, (240, 320)) / "images"],
        ),
    }
    rows = ([name, count, *command(*line(count // 10)), *command(*line(count))] for name, (count, line) in jobs.items())
    table("Ten times the input", ["", "frames", "a tenth: seconds", "GB", "all: seconds", "GB"], rows)


def gpu():
    model, pixels = nightseg.load(), frame(0, (1080, 1920))[0]
    folder, video = (
        make_dataset(WORK / "hd", 160, (1080, 1920)) / "images",
        make_video(WORK / "hd.mp4", 160, (1080, 1920)),
    )
    rows = [
        ["1080p, model.segment", 1000 / timed(partial(model.segment, pixels))],
        ["1080p, batches of 8", 8000 / timed(partial(model.predict, [pixels] * 8))],
        [
            "1080p JPEG folder to masks and overlays",
            160 / once(partial(nightseg.segment, folder, model, tempfile.mkdtemp(dir=WORK))),
        ],
        [
            "1080p video to overlay video",
            160 / once(partial(nightseg.segment, video, model, tempfile.mkdtemp(dir=WORK))),
        ],
    ]
    data = make_dataset(WORK / "training", 12, (360, 480))
    for batch, steps in ((4, 10), (4, 100), (32, 10), (32, 100)):  # the short runs warm up
        run = WORK / f"run-{batch}-{steps}"
        nightseg.train(data, run, settings={"batch": batch}, steps=steps, report=False)
        metrics = json.loads((run / "metrics.json").read_text())
        seconds = metrics["seconds"] - metrics["setup_seconds"]
        label = f"training, batch {batch} ({metrics['waiting_seconds'] / seconds:.0%} waiting for data)"
        rows += [[label, batch * steps / seconds]] if steps > 10 else []
    table("The default model (frames or crops a second)", ["", "rate"], rows)


if __name__ == "__main__":
    usual = (
        (ciconv, gpu)
        if DEVICE == "cuda"
        else (ciconv, invariants, frames, streams, cold, training, loader, scoring, scaling)
    )
    print(
        f"PyTorch {torch.__version__} on",
        torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} CPU threads",
    )
    for name in sys.argv[1:] or [section.__name__ for section in usual]:
        try:
            globals()[name]()
        except Exception:  # the later sections still count
            traceback.print_exc(limit=-3)
