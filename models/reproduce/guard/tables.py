"""From each defence's answers to the tables of the diffusion guard's experiment."""

from collections.abc import Callable

from torch import Tensor

from pixrinse.models.reproduce.guard.attacks import EPSILON
from pixrinse.models.reproduce.tables import Cells, Rate, Table

Answers = dict[str, Tensor]  # Classes, by defence.

COLUMNS = {"white-pgd": "White PGD", "white-fgsm": "White FGSM", "black-pgd": "Black PGD", "black-fgsm": "Black FGSM"}
PUBLISHED = {"Published, undefended": (90.8, 71.7, 55.8, 65.8), "Published, defended": (4.2, 8.8, 2.7, 5.6)}


def guard_tables(
    defences: list[str], answers: dict[str, Answers], labels: Tensor, targets: Tensor, images: str
) -> list[Table]:
    """`answers` is by trial. A sampled trial has them for the first images only."""

    def matches(trial: str, defence: str, classes: Tensor) -> Tensor:
        given = answers[trial][defence]
        return given == classes[: len(given)]

    def error(trial: str, defence: str) -> Rate:
        return Rate.of(~matches(trial, defence, labels))

    def true_labels(defence: str) -> Cells:
        return {title: error(trial, defence) for trial, title in ({"clean": "Clean"} | COLUMNS).items()}

    def predicted_labels(defence: str) -> Cells:
        return {title: error(f"{trial}-predicted", defence) for trial, title in COLUMNS.items()}

    def targeted(defence: str) -> Cells:
        cells: Cells = {}
        for trial, title in {"targeted-pgd": "PGD", "targeted-cw": "Carlini-Wagner"}.items():
            cells[f"{title}, success"] = Rate.of(matches(trial, defence, targets))
            cells[f"{title}, error"] = error(trial, defence)
        return cells

    def harder(defence: str) -> Cells:
        return {"Strong PGD": error("strong-pgd", defence), "Adaptive": error("adaptive", defence)}

    def rows(cells: Callable[[str], Cells]) -> dict[str, Cells]:
        return {defence: cells(defence) for defence in defences}

    scope = f"In % of {len(labels):,} {images}, with 95% intervals."
    sample = f"the first {len(answers['adaptive'][defences[0]]):,} images"
    published: dict[str, Cells] = {
        name: dict(zip(COLUMNS.values(), row, strict=True)) for name, row in PUBLISHED.items()
    }
    return [
        Table(
            title="Error under the paper's attacks, made from true labels",
            note=f"{scope} L-infinity {EPSILON}. White is the `classifier` threat, and black is `transfer`.",
            rows=rows(true_labels) | published,
        ),
        Table(
            title="Error under the paper's attacks, made from predicted labels",
            note=f"{scope} The same attacks, aimed away from the attacked network's own answer.",
            rows=rows(predicted_labels),
        ),
        Table(
            title="Targeted attacks",
            note=f"{scope} The threat is `classifier`, and success is an answer of the attacker's class. "
            f"PGD is the paper's; Carlini-Wagner has no budget, and runs on {sample}.",
            rows=rows(targeted),
        ),
        Table(
            title="Error under harder attacks",
            note=f"{scope} L-infinity {EPSILON}. Strong PGD is the `classifier` threat, from predicted labels. "
            f"The `adaptive` attack runs on {sample}.",
            rows=rows(harder),
        ),
    ]
