"""`pixrinse evaluate`, on this machine or on a running service."""

import hashlib
import shutil
import sys
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

from pixrinse.app.cli.terminal import token_for
from pixrinse.app.client import Client
from pixrinse.app.client.progress import following
from pixrinse.app.schemas import checked
from pixrinse.models.datasets.records import Skipped
from pixrinse.models.datasets.sources import members
from pixrinse.models.errors import PixrinseError
from pixrinse.models.evaluation.records import Progress, Share
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.evaluation.suite import resolve
from pixrinse.models.system.files import file_hash, replacing
from pixrinse.workers.jobs.download import attacked_zip
from pixrinse.workers.runtime.secrets import noise_secret
from pixrinse.workers.runtime.settings import Settings
from pixrinse.workers.store.evaluations import Evaluations
from pixrinse.workers.store.files import Store

FORMATS: tuple[Literal["html", "json", "csv"], ...] = ("html", "json", "csv")


def build_spec(attacks: list[str], **options: Any) -> EvaluationSpec:
    """An attack is written `pgd,threat=adaptive,epsilon=4/255`."""
    parsed = []
    for name, *settings in (text.split(",") for text in attacks):
        pairs = (setting.partition("=") for setting in settings)
        parsed.append({key.strip(): value.strip() or True for key, _, value in pairs} | {"name": name})
    return checked(EvaluationSpec, dataset="", attacks=parsed, **options)


def evaluate_here(settings: Settings, source: Path, spec: EvaluationSpec, out: Path, images: bool) -> Progress:
    """An interrupted run leaves its shards under a name that covers all they depend on, and a repeat finds them."""
    from pixrinse.workers.jobs.runner import Runner

    profile, secret = settings.load_profile(), noise_secret(settings)
    spec = resolve(spec, profile)
    inputs = [spec.model_dump_json(), profile.fingerprint, secret, settings.engine, settings.precision]
    folder = out / f".unfinished-{_digest(source, inputs)}"
    evaluations = Evaluations(Store(str(folder)))
    try:
        if resumed := evaluations.pending():
            job = resumed[0]
            print(f"Resuming, with {len(job.done())} of {job.plan.shards} shards done.", file=sys.stderr)
        else:
            with nullcontext(source) if source.is_dir() else source.open("rb") as opened:
                spec.dataset = evaluations.datasets.add(opened, profile)[0]
            job = evaluations.submit(spec, profile, secret)
        _list_skipped(evaluations.datasets.get(job.record.spec.dataset).skipped)
        runner = Runner(settings, evaluations, lambda: False)
        with following() as finished:
            while not finished(progress := job.progress()):
                runner.run(job, job.missing()[0], secret)
        for format in FORMATS:
            _save(out / f"report.{format}", [job.read(f"report.{format}")])
        if images:
            _save(out / "attacked.zip", attacked_zip(job))
    finally:
        if not evaluations.pending():
            shutil.rmtree(folder, ignore_errors=True)
    return progress


def evaluate_there(
    url: str, settings: Settings, source: Path, spec: EvaluationSpec, out: Path, images: bool
) -> Progress:
    with Client(url, token_for(url, settings)) as client:
        dataset, job = client.upload_dataset(source), None
        _list_skipped(dataset.skipped)
        try:
            job = client.evaluate(dataset.id, **spec.model_dump(mode="json", exclude={"dataset"})).id
            progress = client.wait(job)
        finally:
            with suppress(PixrinseError):
                if job:
                    client.cancel(job)  # It changes nothing once the job has ended.
                client.delete_dataset(dataset.id)
        for format in FORMATS:
            _save(out / f"report.{format}", [client.report(job, format)])
        if images:
            client.save_attacked(job, out / "attacked.zip")
    return progress


def table(progress: Progress) -> str:
    rows: list[tuple[str, str, str, Share]] = [(r.threat or "", r.title, r.purifier, r) for r in progress.results]
    rows += [(case.threat, "worst case", case.purifier, case) for case in progress.worst_case]
    if certified := progress.certified:
        rows += [("certified", f"any, L2 {point.radius_l2:g}", certified.purifier, point) for point in certified.curve]
    lines = [["threat", "attack", "purifier", "images", "accuracy", "95% interval", "flagged"]]
    for threat, title, purifier, row in rows:
        (low, high), flagged = row.ci95, getattr(row, "flagged", None)
        figures = [str(row.images), f"{row.accuracy:.1%}", f"{low:.1%} to {high:.1%}"]
        lines.append([threat, title, purifier, *figures, "" if flagged is None else f"{flagged:.1%}"])
    if not any(line[-1] for line in lines[1:]):
        lines = [line[:-1] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    body = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*body, *(f"Warning: {warning}" for warning in progress.warnings)])


def lowest_accuracy(progress: Progress) -> float:
    """The worst case of the weakest purifier. `none` counts only when it is alone."""
    overall = {case.purifier: case.accuracy for case in progress.worst_case if case.threat == "all"}
    return min([accuracy for name, accuracy in overall.items() if name != "none"] or overall.values())


def _digest(source: Path, inputs: list[str]) -> str:
    digest = hashlib.sha256(repr(inputs).encode())
    if source.is_dir():
        for member in members(source):
            digest.update(f"{member.name} {member.size} ".encode() + member.read())
    else:
        digest.update(file_hash(source).encode())
    return digest.hexdigest()[:16]


def _list_skipped(skipped: list[Skipped]) -> None:
    for entry in skipped:
        print(f"Skipped {entry.name!r}: {entry.reason!r}", file=sys.stderr)


def _save(path: Path, chunks: Iterable[bytes]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(chunks)
