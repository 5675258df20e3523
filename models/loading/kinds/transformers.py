"""Image classifiers of Hugging Face's transformers. The library is slow to import, so each function does that."""

import json
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file

from pixrinse.models.errors import SetupError
from pixrinse.models.geometry import Geometry, interpolation_like, to_square
from pixrinse.models.loading.hub import model_config
from pixrinse.models.loading.kinds.base import WEIGHTS, Found, Kind, Preprocessing, square_side, weights_file
from pixrinse.models.loading.weightfiles import load_weights, save_weights
from pixrinse.models.profile import Channels, Profile
from pixrinse.models.system.messages import one_line

PHOTO = Path(__file__).parents[2] / "samples/cat.jpg"  # It is not square, so each geometry makes another picture of it.
MAX_MISMATCH = 0.03  # Of the processor's picture and ours, where white is 1.


class Transformers(Kind):
    name = "transformers"

    def read(self, source: str, size: int | None) -> Found | None:
        if "model_type" not in model_config(source):
            return None
        library = _library()
        try:
            network = _from_pretrained(library.AutoModelForImageClassification, source, source)
            processor = library.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        except SetupError:
            raise
        except Exception as error:  # The hub, the readers of each format and transformers all have errors of their own.
            message = f"transformers cannot load {source} as an image classifier with a processor: {one_line(error)}"
            raise SetupError("unknown_model", message) from error
        config = network.config
        labels = [config.id2label[index] for index in range(config.num_labels)]
        options = json.loads(config.to_json_string(use_diff=False))
        for key in ("id2label", "label2id", "_name_or_path"):
            options.pop(key, None)
        return Found(
            self,
            name=Path(source).resolve().name if Path(source).is_dir() else source,
            network=network,
            preprocessing=_preprocessing_of(processor, grey=getattr(config, "num_channels", 3) == 1),
            stated={"geometry", "colour"},
            options=options | {"num_labels": len(labels)},
            labels=None if labels[0] == "LABEL_0" else labels,
        )

    def save(self, found: Found, folder: Path) -> str:
        """Under the names of a saved model, which later versions of transformers go on reading."""
        tensors: dict[str, torch.Tensor] = {}
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            found.network.save_pretrained(scratch)
            for shard in Path(scratch).glob("*.safetensors"):
                tensors |= load_file(shard)
            save_weights(folder / WEIGHTS, tensors, {})
        return WEIGHTS

    def load(self, profile: Profile) -> Any:
        library, path = _library(), weights_file(profile)
        tensors, _ = load_weights(path, foreign=True)
        try:
            config = library.AutoConfig.for_model(**profile.manifest.classifier_options)
            model_class = library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
            if isinstance(model_class, tuple):  # Such as DeiT, with and without its teacher.
                model_class = next(each for each in model_class if each.__name__ in config.architectures)
            return _from_pretrained(model_class, None, str(path), config=config, state_dict=tensors)
        except (KeyError, TypeError, ValueError, RuntimeError, StopIteration) as error:
            raise SetupError("bad_profile", f"{path} does not fit classifier_options: {one_line(error)}") from error


def _library() -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers


def _from_pretrained(model_class: Any, source: str | None, shown: str, **options: Any) -> Any:
    """transformers fills a layer that has no weights with random ones, and would then give random answers."""
    network, report = model_class.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True, trust_remote_code=False, **options
    )
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise SetupError("unknown_model", f"{shown} is no trained classifier: it lacks {', '.join(missing[:3])}.")
    return network


def _preprocessing_of(processor: Any, grey: bool) -> Preprocessing:
    """Each family's processor reads its settings in a way of its own, so this goes by what it does to pictures."""
    mode = "L" if grey else "RGB"

    def process(image: Image.Image) -> NDArray[np.float64]:
        """Gives (height, width, channels)."""
        values = processor(images=image.convert(mode), return_tensors="pt")["pixel_values"][0]
        return np.asarray(values.permute(1, 2, 0), np.float64)

    photo = Image.open(PHOTO).convert(mode)
    processed = process(photo)
    size = square_side(*processed.shape[:2])
    middle = (size // 2, size // 2)
    black, white, red = (process(Image.new("RGB", photo.size, colour))[middle] for colour in ("black", "white", "red"))
    std = 1 / (white - black)
    mean = -black * std
    channels: Channels = "grey" if grey else "rgb" if (red * std + mean).argmax() == 0 else "bgr"
    picture = (processed * std + mean)[..., :: -1 if channels == "bgr" else 1]

    def mismatch(geometry: Geometry) -> float:
        ours = np.atleast_3d(np.asarray(to_square(photo, photo.size, geometry))) / 255
        return float(np.abs(ours - picture).mean())

    geometry = min(_geometries(processor, size), key=mismatch)
    if mismatch(geometry) > MAX_MISMATCH:
        raise SetupError("unknown_model", f"{type(processor).__name__} does more than crop or squash, and normalise.")
    return Preprocessing(geometry, channels, _rounded(mean), _rounded(std))


def _geometries(processor: Any, size: int) -> list[Geometry]:
    """All that the processor's settings might mean."""
    sides = {size, *(side for side in dict(processor.size).values() if side)}
    shares = {1, 0.875, getattr(processor, "crop_pct", None) or 1}
    resizes = sorted({max(size, int(side / share)) for side, share in product(sides, shares)})
    interpolation = interpolation_like(Image.Resampling(int(processor.resample)).name)
    return [
        Geometry(size=size, resize=resize, interpolation=interpolation, fit=fit, rounding="down")
        for resize in resizes
        for fit in ("crop", "squash")
    ]


def _rounded(values: NDArray[np.float64]) -> tuple[float, ...]:
    """Without the noise of float32."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)
