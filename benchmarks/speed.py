"""Times `epcheck run --suite onnx` beside its floor and ONNX's own runner.

See docs/measurements.md#speed for the figures. Both runners are timed as whole processes, and
ONNX's generates its cases on each run. The floor has one intra-op thread, and gets the models that
epcheck runs, except those that crash or hang. Memory is the harness's peak plus that of its largest
worker.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speed_floor import floor as bare_floor

from epcheck import hardware
from epcheck.api.throwaway import call_request
from epcheck.config.settings import read_settings
from epcheck.run_context import RunContext

HERE = Path(__file__).resolve().parent
PARTS = ("cpu", "one", "scale", "webgpu", "openvino")
ONE_CASE = "test_parity[onnx/test_matmul_2d-cpu]"
COPIES = 10
# Fewer, and whatever was timed was not the suite.
AT_LEAST = 1000


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float
    """Of all its processes."""
    note: str
    peak_bytes: int = 0


@dataclass(frozen=True)
class Goal:
    text: str
    met: bool


class Contestants:
    def __init__(self, folder: Path, config: str | None, peer_python: str) -> None:
        self._folder, self._peer_python = folder, peer_python
        self._fatal: set[str] = set()
        self._config = str(Path(config).resolve()) if config else None

    def epcheck(self, target: str, *more: str, copies: int = 0) -> Timing:
        program = [str(HERE / "speed_copies.py"), str(copies)] if copies else ["-m", "epcheck"]
        words = ["run", "--suite=onnx", f"--target={target}", *more]
        words += [f"--config={self._config}"] if self._config else []
        wall, cpu, output = self._timed([sys.executable, *program, *words])
        results = json.loads((self._folder / "reports/results.json").read_bytes())["results"]
        self._fatal = {each["case"] for each in results if each["kind"] in ("crash", "timeout")}
        passed = sum(result["status"] == "pass" for result in results)
        _require(passed >= (1 if "-k" in more else AT_LEAST // 2), output)
        peak = int(output.split()[-1]) if copies else 0
        return Timing(wall, cpu, f"{passed} of {len(results)} pass", peak)

    def peer(self) -> Timing:
        words = ["-m", "pytest", "-c", os.devnull, "-p", "no:cacheprovider", "--noconftest"]
        words += ["--tb=no", "-q", f"--rootdir={HERE}", str(HERE / "speed_peer.py")]
        wall, cpu, output = self._timed([self._peer_python, *words])
        passed = re.search(r"(\d+) passed", output.splitlines()[-1])
        hint = f"{output}\nThe peer needs the CPU wheel, onnx and pytest: see --peer-python."
        _require(passed is not None and int(passed[1]) >= AT_LEAST, hint)
        return Timing(wall, cpu, passed[0] if passed else "")

    def floor(self, target: str, keep_open: bool = False) -> Timing:
        settings = read_settings({"suite": ["onnx"], "config": self._config}, self._folder)
        with closing(RunContext(settings, self._folder / "scratch")) as run_context:
            fit = run_context.lowerings[target].fit
            cases = [
                (
                    fit(model).path.read_bytes(),
                    [(step.feeds, list((step.expected or {}).values())) for step in model.stored],
                )
                for model in map(run_context.load, settings.cases)
                if model.name not in self._fatal  # one process can't outlive those
            ]
            worker = run_context.target_pool.workers[target]
            worker.stop()  # so that it is as fresh as epcheck's
            stack = worker.provider.stack(worker.spec, worker.options(None))
            message = call_request(bare_floor, (cases, stack, keep_open), {})
            answer = worker.ask(message, "call", 3600)
        _require(answer.failure is None, str(answer.failure))
        wall, cpu, agreed = answer.value
        return Timing(wall, cpu, f"{agreed} of {len(cases)} agree")

    def _timed(self, command: list[str]) -> tuple[float, float, str]:
        before, started = os.times(), time.perf_counter()
        done = subprocess.run(
            command, cwd=self._folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        wall, after = time.perf_counter() - started, os.times()
        _require(done.returncode in (0, 1), done.stdout)
        return wall, sum(after[2:4]) - sum(before[2:4]), done.stdout


def _require(condition: bool, output: str) -> None:
    if not condition:
        sys.exit(f"{output[-3000:]}\nNothing was measured, as shown above.")


def medians(rounds: int, rows: Mapping[str, Callable[[], Timing]]) -> list[Timing]:
    """They take turns, so that a slow spell of the machine hits them all."""
    taken = [[measure() for measure in rows.values()] for _ in range(rounds)]
    middles = []
    for name, timings in zip(rows, zip(*taken, strict=True), strict=True):
        walls = [timing.wall for timing in timings]
        wall, cpu = statistics.median(walls), statistics.median(timing.cpu for timing in timings)
        peak, note = max(timing.peak_bytes for timing in timings), timings[-1].note
        spread = f"{min(walls):.2f}-{max(walls):.2f}"
        print(f"{name:34}{wall:8.2f}{spread:>16}{cpu:8.2f}  {note}", flush=True)
        middles.append(Timing(wall, cpu, note, peak))
    return middles


def measure(part: str, field: Contestants, rounds: int) -> Iterator[Goal]:
    target = part if part in ("webgpu", "openvino") else "cpu"
    ours, floor = partial(field.epcheck, target), partial(field.floor, target)
    if part == "one":
        ours = partial(ours, "-k", ONE_CASE)
    ours()  # warms the caches, a driver's own included
    if part == "cpu":
        rows: dict[str, Callable[[], Timing]] = {
            "floor, cpu": floor,
            "onnx.backend.test": field.peer,
            "epcheck, cpu": ours,
        }
        _, peer, own = medians(rounds, rows)
        ratio = peer.wall / own.wall
        yield Goal(f"{ratio:.2f} times as fast as onnx.backend.test (at least 3)", ratio >= 3)
    elif part == "one":
        (own,) = medians(rounds, {"epcheck, one case by -k": ours})
        yield Goal(f"one case in {own.wall:.2f} s (at most 2)", own.wall <= 2)
    elif part == "scale":
        # No baseline knows the copies, so their failures would be rerun to find the blame.
        sized = {
            f"epcheck, cpu, cases x{n}": partial(ours, "--blame-time=0", copies=n)
            for n in (1, COPIES)
        }
        once, many = medians(1, sized)
        ratio, megabytes = many.wall / once.wall, many.peak_bytes / 1e6
        yield Goal(f"{COPIES} times the cases take {ratio:.1f} times as long", ratio <= COPIES)
        yield Goal(f"and {megabytes:.0f} MB at the peak (under 1000)", megabytes < 1000)
    elif part == "webgpu":
        # It closes its device after each case, and one round of that takes minutes.
        (least,) = medians(1, {"floor, webgpu": floor})
        kept_open = partial(floor, keep_open=True)
        tuned, own = medians(rounds, {"floor, device kept open": kept_open, "epcheck": ours})
        print(f"{own.wall / tuned.wall:.2f} times the floor with the device kept open")
        yield _beside_floor(part, own, least)
    else:
        least, own = medians(rounds, {f"floor, {part}": floor, f"epcheck, {part}": ours})
        yield _beside_floor(part, own, least)


def _beside_floor(target: str, own: Timing, least: Timing) -> Goal:
    ratio = own.wall / least.wall
    return Goal(f"{ratio:.2f} times the floor on {target} (at most 1.25)", ratio <= 1.25)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="repeatable (default: all)")
    parser.add_argument("--peer-python", default=sys.executable, help="one with the CPU wheel")
    parser.add_argument("--config", help="where the targets are defined")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(f"{hardware.cpu_name()}, {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}")
    print(f"{'':34}{'wall s':>8}{'range':>16}{'CPU s':>8}")
    with tempfile.TemporaryDirectory() as folder:
        field = Contestants(Path(folder), given.config, str(Path(given.peer_python).absolute()))
        goals = []
        for part in given.part or PARTS:
            for goal in measure(part, field, given.rounds):
                print("met:   " if goal.met else "MISSED:", goal.text, flush=True)
                goals.append(goal)
    return 0 if all(goal.met for goal in goals) else 1


if __name__ == "__main__":
    sys.exit(main())
