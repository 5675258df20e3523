"""Labels from the names of class folders."""

import posixpath
from collections.abc import Collection

from pixrinse.models.datasets.classes import Classes, as_index, some
from pixrinse.models.datasets.sources import SHARD
from pixrinse.models.datasets.splits import wrapper
from pixrinse.models.errors import CallerError


def folders_of(images: Collection[str], classes: Classes) -> dict[str, list[str]]:
    """Each image's folders, below those that all share. A shard counts as one only if it is named after a class."""
    shared = wrapper(images)
    paths = {name: posixpath.dirname(name.removeprefix(shared)) for name in images}
    parts = {path: _parts(path, classes) for path in set(paths.values())}
    return {name: parts[path] for name, path in paths.items()}


def _parts(path: str, classes: Classes) -> list[str]:
    parts = []
    for part in filter(None, path.split("/")):
        stem = SHARD.sub("", part)
        if stem == part or (classes.candidates(stem) and as_index(stem) is None):
            parts.append(stem)
        else:
            parts = [earlier for earlier in parts if classes.candidates(earlier)]
    return parts


def labels_from_folders(images: Collection[str], classes: Classes, insist: bool = False) -> dict[str, int]:
    """Images that are in no class folder are left out, which may be all of them.

    One folder that holds everything is a class if it has a class's name. A number is more often a date than an
    index, so it counts only with `insist`.
    """
    folders = folders_of(images, classes)
    if not any(folders.values()):
        only = posixpath.basename(wrapper(images).rstrip("/"))
        is_class = classes.candidates(only) and (insist or as_index(only) is None)
        return dict.fromkeys(images, classes.resolve([only])[only]) if is_class else {}
    # Folders such as val/ or images/ may lie above or below the one that names the class.
    known = {part for parts in set(map(tuple, folders.values())) for part in parts if classes.candidates(part)}
    named = {name: [part for part in parts if part in known] or parts[-1:] for name, parts in folders.items()}
    resolved = classes.resolve(part for parts in named.values() for part in parts)
    labels = {}
    for name, parts in named.items():
        if len({resolved[part] for part in parts}) > 1:
            raise CallerError("ambiguous_labels", f"{name!r} is in the folders of several classes: {some(parts)}.")
        if parts:
            labels[name] = resolved[parts[0]]
    return labels
