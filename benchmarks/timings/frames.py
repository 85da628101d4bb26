"""One frame to its mask: the bundled models beside two baselines, in each precision, and the papers' networks."""

from functools import cache, partial

import torch
from measuring import DEVICE, SIZES, Table, frame, real_data, timed
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

import nightseg
from nightseg.card import Card, Spec
from nightseg.data.classes import CAMVID
from nightseg.locate import bundled_names
from nightseg.model.build import build
from nightseg.runtimes.pytorch import TorchRuntime, to_tensor
from nightseg.training.settings import make_recipe, recipe_content

REFINENET, LRASPP = "W-RefineNet-101", "LR-ASPP MobileNetV3"
NIGHT_SETS = ("bdd/night", "nuimages/night")
SLOW = 300  # milliseconds. The time of a slower network hardly depends on the picture's size.


@cache
def loaded(name, **options):
    return nightseg.load(name, **options)


def models():
    """The bundled ones, from the fastest on."""
    return sorted(bundled_names(), key=lambda name: model_time(name, "480×360"))


@cache
def model_time(name, size, **options):
    return timed(partial(loaded(name, **options).segment, frame(0, SIZES[size])[0]), 0.7, least=2)


@cache
def baseline_time(name, size):
    """In plain PyTorch and float32, at the frame's own size. Speed does not depend on the weights."""
    if name == REFINENET:
        network = build(Spec("W", encoder="resnet101", pretrained=False, head="refinenet"), 19)
    else:
        network = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=19)
    network, pixels = network.to(DEVICE).eval(), frame(0, SIZES[size])[0]

    @torch.inference_mode()
    def to_mask():
        logits = network(to_tensor(pixels, torch.device(DEVICE)))
        return (logits if name == REFINENET else logits["out"]).argmax(1).cpu()

    return timed(to_mask, 1)


def frames():
    def row(label, precision, time, sizes):
        gain = f"{baseline_time(REFINENET, '480×360') / time('480×360'):.1f}×"
        return [label, precision, gain, *(time(size) if size in sizes else "" for size in SIZES)]

    def model_row(label, name, **options):
        time = partial(model_time, name, **options)
        sizes = ["480×360"] if options or time("480×360") > SLOW else SIZES
        return row(label, loaded(name, **options).precision, time, sizes)

    rows = [
        row(REFINENET, "float32", partial(baseline_time, REFINENET), ["480×360"]),
        row(LRASPP, "float32", partial(baseline_time, LRASPP), ["480×360", "640×360", "1920×1080"]),
        *(model_row(f"`{name}`", name) for name in models()),
        model_row("`default`, `float32=True`", "default", float32=True),
        *(model_row(f'`{name}`, `runtime="pytorch"`', name, runtime="pytorch") for name in ("fast", "default")),
    ]
    return Table(["", "precision", "gain", *SIZES], rows)


@cache
def night_scores(name, **options):
    return [score.miou for score in nightseg.evaluate(list(map(real_data, NIGHT_SETS)), loaded(name, **options))]


def precision(name="default"):
    rows = [
        [loaded(name, **options).precision, *(f"{score:.2f}" for score in night_scores(name, **options))]
        for options in ({"float32": True}, {})
    ]
    return Table([f"`{name}`", *(f"`{data}`" for data in NIGHT_SETS)], rows)


def networks():
    def untrained(recipe):
        spec = make_recipe(recipe_content(recipe), {"model.pretrained": False}).model
        card = Card(spec, CAMVID.names, CAMVID.colours, SIZES["480×360"])
        return nightseg.Segmenter(TorchRuntime(build(spec, 11).to(DEVICE), card), recipe)

    pixels, baseline = frame(0, SIZES["480×360"])[0], baseline_time(REFINENET, "480×360")
    times = {
        name: timed(partial(untrained(name).segment, pixels), 1) for name in ("w-resnet18", "fc-densenet", "deeplab")
    }
    return Table(
        ["recipe", "480×360", "gain"], [[name, time, f"{baseline / time:.1f}×"] for name, time in times.items()]
    )
