"""`pixrinse evaluate`, on this machine or on a running service."""

import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import httpx
from pydantic import ValidationError
from tqdm import tqdm

from pixrinse.models.datasets.importing import Skipped
from pixrinse.models.datasets.sources import members
from pixrinse.models.errors import CallerError, ServiceError
from pixrinse.models.evaluation.records import Row, WorstCase
from pixrinse.models.evaluation.spec import EvaluationSpec
from pixrinse.models.files import replacing
from pixrinse.models.profile import explain
from pixrinse.workers.jobs.download import attacked_zip
from pixrinse.workers.jobs.evaluations import Evaluations, Progress
from pixrinse.workers.secrets import admin_token, noise_secret
from pixrinse.workers.settings import Settings
from pixrinse.workers.store import Store

FORMATS = ("html", "json", "csv")


def build_spec(attacks: list[str], **options: Any) -> EvaluationSpec:
    """An attack is written `pgd,threat=adaptive,epsilon=4/255`."""
    parsed = []
    for name, *settings in (text.split(",") for text in attacks):
        pairs = (setting.partition("=") for setting in settings)
        parsed.append({key.strip(): value.strip() or True for key, _, value in pairs} | {"name": name})
    try:
        return EvaluationSpec.model_validate({"dataset": "", "attacks": parsed} | options)
    except ValidationError as error:
        raise CallerError("invalid_request", explain(error)) from None


def evaluate_here(settings: Settings, source: Path, spec: EvaluationSpec, out: Path, images: bool) -> Progress:
    from pixrinse.workers.jobs.runner import Runner

    profile, secret = settings.load_profile(), noise_secret(settings)
    spec = spec.resolved(profile)
    with ExitStack() as stack:
        evaluations = Evaluations(Store(stack.enter_context(tempfile.TemporaryDirectory(dir=out, prefix="."))))
        opened = source if source.is_dir() else stack.enter_context(source.open("rb"))
        spec.dataset, dataset = evaluations.datasets.add(opened, profile)
        _list_skipped(dataset.skipped)
        job, runner = evaluations.submit(spec, profile, secret), Runner(settings, evaluations, lambda: False)

        def work() -> Iterator[Progress]:
            while True:
                yield job.progress()
                runner.run(job, job.missing()[0], secret)

        progress = _follow(work())
        for format in FORMATS:
            _save(out / f"report.{format}", iter([job.read(f"report.{format}")]))
        if images:
            _save(out / "attacked.zip", attacked_zip(job))
    return progress


def evaluate_there(
    url: str, settings: Settings, source: Path, spec: EvaluationSpec, out: Path, images: bool
) -> Progress:
    with _admin_client(url, settings) as client, _archived(source) as archive:
        client.get("/admin/status")  # A wrong address or token should not cost an upload.
        dataset = client.post("/admin/datasets", files={"file": ("dataset", archive)}, timeout=None).json()
        _list_skipped([Skipped(**entry) for entry in dataset["skipped"]])
        spec.dataset, path = dataset["id"], None

        def poll() -> Iterator[Progress]:
            failures = 0
            while True:
                try:
                    yield Progress.model_validate_json(client.get(f"{path}").content)
                    failures = 0
                except (httpx.TransportError, ServiceError):  # The job outlives a restart of the service.
                    if (failures := failures + 1) > 120:
                        raise
                time.sleep(1)

        try:
            submitted = client.post("/admin/evaluations", json=spec.model_dump(mode="json"))
            path = f"/admin/evaluations/{submitted.json()['id']}"
            progress = _follow(poll())
        finally:
            with suppress(httpx.HTTPError, CallerError, ServiceError):
                if path:
                    client.post(f"{path}/cancel")  # It changes nothing once the job has ended.
                client.delete(f"/admin/datasets/{spec.dataset}")
        downloads = {f"report.{format}": f"report?format={format}" for format in FORMATS}
        for name, tail in (downloads | ({"attacked.zip": "images"} if images else {})).items():
            with client.stream("GET", f"{path}/{tail}") as response:
                _save(out / name, response.iter_bytes())
    return progress


def table(progress: Progress) -> str:
    lines = [("threat", "attack", "purifier", "images", "accuracy", "95% interval")]
    rows: list[tuple[str, str, Row | WorstCase]] = [(row.threat or "", row.title, row) for row in progress.results]
    for threat, title, row in [*rows, *((case.threat, "worst case", case) for case in progress.worst_case)]:
        low, high = row.ci95
        lines.append((threat, title, row.purifier, str(row.images), f"{row.accuracy:.1%}", f"{low:.1%} to {high:.1%}"))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    body = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*body, *(f"Warning: {warning}" for warning in progress.warnings)])


def lowest_accuracy(progress: Progress) -> float:
    """The worst case of the weakest purifier. `none` counts only when it is alone."""
    overall = {case.purifier: case.accuracy for case in progress.worst_case if case.threat == "all"}
    return min([accuracy for name, accuracy in overall.items() if name != "none"] or overall.values())


def _follow(updates: Iterator[Progress]) -> Progress:
    with tqdm(total=1.0, bar_format="{percentage:3.0f}%|{bar}| {elapsed} {desc}") as bar:
        for update in updates:
            bar.n = update.progress
            left = f", {tqdm.format_interval(update.eta_seconds)} left" if update.eta_seconds else ""
            bar.set_description_str(update.status + left)
            if update.status not in ("queued", "running"):
                break
    if update.status != "finished":
        raise ServiceError("job_failed", update.error or "The evaluation was cancelled.")
    return update


def _list_skipped(skipped: list[Skipped]) -> None:
    for entry in skipped:
        print(f"Skipped {entry.name!r}: {entry.reason!r}", file=sys.stderr)


def _save(path: Path, chunks: Iterator[bytes]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.writelines(chunks)


@contextmanager
def _archived(source: Path) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() if source.is_dir() else source.open("rb") as file:
        if source.is_dir():
            with zipfile.ZipFile(file, "w") as archive:
                for member in members(source):
                    archive.writestr(member.name, member.read())
            file.seek(0)
        yield file


@contextmanager
def _admin_client(url: str, settings: Settings) -> Iterator[httpx.Client]:
    def check(response: httpx.Response) -> None:
        if not response.is_success:
            response.read()
            ours = response.headers.get("content-type") == "application/problem+json"
            detail = response.json()["detail"] if ours else f"{url} answered {response.status_code}."
            hint = " Set PIXRINSE_ADMIN_TOKEN." if response.status_code in (401, 403) else ""
            raise (ServiceError if response.is_server_error else CallerError)("refused", detail + hint)

    try:
        # The token that this machine's own service made goes to no other machine.
        local = httpx.URL(url).host in ("localhost", "127.0.0.1", "::1")
        token = admin_token(settings) if local else settings.admin_token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with httpx.Client(base_url=url, headers=headers, timeout=60, event_hooks={"response": [check]}) as client:
            yield client
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise ServiceError("unreachable", f"Cannot reach {url}: {error}") from error
