"""The console's datasets, evaluations, reports and addresses, in real Chromium."""

# ruff: noqa: F811 (a test names the fixtures that this file imports)

from browsing import (  # noqa: F401
    LABELS,
    PHONE,
    check_layout,
    choose_file,
    enter_token,
    open_as_admin,
    page,
    press,
    sample_archive,
    site,
    small_site,
    wait_until,
)
from playwright.sync_api import expect

from pictures import zipped
from services import CAT, Deployment, eventually, free_port, program

TAG = "<img src=x onerror=alert(1)>"
FGSM = {"name": "fgsm", "epsilon": "8/255"}
NGINX = """
daemon off; pid nginx.pid; error_log stderr; master_process off;
events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port};
        location /ml/ {{
            proxy_pass {upstream}/;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Prefix /ml;
        }}
        location / {{ return 404; }}
    }}
}}
"""


def report_of(page):
    return page.frame_locator("#report iframe").frame_locator("iframe")


def chosen_dataset(page):
    return page.locator("#datasets > li:has(:checked)")


def test_an_upload_shows_what_was_understood_and_asks_for_what_was_not(page, site):
    open_as_admin(page, f"{site.url}/#evaluations")
    check_layout(page, "evaluations-empty")
    choose_file(page, "#archive", "junk.zip", b"junk")
    expect(page.locator("#dataset-error")).to_contain_text("zip")

    choose_file(page, "#archive", f"{TAG}.zip", sample_archive({f"goldfish/{TAG}.jpg": b"junk"}))
    dataset = chosen_dataset(page)
    expect(dataset.locator("label b")).to_contain_text(TAG)
    expect(dataset.locator(".facts")).to_contain_text("folder names")
    assert sorted(dataset.locator("figcaption").all_inner_texts()) == sorted(LABELS.values())
    assert sorted(dataset.locator(".counts .label").all_inner_texts()) == sorted(LABELS.values())
    expect(dataset.locator("img").first).not_to_have_js_property("naturalWidth", 0)
    dataset.get_by_text("1 file skipped").click()
    expect(dataset.get_by_text(f"goldfish/{TAG}.jpg")).to_be_visible()

    choose_file(page, "#archive", "splits.zip", zipped({"train/tabby/a.jpg": CAT, "test/tabby/b.jpg": CAT + b"."}))
    expect(page.locator("#dataset-error")).to_contain_text("split")
    page.get_by_label("Split").fill("test")
    page.locator("#upload [name=name]").fill("held out")
    check_layout(page, "upload-refused")
    page.get_by_role("button", name="Upload splits.zip again").dblclick(delay=50)
    expect(dataset.locator("label")).to_have_text("held out1 image, labelled")
    expect(page.locator("#archive-drop")).not_to_have_attribute("aria-busy", "true")
    assert [entry["split"] for entry in site.listed("datasets")] == [None, "test"]


def test_a_file_that_is_sent_twice_at_once_makes_one_dataset(page, site):
    open_as_admin(page, f"{site.url}/#evaluations")
    held = []
    page.route("**/admin/datasets?*", lambda route: held.append(route))
    page.get_by_text("Options: name").click()
    page.locator("#upload [name=name]").fill("once")
    for _ in range(2):
        choose_file(page, "#archive", "samples.zip", sample_archive())
    expect(page.locator("#archive-drop[aria-busy=true]")).to_contain_text("Uploading and reading samples.zip")
    wait_until(page, lambda: held)
    held[0].continue_()
    expect(page.locator("#archive-drop .busy-text")).to_have_text("Upload a dataset")
    assert (len(held), len(site.listed("datasets"))) == (1, 1)


def test_the_form_is_kept_and_a_double_click_starts_it_once(page, site):
    site.add_dataset("old")
    site.jobs_may_run.clear()
    open_as_admin(page, f"{site.url}/#evaluations")
    form = page.locator("#evaluation")
    form.get_by_label("wiener").check()
    form.get_by_label("jpeg").uncheck()
    form.get_by_label("My own list").check()
    form.get_by_label("Epsilon /255").fill("7")
    form.locator("summary").click()
    form.get_by_label("Steps", exact=True).fill("2")
    form.get_by_label("Full size").check()
    press(page, "Add an attack")
    form.get_by_label("The attacker has").last.select_option("adaptive")
    form.get_by_label("Method").last.select_option("fgsm")
    form.get_by_label("Name", exact=True).fill(TAG)
    form.get_by_label("Images, at random").fill("4")
    expect(page.locator("#estimate")).to_contain_text("4 images")

    choose_file(page, "#archive", "new.zip", sample_archive())
    expect(chosen_dataset(page)).to_contain_text("new")
    press(page, "Delete old")
    expect(page.locator("#datasets > li")).to_have_count(1)
    page.get_by_role("link", name="Try it").click()
    page.go_back()
    site.restart(admin_token="new-token", worker_purifiers=["none", "jpeg"])
    enter_token(page, "new-token")
    expect(page.locator("dialog")).to_be_hidden()

    page.locator("#start").dblclick(delay=150)
    card = page.locator("#jobs article")
    expect(card.locator("h3")).to_have_text(f"{TAG} queued")
    expect(page.locator("#start")).to_have_text("Start")
    check_layout(page, "evaluations-queued")
    [job] = site.listed("evaluations")
    spec = job["spec"]
    attacks = [(attack["name"], attack["threat"], attack["epsilon"], attack["steps"]) for attack in spec["attacks"]]
    assert attacks == [("pgd", "classifier", "7/255", 2), ("fgsm", "adaptive", "4/255", None)]
    assert (spec["purifiers"], spec["limit"], spec["attacks"][0]["full_size"]) == (["none", "wiener"], 4, True)
    assert spec["dataset"] == site.listed("datasets")[0]["id"]

    site.jobs_may_run.set()
    expect(card.locator(".status")).to_have_text("finished")
    [job] = site.listed("evaluations")
    expect(card.locator(".advice")).to_have_text(job["recommendation"][0])
    [worst] = [w for w in job["worst_case"] if (w["threat"], w["purifier"]) == ("classifier", "wiener")]
    expect(card.get_by_role("row", name="This classifier").locator("td b").last).to_have_text(
        f"{worst['accuracy']:.1%}"
    )
    check_layout(page, "evaluations-finished")


def test_the_suite_or_no_attack_is_started_cancelled_resumed_and_deleted(page, site):
    site.add_dataset()
    site.jobs_may_run.clear()
    open_as_admin(page, f"{site.url}/#evaluations")
    expect(chosen_dataset(page)).to_have_count(1)
    for choice, has_attacks in [("The usual suite", True), ("None", False)]:
        page.get_by_role("radio", name=choice, exact=True).check()
        press(page, "Start")
        expect(page.locator("#jobs .status")).to_have_text("queued")
        assert bool(site.listed("evaluations")[0]["spec"]["attacks"]) == has_attacks
        for action, status in [("Cancel", "cancelled"), ("Resume", "queued"), ("Cancel", "cancelled")]:
            press(page, action)
            expect(page.locator("#jobs .status")).to_have_text(status)
        press(page, "Delete")
        expect(page.locator("#no-jobs")).to_be_visible()


def test_every_view_has_an_address_for_back_forward_and_a_new_tab(page, site):
    job = site.evaluate(site.add_dataset(), attacks=[FGSM], name="nightly")
    open_as_admin(page, site.url)
    label = page.locator("#photo-panels .label").first
    steps = [
        ("goldfish", lambda: expect(label).to_have_text("goldfish", use_inner_text=True)),
        ("Evaluations", lambda: expect(page.locator("#jobs article")).to_be_visible()),
        ("Open the report", lambda: expect(report_of(page).locator("h1")).to_be_visible()),
    ]
    for link, shown in steps:
        page.get_by_role("link", name=link, exact=True).click()
        shown()
    check_layout(page, "report")
    page.set_viewport_size({"width": PHONE, "height": 800})
    assert report_of(page).locator("html").evaluate("page => page.scrollWidth") <= PHONE
    for _, shown in reversed(steps[:-1]):
        page.evaluate("history.back()")
        shown()
    page.evaluate("history.back()")
    expect(label).to_have_text("lorikeet")
    for _, shown in steps:
        page.evaluate("history.forward()")
        shown()

    page.get_by_text("Download").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert b"fgsm" in download.value.path().read_bytes()

    address = f"{site.url}/#evaluations/{job}"
    assert page.url == address
    tab = page.context.new_page()
    tab.goto(address)  # The first tab passes it the token.
    expect(report_of(tab).locator("h1")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(tab.locator("#locked-view")).to_be_visible()
    check_layout(tab, "locked")
    press(tab, "Enter a token")
    enter_token(tab, "admin-token")
    expect(report_of(tab).locator("h1")).to_be_visible()

    tab.goto(f"{site.url}/#evaluations/20270101-000000-00000000")
    expect(tab.locator("#report-error")).to_contain_text("evaluation")
    tab.goto(f"{site.url}/#nothing")
    expect(tab.get_by_role("heading", name="There is no such page")).to_be_visible()


def test_two_evaluations_are_compared_or_refused_with_the_reason(page, site):
    dataset = site.add_dataset()
    other = site.evaluate(dataset, limit=2, name="two images")
    old = site.evaluate(dataset, name="before", attacks=[FGSM])
    new = site.evaluate(dataset, name="after", attacks=[FGSM])
    stored = site.evaluations.get(new)
    report = stored.report()
    report.predictions[0] = [report.labels[0]] * len(report.labels)  # As if the model gave every image one class.
    stored.write("report.json", report.model_dump_json().encode())
    open_as_admin(page, f"{site.url}/#evaluations")
    page.locator(f"#job-{new}").get_by_role("link", name="Compare").click()
    answer = site.http.get(f"/admin/evaluations/{new}/comparison", params={"baseline": old}).json()
    expect(page.locator("#comparison .verdict")).to_contain_text(answer["text"])
    assert page.url.endswith(f"#compare/{old}/{new}")
    expect(page.locator("#comparison table").first.locator("tbody tr")).to_have_count(len(answer["rows"]))
    changed = page.locator("#comparison table").last.locator("tbody th")
    assert changed.all_inner_texts() == [change["name"] for change in answer["changed"]] != []
    check_layout(page, "compare")

    page.get_by_label("Baseline").select_option(other)
    refusal = site.http.get(f"/admin/evaluations/{new}/comparison", params={"baseline": other}).json()
    expect(page.locator("#comparison-error")).to_have_text(refusal["detail"])


def test_everything_works_under_a_prefix_through_nginx(page, site, tmp_path):
    site.restart(trusted_proxies=["127.0.0.1"])
    job = site.evaluate(site.add_dataset(), attacks=[FGSM])
    port = free_port()
    root = f"http://127.0.0.1:{port}/ml/"
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=site.url))
    requested, failed = [], []
    page.on("request", lambda request: request.url.startswith("http") and requested.append(request.url))
    page.on("response", lambda response: response.status >= 400 and failed.append(response.url))

    with Deployment(tmp_path) as deployment:
        deployment.spawn([program("nginx"), "-p", tmp_path, "-c", tmp_path / "nginx.conf", "-e", "stderr"])
        eventually(lambda: (tmp_path / "nginx.pid").exists())
        open_as_admin(page, root)
        press(page, "Attack")
        expect(page.locator(".verdict")).to_be_visible()
        page.goto(f"{root}#evaluations/{job}")
        expect(report_of(page).locator("img").first).not_to_have_js_property("naturalWidth", 0)

        page.get_by_role("link", name="API").click()
        page.locator("[data-path='/info']").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("default_purifier")
        page.goto(f"{root}docs/")  # The gateway redirects it.
        expect(page.locator("[data-path='/classify/batch']")).to_be_visible()
    assert failed == []
    assert [url for url in requested if not url.startswith(root)] == []
