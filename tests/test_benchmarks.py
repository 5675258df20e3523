"""The scripts of `make gpu`, on a tiny profile, so that they work the first time that there is a GPU."""

import re
import subprocess
import sys

from services import ROOT, environment, program


def test_the_gpu_benchmarks_run_without_one(tmp_path):
    program("redis-server")

    def printed(script, *options):
        command = [sys.executable, ROOT / "benchmarks" / script, *options]
        result = subprocess.run(
            command, env=environment(home=tmp_path, profile="digits"), capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    engine = printed("gpu.py", "--profile=digits", "--seconds=0.01", "--kernels")
    assert len(re.findall(r"\dx \|$", engine, re.MULTILINE)) == 4
    service = printed("run.py", "--runs=2", "--scale=0.01", "service")
    assert re.search(r"through Redis.* images/s \(.* to .*\)", service)
