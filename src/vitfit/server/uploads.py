"""Reading the images out of a request, within limits. Large ones wait on disk, not in memory."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from tempfile import SpooledTemporaryFile
from typing import BinaryIO, NamedTuple, cast

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

MAX_IMAGES = 64
STALL_SECONDS = 20.0

_HOW = "upload the image itself, as a multipart file or as the whole body, never a path or a URL"


class Upload(NamedTuple):
    name: str
    file: BinaryIO


class _FormParser(MultiPartParser):
    """Starlette's own would pass a form that is cut short for a whole one with fewer files."""

    complete = False

    def on_end(self) -> None:
        self.complete = True


@asynccontextmanager
async def read_uploads(request: Request, max_bytes: int) -> AsyncIterator[list[Upload]]:
    """Yield every file of a multipart form, whatever its field is called, or else the body."""
    kind = request.headers.get("content-type", "").lower()
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise _too_large(max_bytes)
    if kind.startswith(("application/json", "text/")):
        raise HTTPException(415, f"the body is text: {_HOW}")
    chunks = _chunks(request, max_bytes)
    if kind.startswith("multipart/form-data"):
        parser = _FormParser(request.headers, chunks, max_files=MAX_IMAGES)
        try:
            form = await parser.parse()
        except MultiPartException as error:
            raise HTTPException(400, error.message) from error
        files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
        try:
            if not parser.complete:
                raise HTTPException(400, "the form lacks its closing boundary: send it again")
            if not files:
                raise HTTPException(422, f"the form holds no file: {_HOW}")
            yield [Upload(part.filename or "upload", part.file) for part in files]
        finally:
            await form.close()
    else:
        with closing(SpooledTemporaryFile(MultiPartParser.spool_max_size)) as body:
            async for chunk in chunks:
                body.write(chunk)
            body.seek(0)
            yield [Upload("upload", cast(BinaryIO, body))]


async def _chunks(request: Request, max_bytes: int) -> AsyncGenerator[bytes, None]:
    """The body, counted as it comes, since a chunked request declares no length."""
    stream, received = request.stream(), 0
    while True:
        try:
            # A client that falls silent must not keep its place in the queue.
            async with asyncio.timeout(STALL_SECONDS):
                chunk = await anext(stream, b"")
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "the upload stopped before its end: send it again") from None
        if not chunk:
            return
        received += len(chunk)
        if received > max_bytes:
            raise _too_large(max_bytes)
        yield chunk


def _too_large(max_bytes: int) -> HTTPException:
    return HTTPException(
        413,
        f"the upload is over this server's limit of {max_bytes / 1e6:g} MB: "
        "send less at once, or raise --max-upload",
    )
