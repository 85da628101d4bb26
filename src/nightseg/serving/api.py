"""The public HTTP API."""

import asyncio
import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response

from nightseg.serving.answers import AskedForm, answer
from nightseg.serving.bodies import MAX_PICTURE_BYTES, json_response, read_picture_bytes
from nightseg.serving.refusals import Refusal
from nightseg.serving.workspace import Workspace

MAX_REQUESTS = 32
# One decodes or encodes while the other is in the model. More would only add memory.
_WORKERS = 2

_BINARY = {"schema": {"type": "string", "format": "binary"}}
_FORM = {"schema": {"type": "object", "properties": {"file": _BINARY["schema"]}}}
_SEGMENT_BODY = {"required": True, "content": {"application/octet-stream": _BINARY, "multipart/form-data": _FORM}}
_SEGMENT_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"description": "The result, in the form of `format`.", "content": {"image/png": {}, "application/json": {}}},
    400: {"description": "A parameter is wrong."},
    413: {"description": f"The body is over {MAX_PICTURE_BYTES // 10**6} MB."},
    422: {"description": "The picture cannot be read, or the model cannot see it."},
    503: {"description": f"{MAX_REQUESTS} requests are in the queue already."},
}

router = APIRouter()


async def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


TheWorkspace = Annotated[Workspace, Depends(_workspace)]


class RequestQueue:
    """The requests that are being received, waiting or running. Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self.length = 0
        self._workers = ThreadPoolExecutor(_WORKERS, "nightseg-api")

    @contextmanager
    def place(self) -> Iterator[None]:
        if self.length >= MAX_REQUESTS:
            message = f"The queue is full, with {MAX_REQUESTS} requests. Try again in a moment."
            raise Refusal(503, message, {"retry-after": "1"})
        self.length += 1
        try:
            yield
        finally:
            self.length -= 1

    async def run(self, work: Callable[[], Response]) -> Response:
        return await asyncio.wrap_future(self._workers.submit(work))


@router.post(
    "/segment", response_class=Response, responses=_SEGMENT_ANSWERS, openapi_extra={"requestBody": _SEGMENT_BODY}
)
async def segment(request: Request, form: AskedForm, workspace: TheWorkspace) -> Response:
    """Segment one picture. The body is its bytes, or a multipart form with one file."""

    def work() -> Response:
        picture = io.BytesIO(content)
        picture.name = name  # for messages
        with workspace.ranking.paused():
            return answer(workspace.models.load(form.model).segment(picture, size=form.size), form)

    queue: RequestQueue = request.app.state.queue
    with queue.place():
        content, name = await read_picture_bytes(request)
        return await queue.run(work)


@router.get("/model")
def model(workspace: TheWorkspace, model: str | None = None) -> Response:
    """A model's card. `classes` names the values in its masks, and `colours` gives their palette."""
    loaded = workspace.models.load(model)
    running = {"name": loaded.name, "device": loaded.device, "precision": loaded.precision}
    return json_response({**running, **msgspec.to_builtins(loaded.card)})


@router.get("/models")
def models(workspace: TheWorkspace) -> Response:
    """The names that `model` may take: those given at the start, the taught models, and the bundled ones."""
    return json_response(list(workspace.models.entries()))


@router.get("/health")
async def health(request: Request) -> Response:
    """It answers once the model is loaded, however long the queue is. It needs no token."""
    return json_response({"status": "ok", "queue": request.app.state.queue.length})
