"""A profile describes one deployment. Reading one needs no torch, so that gateways can."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveInt, ValidationError, model_validator

from pixrinse.models.errors import SetupError, explain
from pixrinse.models.geometry import Geometry
from pixrinse.models.loading.labels import is_imagenet, read_labels
from pixrinse.models.migrations import migrate
from pixrinse.models.system.files import file_hash, replacing

BUILT_IN = Path(__file__).parent / "weights"
MANIFEST = "profile.json"
DEFAULT_NAME = "pixrinse"
DEFAULT_VERSION = "1"
NO_GRADIENTS = (
    "This classifier runs only in ONNX Runtime, which gives no gradients. Training and export need them, as does every "
    "attack but `square` and those of the transfer threat. Run `pixrinse init` on its float32 form or its weights."
)

# Safe in a path, a header and a metric's label. A version may be typed as a number.
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$", coerce_numbers_to_str=True)]
Colour = tuple[Annotated[float, Field(ge=0, le=1)], ...]  # A number for each of the classifier's channels.
Channels = Literal["rgb", "bgr", "grey"]


def _unset(value: object) -> bool:
    """Optional fields are left out of dumps, so that a profile without them keeps its fingerprint."""
    return not value


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PurifierSpec(Strict):
    kind: str
    weights: str | None = None
    classifier_weights: str | None = None  # Those that replace the stock classifier's, behind this purifier.
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    detection_threshold: float | None = Field(None, exclude_if=lambda value: value is None)
    # A folder with another profile, whose classifier stands behind this purifier in place of the stock one.
    classifier_profile: Identifier | None = Field(None, exclude_if=_unset)
    # How many logits the stock classifier may add to those of the classifier behind this purifier. See `dial.py`.
    dial: float = Field(0, ge=0, le=1000, exclude_if=_unset)
    # The attack that the classifier behind this purifier was trained against, if it is hardened.
    hardened_epsilon: float | None = Field(None, ge=1 / 255, lt=1, exclude_if=_unset)

    @property
    def own_classifier(self) -> str | None:
        """The file or folder of the classifier behind it, if that is not the stock one."""
        return self.classifier_profile or self.classifier_weights

    @property
    def on_demand(self) -> bool:
        """Whether it needs a large download, and so loads only where it is enabled."""
        return self.kind == "sd" or "checkpoint" in self.settings


class Manifest(Strict):
    """The contents of profile.json. File names are relative to its folder."""

    format_version: Literal[2]
    name: Identifier = Field(DEFAULT_NAME, exclude_if=lambda name: name == DEFAULT_NAME)
    version: Identifier = Field(DEFAULT_VERSION, exclude_if=lambda version: version == DEFAULT_VERSION)
    classifier: str  # Its name, which answers carry. What that means to the loader depends on its kind.
    classifier_kind: str = Field("timm", exclude_if=lambda kind: kind == "timm")  # One of loading/kinds.
    classifier_options: dict[str, JsonValue] = Field(default_factory=dict, exclude_if=_unset)  # For that kind.
    classifier_code: tuple[str, ...] = Field((), exclude_if=_unset)  # The Python files of a user's own network.
    classifier_weights: str | None = Field(None, exclude_if=_unset)  # In place of the published ones.
    classifier_size: PositiveInt | None = Field(None, exclude_if=_unset)  # It resizes whatever it is given to this.
    classifier_channels: Channels = Field("rgb", exclude_if=lambda channels: channels == "rgb")
    classifier_mean: Colour | None = Field(None, exclude_if=_unset)
    classifier_std: Colour | None = Field(None, exclude_if=_unset)
    classifier_probabilities: bool = Field(False, exclude_if=_unset)  # Whether it gives those, and not logits.
    surrogates: dict[str, str] = Field(default_factory=dict, exclude_if=_unset)  # A timm name to its weights.
    labels: str
    input: Geometry
    purifiers: dict[str, PurifierSpec]
    default_purifier: str
    certifier: str | None = None  # The purifier behind /certify. Without it, the first of the kind `diffusion`.

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        return migrate("profile", stored)

    @model_validator(mode="after")
    def _default_exists(self) -> Self:
        if self.default_purifier not in self.purifiers:
            raise ValueError(f"default_purifier {self.default_purifier!r} is not among the purifiers")
        certifier = self.purifiers.get(self.certifier or "")
        if certifier and certifier.kind != "diffusion":
            raise ValueError(f"certifier {self.certifier!r} is not of the kind diffusion")
        if self.purifiers.get("none") != PurifierSpec(kind="none"):
            raise ValueError('purifiers must include "none": {"kind": "none"}, the baseline of evaluations')
        if 0 in (self.classifier_std or ()):
            raise ValueError("classifier_std must be above 0")
        channels = 1 if self.classifier_channels == "grey" else 3
        given = [values for values in (self.classifier_mean, self.classifier_std) if values is not None]
        if any(len(values) != channels for values in given):
            raise ValueError(f"classifier_mean and classifier_std need a number for each of {channels} channels")
        return self

    @property
    def has_gradients(self) -> bool:
        return self.classifier_kind != "onnxruntime"

    def save(self, folder: Path) -> None:
        with replacing(folder / MANIFEST) as draft:
            draft.write_text(self.model_dump_json(indent=2, exclude_none=True) + "\n", "utf-8")


class Profile:
    def __init__(self, source: str | Path = BUILT_IN / "default") -> None:
        """`source` is a folder. A string may also be a built-in name, unless a profile of the user's has that name."""
        built_in = {folder.name: folder for folder in BUILT_IN.iterdir()}
        folder = Path(source).expanduser()
        if source in built_in and not (folder / MANIFEST).exists():
            folder = built_in[str(source)]
        self.folder = folder.resolve()
        try:
            self.manifest = Manifest.model_validate_json((self.folder / MANIFEST).read_text("utf-8-sig"))
            self.names = read_labels(self.folder / self.manifest.labels)
        except (OSError, UnicodeError) as error:
            raise SetupError(
                "bad_profile",
                f"Cannot read the profile '{source}': {error}. A profile is a built-in name ({', '.join(built_in)}), "
                f"or a folder with {MANIFEST} and a labels file, both in UTF-8.",
            ) from error
        except ValidationError as error:
            raise SetupError("bad_profile", f"{self.folder / MANIFEST} is not valid: {explain(error)}") from error
        self.labels = [names[0] for names in self.names]

    def adapter(self, purifier: str) -> str:
        """The purifier whose classifier this one uses: itself, or `none` for the stock classifier."""
        return purifier if self.manifest.purifiers[purifier].own_classifier else "none"

    def classifier_profile(self, purifier: str) -> Profile | None:
        """The profile that lends its classifier to this purifier, if one does."""
        name = self.manifest.purifiers[purifier].classifier_profile
        if name is None:
            return None
        lender = Profile(self.folder / name)
        self.require_same_classes(lender)
        return lender

    def require_same_classes(self, other: Profile) -> None:
        """Refuses a profile with more or fewer classes, or with one of these in another place. Names may differ."""
        ours, theirs = self.labels, other.labels
        if len(ours) != len(theirs):
            message = f"{other.folder} has {len(theirs)} classes, and {self.folder} has {len(ours)}."
            raise SetupError("bad_profile", message)
        if self.knows_imagenet and other.knows_imagenet:
            return
        for index, label in enumerate(theirs):
            if label != ours[index] and label in ours:
                message = f"{label!r} is class {index} in {other.folder}, and {ours.index(label)} in {self.folder}."
                raise SetupError("bad_profile", message)

    def settings(self, purifier: str) -> dict[str, Any]:
        """A `checkpoint` that names a folder, from the profile's own, becomes a path. Any other is a hub id."""
        settings = self.manifest.purifiers[purifier].settings
        name = settings.get("checkpoint")
        if name and isinstance(name, str):
            folder = self.folder / Path(name).expanduser()
            if folder.exists():
                return {**settings, "checkpoint": folder}
        return dict(settings)

    def files(self, purifier: str) -> dict[str, Path]:
        """Its `weights` and `classifier_weights`, where it has them."""
        names = self.manifest.purifiers[purifier].model_dump(include={"weights", "classifier_weights"})
        return {role: self.file(name, purifier) for role, name in names.items() if name}

    def file(self, name: str, owner: str = "classifier") -> Path:
        path = self.folder / name
        if not path.is_file():
            raise SetupError("bad_profile", f"The weights of {owner!r} are missing: {path}")
        return path

    @cached_property
    def classifier_id(self) -> str:
        """Names the stock classifier, down to its weights. A purifier's `classifier_weights` must note it."""
        own = self.manifest.classifier_weights
        return f"{self.manifest.classifier}@{file_hash(self.file(own))[:16]}" if own else self.manifest.classifier

    @cached_property
    def knows_imagenet(self) -> bool:
        """Whether its classes are ImageNet's, in their usual order, so that published models can be its surrogates."""
        return is_imagenet(self.names)

    @cached_property
    def classes_hash(self) -> str:
        return hashlib.sha256("\n".join(self.labels).encode()).hexdigest()[:16]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two profiles exactly when they describe the same defence, wherever they are stored."""
        parts = [json.dumps(self.manifest.model_dump(), sort_keys=True), self.classes_hash]
        parts += [file_hash(path) for name in sorted(self.manifest.purifiers) for path in self.files(name).values()]
        own = [self.manifest.classifier_weights, *(file for _, file in sorted(self.manifest.surrogates.items()))]
        parts += [file_hash(self.file(name)) for name in (*own, *self.manifest.classifier_code) if name]
        lenders = map(self.classifier_profile, sorted(self.manifest.purifiers))
        parts += [lender.fingerprint for lender in lenders if lender]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
