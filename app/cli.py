"""The `pixrinse` command. Each command imports what it needs, so that `--help` is instant."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from pixrinse.models.errors import PixrinseError

cli = typer.Typer(
    help="Purify images before classifying them. Settings come from PIXRINSE_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
train = typer.Typer(help="Train a purifier on your own images.", no_args_is_help=True)
cli.add_typer(train, name="train")

Host = Annotated[str, Option(help="Any address but loopback needs PIXRINSE_API_KEYS.")]
Port = Annotated[int, Option(min=0, max=65535)]


@cli.command()
def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run the whole service in one process. It needs no other server."""
    from pixrinse.app.embedded import run_embedded
    from pixrinse.workers.settings import read_settings

    run_embedded(read_settings(), host, port)


@cli.command()
def gateway(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run a gateway, which queues uploads on PIXRINSE_REDIS_URL."""
    from pixrinse.app.gateway.server import Gateway, redis_dispatcher
    from pixrinse.workers.settings import read_settings

    settings = read_settings()
    profile = settings.load_profile()
    Gateway(settings, profile, redis_dispatcher(settings, profile), host, port).run()


@cli.command()
def worker() -> None:
    """Run a worker, on a GPU if there is one, which takes uploads from PIXRINSE_REDIS_URL."""
    from pixrinse.workers.inference import run_worker
    from pixrinse.workers.settings import read_settings

    run_worker(read_settings())


@train.command()
def pix2pix(
    data: Annotated[Path, Option(exists=True, file_okay=False, help="A folder of images. No labels are needed.")],
    out: Annotated[Path, Option(file_okay=False, help="Where the profile and checkpoint go.")] = Path("trained"),
    recipe: Annotated[
        Literal["default", "paper"], Option(help="'paper' is IDP as published, which does not defend.")
    ] = "default",
    rounds: Annotated[int, Option(min=1, help="Rounds of training. A checkpoint follows each.")] = 20,
    round_size: Annotated[int, Option(min=1, help="Crops drawn in a round. Each is seen 8 times.")] = 512,
    surrogate: Annotated[str, Option(help="The timm model that transfer attacks come from.")] = "resnet18.a1_in1k",
    mirror: Annotated[bool, Option(help="Turn it off for digits, text and signs.")] = True,
    seed: int = 0,
) -> None:
    """Train the pix2pix purifier, for the classifier of PIXRINSE_PROFILE. Repeat the command to resume."""
    from pixrinse.models.training.pix2pix import Run, train_pix2pix
    from pixrinse.workers.settings import read_settings

    train_pix2pix(read_settings().load_profile(), data, out, Run(recipe, rounds, round_size, surrogate, mirror, seed))
    typer.echo(f"Done. To serve it, set PIXRINSE_PROFILE to {out.resolve()}")


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pixrinse").setLevel(logging.INFO)
    try:
        cli()
    except (PixrinseError, PermissionError) as error:
        sys.exit(f"Error: {error}")
