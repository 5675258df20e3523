"""Attacks each defence, and writes the results again after each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from pixrinse.models.attacks.victim import Victim
from pixrinse.models.defence import Defence
from pixrinse.models.reproduce.batches import in_batches, in_colour
from pixrinse.models.reproduce.data import Split, load_split
from pixrinse.models.reproduce.idp.attacks import PAPER, for_gradients, run_pgd
from pixrinse.models.reproduce.idp.defences import Contender, Defences
from pixrinse.models.reproduce.idp.plan import Plan
from pixrinse.models.reproduce.idp.report import TITLES, Measurements
from pixrinse.models.reproduce.idp.training import Training
from pixrinse.models.reproduce.stages import Stages
from pixrinse.models.reproduce.tables import Results
from pixrinse.models.tensors import best_device


def reproduce_idp(plan: Plan, data: Path | None, out: Path, chosen: Sequence[str] = ()) -> Results:
    """`chosen` are keys of `TITLES`: by default, all but the DDPM. A later call may add others to the same run."""
    device = best_device()
    train, test = (load_split(plan.dataset, part, data, device) for part in ("train", "test"))
    train, test = train[: plan.training_images], test[: plan.test_images]
    run = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(plan).items()}
    run |= {"training_images": len(train), "data": [train.checksum(), test.checksum()]}
    experiment = Experiment(Defences(Training(plan, Stages(out, run, device), train)), test)
    done = {name for name in TITLES if (out / f"{name}-clean.safetensors").exists()}
    wanted = {"undefended", *done, *(chosen or TITLES.keys() - {"ddpm"})}
    contenders = {}
    # PGD on our defence comes first, so that a run that is cut short still leaves the main result.
    for name in filter(wanted.__contains__, TITLES):
        contenders[name] = getattr(experiment.defences, name.replace("-", "_"))()
        experiment.face_pgd(name, contenders[name])
        experiment.results().save(out)
    for attack in PAPER:
        experiment.face_paper_attack(attack, contenders)
        experiment.results().save(out)
    results = experiment.results()
    if shown := [name for name in ("paper", "ours") if name in contenders]:
        from pixrinse.models.reproduce.idp.tsne import draw_tsne  # It is slow to import.

        results.tables.append(draw_tsne(experiment.measured, shown, out / "tsne.svg"))
        results.save(out)
    return results


class Experiment:
    def __init__(self, defences: Defences, test: Split) -> None:
        self.defences, self.plan, self.stages, self.test = defences, defences.plan, defences.stages, test
        self.measured = Measurements(self.plan, test, {}, defaultdict(dict))
        self.measured.attacked["PGD"] = self._pgd("test-PGD", lambda: Victim(for_gradients(defences.stock)), test)

    def results(self) -> Results:
        return Results(run=self.stages.run | {"device": self.stages.device.type}, tables=self.measured.tables())

    def face_pgd(self, name: str, contender: Contender) -> None:
        purifier, classifier = contender.purifier, contender.classifier
        logits = self.measured.logits[name]
        self._score(name, contender, "clean", self.test.images)
        self._score(name, contender, "PGD", self.measured.attacked["PGD"])
        if classifier is self.defences.stock:
            logits["own"] = logits["PGD"]
        else:
            attacked = self._pgd(f"{name}-own-images", lambda: Victim(for_gradients(classifier)), self.test)
            self._score(name, contender, "own", attacked)

        def whole_defence() -> Victim:
            defence = Defence(purifier, for_gradients(classifier))
            return Victim(lambda images: defence(in_colour(images)), self.plan.draws if purifier.random else 1)

        if contender.adaptive:
            sample = self.test[: self.plan.adaptive_images]
            self._score(name, contender, "adaptive", self._pgd(f"{name}-adaptive-images", whole_defence, sample))

    def face_paper_attack(self, attack: str, contenders: dict[str, Contender]) -> None:
        attacked = self.defences.paper_attack(f"test-{attack}", attack, self.defences.patterns, self.test)
        self.measured.attacked[attack] = attacked
        for name, contender in contenders.items():
            self._score(name, contender, attack, attacked)

    def _pgd(self, stage: str, victim: Callable[[], Victim], data: Split) -> Tensor:
        return self.defences.images(stage, lambda: run_pgd(victim(), data, self.plan.epsilon, self.plan.steps))

    def _score(self, name: str, contender: Contender, column: str, images: Tensor) -> None:
        defence = Defence(contender.purifier, contender.classifier)
        logits = self.stages.tensor(f"{name}-{column}", lambda: in_batches(defence, in_colour(images)))
        self.measured.logits[name][column] = logits
