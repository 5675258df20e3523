"""Archives, class folders and CSV files."""

import io
import unicodedata
import zipfile
from functools import partial

import numpy as np
import pytest
from archives import DARK, EXPECTED, FLAT, LIGHT, PROFILE, npz, read, refusal, tarred
from hypothesis import given
from hypothesis import strategies as st

from pixrinse.models.datasets import member
from pixrinse.models.datasets.classes import Classes

from pictures import zipped

CLASSES = Classes(PROFILE.names)


@pytest.mark.parametrize("pack", [zipped, tarred, partial(tarred, mode="w:zst")])
@pytest.mark.parametrize(
    "files",
    [
        {"tabby/a.png": DARK, "espresso/café.png": LIGHT},
        {"281/a.png": DARK, "0967/café.png": LIGHT},
        {"./wrap/val/n02123045/images/a.png": DARK, "./wrap/val/n07920052/images/café.png": LIGHT},
        {"day1/Tabby_Cat/a.png": DARK, "day2/n07920052-espresso/café.png": LIGHT},
        {"set\\tabby\\a.png": DARK, "set\\espresso\\café.png": LIGHT, "set\\tabby\\Thumbs.db": b"x"},
        {
            "set/tabby/a.png": DARK,
            unicodedata.normalize("NFD", "set/espresso/café.png"): LIGHT,
            "set/.DS_Store": b"x",
            "set/tabby/._a.png": b"x",
            "__MACOSX/set/tabby/._a.png": b"x",
        },
        {"w/images/a.png": DARK, "w/images/café.png": LIGHT, "w/labels.csv": "a.png,281\ncafé.png,967".encode()},
    ],
)
def test_every_layout_gives_the_same_dataset(pack, files):
    assert read(pack(files)) == (EXPECTED, {})


@pytest.mark.parametrize(("system", "encoding"), [(3, "utf-8"), (0, "cp437")])
def test_zip_names_with_no_unicode_flag(system, encoding):
    raw, buffer = "café".encode(encoding), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {"tabby/a.png": DARK, f"espresso/{'X' * len(raw)}.png": LIGHT}.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = system
            archive.writestr(entry, content)
    assert read(buffer.getvalue().replace(b"X" * len(raw), raw)) == (EXPECTED, {})


def test_a_folder_on_disk(tmp_path):
    for name, content in (FLAT | {"labels.csv": "a.png,281\ncafé.png,967".encode(), ".DS_Store": b"x"}).items():
        (tmp_path / name).write_bytes(content)
    assert read(tmp_path) == (EXPECTED, {})


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("filename,label\r\na.png,281\r\ncafé.png,967\r\n", "utf-8-sig"),
        ("sep=;\nDatei;Klasse\na.png;281,0\ncafé.png;967,0\n;\n;\n", "cp1252"),
        ("Filename\tLabel\r\na.png\ttabby\r\ncafé.png\tEspresso\r\n", "utf-16"),
        ('My labels\n\n label , file \n"tabby, tabby cat", a.png \r\n\n 967.0 , café.png', "utf-8"),
        (",ImageId,TrueLabel,Note\n0,a,281,x\n1,café,967,y\n", "utf-8"),
        ("file,class_id,class_name\nC:\\photos\\A.PNG,281,tabby\n./café.png,967,espresso\na.png,281,\n", "utf-8"),
        ("a.png 281\rcafé.png 967\r", "utf-8"),
    ],
)
def test_a_csv_as_people_save_it(text, encoding):
    assert read(zipped(FLAT | {"labels.csv": text.encode(encoding)})) == (EXPECTED, {})


def test_what_is_left_out_is_listed_with_its_reason():
    extra = {"empty.png": b"", "cut.png": DARK[:45], "notes.pdf": b"%PDF", "unlisted.png": DARK}
    labels = "gone.png,1\na.png,281\ncafé.png,967\nempty.png,1\ncut.png,1"
    items, skipped = read(zipped(FLAT | extra | {"labels.csv": labels}))
    reasons = {"empty.png": "empty", "cut.png": "truncated", "notes.pdf": "not a JPEG", "unlisted.png": "no label"}
    assert items == EXPECTED
    assert skipped.keys() == reasons.keys() | {"gone.png"}
    assert all(reason in skipped[name] for name, reason in reasons.items())


def test_a_no_break_space_in_the_csv_matches_a_plain_one():
    assert read(zipped({"a b.png": DARK, "labels.csv": "a\xa0b.png,tabby\xa0cat"})) == ([("a b.png", 281, 10)], {})


def test_class_folders_outrank_a_stray_csv():
    items, skipped = read(zipped({"tabby/a.png": DARK, "espresso/café.png": LIGHT, "credits.csv": "a.png,CC0"}))
    assert (items, list(skipped)) == (EXPECTED, ["credits.csv"])


@pytest.mark.parametrize(("folder", "label"), [("", None), ("holiday/", None), ("wrap/tabby/", 281)])
def test_one_folder_is_a_class_only_if_it_is_named_like_one(folder, label):
    assert [item[1] for item in read(zipped({folder + name: data for name, data in FLAT.items()}))[0]] == [label] * 2


@pytest.mark.parametrize(
    ("files", "code", "named"),
    [
        ({"tabby/a.png": DARK, "unicorn/b.png": DARK, "1000/c.png": DARK}, "unknown_labels", "'1000', 'unicorn'"),
        ({"tabby/a.png": DARK, "crane/b.png": DARK}, "ambiguous_labels", "'crane' may be [134, 517]"),
        ({"tabby/a.png": DARK, "tabby/espresso/b.png": DARK, "1/c.png": DARK}, "ambiguous_labels", "b.png"),
        (FLAT | {"labels.csv": "a.png,1\na.png,2"}, "ambiguous_labels", "a.png"),
        (FLAT | {"labels.csv": "a.png,-1"}, "unknown_labels", "'-1'"),
        (FLAT | {"labels.csv": "a.png,1,2"}, "bad_labels", "which column"),
        (FLAT | {"labels.csv": "x.png,1"}, "bad_labels", "No column"),
        (FLAT | {"labels.csv": ""}, "bad_labels", "No column"),
        (FLAT | {"one.csv": "a.png,1", "two.csv": "a.png,2"}, "bad_labels", "one.csv, two.csv"),
        ({"x/a.png": DARK, "y/a.png": DARK, "labels.csv": "a.png,1"}, "bad_labels", "x/a.png, y/a.png"),
        ({"notes.txt": b"hello"}, "no_images", "notes.txt"),
    ],
)
def test_doubtful_labels_are_an_error_that_names_them(files, code, named):
    assert named in refusal(zipped(files), code)


@given(st.integers(0, 999))
def test_every_class_is_found_by_index_and_wordnet_id_and_among_its_names(index):
    *names, wordnet = PROFILE.names[index]
    assert CLASSES.candidates(str(index)) == CLASSES.candidates(wordnet) == {index}
    assert index in CLASSES.candidates(names[0].upper().replace(" ", "_"))


@pytest.mark.parametrize("shape", [(2, 8, 8), (2, 8, 8, 1), (2, 8, 8, 3), (2, 3, 8, 8)])
def test_an_npz(shape):
    images = np.stack([np.full(shape[1:], level, np.uint8) for level in (10, 200)])
    for labels in (np.array([281, 967]), np.array(["tabby", "espresso"])):
        assert [item[1:] for item in read(npz(images=images, labels=labels))[0]] == [(281, 10), (967, 200)]
    assert [item[1] for item in read(npz(images=images))[0]] == [None, None]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"images": np.zeros((2, 8, 8, 3))}, "uint8"),
        ({"x": np.zeros((2, 8, 8), np.uint8)}, "['x']"),
        ({"images": np.zeros((2, 8, 8), np.uint8), "labels": np.zeros(3)}, "each of 2"),
        ({"images": np.zeros((2, 8, 8), np.uint8), "labels": np.array([{}, {}])}, "number or name"),
    ],
)
def test_a_bad_npz(arrays, cause):
    assert cause in refusal(npz(**arrays), "bad_archive")


@pytest.mark.parametrize("pack", [zipped, tarred])
@pytest.mark.parametrize("name", ["../a.png", "/a.png", "x/../../a.png", "..\\a.png", "C:\\a.png"])
def test_a_path_that_escapes_is_refused(pack, name):
    refusal(pack(FLAT | {name: DARK}), "unsafe_archive")


def test_links_are_never_followed():
    refusal(tarred(FLAT, links=[("b.png", "../outside.png")]), "unsafe_archive")
    assert "link" in read(tarred(FLAT, links=[("b.png", "a.png")]))[1]["b.png"]


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_that_unpacks_past_the_limit_is_refused(pack, monkeypatch):
    monkeypatch.setattr(member, "MAX_UNPACKED_GB", 2**-10)
    refusal(pack(FLAT | {"bomb.png": bytes(2**21)}), "dataset_too_large")


@pytest.mark.parametrize(
    "content",
    [
        b"",
        DARK,
        zipped(FLAT)[:-30],
        tarred(FLAT)[:100],
        tarred(FLAT, "w:zst")[:-8],
        tarred(FLAT)[:-8] + bytes(8),
        tarred({"a.png": DARK, "b.png": DARK}, "w")[:1024],
    ],
    ids=["empty", "image", "zip", "gzip", "zstandard", "checksum", "tar"],  # The bytes hold the time.
)
def test_a_broken_archive_is_refused_whole(content):
    refusal(content, "bad_archive")
