"""The `pixrinse` command."""

import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from pixrinse.app.cli import commands
from pixrinse.models.errors import PixrinseError
from pixrinse.workers.runtime.logs import configure_logging

REFUSED = ("unauthorized", "admin_required")

cli = typer.Typer(
    help="Purify images before classifying them. Settings come from PIXRINSE_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for module in pkgutil.iter_modules(commands.__path__):
    cli.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").cli)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"pixrinse {version('pixrinse')}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    configure_logging()
    try:
        cli()
    except PixrinseError as error:
        hint = " Set PIXRINSE_ADMIN_TOKEN, or for an API key PIXRINSE_TOKEN." if error.code in REFUSED else ""
        sys.exit(f"Error: {error}{hint}")
    except OSError as error:  # Such as a full disk, or a file where a folder should be.
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}. This command needs the full install: run `pip install .` in a clone.")
