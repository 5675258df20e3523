"""Finds the splits of a dataset, such as train and test, in the names of its folders and files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache

from pixrinse.models.datasets.classes import some
from pixrinse.models.errors import CallerError

WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["eval", "evaluation"], "eval"),
    **dict.fromkeys(["holdout", "heldout"], "holdout"),
    "dev": "dev",
}
FILLER = {"set", "split", "data", "dataset", "images", "image", "imgs", "img", "photos"}


@lru_cache(maxsize=4096)
def _parse(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that a name speaks of, and its other words. `seg_train` gives ("train", ("seg",))."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|set\b)", " ", name)
    words = re.findall(r"[^\W\d_]+", spaced.casefold())
    splits = {WORDS[word] for word in words if word in WORDS}
    others = tuple(word for word in words if word not in WORDS and word not in FILLER)
    return splits.pop() if len(splits) == 1 else None, others


def split_word(name: str) -> str | None:
    return _parse(name)[0]


def split_of_file(path: str) -> str | None:
    """For a table or a shard: what its name says, or else the nearest of its folders."""
    return next(filter(None, map(split_word, reversed(path.split("/")))), None)


def split_of_folders(path: str) -> str | None:
    """The first folder of the path that is named like a split and nothing else."""
    parsed = map(_parse, path.split("/")[:-1])
    return next((split for split, others in parsed if split and not others), None)


def same_split(one: str, other: str) -> bool:
    return (split_word(one) or one.casefold()) == (split_word(other) or other.casefold())


def choose(splits: Collection[str], wanted: str | None) -> set[str]:
    """Those of the splits that are wanted, which may be none. With several to choose from, one must be named."""
    if wanted is None:
        if len(splits) > 1:
            message = f"The dataset has the splits {some(sorted(splits))}. Choose one with `split`."
            raise CallerError("split_needed", message)
        return set(splits)
    exact = {split for split in splits if split.casefold() == wanted.casefold()}
    return exact or {split for split in splits if same_split(split, wanted)}


def no_such_split(wanted: str, splits: Collection[str]) -> CallerError:
    advice = f"Its splits are {some(sorted(splits))}." if splits else "It is not split, so leave `split` out."
    return CallerError("split_needed", f"The dataset has no split {wanted!r}. {advice}")


def folder_splits(names: Collection[str], wanted: str | None = None) -> dict[str, list[str]]:
    """The files in each split's folder, at the highest level that has such folders."""
    paths = {name: name.split("/")[:-1] for name in names}
    for depth in range(max(map(len, paths.values()), default=0)):
        files: dict[str, list[str]] = defaultdict(list)
        for name, folders in paths.items():
            if len(folders) > depth:
                files[folders[depth]].append(name)
        wraps = {folders[depth] for folders in paths.values() if len(folders) > depth + 1}
        found = _splits_among(files.keys(), wraps, wanted)
        # A lone split may wrap others, as in eval/train and eval/test.
        if len(found) > 1 or (found and wanted and choose(found, wanted)):
            return {folder: files[folder] for folder in found}
    return {}


def _splits_among(folders: Collection[str], wraps: set[str], wanted: str | None) -> set[str]:
    """`train` and `test` are splits, as are `cats_train` and `cats_test`; `bullet_train` and `test_tube` are not."""
    alike: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for folder in folders:
        split, others = _parse(folder)
        if split:
            alike[others].add(folder)
    found = {folder for group in alike.values() if len(group) > 1 for folder in group}
    if alike[()] & wraps:  # Beside a split that holds class folders, others that do are splits, whatever their names.
        found |= wraps
    if wanted:
        named = {folder for folder in folders if folder.casefold() == wanted.casefold()}
        lone = {folder for folder in folders if len(folders) == 1 and split_word(folder)}
        found |= named | lone
    return found


def select(names: Collection[str], wanted: str | None) -> list[str]:
    """The files of the wanted split, going by their folders alone."""
    splits = folder_splits(names, wanted)
    chosen = choose(splits, wanted)
    if wanted and not chosen:
        raise no_such_split(wanted, splits)
    return [name for split in sorted(chosen) for name in splits[split]] or list(names)


def wrapper(names: Collection[str]) -> str:
    """The folders that everything is in, with a final slash."""
    return posixpath.join(posixpath.commonpath({posixpath.dirname(name) for name in names}), "")
