"""The threats, attacks and attack options that an evaluation can name, described for `/info`.

What is valid is read from `AttackSpec`. Only the wording is kept here, and a name that has none is shown as it is.
"""

from typing import Any, get_args

from pydantic import BaseModel, Field

from pixrinse.models.attacks import ATTACKS
from pixrinse.models.evaluation.spec import AttackSpec, Threat
from pixrinse.models.evaluation.suite import can_run, default_suite
from pixrinse.models.profile import Profile

THREAT_WORDS = {
    "transfer": ("Another classifier", "Attacks a similar model, and hopes that the attack carries over."),
    "classifier": ("This classifier", "Has the classifier's weights, but not the purifier."),
    "query": ("Only an API key", "Cannot see inside the defence, but may call it many times."),
    "adaptive": ("The whole defence", "Attacks through all of it. It is slower, and usually beats a purifier."),
}
ATTACK_WORDS = {
    "fgsm": "One step along the gradient",
    "ifgsm": "Small steps along the gradient",
    "pgd": "Gradient steps from a random start",
    "aware": "PGD that expects mirrors and resizes",
    "momentum": "Gradient steps with momentum",
    "deepfool": "The nearest decision boundary",
    "cw": "Carlini and Wagner's smallest change",
    "upset": "One pattern for many images",
    "square": "Random squares, without gradients",
    "retry": "An aware attack, sent many times",
    "autoattack": "A standard set of strong attacks",
}


class ThreatInfo(BaseModel):
    name: str
    title: str = Field(description="What the attacker has.")
    description: str
    targets_defence: bool = Field(description="Whether it aims at the defended answer, not at a bare classifier's.")


class AttackInfo(BaseModel):
    name: str
    summary: str
    options: dict[str, Any] = Field(description="Those that it takes, with their defaults.")
    threats: dict[str, dict[str, Any]] = Field(description="Those that it runs under, and the options that each adds.")
    universal: bool = Field(description="If so, it needs two images or more.")


def describe_threats(profile: Profile) -> list[ThreatInfo]:
    """Those that can run on this profile. A transfer attack needs a second classifier that knows its classes."""
    threats = []
    for name in get_args(Threat):
        if name == "transfer" and _surrogate(profile) is None:
            continue
        title, description = THREAT_WORDS.get(name, (name, ""))
        example = next(attack for attack in ATTACKS if name in ATTACKS[attack].threats)
        targets_defence = AttackSpec(name=example, threat=name).meets_purifier
        threats.append(ThreatInfo(name=name, title=title, description=description, targets_defence=targets_defence))
    return threats


def describe_attacks(profile: Profile) -> list[AttackInfo]:
    offered = [threat.name for threat in describe_threats(profile)]
    described = []
    for name, attack in ATTACKS.items():
        specs = [AttackSpec(name=name, threat=threat) for threat in offered if threat in attack.threats]
        threats = {spec.threat: _added_options(spec, profile) for spec in specs if can_run(spec, profile)}
        summary = ATTACK_WORDS.get(name, "")
        described.append(
            AttackInfo(name=name, summary=summary, options=attack.options, threats=threats, universal=attack.universal)
        )
    return described


def describe_options() -> dict[str, dict[str, Any]]:
    """A JSON Schema for each option of an attack, without the `null` that stands for its default."""
    schemas = {}
    for name, schema in AttackSpec.model_json_schema()["properties"].items():
        if name not in ("name", "threat"):
            value_schema = schema.get("anyOf", [schema])[0]
            schemas[name] = value_schema | {"title": schema["title"], "description": schema.get("description", "")}
    return schemas


def _added_options(spec: AttackSpec, profile: Profile) -> dict[str, Any]:
    """The options that an attack takes under a threat, beyond its own, with their defaults."""
    names = spec.model_fields_set - {"name", "threat", "norm", *spec.attack.options}
    added = {name: value for name, value in spec if name in names}
    if "surrogate" in added:
        added["surrogate"] = _surrogate(profile)
    return added


def _surrogate(profile: Profile) -> str | None:
    usual = [attack.surrogate for attack in default_suite(profile) if attack.surrogate]
    own = [name for name in profile.manifest.surrogates if name != profile.manifest.classifier]
    return next(iter(usual + own), None)
