"""The `pixrinse` command. Each command imports what it needs, so that `--help` is instant."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pixrinse.models.errors import PixrinseError
from pixrinse.workers.logs import configure_logging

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
def worker(jobs: Annotated[bool, Option("--jobs", help="Run evaluations instead of classifying.")] = False) -> None:
    """Run a worker, on a GPU if there is one, which takes its work from PIXRINSE_REDIS_URL."""
    from pixrinse.workers.settings import read_settings

    if jobs:
        from pixrinse.workers.jobs.priority import yield_to_serving
        from pixrinse.workers.jobs.rq_worker import JobWorker

        yield_to_serving()
        JobWorker(read_settings()).run()
    else:
        from pixrinse.workers.inference import run_worker

        run_worker(read_settings())


@cli.command()
def evaluate(
    source: Annotated[Path, Argument(exists=True, metavar="FOLDER", help="Images, or a zip, tar or .npz of them.")],
    attack: Annotated[
        list[str] | None,
        Option(help="Such as pgd,threat=adaptive,epsilon=4/255. Repeat it for more. By default, a suite."),
    ] = None,
    purifier: Annotated[list[str] | None, Option(help="Repeat it for more. By default, none and the default.")] = None,
    limit: Annotated[int | None, Option(help="Use this many images, chosen at random.")] = None,
    seed: int = 0,
    votes: Annotated[int, Option(help="Draws of a random purifier, for its worst case and majority.")] = 5,
    url: Annotated[str | None, Option(help="Run on this service, with PIXRINSE_ADMIN_TOKEN.")] = None,
    out: Annotated[Path, Option(file_okay=False, help="Where report.html, .json and .csv go.")] = Path("report"),
    images: Annotated[bool, Option("--images", help="Save the attacked images too.")] = False,
    fail_under: Annotated[
        float, Option(min=0, max=1, help="Exit with 3 if a purifier's worst-case accuracy is under this share.")
    ] = 0,
) -> None:
    """Attack your images, and report how much each purifier helps."""
    from pixrinse.app.evaluate import build_spec, evaluate_here, evaluate_there, lowest_accuracy, table
    from pixrinse.workers.settings import read_settings

    spec = build_spec(attack or [], purifiers=purifier or [], limit=limit, seed=seed, votes=votes)
    out.mkdir(parents=True, exist_ok=True)
    arguments = read_settings(), source, spec, out, images
    progress = evaluate_there(url, *arguments) if url else evaluate_here(*arguments)
    typer.echo(f"{table(progress)}\nThe report is {out / 'report.html'}")
    if (lowest := lowest_accuracy(progress)) < fail_under:
        typer.echo(f"The worst-case accuracy, {lowest:.1%}, is under {fail_under:.1%}.", err=True)
        raise typer.Exit(3)


@train.command()
def pix2pix(
    data: Annotated[Path, Option(exists=True, file_okay=False, help="A folder of images. No labels are needed.")],
    out: Annotated[Path, Option(file_okay=False, help="Where the profile and checkpoint go.")] = Path("trained"),
    recipe: Annotated[
        Literal["default", "paper"], Option(help="'paper' is IDP as published, which does not defend.")
    ] = "default",
    rounds: Annotated[int, Option(min=1, help="Rounds of training. A checkpoint follows each.")] = 16,
    round_size: Annotated[int, Option(min=1, help="Crops drawn in a round. Each is seen 8 times.")] = 512,
    surrogate: Annotated[str, Option(help="The timm model that transfer attacks come from.")] = "resnet18.a1_in1k",
    mirror: Annotated[bool, Option(help="Turn it off for digits, text and signs.")] = True,
    adapt: Annotated[bool, Option(help="Also fit the classifier's batch norms to purified images.")] = True,
    seed: int = 0,
) -> None:
    """Train the pix2pix purifier, for the classifier of PIXRINSE_PROFILE. Repeat the command to resume."""
    from pixrinse.models.training.pix2pix import Run, train_pix2pix
    from pixrinse.workers.settings import read_settings

    run = Run(recipe, rounds, round_size, surrogate, mirror, adapt, seed)
    train_pix2pix(read_settings().load_profile(), data, out, run)
    typer.echo(f"Done. To serve it, set PIXRINSE_PROFILE to {out.resolve()}")


def main() -> None:
    configure_logging()
    try:
        cli()
    except (PixrinseError, PermissionError) as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}. This command needs the full install, not the gateway's alone.")
