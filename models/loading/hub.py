"""Where classifier weights are: in the profile, or on Hugging Face."""

from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from pixrinse.models.errors import SetupError
from pixrinse.models.profile import Profile

FILE = "model.safetensors"


def stock_weights(profile: Profile) -> Path:
    """The weights of a profile's undefended classifier."""
    own = profile.manifest.classifier_weights
    return profile.file(own) if own else classifier_weights(profile.manifest.classifier)


def surrogate_weights(profile: Profile, name: str) -> Path:
    own = profile.manifest.surrogates.get(name)
    return profile.file(own) if own else classifier_weights(name)


def classifier_weights(name: str) -> Path:
    """The published weights of a timm model."""
    return hub_file(name, FILE)


def hub_file(name: str, file: str) -> Path:
    """Once the file is cached, nothing is asked of the hub."""
    repository = _repository(name)
    try:
        cached = try_to_load_from_cache(repository, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
    except Exception as error:
        raise SetupError(
            "download_failed",
            f"Could not download {repository} from {constants.ENDPOINT} ({type(error).__name__}). Check the name, the "
            "network and HTTPS_PROXY, and that HF_HUB_OFFLINE is not set. Without a network, run "
            f"`hf download {repository} {file}` elsewhere and copy that machine's cache to {constants.HF_HUB_CACHE}.",
        ) from error


def _repository(name: str) -> str:
    if "/" in name:
        return name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if "." in name:
        return f"timm/{name}"
    import timm  # It loads torch, so only a name without a tag pays for it.

    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not (config and config.hf_hub_id):
        raise SetupError("unknown_model", f"timm has no model named {name!r} with published weights.")
    return config.hf_hub_id
