"""Training and scoring one classifier on 3DMNIST."""

from pathlib import Path
from typing import Any

from nightseg.data.dataset import evenly_spaced
from nightseg.data.layouts import open_dataset
from nightseg.evaluation.scoring import score
from nightseg.locate import locate
from nightseg.model.store import read_model
from nightseg.predict.load import load
from nightseg.studies.digits import TEST_SETS
from nightseg.studies.grid import Grid

_FLAT = {"head": "classifier-flat"}
TOY_NETWORKS: dict[str, dict[str, Any]] = {
    "Base": {"encoder": "toy", **_FLAT},
    "Res": {"encoder": "toy-residual", **_FLAT},
    "BN": {"encoder": "toy-norm", **_FLAT},
    "GAP": {"encoder": "toy", "head": "classifier"},
    "Extended GAP": {"encoder": "toy-wide", "head": "classifier"},
    "IN": {"encoder": "toy-norm", "norm": "instance", **_FLAT},
    "IN+BN": {"encoder": "toy-norm", "norm": "instance-early", **_FLAT},
    "IS": {"encoder": "toy-norm", "standardise": "image", **_FLAT},
}
LARGE_NETWORKS: dict[str, dict[str, Any]] = {
    f"{network} {planes}": {**model, "input": planes}
    for network, model in (
        ("ResNet-18", {"encoder": "resnet18", "head": "classifier"}),
        ("VGG16", {"encoder": "vgg16", **_FLAT}),
    )
    for planes in ("rgb", "comp", "n-lambda")
}
_NO_AUGMENTATION = {
    "zoom": [1, 1],
    "flip": False,
    "rare": 0,
    "brightness": 0,
    "contrast": 0,
    "saturation": 0,
    "hue": 0,
    "night": 0,
}


def accuracies(grid: Grid, data: Path, name: str, seed: int) -> dict[str, Any]:
    """The network's accuracy on each test set, and its count of "parameters"."""

    def compute() -> dict[str, Any]:
        model = {**(TOY_NETWORKS | LARGE_NETWORKS)[name], "pretrained": False}
        # The thesis feeds values in [0, 1]. Subtracting a mean would itself make a network sensitive to gain.
        # The invariants have no gain, and without batch norm VGG16 never gets started on their narrow range.
        model.setdefault("standardise", "fixed" if "VGG" in name and model["input"] != "rgb" else "none")
        optimiser: dict[str, Any] = {
            "rate": 1e-4 if "VGG" in name else 1e-3,
            "weight_decay": 0,
            "clip": None,
        }
        if name not in TOY_NETWORKS:  # a toy always learns at one rate
            optimiser["encoder_factor"] = 1
        if grid.scale == "paper":
            optimiser |= {"name": "rmsprop", "schedule": "plateau", "warmup": 0}
        elif name in TOY_NETWORKS:
            optimiser["rate"] = 4e-3
        steps, batch = grid.by_scale(
            (100, 25), (700, 50) if name in TOY_NETWORKS else (150, 12 if "VGG" in name else 25), (22_000, 50)
        )
        settings = {
            "model": model,
            "optimiser": optimiser,
            "augment": _NO_AUGMENTATION,
            "loss.class_balance": 0,
            "crop": None,
            "batch": batch,
        }
        run = grid.train(f"{name}-{seed}", data, settings | {"size": [96, 96]}, steps=steps, seed=seed)
        trained, results = load(run, device=grid.device), {}
        for test in TEST_SETS:
            dataset = open_dataset(f"{data}:test_{test}")
            most = 200 if name in LARGE_NETWORKS and grid.scale == "small" else len(dataset)
            results[test] = score(trained, dataset, indices=evenly_spaced(len(dataset), most)).score.accuracy
        return results | {"parameters": sum(weight.numel() for weight in read_model(locate(run))[0].parameters())}

    return grid.cell(f"{name}-{seed}", compute)
