"""epcheck's median against that of a bare `session.run` loop, run just before and after it."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from timed_models import LAYERS, WIDTH, chain, load, rows_for

BARE = f"""
import statistics, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
feeds = {{"x0": numpy.random.default_rng(0).normal(size=(int(sys.argv[2]), {WIDTH})).astype("f")}}
seconds = []
for _ in range(350):
    started = time.perf_counter()
    session.run(None, feeds)
    seconds.append(time.perf_counter() - started)
print(statistics.median(seconds[50:]))
"""


def bare(model: Path, rows: int, threads: int) -> float:
    command = [sys.executable, "-c", BARE, str(model), str(rows), str(threads)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)


def by_epcheck(model: Path, rows: int, threads: int) -> float:
    options = f"--check latency --target cpu --dim N={rows} --threads {threads}".split()
    command = [sys.executable, "-m", "epcheck", "run", str(model), *options]
    done = subprocess.run(command, cwd=model.parent, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    (result,) = json.loads((model.parent / "reports/results.json").read_text())["results"]
    return float(result["metrics"]["median_seconds"][f"N={rows}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--threads", type=int, default=0)
    given = parser.parse_args()
    rows = rows_for(given.threads)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "chain.onnx")
        onnx.save(chain(LAYERS), model)
        loops, ours = [bare(model, rows, given.threads)], []
        for _ in range(given.repeats):
            ours.append(by_epcheck(model, rows, given.threads))
            loops.append(bare(model, rows, given.threads))
            print(f"epcheck {ours[-1] * 1e3:.3f} ms, bare {loops[-1] * 1e3:.3f} ms, {load()}")
    own, loop = statistics.median(ours), statistics.median(loops)
    print(f"medians: epcheck {own * 1e3:.3f} ms, bare {loop * 1e3:.3f} ms: {own / loop - 1:+.1%}")


if __name__ == "__main__":
    main()
