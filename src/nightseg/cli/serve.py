"""The command that runs the server."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import nightseg
from nightseg.cli import options as o


def serve(
    input: Annotated[
        Path | None, Argument(metavar="[FOLDER|VIDEO]", help="What the page opens on. By default the sample.")
    ] = None,
    models: o.Models = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for corrections and taught models.")] = Path("out"),
    port: Annotated[int, Option(metavar="N", help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but the loopback address needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, Option(metavar="TEXT", help="What clients must send. By default NIGHTSEG_TOKEN, if it is set.")
    ] = None,
    open_browser: Annotated[bool, Option("--open", help="Open the page in the browser.")] = False,
    size: o.Size = None,
    ignore: Annotated[Path | None, Option(metavar="MASK.png", help="White where pixels get no class.")] = None,
    minutes: Annotated[float | None, Option(help="Fit each relearning into this time.")] = None,
    steps: Annotated[int | None, Option(help="Relearn for this many steps.")] = None,
    device: o.Device = None,
    encoders: o.Encoders = None,
) -> None:
    """Look at results, correct them and relearn on a local page; and answer an HTTP API."""
    nightseg.serve(
        input,
        models or "default",
        out,
        host=host,
        port=port,
        token=token,
        open_browser=open_browser,
        size=size,
        ignore=ignore,
        device=device,
        minutes=minutes,
        steps=steps,
    )
