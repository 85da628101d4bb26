"""What each of torchrun's processes does in test_resilience."""

import os
import sys
from pathlib import Path

import torch
from helpers import TINY

import nightseg
from nightseg.training.loop import Loop

run, day, night, five, one, out = map(Path, sys.argv[1:])
original = Loop.run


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
nightseg.adapt(run, day, night / "images", out / "adapted", method="adversarial", steps=3, report=False)
nightseg.adapt(run, day, night / "images", out / "self", settings={"footage.guard": False}, steps=3, report=False)
nightseg.evaluate([five, one], nightseg.load(run, float32=True), json=out / "scores.json")
