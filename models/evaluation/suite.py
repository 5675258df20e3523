"""Fits a specification to a profile: checks it, and fills in what the user left out."""

from typing import get_args

from pixrinse.models.assurance.certificates import find_smoother
from pixrinse.models.attacks import Form
from pixrinse.models.datasets.importing import Dataset
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.spec import SURROGATE, AttackSpec, CertifySpec, EvaluationSpec
from pixrinse.models.profile import NO_GRADIENTS, Profile

USUAL_RADII = (0.0, 0.125, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
HARDENED_STEPS = 100  # A hardened classifier withstands a short attack, which says little.
NO_ORIGINALS = (
    "The dataset was stored without its original files, so no attack can work at the uploaded size (`full_size`). "
    "Upload it again."
)


def resolve(spec: EvaluationSpec, profile: Profile, dataset: Dataset | None = None) -> EvaluationSpec:
    """The specification with its defaults filled in and its repeats dropped."""
    manifest = profile.manifest
    purifiers = list(dict.fromkeys(spec.purifiers or ["none", manifest.default_purifier]))
    if not set(purifiers) <= manifest.purifiers.keys():
        raise CallerError("unknown_purifier", f"The purifiers are {', '.join(manifest.purifiers)}.")
    if any(attack.surrogate == manifest.classifier for attack in spec.attacks):
        raise CallerError("invalid_request", "A surrogate must differ from the classifier. Choose another.")
    if not all(can_run(attack, profile) for attack in spec.attacks):
        raise CallerError("no_gradients", NO_GRADIENTS)
    asked = default_suite(profile) if spec.wants_suite else spec.attacks
    if dataset and not dataset.has_originals:
        if any(attack.full_size for attack in spec.attacks):
            raise CallerError("no_originals", NO_ORIGINALS)
        asked = [attack for attack in asked if not attack.full_size]
    attacks = list({attack.model_dump_json(): attack for attack in asked}.values())
    certify = spec.certify and _resolve_certify(spec.certify, profile)
    name = spec.name or (dataset.name if dataset else None)
    return spec.model_copy(update={"purifiers": purifiers, "attacks": attacks, "certify": certify, "name": name})


def default_suite(profile: Profile) -> list[AttackSpec]:
    """It has a transfer attack where the usual surrogate knows the profile's classes."""
    manifest = profile.manifest
    transfers = manifest.classifier != SURROGATE and (profile.knows_imagenet or SURROGATE in manifest.surrogates)
    hardened = manifest.purifiers[manifest.default_purifier].hardened_epsilon
    suite = [
        *(AttackSpec(name="pgd", epsilon=levels / 255) for levels in (2, 4, 8)),
        AttackSpec(name="fgsm", epsilon=8 / 255),
        AttackSpec(name="pgd", full_size=True),
        *(AttackSpec(name="aware", adapted=True, form=form) for form in get_args(Form)),
        *([AttackSpec(name="pgd", threat="transfer", epsilon=8 / 255)] if transfers else []),
        AttackSpec(name="retry", threat="query"),
        AttackSpec(name="square", threat="query", epsilon=8 / 255, steps=300),
        AttackSpec(name="pgd", threat="adaptive", epsilon=hardened, steps=HARDENED_STEPS if hardened else None),
    ]
    return [attack for attack in suite if can_run(attack, profile)]


def can_run(attack: AttackSpec, profile: Profile) -> bool:
    return profile.manifest.has_gradients or not attack.needs_gradients


def _resolve_certify(spec: CertifySpec, profile: Profile) -> CertifySpec:
    smoother = find_smoother(profile, spec.purifier)
    reach = smoother.largest_radius(spec)
    radii = sorted({*spec.radii}) or [radius for radius in USUAL_RADII if radius <= reach]
    return spec.model_copy(update={"purifier": smoother.purifier, "radii": radii})
