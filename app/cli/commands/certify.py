"""`pixrinse certify`."""

from typing import Annotated

import typer
from typer import Option

from pixrinse.app.cli.commands.classify import Csv, Json, Paths, Token, Url, style

cli = typer.Typer()

WINDOW = 2  # One certificate keeps the workers busy. The second is decoded meanwhile.


@cli.command()
def certify(
    paths: Paths,
    samples: Annotated[
        int | None, Option(help="Noise draws for the bound, by default 200. More allow a larger radius.")
    ] = None,
    alpha: Annotated[float | None, Option(help="The chance that a certificate is wrong, by default 0.001.")] = None,
    purifier: Annotated[str | None, Option(help="One of the kind diffusion. By default, the profile's choice.")] = None,
    url: Url = None,
    token: Token = None,
    json: Json = False,
    csv: Csv = False,
) -> None:
    """Give each image a class, and an L2 radius within which no change to the image can alter it.

    The radius is measured on the image as cropped and resized for the classifier, with pixels from 0 to 1.
    Where it abstains, the class is empty. A bad file gets a line with its error, and the exit status is 1.
    """
    from pixrinse.app.cli.bulk.files import find_images
    from pixrinse.app.cli.bulk.run import Operation, run
    from pixrinse.app.gateway.certificates import Certifier
    from pixrinse.app.schemas import CertifyOptions, checked
    from pixrinse.models.assurance.certificates import find_smoother
    from pixrinse.workers.runtime.settings import read_settings

    if not url:
        purifier = find_smoother(read_settings().load_profile(), purifier).purifier
    operation = Operation(
        checked(CertifyOptions, samples=samples, alpha=alpha, purifier=purifier),
        lambda here: Certifier(here).certificate,
        lambda there: there.certify,
        ["label", "class_id", "radius_l2", "votes", "samples", "sigma"],
        window=WINDOW,
    )
    run(operation, find_images(paths), url, token, style(json, csv))
