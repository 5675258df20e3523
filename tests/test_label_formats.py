"""Labels in each form that people keep them: the right labels, or a refusal that names the way out."""

import json
import random
import time
import tracemalloc

import numpy as np
import pytest
from archives import DARK, EXPECTED, FLAT, LIGHT, PROFILE, npz, parquet, read, refusal, shard, tarred, workbook

from pixrinse.models.datasets.contents import images_in
from pixrinse.models.datasets.labelled import read_labelled
from pixrinse.models.datasets.tables import table
from pixrinse.models.errors import CallerError
from pixrinse.models.geometry import Geometry

from pictures import zipped

RECORDS = [{"file_name": "a.png", "label": 281}, {"file_name": "café.png", "label": 967}]
PAIRS = [["a.png", 281], ["café.png", 967]]
TABLES = [
    ("val.txt", "a.png 281\ncafé.png 967\n"),
    ("val.txt", "# file class\nimages/a.png   tabby cat\nimages/café.png espresso\n"),
    ("ground_truth.txt", "n02123045\r\nn07920052\r\n\r\n"),
    ("y.txt", "2.810000000000000000e+02\n9.67E+02"),
    ("y.csv", "label\n281\n967"),
    ("labels.txt", "n02123045 tabby, tabby cat\nn07920052 espresso"),
    (
        "LOC_val_solution.csv",
        "ImageId,PredictionString\na,n02123045 1 2 3 4 n02123045 5 6 7 8 \ncafé,n07920052 1 2 3 4",
    ),
    ("metadata.jsonl", "\n".join(map(json.dumps, RECORDS))),
    ("meta.json", json.dumps(RECORDS)),
    ("meta.json", json.dumps(PAIRS)),
    ("meta.json", json.dumps(dict(PAIRS))),
    ("meta.json", json.dumps([281, 967])),
    ("meta.json", json.dumps({"version": 2, "annotations": RECORDS})),
    ("meta.json", json.dumps({"labels": dict(PAIRS)})),
    ("meta.json", json.dumps({name: {"class": {"id": label}, "fold": 1} for name, label in PAIRS})),
    ("meta.json", json.dumps({"tabby": ["a.png"], "espresso": ["café.png"]})),
    ("meta.json", json.dumps({"file": ["a.png", "café.png"], "label": [281, 967]})),
    ("meta.json", json.dumps({"file": {"0": "a.png", "1": "café.png"}, "label": {"0": 281, "1": 967}})),
    (
        "book.xlsx",
        workbook(Notes=[["Photos"]], Data=[["Title"], [], [None, "File", "Label"], *([1, *p] for p in PAIRS)]),
    ),
    ("metadata.parquet", parquet(file_name=list(FLAT), label=[1, 0], class_names=["espresso", "tabby"])),
]
WEBDATASET = {"a.cls": b"281", "a.png": DARK, "café.png": LIGHT, "café.cls": b"967\n"}
CLASS_FOLDERS = {"tabby/a.png": DARK, "espresso/café.png": LIGHT}
UNLABELLED = [(name, None, level) for name, _, level in EXPECTED]


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


@pytest.mark.parametrize(("name", "content"), TABLES, ids=range(len(TABLES)))
def test_a_table_in_any_format_gives_its_labels(name, content):
    assert read(zipped(FLAT | {name: content})) == (EXPECTED, {})


SHARDS = [
    tarred(WEBDATASET),
    tarred(FLAT | {"a.json": b'{"cls": 281}', "café.json": b'{"cls": 967, "width": 8}'}),
    zipped(
        {"0.tar": tarred({"a.png": DARK, "a.cls": b"281"}), "1.tar": tarred({"café.png": LIGHT, "café.cls": b"967"})}
    ),
    shard(label=[281, 967]),
    shard(label=[1, 0], class_names=["espresso", "tabby, tabby cat"]),
    shard(label=[281, 967], class_names=[*PROFILE.labels[:-1], "loo roll"]),
    zipped({"data/test-00000-of-00001.parquet": shard(label=[281, 967])}),
]


@pytest.mark.parametrize("content", SHARDS, ids=range(len(SHARDS)))
def test_shards_give_their_images_and_labels(content):
    assert read(content) == (EXPECTED, {})


OTHERS = {"tabby/b.png": LIGHT, "tabby/a.png": LIGHT}
SPLIT = [
    under("test", CLASS_FOLDERS) | under("train", OTHERS),
    under("eval/seg_test", CLASS_FOLDERS) | under("eval/seg_train", OTHERS),
    under("test", CLASS_FOLDERS) | under("unseen", OTHERS),
    {"tabby/test/a.png": DARK, "espresso/test/café.png": LIGHT, "tabby/train/b.png": LIGHT},
    under("test", FLAT) | {"train/a.png": LIGHT, "test.csv": "a.png,281\ncafé.png,967", "train.csv": "a.png,3"},
    under("test", FLAT) | {"train/a.png": LIGHT, "labels.csv": "train/a.png,3\ntest/a.png,281\ntest/café.png,967"},
    FLAT | {"b.png": DARK, "test.txt": "a.png 281\ncafé.png 967", "train.txt": "b.png 3\ngone.png 4"},
    FLAT | {"b.png": DARK, "all.csv": "file,split,label\na.png,test,281\ncafé.png,test,967\nb.png,train,3"},
    FLAT | {"b.png": DARK, "all.json": json.dumps({"test": RECORDS, "train": [["b.png", 3]]})},
    FLAT | {"b.png": DARK, "all.xlsx": workbook(train=[["b.png", 3]], test=PAIRS)},
    CLASS_FOLDERS | {"tabby/b.png": DARK, "test.txt": "tabby/a\nespresso/café", "train.txt": "tabby/b"},
    {"test-0.parquet": shard(label=[281, 967]), "train-0.parquet": shard(label=[1, 2])},
]


@pytest.mark.parametrize("files", SPLIT, ids=range(len(SPLIT)))
def test_several_splits_need_one_to_be_chosen(files):
    assert "test" in refusal(zipped(files), "split_needed")
    assert read(zipped(files), split="test")[0] == EXPECTED
    assert "no split 'dev'" in refusal(zipped(files), "split_needed", split="dev")


def test_classes_that_sound_like_splits_are_not():
    items, _ = read(zipped({"bullet_train/a.png": DARK, "test_tube/b.png": DARK}), labels_from="none")
    assert len(items) == 2


def test_unlabelled_uses_take_a_split_too(tmp_path):
    (tmp_path / "set.zip").write_bytes(zipped(SPLIT[0]))
    assert [member.read() for member in images_in(tmp_path / "set.zip", "test")] == [DARK, LIGHT]


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("folds.csv", "filename,fold\na.png,281\ncafé.png,967", "Fold"),
        ("folds.txt", "a.png 281\ncafé.png 967", "2"),
        ("list.lst", "0\t281\ta.png\n1\t967\tcafé.png", "2"),
        ("meta.json", json.dumps([{"image": name, "breed": label} for name, label in PAIRS]), "breed"),
    ],
)
def test_a_column_that_does_not_say_it_is_the_label_must_be_named(name, content, column):
    archive = zipped(FLAT | {name: content})
    assert "label_column" in refusal(archive, "bad_labels")
    assert "nothing" in refusal(archive, "bad_labels", label_column="nothing")
    assert read(archive, label_column=column) == (EXPECTED, {})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("truth.mat", b"MATLAB"),
        ("Annotations/a.xml", "<annotation/>"),
        ("sheet.xls", b"\xd0\xcf"),
        ("cut.xlsx", workbook(Data=PAIRS)[:-99]),
        ("cut.json", json.dumps(RECORDS)[:-9]),
        ("val.txt", "n02123045\nn07920052\nn07920052"),
        ("val.txt", "x.png 1\ny.png 2"),
        ("val.txt", ""),
        ("val.csv", "file,label\na.png,\ncafé.png,"),
        ("classes.txt", "tabby\nespresso"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_file_that_may_hold_the_labels_is_never_passed_over(name, content):
    assert name in refusal(zipped(FLAT | {name: content}), "bad_labels")
    assert read(zipped(FLAT | {name: content}), labels_from="none")[0] == UNLABELLED
    assert read(zipped(CLASS_FOLDERS | {name: content}))[0] == EXPECTED


def test_prose_and_a_month_give_no_labels():
    files = under("2024/01", FLAT) | {"README.txt": "a.png 1", "notes.txt": "Taken in the garden."}
    assert read(zipped(files))[0] == UNLABELLED
    assert read(shard(label=[-1, -1], class_names=["tabby"]))[0] == UNLABELLED
    assert read(parquet(image=[DARK, LIGHT]))[0] == [("000000", None, 10), ("000001", None, 200)]


def test_a_bare_list_is_refused_if_the_order_is_in_doubt():
    assert "two ways" in refusal(zipped({"2.png": DARK, "10.png": DARK, "gt.txt": "2\n10"}), "bad_labels")


def test_a_table_that_contradicts_the_folders_needs_a_choice():
    archive = zipped({"0/a.png": DARK, "1/café.png": LIGHT, "meta.json": json.dumps(RECORDS)})
    assert "labels_from" in refusal(archive, "bad_labels")
    assert read(archive, labels_from="meta.json")[0] == EXPECTED
    assert [item[1] for item in read(archive, labels_from="folders")[0]] == [0, 1]


def test_indices_may_count_from_one():
    assert read(zipped(FLAT | {"labels.csv": "a.png,282\ncafé.png,968"}), first_index=1)[0] == EXPECTED
    assert "first_index" in refusal(zipped(FLAT | {"labels.csv": "a.png,1000"}), "unknown_labels")


def test_linked_class_folders_are_read_and_dangling_links_are_listed(tmp_path):
    for name, data in {"set/tabby/a.png": DARK, "elsewhere/café.png": LIGHT}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(data)
    for name, target in {"espresso": "../elsewhere", "tabby/back": "..", "goldfish": "nowhere"}.items():
        (tmp_path / "set" / name).symlink_to(target)
    items, skipped = read(tmp_path / "set")
    assert (items, list(skipped)) == (EXPECTED, ["goldfish"])


@pytest.mark.parametrize(
    ("name", "content"),
    [("labels.csv", b"a.png,1\n" * 5_000_000), ("labels.json", b"[" + b"[]," * 3_000_000 + b"[]]")],
    ids=["bytes", "values"],
)
def test_a_huge_table_is_refused_before_it_is_parsed(name, content):
    archive = zipped(FLAT | {name: content})
    tracemalloc.start()
    refusal(archive, "dataset_too_large")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 2**20


def test_a_table_of_too_many_rows_is_refused(monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 1)
    refusal(zipped(FLAT | {"labels.xlsx": workbook(Data=PAIRS)}), "dataset_too_large")


def damaged(data, rng):
    data = bytearray(data.encode() if isinstance(data, str) else data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        start = rng.randrange(len(data) + 1)
        other = rng.randrange(len(data) + 1)
        pieces = [b"", rng.randbytes(1), b"\xff\xff\xff\x7f", b"\0", b"[{", b'"', b"\n", data[other : other + 9]]
        piece = rng.choice(pieces)
        data[start : start + rng.choice([len(piece), len(piece), 0, 1, 99])] = piece
    return bytes(data)


def test_damaged_datasets_give_images_or_a_callers_error(request):
    """With --long, for ten minutes."""
    archives = [*SHARDS, zipped(SPLIT[5]), tarred(WEBDATASET, "w"), tarred(WEBDATASET, "w:bz2")]
    archives.append(npz(images=np.ones((2, 4, 4), np.uint8), labels=[1, 2]))
    deadline = time.monotonic() + (600 if request.config.getoption("--long") else 0)
    seed = 0
    while seed < 120 or time.monotonic() < deadline:
        rng = random.Random(seed)
        name, content = rng.choice(TABLES)
        archive = zipped(FLAT | {name: damaged(content, rng)}) if seed % 2 else damaged(rng.choice(archives), rng)
        try:
            assert read(archive)[0]
        except CallerError as error:
            assert error.message.encode(), seed
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
        seed += 1


def test_a_sample_of_a_labelled_dataset_keeps_each_images_label(tmp_path):
    files = {f"{name}/{number}.png": data for name, data in [("dark", DARK), ("light", LIGHT)] for number in range(9)}
    (tmp_path / "set.zip").write_bytes(zipped(files))
    data = read_labelled(tmp_path / "set.zip", Geometry(size=8, resize=8), limit=5)
    assert len(data.labels) == 5
    assert data.pixels[:, 0, 0, 0].tolist() == [(10, 200)[label] for label in data.labels]
