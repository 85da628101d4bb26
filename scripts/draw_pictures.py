"""Draw the pictures of the README and the tutorial into docs/pictures, with the bundled `default` model.

    python scripts/draw_pictures.py COMMA10K

COMMA10K is a clone of github.com/commaai/comma10k, or any folder whose imgs/ holds its night frames 0001 and 0003.
It needs the `train` extra, and takes about a minute.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import nightseg
from nightseg.data.classes import IGNORE
from nightseg.data.masks import write_mask

ROOT = Path(__file__).parent.parent
SAMPLE_FRAME = ROOT / "sample/night/images/rendered-0.jpg"
SIZE, GAP = (560, 315), 4
WIDESCREEN_PART = (0, 110, 1164, 765)  # of a comma10k frame
# Strokes on frame 0001 at SIZE, each a class and its line's x and y. The 20 classes have no bridge.
STROKES = [
    ("building", [90, 30, 280, 45, 470, 75]),
    ("building", [200, 15, 520, 20]),
    ("building", [60, 85, 60, 130]),
    ("building", [135, 95, 135, 125]),
    ("sky", [225, 105, 300, 108]),
    ("road", [440, 205, 520, 230]),
]


def night_frame(comma10k: Path, number: str) -> Image.Image:
    frame = Image.open(next((comma10k / "imgs").glob(f"{number}_*.png"))).convert("RGB")
    return frame.resize(SIZE, Image.Resampling.LANCZOS, WIDESCREEN_PART)


def save_grid(name: str, tiles: Sequence[Image.Image]) -> None:
    """Two tiles to a row."""
    width, height = (side + GAP for side in SIZE)
    sheet = Image.new("RGB", (2 * width - GAP, len(tiles) // 2 * height - GAP), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (index % 2 * width, index // 2 * height))
    sheet.save(ROOT / "docs/pictures" / name, quality=85, subsampling=0, optimize=True)


def draw_overview(model: nightseg.Segmenter, comma10k: Path) -> None:
    frames = [night_frame(comma10k, "0003"), Image.open(SAMPLE_FRAME).resize(SIZE, Image.Resampling.LANCZOS)]
    tiles = [result.overlay() for result in model.segment(frames)]
    for tile, frame in zip(tiles, frames, strict=True):
        tile.paste(frame.crop((0, 0, SIZE[0] // 3, SIZE[1])))
    save_grid("overview.jpg", tiles)


def draw_teaching(model: nightseg.Segmenter, comma10k: Path) -> None:
    frame, classes = night_frame(comma10k, "0001"), model.card.class_list
    marks = Image.new("L", SIZE, IGNORE)
    result = model.segment(frame)
    before, marked = result.overlay(legend=True), result.overlay()
    for name, line in STROKES:
        index = classes.names.index(name)
        ImageDraw.Draw(marks).line(line, index, 12, "curve")
        for colour, width in (("white", 15), (classes.colours[index], 12)):
            ImageDraw.Draw(marked).line(line, colour, width, "curve")
    with tempfile.TemporaryDirectory() as folder:
        labels = Path(folder, "corrections")
        for part in ("images", "masks"):
            (labels / part).mkdir(parents=True)
        frame.save(labels / "images/frame.png")
        write_mask(labels / "masks/frame.png", np.array(marks), classes)
        (labels / "classes.txt").write_text("\n".join(classes.names))
        taught = nightseg.teach(model, labels, Path(folder, "run"), report=False)
        after = taught.segment(frame).overlay(legend=True)
    save_grid("teaching.jpg", [frame, before, marked, after])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comma10k", type=Path)
    comma10k, default = parser.parse_args().comma10k, nightseg.load()
    draw_overview(default, comma10k)
    draw_teaching(default, comma10k)
