"""The console's first view and signing in, in real Chromium."""

# ruff: noqa: F811 (a test names the fixtures that this file imports)

import io
import time
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
from browsing import (  # noqa: F401
    PHOTOS,
    SAMPLES,
    check_layout,
    choose_file,
    enter_token,
    open_as_admin,
    page,
    press,
    site,
    small_site,
)
from linear import write_profile
from PIL import Image
from playwright.sync_api import expect

from pixrinse.app.gateway.routes.console import known_samples
from pixrinse.models.attacks import ATTACKS
from pixrinse.models.evaluation.spec import Threat
from pixrinse.models.images import decode
from pixrinse.workers.store import sweep

from pictures import cat, save
from services import ADMIN, CAT, eventually, problem

PARROT = (SAMPLES / "parrot.jpg").read_bytes()
TAG = "<img src=x onerror=alert(1)>.jpg"
READ_PIXELS = """async (image) => {
  await image.decode();
  const context = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
  context.drawImage(image, 0, 0);
  return [...context.getImageData(0, 0, image.naturalWidth, image.naturalHeight).data];
}"""


def top_labels(page, panels="#photo-panels"):
    return page.locator(f"{panels}:not([aria-busy]) li:first-child .label")


def start_held_attack(page, site):
    """Presses Attack, and returns while the job waits in the queue."""
    site.jobs_may_run.clear()
    open_as_admin(page, site.url)
    page.get_by_role("button", name="Attack", exact=True).click()
    expect(page.locator("#attack-progress")).to_contain_text("Waiting")


def test_the_shipped_model_knows_every_sample_and_an_attack_is_shown_as_it_answers(page, embedded, profile):
    url = str(embedded.http.base_url)
    assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
    expect(top_labels(page)).to_have_text(["lorikeet"])
    assert page.locator("#purifier option").all_inner_texts() == [profile.manifest.default_purifier]
    check_layout(page, "guest")

    open_as_admin(page, url)
    for sample in reversed(PHOTOS):
        page.get_by_role("link", name=sample["label"], exact=True).click()
        expect(top_labels(page)).to_have_text([sample["label"]] * 2)
        expect(page.locator("#photo-credit")).to_contain_text(f"{sample['credit']} (CC0)")

    page.locator("[name=epsilon]").press("ArrowRight")
    press(page, "Attack")
    expect(page.locator(".verdict")).to_contain_text("This classifier")
    with page.expect_download() as download:
        press(page, "Download the attacked PNG")
    attacked = download.value.path().read_bytes()
    change = np.asarray(Image.open(io.BytesIO(attacked)), int) - decode(PARROT, profile.manifest.input)
    answers = [
        embedded.http.post("/classify", params=options, content=attacked, headers=ADMIN).json()["label"]
        for options in ({"purifier": "none"}, {})
    ]
    assert np.abs(change).max() == 5
    assert answers[0] != "lorikeet"
    expect(top_labels(page, "#attack-panels")).to_have_text(answers)
    marks = ["✓ unchanged" if label == "lorikeet" else "✗ changed" for label in answers]
    expect(page.locator(".outcome .badge")).to_have_text(marks)
    check_layout(page, "attacked")


@pytest.mark.slow
def test_the_adaptive_attack_fails_on_the_hardened_digits(page, deployment):
    http = deployment.client(deployment.start("serve", profile="digits"))
    open_as_admin(page, str(http.base_url))
    expect(top_labels(page)).to_have_text(["3", "3"])
    expect(page.locator("#hardened-lead")).to_be_visible()
    expect(page.locator("#epsilon-shown")).to_have_text("76/255")
    press(page, "Attack")
    expect(page.locator(".verdict")).to_contain_text("The defence withstood this attack.")
    page.get_by_label("The whole defence").check()
    press(page, "Attack")
    expect(page.locator(".verdict")).to_contain_text("The hardened classifier held.")
    check_layout(page, "hardened")


def test_samples_are_offered_only_to_a_model_that_knows_their_classes(tmp_path):
    assert known_samples(write_profile(tmp_path, labels="goldfish\n3")) == ["goldfish.jpg"]


@pytest.mark.parametrize("kind", ["HEIC", "TIFF"])
def test_a_guest_sees_the_original_of_a_format_that_browsers_cannot_show(page, site, request, kind):
    if kind == "HEIC":
        file = (request.getfixturevalue("data") / "formats/heif/arrow.heic").read_bytes()
    else:
        file = save(cat(), "TIFF")
    page.goto(site.url)
    expect(top_labels(page)).to_have_count(1)
    choose_file(page, "#photo", f"photo.{kind}", file)
    expect(page.locator("#photo-credit")).to_have_text(f"photo.{kind}")
    expect(top_labels(page)).to_have_text([site.http.post("/classify", content=file).json()["label"]])

    original, purified = page.locator("#photo-panels img").all()
    purified_file = Image.open(io.BytesIO(site.http.post("/purify", content=file).content))
    for image, expected in [(original, decode(file, site.profile.manifest.input)), (purified, purified_file)]:
        assert np.array_equal(np.reshape(image.evaluate(READ_PIXELS), (128, 128, 4))[..., :3], expected)
    assert original.bounding_box()["y"] == purified.bounding_box()["y"]


def test_decoding_has_the_limits_of_any_other_call(site):
    site.restart(api_keys=["key"], rate_limit=2, max_upload_mb=1)
    key = {"Authorization": "Bearer key"}
    problem(site.http.post("/decode", content=CAT, headers={"Authorization": ""}), 401, "unauthorized")
    problem(site.http.post("/decode", content=bytes(2**20 + 1)), 413, "upload_too_large")
    problem(site.http.post("/decode", content=CAT[:999]), 422, "corrupt_image")
    statuses = [site.http.post("/decode", content=CAT, headers=key).status_code for _ in range(3)]
    assert statuses == [200, 200, 429]


def test_errors_are_in_words_and_a_photo_can_be_tried_again(page, site):
    page.goto(site.url)
    expect(top_labels(page)).to_have_count(1)
    choose_file(page, "#photo", TAG, CAT[:999])
    expect(page.locator("#photo-error")).to_have_text("The JPEG file is truncated or corrupt.")
    expect(page.locator("#photo-credit")).to_have_text(TAG)
    expect(page.locator("#photo-retry")).to_be_hidden()
    check_layout(page, "bad-photo")

    page.context.set_offline(True)
    drop = "d => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(d)], 'x')); return t }"
    page.dispatch_event("main", "drop", {"dataTransfer": page.evaluate_handle(drop, list(PARROT))})
    expect(page.locator("#photo-error")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    press(page, "Try again")
    expect(top_labels(page)).to_have_text([site.http.post("/classify", content=PARROT).json()["label"]])

    press(page, "Sign in")
    page.keyboard.type("wr\u00f6ng\u2603\n")
    expect(page.locator("dialog .error")).to_have_text("The service does not know that token.")
    check_layout(page, "sign-in")


def test_only_purifiers_that_a_worker_serves_are_offered(page, site):
    open_as_admin(page, site.url)
    expect(page.locator("#purifier option")).to_have_text(["jpeg", "wiener"])
    expect(page.locator("#purifiers label")).to_have_text(["none", "jpeg", "wiener"])

    site.restart(worker_purifiers=["none", "jpeg", "sd"])
    page.get_by_role("link", name="Evaluations").click()
    expect(page.locator("#purifier option")).to_have_text(["jpeg", "sd"])
    expect(page.locator("#purifiers label")).to_have_text(["none", "jpeg", "wiener", "sd"])


def test_the_form_offers_exactly_the_attacks_that_each_threat_allows(page, site):
    open_as_admin(page, site.url)
    # This profile's classifier is the usual surrogate, so it has none to transfer from.
    threats = [threat for threat in get_args(Threat) if threat != "transfer"]
    expect(page.locator("#threats code")).to_have_text(threats)
    for threat in threats:
        page.check(f"[name=threat][value={threat}]")
        offered = page.locator("[name=method] option").evaluate_all("all => all.map(option => option.value)")
        assert offered == [
            name for name, attack in ATTACKS.items() if threat in attack.threats and not attack.universal
        ]


def test_a_double_click_makes_one_attack_and_cancelling_leaves_nothing(page, site):
    site.jobs_may_run.clear()
    open_as_admin(page, site.url)
    page.locator("#attack summary").click()
    page.locator("#attack [name=steps]").fill("3")
    page.locator("#attack-button").dblclick(delay=50)
    expect(page.locator("#attack-progress")).to_contain_text("Waiting")
    expect(page.locator("#attack-button[aria-busy=true]")).to_have_text("Attacking")
    check_layout(page, "attacking")
    [job] = site.listed("evaluations")
    assert (job["status"], job["spec"]["attacks"][0]["steps"], len(site.listed("datasets"))) == ("queued", 3, 1)

    press(page, "Cancel")
    expect(page.locator("#attack-button")).to_have_text("Attack")
    assert site.listed("evaluations") == site.listed("datasets") == []


def test_an_attack_goes_on_through_failed_polls_and_a_restart(page, site):
    start_held_attack(page, site)
    banner = page.locator("#connection")
    for fail in (lambda route: route.abort(), lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>")):
        page.route("**/admin/evaluations/*", fail)
        expect(banner).to_contain_text("Reconnecting")
        page.unroute("**/admin/evaluations/*")
        expect(banner).to_be_hidden()

    site.stop()
    expect(banner).to_contain_text("Reconnecting")
    check_layout(page, "reconnecting")
    site.restart()
    site.jobs_may_run.set()
    expect(page.locator(".verdict")).to_be_visible()
    expect(banner).to_be_hidden()
    assert site.listed("evaluations") == site.listed("datasets") == []


def test_the_service_deletes_the_photo_of_an_attack_that_it_was_stopped_during(page, site, monkeypatch):
    start_held_attack(page, site)
    site.stop()
    page.close()
    store = site.settings.home / "store"

    def files():
        return [*store.glob("datasets/*"), *store.glob("evaluations/*")]

    assert len(files()) == 2
    monkeypatch.setattr(sweep, "time", SimpleNamespace(time=lambda: time.time() + 15 * 60 + 1))
    site.restart()
    eventually(lambda: not files())


def test_under_the_query_threat_the_answer_shown_is_the_one_that_the_attacker_was_told(page, site):
    def tell_goldfish(route):
        report = route.fetch().json()
        specs.extend(report["spec"]["attacks"])
        told = {"predictions": [[1] for _ in report["predictions"]], "class_names": {"1": "goldfish"}}
        route.fulfill(json=report | told)

    specs = []
    page.route("**/report?format=json", tell_goldfish)
    open_as_admin(page, site.url)
    page.check("[name=threat][value=query]")
    page.select_option("[name=method]", "retry")
    page.locator("#attack summary").click()
    page.select_option("#attack [name=form]", "grey")
    for option in ("steps", "tries"):
        page.fill(f"#attack [name={option}]", "2")
    press(page, "Attack")
    expect(page.locator(".verdict.bad")).to_contain_text("to “goldfish”")
    assert [(spec["threat"], spec["form"], spec["tries"]) for spec in specs] == [("query", "grey", 2)]
    check_layout(page, "attacked-query")


def test_a_changed_token_is_asked_for_and_the_attack_goes_on(page, site):
    start_held_attack(page, site)
    site.restart(admin_token="new-token")
    expect(page.locator("dialog")).to_contain_text("no longer accepts your token", use_inner_text=True)
    check_layout(page, "token-changed")
    enter_token(page, "new-token")
    site.jobs_may_run.set()
    expect(page.locator(".verdict")).to_be_visible()

    site.restart()  # This time the user declines, and is a guest.
    page.get_by_role("link", name="goldfish").click()
    page.locator("dialog").get_by_role("button", name="Cancel").click()
    expect(page.locator("#account")).to_have_text("Sign in")
    expect(top_labels(page)).to_have_text(["goldfish"])


def test_with_api_keys_the_page_loads_and_asks_for_one(page, site):
    site.restart(api_keys=["key"])
    page.goto(f"{site.url}/#try/goldfish")
    expect(page.locator("#locked-view")).to_contain_text("needs an API key", use_inner_text=True)
    check_layout(page, "needs-key")
    press(page, "Enter a token")
    page.keyboard.type("key\n")
    expect(top_labels(page)).to_have_text(["goldfish"])
    expect(page.locator("#attack")).to_be_hidden()


def test_a_verdict_claims_success_only_for_a_real_recovery(page, site):
    threats = {threat["name"]: threat for threat in site.http.get("/info").json()["threats"]}
    page.goto(f"{site.url}/static/icon.svg")
    script = "async ([threat, ...pairs]) => (await import('./verdict.js')).verdict(threat, ...pairs).tone"
    for threat, classes, tone in [
        ("classifier", (1, 2, 1, 1), "good"),
        ("classifier", (1, 1, 1, 1), "neutral"),  # The attack fooled nobody.
        ("classifier", (1, 2, 3, 3), "neutral"),  # The defence disagreed to begin with.
        ("classifier", (1, 2, 1, 3), "bad"),
        ("query", (1, 2, 1, 1), "neutral"),
        ("adaptive", (1, 2, 1, 1), "neutral"),
        ("adaptive", (1, 1, 1, 2), "bad"),
    ]:
        answers = [{"class_id": number, "label": str(number)} for number in classes]
        assert page.evaluate(script, [threats[threat], answers[:2], answers[2:]]) == tone
