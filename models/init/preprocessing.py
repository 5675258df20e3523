"""What the user says of a model's input, in place of what was inferred, and that input in words."""

from dataclasses import dataclass

from pydantic import ValidationError

from pixrinse.models.errors import SetupError, explain
from pixrinse.models.geometry import Fit, Geometry, Interpolation
from pixrinse.models.loading.kinds.base import Preprocessing
from pixrinse.models.profile import Channels

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Overrides:
    """Each is the option of `pixrinse init` with that name. One number may stand for every channel."""

    size: int | None = None
    resize: int | None = None
    fit: Fit | None = None
    fill: Numbers | None = None
    interpolation: Interpolation | None = None
    channels: Channels | None = None
    range: int | None = None  # The value of white, before the mean is taken off.
    mean: Numbers | None = None
    std: Numbers | None = None

    def applied_to(self, inferred: Preprocessing) -> Preprocessing:
        channels = self.channels or inferred.channels
        if (channels == "grey") != (inferred.channels == "grey"):
            taken = "one channel" if inferred.channels == "grey" else "three channels"
            raise SetupError("invalid_request", f"The model takes {taken}, so --channels cannot be {channels}.")
        count = 1 if channels == "grey" else 3
        mean, std = self._normalisation() if self.range or self.mean or self.std else (inferred.mean, inferred.std)
        geometry = self._geometry(inferred.geometry)
        return Preprocessing(geometry, channels, _for_each(mean, count, "mean"), _for_each(std, count, "std"))

    def _normalisation(self) -> tuple[Numbers, Numbers]:
        """The mean and the deviation, for pixels from 0 to 1. Numbers above 1 can only be meant for 0 to 255."""
        if not self.range and not (self.mean and self.std):
            raise SetupError("invalid_request", "Give --mean and --std together. For no normalisation, give 0 and 1.")
        mean, std = self.mean or (0,), self.std or (1,)
        white = self.range or (255 if max(*mean, *std) > 1 else 1)
        if min(mean) < 0 or min(std) <= 0 or max(*mean, *std) > white:
            raise SetupError("invalid_request", f"--mean must be from 0, and --std above 0, both up to {white}.")
        return tuple(value / white for value in mean), tuple(value / white for value in std)

    def _geometry(self, inferred: Geometry) -> Geometry:
        size = self.size or inferred.size
        fit = self.fit or inferred.fit
        # One who asks to squash or pad wants the whole picture, unless they say what to crop.
        resize = size if self.fit in ("squash", "pad") else size * inferred.resize // inferred.size
        settings = {
            "size": size,
            "resize": self.resize or resize,
            "interpolation": self.interpolation or inferred.interpolation,
            "fit": fit,
            "fill": _for_each(self.fill or inferred.fill, 3, "fill"),
            "rounding": inferred.rounding,
        }
        try:
            return Geometry.model_validate(settings)
        except ValidationError as error:
            raise SetupError("invalid_request", f"The input's geometry is not valid: {explain(error)}.") from error


def describe_geometry(geometry: Geometry) -> str:
    size, resize = geometry.size, geometry.resize
    scaled = {"crop": "the short side", "squash": "both sides", "pad": "the long side"}[geometry.fit]
    steps = [f"{geometry.fit}: {scaled} to {resize} pixels ({geometry.interpolation})"]
    if geometry.fit == "pad":
        steps.append(f"on a fill of {listed(geometry.fill)}")
    if geometry.fit == "crop" or resize > size:
        steps.append(f"then the central {size}x{size}")
    return ", ".join(steps)


def describe_colour(preprocessing: Preprocessing) -> str:
    channels = "grey" if preprocessing.channels == "grey" else preprocessing.channels.upper()
    white = 255 if max(preprocessing.std) < 0.02 else 1
    mean = listed(tuple(white * value for value in preprocessing.mean))
    std = listed(tuple(white * value for value in preprocessing.std))
    return f"{channels} from 0 to {white}, mean {mean}, std {std}"


def listed(values: Numbers) -> str:
    """As an option takes them."""
    return ",".join(f"{value:.6g}" for value in (values[:1] if len(set(values)) == 1 else values))


def _for_each(values: Numbers, count: int, option: str) -> Numbers:
    if len(values) not in (1, count):
        raise SetupError("invalid_request", f"--{option} needs one number, or one for each of {count} channels.")
    return tuple(values) * (count // len(values))
