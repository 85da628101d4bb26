"""What the page asks about one frame. These routes are the page's own, and may change with it."""

from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
import numpy as np
from fastapi import APIRouter, Depends, Request, Response
from starlette.concurrency import run_in_threadpool

from nightseg.data.classes import IGNORE
from nightseg.data.pictures import brightness, resize_frame, to_bytes
from nightseg.errors import NightsegError
from nightseg.serving import views
from nightseg.serving.answers import AskedForm, answer, picture_response
from nightseg.serving.api import TheWorkspace
from nightseg.serving.bodies import json_response, read_json
from nightseg.serving.library import Frame
from nightseg.serving.refusals import Refusal

router = APIRouter(prefix="/frames/{source}/{number}")


async def _frame(source: str, number: int, workspace: TheWorkspace) -> AsyncIterator[Frame]:
    with workspace.ranking.paused():
        yield Frame.of(workspace.library.source(source), number)


TheFrame = Annotated[Frame, Depends(_frame)]


class _SentMarks(msgspec.Struct):
    """Runs of indices into `classes`, at the shown size. `version` is that of the marks which they replace."""

    version: str
    classes: Annotated[list[str], msgspec.Meta(max_length=IGNORE)]
    values: list[Annotated[int, msgspec.Meta(ge=0, le=IGNORE)]]
    lengths: list[Annotated[int, msgspec.Meta(ge=1)]]


@router.get("")
def describe(source: str, number: int, workspace: TheWorkspace) -> Response:
    """Its size and brightness and its clip's length, or why it cannot be shown."""
    found = workspace.library.source(source)
    try:
        with workspace.ranking.paused():
            pixels = workspace.library.pixels(frame := Frame.of(found, number)).rgb
    except NightsegError as error:
        return json_response({"fault": str(error)})
    height, width = views.shown_size(pixels)
    video = workspace.library.video(frame) if frame.source.is_clip else None
    clip = video and {"length": video.length, "rate": video.rate}
    return json_response({"width": width, "height": height, "brightness": brightness(pixels), "clip": clip})


@router.get("/picture")
def picture(frame: TheFrame, workspace: TheWorkspace) -> Response:
    pixels = workspace.library.pixels(frame).rgb
    return picture_response(views.lifted(resize_frame(pixels, views.shown_size(pixels))), "jpeg")


@router.get("/thumbnail")
def thumbnail(source: str, number: int, workspace: TheWorkspace, model: str = "") -> Response:
    """With the model's classes over it, once the ranking has segmented it."""
    found = workspace.library.source(source)
    try:
        content = workspace.ranking.thumbnail(model, found, number)
        content = content or views.thumbnail(workspace.library.pixels(Frame.of(found, number)).rgb)
    except NightsegError:
        return Response(status_code=204)  # the list names the fault
    return Response(content, media_type="image/jpeg")


@router.get("/mask")
def mask(frame: TheFrame, workspace: TheWorkspace, model: str) -> Response:
    result = workspace.result(model, frame)
    runs = views.run_lengths(views.resize_mask(result.mask, views.shown_size(result.picture)))
    classes = views.describe_classes(result.classes)
    return json_response({**runs, "classes": classes, "shares": result.shares, "confidence": result.mean_confidence})


@router.get("/confidence")
def confidence(frame: TheFrame, workspace: TheWorkspace, model: str) -> Response:
    """A byte for each shown pixel."""
    result = workspace.result(model, frame)
    shown = resize_frame(result.confidence, views.shown_size(result.picture))
    return Response(to_bytes(shown).tobytes(), media_type="application/octet-stream")


@router.get("/download")
def download(frame: TheFrame, workspace: TheWorkspace, form: AskedForm) -> Response:
    return answer(workspace.result(form.model, frame), form)


@router.get("/marks")
def read_marks(frame: TheFrame, workspace: TheWorkspace) -> Response:
    marks, size = workspace.corrections.read(frame), views.shown_size(workspace.library.pixels(frame).rgb)
    shown = np.full(size, IGNORE, np.uint8) if marks.mask is None else views.resize_mask(marks.mask, size)
    classes = views.describe_classes(marks.classes)
    return json_response({**views.run_lengths(shown), "classes": classes, "version": marks.version})


@router.put("/marks")
async def save_marks(frame: TheFrame, workspace: TheWorkspace, request: Request) -> Response:
    def save() -> str:
        pixels = workspace.library.pixels(frame).rgb
        height, width = views.shown_size(pixels)
        if len(sent.values) != len(sent.lengths) or sum(sent.lengths) != height * width:
            raise Refusal(400, f"The marks do not have the size of {frame.source.name}, {width}x{height}.")
        shown = np.repeat(np.array(sent.values, np.uint8), sent.lengths).reshape(height, width)
        whole = views.resize_mask(shown, (pixels.shape[0], pixels.shape[1]))
        return workspace.corrections.save(frame, pixels, whole, sent.classes, sent.version)

    sent = await read_json(request, _SentMarks)
    return json_response({"version": await run_in_threadpool(save)})
