"""A profile describes one deployment. Reading one needs no torch, so that gateways can."""

import hashlib
import json
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveInt, ValidationError, model_validator

from pixrinse.models.errors import SetupError

BUILT_IN = Path(__file__).parent / "weights"
MANIFEST = "profile.json"


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Geometry(Strict):
    """The short side goes to `resize` pixels, and the central square of `size` is kept."""

    size: PositiveInt
    resize: PositiveInt
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.resize < self.size:
            raise ValueError("resize must be at least size")
        return self


class PurifierSpec(Strict):
    kind: str
    weights: str | None = None
    classifier_weights: str | None = None  # Those that replace the stock classifier's, behind this purifier.
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    detection_threshold: float | None = Field(None, exclude_if=lambda value: value is None)

    @property
    def on_demand(self) -> bool:
        """Whether it needs a large download, and so loads only where it is enabled."""
        return self.kind == "sd" or "checkpoint" in self.settings


class Manifest(Strict):
    """The contents of profile.json. File names are relative to its folder."""

    format_version: Literal[1]
    classifier: str
    labels: str
    input: Geometry
    purifiers: dict[str, PurifierSpec]
    default_purifier: str

    @model_validator(mode="after")
    def _default_exists(self) -> Self:
        if self.default_purifier not in self.purifiers:
            raise ValueError(f"default_purifier {self.default_purifier!r} is not among the purifiers")
        if self.purifiers.get("none") != PurifierSpec(kind="none"):
            raise ValueError('purifiers must include "none": {"kind": "none"}, the baseline of evaluations')
        return self


class Profile:
    def __init__(self, source: str | Path = "default") -> None:
        """`source` is a built-in name or a folder."""
        built_in = {folder.name: folder for folder in BUILT_IN.iterdir()}
        self.folder = built_in.get(str(source), Path(source).expanduser()).resolve()
        try:
            self.manifest = Manifest.model_validate_json((self.folder / MANIFEST).read_text("utf-8-sig"))
            lines = (self.folder / self.manifest.labels).read_text("utf-8-sig").strip().splitlines()
        except (OSError, UnicodeError) as error:
            raise SetupError(
                "bad_profile",
                f"Cannot read the profile '{source}': {error}. A profile is a built-in name ({', '.join(built_in)}), "
                f"or a folder with {MANIFEST} and a labels file, both in UTF-8.",
            ) from error
        except ValidationError as error:
            raise SetupError("bad_profile", f"{self.folder / MANIFEST} is not valid: {explain(error)}") from error
        # A line holds one class: the name to show, then any other names, with commas between.
        self.names = [[" ".join(name.split()) for name in line.split(",")] for line in lines]
        self.labels = [names[0] for names in self.names]
        if "" in self.labels:
            line = self.labels.index("") + 1
            raise SetupError("bad_profile", f"Line {line} of {self.folder / self.manifest.labels} names no class.")

    def adapter(self, purifier: str) -> str:
        """The purifier whose classifier this one uses: itself, or `none` for the stock classifier."""
        return purifier if self.manifest.purifiers[purifier].classifier_weights else "none"

    def files(self, purifier: str) -> dict[str, Path]:
        """Its `weights` and `classifier_weights`, where it has them."""
        names = self.manifest.purifiers[purifier].model_dump(include={"weights", "classifier_weights"})
        paths = {role: self.folder / name for role, name in names.items() if name}
        for path in paths.values():
            if not path.is_file():
                raise SetupError("bad_profile", f"The weights of {purifier!r} are missing: {path}")
        return paths

    @cached_property
    def classes_hash(self) -> str:
        return hashlib.sha256("\n".join(self.labels).encode()).hexdigest()[:16]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two profiles exactly when they describe the same defence, wherever they are stored."""
        parts = [json.dumps(self.manifest.model_dump(), sort_keys=True), self.classes_hash]
        parts += [file_hash(path) for name in sorted(self.manifest.purifiers) for path in self.files(name).values()]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def explain(error: ValidationError) -> str:
    """One line, without the offending values, which may be secrets."""
    return "; ".join(": ".join(filter(None, [".".join(map(str, e["loc"])), e["msg"]])) for e in error.errors())
