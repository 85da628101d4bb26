"""Running the server."""

import ipaddress
import logging
import os
import socket
import webbrowser
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlencode

import uvicorn

from nightseg.errors import NightsegError, UsageError
from nightseg.files import PathLike
from nightseg.predict.load import ModelLike
from nightseg.predict.sizing import SizeLike
from nightseg.serving.app import make_app
from nightseg.serving.guard import is_loopback
from nightseg.serving.models import LoadOptions
from nightseg.serving.workspace import Workspace

TOKEN_VARIABLE = "NIGHTSEG_TOKEN"
_SECONDS_TO_FINISH_REQUESTS = 5

log = logging.getLogger(__name__)


def serve(
    input: PathLike | None = None,
    model: ModelLike | Sequence[ModelLike] = "default",
    out: PathLike = "out",
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    open_browser: bool = False,
    size: SizeLike | None = None,
    ignore: PathLike | None = None,
    device: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
) -> None:
    """Serve the page and the HTTP API until Ctrl-C. The address is printed once they are ready.

    `input` is a folder, a video or a picture; without it the page opens on the sample. Of several models, the first
    answers the API and the second is shown beside it. Corrections, taught models and dropped files go under `out`.
    A `host` other than the loopback address needs a `token`, or one in NIGHTSEG_TOKEN. Port 0 takes any free port.
    `size`, `ignore` and `device` are as in `load`. `minutes` or `steps` is the budget of each relearning.
    """
    token = token or os.environ.get(TOKEN_VARIABLE) or None
    if token is None and not is_loopback(host):
        raise UsageError(
            f"Other machines could reach {host or 'every address'}, so it needs a token. "
            f"Set {TOKEN_VARIABLE} to a long random text, or give --token."
        )
    if token is not None and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise UsageError("The token travels in an HTTP header, so it must be printable ASCII with no space at an end.")
    if not 0 <= port <= 65535:
        raise UsageError(f"The port must be from 0 to 65535, not {port}.")
    budget = _budget(minutes, steps)
    models: list[ModelLike] = list(model) if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    options = LoadOptions(size, None if ignore is None else os.fspath(ignore), device)
    with (
        _listening(host, port) as listener,
        closing(Workspace(None if input is None else Path(input), models, Path(out), options, budget)) as workspace,
    ):
        config = uvicorn.Config(
            make_app(workspace, token),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_FINISH_REQUESTS,
        )
        address = _address(listener, token)
        with suppress(KeyboardInterrupt):  # it is how a server ends
            print(f"Open {address} to look, correct and relearn. Ctrl-C stops the server.", flush=True)
            if open_browser and not webbrowser.open(address):
                log.warning("No browser was found. Open the address yourself.")
            uvicorn.Server(config).run([listener])


def _budget(minutes: float | None, steps: int | None) -> dict[str, float]:
    budget = {name: value for name, value in (("minutes", minutes), ("steps", steps)) if value is not None}
    if len(budget) > 1:
        raise UsageError("Give --minutes or --steps, not both.")
    for name, value in budget.items():
        if not 0 < value < float("inf"):
            raise UsageError(f"--{name} must be above 0, not {value}.")
    return budget


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise NightsegError(
            f"Cannot listen on {host}, port {port}: {reason}. Choose another --port or --host."
        ) from None
    # Otherwise a small answer waits 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(listener: socket.socket, token: str | None) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
    query = f"?{urlencode({'token': token})}" if token else ""
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{query}"
