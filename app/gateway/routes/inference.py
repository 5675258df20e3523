"""The calls that take images."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from pixrinse.app.gateway.answers import classification, classifications, purified_png
from pixrinse.app.gateway.bodies.uploads import Upload, documented_body, read_images, read_uploads
from pixrinse.app.gateway.certificates import Certifier
from pixrinse.app.gateway.service import Service
from pixrinse.app.schemas import Batch, Certificate, CertifyOptions, Classification, Options
from pixrinse.models.assurance.certificates import find_smoother
from pixrinse.models.assurance.detection import threshold_of
from pixrinse.models.errors import CallerError

OPEN_CERTIFIERS = ("diffusion", "diffusion-certify")  # Any caller may name these, as well as the profile's certifier.

QueryOptions = Annotated[Options, Query()]


def inference_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["inference"])
    certifier = Certifier(service)

    async def uploaded(request: Request, options: Options, limit: int) -> list[Upload]:
        purifier = service.check(options, request.state.role)
        if options.detect:
            threshold_of(service.profile, purifier)
        return await read_uploads(request, limit)

    @router.post("/classify", openapi_extra=documented_body())
    async def classify(request: Request, options: QueryOptions) -> Classification:
        """Purify an image, then classify it. Send it as a multipart file, as base64 in JSON, or as the raw body."""
        [upload] = await uploaded(request, options, 1)
        return await classification(service, upload.read(), options, request.state.caller, request.state.request_id)

    @router.post("/classify/batch", openapi_extra=documented_body(several=True))
    async def classify_batch(request: Request, options: QueryOptions) -> Batch:
        """Classify several files. A bad file gets its own error, and spoils no other."""
        uploads = await uploaded(request, options, service.settings.max_batch_files)
        results = await classifications(service, uploads, options, request.state.caller, request.state.request_id)
        return Batch(request_id=request.state.request_id, results=results)

    png = {"description": "The purified image.", "content": {"image/png": {}}}

    @router.post("/purify", openapi_extra=documented_body(), response_class=Response, responses={200: png})
    async def purify(request: Request, options: QueryOptions) -> Response:
        """The purified central square, at the size that the classifier sees, and the right way round."""
        [upload] = await uploaded(request, options, 1)
        content = await purified_png(service, upload.read(), options, request.state.caller, request.state.request_id)
        manifest = service.profile.manifest
        headers = {"X-Model-Name": manifest.name, "X-Model-Version": manifest.version}
        return Response(content, headers=headers, media_type="image/png")

    @router.post("/certify", openapi_extra=documented_body())
    async def certify(request: Request, options: Annotated[CertifyOptions, Query()]) -> Certificate:
        """The majority class under noise, and an L2 radius within which no change to the image can alter it.

        The radius is measured on the decoded image at the classifier's input size, with pixels from 0 to 1.
        """
        usual = options.purifier if options.purifier in OPEN_CERTIFIERS else find_smoother(service.profile).purifier
        find_smoother(service.profile, service.check(Options(purifier=options.purifier), request.state.role, usual))
        most = service.settings.max_certify_samples
        if options.samples > most:
            if "samples" in request.query_params:
                raise CallerError("invalid_request", f"samples: this service allows at most {most}.")
            options.samples = most
        [data] = await read_images(request, 1)
        return await certifier.certificate(data, options, request.state.caller, request.state.request_id)

    return router
