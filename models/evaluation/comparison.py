"""Compares two evaluations of the same images, image by image."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixrinse.models.datasets.classes import some
from pixrinse.models.errors import CallerError
from pixrinse.models.evaluation.records import ChangedImage, ComparedRow, Comparison, Report

LEVEL = 0.05
SHUFFLES = 4000
SHUFFLES_AT_ONCE = 100


class Key(NamedTuple):
    threat: str | None
    title: str
    purifier: str

    def __str__(self) -> str:
        return " ".join(filter(None, [self.threat, self.title, "on", self.purifier]))


def compare(old: Report, new: Report, max_changed: int | None = None) -> Comparison:
    """Raises `not_comparable` unless the new run has the old one's images, labels, attacks and purifiers."""
    _require_same_images(old, new)
    notes = _notes(old, new)
    before, after = _predictions(old, new), _predictions(new, new)
    if missing := [str(key) for key in before if key not in after]:
        raise _not_comparable(f"the new one lacks {some(missing, 5)}.")
    if extra := [str(key) for key in after if key not in before]:
        notes.append(f"The old run lacks these, so they are not compared: {some(extra, 5)}.")
    labels = np.array(new.labels)
    was = _with_worst_cases({key: before[key] == labels for key in before})
    now = _with_worst_cases({key: after[key] == labels for key in before})
    falls = np.array([was[key].astype(np.int8) - now[key] for key in was])
    rows = [
        ComparedRow(
            **key._asdict(),
            old=was[key].mean(),
            new=now[key].mean(),
            lost=int((fall > 0).sum()),
            gained=int((fall < 0).sum()),
            p_value=p_value,
            regressed=p_value < LEVEL,
        )
        for key, fall, p_value in zip(was, falls, p_values(falls), strict=True)
    ]
    falls = falls[: len(before)]  # The worst cases follow from the rest.
    keys = list(before)
    changed = (
        ChangedImage(
            **keys[row]._asdict(),
            name=new.names[image],
            label=new.labels[image],
            class_name=new.class_name(new.labels[image]),
            old=old.class_name(int(before[keys[row]][image])),
            new=new.class_name(int(after[keys[row]][image])),
            lost=falls[row, image] > 0,
        )
        for row, image in np.concatenate([np.argwhere(falls > 0), np.argwhere(falls < 0)])
    )
    return Comparison(
        old=old.id,
        new=new.id,
        images=len(labels),
        label_fit=max(old.label_fit, new.label_fit, key=["good", "unlabelled", "suspect"].index),
        regressed=any(row.regressed for row in rows),
        text=_conclusion(rows, len(labels)),
        notes=notes,
        rows=rows,
        changed=list(islice(changed, max_changed)),
        changes=int(np.count_nonzero(falls)),
    )


def p_values(falls: NDArray[np.int8]) -> list[float]:
    """A paired permutation test of McNemar's statistic, over all rows at once (Westfall and Young's maxT).

    `falls` is (rows, images): 1 where an image was lost, and -1 where it was gained. If the runs differ only by
    chance, each image's two results could as well be swapped. Each row is judged against the largest fall that swaps
    give in any row, so many rows raise no more false alarms than one.
    """
    changed = falls[:, falls.any(0)].astype(np.float32)
    scale = np.sqrt(np.maximum(1, np.abs(changed).sum(1)))
    observed = changed.sum(1) / scale
    rng, reached = np.random.default_rng(0), np.zeros(len(falls))
    for _ in range(SHUFFLES // SHUFFLES_AT_ONCE):
        swaps = rng.choice(np.array([-1, 1], np.float32), (SHUFFLES_AT_ONCE, changed.shape[1]))
        largest = (swaps @ changed.T / scale).max(1)
        reached += (largest[:, None] >= observed - 1e-6).sum(0)
    shares: list[float] = ((reached + 1) / (SHUFFLES + 1)).round(4).tolist()
    return shares


def _require_same_images(old: Report, new: Report) -> None:
    if old.names != new.names:
        shared = len(set(old.names) & set(new.names))
        advice = " With `limit`, the `seed` chooses the images." if old.spec.limit or new.spec.limit else ""
        raise _not_comparable(f"they have {len(old.names)} and {len(new.names)} images, and share {shared}.{advice}")
    if old.images_digest and new.images_digest and old.images_digest != new.images_digest:
        raise _not_comparable("their images have the same names, but are not the same files.")
    if (old.reference, old.labels) != (new.reference, new.labels):
        raise _not_comparable("their images have different labels.")


def _not_comparable(reason: str) -> CallerError:
    return CallerError("not_comparable", f"The runs cannot be compared: {reason}")


def _successor(old: Report, new: Report) -> dict[str, str]:
    """Where each run tried one purifier, those two are compared, whatever they are called."""
    (before, *more), (after, *others) = old.spec.judged, new.spec.judged
    replaced = not (more or others) and before != after and "none" not in (before, after)
    return {before: after} if replaced else {}


def _predictions(report: Report, new: Report) -> dict[Key, NDArray[np.int64]]:
    """By row, under the names that the new run has for its purifiers."""
    names = _successor(report, new)
    return {
        Key(row.threat, row.title, names.get(row.purifier, row.purifier)): np.array(classes)
        for row, classes in zip(report.results, report.predictions, strict=True)
    }


def _with_worst_cases(right: dict[Key, NDArray[np.bool_]]) -> dict[Key, NDArray[np.bool_]]:
    worst = {}
    for purifier in dict.fromkeys(key.purifier for key in right if key.threat):
        own = [flags for key, flags in right.items() if key.purifier == purifier]
        worst[Key("all", "worst case", purifier)] = np.all(own, 0)
    return right | worst


def _notes(old: Report, new: Report) -> list[str]:
    notes = [f"{after} is compared with the old run's {before}." for before, after in _successor(old, new).items()]
    for field in ("profile_name", "profile_version", "profile_fingerprint", "classifier", "engines"):
        before, after = old.provenance.get(field), new.provenance.get(field)
        if before and after and before != after:
            notes.append(f"The {field.replace('_', ' ')} went from {before} to {after}.")
    for report, age in ((old, "old"), (new, "new")):
        if report.label_fit != "good":
            notes.append(f"The {age} run's labels are {'suspect' if report.label_fit == 'suspect' else 'missing'}.")
    return notes


def _conclusion(rows: list[ComparedRow], images: int) -> str:
    worst = min(rows, key=lambda row: (row.p_value, row.new - row.old))
    where = Key(worst.threat, worst.title, worst.purifier)
    fall = f"{where} fell from {worst.old:.1%} to {worst.new:.1%} (p = {worst.p_value:.2g})"
    if worst.regressed:
        return f"A regression, in {sum(row.regressed for row in rows)} of {len(rows)} rows. The clearest: {fall}."
    nearest = f" The nearest: {fall}." if worst.new < worst.old else ""
    return f"No regression beyond chance on {images:,} images.{nearest}"
