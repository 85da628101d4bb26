"""What the page asks about the whole workspace. These routes are the page's own, and may change with it."""

import shutil
import uuid
from dataclasses import asdict
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from nightseg.data.video import SUFFIXES as VIDEO_SUFFIXES
from nightseg.errors import NightsegError, choose
from nightseg.predict.formats import FORMATS
from nightseg.predict.overlays import OPACITY
from nightseg.serving import views
from nightseg.serving.api import TheWorkspace
from nightseg.serving.bodies import MAX_CLIP_BYTES, MAX_PICTURE_BYTES, json_response, read_json
from nightseg.serving.refusals import Refusal
from nightseg.serving.uploads import receive_upload
from nightseg.serving.worker import write_zip
from nightseg.serving.workspace import JobKind

# It tells a page that the server was started again, so that what it holds may be out of date.
_PROCESS = uuid.uuid4().hex

router = APIRouter()


class _Named(msgspec.Struct):
    name: str


class _Download(msgspec.Struct, forbid_unknown_fields=True):
    """All but `model` and `source` are options of `segment`."""

    model: str
    source: str | None = None
    format: str = "indices"
    overlays: bool = True
    confidence: bool = False
    video_masks: bool = False
    opacity: Annotated[float, msgspec.Meta(ge=0, le=1)] = OPACITY
    outlines: bool = False
    only: list[str] | None = None


@router.get("/workspace")
def describe(workspace: TheWorkspace) -> Response:
    """What seldom changes."""
    library, obstacle = workspace.library, None
    try:
        workspace.check_relearning()
    except NightsegError as error:
        obstacle = str(error)
    return json_response(
        {
            "process": _PROCESS,
            "title": "Sample" if library.is_sample else library.input.resolve().name,
            "out": str(workspace.out),
            "sources": [(source.id, source.name, source.is_clip) for source in library.sources()],
            "classes": views.describe_classes(workspace.models.first.card.class_list),
            "formats": list(FORMATS),
            "limits": {"picture": MAX_PICTURE_BYTES, "clip": MAX_CLIP_BYTES},
            "videoSuffixes": sorted(VIDEO_SUFFIXES),
            "relearningObstacle": obstacle,
        }
    )


@router.get("/status")
def status(workspace: TheWorkspace) -> Response:
    """What the page asks for every second."""
    corrected = workspace.corrections.among(workspace.library)
    return json_response(
        {
            "process": _PROCESS,
            "sourceCount": len(workspace.library.sources()),
            "models": [asdict(entry) for entry in workspace.models.entries().values()],
            "corrected": [(source.id, number, version) for source, number, version in corrected],
            "correctedCount": workspace.corrections.count(),
            "jobs": {kind: job.status() for kind, job in list(workspace.jobs.items())},
        }
    )


@router.get("/scores")
def scores(
    workspace: TheWorkspace, model: str, start: str | None = None, known: Annotated[int, Query(ge=0)] = 0
) -> Response:
    """The ranking's rows after the first `known`."""
    choose("model", model, workspace.models.entries())
    found = workspace.ranking.scores(model, start)
    return json_response({"finished": len(found.finished), "rows": found.rows[known:]})


@router.post("/uploads")
async def upload(workspace: TheWorkspace, request: Request, name: str) -> Response:
    path = await receive_upload(request, name, workspace.uploads)
    return json_response({"id": workspace.library.add_upload(path).id})


@router.post("/classes")
async def new_class(workspace: TheWorkspace, request: Request) -> Response:
    asked = await read_json(request, _Named)
    name, colour = await run_in_threadpool(workspace.corrections.new_class, asked.name)
    return json_response({"name": name, "colour": colour})


@router.post("/jobs/relearn")
async def relearn(workspace: TheWorkspace, request: Request) -> Response:
    await run_in_threadpool(workspace.relearn, (await read_json(request, _Named)).name)
    return json_response(workspace.jobs["relearn"].status())


@router.post("/jobs/download")
async def prepare_download(workspace: TheWorkspace, request: Request) -> Response:
    options = msgspec.structs.asdict(await read_json(request, _Download))
    model, source = options.pop("model"), options.pop("source")
    choose("format", options["format"], FORMATS)
    await run_in_threadpool(workspace.prepare_download, model, source and workspace.library.source(source), options)
    return json_response(workspace.jobs["download"].status())


@router.delete("/jobs/{kind}")
def cancel(workspace: TheWorkspace, kind: JobKind) -> Response:
    if job := workspace.jobs.get(kind):
        job.cancel()
    return json_response({})


@router.get("/results.zip")
def download_results(workspace: TheWorkspace) -> Response:
    job = workspace.jobs.get("download")
    if not (job and job.state == "done" and job.result.is_file()):
        raise Refusal(404, "No download is ready.")
    return FileResponse(job.result, filename=job.result.name)


@router.get("/corrections.zip")
def download_corrections(workspace: TheWorkspace) -> Response:
    if not workspace.corrections.count():
        raise Refusal(404, "Nothing is corrected yet.")
    scratch = Path(mkdtemp(prefix=".partial-", dir=workspace.out))
    try:
        workspace.corrections.copy_to(scratch / "corrections")
        write_zip(scratch / "corrections", archive := scratch / "corrections.zip")
    except BaseException:
        shutil.rmtree(scratch)
        raise
    return FileResponse(archive, filename=archive.name, background=BackgroundTask(shutil.rmtree, scratch))
