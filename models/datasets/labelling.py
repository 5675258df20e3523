"""Decides which images make up a dataset, and where their labels come from. Where that is in doubt, it refuses."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from pixrinse.models.datasets import splits
from pixrinse.models.datasets.classes import Classes, some
from pixrinse.models.datasets.contents import Contents
from pixrinse.models.datasets.folders import folders_of, labels_from_folders
from pixrinse.models.datasets.listings import NOT_FILES, read_listings
from pixrinse.models.datasets.matching import Entry, Listing
from pixrinse.models.datasets.records import LabelOptions
from pixrinse.models.errors import CallerError

FOLDERS = "folder names"
UNREAD = "It was not used. If it holds the labels, name it with `labels_from`."


@dataclass
class Labelling:
    labels: dict[str, int | None]
    source: str | None = None
    files: list[str] = field(default_factory=list)  # The tables that gave the labels.
    skipped: dict[str, str] = field(default_factory=dict)


class Labeller:
    def __init__(self, contents: Contents, options: LabelOptions, classes: Classes) -> None:
        """`classes` may be empty, where the labels themselves are to say what the classes are."""
        if not contents.images:
            raise no_images(contents.others | dict.fromkeys(contents.tables, "It is not an image."))
        self._contents, self._options = contents, options
        self._found = read_listings(contents, options, classes)
        self._listings = self._found.named
        self.images, self.split = contents.images, contents.split
        self._narrow_to_split()
        self._add_ordered_lists()
        self._tables, self._insist = self._label_tables()

    def class_names(self) -> list[str]:
        """The classes that the labels speak of, where no profile says what they are. Numbers sort as numbers."""
        names = {parts[0] for parts in folders_of(self.images, Classes([])).values() if parts}
        if self._tables and (self._insist or not names):
            entries = (entry for table in self._tables for entry in table.entries if entry.image)
            names = {entry.labels[0] for entry in entries if entry.labels}
        return sorted(names, key=_natural)

    def label(self, classes: Classes) -> Labelling:
        labelling = self._label(classes)
        used = {*labelling.files, *(self._found.sidecars if "" in labelling.files else ())}
        labelling.skipped |= self._contents.others | dict.fromkeys(self._contents.tables.keys() - used, UNREAD)
        return labelling

    def _label(self, classes: Classes) -> Labelling:
        if self._options.labels_from == "none":
            return Labelling(dict.fromkeys(self.images))
        if self._insist and self._tables:
            return self._from_tables(classes)
        try:
            by_folder = self._from_folders(classes)
        except CallerError as error:
            if self._tables:
                return self._from_tables(classes)
            raise self._doubt(only_sure=True) or error from None
        if by_folder and self._tables:
            self._check_agreement(by_folder, classes)
        if by_folder or self._tables:
            return by_folder or self._from_tables(classes)
        if doubt := self._doubt():
            raise doubt
        return Labelling(dict.fromkeys(self.images))

    def _narrow_to_split(self) -> None:
        """Shards, folders and tables may each divide the images. The first that has the wanted split settles it."""
        wanted = self._options.split
        by_folder = {} if self.split else splits.folder_splits(self.images, wanted)
        by_table: dict[str, list[str]] = defaultdict(list)
        for entry in (entry for listing in self._listings for entry in listing.entries):
            if entry.image and entry.split:
                by_table[entry.split].append(entry.image)
        for groups in (by_folder, by_table):
            chosen = set() if self.split else splits.choose(groups, wanted)
            if chosen and (wanted or len(groups) > 1):
                self.images = sorted({name for split in chosen for name in groups[split]})
                self.split = min(chosen)
        if wanted and not self.split:
            raise splits.no_such_split(wanted, {*by_folder, *by_table})
        kept = set(self.images)

        def belongs(entry: Entry) -> bool:
            if entry.image:
                return entry.image in kept
            split = entry.split or splits.split_of_folders(entry.cell)
            return not (split and self.split) or splits.same_split(split, self.split)

        narrowed = [replace(listing, entries=list(filter(belongs, listing.entries))) for listing in self._listings]
        self._listings = [listing for listing in narrowed if any(entry.image for entry in listing.entries)]

    def _add_ordered_lists(self) -> None:
        """A list of bare labels is in the order of the images' names. It is no rival to a table that names them."""
        images = sorted(self.images)
        named = any(listing.columns for listing in self._listings)
        for name, labels in [] if named else self._found.ordered:
            split = splits.split_of_file(name)
            if split and self.split and not splits.same_split(split, self.split):
                continue
            if len(labels) != len(images):
                fault = f"{name} has {len(labels)} labels, but there are {len(images)} images"
            elif images != sorted(images, key=_natural):
                fault = f"{name} lists labels in order, but the images' names can be sorted in two ways"
            else:
                entries = [Entry(image, image, None, [label]) for image, label in zip(images, labels, strict=True)]
                self._listings.append(Listing(name, f"{name}, in order of file name", entries, columns=[""]))
                continue
            self._found.doubts[name] = CallerError("bad_labels", f"{fault}. Put each file's name before its label.")

    def _label_tables(self) -> tuple[list[Listing], bool]:
        """The tables that give labels, and whether they outrank class folders."""
        if self._options.labels_from in NOT_FILES:
            return [], False
        declared = [listing for listing in self._listings if self._is_declared(listing.file)]
        if not declared:
            failed = [error for name, error in self._found.doubts.items() if self._is_declared(name)]
            if failed and (self._options.labels_from or not any(listing.columns for listing in self._listings)):
                raise failed[0]
        tables = [listing for listing in declared or self._listings if any(e.labels for e in listing.entries)]
        doubts = [listing.doubt for listing in declared or self._listings if listing.doubt]
        insist = bool(declared or self._options.label_column or self._options.labels_from)
        if insist and not tables:
            where = declared[0].source if declared else self._options.labels_from or "The dataset"
            raise doubts[0] if doubts else CallerError("bad_labels", f"{where} has no column of labels.")
        return tables, insist

    def _is_declared(self, file: str) -> bool:
        if self._options.labels_from:
            return file in self._contents.tables
        may_list_classes = any(file == name for name, _ in self._found.ordered)
        return posixpath.basename(file).lower().startswith("labels.") and not may_list_classes

    def _doubt(self, only_sure: bool = False) -> CallerError | None:
        """Why there may be labels, though none were found. `only_sure` keeps to the tables that name the images."""
        if self._options.labels_from == "folders":
            return None if only_sure else CallerError("bad_labels", "No folder is named after a class.")
        for listing in self._listings:
            if listing.doubt:
                return listing.doubt
        if only_sure:
            return None
        faults = [
            f"{listing.source} names the images, but gives no labels." for listing in self._listings if listing.file
        ]
        errors = [*self._found.doubts.values(), *(CallerError("bad_labels", fault) for fault in faults)]
        if not errors:
            return None
        return CallerError(errors[0].code, f"{errors[0]} If the images have no labels, set `labels_from` to none.")

    def _from_folders(self, classes: Classes) -> Labelling | None:
        insist = self._options.labels_from == "folders" or self._options.first_index is not None
        labels = labels_from_folders(self.images, classes, insist)
        skipped = {name: "It is not in a class folder." for name in self.images if name not in labels}
        return Labelling(dict(labels), FOLDERS, skipped=skipped) if labels else None

    def _from_tables(self, classes: Classes) -> Labelling:
        files = list(dict.fromkeys(table.file for table in self._tables))
        labelling = Labelling({}, some([table.description for table in self._tables], 3), files)
        sources: dict[str, str] = {}
        for table in self._tables:
            for image, label in _resolved(table, classes).items():
                if labelling.labels.setdefault(image, label) != label:
                    raise _rivals(sources[image], table.source, image)
                sources[image] = table.source
            for entry in table.entries:
                if not entry.image:
                    absent = entry.cell or f"a row of {table.source} with no file name"
                    labelling.skipped[absent] = f"{table.source} lists it, but there is no such file."
        unlisted = [name for name in self.images if name not in labelling.labels]
        labelling.skipped |= dict.fromkeys(unlisted, f"It has no label in {self._tables[0].source}.")
        return labelling

    def _check_agreement(self, by_folder: Labelling, classes: Classes) -> None:
        try:
            by_table = self._from_tables(classes).labels
        except CallerError:
            return  # The table speaks of something other than these classes.
        for image, label in by_table.items():
            if by_folder.labels.get(image, label) != label:
                raise _rivals("folders", self._tables[0].source, image)


def _resolved(table: Listing, classes: Classes) -> dict[str, int]:
    written: dict[str, list[str]] = defaultdict(list)
    for entry in table.entries:
        if entry.image and entry.labels:
            written[entry.image] += entry.labels
    resolved = classes.resolve((label for labels in written.values() for label in labels), table.source)
    for image, labels in written.items():
        if len({resolved[label] for label in labels}) > 1:
            raise CallerError("ambiguous_labels", f"{image!r} has labels that disagree: {some(labels)}.")
    return {image: resolved[labels[0]] for image, labels in written.items()}


def _rivals(one: str, other: str, image: str) -> CallerError:
    message = f"The labels may be in {one}, {other}, which disagree on {image!r}. Choose with `labels_from`."
    return CallerError("bad_labels", message)


def no_images(skipped: dict[str, str]) -> CallerError:
    reasons = some([f"{name}: {reason}" for name, reason in skipped.items()], 3)
    return CallerError("no_images", f"The dataset has no usable image. {reasons}".strip())


def _natural(name: str) -> str:
    """Sorts as a file manager does: 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
