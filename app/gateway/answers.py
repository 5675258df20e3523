"""What the inference calls answer with."""

import asyncio
from dataclasses import replace
from functools import partial

import numpy as np

from pixrinse.app.gateway.access import Caller
from pixrinse.app.gateway.bodies.uploads import Upload
from pixrinse.app.gateway.problems import problem_of
from pixrinse.app.gateway.service import Call, Service
from pixrinse.app.schemas import Classification, Failure, Options, Prediction
from pixrinse.models.assurance.detection import probabilities, suspicion, threshold_of
from pixrinse.models.errors import PixrinseError
from pixrinse.models.images import encode_png


async def classification(
    service: Service, data: bytes, options: Options, caller: Caller, request_id: str
) -> Classification:
    threshold = threshold_of(service.profile, service.purifier(options)) if options.detect else None
    call = await Call.decode(service, data, options, caller, request_id)
    query = await service.probes.recognise(caller, call.sample, request_id)
    logits = await service.probes.guard.classify(query, call.purifier, partial(call.run, "classify", None))
    suspicious = score = None
    if threshold is not None:
        score = float(suspicion(await call.run("classify", "none"), logits))
        suspicious = score > threshold
        service.metrics.detected(suspicious)
        score = float(query.shown(score))
    scores = query.shown(probabilities(logits))
    top = [
        Prediction(label=service.profile.labels[index], class_id=index, confidence=round(float(scores[index]), 6))
        for index in np.argsort(-logits, kind="stable")[: options.top_k].tolist()
    ]
    return Classification(
        **dict(top[0]),
        request_id=request_id,
        top_k=top,
        purifier=call.purifier,
        model=service.profile.manifest.classifier,
        model_name=service.profile.manifest.name,
        model_version=service.profile.manifest.version,
        timing_ms=call.timing(),
        suspicious=suspicious,
        suspicion_score=score,
    )


async def classifications(
    service: Service, uploads: list[Upload], options: Options, caller: Caller, request_id: str
) -> list[Classification | Failure]:
    """A result for each file, in order and with its names. A bad file gets its own error, and spoils no other."""
    caller = replace(caller, in_batch=len(uploads) > 1)
    turns = service.batch_turns[service.purifier(options)]

    async def one(upload: Upload, own_id: str) -> Classification | Failure:
        result: Classification | Failure
        try:
            async with turns.turn(caller.party):
                result = await classification(service, upload.read(), options, caller, own_id)
        except PixrinseError as error:
            result = Failure(error=problem_of(error, own_id))
        result.field, result.filename = upload.field, upload.filename
        return result

    return await asyncio.gather(*(one(upload, f"{request_id}-{index}") for index, upload in enumerate(uploads)))


async def purified_png(service: Service, data: bytes, options: Options, caller: Caller, request_id: str) -> bytes:
    call = await Call.decode(service, data, options, caller, request_id)
    query = await service.probes.recognise(caller, call.sample, request_id)
    pixels = await call.run("purify", sample=query.sample_to_show)
    return await service.codecs.run(caller, lambda: encode_png(pixels))
