"""Classifier weights from Hugging Face: the only code that reaches the network."""

from pathlib import Path

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from pixrinse.models.errors import SetupError

FILE = "model.safetensors"


def classifier_weights(name: str) -> Path:
    """The weights of a timm model. Once they are cached, nothing is asked of the hub."""
    repository = f"timm/{name}"
    try:
        cached = try_to_load_from_cache(repository, FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, FILE))
    except Exception as error:
        raise SetupError(
            "download_failed",
            f"Could not download {repository} from {constants.ENDPOINT} ({type(error).__name__}). Check the name, the "
            "network and HTTPS_PROXY, and that HF_HUB_OFFLINE is not set. Without a network, run "
            f"`hf download {repository} {FILE}` elsewhere and copy that machine's cache to {constants.HF_HUB_CACHE}.",
        ) from error
