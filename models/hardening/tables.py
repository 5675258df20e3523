"""The tables that end hardening: before and after under the adaptive attack, and the curve of the dial."""

from dataclasses import dataclass, field

import torch

from pixrinse.models.attacks.victim import Goal, MarginGoal, Victim
from pixrinse.models.defence import Defence, Mixture
from pixrinse.models.dial import mix
from pixrinse.models.hardening.margins import DRAWS, Margins, measure, share
from pixrinse.models.training.scores import AccuracyTable
from pixrinse.models.training.supervised import Examples

STEPS = 30
ATTACKS = [(Goal, 3), (Goal, STEPS), (MarginGoal, STEPS)]  # The first is a cheap way to drop the easy images.
DIALS = (0, 0.25, 0.5, 1, 1.5, 2, 3, 5)
MAX_IMAGES = 1000
AFTER_SHARE = 0.75  # Of the time. A standard classifier soon falls.


@dataclass
class Outcome(AccuracyTable):
    random: bool = False  # Whether the hardened defence adds noise.
    curve: dict[float, tuple[float, float]] = field(default_factory=dict)  # Clean and attacked accuracy, by dial.

    def attack_method(self) -> list[str]:
        draws = f", averaged over {DRAWS} draws of any noise" * self.random
        return [
            f"The attacker has every weight. Each image counts at its worst under PGD at {255 * self.epsilon:g}/255, "
            f"with {STEPS} steps on each of two losses{draws}.",
            "A longer attack leaves less. For a figure to quote, run `pixrinse evaluate` with adaptive `autoattack`.",
        ]

    def curve_table(self) -> list[list[str]]:
        rows = [[f"{dial:g}", f"{clean:.1%}", f"{attacked:.1%}"] for dial, (clean, attacked) in self.curve.items()]
        return [["Dial", "Clean", "Attacked"], *rows]


def score(before: Defence, after: Mixture, examples: Examples, epsilon: float, batch: int, seconds: float) -> Outcome:
    """On as many of the examples as `seconds` allow. `before` is the standard classifier, undefended.

    Only the hardened branch is attacked. At a dial above 0, the attacker is granted whatever answer they like from the
    standard one: an image holds only if the hardened branch still leads by the dial.
    """
    hardened = Defence(after.purifier, after.classifier)
    margins = measure(hardened, examples.in_order(batch, MAX_IMAGES), epsilon, ATTACKS, AFTER_SHARE * seconds)
    undefended = measure(before, examples.in_order(batch, len(margins)), epsilon, ATTACKS)
    outcome = Outcome(len(margins), epsilon, random=after.purifier.random)
    outcome.rows["Before (undefended)"] = undefended.accuracy()
    outcome.curve = _curve(after, margins, examples, batch)
    outcome.rows[f"After (dial {after.dial:g})" if after.dial else "After"] = outcome.curve[after.dial]
    return outcome


def _curve(mixture: Mixture, margins: Margins, examples: Examples, batch: int) -> dict[float, tuple[float, float]]:
    hardened = Victim(Defence(mixture.purifier, mixture.classifier))
    rows = []
    torch.manual_seed(0)
    for images, labels in examples.in_order(batch, len(margins)):
        rows.append((hardened.logits(images), Victim(mixture.standard).logits(images), labels))
    hardened_logits, standard_logits, labels = (torch.cat(column) for column in zip(*rows, strict=True))
    curve = {}
    for dial in sorted({*DIALS, mixture.dial}):
        # Where the hardened branch is sure, mixing changes no answer, so those images need not be left out of it.
        answers = mix(torch, hardened_logits, standard_logits, dial).argmax(1)
        curve[dial] = share(answers == labels), share(margins.attacked > dial)
    return curve
