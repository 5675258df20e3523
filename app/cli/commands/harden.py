"""`pixrinse harden`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pixrinse.app.cli.commands.train import may_mirror, parse_epsilon, say_done, start
from pixrinse.app.cli.dataset_options import FirstIndex, LabelColumn, LabelledData, LabelsFrom, Split

cli = typer.Typer()


@cli.command()
def harden(
    data: LabelledData,
    out: Annotated[Path, Option(file_okay=False, help="Where the profile and checkpoints go.")] = Path("hardened"),
    epsilon: Annotated[str, Option(help="The largest change to a pixel to hold against: 4/255, or 0.1.")] = "4/255",
    minutes: Annotated[float, Option(min=0.01, help="Finish in about this long. Longer is more robust.")] = 30,
    dial: Annotated[
        float, Option(min=0, max=1000, help="0 is the most robust. More gives the standard classifier more say.")
    ] = 0,
    model: Annotated[str | None, Option(help="Start from this timm model, not the profile's classifier.")] = None,
    robust: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="Train nothing, and use this profile's classifier.")
    ] = None,
    purifier: Annotated[str | None, Option(help="Keep this purifier in front, and train through it.")] = None,
    size: Annotated[
        int | None, Option(min=8, max=1024, help="What the hardened classifier sees.", show_default="112 on a CPU")
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, max=100, help="Of the training attack.", show_default="1; past 8/255, 5")
    ] = None,
    batch: Annotated[int | None, Option(min=2, show_default="32; on a GPU, 128")] = None,
    learning_rate: Annotated[
        float | None, Option(min=1e-8, max=1, help="AdamW's peak.", show_default="to suit the network")
    ] = None,
    holdout: Annotated[float, Option(min=0, max=0.5, help="The share of the images that is only scored.")] = 0.1,
    mirror: Annotated[
        bool | None, Option(help="Turn it off for digits, text and signs.", show_default="off for small grey images")
    ] = None,
    seed: Annotated[int, Option(min=0, max=2**32)] = 0,
    split: Split = None,
    label_column: LabelColumn = None,
    first_index: FirstIndex = None,
    labels_from: LabelsFrom = None,
) -> None:
    """Train a classifier to hold against an attacker who knows everything. Repeat the command to resume."""
    largest = parse_epsilon(epsilon)
    session = start(data, out, minutes, split, label_column, first_index, labels_from)
    from pixrinse.app.cli.reports import show_table
    from pixrinse.models.hardening.harden import harden
    from pixrinse.models.hardening.options import HardeningOptions
    from pixrinse.workers.runtime.settings import read_settings

    base = read_settings().load_profile()
    options = HardeningOptions(
        epsilon=largest,
        model=model,
        robust=robust,
        purifier=purifier,
        dial=dial,
        size=size,
        steps=steps,
        batch=batch,
        rate=learning_rate,
        holdout=holdout,
        mirror=mirror if may_mirror(base, mirror) else False,
        seed=seed,
    )
    outcome = harden(base, session, options, typer.echo)
    show_table(outcome.curve_table())
    typer.echo("Above 0, the attacker is taken to control the standard classifier. To turn it, repeat with --dial.\n")
    say_done(out, outcome)
