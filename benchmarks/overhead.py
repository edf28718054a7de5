"""Compares epcheck's median with that of a bare `session.run` loop that takes turns with it."""

import argparse
import contextlib
import signal
import statistics
import subprocess
import sys

from timed_models import LAYERS, WIDTH, chain, cpu_run_context, machine_load, rows_for

from epcheck.checks.context import CheckContext
from epcheck.checks.latency.judge import LatencyObservation
from epcheck.checks.latency.timed_target import TimedTarget
from epcheck.checks.latency.timer import ShapeKey, Timer, TimingJob
from epcheck.checks.outcomes import PendingResult
from epcheck.execution.engine_cache import EngineCache
from epcheck.run_context import RunContext

BARE_LOOP = f"""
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


class TimerWithBareLoop(Timer):
    """A timer that gives the bare loop the machine for one batch after each of its own."""

    loop: subprocess.Popen[str]
    seconds: list[float]

    def bare_batch(self) -> list[float]:
        """Lets the bare loop run for one batch, and returns the seconds of each run."""
        assert self.loop.stdin
        assert self.loop.stdout
        self.loop.send_signal(signal.SIGCONT)
        print(file=self.loop.stdin, flush=True)
        line = self.loop.stdout.readline()
        self.loop.send_signal(signal.SIGSTOP)
        return [float(word) for word in line.split()]

    def _turn_of(self, job: TimingJob) -> contextlib.AbstractContextManager[None]:
        return job.worker.resumed()

    def _run_batch(self, job: TimingJob, key: ShapeKey, pinned: bool) -> None:
        super()._run_batch(job, key, pinned)
        if not pinned:
            self.seconds += self.bare_batch()


def medians(run_context: RunContext) -> tuple[float, float]:
    """Times one model, and returns epcheck's median and the bare loop's."""
    settings, model = run_context.settings, run_context.model(chain(LAYERS), run_context.scratch)
    rows = rows_for(settings.threads)
    timed_target = TimedTarget(
        CheckContext("cpu", run_context, PendingResult()), model, (), {"N": rows}
    )
    job, cache = timed_target.prepare_job(), EngineCache(run_context.scratch)
    timer = TimerWithBareLoop(cache, settings.timeouts, settings.latency_seconds, settings.threads)
    command = [sys.executable, "-c", BARE_LOOP, str(model.path), str(rows), str(settings.threads)]
    # In a session of its own, as a worker is: Linux shares the cores out by session.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as loop:
        try:
            timer.loop, timer.seconds = loop, []
            timer.bare_batch()  # its warm-up
            timer.time([job])
        finally:
            loop.kill()
    outcome = timed_target.outcome(job, "")
    if not isinstance(outcome, LatencyObservation):
        raise SystemExit(f"not timed: {outcome}")
    return outcome.latency.timings[0].median_seconds, statistics.median(timer.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--threads", default="0")
    given, ratios = parser.parse_args(), []
    with cpu_run_context({"threads": given.threads}) as run_context:
        for _ in range(given.repeats):
            timed, bare = medians(run_context)
            ratios.append(timed / bare - 1)
            times = f"epcheck {timed * 1e3:.3f} ms, bare {bare * 1e3:.3f} ms"
            print(f"{times}: {ratios[-1]:+.1%}, {machine_load()}")
    print(f"median difference: {statistics.median(ratios):+.1%}")


if __name__ == "__main__":
    main()
