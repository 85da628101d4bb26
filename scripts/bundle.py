"""`python scripts/bundle.py RUN NAME DATA...` bundles a run's model in 16 bits, with its scores on DATA."""

import sys
from pathlib import Path

from msgspec.structs import replace

import nightseg
from nightseg.model.locate import BUNDLED, locate
from nightseg.model.store import read_model, write_model

run, name, *data = sys.argv[1:]
(network, card), path = read_model(locate(run)), BUNDLED / f"{name}.safetensors"
write_model(path, network, card, half=True)
scores = {
    "/".join(Path(score.data).parts[-2:]): round(score.miou, 1)
    for score in nightseg.evaluate(data, nightseg.load(path, float32=True))
}
write_model(path, network, replace(card, scores=scores), half=True)
print(name, scores, f"{path.stat().st_size / 1e6:.1f} MB")
