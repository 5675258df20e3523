"""The console, in real Chromium. PIXRINSE_TEST_SCREENSHOTS names a folder for a picture of each view."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from pixrinse.models.attacks import ATTACKS
from pixrinse.models.images import decode

from pictures import zipped
from services import ADMIN, CAT, COFFEE, eventually

KINDS = ("datasets", "evaluations")
TAG = "<img src=x onerror=alert(1)>.jpg"

expect.set_options(timeout=180_000)


@pytest.fixture
def page(browser, embedded):
    """It fails the test on a script error, a breach of the security policy, or a request to anywhere else."""
    faults = []
    with browser.new_context(base_url=str(embedded.http.base_url)) as context:
        context.route(
            lambda url: not url.startswith("http://127.0.0.1:"), lambda r: (faults.append(r.request.url), r.abort())
        )
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda m: m.type == "error" and "Failed to load" not in m.text and faults.append(m.text))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog.message))
        yield page
    assert faults == []


def check_layout(page, name):
    for width in (390, 1280):
        page.set_viewport_size({"width": width, "height": 850})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("PIXRINSE_TEST_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)


def press(page, name):
    """Reaches a control with Tab alone, and presses Enter."""
    control = page.get_by_role("button", name=name, exact=True).first
    expect(control).to_be_enabled()
    for _ in range(1000):
        if control.evaluate("element => element === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {name}")


def sign_in(page, token="admin-token"):
    press(page, "Sign in")
    page.keyboard.type(token + "\n")


def stored(embedded):
    return [{entry["id"] for entry in embedded.http.get(f"/admin/{kind}", headers=ADMIN).json()} for kind in KINDS]


def test_a_visitor_sees_a_photo_purified_and_errors_in_words(page, embedded):
    assert "default-src 'none'" in page.goto("/").headers["content-security-policy"]
    top = page.locator("#photo-panels .label").first
    expect(top).to_have_text("espresso")
    assert page.locator("#purifier option").all_inner_texts() == ["pix2pix"]
    check_layout(page, "guest")

    press(page, "cat")
    expect(top).to_have_text(embedded.http.post("/classify", content=CAT).json()["label"])
    page.set_input_files("#photo", {"name": TAG, "mimeType": "image/jpeg", "buffer": CAT[:999]})
    expect(page.locator("#photo-error")).to_have_text("The JPEG file is truncated or corrupt.")
    expect(top).to_be_hidden()
    check_layout(page, "bad-photo")

    drop = "d => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(d)], 'x')); return t }"
    page.dispatch_event("h1", "drop", {"dataTransfer": page.evaluate_handle(drop, list(COFFEE))})
    expect(top).to_have_text("espresso")

    sign_in(page, "wr\u00f6ng\u2603")
    expect(page.locator("dialog .error")).to_have_text("The service does not know that token.")
    check_layout(page, "sign-in")
    page.keyboard.press("Escape")
    page.context.set_offline(True)
    press(page, "rocket")
    expect(page.locator("#photo-error")).to_contain_text("cannot be reached")
    page.get_by_role("link", name="Evaluations").press("Enter")
    expect(page.get_by_text("Datasets and evaluations need the admin token.")).to_be_visible()
    check_layout(page, "evaluations-guest")


def test_an_attack_is_shown_as_the_service_answers_it_and_leaves_nothing(page, embedded, profile):
    before = stored(embedded)
    page.goto("/")
    sign_in(page)
    expect(page.locator("#photo-panels .predictions")).to_have_count(2)
    assert {*page.locator("#purifier option").all_inner_texts(), "none"} == profile.manifest.purifiers.keys()
    assert {*page.locator("[name=method] option").all_inner_texts()} == {n for n in ATTACKS if not ATTACKS[n].universal}

    press(page, "Attack")
    eventually(lambda: page.evaluate("1") and stored(embedded)[1] != before[1])
    check_layout(page, "attacking")
    page.reload()  # The next visit removes what a closed page could not.
    eventually(lambda: page.evaluate("1") and stored(embedded) == before)

    page.locator("[name=epsilon]").press("ArrowRight")
    press(page, "Attack")
    expect(page.locator(".verdict")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download the attacked PNG")
    attacked = download.value.path()
    change = np.asarray(Image.open(attacked), int) - decode(COFFEE, profile.manifest.input)
    answers = [
        embedded.http.post("/classify", params=options, content=attacked.read_bytes(), headers=ADMIN).json()["label"]
        for options in ({"purifier": "none"}, {})
    ]
    shown = page.locator("#attack-panels li:first-child .label").all_inner_texts()
    assert shown == [f"{label} {'unchanged' if label == 'espresso' else 'changed'}" for label in answers]
    assert (np.abs(change).max(), answers[0] != "espresso", stored(embedded)) == (5, True, before)
    check_layout(page, "attacked")


@pytest.mark.parametrize(
    ("threat", "classes", "tone"),
    [
        ("classifier", (1, 2, 1, 1), "good"),
        ("classifier", (1, 1, 1, 1), "neutral"),  # The attack fooled nobody.
        ("classifier", (1, 2, 3, 3), "neutral"),  # The defence disagreed to begin with.
        ("adaptive", (1, 2, 1, 1), "neutral"),
        ("adaptive", (1, 1, 1, 2), "bad"),
        ("transfer", (1, 2, 1, 3), "bad"),
    ],
)
def test_a_verdict_claims_success_only_for_a_real_recovery(page, threat, classes, tone):
    page.goto("/static/icon.svg")
    answers = [{"class_id": number, "label": str(number)} for number in classes]
    script = "async ([t, ...pairs]) => (await import('./verdict.js')).verdict(t, ...pairs).tone"
    assert page.evaluate(script, [threat, answers[:2], answers[2:]]) == tone


def test_a_dataset_is_uploaded_evaluated_and_reported(page, embedded):
    page.goto("/#evaluations")
    sign_in(page)
    expect(page.locator("#purifiers :checked")).to_have_count(2)
    page.set_input_files("#archive", {"name": "a.zip", "mimeType": "application/zip", "buffer": b"junk"})
    expect(page.locator("#dataset-error")).to_contain_text("not a whole zip")
    archive = zipped({"espresso/a.jpg": COFFEE, "tabby/b.jpg": CAT, f"tabby/{TAG}": b"junk"})
    page.set_input_files("#archive", {"name": "a.zip", "mimeType": "application/zip", "buffer": archive})
    dataset = page.locator("#datasets > li:has(:checked)")
    expect(dataset).to_contain_text(TAG)
    dataset.locator("summary").press("Enter")

    jobs = page.locator("article").filter(has_text=dataset.locator("small").inner_text())
    press(page, "Start")
    suite = jobs.filter(has_not_text="1 attack")
    expect(suite).to_have_count(1)
    press(page, "Add an attack")
    page.locator("#attacks .method").select_option("fgsm")
    page.get_by_label("Adapted").press("Space")
    press(page, "Start")
    expect(suite.locator(".progress")).to_contain_text("left")
    suite.get_by_role("button", name="Cancel").press("Enter")
    expect(suite.locator(".badge")).to_have_text("cancelled")
    check_layout(page, "running")
    suite.get_by_role("button", name="Delete").press("Enter")
    expect(suite).to_have_count(0)

    expect(jobs).to_contain_text("classifier fgsm 4/255, adapted")
    expect(jobs.locator(".badge")).to_have_text("finished")
    expect(jobs.get_by_role("row", name="The whole defence")).to_contain_text("not run")
    expect(jobs).to_contain_text("No adaptive attack was run")
    check_layout(page, "finished")
    with page.expect_download() as download:
        jobs.get_by_role("button", name="CSV").press("Enter")
    assert b"fgsm" in download.value.path().read_bytes()

    jobs.get_by_role("link", name="Open the report").press("Enter")
    picture = page.frame_locator("iframe").locator("img").first
    expect(picture).to_have_js_property("naturalWidth", 224)
    check_layout(page, "report")


def test_with_api_keys_the_page_loads_and_asks_for_one(page, deployment, distributed):
    gateway = deployment.start("gateway", redis_url=distributed.settings["redis_url"], api_keys="key")
    page.goto(gateway.url)
    expect(page.locator("#service-error")).to_contain_text("Sign in first")
    check_layout(page, "needs-key")
    sign_in(page, "key")
    expect(page.locator("#photo-panels .label").first).to_have_text("espresso")
    expect(page.locator("#attack")).to_be_hidden()


def test_the_api_viewer_needs_no_cdn(page):
    page.goto("/docs")
    expect(page.locator("[data-path='/classify/batch']")).to_be_visible()
    check_layout(page, "docs")
