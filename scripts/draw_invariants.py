"""Draw the pictures of docs/invariants.md: each representation of one day frame and one night frame of comma10k.

    python scripts/draw_invariants.py COMMA10K [--out docs/pictures]

COMMA10K is a clone of github.com/commaai/comma10k, or any folder whose imgs/ holds its frames 0001 and 0005.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nightseg.data.pictures import read_picture, resize_frame
from nightseg.nn.representations import representation
from nightseg.predict.invariant import draw

FRAMES = {"day": "0005", "night": "0001"}
SHEETS = {
    "rgb": ("rgb", "grey", "lifted-rgb", "log-rgb"),
    "intensity-edges": ("E", "W", "W-floor", "W-mean-subtracted"),
    "colour-edges": ("C", "N", "H", "n-lambda"),
    "reflectance": ("normalised-rgb", "comp", "dlinv"),
    "hue": ("dichromatic", "hue-ratio", "c-lambda"),
}
# Heights and widths. Invariants are computed at the default recipe's working size, so that they show its noise.
WORKING_SIZE, TILE_SIZE = (480, 640), (180, 240)
TITLE_HEIGHT, GAP = 24, 4


def draw_sheet(names: Sequence[str], frames: Sequence[np.ndarray]) -> Image.Image:
    """One column for each representation under its name, and one row for each frame."""
    height, width = (side + GAP for side in TILE_SIZE)
    sheet = Image.new("RGB", (len(names) * width - GAP, TITLE_HEIGHT + len(frames) * height - GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for column, name in enumerate(names):
        pen.text((column * width + 2, 2), name, "black", font)
        for row, frame in enumerate(frames):
            tile = resize_frame(draw(representation(name), frame), TILE_SIZE)
            sheet.paste(Image.fromarray(tile), (column * width, TITLE_HEIGHT + row * height))
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comma10k", type=Path)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "docs" / "pictures")
    arguments = parser.parse_args()
    frames = []
    for number in FRAMES.values():
        path = next((arguments.comma10k / "imgs").glob(f"{number}_*.png"), None)
        if path is None:
            parser.error(f"{arguments.comma10k / 'imgs'} lacks comma10k's frame {number}.")
        frames.append(resize_frame(read_picture(path), WORKING_SIZE))
    arguments.out.mkdir(parents=True, exist_ok=True)
    for title, names in SHEETS.items():
        draw_sheet(names, frames).save(arguments.out / f"invariants-{title}.jpg", quality=70, optimize=True)


if __name__ == "__main__":
    main()
