"""`pixrinse doctor`."""

from typing import Annotated

import typer

cli = typer.Typer()

COLOURS = {"ok": "green", "note": "yellow", "FIX": "red"}


@cli.command()
def doctor(
    full: Annotated[
        bool, typer.Option("--full", help="Also download and tune as a first start would, and run the engine.")
    ] = False,
) -> None:
    """Check the device, engine, weights and Redis, and say what to fix.

    The exit status is 1 if anything needs fixing.
    """
    from pixrinse.app.cli.doctor import Doctor

    broken = False
    for state, name, text in Doctor(full).findings():
        typer.echo(f"{typer.style(state.ljust(4), COLOURS[state])}  {name:8}  {text}")
        broken |= state == "FIX"
    raise typer.Exit(int(broken))
