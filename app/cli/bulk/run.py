"""Keeps several files in flight, and prints their answers in order."""

import asyncio
import itertools
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import typer
from tqdm import tqdm

from pixrinse.app.cli.bulk.files import File
from pixrinse.app.cli.bulk.output import Printer, Record, Style
from pixrinse.app.cli.terminal import token_for
from pixrinse.app.gateway.access import ADMIN, Caller
from pixrinse.app.gateway.service import Service
from pixrinse.models.errors import PixrinseError
from pixrinse.workers.runtime.settings import Settings, read_settings

if TYPE_CHECKING:
    from pixrinse.app.client import AsyncClient


REMOTE_WINDOW = 16
BYTES_IN_FLIGHT = 128 * 2**20
# Any other error, such as a wrong token, would only repeat for every file.
ONE_FILES_FAULT = {
    *("unreadable", "empty_image", "corrupt_image", "unsupported_format", "ambiguous_range", "too_many_pixels"),
    *("too_costly", "upload_too_large", "upload_timeout", "inference_failed", "deadline_exceeded"),
}


def fields(file: File, answer: Any) -> Record:
    record: Record = answer.model_dump(mode="json")
    return record


@dataclass
class Operation[Answer]:
    options: Any  # The call's query options.
    here: Callable[[Service], Callable[[bytes, Any, Caller, str], Awaitable[Answer]]]  # What the route calls.
    there: Callable[[AsyncClient], Callable[..., Awaitable[Answer]]]  # The client's method.
    columns: list[str]  # For the table and the CSV. JSON has the whole record.
    record: Callable[[File, Answer], Record] = fields
    window: int | None = None  # How many files are in flight, if not enough to keep the service busy.


def run[Answer](
    operation: Operation[Answer], files: list[File], url: str | None, token: str | None, style: Style
) -> None:
    """Exits with 1 if any file failed."""
    printer = Printer(style, operation.columns, files)
    if failed := asyncio.run(_run(operation, files, url, token, printer)):
        print(f"{failed} of {len(files)} files failed.", file=sys.stderr)
        raise typer.Exit(1)


async def _run[Answer](
    operation: Operation[Answer], files: list[File], url: str | None, token: str | None, printer: Printer
) -> int:
    settings, failed, held = read_settings(), 0, 0
    flying: deque[asyncio.Task[Record | PixrinseError]] = deque()

    async def one(file: File) -> Record | PixrinseError:
        nonlocal held
        data = b""
        try:
            data = file.read(settings.max_upload_mb)
            held += len(data)
            return operation.record(file, await ask(data))
        except PixrinseError as error:
            if error.code not in ONE_FILES_FAULT:
                raise
            return error.with_traceback(None)
        finally:
            held -= len(data)

    async with _there(operation, settings, url, token) if url else _here(operation, settings) as (ask, window):
        waiting = deque(files)
        try:
            # On a terminal, the lines themselves show the progress.
            for file in tqdm(files, unit=" files", leave=False, delay=2, disable=sys.stdout.isatty() or None):
                while waiting and len(flying) < (operation.window or window) and held < BYTES_IN_FLIGHT:
                    flying.append(asyncio.create_task(one(waiting.popleft())))
                    await asyncio.sleep(0)  # It reads its file, which counts before the next is started.
                outcome = await flying.popleft()
                printer.print(file, outcome)
                failed += isinstance(outcome, PixrinseError)
        finally:
            for task in flying:
                task.cancel()
            await asyncio.gather(*flying, return_exceptions=True)
    return failed


@asynccontextmanager
async def _here[Answer](
    operation: Operation[Answer], settings: Settings
) -> AsyncIterator[tuple[Callable[[bytes], Awaitable[Answer]], int]]:
    from pixrinse.app.cli.bulk.local import local_service

    async with local_service(settings, operation.options) as (service, window):
        answer, numbers = operation.here(service), itertools.count()
        yield lambda data: answer(data, operation.options, ADMIN, f"local-{next(numbers)}"), window


@asynccontextmanager
async def _there[Answer](
    operation: Operation[Answer], settings: Settings, url: str, token: str | None
) -> AsyncIterator[tuple[Callable[[bytes], Awaitable[Answer]], int]]:
    from pixrinse.app.client import AsyncClient

    async with AsyncClient(url, token or token_for(url, settings)) as client:
        answer, options = operation.there(client), operation.options.model_dump(exclude_unset=True)
        yield lambda data: answer(data, **options), REMOTE_WINDOW
