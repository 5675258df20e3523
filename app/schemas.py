"""The shapes of requests and answers. The gateway and the client share them, so they need only pydantic."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pixrinse.models.assurance.sampling import Sampling, Verdict
from pixrinse.models.errors import CallerError, explain

STRENGTH = "Multiplies the noise of pix2pix or diffusion. For sd it is img2img's strength, up to 1. Admin only."

ModelName = Annotated[str, Field(description="The profile's `name`.", examples=["pixrinse"])]
ModelVersion = Annotated[str, Field(description="The profile's `version`.", examples=["1"])]


def _absent(value: object) -> bool:
    return value is None


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")  # A mistyped option is an error, not a silent default.

    top_k: int = Field(5, ge=1, le=1000, description="How many classes to list.")
    purifier: str | None = Field(None, description="One that the operator has not allowed needs the admin token.")
    seed: int | None = Field(None, ge=0, lt=2**64, description="Replaces the secret noise seed. Admin only.")
    strength: float | None = Field(None, ge=0, le=4, description=STRENGTH)
    detect: bool = Field(False, description="Also say whether the image looks attacked. It takes a second pass.")


class CertifyOptions(Sampling):
    # Nobody may set these: a certificate needs fresh noise, of the profile's sigma.
    seed: ClassVar[None] = None
    strength: ClassVar[None] = None

    top_k: int = Field(5, ge=1, le=1000, description="Taken, as by /classify, and not used.")


class Prediction(BaseModel):
    label: str = Field(examples=["tabby"])
    class_id: int = Field(examples=[281])
    confidence: float = Field(description="A softmax score. It says nothing about attacks.", examples=[0.62])


class Timing(BaseModel):
    decode: float = Field(examples=[2.1])
    queue: float = Field(examples=[0.3])
    inference: float = Field(description="Of the whole batch that the image was in.", examples=[8.4])
    total: float = Field(examples=[11.2])


class Named(BaseModel):
    field: str | None = Field(None, exclude_if=_absent, description="In a multipart batch, the name of the part.")
    filename: str | None = Field(None, exclude_if=_absent, description="In a multipart batch, the name of its file.")


class Classification(Named, Prediction):
    request_id: str = Field(examples=["5f0c2a7e9b1d4c38a6e07d41c2b9f3aa"])
    top_k: list[Prediction]
    purifier: str = Field(examples=["pix2pix"])
    model: str = Field(examples=["resnet50.a1_in1k"])
    model_name: ModelName = "pixrinse"
    model_version: ModelVersion = "1"
    timing_ms: Timing
    suspicious: bool | None = Field(None, exclude_if=_absent, description="Only with `detect`.")
    suspicion_score: float | None = Field(None, exclude_if=_absent, description="From 0 to 1. Only with `detect`.")


class Certificate(Verdict):
    request_id: str = Field(examples=["5f0c2a7e9b1d4c38a6e07d41c2b9f3aa"])
    label: str | None = Field(examples=["tabby"])
    sigma: float = Field(examples=[0.2])
    samples: int = Field(examples=[200])
    alpha: float = Field(examples=[0.001])
    purifier: str = Field(examples=["diffusion-certify"])
    model: str = Field(examples=["resnet50.a1_in1k"])
    model_name: ModelName = "pixrinse"
    model_version: ModelVersion = "1"
    timing_ms: Timing


class Problem(BaseModel):
    type: str = "about:blank"
    title: str = Field(examples=["Unprocessable Entity"])
    status: int = Field(examples=[422])
    code: str = Field(description="Stable: programs may rely on it.", examples=["corrupt_image"])
    detail: str = Field(examples=["The JPEG file is truncated or corrupt."])
    request_id: str


class Failure(Named):
    error: Problem


class Batch(BaseModel):
    request_id: str
    results: list[Classification | Failure] = Field(description="One for each file, in order.")


class Status(BaseModel):
    model: str = Field(examples=["resnet50.a1_in1k"])
    model_name: ModelName = "pixrinse"
    model_version: ModelVersion = "1"
    profile_fingerprint: str
    default_purifier: str
    purifiers: list[str]
    workers: dict[str, str] = Field(description="Each warm worker's engine.", examples=[{"embedded": "openvino int8"}])


def checked[Model: BaseModel](kind: type[Model], /, **options: Any) -> Model:
    """Builds a model from options, or raises a CallerError. An option that is None keeps its default."""
    try:
        return kind.model_validate({name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise CallerError("invalid_request", explain(error)) from None
