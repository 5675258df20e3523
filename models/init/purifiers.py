"""Fits the built-in profile's purifiers to another classifier."""

import math
from typing import Any

from pixrinse.models.looks import ONE_SIZE_ZOOM, SMALL
from pixrinse.models.profile import Profile, PurifierSpec

UNADAPTED_NOISE = 0.7  # Of pix2pix's. A classifier that was not trained on its noise loses too much to all of it.


def purifiers_for(built_in: Profile, size: int, mirror: bool, same_classifier: bool) -> dict[str, PurifierSpec]:
    """Adapted layers and detection thresholds suit only the classifier and the settings that they were made with."""
    purifiers = {}
    for name, spec in built_in.manifest.purifiers.items():
        settings = _fitted(spec.settings, built_in.manifest.input.size, size, mirror)
        if not (same_classifier and settings == spec.settings):
            if spec.kind == "pix2pix":
                settings |= {key: round(UNADAPTED_NOISE * settings[key], 4) for key in ("luma_noise", "chroma_noise")}
            changes = {"settings": settings, "classifier_weights": None, "detection_threshold": None}
            spec = spec.model_copy(update=changes)
        purifiers[name] = spec
    return purifiers


def output_sizes(settings: dict[str, Any]) -> set[int]:
    """The sizes, apart from the input's, at which a purifier with these settings gives images."""
    nested = [value for value in settings.values() if isinstance(value, dict)]
    return {part["size"] for part in (settings, *nested) if "size" in part}


def for_one_size(spec: PurifierSpec, size: int) -> PurifierSpec:
    """For a classifier that resizes all it is given. A first look would cost it as much as the full one."""
    settings = {key: value for key, value in spec.settings.items() if key != "first_look"}
    if spec.kind == "pix2pix" and size >= SMALL:
        settings |= {"size": 8 * math.ceil(size / 8), "zoom": ONE_SIZE_ZOOM}
    return spec.model_copy(update={"settings": settings})


def _fitted(settings: dict[str, Any], old_size: int, new_size: int, mirror: bool) -> dict[str, Any]:
    """The networks are convolutional, so they take any size that is a multiple of 8."""
    fitted = dict(settings)
    for key, value in settings.items():
        if isinstance(value, dict):
            fitted[key] = _fitted(value, old_size, new_size, mirror)
        elif key == "mirror":
            fitted[key] = value and mirror
        elif key == "size":
            smallest = 8 * math.ceil(min(new_size, SMALL) / 8)
            fitted[key] = max(smallest, 8 * round(value * new_size / old_size / 8))
    return fitted
