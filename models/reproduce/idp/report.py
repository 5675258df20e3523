"""The tables, from whatever has been measured so far."""

from dataclasses import dataclass

from torch import Tensor

from pixrinse.models.attacks.victim import lengths
from pixrinse.models.reproduce.data import Split
from pixrinse.models.reproduce.idp.attacks import PAPER
from pixrinse.models.reproduce.idp.plan import Plan
from pixrinse.models.reproduce.tables import Cells, Rate, Table

TITLES = {
    "undefended": "Undefended",
    "ours-alone": "Ours, classifier unchanged",
    "ours": "Ours, classifier retrained",
    "ours-reduced": "Ours, retrained at 3/4 size",
    "paper": "IDP, the paper's recipe",
    "adversarial-training": "Adversarial training",
    "nl-means": "NL-means",
    "me-net": "ME-Net",
    "ddpm": "Pretrained DDPM",
}
DATASETS = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
PGD_COLUMNS = {"clean": "Clean", "PGD": "Undefended classifier", "own": "Own classifier", "adaptive": "Adaptive"}


@dataclass(frozen=True)
class Measurements:
    plan: Plan
    test: Split
    attacked: dict[str, Tensor]  # The test images, by the attack on the undefended classifier.
    logits: dict[str, dict[str, Tensor]]  # By defence, then attack.

    def right(self, defence: str, attack: str) -> Tensor:
        logits = self.logits[defence][attack]
        return logits.argmax(1) == self.test.labels[: len(logits)]

    def fooled(self, attack: str) -> Tensor:
        return self.right("undefended", "clean") & ~self.right("undefended", attack)

    def title(self, subject: str) -> str:
        return f"{DATASETS[self.plan.dataset]}: {subject}"

    def tables(self) -> list[Table]:
        plan, count = self.plan, len(self.test)
        attacks = [attack for attack in PAPER if attack in self.attacked]
        threat = "The threat is `classifier`: the attacks are on the undefended one."
        tables = [
            Table(
                title=self.title(f"PGD at {plan.epsilon}/255, {plan.steps} steps"),
                note=f"Accuracy in %, with its 95% interval, on the first {count:,} test images. The attack is on the "
                "undefended classifier or on the row's own, without its purifier (both are the `classifier` threat); "
                f"or on the whole defence, with {plan.draws} noise draws a step, on {min(count, plan.adaptive_images)} "
                "images (`adaptive`). Kept is the share of the undefended classifier's clean accuracy.",
                rows={TITLES[name]: self._under_pgd(name) for name in self.logits},
            ),
            Table(
                title=self.title("recovery from the paper's attacks"),
                note="The paper's measure: accuracy in % on the images that an attack turned from right to wrong. "
                + threat,
                rows={
                    TITLES[name]: {attack: self._recovery(name, attack) for attack in attacks}
                    for name in self.logits
                    if name != "undefended"
                },
            ),
            Table(
                title=self.title("accuracy under the paper's attacks"),
                note=f"In %, on all {count:,} images. {threat}",
                rows={TITLES[name]: {a: Rate.of(self.right(name, a)) for a in attacks} for name in self.logits},
            ),
            Table(
                title=self.title("the attacks"),
                note="How many images each turned from right to wrong, and its mean size on those, where white is 1.",
                rows={attack: self._sizes(attack) for attack in self.attacked},
            ),
        ]
        return tables if attacks else tables[:1]

    def _under_pgd(self, name: str) -> Cells:
        baseline = max(1, int(self.right("undefended", "clean").sum()))
        cells: Cells = {}
        for attack, column in PGD_COLUMNS.items():
            cells[column] = Rate.of(self.right(name, attack)) if attack in self.logits[name] else "not run"
            if attack in ("PGD", "own"):
                cells[f"Kept, {column.split()[0].lower()}"] = round(int(self.right(name, attack).sum()) / baseline, 3)
        return cells

    def _recovery(self, name: str, attack: str) -> Rate | str:
        fooled = self.fooled(attack)
        return Rate.of(self.right(name, attack)[fooled]) if fooled.any() else "none fooled"

    def _sizes(self, attack: str) -> Cells:
        changes = (self.attacked[attack] - self.test.images)[self.fooled(attack)]
        sizes = {"L2": lengths(changes), "L-infinity": changes.abs().amax((1, 2, 3))} if len(changes) else {}
        return {"Images": str(len(changes))} | {name: round(float(size.mean()), 3) for name, size in sizes.items()}
