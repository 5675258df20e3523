"""The `pixrinse` command."""

import importlib
import pkgutil
import sys

import typer

from pixrinse.app import commands
from pixrinse.models.errors import PixrinseError
from pixrinse.workers.logs import configure_logging

cli = typer.Typer(
    help="Purify images before classifying them. Settings come from PIXRINSE_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__):
    cli.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").cli)


def main() -> None:
    configure_logging()
    try:
        cli()
    except (PixrinseError, PermissionError) as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error}. This command needs the full install, not the gateway's alone.")
