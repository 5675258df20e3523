"""Runs `pixrinse evaluate`, on this machine or on a running service."""

import hashlib
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pixrinse.app.cli.reports import save
from pixrinse.app.cli.terminal import printable, token_for
from pixrinse.app.client import Client
from pixrinse.app.client.progress import following
from pixrinse.app.schemas import checked
from pixrinse.models.datasets.classes import some
from pixrinse.models.datasets.records import DatasetInfo, UploadOptions
from pixrinse.models.errors import PixrinseError
from pixrinse.models.evaluation.estimate import estimate_from_history
from pixrinse.models.evaluation.records import Report, ReportFormat
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.evaluation.suite import resolve
from pixrinse.models.system.files import file_hash, files_under
from pixrinse.workers.jobs.download import attacked_zip
from pixrinse.workers.runtime.secrets import noise_secret
from pixrinse.workers.runtime.settings import Settings
from pixrinse.workers.store.evaluations import Evaluations, Job
from pixrinse.workers.store.files import Store

FORMATS: tuple[ReportFormat, ...] = ("html", "json", "csv")
MAX_SKIPPED_SHOWN = 100
WORTH_TIMING_S = 30  # A job that should be shorter than this is not held up to time it.


@dataclass(frozen=True)
class EvaluationRun:
    source: Path
    options: UploadOptions
    spec: EvaluationSpec
    out: Path
    images: bool = False  # Whether to save the attacked ones.


def build_spec(attacks: list[str] | None, **options: Any) -> EvaluationSpec:
    """An attack is written `pgd,threat=adaptive,epsilon=4/255`. None asks for the suite."""
    parsed = None if attacks is None else [_parse_attack(text) for text in attacks]
    return checked(EvaluationSpec, dataset="", attacks=parsed, **options)


def _parse_attack(text: str) -> dict[str, Any]:
    name, *settings = text.split(",")
    pairs = (setting.partition("=") for setting in settings)
    return {key.strip(): value.strip() or True for key, _, value in pairs} | {"name": name}


def evaluate_here(settings: Settings, run: EvaluationRun) -> Report:
    """A run that does not end leaves its shards under a name that covers all they depend on. A repeat finds them."""
    profile, secret = settings.load_profile(), noise_secret(settings)
    asked = resolve(run.spec, profile).model_dump_json(), run.options.model_dump_json()
    inputs = [*asked, profile.fingerprint, secret, settings.engine, settings.precision]
    folder = run.out / f".unfinished-{_digest(run.source, run.out, inputs)}"
    evaluations = Evaluations(Store(str(folder)))
    job = _resumed(evaluations)
    keep = True
    try:
        if not job:
            shutil.rmtree(folder, ignore_errors=True)
            dataset_id, _ = evaluations.datasets.add(run.source, profile, run.options)
            job = evaluations.submit(run.spec.model_copy(update={"dataset": dataset_id}), profile, secret)
        _describe(evaluations.datasets.describe(job.record.spec.dataset, profile))
        _run_shards(settings, evaluations, job, secret)
        for format in FORMATS:
            save(run.out / f"report.{format}", [job.read(f"report.{format}")])
        if run.images:
            save(run.out / "attacked.zip", attacked_zip(job))
        report, keep = job.report(), False
        return report
    finally:
        if keep and job and job.done():
            _say(f"The finished shards are kept in {folder}. Repeat the command to go on from them.")
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _resumed(evaluations: Evaluations) -> Job | None:
    """The job that an earlier run left, unless it or its dataset is damaged."""
    for job in evaluations.all():
        with suppress(PixrinseError):
            evaluations.datasets.verify(job.record.spec.dataset)
            if job.state == "finished":
                job.report()
            job.resume()
            _say(f"Resuming, with {len(job.done())} of {job.plan.shards} shards done.")
            return job
    return None


def _run_shards(settings: Settings, evaluations: Evaluations, job: Job, secret: str) -> None:
    from pixrinse.workers.jobs.runner import Runner

    runner = Runner(settings, evaluations, lambda: False)
    if job.active and estimate_from_history(job.plan, []).seconds > WORTH_TIMING_S:
        _say(runner.estimate(job, secret).text)
    with following() as finished:
        while not finished(job.progress()):
            for shard in job.missing():
                runner.run(job, shard, secret)
                finished(job.progress())


def evaluate_there(url: str, settings: Settings, run: EvaluationRun) -> Report:
    with Client(url, token_for(url, settings)) as client:
        dataset, job = client.upload_dataset(run.source, **run.options.model_dump()), None
        try:
            _describe(dataset)
            left_out = {"dataset", "attacks"} if run.spec.wants_suite else {"dataset"}
            job = client.evaluate(dataset.id, **run.spec.model_dump(mode="json", exclude=left_out))
            _say(f"The evaluation is {job.id}. {job.estimate.text if job.estimate else ''}")
            client.wait(job.id)
        finally:
            with suppress(PixrinseError):
                if job:
                    client.cancel(job.id)  # It changes nothing once the job has ended.
                client.delete_dataset(dataset.id)
        for format in FORMATS:
            save(run.out / f"report.{format}", [client.report(job.id, format)])
        if run.images:
            client.save_attacked(job.id, run.out / "attacked.zip")
    return Report.model_validate_json((run.out / "report.json").read_bytes())


def _digest(source: Path, out: Path, inputs: list[str]) -> str:
    digest = hashlib.sha256(repr(inputs).encode())
    for name, path in files_under(source, leave_out=[out]) if source.is_dir() else [("", source)]:
        with suppress(OSError):  # The import will list it as skipped.
            digest.update(ascii((name, file_hash(path))).encode())
    return digest.hexdigest()[:16]


def _describe(dataset: DatasetInfo) -> None:
    """Shows what was understood, so that a misreading is seen before the work."""
    for entry in dataset.skipped[:MAX_SKIPPED_SHOWN]:
        _say(f"Skipped {entry.name!r}: {entry.reason}")
    if len(dataset.skipped) > MAX_SKIPPED_SHOWN:
        _say(f"Skipped {len(dataset.skipped) - MAX_SKIPPED_SHOWN:,} more files.")
    split = f" of the split {dataset.split}" if dataset.split else ""
    labels = f"labels from {dataset.label_source or 'the dataset'}" if dataset.labelled else "no labels"
    _say(f"Read {dataset.images:,} images{split}, with {labels}.")
    if dataset.classes:
        counts = some([f"{entry.name} ({entry.images})" for entry in dataset.classes], 10)
        _say(f"{len(dataset.classes):,} classes: {counts}.")
        _say(f"For example: {some([f'{example.name} is {example.class_name}' for example in dataset.examples[:3]])}.")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
