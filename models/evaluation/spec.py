"""What a user asks for. Checking it needs no torch."""

import math
import operator
import re
from typing import Annotated, Any, Literal, Self, cast

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, field_serializer, field_validator, model_validator
from pydantic_core.core_schema import ValidationInfo

from pixrinse.models.assurance.sampling import Sampling
from pixrinse.models.attacks import ATTACKS, Attack, Form
from pixrinse.models.datasets.records import Name

Threat = Literal["transfer", "classifier", "query", "adaptive"]
Size = Annotated[float, Field(gt=0, le=1000), WithJsonSchema({"type": ["number", "string"], "examples": ["4/255"]})]

ALIASES = {"carliniwagner": "cw", "cwl2": "cw", "bim": "ifgsm"}
SURROGATE = "resnet18.a1_in1k"
RESIZABLE = ("fgsm", "ifgsm", "pgd")  # The attacks that take `full_size`.


def show_size(value: float) -> str:
    levels = value * 255
    return f"{round(levels)}/255" if math.isclose(levels, round(levels)) else repr(value)


class AttackSpec(BaseModel):
    """Options that are left out get the attack's defaults, which are then recorded."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str = Field(description=f"One of {', '.join(ATTACKS)}.")
    threat: Threat = "classifier"
    norm: Literal["linf", "l2"] | None = None
    epsilon: Size | None = None
    steps: int | None = Field(None, ge=1, le=100_000)
    step_size: Size | None = None
    targeted: bool | None = Field(None, description="Aim each image at a random wrong class.")
    form: Form | None = Field(None, description="Whether the change is free, alike in all channels, or half as fine.")
    tries: int | None = Field(None, ge=1, le=10_000, description="How many times the attacked image is sent.")
    overshoot: float | None = Field(None, ge=0, le=10)
    confidence: float | None = Field(None, ge=0, le=100)
    searches: int | None = Field(None, ge=1, le=20)
    targets: int | None = Field(None, ge=2, le=100)
    surrogate: str | None = Field(None, pattern=r"^[A-Za-z0-9][\w.-]{0,99}$", description="A timm model, for transfer.")
    adapted: bool | None = Field(None, description="Attack the classifier as the default purifier adapts it.")
    draws: int | None = Field(None, ge=1, le=1000, description="Noise draws for each adaptive gradient.")
    full_size: bool = Field(
        False, exclude_if=operator.not_, description="Attack each file at its own size, through the resize."
    )

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        plain = re.sub(r"[-_& ]", "", name.lower())
        known = ALIASES.get(plain, name if name in ATTACKS else plain)
        if known not in ATTACKS:
            raise ValueError(f"the attacks are {', '.join(ATTACKS)}")
        return known

    @field_validator("epsilon", "step_size", mode="before")
    @classmethod
    def _in_pixel_units(cls, value: Any, info: ValidationInfo) -> float | None:
        if value is None:
            return None
        parts = str(value).split("/")
        try:
            size = float(parts[0]) / (float(parts[1]) if len(parts) == 2 else 1 if len(parts) == 1 else 0)
        except ValueError, ZeroDivisionError:
            raise ValueError("write a number such as 0.03, or a fraction such as 8/255") from None
        if info.data.get("norm") != "l2":
            if size > 1 or (size == 1 and len(parts) == 1):
                raise ValueError(f"pixels run from 0 to 1, so {value} is too large. Did you mean '{size:g}/255'?")
            if info.field_name == "epsilon" and size * 255 < 1 - 1e-6:
                raise ValueError("it is under 1/255, so rounding to 8 bits would undo the attack")
        return size

    @field_serializer("epsilon", "step_size", when_used="json-unless-none")
    def _as_fraction(self, value: float) -> float | str:
        return value if self.norm == "l2" else show_size(value)

    @model_validator(mode="after")
    def _fill_defaults(self) -> Self:
        if "threat" not in self.model_fields_set:
            self.threat = cast(Threat, self.attack.threats[0])
        if self.threat not in self.attack.threats:
            raise ValueError(f"{self.name} runs only under these threats: {', '.join(self.attack.threats)}")
        defaults: dict[str, Any] = {"norm": self.attack.norm} | self.attack.options
        if self.threat == "transfer":
            defaults["surrogate"] = SURROGATE
        elif self.threat == "adaptive":
            defaults["draws"] = 20 if self.attack.gradients else 1
        elif self.threat == "classifier" or self.attack.gradients:
            defaults["adapted"] = False
        if self.name in RESIZABLE:
            defaults["full_size"] = False
        if self.norm == "l2" and "epsilon" in defaults:
            defaults["epsilon"] = 3.0
        given = self.model_dump(exclude={"name", "threat"}, exclude_none=True)
        if foreign := given.keys() - defaults.keys():
            raise ValueError(
                f"{self.name} under the {self.threat} threat takes {', '.join(defaults)}; not {', '.join(foreign)}"
            )
        if "norm" not in self.attack.options and self.norm not in (None, self.attack.norm):
            raise ValueError(f"{self.name} works only in {self.attack.norm}")
        for option, value in (defaults | given).items():
            setattr(self, option, value)
        return self

    @property
    def attack(self) -> Attack:
        return ATTACKS[self.name]

    @property
    def meets_purifier(self) -> bool:
        """Whether the attack is made against a purifier, and so must be made again for each."""
        return self.threat in ("query", "adaptive")

    @property
    def needs_gradients(self) -> bool:
        """Those of the profile's classifier. A transfer attack takes them from its surrogate."""
        return self.attack.gradients and self.threat != "transfer"

    @property
    def title(self) -> str:
        """The name, with the budget, the steps, and whatever else is not the default."""
        usual = AttackSpec(name=self.name, threat=self.threat)
        words = [self.name]
        if self.epsilon:
            words.append(f"L2 {self.epsilon:g}" if self.norm == "l2" else show_size(self.epsilon))
        for option, value in self.model_dump(mode="json", exclude={"name", "threat", "norm", "epsilon"}).items():
            if value is not None and (option == "steps" or getattr(self, option) != getattr(usual, option)):
                words.append(option if value is True else f"{option} {value}")
        return ", ".join([" ".join(words[:2]), *words[2:]] if self.epsilon else words)


class CertifySpec(Sampling):
    radii: list[Annotated[float, Field(ge=0)]] = Field(
        [], max_length=32, description="Where to report certified accuracy. By default, the usual radii within reach."
    )


class EvaluationSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    dataset: str = Field(description="The id that the upload gave.")
    limit: int | None = Field(None, ge=1, description="Use this many images, chosen at random by the seed.")
    seed: int = Field(0, ge=0, lt=2**63)
    purifiers: list[str] = Field([], max_length=32, description="By default, `none` and the default purifier.")
    attacks: list[AttackSpec] = Field([], max_length=64, description="If left out, a suite; or with `certify`, none.")
    votes: int = Field(5, ge=1, le=101, description="Draws of a random purifier, for its worst case and majority.")
    batch: int = Field(8, ge=1, le=256, description="Images in a shard.")
    certify: CertifySpec | None = Field(None, description="Certify the clean images. `true` takes the defaults.")
    name: Name | None = Field(None, description="By default, the dataset's.")
    trust_labels: bool = Field(False, description="Go on even if the labels do not fit the classifier.")

    @model_validator(mode="before")
    @classmethod
    def _null_attacks_are_left_out(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("attacks") is None:
            return {name: value for name, value in fields.items() if name != "attacks"}
        return fields

    @property
    def judged(self) -> list[str]:
        """The purifiers that are on trial. `none` is only their baseline, unless it is alone."""
        return [name for name in self.purifiers if name != "none"] or self.purifiers

    @property
    def wants_suite(self) -> bool:
        """An empty list of attacks means none. Only leaving the list out asks for the suite."""
        return "attacks" not in self.model_fields_set and not self.certify

    @field_validator("certify", mode="before")
    @classmethod
    def _as_switch(cls, value: Any) -> Any:
        return {} if value is True else None if value is False else value
