"""Parquet files: shards that hold their images, as Hugging Face writes them, and plain tables of labels."""

import io
import json
import posixpath
from collections.abc import Iterator
from typing import IO, Any

from pixrinse.models.datasets.member import ClassNames, Member, check_limits, in_memory
from pixrinse.models.datasets.tables.table import Table, check_unpacked_size, flatten, rows_of_records
from pixrinse.models.errors import CallerError
from pixrinse.models.system.files import clean_path, is_clutter

BATCH_ROWS = 16
BUFFER_BYTES = 2**20


def parquet_members(file: IO[bytes]) -> Iterator[Member]:
    """Each row's image, with its other columns."""
    parquet = _open(file)
    check_limits(parquet.metadata.num_rows, _unpacked_size(parquet))
    column, class_names = _image_column(parquet), _class_names(parquet)
    taken: set[str] = set()
    for number, record in enumerate(_records(parquet)):
        image = record.pop(column)
        if not isinstance(image, dict):
            image = {"bytes": image}
        name = posixpath.basename(clean_path(str(image.get("path") or "")))
        while not name or name in taken or is_clutter(name):
            name = f"{number:06d}-{name}".rstrip("-.")
        taken.add(name)
        data = image["bytes"] or b""
        yield Member(name, len(data), in_memory(data), fields=flatten(record), class_names=class_names)


def read_parquet(name: str, data: bytes) -> Iterator[Table]:
    parquet = _open(io.BytesIO(data))
    check_unpacked_size(_unpacked_size(parquet))
    yield Table(name, rows_of_records(map(flatten, _records(parquet))), _class_names(parquet))


def _open(file: IO[bytes]) -> Any:
    from pyarrow.parquet import ParquetFile

    # With a buffer, it reads a page at a time instead of a row group.
    return ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)


def _records(parquet: Any) -> Iterator[dict[str, Any]]:
    for batch in parquet.iter_batches(BATCH_ROWS, use_threads=False):
        batch.validate(full=True)
        yield from batch.to_pylist()


def _unpacked_size(parquet: Any) -> int:
    return sum(parquet.metadata.row_group(group).total_byte_size for group in range(parquet.num_row_groups))


def _image_column(parquet: Any) -> str:
    """The column of bytes, or of Hugging Face's pairs of `bytes` and `path`."""
    from pyarrow import types

    found: list[str] = []
    for column in parquet.schema_arrow:
        kind = column.type
        if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
        if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
            found.append(column.name)
    found = [name for name in found if name.casefold() in ("image", "img")] or found
    if len(found) != 1:
        raise CallerError("bad_archive", f"A Parquet shard needs one column of images. This one has {len(found)}.")
    return found[0]


def _class_names(parquet: Any) -> ClassNames:
    notes = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    features = notes.get("info", {}).get("features", {})
    return {
        column: [str(name) for name in feature["names"]]
        for column, feature in features.items()
        if isinstance(feature, dict) and isinstance(feature.get("names"), list)
    }
