"""Times epcheck beside its released version, ONNX's own runner and a floor, and prints each ratio.

See docs/measurements.md#speed for the figures. The programs take turns, and all but the floor are
timed as whole processes. It exits 1 if a goal is missed.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import workloads
from huggingface_hub import hf_hub_download
from speed_runs import Programs, Timing

from epcheck import hardware

ONE_CASE = "test_parity[onnx/test_matmul_2d-cpu]"
NODE_SUITE, ON_CPU = "--suite=onnx", "--target=cpu"
SCALE, FEW_NODES = 10, 300
MOST_FOR_SCALE = 11


@dataclass(frozen=True)
class Ratio:
    text: str
    value: float
    most: float | None = None
    """The goal, if the ratio has one."""

    @property
    def missed(self) -> bool:
        return self.most is not None and self.value > self.most

    def __str__(self) -> str:
        goal = ""
        if self.most is not None:
            goal = f" ({'MISSED' if self.missed else 'met'}: at most {self.most:g})"
        return f"  {self.text}: {self.value:.2f}{goal}"


def medians(rounds: int, rows: Mapping[str, Callable[[], Timing]]) -> list[Timing]:
    """Measures the rows by turns, so that a slow spell of the machine hits them all."""
    taken = [[measure() for measure in rows.values()] for _ in range(rounds)]
    middles = []
    for name, timings in zip(rows, zip(*taken, strict=True), strict=True):
        walls = [timing.wall for timing in timings]
        wall, cpu = statistics.median(walls), statistics.median(timing.cpu for timing in timings)
        peak, verdicts = max(timing.peak_bytes for timing in timings), timings[-1].verdicts
        spread, memory = f"{min(walls):.2f}-{max(walls):.2f}", f"{peak / 1e6:.0f}" if peak else ""
        print(f"{name:22}{wall:8.2f}{spread:>16}{cpu:8.2f}{memory:>8}{verdicts:>10}", flush=True)
        middles.append(Timing(wall, cpu, verdicts, peak))
    return middles


def both_versions(
    programs: Programs, *words: str, empty_cache: bool = False, memory: bool = False
) -> dict[str, Callable[[], Timing]]:
    """The rows for `epcheck run WORDS`. Each runs once now, unless its cache is to stay empty."""
    run = partial(programs.epcheck, *words, empty_cache=empty_cache, memory=memory)
    rows: dict[str, Callable[[], Timing]] = {
        "released": partial(run, released=True),
        "present": run,
    }
    if not empty_cache:
        for measure in rows.values():
            measure()
    return rows


def node_suite_on_cpu(programs: Programs, rounds: int) -> Iterator[Ratio]:
    rows = both_versions(programs, NODE_SUITE, ON_CPU)
    rows |= {"floor": partial(programs.floor, "cpu"), "onnx.backend.test": programs.peer}
    released, present, floor, peer = medians(rounds, rows)
    yield Ratio("over the released version", present.wall / released.wall)
    yield Ratio("over the floor", present.wall / floor.wall)
    yield Ratio("over onnx.backend.test", present.wall / peer.wall, 1 / 5)


def node_suite_on(target: str, programs: Programs, rounds: int) -> Iterator[Ratio]:
    rows = both_versions(programs, NODE_SUITE, f"--target={target}")
    rows["floor"] = partial(programs.floor, target, keep_open=target == "webgpu")
    released, present, floor = medians(rounds, rows)
    yield Ratio("over the released version", present.wall / released.wall)
    yield Ratio("over the floor", present.wall / floor.wall, 1.25)


def core_suite(programs: Programs, rounds: int) -> Iterator[Ratio]:
    released, present = medians(rounds, both_versions(programs))
    ratio = (present.wall / present.verdicts) / (released.wall / released.verdicts)
    yield Ratio("for each verdict, over the released version", ratio, 0.5)


def small_runs(programs: Programs, rounds: int) -> Iterator[Ratio]:
    model = str(workloads.chain(programs.folder, 3))
    runs = {
        "one case": both_versions(programs, NODE_SUITE, ON_CPU, "-k", ONE_CASE),
        "one model": both_versions(programs, model, ON_CPU),
        "one model, empty cache": both_versions(programs, model, ON_CPU, empty_cache=True),
    }
    for name, rows in runs.items():
        released, present = medians(rounds, rows)
        yield Ratio(f"{name}, over the released version", present.wall / released.wall, 0.5)


def minilm(programs: Programs, rounds: int) -> Iterator[Ratio]:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    rows = both_versions(programs, model, ON_CPU, empty_cache=True)
    released, present = medians(rounds, rows)
    yield Ratio("over the released version", present.wall / released.wall, 0.5)


def peak_memory(programs: Programs, _rounds: int) -> Iterator[Ratio]:
    for write in workloads.large_weight, workloads.large_tensor:
        model = write(programs.folder)
        rows = both_versions(programs, str(model), ON_CPU, empty_cache=True, memory=True)
        released, present = medians(1, rows)
        ratio = present.peak_bytes / released.peak_bytes
        yield Ratio(f"memory with {model.stem}, over the released version", ratio, 0.5)


def scaling(programs: Programs, _rounds: int) -> Iterator[Ratio]:
    programs.epcheck(NODE_SUITE, ON_CPU)
    # No baseline knows the copies, so their failures would be rerun to find the blame.
    suite = partial(programs.epcheck, NODE_SUITE, ON_CPU, "--blame-time=0", memory=True)
    few, many = medians(1, {f"cases x{n}": partial(suite, copies=n) for n in (1, SCALE)})
    yield Ratio(f"{SCALE} times the cases", many.wall / few.wall, MOST_FOR_SCALE)
    rows: dict[str, Callable[[], Timing]] = {}
    for nodes in FEW_NODES, SCALE * FEW_NODES:
        model = str(workloads.chain(programs.folder, nodes))
        rows[f"{nodes} nodes"] = partial(programs.epcheck, model, ON_CPU, empty_cache=True)
    few, many = medians(1, rows)
    yield Ratio(f"{SCALE} times the nodes", many.wall / few.wall, MOST_FOR_SCALE)


PARTS: dict[str, Callable[[Programs, int], Iterator[Ratio]]] = {
    "cpu": node_suite_on_cpu,
    "webgpu": partial(node_suite_on, "webgpu"),
    "openvino": partial(node_suite_on, "openvino"),
    "core": core_suite,
    "one": small_runs,
    "minilm": minilm,
    "memory": peak_memory,
    "scale": scaling,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="repeatable (default: all)")
    parser.add_argument("--peer-python", required=True, help="one with the CPU wheel and pytest")
    parser.add_argument("--released-python", required=True, help="one with the released epcheck")
    parser.add_argument("--openvino-python", help="one with onnxruntime-openvino, for that part")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(f"{hardware.cpu_name()}, {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}")
    missed = False
    for part in given.part or PARTS:
        print(f"\n{part:22}{'wall s':>8}{'range':>16}{'CPU s':>8}{'MB':>8}{'verdicts':>10}")
        with tempfile.TemporaryDirectory() as folder:
            if part == "openvino" and given.openvino_python:
                table = f"[targets.openvino]\npython = '{Path(given.openvino_python).absolute()}'"
                Path(folder, "epcheck.toml").write_text(table, encoding="utf-8")
            programs = Programs(Path(folder), Path(given.peer_python), Path(given.released_python))
            for ratio in PARTS[part](programs, given.rounds):
                print(ratio, flush=True)
                missed |= ratio.missed
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
