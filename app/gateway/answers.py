"""What the inference calls answer with."""

import numpy as np

from pixrinse.app.gateway.pipeline import Call, Pipeline
from pixrinse.app.gateway.schemas import Classification, Options, Prediction
from pixrinse.models.detection import probabilities, suspicion, threshold_of
from pixrinse.models.images import encode_png


async def classification(pipeline: Pipeline, data: bytes, options: Options, request_id: str) -> Classification:
    threshold = threshold_of(pipeline.profile, pipeline.purifier(options)) if options.detect else None
    call = await Call.decode(pipeline, data, options, request_id)
    logits = await call.run("classify")
    suspicious = score = None
    if threshold is not None:
        score = float(suspicion(await call.run("classify", "none"), logits))
        pipeline.metrics.detected(suspicious := score > threshold)
    scores = probabilities(logits)
    top = [
        Prediction(label=pipeline.profile.labels[index], class_id=index, confidence=round(float(scores[index]), 6))
        for index in np.argsort(-logits, kind="stable")[: options.top_k].tolist()
    ]
    return Classification(
        **dict(top[0]),
        request_id=request_id,
        top_k=top,
        purifier=call.purifier,
        model=pipeline.profile.manifest.classifier,
        timing_ms=call.timing(),
        suspicious=suspicious,
        suspicion_score=score,
    )


async def purified_png(pipeline: Pipeline, data: bytes, options: Options, request_id: str) -> bytes:
    call = await Call.decode(pipeline, data, options, request_id)
    return await pipeline.in_codec(encode_png, await call.run("purify"))
