"""The Python client, against the real service. Only a busy or foreign server is a stand-in."""

import asyncio
import io
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from pixrinse.app.client import AsyncClient, CallerError, Client, Failure, ServiceError
from pixrinse.app.client.session import retry_delay
from pixrinse.app.client.uploads import image_bytes
from pixrinse.models.images import decode

from pictures import cat, save
from services import CAT, CATS, COFFEE, ESPRESSO, ROOT


@pytest.fixture
def client(embedded):
    with Client(str(embedded.http.base_url), "admin-token") as client:
        yield client


@contextmanager
def answering(*replies):
    """A server that gives these (status, headers, body) in turn, and notes what it was sent."""
    replies, bodies = list(replies), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            status, headers, body = replies.pop(0)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def test_it_imports_no_torch():
    script = "import sys, pixrinse.app.client; sys.exit(bool({'torch', 'openvino'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_form_of_one_image_gets_one_answer(client, tmp_path):
    pixels = np.asarray(cat().resize((224, 224)))
    (path := tmp_path / "cat.png").write_bytes(png := save(pixels))
    forms = [path, str(path), png, io.BytesIO(png), Image.open(path), pixels, pixels / 255, pixels.transpose(2, 0, 1)]
    answers = [client.classify(form, top_k=3).top_k for form in forms]
    assert answers == [answers[0]] * len(forms)
    assert len(answers[0]) == 3


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_a_pil_image_keeps_its_mode_and_orientation(profile, mode):
    exif = Image.Exif()
    exif[274] = 6
    image = cat().convert("L").convert(mode) if mode == "I;16" else cat().convert(mode)
    file = save(image, "TIFF" if mode == "CMYK" else "PNG", exif=exif)
    sent = image_bytes(Image.open(io.BytesIO(file)))
    assert np.array_equal(decode(sent, profile.manifest.input), decode(file, profile.manifest.input))


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=6).map(lambda shape: (*shape, 3))))
def test_arrays_travel_without_loss(pixels):
    for form in (pixels, (pixels / 255).astype(np.float32)):
        assert np.array_equal(Image.open(io.BytesIO(image_bytes(form))), pixels)


@pytest.mark.parametrize("array", [np.full((8, 8, 3), 200.0), np.full((8, 8), np.nan), np.zeros((2, 8, 8, 3)), [1]])
def test_an_array_that_is_no_image_is_refused(array):
    with pytest.raises(CallerError):
        image_bytes(array)


def test_a_batch_of_any_length_keeps_its_order_and_its_failures(client):
    results = client.classify_batch(iter([CAT, *[b"junk"] * 300, COFFEE]))
    assert (results[0].class_id in CATS, results[-1].class_id, len(results)) == (True, ESPRESSO, 302)
    assert all(isinstance(result, Failure) and result.error.code == "unsupported_format" for result in results[1:-1])
    assert client.classify_batch([]) == []


def test_the_asynchronous_client_gives_the_same_answers(client):
    async def main():
        async with AsyncClient(client.url, "admin-token") as other:
            blocking = client.classify(CAT)  # As in a notebook, inside a running loop.
            return blocking, *await asyncio.gather(other.classify(CAT), other.purify(CAT))

    blocking, awaited, png = asyncio.run(main())
    assert (awaited.top_k, png) == (blocking.top_k, client.purify(CAT))


def test_errors_keep_their_code(client):
    with Client(client.url) as stranger, pytest.raises(CallerError) as raised:
        stranger.classify(CAT, purifier="none")
    assert raised.value.code == "admin_required"
    with pytest.raises(CallerError, match="truncated"):
        client.purify(CAT[:999])


def test_it_waits_as_long_as_it_is_told_and_sends_the_image_again():
    with answering((429, {"Retry-After": "1"}, b""), (200, {}, b"png")) as (url, bodies):
        started = time.monotonic()
        assert Client(url).purify(io.BytesIO(CAT)) == b"png"
    assert (bodies, time.monotonic() - started >= 1) == ([CAT, CAT], True)
    dated = httpx.Response(503, headers={"Retry-After": formatdate(time.time() + 60, usegmt=True)})
    assert 50 < retry_delay(dated) <= 60


@pytest.mark.parametrize("reply", [(503, {"Retry-After": "999"}, b""), (502, {}, b"<html>"), (200, {}, b"<html>")])
def test_a_long_wait_or_a_foreign_answer_is_an_error(reply):
    with answering(reply) as (url, _), pytest.raises(ServiceError, match=url):
        Client(url).classify(CAT)


def test_an_evaluation_from_upload_to_download(client, tmp_path, capsys):
    dataset = client.upload_dataset(ROOT / "models/samples")
    assert dataset in client.datasets()
    endless = client.evaluate(dataset.id, attacks=[{"name": "pgd", "steps": 100_000}]).id
    with pytest.raises(TimeoutError):
        client.wait(endless, progress=False, timeout=0)
    client.cancel(endless)
    with pytest.raises(ServiceError, match="cancelled"):
        client.wait(endless)

    job = client.wait(client.evaluate(dataset.id, limit=1, attacks=[{"name": "fgsm"}]).id)
    assert (len(job.results), "100%" in capsys.readouterr().err) == (4, True)
    assert job == client.evaluation(job.id) and job in client.evaluations()
    assert b"fgsm" in client.report(job.id, "csv")
    asyncio.run(AsyncClient(client.url, "admin-token").save_attacked(job.id, tmp_path / "attacked.zip"))
    assert len(zipfile.ZipFile(tmp_path / "attacked.zip").namelist()) == 2
    client.delete_evaluation(job.id)
    client.delete_dataset(dataset.id)
    assert dataset not in client.datasets()


def test_importing_the_client_loads_only_httpx_and_pydantic():
    heavy = ["numpy", "PIL", "fastapi", "starlette", "tqdm", "redis", "fsspec", "charset_normalizer", "joblib"]
    script = f"import sys; sys.modules.update(dict.fromkeys({heavy})); from pixrinse.app.client import Client; Client()"
    subprocess.run([sys.executable, "-c", script], check=True)
