"""The `render` command."""

from typing import Annotated

from typer import Option

import nightseg
from nightseg.cli import options as o


def render(
    out: o.Out,
    frames: Annotated[int, Option(min=1, help="How many frames the set should hold.")] = 100,
    time: Annotated[str, Option(metavar="day|night", help="The lighting.")] = "night",
    seed: Annotated[int, Option(min=0, help="One seed gives the same streets by day and by night.")] = 0,
    size: Annotated[str, Option(metavar="WxH", help="Of each frame.")] = "672x378",
) -> None:
    """Render streets with exact masks, as a data set that anyone may use."""
    print(f"The rendered streets are in {nightseg.render(out, frames, time=time, seed=seed, size=size)}")
