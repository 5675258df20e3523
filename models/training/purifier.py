"""Trains a purifier, and writes a profile that serves it."""

import json
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from pixrinse.models.assurance.thresholds import calibrate
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.profile import Profile, PurifierSpec
from pixrinse.models.training.checkpoints import Checkpoint, checkpoint_in
from pixrinse.models.training.output import write_profile
from pixrinse.models.training.photos import Photos
from pixrinse.models.training.recipes import Recipe
from pixrinse.models.training.trainer import Run, Trainer


def train_purifier(base: Profile, data: Path, out: Path, recipe: Recipe, run: Run, keep: float = 1) -> None:
    """Train in front of `base`'s classifier, and keep that share of the change to it. Calling it again resumes."""
    path = checkpoint_in(out)
    photos = Photos(data, base.manifest.input.size, run.vary, run.seed)
    held_out = photos.hold_out()
    trainer = Trainer(base, recipe, run)
    notes = asdict(run) | asdict(recipe) | {"classifier": base.classifier_id, "files": len(photos.files)}
    checkpoint = Checkpoint(path, json.loads(json.dumps(notes)), trainer.networks, trainer.optimizer)
    numbers = range(checkpoint.resume(), run.rounds)
    rounds = map(trainer.round, numbers, photos.rounds(numbers, run.round_size))
    checkpoint.follow(numbers, run.round_steps, rounds)

    start = load_classifier(base, recipe.kind if run.warm_start else "none").network.state_dict()
    adapted = {name: start[name].lerp(weight.cpu(), keep) for name, weight in trainer.adapted.items()}
    files = {}
    parts = {"weights": ("", trainer.purifier.state_dict()), "classifier_weights": ("-classifier", adapted)}
    for role, (suffix, tensors) in parts.items():
        if tensors:
            files[role] = f"{recipe.kind}{suffix}.safetensors"
            save_weights(out / files[role], {name: _compact(tensor) for name, tensor in tensors.items()}, notes)
    entries = recipe.settings(base.manifest.input.size).items()
    write_profile(base, out, {name: PurifierSpec(kind=recipe.kind, settings=s, **files) for name, s in entries})
    if held_out:
        calibrate(Profile(out), recipe.kind, held_out)


def _compact(tensor: Tensor) -> Tensor:
    """Kernels are most of a file, and lose nothing that matters in half precision."""
    return tensor.half() if tensor.ndim > 1 else tensor
