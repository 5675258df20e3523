"""`pixrinse export`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

cli = typer.Typer()

LOST = """An export loses:
- the decoder: callers must send upright sRGB pixels, resized and cropped as above;
- certificates, detection, the guard against repeated queries, and the tuned engines' speed"""
LOST_SEED = """;
- noise that is secret and fixed for each image: an attacker who sends an image again gets a new draw"""


@cli.command()
def export(
    out: Annotated[Path, Option(dir_okay=False, help="The ONNX file to write.")],
    purifier: Annotated[str | None, Option(help="By default, the profile's default.")] = None,
    noise_input: Annotated[
        bool, Option("--noise-input", help="Take the noise as a second input, so that you can seed it yourself.")
    ] = False,
) -> None:
    """Write the defence of PIXRINSE_PROFILE as one ONNX graph, for Triton or ONNX Runtime."""
    from pixrinse.models.export import export_defence
    from pixrinse.models.init.preprocessing import describe_geometry
    from pixrinse.workers.runtime.settings import read_settings

    profile = read_settings().load_profile()
    exported = export_defence(profile, out, purifier, noise_input)
    geometry, batch = profile.manifest.input, "N" if exported.any_batch else "1"
    typer.echo(f"Wrote {out}: {exported.purifier}, then the classifier. ONNX Runtime gives the same logits as torch.")
    typer.echo(f"Input    pixels: uint8 ({batch}, {geometry.size}, {geometry.size}, 3), in RGB")
    typer.echo(f"         {describe_geometry(geometry)}")
    if exported.noise_shape and noise_input:
        typer.echo(f"Input    noise: float32 ({batch}, {', '.join(map(str, exported.noise_shape))}), standard normal")
    typer.echo(f"Outputs  logits and probabilities: float32 ({batch}, {len(profile.labels)})")
    typer.echo(LOST + (LOST_SEED if exported.noise_shape and not noise_input else "") + ".")
