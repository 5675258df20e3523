"""The guard against repeated queries, alone and through HTTP on both queues."""

import asyncio
import base64
import io
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from puppet import in_process

from pixrinse.models.assurance import signatures
from pixrinse.models.assurance.guard import CHECK_DRAWS, Guard
from pixrinse.models.assurance.signatures import Memory, Original, signature_of
from pixrinse.models.engines.base import Engine, Sample, Traits
from pixrinse.models.engines.noise import noise_seed
from pixrinse.models.images import decode
from pixrinse.workers.runtime.settings import Settings

from pictures import save
from services import ADMIN, CAT, COFFEE, Deployment, problem

ALICE, BOB = ({"Authorization": f"Bearer {key}"} for key in ("first-key", "second-key"))


class Telltale(Engine):
    """The class is the first pixel's red. Its score follows the noise, and so does a purified image."""

    name, streams, batch_size = "telltale", 1, 8

    def __init__(self):
        self.draws = []

    def traits(self, purifier):
        return Traits((1,), mirror=False)

    def _purify(self, purifier, pixels, noise, strength):
        self.draws += noise[:, 0].tolist()
        planes = [pixels[:, 0, 0, 0] / 255, 0.5 + noise[:, 0] / 10, pixels.mean((1, 2, 3)) / 255]
        return np.stack(planes, 1)[..., None, None]

    def _classify(self, purifier, images):
        classes = (images[:, 0, 0, 0] * 255).round().astype(int)
        return np.eye(1000)[classes] * (6 + images[:, 1:, 0, 0].sum(1, keepdims=True))


@pytest.fixture(scope="module")
def cat(profile):
    return decode(CAT, profile.manifest.input)


def variant(pixels, seed, label=7):
    changed = (pixels + np.random.default_rng(seed).choice([-8, 8], pixels.shape)).clip(0, 255).astype(np.uint8)
    changed[0, 0, 0] = label
    return changed


@pytest.fixture(params=["memory", "redis"])
def serve(request, tmp_path, profile):
    """On Redis, calls go to two gateways in turn."""

    def serve(**options):
        keys = {"admin_token": "admin-token", "api_keys": ["first-key", "second-key"]}
        settings = Settings(home=tmp_path, redis_url=stack.settings.get("redis_url"), **keys, **options)
        engine = Telltale()
        clients = [in_process(services, settings, profile, engine).client for _ in range(1 + bool(settings.redis_url))]

        def post(pixels, headers=ALICE, path="/classify"):
            clients.append(clients.pop(0))
            return clients[0].post(path, content=save(pixels), headers=headers)

        return post, engine, clients

    with Deployment(tmp_path) as stack, ExitStack() as services:
        if request.param == "redis":
            stack.start_redis()
        yield serve


def is_coarse(score):
    return score * 5 == pytest.approx(round(score * 5))


def test_near_duplicates_share_a_draw_and_get_coarse_scores(serve, cat):
    post, engine, _ = serve()
    first, *later = (post(variant(cat, seed), path="/classify?top_k=1000").json() for seed in range(4))
    assert len(set(engine.draws)) == 1
    assert not is_coarse(first["confidence"])
    for answer in later:
        assert all(is_coarse(row["confidence"]) for row in answer["top_k"])
        assert answer["confidence"] == pytest.approx(first["confidence"], abs=0.11)
    assert post(variant(cat, 0)).json()["confidence"] == first["confidence"], "the first image is answered as before"
    assert is_coarse(post(variant(cat, 5), path="/classify?detect=true").json()["suspicion_score"])


def test_other_images_other_keys_and_the_admin_get_their_own_draws(serve, cat, profile):
    post, engine, _ = serve()
    post(variant(cat, 0))
    answers = [post(decode(COFFEE, profile.manifest.input)), post(variant(cat, 1), BOB)]
    answers += [post(variant(cat, seed), ADMIN) for seed in (2, 3)]
    assert len(set(engine.draws)) == 5
    assert not any(is_coarse(answer.json()["confidence"]) for answer in answers)


def test_a_changed_label_is_checked_and_is_still_the_images_own(serve, cat):
    post, engine, _ = serve()
    for seed in range(2):
        post(variant(cat, seed))
    answers = [post(variant(cat, 2, label=9)).json() for _ in range(2)]
    assert [answer["class_id"] for answer in answers] == [9, 9]
    assert answers[0]["top_k"] == answers[1]["top_k"]
    assert len(set(engine.draws)) == 1 + CHECK_DRAWS


def test_a_batch_and_the_inference_protocol_are_guarded(serve, cat):
    _, engine, clients = serve()
    files = [save(variant(cat, seed)) for seed in range(12)]
    assert clients[0].post("/classify/batch", files=[("file", file) for file in files[:10]], headers=ALICE).is_success
    texts = [base64.b64encode(file).decode() for file in files[10:]]
    inputs = [{"name": "image", "datatype": "BYTES", "shape": [2], "data": texts}]
    assert clients[-1].post("/v2/models/pixrinse/infer", json={"inputs": inputs}, headers=ALICE).is_success
    assert (len(engine.draws), len(set(engine.draws))) == (12, 1)


def test_a_purified_image_never_shows_the_draw_that_classifies(serve, cat):
    post, engine, _ = serve()
    post(variant(cat, 0))
    for seed in range(3):
        Image.open(io.BytesIO(post(variant(cat, seed), path="/purify").content))
    classified, *shown = engine.draws
    assert len(set(shown)) == 1
    assert classified not in shown


def test_a_probing_key_is_named_and_can_be_limited(serve, cat, profile, caplog):
    post, _, clients = serve(probe_limit=20)
    assert all(post(variant(cat, seed)).is_success for seed in range(21))
    refused = post(variant(cat, 21))
    problem(refused, 429, "probe_limited")
    assert 3000 < int(refused.headers["retry-after"]) <= 3600
    assert post(decode(COFFEE, profile.manifest.input)).is_success
    assert post(variant(cat, 22), BOB).is_success
    [record] = [record for record in caplog.records if "probing" in record.message]
    assert record.fields["caller"] == "key-1"
    lines = [line for client in clients for line in client.get("/metrics", headers=ADMIN).text.splitlines()]
    counts = [line.split()[-1] for line in lines if line.startswith("pixrinse_probes_total") and "key-1" in line]
    assert sum(map(float, counts)) == 21


def test_it_can_be_turned_off(serve, cat):
    post, engine, _ = serve(guard=False)
    assert not any(is_coarse(post(variant(cat, seed)).json()["confidence"]) for seed in range(3))
    assert len(set(engine.draws)) == 3


@given(st.integers(0, 2**32), st.integers(1, 64), st.integers(1, 15), st.integers(1, 64))
def test_no_change_within_the_tolerance_escapes(seed, size, levels, block):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(256, size=(size, size, 3))
    signs = rng.choice([-1, 1], (size, size, 3)).repeat(block, 0).repeat(block, 1)[:size, :size]
    memory, original = Memory(), Original(1, np.inf)
    memory.add("caller", signature_of(pixels.astype(np.uint8)), original)
    assert memory.find("caller", signature_of((pixels + levels * signs).clip(0, 255).astype(np.uint8))) is original


def test_shifts_crops_and_blocky_changes_win_no_new_draw(cat):
    rng = np.random.default_rng(0)
    tries = [cat, *(np.roll(cat, shift, (0, 1)) for shift in (-4, -1, 2, 4))]
    tries += [np.asarray(Image.fromarray(cat[cut:-cut, cut:-cut]).resize((224, 224))) for cut in (2, 4)]
    blocks = rng.choice([-8, 8], (50, 8, 8, 3)).repeat(28, 1).repeat(28, 2)
    tries += list((cat + blocks).clip(0, 255).astype(np.uint8))

    async def seeds(images):
        guard = Guard()
        queries = [await guard.recognise("caller", Sample(pixels, noise_seed(pixels, ""))) for pixels in images]
        return {query.sample.seed for query in queries}

    assert len(asyncio.run(seeds(tries))) == 1
    assert len(asyncio.run(seeds(tries[7:]))) == 1, "without the image that they all lie around"


def test_memory_is_bounded_and_a_flood_pushes_out_only_the_flooders_own(monkeypatch):
    monkeypatch.setattr(signatures, "PER_CALLER", 8)
    monkeypatch.setattr(signatures, "IN_ALL", 20)
    memory, rng = Memory(), np.random.default_rng(0)
    sent = [rng.bytes(signatures.LENGTH) for _ in range(100)]
    memory.add("quiet", sent[0], Original(0, np.inf))
    for seed, signature in enumerate(sent):
        memory.add("flooder", signature, Original(seed, np.inf))
    assert memory.find("quiet", sent[0]).seed == 0
    assert memory.find("flooder", sent[91]) is None
    assert [memory.find("flooder", signature).seed for signature in sent[92:]] == list(range(92, 100))
    for number, signature in enumerate(sent):
        memory.add(f"address {number}", signature, Original(0, np.inf))
    assert len(memory) == 20


def test_a_signature_expires():
    memory, signature = Memory(), bytes(signatures.LENGTH)
    memory.add("caller", signature, Original(0, expires=0))
    assert memory.find("caller", signature) is None
    assert len(memory) == 0
