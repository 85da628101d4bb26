"""Training, adapting, teaching and evaluating."""

import json
from functools import partial

import numpy as np
from measuring import WORK, Table, command, make_dataset, once

from nightseg.card import working_size
from nightseg.data.layouts import open_dataset
from nightseg.training.batches import Sampler
from nightseg.training.frames import FrameStore
from nightseg.training.recipe import Augment
from nightseg.training.settings import make_recipe, recipe_content
from nightseg.training.sources import Source


def commands():
    """Each as a user would type it, but for a short `train`."""
    data, few = make_dataset(WORK / "footage", 12, (360, 640)), make_dataset(WORK / "corrected", 3, (360, 640))
    lines = {
        "train, 12 frames, `--steps 100`": ["train", data, "--out", WORK / "trained", "--steps", 100],
        "adapt default, 12 frames, `--steps 100`": [
            "adapt",
            "default",
            "--target",
            data / "images",
            "--out",
            WORK / "adapted",
            "--steps",
            100,
        ],
        "teach default, 3 frames": ["teach", "default", few, "--out", WORK / "taught"],
        "evaluate default, 12 frames": ["evaluate", data],
    }
    return Table(["nightseg …", "seconds", "peak GB"], [[name, *command(*line)] for name, line in lines.items()])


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

    def rows():
        for number, (name, (line, steps)) in enumerate(lines.items()):
            run = WORK / f"run{number}"
            _, peak = command(*line, "--out", run, "--steps", steps)
            metrics, recipe = (
                json.loads((run / "metrics.json").read_text()),
                make_recipe(recipe_content(run / "recipe.yaml")),
            )
            seconds = metrics["seconds"] - metrics["setup_seconds"]
            batch = recipe.batch
            yield [
                name,
                batch,
                steps * batch / seconds,
                f"{metrics['waiting_seconds'] / seconds:.1%}",
                peak,
            ]

    return Table(
        ["recipe", "batch", "crops a second", "waiting for data", "peak GB"],
        list(rows()),
    )


def loader():
    dataset = open_dataset(make_dataset(WORK / "large", 36, (1024, 2048), ".png"))
    store = FrameStore(WORK / "cache", partial(working_size, size=(480, 640), stretch=False), dataset.load)
    sampler = Sampler([Source(store, np.ones((36, 11)))], (224, 224), Augment(rare=0), 4, (0,))
    rates = [36 / once(lambda first=first: [sampler(step) for step in range(first, first + 9)]) for first in (0, 9)]
    return Table(
        ["first epoch", "later, from disk", "gain"],
        [[*rates, f"{rates[1] / rates[0]:.0f}×"]],
    )
