"""`pixrinse calibrate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

cli = typer.Typer()


@cli.command()
def calibrate(
    source: Annotated[
        Path, Argument(exists=True, metavar="FOLDER", help="Clean images, or a zip, tar or .npz of them. No labels.")
    ],
    purifier: Annotated[str | None, Option(help="By default, the profile's default.")] = None,
    false_alarms: Annotated[float, Option(min=0.0001, max=0.5, help="The share of clean images to flag.")] = 0.03,
    out: Annotated[
        Path | None, Option(file_okay=False, help="Copy the profile to this new folder, and change only the copy.")
    ] = None,
) -> None:
    """Set the threshold of detect=true, for a purifier of PIXRINSE_PROFILE."""
    import shutil

    from tqdm import tqdm

    from pixrinse.models.assurance.thresholds import clean_images, measure_threshold, store_threshold
    from pixrinse.models.errors import CallerError
    from pixrinse.workers.inference import warm_engine
    from pixrinse.workers.runtime.settings import read_settings

    settings = read_settings()
    profile = settings.load_profile()
    name, others = purifier or profile.manifest.default_purifier, [n for n in profile.manifest.purifiers if n != "none"]
    if name not in others:
        raise CallerError("unknown_purifier", f"The purifiers that can be calibrated are {', '.join(others)}.")
    if out and (out.resolve().is_relative_to(profile.folder) or any(out.glob("*"))):
        raise CallerError("invalid_request", f"{out} must be new or empty, and outside the profile.")
    if not out and Path(settings.profile).expanduser().resolve() != profile.folder:
        raise CallerError("invalid_request", f"'{settings.profile}' is built in. Name a folder for a copy, with --out.")
    images = tqdm(clean_images(source, profile), unit=" images", disable=None)
    threshold = measure_threshold(warm_engine(settings, profile), name, images, false_alarms)
    folder = shutil.copytree(profile.folder, out, dirs_exist_ok=True) if out else profile.folder
    store_threshold(folder, name, threshold)
    typer.echo(f"With {name}, a score over {threshold} is suspicious. Serve it with PIXRINSE_PROFILE={folder}")
