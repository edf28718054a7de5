"""Runs the `epcheck` command, and measures its time and the memory of its processes, on Linux."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peak_memory import peak_bytes_until_exit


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
        started = time.perf_counter()
        with (
            (scratch / "log").open("w") as log,
            subprocess.Popen(command + options, env=environment, stdout=log, stderr=log) as process,
        ):
            peak_bytes = peak_bytes_until_exit(process)
        seconds = time.perf_counter() - started
        path = scratch / "out" / "results.json"
        results = json.loads(path.read_text())["results"] if path.exists() else []
        if not results:
            sys.exit(f"epcheck gave no result for {model}:\n{(scratch / 'log').read_text()}")
        return MeasuredRun(results, seconds, peak_bytes)
