"""`pixrinse classify` and `pixrinse purify`, and the options of any command that takes images."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

cli = typer.Typer()

Paths = Annotated[list[Path], Argument(readable=False, help="Images, and folders to search at any depth.")]
Url = Annotated[str | None, Option(help="Call this service, such as http://localhost:8000. By default, run here.")]
Token = Annotated[str | None, Option(envvar="PIXRINSE_TOKEN", help="An API key or the admin token, for --url.")]
Purifier = Annotated[str | None, Option(help="One of the profile's purifiers. 'none' is the undefended classifier.")]
Seed = Annotated[int | None, Option(help="Replaces the secret noise seed.")]
Strength = Annotated[float | None, Option(help="Replaces the purifier's own strength.")]
Json = Annotated[bool, Option("--json", help="Print a line of JSON for each file.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]


def style(json: bool, csv: bool) -> Literal["table", "json", "csv"]:
    if json and csv:
        raise typer.BadParameter("Choose --json or --csv, not both.")
    return "json" if json else "csv" if csv else "table"


@cli.command()
def classify(
    paths: Paths,
    top_k: Annotated[int | None, Option(help="List this many classes for each image.")] = None,
    detect: Annotated[bool, Option("--detect", help="Also say whether each image looks attacked.")] = False,
    purifier: Purifier = None,
    seed: Seed = None,
    strength: Strength = None,
    url: Url = None,
    token: Token = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Purify and classify images.

    A bad file does not stop the rest: it gets a line with its error, and the exit status is 1.
    """
    from pixrinse.app.cli.bulk.files import find_images
    from pixrinse.app.cli.bulk.run import Operation, run
    from pixrinse.app.gateway.answers import classification
    from pixrinse.app.schemas import Options, checked

    options = checked(Options, top_k=top_k, detect=detect or None, purifier=purifier, seed=seed, strength=strength)
    columns = ["label", "class_id", "confidence", *["suspicious", "suspicion_score"] * detect, *["top_k"] * bool(top_k)]
    operation = Operation(options, lambda here: partial(classification, here), lambda there: there.classify, columns)
    run(operation, find_images(paths), url, token, style(json, csv))


@cli.command()
def purify(
    paths: Paths,
    out: Annotated[
        Path, Option("--out", "-o", help="The folder for the PNGs, or for one image a name that ends in .png.")
    ] = Path("purified"),
    purifier: Purifier = None,
    seed: Seed = None,
    strength: Strength = None,
    url: Url = None,
    token: Token = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Save purified copies of images.

    Each is the central square that the classifier sees. Subfolders are kept, and no input is overwritten.
    A bad file does not stop the rest: it gets a line with its error, and the exit status is 1.
    """
    from pixrinse.app.cli.bulk.files import File, destinations, find_images
    from pixrinse.app.cli.bulk.run import Operation, run
    from pixrinse.app.gateway.answers import purified_png
    from pixrinse.app.schemas import Options, checked
    from pixrinse.models.system.files import replacing

    options = checked(Options, purifier=purifier, seed=seed, strength=strength)
    files = find_images(paths, leave_out=out)
    places = destinations(files, out)

    def save(file: File, png: bytes) -> dict[str, str]:
        with replacing(Path(places[file].path)) as draft:
            draft.write_bytes(png)
        return {"output": places[file].name}

    operation = Operation(
        options, lambda here: partial(purified_png, here), lambda there: there.purify, ["output"], save
    )
    run(operation, files, url, token, style(json, csv))
