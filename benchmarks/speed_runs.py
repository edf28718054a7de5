"""Runs and measures the programs that speed.py compares."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from peak_memory import peak_bytes_until_exit
from speed_floor import floor as bare_floor

from epcheck.api.throwaway import call_request
from epcheck.config.settings import read_settings
from epcheck.run_context import RunContext

HERE = Path(__file__).resolve().parent
_LEAST_PASSES_OF_THE_PEER = 1000


@dataclass(frozen=True)
class Timing:
    """What one run cost, and how much it checked."""

    wall: float
    cpu: float
    """Of all its processes."""
    verdicts: int = 0
    """The results that pass or fail."""
    peak_bytes: int = 0


class Programs:
    """Runs each program in `folder`. Each version of epcheck has its own cache there."""

    def __init__(self, folder: Path, peer_python: Path, released_python: Path) -> None:
        self.folder = folder
        self._peer_python = str(peer_python.absolute())
        self._released_python = str(released_python.absolute())
        self._fatal: set[str] = set()
        """The cases that crashed or hung in the last run."""

    def epcheck(
        self,
        *words: str,
        released: bool = False,
        empty_cache: bool = False,
        memory: bool = False,
        copies: int = 0,
    ) -> Timing:
        """Runs `epcheck run WORDS`. Measuring its `memory` slows it down."""
        python = self._released_python if released else sys.executable
        program = [str(HERE / "speed_copies.py"), str(copies)] if copies else ["-m", "epcheck"]
        cache = self.folder / ("released-cache" if released else "cache")
        if empty_cache:
            cache = Path(tempfile.mkdtemp(dir=self.folder))
        timing, output = self._run([python, *program, "run", *words], cache, memory)
        results = json.loads((self.folder / "reports/results.json").read_bytes())["results"]
        _require(any(result["status"] == "pass" for result in results), output)
        self._fatal = {each["case"] for each in results if each["kind"] in ("crash", "timeout")}
        return replace(timing, verdicts=sum(each["status"] in ("pass", "fail") for each in results))

    def peer(self) -> Timing:
        """Runs ONNX's own runner, which generates its cases each time."""
        words = ["-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider", "--noconftest"]
        words += ["--tb=no", "-q", f"--rootdir={HERE}", str(HERE / "speed_peer.py")]
        timing, output = self._run([self._peer_python, *words], self.folder, memory=False)
        counts = re.findall(r"(\d+) (?:passed|failed)", output.splitlines()[-1])
        _require(sum(map(int, counts)) >= _LEAST_PASSES_OF_THE_PEER, output)
        return replace(timing, verdicts=sum(map(int, counts)))

    def floor(self, target: str, keep_open: bool = False) -> Timing:
        """Runs epcheck's node cases in a bare loop, less those that one process can't outlive."""
        settings = read_settings({"suite": ["onnx"]}, self.folder)
        with closing(RunContext(settings, self.folder / "scratch")) as run_context:
            fit = run_context.lowerings[target].fit
            cases = [
                (
                    fit(model).path.read_bytes(),
                    [(step.feeds, list((step.expected or {}).values())) for step in model.stored],
                )
                for model in map(run_context.load, settings.cases)
                if model.name not in self._fatal
            ]
            worker = run_context.target_pool.workers[target]
            worker.stop()  # so that it is as fresh as epcheck's
            stack = worker.provider.stack(worker.spec, worker.options(None))
            message = call_request(bare_floor, (cases, stack, keep_open), {})
            answer = worker.ask(message, "call", 3600)
        _require(answer.failure is None, str(answer.failure))
        return Timing(*answer.value)

    def _run(self, command: list[str], cache: Path, memory: bool) -> tuple[Timing, str]:
        """Runs a command to its end. Returns its cost and its output."""
        environment = os.environ | {"EPCHECK_CACHE_DIR": str(cache)}
        if command[0] != sys.executable:
            environment.pop("PYTHONPATH", None)
        path = self.folder / "output"
        before, started = os.times(), time.perf_counter()
        with (
            path.open("wb") as log,
            subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=log, stderr=log
            ) as process,
        ):
            peak_bytes = peak_bytes_until_exit(process) if memory else 0
        wall, after = time.perf_counter() - started, os.times()
        output = path.read_text(encoding="utf-8")
        _require(process.returncode in (0, 1), output)
        return Timing(wall, sum(after[2:4]) - sum(before[2:4]), peak_bytes=peak_bytes), output


def _require(condition: bool, output: str) -> None:
    if not condition:
        sys.exit(f"{output[-3000:]}\nNothing was measured, as shown above.")
