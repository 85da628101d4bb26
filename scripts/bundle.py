"""Rebuild a bundled model from its recipe, and store it in 16 bits with its scores.

    python scripts/bundle.py accurate|default|fast DATA [--out RUN]
    python scripts/bundle.py open [DATA] [--out RUN] [--renders DIR]
    python scripts/bundle.py NAME --graph-only

DATA holds bdd/, kitti/, camvid/ and nuimages/. Build `accurate` first, since it teaches the others. `open` renders its
own training set, and DATA only scores it. A stopped run goes on where it was. The model's ONNX graph holds no weights,
so only a change of architecture needs a new one.
"""

import argparse
import logging
from pathlib import Path

from msgspec.structs import replace

import nightseg
from nightseg.exporting.weightless import write_weightless_graph
from nightseg.locate import BUNDLED
from nightseg.model.store import read_model, write_model
from nightseg.nn.network import Network
from nightseg.training.folder import RunFolder
from nightseg.training.settings import recipe_content

RECIPES = Path(__file__).parent.parent / "recipes"
LABELLED, FOOTAGE = ("bdd/train", "kitti/train", "camvid/train"), "bdd/night-unlabelled"
# The frames and the seed of each rendered set.
RENDERED = {"night": (320, 0), "day": (160, 1)}
# These are the mean of their last two stages' weights.
AVERAGED = ("default",)
SCORED = {
    "bdd/day": "bdd/day",
    "bdd/night": "bdd/night (model-labelled)",
    "nuimages/night": "nuimages/night (model-labelled)",
}


def train(recipe: Path, labelled: list[Path], footage: Path | None, run: RunFolder, init: Path | None = None) -> Path:
    if run.read_metrics() is None:
        target = footage if recipe_content(recipe).get("teacher") else None
        nightseg.train(labelled, run.path, recipe=recipe, init=init, target=target, resume=run.started)
    return run.model


def average_into(network: Network, other: Network) -> None:
    for own, theirs in zip(network.state_dict().values(), other.state_dict().values(), strict=True):
        if own.is_floating_point():
            own.lerp_(theirs, 0.5)


def bundle(name: str, data: Path | None, renders: Path, run: RunFolder) -> None:
    if name == "open":
        labelled = [
            nightseg.render(renders / time, count, time=time, seed=seed) for time, (count, seed) in RENDERED.items()
        ]
        footage = None
    else:
        labelled, footage = [data / one for one in LABELLED], data / FOOTAGE
    stages = [train(RECIPES / f"bundled-{name}.yaml", labelled, footage, run)]
    for recipe in sorted(RECIPES.glob(f"bundled-{name}-[2-9].yaml")):
        stages.append(train(recipe, labelled, footage, RunFolder(run.path / f"stage-{len(stages) + 1}"), stages[-1]))
    (network, card), path = read_model(stages[-1]), BUNDLED / f"{name}.safetensors"
    if name in AVERAGED:
        average_into(network, read_model(stages[-2])[0])
    write_model(path, network, card, half=True)
    write_weightless_graph(path)
    if data is None:
        return
    found = nightseg.evaluate([data / one for one in SCORED], path)
    scores = {title: round(score.miou, 1) for title, score in zip(SCORED.values(), found, strict=True)}
    write_model(path, network, replace(card, scores=scores), half=True)
    print(name, scores, f"{path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=("accurate", "default", "fast", "open"))
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--graph-only", action="store_true")
    parser.add_argument("--out", type=Path)
    parser.add_argument("--renders", type=Path, default=Path("runs", "renders"))
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("nightseg").setLevel(logging.INFO)
    if arguments.graph_only:
        write_weightless_graph(BUNDLED / f"{arguments.name}.safetensors")
    elif arguments.data is None and arguments.name != "open":
        parser.error("give DATA, or --graph-only")
    else:
        folder = RunFolder(arguments.out or Path("runs", f"bundled-{arguments.name}"))
        bundle(arguments.name, arguments.data, arguments.renders, folder)
