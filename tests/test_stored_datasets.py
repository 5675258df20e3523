"""Datasets in the store: what is told of them, damage, expiry and interrupted imports."""

import io
import os
import sys
import tempfile
import time

import pytest
from archives import DARK, FLAT, PROFILE

from pixrinse.models.datasets.records import UploadOptions
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.system.files import replacing
from pixrinse.workers.store.evaluations import Evaluations
from pixrinse.workers.store.files import Damaged, Store
from pixrinse.workers.store.ids import new_id
from pixrinse.workers.store.sweep import Sweeper

from pictures import zipped
from services import ADMIN, eventually, problem

ARCHIVE = zipped(FLAT | {"b.png": DARK, "val.csv": "file,label\na.png,281\nb.png,281\ncafé.png,967"})


@pytest.fixture
def evaluations(tmp_path):
    return Evaluations(Store(str(tmp_path)))


def add(evaluations, **options):
    return evaluations.datasets.add(io.BytesIO(ARCHIVE), PROFILE, UploadOptions(**options))


def sweep_later(tmp_path, monkeypatch, seconds):
    """As a gateway would that starts then."""
    then = time.time() + seconds
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: then)
        for _ in range(2):
            Sweeper(Store(str(tmp_path))).sweep()


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_an_upload_says_what_was_understood_and_then_expires(embedded):
    http, files = embedded.http, {"file": ("pets.zip", ARCHIVE)}
    info = http.post("/admin/datasets?expires_in=1", files=files, headers=ADMIN).json()
    assert (info["name"], info["label_source"]) == ("pets.zip", "val.csv, column 'label'")
    assert [(entry["name"], entry["images"]) for entry in info["classes"]] == [("tabby", 2), ("espresso", 1)]
    assert [example["class_name"] for example in info["examples"]] == ["tabby", "tabby", "espresso"]
    for query, form in [("?splt=val", {}), ("?name=a%0Ab", {}), ("", {"split": "val"})]:
        problem(http.post(f"/admin/datasets{query}", files=files, data=form, headers=ADMIN), 422, "invalid_request")
    eventually(lambda: http.get(f"/admin/datasets/{info['id']}", headers=ADMIN).status_code == 404)


DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "altered": lambda data: data.replace(b"281", b"282").replace(b"\x0a", b"\x0b"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["dataset.json", "pixels.bin", "originals.bin"])
def test_damage_is_noticed_and_spoils_no_list(evaluations, tmp_path, name, damage):
    datasets, (dataset_id, _) = evaluations.datasets, add(evaluations)
    path = tmp_path / "datasets" / dataset_id / name
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(Damaged, match=name):
        items = datasets.get(dataset_id).items
        datasets.pixels(dataset_id, items, 224)
        [datasets.original(dataset_id, item) for item in items]
    assert [bool(info.error) for info in datasets.describe_all(PROFILE)] == [name == "dataset.json"]
    datasets.delete(dataset_id)
    assert not files_in(tmp_path)


def test_expiry_takes_a_dataset_and_its_evaluations_and_no_other(evaluations, tmp_path, monkeypatch):
    evaluations.submit(EvaluationSpec(dataset=add(evaluations)[0]), PROFILE, "secret")
    lasting = files_in(tmp_path)
    evaluations.submit(EvaluationSpec(dataset=add(evaluations, expires_in=600)[0]), PROFILE, "secret")
    sweep_later(tmp_path, monkeypatch, 300)
    assert len(evaluations.all()) == 2
    sweep_later(tmp_path, monkeypatch, 602)
    assert files_in(tmp_path) == lasting


def test_a_killed_import_is_swept_once_its_lease_has_run_out(evaluations, tmp_path, monkeypatch):
    write = Store.write

    def dying(store, name, content):
        if name.endswith("dataset.json"):
            raise SystemExit
        write(store, name, content)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Store, "write", dying)
        patch.setattr(Store, "remove", lambda *_: None)  # A killed process cleans nothing up.
        add(evaluations)
    sweep_later(tmp_path, monkeypatch, -60)
    assert list(tmp_path.glob("datasets/*/pixels.bin"))
    sweep_later(tmp_path, monkeypatch, 60)
    assert not files_in(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can name an unnamed file.")
@pytest.mark.parametrize("in_place", [True, False])
def test_a_draft_has_no_name_until_it_is_kept_and_is_then_like_any_file(tmp_path, in_place):
    store = Store(str(tmp_path))
    with store.draft() if in_place else tempfile.TemporaryFile() as draft:
        draft.write(b"pixels")
        assert not files_in(tmp_path)
        store.keep("folder/kept", draft)
        is_same_file = (tmp_path / "folder/kept").stat().st_ino == os.fstat(draft.fileno()).st_ino
    store.write("folder/written", b"pixels")
    assert (store.read("folder/kept"), is_same_file) == (b"pixels", in_place)
    assert len({path.stat().st_mode for path in files_in(tmp_path)}) == 1


def test_a_name_fails_before_the_work_and_only_if_it_is_too_long(tmp_path):
    with replacing(tmp_path / ("é" * 125)) as draft:
        draft.write_text("whole")
    with pytest.raises(OSError, match="too long"), replacing(tmp_path / ("a" * 256)):
        pytest.fail("The work began.")


def test_ids_from_one_second_sort_by_age():
    ids = []
    for _ in range(20):
        ids.append(new_id())
        time.sleep(0.002)
    assert sorted(ids) == ids
