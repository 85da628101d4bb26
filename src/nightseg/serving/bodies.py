"""The bodies of requests, read within limits, and of answers."""

import asyncio
import json
from collections.abc import AsyncGenerator
from typing import Any, TypeVar

import msgspec
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request
from starlette.responses import Response

from nightseg.serving.refusals import Refusal

T = TypeVar("T")

MAX_PICTURE_BYTES = 100_000_000
MAX_CLIP_BYTES = 4_000_000_000
_MAX_JSON_BYTES = 20_000_000
# A client that stalls would otherwise keep its place in the queue for ever.
_SECONDS_OF_SILENCE = 30


async def limited_stream(request: Request, max_bytes: int, name: str) -> AsyncGenerator[bytes, None]:
    """The body in pieces. One that states a length over the limit is refused before any of it is read."""
    too_large = Refusal(413, f"{name} is over the limit of {max_bytes // 10**6:,} MB.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    pieces, received = request.stream(), 0
    while True:
        try:
            async with asyncio.timeout(_SECONDS_OF_SILENCE):
                piece = await anext(pieces, None)
        except TimeoutError:
            raise Refusal(408, f"{name} stopped arriving. Send it again.") from None
        if piece is None:
            return
        received += len(piece)
        if received > max_bytes:
            raise too_large
        yield piece


async def read_picture_bytes(request: Request) -> tuple[bytes, str]:
    """A picture and its name: the body itself, or the one file of a multipart form."""
    name = "The picture"
    pieces = limited_stream(request, MAX_PICTURE_BYTES, name)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return b"".join([piece async for piece in pieces]), name
    parser = MultiPartParser(request.headers, pieces, max_files=1)
    parser.spool_max_size = MAX_PICTURE_BYTES  # keeps it off the disk
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        if isinstance(error, Refusal):
            raise
        raise Refusal(400, f"The form cannot be read. Send one file, or the picture itself. ({error})") from None
    for _, value in form.multi_items():
        if isinstance(value, UploadFile):
            with value.file:
                return value.file.read(), value.filename or name
    raise Refusal(400, "The form holds no file. Send one, or the picture itself as the body.")


async def read_json(request: Request, kind: type[T]) -> T:
    body = b"".join([piece async for piece in limited_stream(request, _MAX_JSON_BYTES, "The request")])
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(400, f"The request cannot be read: {error}.") from None


def json_response(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """In ASCII, since a file's name need not be valid UTF-8."""
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")


def refusal_response(refusal: Refusal) -> Response:
    return json_response({"detail": str(refusal)}, refusal.status, refusal.headers)
