"""From labelled images to a profile whose default is a hardened classifier."""

from collections.abc import Callable
from pathlib import Path

import torch

from pixrinse.models.defence import Defence, Mixture, load_defence
from pixrinse.models.errors import CallerError
from pixrinse.models.hardening.adversarial import AdversarialTraining, Recipe, usual_rate, usual_steps
from pixrinse.models.hardening.data import Data
from pixrinse.models.hardening.options import HardeningOptions
from pixrinse.models.hardening.standard import prepare_standard
from pixrinse.models.hardening.tables import Outcome, score
from pixrinse.models.loading.classifiers import load_classifier
from pixrinse.models.loading.weightfiles import save_weights
from pixrinse.models.networks.classifier import Classifier
from pixrinse.models.profile import Profile, PurifierSpec
from pixrinse.models.purifiers import load_purifier
from pixrinse.models.purifiers.base import Purifier
from pixrinse.models.purifiers.resize import Resize
from pixrinse.models.tensors import best_device
from pixrinse.models.training.checkpoints import CHECKPOINTS, checkpoint_in
from pixrinse.models.training.output import before_new_classifier, copy_profile, write_profile
from pixrinse.models.training.session import TrainingSession

NAME = "hardened"
WEIGHTS = "hardened.safetensors"
CPU_SIZE = 112  # A quarter of the work of 224 pixels, and so four times the samples in the same time.
CPU_BATCH, GPU_BATCH = 32, 128
TABLE_SHARE = 0.08  # Of the budget.


def harden(
    base: Profile, session: TrainingSession, options: HardeningOptions, say: Callable[[str], None] = print
) -> Outcome:
    """Calling it again with the same arguments resumes. With only the dial changed, it rewrites the profile."""
    _check(base, session, options)
    standard, data = prepare_standard(base, session, options, say)
    if options.robust:
        spec = _borrow(standard, Profile(options.robust), session.out)
    else:
        spec = _train(base, standard, data, session, options, say)
    spec = spec.model_copy(update={"dial": options.dial, "hardened_epsilon": options.epsilon})
    write_profile(standard, session.out, {NAME: spec})
    say("Attacking the result.")
    seconds = session.budget.left() if options.robust else TABLE_SHARE * session.budget.seconds
    return _score(standard, Profile(session.out), data, options, seconds)


def _check(base: Profile, session: TrainingSession, options: HardeningOptions) -> None:
    """Finds what it can before the long work starts."""
    checkpoint_in(session.out, CHECKPOINTS)
    offered = [name for name, spec in base.manifest.purifiers.items() if name != "none" and not spec.on_demand]
    if options.purifier and options.purifier not in offered:
        raise CallerError("unknown_purifier", f"The purifiers to train through are {', '.join(offered)}.")
    if options.purifier and options.size:
        raise CallerError("invalid_request", "A purifier sets the size that the classifier sees. Leave out --size.")
    if options.robust and (options.model or options.purifier or options.size):
        raise CallerError("invalid_request", "--robust trains nothing. Leave out --model, --purifier and --size.")
    if options.robust:
        robust = Profile(options.robust)
        base.require_same_classes(robust)
        if session.out.resolve().is_relative_to(robust.folder):
            raise CallerError("invalid_request", f"{session.out} is inside {options.robust}. Choose another --out.")


def _borrow(standard: Profile, robust: Profile, out: Path) -> PurifierSpec:
    if (out / WEIGHTS).exists() or (out / CHECKPOINTS / WEIGHTS).exists():
        raise CallerError("other_run", f"{out} holds a run that trained its own classifier. Choose another --out.")
    (out / CHECKPOINTS).mkdir(parents=True, exist_ok=True)  # Marks the folder as this command's, to run it again.
    copy_profile(robust, out / NAME)
    return PurifierSpec(kind="resize", settings={"size": robust.manifest.input.size}, classifier_profile=NAME)


def _train(
    base: Profile,
    standard: Profile,
    data: Data,
    session: TrainingSession,
    options: HardeningOptions,
    say: Callable[[str], None],
) -> PurifierSpec:
    device, out, budget = best_device(), session.out, session.budget
    classifier = load_classifier(standard)
    owner = standard if options.purifier in standard.manifest.purifiers else base
    purifier = (
        _purifier(owner, options.purifier, standard) if options.purifier else _resize(standard, classifier, options)
    )
    classifier.check_size(purifier.size)
    recipe = _recipe(classifier, options, device)
    say(f"Hardening it on {data.training.count} images, which it sees at {purifier.size} pixels.")
    notes = {"classifier": standard.classifier_id, "epsilon": options.epsilon, "size": purifier.size}
    run = notes | {"data": data.images.digest, "holdout": options.holdout, "mirror": data.training.mirror}
    run |= {"minutes": budget.minutes, "purifier": options.purifier}
    training = AdversarialTraining(Defence(purifier, classifier).to(device), data.training, data.watched, recipe)
    training.run(out / CHECKPOINTS / WEIGHTS, run, budget.left() - TABLE_SHARE * budget.seconds)
    if not (out / WEIGHTS).exists():  # Written again, its bytes and so its identity could differ.
        save_weights(out / WEIGHTS, classifier.network.state_dict(), notes)
    if options.purifier:
        return before_new_classifier(owner, options.purifier, out, WEIGHTS)
    return PurifierSpec(kind="resize", settings={"size": purifier.size}, classifier_weights=WEIGHTS)


def _purifier(owner: Profile, name: str, standard: Profile) -> Purifier:
    takes, given = owner.manifest.input.size, standard.manifest.input.size
    if takes != given:
        raise CallerError("invalid_request", f"{name} takes images of {takes} pixels, and these have {given}.")
    return load_purifier(owner, name)


def _resize(standard: Profile, classifier: Classifier, options: HardeningOptions) -> Resize:
    size = standard.manifest.input.size
    if classifier.size and options.size not in (None, size):
        raise CallerError("invalid_request", "This classifier takes one size only. Leave out --size.")
    may_shrink = not classifier.size and not classifier.plain and best_device().type == "cpu"
    return Resize(size, size=options.size or (min(size, CPU_SIZE) if may_shrink else size))


def _recipe(classifier: Classifier, options: HardeningOptions, device: torch.device) -> Recipe:
    steps, rate = options.steps or usual_steps(options.epsilon), options.rate or usual_rate(classifier.network)
    return Recipe(options.epsilon, steps, _batch(options, device), rate, options.seed)


def _batch(options: HardeningOptions, device: torch.device) -> int:
    return options.batch or (CPU_BATCH if device.type == "cpu" else GPU_BATCH)


def _score(standard: Profile, hardened: Profile, data: Data, options: HardeningOptions, seconds: float) -> Outcome:
    """With the networks loaded again, from the files that will serve."""
    device = best_device()
    undefended = load_defence(standard, "none")
    parts = load_purifier(hardened, NAME), load_classifier(hardened, NAME)
    after = Mixture(*parts, undefended.classifier, options.dial).to(device)
    for classifier in (after.classifier, after.standard):
        classifier.accelerate(device, torch.float32)
    batch = _batch(options, device) // 2 or 1
    return score(undefended, after, data.scored, options.epsilon, batch, seconds)
