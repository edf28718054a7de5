"""Runs the `epcheck` command, and measures its time and the memory of its processes, on Linux."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SECONDS_BETWEEN_SAMPLES = 0.25


@dataclass(frozen=True)
class MeasuredRun:
    """The results of one command, and its cost."""

    results: list[dict[str, Any]]
    seconds: float
    peak_bytes: int

    def cost(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_bytes / 1e9:.2f} GB"


def run_epcheck(model: Path, options: list[str], cache: Path | None = None) -> MeasuredRun:
    """Runs `epcheck run` on the model. Without `cache`, it starts with an empty cache."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        command = [sys.executable, "-m", "epcheck", "run", str(model), "--out", f"{scratch}/out"]
        environment = os.environ | {"EPCHECK_CACHE_DIR": str(cache or scratch / "cache")}
        started, peak_bytes = time.perf_counter(), 0
        with (
            (scratch / "log").open("w") as log,
            subprocess.Popen(command + options, env=environment, stdout=log, stderr=log) as process,
        ):
            while process.poll() is None:
                peak_bytes = max(peak_bytes, _bytes_of_tree(process.pid))
                time.sleep(_SECONDS_BETWEEN_SAMPLES)
        seconds = time.perf_counter() - started
        path = scratch / "out" / "results.json"
        results = json.loads(path.read_text())["results"] if path.exists() else []
        if not results:
            sys.exit(f"epcheck gave no result for {model}:\n{(scratch / 'log').read_text()}")
        return MeasuredRun(results, seconds, peak_bytes)


def _bytes_of_tree(pid: int) -> int:
    """The proportional set size of a process and its descendants: shared pages count once."""
    total = 0
    with contextlib.suppress(OSError):  # the process has ended
        sizes = re.findall(r"(?m)^Pss: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text())
        total += 1024 * sum(map(int, sizes))
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(_bytes_of_tree(int(child)) for child in children.read_text().split())
    return total
