"""Measures how the tolerance treats emulated GPU convolutions, with and without a 1% error.

Each case is a random Conv on some kind of data. The script counts the verdicts on each algorithm of
gpu_arithmetic.py, and on the same algorithm with each fault.
"""

import argparse
import functools
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import gpu_arithmetic as gpu
import numpy as np
import onnx.parser
from gpu_arithmetic import Array

from epcheck.checks.parity.judge import compare_outputs
from epcheck.config.settings import read_settings
from epcheck.loading.load import load_proto
from epcheck.model.types import Step
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.observations import CallRecord, Placement, SessionRecord
from epcheck.records.results import Verdict
from epcheck.records.targets import Precision
from epcheck.run_context import RunContext

PRECISIONS: tuple[Precision, ...] = ("fp32", "tf32", "fp16")
Convolve = Callable[[Array, Array], Array]
DATA = ("normal", "relu", "positive", "sparse", "half_zero", "mixed", "smooth")


def operands(
    data: str, shape: tuple[int, ...], filters: int, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """An input of one of the kinds in DATA, and weights for it."""
    x = rng.normal(size=shape)
    w = rng.normal(size=(filters, shape[1], size, size)) / np.sqrt(shape[1]) / size
    if data == "relu":
        x = np.maximum(x, 0)
    elif data == "positive":
        x, w = np.abs(x), np.abs(w)
    elif data == "sparse":
        x *= rng.random(shape) < 0.02
    elif data == "half_zero":
        x[..., shape[-1] // 2 :] = 0
    elif data == "mixed":
        x *= np.exp(rng.normal(size=(shape[1], 1, 1)) + rng.normal(size=shape[2:]))
        w *= np.exp(rng.normal(size=(filters, 1, 1, 1)))
    elif data == "smooth":
        x = 1 + x.cumsum(-1).cumsum(-2) / shape[-1]
    return gpu.as_float32(x), gpu.as_float32(w)


def algorithms(precision: str, size: int) -> dict[str, Convolve]:
    """The algorithms that cuDNN or MIOpen may use for a filter of this size."""
    if precision == "fp32":
        kinds, tiles = [gpu.as_float32], {3: (2, 4, 6), 5: (2, 9)}
    else:
        kinds = [gpu.rounded, gpu.truncated] if precision == "tf32" else [gpu.as_float16]
        tiles = {3: (2, 4), 5: (2,)}
    found: dict[str, Convolve] = {"fft": gpu.fft}
    for operand in kinds:
        found[f"direct {operand.__name__}"] = functools.partial(gpu.direct, operand=operand)
        for outputs in tiles.get(size, ()):
            name = f"F({outputs},{size}) {operand.__name__}"
            found[name] = functools.partial(gpu.winograd, outputs=outputs, operand=operand)
    return found


def faults(convolve: Convolve, x: Array, w: Array, factor: float) -> Iterator[tuple[str, Array]]:
    """The outputs with `factor` on all weights, one channel's, one tap's, and the first column."""
    for name, index in ("all", np.s_[:]), ("channel", np.s_[-1]), ("tap", np.s_[..., 0, 1]):
        wrong = w.copy()
        wrong[index] *= factor
        yield name, convolve(x, wrong)
    y = convolve(x, w)
    y[..., 0] *= factor
    yield "border", y


def judge_for(
    run_context: RunContext, x: Array, w: Array, precision: Precision
) -> Callable[[Array], Verdict]:
    """A function that gives the parity verdict on a GPU's output for this convolution."""
    graph = f"""<ir_version: 10, opset_import: ["": 21]>
        g (float{list(x.shape)} x, float{list(w.shape)} w) => (float[] y)
        {{ y = Conv<pads = {[w.shape[-1] // 2] * 4}>(x, w) }}"""
    model = load_proto(onnx.parser.parse_model(graph), run_context.scratch)
    steps = [Step({"x": x, "w": w}, {})]
    answer = run_context.oracle.answer(model, steps, precision, Arithmetic(fast_algorithms=True))

    def judge(y: Array) -> Verdict:
        run = CallRecord(0, outputs={"y": gpu.as_float16(y) if precision == "fp16" else y})
        record = SessionRecord("Gpu", False, CallRecord(0), (run,), Placement({"Gpu": 1}))
        return compare_outputs(record, steps, answer, precision)

    return judge


def verdicts(run_context: RunContext, seed: int) -> Iterator[tuple[str, str, str, Verdict]]:
    """For one random case: the precision, the fault or "none", a description and the verdict."""
    rng = np.random.default_rng(seed)
    data, size = DATA[seed % len(DATA)], int(rng.choice([3, 3, 3, 5]))
    shape = (
        int(rng.integers(1, 3)),
        int(rng.choice([1, 3, 16, 64, 256])),
        *rng.integers(7, 29, 2).tolist(),
    )
    x, w = operands(data, shape, int(rng.choice([4, 16])), size, rng)
    for precision in PRECISIONS:
        judge = judge_for(run_context, x, w, precision)
        for name, convolve in algorithms(precision, size).items():
            label = f"seed {seed}, {data} {x.shape} * {w.shape}, {name}"
            yield precision, "none", label, judge(convolve(x, w))
            for fault, y in faults(convolve, x, w, float(rng.choice([0.99, 1.01]))):
                yield precision, fault, label, judge(y)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=70)
    parser.add_argument("--seed", type=int, default=0, help="the first case's seed")
    parser.add_argument("--list", action="store_true", help="print each unexpected verdict")
    options = parser.parse_args()
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(RunContext(read_settings({}, Path(folder)), Path(folder))) as run_context,
    ):
        for seed in range(options.seed, options.seed + options.cases):
            for precision, fault, label, verdict in verdicts(run_context, seed):
                counts[precision, fault][verdict.status] += 1
                if options.list and verdict.status != ("pass" if fault == "none" else "fail"):
                    print(f"{precision} {fault}: {label}: {verdict.status}: {verdict.message}")
    for (precision, fault), statuses in counts.items():
        print(f"{precision}, fault {fault}: {dict(statuses)}")


if __name__ == "__main__":
    main()
