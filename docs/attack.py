"""Draws the picture in the README and the console, from a running service: `python docs/attack.py [URL]`.

Every label and score in it is the service's answer, whatever that turns out to be.
"""

import io
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pixrinse.app.cli.terminal import token_for
from pixrinse.app.client import Client
from pixrinse.workers.runtime.settings import read_settings

ROOT = Path(__file__).parents[1]
PHOTO = ROOT / "models/samples/coffee.jpg"
ATTACK = {"name": "pgd", "threat": "classifier", "epsilon": "4/255"}
SIDE, GAP, TOP, BOTTOM = 224, 16, 42, 62
INK, SOFT, GOOD, BAD = "#14262b", "#52666c", "#17683a", "#b02a20"


def attack(client, png):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "photo.png").write_bytes(png)
        dataset = client.upload_dataset(folder).id
        job = client.wait(client.evaluate(dataset, attacks=[ATTACK], purifiers=["none"]).id).id
        client.save_attacked(job, Path(folder, "attacked.zip"))
        client.delete_evaluation(job)
        client.delete_dataset(dataset)
        with zipfile.ZipFile(Path(folder, "attacked.zip")) as archive:
            return archive.read(next(name for name in archive.namelist() if name.endswith(".png")))


def panels(client):
    """Each is a title, pixels, a caption, its colour, and a remark."""
    clean = client.purify(PHOTO, purifier="none")
    attacked, truth = attack(client, clean), client.classify(clean, purifier="none").class_id

    def judged(title, file, purifier, remark):
        answer = client.classify(file, purifier=purifier)
        pixels = np.asarray(Image.open(io.BytesIO(client.purify(file, purifier=purifier))))
        caption = f"{answer.label}, {answer.confidence:.0%}"
        return title, pixels, caption, GOOD if answer.class_id == truth else BAD, remark

    before = judged("Original", clean, "none", "bare ResNet-50")
    after = judged("Attacked", attacked, "none", "bare ResNet-50")
    change = after[1].astype(int) - before[1]
    gain = 127 // np.abs(change).max()
    caption = f"{ATTACK['name'].upper()}, {ATTACK['epsilon']}"
    noise = (
        f"The attack, times {gain}",
        (128 + gain * change).astype(np.uint8),
        caption,
        INK,
        "made without the purifier",
    )
    return [before, noise, after, judged("Attacked, then purified", attacked, None, "pixrinse")]


def draw(panels):
    canvas = Image.new("RGB", (GAP + len(panels) * (SIDE + GAP), TOP + SIDE + BOTTOM), "white")
    pen = ImageDraw.Draw(canvas)
    for index, (title, pixels, caption, colour, remark) in enumerate(panels):
        left = GAP + index * (SIDE + GAP)
        canvas.paste(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BICUBIC), (left, TOP))
        for text, top, size, fill in [(title, 13, 17, INK), (caption, 274, 19, colour), (remark, 299, 14, SOFT)]:
            pen.text((left, top), text, fill, ImageFont.load_default(size))
        print(f"{title}: {caption}")
    return canvas


if __name__ == "__main__":
    url = sys.argv[1] if sys.argv[1:] else "http://localhost:8000"
    with Client(url, token_for(url, read_settings())) as client:
        draw(panels(client)).save(ROOT / "app/console/attack.webp", quality=92, method=6)
