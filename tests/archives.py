"""Small datasets in each format, and ways to read them."""

import io
import json
import tarfile

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from pixrinse.models.datasets.importing import import_dataset
from pixrinse.models.datasets.records import LabelOptions
from pixrinse.models.errors import CallerError
from pixrinse.models.profile import Profile

from pictures import save

PROFILE = Profile()
DARK, LIGHT = (save(np.full((8, 8, 3), level, np.uint8)) for level in (10, 200))
FLAT = {"a.png": DARK, "café.png": LIGHT}
EXPECTED = [("a.png", 281, 10), ("café.png", 967, 200)]


def read(content, **options):
    """Each image's file name, label and grey level; and what was skipped."""
    pixels = io.BytesIO()
    source = io.BytesIO(content) if isinstance(content, bytes) else content
    dataset = import_dataset(source, PROFILE, pixels, LabelOptions(**options))
    levels = pixels.getvalue()[:: 224 * 224 * 3]
    items = sorted((item.name.rpartition("/")[2], item.label, levels[item.row]) for item in dataset.items)
    return items, {entry.name: entry.reason for entry in dataset.skipped}


def refusal(content, code, **options):
    with pytest.raises(CallerError) as caught:
        read(content, **options)
    assert caught.value.code == code
    return caught.value.message


def tarred(files, mode="w:gz", links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def parquet(class_names=None, **columns):
    """`class_names` are those of the column `label`, noted as Hugging Face notes them."""
    table, buffer = pyarrow.table(columns), io.BytesIO()
    if class_names:
        features = {"label": {"names": class_names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, buffer)
    return buffer.getvalue()


def shard(files=FLAT, **columns):
    return parquet(image=[{"bytes": data, "path": name} for name, data in files.items()], **columns)
