"""Decoding in child processes: its limits, and what a crash costs."""

import io
import multiprocessing
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from costly import huge_tile, many_scans, understated_avif
from PIL import Image, ImageCms
from puppet import grey

from pixrinse.models.decoding import colour, pool
from pixrinse.models.decoding.pool import LargeImage, decoders
from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.geometry import Geometry
from pixrinse.models.images import decode, decode_bounded, decode_whole, size_bounded

from pictures import cat, damageable, difference, mutated, save
from services import CAT, COFFEE, eventually, problem

GEOMETRY = Geometry(size=224, resize=235)


def refusal(content):
    with pytest.raises(CallerError) as caught:
        decode_bounded(content, GEOMETRY)
    return caught.value


@pytest.fixture
def child():
    """The one process, which the next image will go to."""
    decoders.close()
    decoders.warm()
    return decoders._idle[0].process


def status(process, name):
    with open(f"/proc/{process.pid}/status") as lines:  # noqa: PTH123
        return next(line.split()[1] for line in lines if line.startswith(name))


def test_it_gives_the_pixels_of_decode_to_many_threads_and_to_forks():
    geometries = [GEOMETRY, Geometry(size=32, resize=32, fit="pad", fill=(1, 2, 3))]
    files = [CAT, COFFEE, save(cat().convert("LA")), save(np.asarray(cat())[..., 0] * np.uint16(257))]
    cases = [(file, geometry) for file in files for geometry in geometries]
    expected = [decode(*case) for case in cases]
    with ThreadPoolExecutor(3) as threads:
        assert all(map(np.array_equal, threads.map(decode_bounded, *zip(*cases, strict=True)), expected, strict=True))
    with multiprocessing.get_context("fork").Pool(2) as forks:
        assert all(map(np.array_equal, forks.starmap(decode_bounded, cases), expected, strict=True))
    assert np.array_equal(decode_bounded(*cases[0]), expected[0])


def test_the_whole_picture_is_upright_and_only_ever_shrunk():
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = save(cat().transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert np.array_equal(decode_whole(turned, 2000), cat())
    assert difference(decode_whole(turned, 100), cat().resize((100, round(100 * cat().height / cat().width)))) < 1
    assert size_bounded(CAT) == cat().size


def test_a_jpeg_with_many_scans_is_refused_by_its_header_or_else_by_the_clock(child):
    assert "scans" in str(refusal(many_scans(2000, 2000)))
    assert "time" in str(refusal(many_scans(20_000, 2000, "MPO")))
    assert child.returncode == -signal.SIGPROF
    assert decode_bounded(CAT, GEOMETRY).shape == (224, 224, 3)


def test_a_file_that_costs_a_process_leaves_a_new_one_ready(child, monkeypatch):
    refusal(many_scans(20_000, 2000, "MPO"))
    assert child.returncode is not None
    monkeypatch.setattr(pool, "COMMAND", [sys.executable, "-c", "exit(3)"])
    assert decode_bounded(CAT, GEOMETRY).shape == (224, 224, 3)


@pytest.mark.parametrize("make", [huge_tile, lambda: understated_avif(12_000)], ids=["TIFF", "AVIF"])
def test_a_file_that_understates_its_size_gets_little_memory(child, make, request):
    if make is not huge_tile and not request.config.getoption("--long"):
        pytest.skip("The file takes long to make. Add --long.")
    assert refusal(make()).code in ("too_costly", "corrupt_image")
    assert int(status(child, "VmHWM")) < 200_000


@pytest.mark.parametrize("options", [{}, {"progressive": True, "subsampling": 0}], ids=["baseline", "progressive"])
def test_a_48_megapixel_jpeg_is_read(options):
    small = cat().resize((400, 300))
    photo = save(small.resize((8000, 6000), Image.Resampling.NEAREST), "JPEG", **options)
    assert difference(decode_bounded(photo, GEOMETRY), decode(save(small), GEOMETRY)) < 3


def test_a_large_image_can_be_put_off():
    large = save(Image.new("1", (5000, 4000)))
    with pytest.raises(LargeImage):
        decode_bounded(large, GEOMETRY, allow_large=False)
    assert decode_bounded(large, GEOMETRY).max() == 0


@pytest.mark.parametrize("start", ["memory"], indirect=True)
def test_a_crash_costs_one_request(start, child):
    service = start()
    service.engine.go.set()
    doomed = service.pool.submit(service.client.post, "/classify", content=many_scans(20_000, 2000, "MPO"))
    eventually(lambda: status(child, "State") == "R")
    child.send_signal(signal.SIGSEGV)
    problem(doomed.result(), 422, "corrupt_image")
    assert service.client.post("/classify", content=grey(1)).json()["class_id"] == 1


def test_a_process_that_was_killed_while_idle_costs_nothing(child):
    child.kill()
    assert decode_bounded(CAT, GEOMETRY).shape == (224, 224, 3)


def test_a_process_that_cannot_start_is_not_blamed_on_the_image(monkeypatch):
    decoders.close()
    monkeypatch.setattr(pool, "COMMAND", [sys.executable, "-c", "exit(3)"])
    with pytest.raises(ServiceError, match="status was 3"):
        decode_bounded(CAT, GEOMETRY)


def test_a_large_icc_profile_is_used_and_not_kept():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    colour._cached_transform.cache_clear()
    pixels = decode(save(Image.new("RGB", (8, 8), "red"), "TIFF", icc_profile=swapped.ljust(2**21, b"\0")), GEOMETRY)
    assert (pixels[0, 0].argmax(), colour._cached_transform.cache_info().currsize) == (2, 0)


def test_importing_the_decoder_leaves_pillows_limit_alone():
    script = "import pixrinse.models.images, PIL.Image; print(PIL.Image.MAX_IMAGE_PIXELS < 10**8)"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "True\n"


@pytest.mark.parametrize("size", [(500, 375), (1024, 768), (1920, 1080), (3264, 2448)])
def test_an_ordinary_jpeg_gives_exactly_the_pixels_of_its_png(size):
    jpeg = save(cat().resize(size), "JPEG")
    lossless = save(Image.open(io.BytesIO(jpeg)), compress_level=0)
    assert np.array_equal(decode(jpeg, GEOMETRY), decode(lossless, GEOMETRY))


def test_damaged_files_give_pixels_or_a_callers_error(data, request, caplog):
    """With --long it runs for ten minutes."""
    rng, kinds = random.Random(0), damageable(data)
    deadline = time.monotonic() + 600 * request.config.getoption("--long")
    outcomes = []
    while len(outcomes) < 300 or time.monotonic() < deadline:
        try:
            outcomes.append(decode_bounded(mutated(rng.choice(rng.choice(kinds)), rng), GEOMETRY).shape)
        except CallerError as error:
            outcomes.append(error.code)
    assert {(224, 224, 3), "corrupt_image"} <= set(outcomes)
    assert "crashed" not in caplog.text
