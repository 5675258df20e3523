"""What the guard and bounded decoding cost an honest caller.

Each costs less than a machine's speed varies from one minute to the next. So the servers take short turns, on the
same photos.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import batched

from bench import HERE, PIXRINSE, Bench, Row
from online import CLIENTS
from servers import load, serving

OURS = "pixrinse serve"
SERVERS = {
    OURS: ([PIXRINSE, "serve"], {}),
    "Without the guard": ([PIXRINSE, "serve"], {"PIXRINSE_GUARD": "false"}),
    "Decoding in its own process, with no limits": ([sys.executable, str(HERE / "unbounded_server.py"), "serve"], {}),
}
BUSY_CALLS, LONE_CALLS = 2, 8  # By each client, in one turn.


def safeguards(bench: Bench) -> Iterator[Row]:
    rates, latencies = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        urls = {name: stack.enter_context(serving(command, **env))[0] for name, (command, env) in SERVERS.items()}
        for url in urls.values():
            load(f"{url}/classify", bench.jpegs[-CLIENTS:], CLIENTS)
        order = list(urls)
        for photos in batched(bench.jpegs, CLIENTS * BUSY_CALLS + LONE_CALLS, strict=False):
            order.append(order.pop(0))
            for name in order:
                url = f"{urls[name]}/classify"
                rates[name].append(load(url, photos[LONE_CALLS:] or photos, CLIENTS, calls=BUSY_CALLS).per_second)
                latencies[name].append(1000 / load(url, photos, 1, calls=LONE_CALLS).per_second)

    for peer in list(SERVERS)[1:]:
        ours, theirs = (statistics.harmonic_mean(rates[name]) for name in (OURS, peer))
        yield Row(f"`/classify`, {CLIENTS} clients", peer, ours, theirs, "images/s", "0.97x")
        ours, theirs = (statistics.mean(latencies[name]) for name in (OURS, peer))
        yield Row("`/classify`, mean of one client", "The same", ours, theirs, "ms")
