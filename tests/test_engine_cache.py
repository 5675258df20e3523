"""The cache of exported graphs. A stand-in writes the graphs, as what they hold does not matter here."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from pixrinse.models.engines.openvino import cache
from pixrinse.models.errors import SetupError
from pixrinse.models.profile import Profile

GRAPHS = {"index-0.json": b"{}", "classifier-0.xml": b"<net/>", "classifier-0.bin": bytes(range(1, 200))}
DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(path.read_bytes()[:-2] + b"\0\0"),
    "removed": Path.unlink,
}


@pytest.fixture
def profile(tmp_path):
    (tmp_path / "labels.txt").write_text("dark\nlight")
    (tmp_path / "weights").write_text("first")
    manifest = {
        "format_version": 1,
        "classifier": "test_resnet",
        "classifier_weights": "weights",
        "labels": "labels.txt",
        "input": {"size": 32, "resize": 32},
        "purifiers": {"none": {"kind": "none"}},
        "default_purifier": "none",
    }
    (tmp_path / "profile.json").write_text(json.dumps(manifest))
    return Profile(tmp_path)


@pytest.fixture
def exports(monkeypatch):
    drafts = []

    def export(_profile, draft, *_options):
        drafts.append(draft)
        Path(draft).mkdir()
        for name, content in GRAPHS.items():
            Path(draft, name).write_bytes(content)

    monkeypatch.setattr(cache, "_run_exporter", export)
    return drafts


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", [*GRAPHS, cache.CHECKSUMS])
def test_a_damaged_export_is_made_again(profile, exports, tmp_path, name, damage):
    folder = cache.exported(profile, tmp_path / "engines", False)
    assert cache.exported(profile, tmp_path / "engines", False) == folder and len(exports) == 1
    DAMAGE[damage](folder / name)
    assert cache.is_intact(folder, "classifier-0") == (name == "index-0.json")
    assert cache.exported(profile, tmp_path / "engines", False) == folder and len(exports) == 2
    assert {name: (folder / name).read_bytes() for name in GRAPHS} == GRAPHS


def test_a_killed_export_leaves_nothing_for_good(profile, exports, tmp_path):
    (tmp_path / "engines/.draft-float-0").mkdir(parents=True)
    folder = cache.exported(profile, tmp_path / "engines", False)
    assert [path for path in folder.parent.iterdir() if path.is_dir()] == [folder]


def test_a_new_export_removes_those_that_have_long_been_unused(profile, exports, tmp_path):
    used, unused = (cache.exported(profile, tmp_path / "engines", False), tmp_path / "engines/float-0")
    shutil.copytree(used, unused)
    for folder in (used, unused):
        os.utime(folder, (0, 0))
    cache.exported(profile, tmp_path / "engines", False)
    (tmp_path / "weights").write_text("second")
    newer = cache.exported(Profile(tmp_path), tmp_path / "engines", False)
    assert {path for path in used.parent.iterdir() if path.is_dir()} == {used, newer}


def test_a_cache_that_cannot_be_written_is_named(profile, exports, tmp_path):
    with pytest.raises(SetupError, match="Cannot write the engine's files"):
        cache.exported(profile, tmp_path / "labels.txt", False)


def test_a_change_to_any_purifier_changes_the_key(profile, tmp_path, monkeypatch):
    assert all(any(cache.PACKAGE.glob(pattern)) for pattern in cache.SOURCES)
    copy = shutil.copytree(cache.PACKAGE, tmp_path / "models", ignore=shutil.ignore_patterns("weights", "*.pyc"))
    keys = [cache.cache_key(profile)]
    monkeypatch.setattr(cache, "PACKAGE", copy)
    assert cache.cache_key(profile) == keys[0]
    for source in [*copy.glob("purifiers/*.py"), copy / "networks/unet.py"]:
        source.write_text(source.read_text() + "\n")
        keys.append(cache.cache_key(profile))
    assert len(set(keys)) == len(keys) > 10


@pytest.mark.parametrize("library", ["openvino", "nncf", "torch", "timm"])
def test_another_version_of_a_library_makes_another_export(profile, exports, tmp_path, monkeypatch, library):
    before, installed = cache.exported(profile, tmp_path / "engines", False), cache.version
    monkeypatch.setattr(cache, "version", lambda name: "0" if name == library else installed(name))
    assert cache.exported(profile, tmp_path / "engines", False) != before


def test_an_install_without_torch_takes_a_sound_export_and_makes_none(profile, exports, tmp_path, monkeypatch):
    folder = cache.exported(profile, tmp_path / "engines", False)
    monkeypatch.setattr(cache, "TOOLS", ["not-installed"])
    assert cache.exported(profile, tmp_path / "engines", False) == folder
    DAMAGE["zeroed"](folder / "classifier-0.bin")
    with pytest.raises(SetupError, match="doctor --full"):
        cache.exported(profile, tmp_path / "engines", False)


@pytest.mark.parametrize("file", ["weights", "config.json"])
def test_another_revision_of_the_classifier_changes_the_key(profile, tmp_path, monkeypatch, file):
    profile.manifest = profile.manifest.model_copy(update={"classifier": "owner/model", "classifier_weights": None})
    monkeypatch.setattr(cache, "stock_weights", lambda _: tmp_path / "weights")
    monkeypatch.setattr(cache, "hub_file", lambda _, name: tmp_path / name)
    (tmp_path / "config.json").write_text("first")
    before = cache.cache_key(profile)
    (tmp_path / file).write_text("second")
    assert cache.cache_key(profile) != before


def test_a_child_ends_when_its_parent_is_killed(tmp_path, monkeypatch):
    (tmp_path / "sleeper.py").write_text("import os, sys, time\nprint(os.getpid(), sys.argv[1])\ntime.sleep(60)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    script = "import subprocess, pixrinse.models.system.children as c; subprocess.run(c.child_command('sleeper', 'hi'))"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as parent:
        pid, argument = parent.stdout.readline().split()
        assert argument == "hi" and psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
        parent.kill()
        started = time.monotonic()
        assert parent.stdout.read() == ""  # The pipe closes once the child is gone too.
        assert time.monotonic() - started < 30


FIRST_CALLS_TOGETHER = """
import sys, threading
import numpy as np
from pixrinse.models.engines.openvino.engine import Graph, openvino

sys.setswitchinterval(1e-6)
pixels = openvino.opset13.parameter([1, 3], openvino.Type.u8)
model = openvino.Model([openvino.opset13.convert(pixels, "f32")], [pixels])
graph, start = Graph(model, bf16=False, streams=2), threading.Barrier(8)

def call():
    start.wait()
    sys.stdout.write(f"{graph(np.ones((1, 3), np.uint8)).sum()} ")

for _ in range(start.parties):
    threading.Thread(target=call).start()
"""


def test_the_first_calls_of_a_process_may_come_together():
    for _ in range(3):
        printed = subprocess.check_output([sys.executable, "-c", FIRST_CALLS_TOGETHER], text=True, timeout=30)
        assert printed.split() == ["3.0"] * 8
