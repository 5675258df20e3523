"""Where classifier weights are: in the profile, or on Hugging Face."""

import json
import re
import subprocess
import sys
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

from pixrinse.models.errors import SetupError
from pixrinse.models.profile import Profile

FILE = "model.safetensors"
TAGGED = r"\w+\.\w+"  # An architecture, and the tag of its weights.
REPOSITORY = r"(hf[-_]hub:)?\w[\w.-]*/\w[\w.-]*"


def stock_weights(profile: Profile) -> Path:
    """The weights of a profile's undefended classifier."""
    own = profile.manifest.classifier_weights
    return profile.file(own) if own else classifier_weights(profile.manifest.classifier)


def surrogate_weights(profile: Profile, name: str) -> Path:
    own = profile.manifest.surrogates.get(name)
    return profile.file(own) if own else classifier_weights(name)


def classifier_weights(name: str) -> Path:
    """The published weights of a timm model, which is named as in timm or by its repository."""
    if "/" in name:
        return hub_file(name, FILE)
    # Most are under timm's own account. Once one is cached from there, timm need not be asked.
    cached = try_to_load_from_cache(f"timm/{name}", FILE) if re.fullmatch(TAGGED, name) else None
    return Path(cached) if isinstance(cached, str) else hub_file(*_published(name))


def model_config(source: str) -> dict[str, Any]:
    """The config.json of a model's folder or repository. It is empty if `source` is neither."""
    if Path(source).is_dir():
        path = Path(source, "config.json")
    elif re.fullmatch(REPOSITORY, source) and not Path(source).exists():
        path = hub_file(source, "config.json")
    else:
        return {}
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise SetupError("unknown_model", f"{path} is not a JSON object: {error}") from error


def hub_file(repository: str, file: str) -> Path:
    """Downloads a file from Hugging Face. Once it is cached, nothing is asked of the hub."""
    repository = repository.removeprefix("hf-hub:").removeprefix("hf_hub:")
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


def _published(name: str) -> tuple[str, str]:
    """The repository and the file that timm's configuration gives for a name."""
    if "torch" in sys.modules:
        where = _ask_timm(name)
    else:  # timm loads torch, which a CPU server would then hold for good.
        command = [sys.executable, "-P", "-m", __name__, name]
        where = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    if not where:
        raise SetupError("unknown_model", f"timm has no model named {name!r} with published weights.")
    return where[-2], where[-1]


def _ask_timm(name: str) -> list[str]:
    import timm

    try:
        config = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        return []
    if not (config and config.hf_hub_id):
        return []
    # A pickle is published with a safetensors file beside it, under these names.
    file = (config.hf_hub_filename or FILE).replace("pytorch_model.bin", FILE)
    return [config.hf_hub_id, str(PurePosixPath(file).with_suffix(".safetensors"))]


if __name__ == "__main__":
    print(*_ask_timm(sys.argv[1]))
