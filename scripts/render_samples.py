"""Render the frames that are kept in the repository. Needs the `studies` extra.

python scripts/render_samples.py sample      six streets by day and by night, in sample/
python scripts/render_samples.py picture     three of those side by side, for the manual
python scripts/render_samples.py rehearsal   the day frames that `teach` and `adapt` rehearse
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from nightseg.data.masks import write_mask
from nightseg.streets.frame import render_frame
from nightseg.streets.materials import CLASSES

ROOT = Path(__file__).parent.parent
# `open` trains on seeds 0 and 1.
SAMPLE_SEED, REHEARSAL_SEED = 2, 3
SAMPLE_STREETS = (23, 5, 7, 14, 15, 0)

Frame = tuple[np.ndarray, np.ndarray]


def save(folder: Path, frames: list[Frame], quality: int) -> None:
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(CLASSES.names) + "\n")
    for index, (picture, mask) in enumerate(frames):
        Image.fromarray(picture).save(folder / "images" / f"rendered-{index}.jpg", quality=quality, optimize=True)
        write_mask(folder / "masks" / f"rendered-{index}.png", mask, CLASSES)


def most_varied(frames: list[Frame], count: int) -> list[Frame]:
    """Pick frames one by one, each time the one that adds most to the classes that are shown least."""
    areas = np.sqrt([np.bincount(mask.ravel(), minlength=256)[: len(CLASSES)] for _, mask in frames])
    picked: list[int] = []
    for _ in range(count):
        gains = np.log(10 + areas[picked].sum(0) + areas).sum(1)
        gains[picked] = -np.inf
        picked.append(int(gains.argmax()))
    return [frames[index] for index in picked]


def sample() -> None:
    for time in ("day", "night"):
        frames = [render_frame((SAMPLE_SEED, street), time == "night", 672, 378) for street in SAMPLE_STREETS]
        save(ROOT / "sample" / time, frames, 88)


def picture() -> None:
    rows = (("night/images", "jpg"), ("day/images", "jpg"), ("day/masks", "png"))
    sheet = Image.new("RGB", (3 * 400, 3 * 225))
    for row, (folder, suffix) in enumerate(rows):
        for column, index in enumerate((0, 1, 5)):
            tile = Image.open(ROOT / "sample" / folder / f"rendered-{index}.{suffix}").convert("RGB")
            sheet.paste(tile.resize((400, 225)), (400 * column, 225 * row))
    sheet.save(ROOT / "docs/pictures/streets.jpg", quality=80, optimize=True)


def rehearsal() -> None:
    candidates = [render_frame((REHEARSAL_SEED, street), False, 560, 315) for street in range(60)]
    save(ROOT / "src/nightseg/training/rehearsal", most_varied(candidates, 24), 82)


if __name__ == "__main__":
    jobs = {"sample": sample, "picture": picture, "rehearsal": rehearsal}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=jobs)
    jobs[parser.parse_args().name]()
