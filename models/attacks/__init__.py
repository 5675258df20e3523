"""The attacks that an evaluation can name. To add one, write a function like `pgd.pgd` and list it here.

Functions are named by text, so that a gateway can check a specification without torch.
"""

from dataclasses import dataclass
from typing import Any, Literal

Form = Literal["colour", "grey", "smooth"]  # Of the change to an image: free, alike in all channels, or half as fine.
BOUNDED = {"epsilon": 4 / 255, "targeted": False}


@dataclass(frozen=True)
class Attack:
    function: str  # "module:name", in this package.
    options: dict[str, Any]  # Those that it takes, with their defaults.
    norm: str = "linf"
    minimal: bool = False  # It stops near the decision boundary, which bfloat16 would move.
    gradients: bool = True
    universal: bool = False  # It gives one perturbation for each target class, fitted to other images.
    threats: tuple[str, ...] = ("classifier", "transfer", "adaptive")  # The first is the default.


ATTACKS = {
    "fgsm": Attack("pgd:fgsm", BOUNDED),
    "ifgsm": Attack("pgd:ifgsm", BOUNDED | {"steps": 10, "step_size": None}),
    "pgd": Attack("pgd:pgd", BOUNDED | {"steps": 10, "step_size": None, "norm": "linf"}),
    "aware": Attack("geometry:aware", BOUNDED | {"steps": 20, "form": "colour"}),
    "momentum": Attack("geometry:momentum", BOUNDED | {"steps": 20}),
    "deepfool": Attack("deepfool:deepfool", {"steps": 50, "overshoot": 0.02}, norm="l2", minimal=True),
    "cw": Attack(
        "carlini_wagner:carlini_wagner",
        {"steps": 50, "step_size": 0.01, "searches": 4, "confidence": 0, "targeted": False},
        norm="l2",
        minimal=True,
    ),
    "upset": Attack("upset:upset", {"epsilon": 0.1, "steps": 20, "step_size": 0.1, "targets": 2}, universal=True),
    "square": Attack(
        "square:square",
        BOUNDED | {"steps": 1000},
        gradients=False,
        threats=("classifier", "transfer", "adaptive", "query"),
    ),
    "retry": Attack("retry:retry", BOUNDED | {"steps": 20, "form": "colour", "tries": 30}, threats=("query",)),
    "autoattack": Attack("autoattack:autoattack", {"epsilon": 4 / 255, "norm": "linf"}, minimal=True),
}
