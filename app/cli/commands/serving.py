"""The commands that run the service."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

if TYPE_CHECKING:
    from pixrinse.workers.runtime.settings import Settings

cli = typer.Typer()

Host = Annotated[str, Option(help="Any address but loopback needs PIXRINSE_API_KEYS.")]
Port = Annotated[int, Option(min=0, max=65535)]


def _configured() -> Settings:
    from pixrinse.workers.runtime.logs import configure_logging
    from pixrinse.workers.runtime.settings import read_settings

    settings = read_settings()
    configure_logging(settings.log_format, settings.log_requests)
    return settings


@cli.command()
def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run the whole service in one process. It needs no other server."""
    from pixrinse.app.embedded import run_embedded

    run_embedded(_configured(), host, port)


@cli.command()
def gateway(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run a gateway, which queues uploads on PIXRINSE_REDIS_URL."""
    from pixrinse.app.gateway.server import run_gateway

    run_gateway(_configured(), host, port)


@cli.command()
def worker(jobs: Annotated[bool, Option("--jobs", help="Run evaluations instead of classifying.")] = False) -> None:
    """Run a worker, on a GPU if there is one, which takes its work from PIXRINSE_REDIS_URL."""
    if jobs:
        from pixrinse.workers.jobs.priority import yield_to_serving
        from pixrinse.workers.jobs.rq_worker import JobWorker
        from pixrinse.workers.runtime.lifecycle import on_stop_signal

        yield_to_serving()
        job_worker = JobWorker(_configured())
        on_stop_signal(job_worker.stop.set)
        job_worker.run()
    else:
        from pixrinse.workers.inference import run_worker

        run_worker(_configured())
