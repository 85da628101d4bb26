"""Feed damaged class lists, recipes, COCO files and LabelMe files to their readers, under a memory and time cap.

Every input must give a result or a NightsegError. Any other outcome is printed with its seed, and the status is 1.

    python scripts/fuzz_readers.py --seconds 60
"""

import argparse
import base64
import io
import json
import random
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from nightseg.data.class_lines import read_class_lines
from nightseg.data.classes import classes_of
from nightseg.data.layouts import open_dataset
from nightseg.errors import NightsegError
from nightseg.training.settings import make_recipe, recipe_content

CLASS_LISTS = (
    "sky\nroad\ncar\n",
    "name\n0: sky\n1: road  # note\n255 ignore\n",
    "sky #4682b4\nroad 128 64 128\nignore (0, 0, 0)\n",
    'id,name,r,g,b\n0,"sky, clear",70,130,180\n1,road,128,64,128\n',
    '["sky", "road", "car"]',
)
RECIPES = (
    "batch: 2\nsteps: 10\nsize: [96, 128]\noptimiser:\n  rate: 1e-4\n  name: sgd\n",
    "model: &m {encoder: resnet18, input: W}\naugment: {zoom: [0.7, 1.3], flip: false}\nloss: {<<: {dice: 0}}\n",
    "optimiser.rate: 0.001\nminutes: 2.5\nseed: 3\n",
)
FRAGMENTS = (
    *" \t\n\r,;:=|#\"'[]{}()-.&*!?%@\\\0\ufeff\u2028²٣", "<<: ", "*m", "&m ", "!!int ", "!!binary ",
    "!!set ", "? ", "- ", "null", "~", ".nan", ".inf", "-1", "0", "255", "1e999", "9" * 30, "2026-13-45", "1:30", "0x",
    "\\ud800", "ignore", "name", "#ff0000",
)  # fmt: skip
VALUES = (
    None, True, -1, 0, 1, 2, 0.5, 40, 2**31, 2**70, 1e9, -1e300, "", "nan", "inf", "7", "x", "\0", "a" * 5000, "../..",
    "polygon", "circle", "mask", "rectangle", "line", "point", "ignore", "Road", "oooooooo", "0P", [], {}, [[]], [0, 0],
    [[1, 2, 3, 4]], [[1, 2]], [191, 1],
)  # fmt: skip


def png(width: int, height: int) -> bytes:
    file = io.BytesIO()
    Image.new("L", (width, height), 9).save(file, "PNG")
    return file.getvalue()


PICTURE = png(16, 12)
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "height": 12, "width": 16}],
    "categories": [{"id": 1, "name": "road", "supercategory": "none"}, {"id": 2, "name": "car"}],
    "annotations": [
        {"image_id": 1, "category_id": 1, "segmentation": [[0, 6, 16, 6, 16, 12, 0, 12]]},
        {"image_id": 1, "category_id": 2, "segmentation": {"size": [12, 16], "counts": [96, 48, 48]}},
        {"image_id": 1, "category_id": 2, "segmentation": {"size": [12, 16], "counts": "`4`1"}},
    ],
}
LABELME = {
    "shapes": [
        {"label": "road", "points": [[0, 6], [15, 6], [15, 11]], "shape_type": "polygon"},
        {"label": "car", "points": [[4, 4], [6, 4]], "shape_type": "circle"},
        {
            "label": "car",
            "points": [[1, 1], [3, 3]],
            "shape_type": "mask",
            "mask": base64.b64encode(png(3, 3)).decode(),
        },
    ],
    "imagePath": "a.png",
    "imageData": base64.b64encode(PICTURE).decode(),
    "imageHeight": 12,
    "imageWidth": 16,
}


def damage_text(text: str, rng: random.Random) -> bytes:
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        end = start + rng.choice((0, 0, 1, 3, 10))
        piece = rng.choice((rng.choice(FRAGMENTS), rng.choice(FRAGMENTS), "", text[rng.randint(0, start) : end][:50]))
        text = text[:start] + piece * rng.choice((1,) * 30 + (2, 30, 3000)) + text[end:]
    data = text.encode(rng.choice(("utf-8",) * 6 + ("utf-8-sig", "utf-16", "cp1252")), "replace")
    return data[: rng.randint(0, len(data))] if rng.random() < 0.05 else data


def damage_json(content: Any, rng: random.Random) -> bytes:
    """Mostly replace, remove or repeat values, since damage to the text seldom gets past the JSON parser."""
    if rng.random() < 0.25:
        return damage_text(json.dumps(content), rng)
    content = json.loads(json.dumps(content))
    for _ in range(rng.randint(1, 3)):
        holder, key = rng.choice(slots(content))
        action = rng.random()
        if action < 0.15:
            del holder[key]
        elif action < 0.3 and isinstance(holder[key], list | str):
            holder[key] = json.loads(json.dumps(holder[key][: rng.randint(0, 80)] * rng.choice((1, 2, 20))))
        else:
            holder[key] = json.loads(json.dumps(rng.choice(VALUES)))
    return json.dumps(content).encode()


def slots(holder: Any) -> list[tuple[Any, Any]]:
    keys = list(holder) if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else []
    return [slot for key in keys for slot in [(holder, key), *slots(holder[key])]]


def try_class_list(folder: Path, rng: random.Random) -> None:
    (folder / "classes.txt").write_bytes(damage_text(rng.choice(CLASS_LISTS), rng))
    classes, encoding = classes_of(read_class_lines(folder / "classes.txt"), folder / "classes.txt")
    assert set(encoding.values.values()) <= {*range(len(classes)), 255}


def try_recipe(folder: Path, rng: random.Random) -> None:
    (folder / "recipe.yaml").write_bytes(damage_text(rng.choice(RECIPES), rng))
    make_recipe(recipe_content(folder / "recipe.yaml"))


def try_shapes(folder: Path, data: bytes) -> None:
    (folder / "labels.json").write_bytes(data)
    (folder / "a.png").write_bytes(PICTURE)
    dataset = open_dataset(folder)
    dataset.raise_faults()
    for index in range(len(dataset)):
        picture, mask = dataset.load(index)
        assert mask.shape == picture.shape[:2] and ((mask < len(dataset.classes)) | (mask == 255)).all()


READERS: dict[str, Callable[[Path, random.Random], None]] = {
    "class list": try_class_list,
    "recipe": try_recipe,
    "COCO": lambda folder, rng: try_shapes(folder, damage_json(COCO, rng)),
    "LabelMe": lambda folder, rng: try_shapes(folder, damage_json(LABELME, rng)),
}


def outcome(reader: str, seed: int, folder: Path) -> str:
    """Give "read" or "refused". Anything else is raised."""
    try:
        READERS[reader](folder, random.Random(seed))
    except NightsegError:
        return "refused"
    return "read"


class TooSlow(BaseException):
    """Not an Exception, so that no reader can catch it."""


def stop_slow_input(*_: object) -> None:
    raise TooSlow


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, help="CPU time for the whole run")
    parser.add_argument("--seconds-each", type=float, default=2, help="CPU time for one input")
    parser.add_argument("--gigabytes", type=float, default=2, help="memory for the process")
    parser.add_argument("--seed", type=int, default=0, help="the first input's seed")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (int(options.gigabytes * 1e9),) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(options.seconds) + 60,) * 2)  # for a hang inside C code
    signal.signal(signal.SIGPROF, stop_slow_input)

    counts: Counter[tuple[str, str]] = Counter()
    seed, end, slowest = options.seed, time.process_time() + options.seconds, 0.0
    with tempfile.TemporaryDirectory() as top:
        while time.process_time() < end:
            for reader in READERS:
                (folder := Path(top, reader)).mkdir(exist_ok=True)
                start = time.process_time()
                signal.setitimer(signal.ITIMER_PROF, options.seconds_each)
                try:
                    counts[reader, outcome(reader, seed, folder)] += 1
                except (Exception, TooSlow) as error:
                    counts[reader, "failed"] += 1
                    print(f"{reader}, seed {seed}: {type(error).__name__}: {str(error)[:200]}")
                signal.setitimer(signal.ITIMER_PROF, 0)
                slowest = max(slowest, time.process_time() - start)
            seed += 1
    for reader in READERS:
        print(f"{reader}: " + ", ".join(f"{counts[reader, kind]:,} {kind}" for kind in ("read", "refused", "failed")))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(f"{counts.total():,} inputs; the slowest took {slowest:.2f} s; peak memory {peak:.0f} MB")
    return int(any(kind == "failed" for _, kind in counts))


if __name__ == "__main__":
    sys.exit(main())
