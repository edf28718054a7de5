"""epcheck's median against that of a bare `session.run` loop, which takes turns with it."""

import argparse
import contextlib
import signal
import statistics
import subprocess
import sys

from timed_models import LAYERS, WIDTH, chain, cpu_bench, load, rows_for

from epcheck.api.outcomes import Notes
from epcheck.api.target.contender import Contender
from epcheck.api.workbench import Workbench
from epcheck.trials.engine_cache import EngineCache
from epcheck.trials.timing import Entrant, Key, Timer

BARE = f"""
import sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
feeds = {{"x0": numpy.random.default_rng(0).normal(size=(int(sys.argv[2]), {WIDTH})).astype("f")}}
for line in sys.stdin:
    seconds = []
    while len(seconds) < 2 or sum(seconds) < 0.02:
        started = time.perf_counter()
        session.run(None, feeds)
        seconds.append(time.perf_counter() - started)
    print(*seconds[1:], flush=True)
"""


class Beside(Timer):
    """After each of epcheck's blocks, the bare loop has the machine for as long."""

    loop: subprocess.Popen[str]
    seconds: list[float]

    def bare_block(self) -> list[float]:
        assert self.loop.stdin
        assert self.loop.stdout
        self.loop.send_signal(signal.SIGCONT)
        print(file=self.loop.stdin, flush=True)
        line = self.loop.stdout.readline()
        self.loop.send_signal(signal.SIGSTOP)
        return [float(word) for word in line.split()]

    def _turn_of(self, each: Entrant) -> contextlib.AbstractContextManager[None]:
        return each.station.worker.resumed()

    def _block(self, each: Entrant, key: Key, pinned: bool) -> None:
        super()._block(each, key, pinned)
        self.seconds += [] if pinned else self.bare_block()


def medians(bench: Workbench) -> tuple[float, float]:
    """epcheck's and the loop's."""
    settings, model = bench.settings, bench.model(chain(LAYERS), bench.scratch)
    rows = rows_for(settings.threads)
    contender = Contender("cpu", bench, Notes(), model, (), {"N": rows})
    entrant, cache = contender.qualify(), EngineCache(bench.scratch)
    timer = Beside(cache, settings.limits, settings.latency_seconds, settings.threads)
    command = [sys.executable, "-c", BARE, str(model.path), str(rows), str(settings.threads)]
    # In a session of its own, as a worker is: Linux shares the cores out by session.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as loop:
        try:
            timer.loop, timer.seconds = loop, []
            timer.bare_block()  # its warm-up
            timer.time([entrant])
        finally:
            loop.kill()
    outcome = contender.outcome(entrant, "")
    if outcome.latency is None:
        raise SystemExit(f"not timed: {outcome.verdict}")
    return outcome.latency.timings[0].median_seconds, statistics.median(timer.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--threads", default="0")
    given, ratios = parser.parse_args(), []
    with cpu_bench({"threads": given.threads}) as bench:
        for _ in range(given.repeats):
            own, bare = medians(bench)
            ratios.append(own / bare - 1)
            print(
                f"epcheck {own * 1e3:.3f} ms, bare {bare * 1e3:.3f} ms: {ratios[-1]:+.1%}, {load()}"
            )
    print(f"median difference: {statistics.median(ratios):+.1%}")


if __name__ == "__main__":
    main()
