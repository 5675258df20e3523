"""The ways to train Pix2Pix."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    scale: float  # The purifier's size over the classifier's input size.
    luma_noise: float
    chroma_noise: float
    mirror: bool
    attacked_pairs: bool
    feature_weight: float  # Cosine distance from the stock classifier's features of the clean image.
    logit_weight: float  # KL divergence from its prediction on the clean image.
    adversarial_weight: float
    pixel_only_share: float  # The first rounds skip the classifier, which is most of a step's cost.
    # The profile that is written may differ from what was trained.
    served_scale: float
    served_adaptation: float = 1  # The share of the classifier's change that is kept. All of it costs clean accuracy.

    def settings(self, input_size: int, mirror: bool, served: bool = False) -> dict[str, Any]:
        scale = self.served_scale if served else self.scale
        return {
            "size": 8 * round(input_size * scale / 8),
            "luma_noise": self.luma_noise,
            "chroma_noise": self.chroma_noise,
            "mirror": self.mirror and mirror,
            "width": 32,
        }


RECIPES = {
    "default": Recipe(
        scale=176 / 224,
        luma_noise=0.045,
        chroma_noise=0.055,
        mirror=True,
        attacked_pairs=True,
        feature_weight=0.3,
        logit_weight=0.5,
        adversarial_weight=0.001,
        pixel_only_share=0.3,
        served_scale=192 / 224,
        served_adaptation=0.5,
    ),
    # The paper enlarges digits from 28 to 128 pixels. Photos are large already, so they grow only from 224 to 256.
    "paper": Recipe(
        scale=256 / 224,
        luma_noise=0,
        chroma_noise=0,
        mirror=False,
        attacked_pairs=False,
        feature_weight=0,
        logit_weight=0,
        adversarial_weight=0.01,
        pixel_only_share=1,
        served_scale=256 / 224,
    ),
}
