"""The kinds of purifier that a profile can name. To add one, write a `Purifier` and list it here."""

from pydantic import ValidationError

from pixrinse.models.errors import SetupError, explain
from pixrinse.models.loading.weightfiles import load_weights
from pixrinse.models.looks import purifier_of
from pixrinse.models.profile import Profile
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.purifiers.diffusion import Diffusion
from pixrinse.models.purifiers.jpeg import Jpeg
from pixrinse.models.purifiers.me_net import MeNet
from pixrinse.models.purifiers.nl_means import NonLocalMeans
from pixrinse.models.purifiers.pix2pix import Pix2Pix
from pixrinse.models.purifiers.resize import Resize
from pixrinse.models.purifiers.sd import StableDiffusion
from pixrinse.models.purifiers.squeezing import FeatureSqueezing
from pixrinse.models.purifiers.total_variation import TotalVariation
from pixrinse.models.purifiers.wiener import Wiener

KINDS: dict[str, type[Purifier]] = {
    "none": Purifier,
    "pix2pix": Pix2Pix,
    "diffusion": Diffusion,
    "sd": StableDiffusion,
    "resize": Resize,
    "wiener": Wiener,
    "jpeg": Jpeg,
    "tv": TotalVariation,
    "nl-means": NonLocalMeans,
    "squeeze": FeatureSqueezing,
    "me-net": MeNet,
}


def load_purifier(profile: Profile, name: str) -> Purifier:
    spec = profile.manifest.purifiers[name]
    if spec.kind not in KINDS:
        raise SetupError("bad_profile", f"{name!r} is of kind {spec.kind!r}; the kinds are {', '.join(KINDS)}.")
    path = profile.files(name).get("weights")
    try:
        purifier = KINDS[spec.kind](profile.manifest.input.size, **profile.settings(name))
        if path or not spec.on_demand:  # A checkpoint brings its own weights.
            purifier.load_state_dict(load_weights(path)[0] if path else {})
    except (TypeError, ValueError, RuntimeError) as error:
        reason = explain(error) if isinstance(error, ValidationError) else " ".join(str(error).split())[:300]
        raise SetupError("bad_profile", f"The settings and weights of {name!r} do not fit: {reason}") from error
    return purifier.eval().requires_grad_(False)


def load_look(profile: Profile, name: str) -> Purifier:
    """A purifier by its own name, or its first look by the name that `looks.first_look_of` gives."""
    purifier = load_purifier(profile, purifier_of(name))
    return purifier if name == purifier_of(name) else purifier.looks()[0]
