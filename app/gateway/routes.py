"""The calls that classify."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from pixrinse.app.gateway.answers import classification, purified_png
from pixrinse.app.gateway.pipeline import Pipeline
from pixrinse.app.gateway.problems import Problem
from pixrinse.app.gateway.schemas import Batch, Classification, Failure, Options
from pixrinse.app.gateway.uploads import documented_body, read_images
from pixrinse.models.errors import PixrinseError

BATCH_WINDOW = 32  # The files of one batch that are queued at a time, so that other callers get their turn.

QueryOptions = Annotated[Options, Query()]


def inference_routes(pipeline: Pipeline) -> APIRouter:
    router = APIRouter(tags=["inference"])

    async def uploaded(request: Request, options: Options, limit: int) -> list[bytes]:
        pipeline.check(options, request.state.role)
        return await read_images(request, limit)

    @router.post("/classify", openapi_extra=documented_body())
    async def classify(request: Request, options: QueryOptions) -> Classification:
        """Purify an image, then classify it. Send it as the multipart field `file`, or as the raw body."""
        [data] = await uploaded(request, options, 1)
        return await classification(pipeline, data, options, request.state.request_id)

    @router.post("/classify/batch", openapi_extra=documented_body(several=True))
    async def classify_batch(request: Request, options: QueryOptions) -> Batch:
        """Classify several `file` parts. A bad file gets its own error, and spoils no other."""
        images = await uploaded(request, options, pipeline.settings.max_batch_files)
        window = asyncio.Semaphore(min(BATCH_WINDOW, pipeline.settings.queue_size))

        async def one(index: int, data: bytes) -> Classification | Failure:
            request_id = f"{request.state.request_id}-{index}"
            try:
                async with window:
                    return await classification(pipeline, data, options, request_id)
            except PixrinseError as error:
                return Failure(error=Problem.of(error, request_id))

        results = await asyncio.gather(*(one(index, data) for index, data in enumerate(images)))
        return Batch(request_id=request.state.request_id, results=results)

    png = {"description": "The purified image.", "content": {"image/png": {}}}

    @router.post("/purify", openapi_extra=documented_body(), response_class=Response, responses={200: png})
    async def purify(request: Request, options: QueryOptions) -> Response:
        """The purified central square, at the size that the classifier sees, and the right way round."""
        [data] = await uploaded(request, options, 1)
        return Response(await purified_png(pipeline, data, options, request.state.request_id), media_type="image/png")

    return router
