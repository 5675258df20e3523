"""Which reader takes which file."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pixrinse.models.datasets.parquet import read_parquet
from pixrinse.models.datasets.tables.json_text import read_json
from pixrinse.models.datasets.tables.table import Table
from pixrinse.models.datasets.tables.text import read_text
from pixrinse.models.datasets.tables.workbook import read_workbook
from pixrinse.models.errors import CallerError

# Tables that share a source are rival readings of it. The first that names the most images is used.
READERS: dict[str, Callable[[str, bytes], Iterator[Table]]] = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".lst", ".list", ".cls"], read_text),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], read_json),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
    ".parquet": read_parquet,
}


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def read_tables(name: str, data: bytes) -> Iterator[Table]:
    with naming_bad_table(name):
        yield from READERS[suffix_of(name)](name, data)


@contextmanager
def naming_bad_table(name: str) -> Iterator[None]:
    try:
        yield
    except CallerError as error:
        raise CallerError(error.code, f"{name}: {error}") from error
    except ImportError:
        raise
    except Exception as error:  # Each library has its own exceptions, and damage raises the built-in ones too.
        raise CallerError("bad_labels", f"{name} cannot be read: {ascii(str(error))[1:-1][:200]}.") from error
