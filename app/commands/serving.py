"""The commands that run the service."""

from typing import Annotated

import typer
from typer import Option

cli = typer.Typer()

Host = Annotated[str, Option(help="Any address but loopback needs PIXRINSE_API_KEYS.")]
Port = Annotated[int, Option(min=0, max=65535)]


@cli.command()
def serve(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run the whole service in one process. It needs no other server."""
    from pixrinse.app.embedded import run_embedded
    from pixrinse.workers.settings import read_settings

    run_embedded(read_settings(), host, port)


@cli.command()
def gateway(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Run a gateway, which queues uploads on PIXRINSE_REDIS_URL."""
    from pixrinse.app.gateway.server import Gateway, redis_dispatcher
    from pixrinse.workers.settings import read_settings

    settings = read_settings()
    profile = settings.load_profile()
    Gateway(settings, profile, redis_dispatcher(settings, profile), host, port).run()


@cli.command()
def worker(jobs: Annotated[bool, Option("--jobs", help="Run evaluations instead of classifying.")] = False) -> None:
    """Run a worker, on a GPU if there is one, which takes its work from PIXRINSE_REDIS_URL."""
    from pixrinse.workers.settings import read_settings

    if jobs:
        from pixrinse.workers.jobs.priority import yield_to_serving
        from pixrinse.workers.jobs.rq_worker import JobWorker

        yield_to_serving()
        JobWorker(read_settings()).run()
    else:
        from pixrinse.workers.inference import run_worker

        run_worker(read_settings())
