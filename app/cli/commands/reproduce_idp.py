"""`pixrinse reproduce idp`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from pixrinse.app.cli.commands.reproduce import Data, Quick, reproduce

cli = typer.Typer()


class DefenceName(StrEnum):
    ours = "ours"
    ours_alone = "ours-alone"
    ours_reduced = "ours-reduced"
    paper = "paper"
    adversarial_training = "adversarial-training"
    nl_means = "nl-means"
    me_net = "me-net"
    ddpm = "ddpm"


@reproduce.command()
def idp(
    data: Data = None,
    out: Annotated[Path | None, Option(file_okay=False, help="By default, idp, or idp-quick with --quick.")] = None,
    quick: Quick = False,
    dataset: Literal["both", "mnist", "cifar10"] = "both",
    defence: Annotated[
        list[DefenceName] | None, Option(help="Repeat it for more. By default, all but ddpm, which is for CIFAR-10.")
    ] = None,
    test_images: Annotated[int | None, Option(min=10, help="By default, 500, or 100 with --quick.")] = None,
    effort: Annotated[float, Option(min=0.01, max=100, help="Multiplies the length of all training.")] = 1,
    size: Annotated[int, Option(min=32, max=256, help="What images are enlarged to. The paper's is 128.")] = 64,
    seed: Annotated[int, Option(min=0, max=2**32)] = 0,
) -> None:
    """IDP (Rui and Gong, 2023) on MNIST and CIFAR-10, beside its rivals and ours. Repeat the command to resume."""
    from pixrinse.models.reproduce.idp.experiment import reproduce_idp
    from pixrinse.models.reproduce.idp.plan import PLANS

    if DefenceName.ddpm in (defence or []) and dataset != "cifar10":
        raise typer.BadParameter("ddpm needs --dataset cifar10.", param_hint="--defence")
    for name in PLANS if dataset == "both" else [dataset]:
        plan = PLANS[name].quick() if quick else PLANS[name]
        plan = replace(plan.scaled(effort), size=size, test_images=test_images or plan.test_images, seed=seed)
        folder = (out or Path("idp-quick" if quick else "idp")) / name
        typer.echo(reproduce_idp(plan, data, folder, defence or []).markdown())
        typer.echo(f"These results are in {folder}\n")
