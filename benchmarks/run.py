"""Measures pixrinse beside its peers, and prints Markdown. docs/performance.md gives the method.

PIXRINSE_PROFILE, PIXRINSE_HOME and the engine's settings apply, as they do to the service.
"""

import argparse
import importlib
import os
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

from bench import DATA, PIXRINSE, Bench, heading, summary, usual_photos
from servers import serving

from pixrinse.models.engines import choose_engine
from pixrinse.models.system.hardware import cores
from pixrinse.workers.runtime.settings import read_settings

# Each name is a function of its module. The last module brings in torch.
ROWS = dict.fromkeys(["install", "start", "own_model"], "setting_up")
ROWS |= dict.fromkeys(["classify", "service"], "online")
ROWS |= dict.fromkeys(["gateways", "queue"], "overheads")
ROWS |= {"safeguards": "safeguards", "crowding": "crowding"}
ROWS |= dict.fromkeys(["stages", "bulk", "importing"], "bulk")
ROWS |= dict.fromkeys(["evaluation", "certify", "training", "hardening", "sd"], "offline")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; by default, all")
    parser.add_argument("--photos", type=Path, default=usual_photos(), help="a folder")
    parser.add_argument("--heic", type=Path, default=DATA / "formats/heif/arrow.heic" if DATA.exists() else None)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every duration and count")
    parser.add_argument("--runs", type=int, default=3, help="of each row, for its median and its spread")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {unknown.pop()}")
    for name in ("PIXRINSE_REDIS_URL", "PIXRINSE_API_KEYS", "PIXRINSE_RATE_LIMIT"):
        os.environ.pop(name, None)  # Keeps the load away from a real deployment.

    settings, rows, failed = read_settings(), [], []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PIXRINSE_STORE_URL"] = f"{scratch}/store"  # A server would take up the jobs in the user's own.
        bench = Bench(options.photos, options.heic, options.scale, Path(scratch), settings.load_profile())
        engine = " ".join(choose_engine(settings.engine, settings.precision, bench.profile))
        print(f"{_processor()}, {cores()} cores, {engine}, {len(bench.jpegs)} different photos", flush=True)
        with serving([PIXRINSE, "serve"]):  # A first start exports the engine.
            pass
        for name in options.rows or ROWS:
            started = time.monotonic()
            try:
                measure = getattr(importlib.import_module(ROWS[name]), name)
                runs = [list(measure(bench)) for _ in range(options.runs)]
                rows.extend(summary(list(same_row)) for same_row in zip(*runs, strict=True))
            except Exception:
                traceback.print_exc()
                failed.append(name)
            print(f"\n<!-- {name}: {time.monotonic() - started:.0f} s -->", flush=True)
    if rows:
        print(heading("Work", "Peer", "pixrinse", "The peer", "Gain", "Target"), *rows, sep="\n")
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return name[1] if name else "An unnamed processor"


if __name__ == "__main__":
    main()
