"""The web application: its routes behind the guard, and errors as JSON."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

import nightseg
from nightseg.errors import NightsegError, UsageError
from nightseg.serving import api, frame_routes, workspace_routes
from nightseg.serving.bodies import refusal_response
from nightseg.serving.guard import Guard
from nightseg.serving.refusals import Refusal, describe_fault
from nightseg.serving.workspace import Workspace

PAGE = Path(__file__).with_name("page")

# Browsers refuse a module of another type, and Windows' registry often says text/plain.
mimetypes.add_type("text/javascript", ".js")


def make_app(workspace: Workspace, token: str | None = None) -> FastAPI:
    # FastAPI's own pages of documentation would load their scripts from a CDN.
    app = FastAPI(title="nightseg", version=nightseg.__version__, docs_url=None, redoc_url=None)
    app.state.workspace = workspace
    app.state.queue = api.RequestQueue()
    app.include_router(api.router)
    for router in (workspace_routes.router, frame_routes.router):
        app.include_router(router, prefix="/page", include_in_schema=False)
    app.mount("/static", StaticFiles(directory=PAGE))
    app.add_route("/", _index, include_in_schema=False)
    app.add_middleware(Guard, token=token)
    for kind in (NightsegError, OSError, MemoryError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _explain)
    return app


def _index(_: Request) -> Response:
    return Response((PAGE / "index.html").read_bytes(), media_type="text/html")


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = (f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors())
        return refusal_response(Refusal(400, " ".join(faults)))
    if isinstance(error, Refusal):
        return refusal_response(error)
    status = (
        400 if isinstance(error, UsageError | ClientDisconnect) else 422 if isinstance(error, NightsegError) else 500
    )
    return refusal_response(Refusal(status, describe_fault(error)))
