"""What each of torchrun's processes does in test_resilience."""

import atexit
import os
import sys
from pathlib import Path

import torch
from helpers import NO_JUDGE, TINY

import nightseg
from nightseg.training.loop import Loop

run, day, night, five, one, out = map(Path, sys.argv[1:])
original = Loop.run


@atexit.register  # first, so it runs last
def note_threads():
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    (out / f"threads-{os.environ['RANK']}.txt").write_text("".join(names))


def run_and_keep(self, batch_at, started=None):
    original(self, batch_at)
    kept = {
        "weights": dict(self.objective.named_parameters()),
        "steps": self.progress.step,
        "batch": next(iter(batch_at(0).values())),
    }
    torch.save(kept, out / f"{self.recipe.objective}-{os.environ['RANK']}.pt")


Loop.run = run_and_keep
nightseg.train(day, out / "trained", val=one, settings=TINY | {"model.input": "W"}, minutes=0.1, report=False)
nightseg.adapt(
    run, day, night / "images", out / "adapted", method="adversarial", settings=NO_JUDGE, steps=3, report=False
)
nightseg.adapt(
    run,
    day,
    night / "images",
    out / "self",
    method="self-train",
    settings={"footage.guard": False},
    steps=3,
    report=False,
)
judged = {"footage.judge": str(run)}
nightseg.adapt(run, day, night / "images", out / "pupil", teacher=run, settings=judged, steps=3, report=False)
nightseg.teach(run, night, out / "taught", steps=3, report=False)
nightseg.evaluate([five, one], nightseg.load(run, float32=True), json=out / "scores.json")
