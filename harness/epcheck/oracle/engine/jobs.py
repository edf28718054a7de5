"""The three things that the harness asks of the engine, each for a model and the feeds of its runs.

A job is a generator. It yields the share of its work that is done, and returns plain data.
"""

import contextlib
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from epcheck.oracle.engine import layers
from epcheck.oracle.engine.evaluations import (
    FEW_REPLICAS,
    LARGE_BYTES,
    MANY_REPLICAS,
    Evaluations,
    TooManyReplicas,
    Value,
    bytes_of,
)
from epcheck.oracle.engine.graphs import Interpreter, Walk
from epcheck.oracle.engine.tolerance import expected_output
from epcheck.oracle.expected import ExpectedOutput, to_plain
from epcheck.records.overrides import Override
from epcheck.records.targets import Precision

Result = TypeVar("Result")
Job = Generator[float, None, Result]
Tensors = Mapping[str, Any]

_NODE_REPLICAS = 4
"""Enough for a node on its own, whose errors have known sizes."""
_MAX_BYTES_IN_TURNS = 8 << 20


def expected_outputs(
    path: str,
    steps: Sequence[Tensors],
    precision: Precision,
    float32_sums: bool,
    of_a_user: bool,
    ask_cpu: bool,
) -> Job[list[dict[str, Any]]]:
    """Computes each run's expected outputs.

    Only the model `of_a_user` can count as deep. Without `ask_cpu`, the CPU provider is not among
    the evaluators.
    """
    interpreter = Interpreter(Path(path), ask_cpu)
    deep = of_a_user and interpreter.is_deep
    answers: list[dict[str, ExpectedOutput]] = [{} for _ in steps]

    def walk(step: int, replicas: int) -> Walk:
        evaluations = Evaluations(replicas, precision, deep, deep and float32_sums)
        for values in interpreter.walk(steps[step], evaluations):
            for name in values.keys() & interpreter.outputs:
                answers[step][name] = expected_output(values[name], evaluations)
            yield values

    large: list[int] = []
    for step, feeds in enumerate(steps):
        if interpreter.weight_bytes + MANY_REPLICAS * bytes_of(list(feeds.values())) <= LARGE_BYTES:
            with contextlib.suppress(TooManyReplicas):
                for share in _run_in_turns(interpreter, [walk(step, MANY_REPLICAS)]):
                    yield (step - len(large) + share) / len(steps)
                continue
        large.append(step)
    for share in _run_in_turns(interpreter, [walk(step, FEW_REPLICAS) for step in large]):
        yield 1 - (1 - share) * len(large) / len(steps)
    return [_as_plain(outputs, interpreter.outputs) for outputs in answers]


def judge_nodes(
    path: str,
    steps: Sequence[Tensors],
    tensors: Sequence[Tensors],
    precision: Precision,
    float32_sums: bool,
    override: Override | None,
    ask_cpu: bool,
) -> Job[list[dict[str, Any]]]:
    """Judges each of a provider's `tensors`, given its own values of the tensors before.

    Returns, for each run, a plain `LayerComparison` of each tensor.
    """
    interpreter = Interpreter(Path(path), ask_cpu, every_node_exposed=True)
    results: list[dict[str, Any]] = [{} for _ in steps]

    def walk(step: int) -> Walk:
        evaluations = Evaluations(_NODE_REPLICAS, precision, float32_sums=float32_sums)

        def judge_and_replace(name: str, value: Value) -> Value:
            got = tensors[step][name]
            results[step][name] = vars(layers.compare_layer(got, value, evaluations, override))
            return layers.as_value(got, value, evaluations)

        return _visiting(
            interpreter.walk(steps[step], evaluations), tensors[step], judge_and_replace
        )

    yield from _run_in_turns(interpreter, [walk(step) for step in range(len(steps))])
    return results


def signal_to_noise(
    path: str, feeds: Tensors, sessions: Sequence[Tensors], ask_cpu: bool
) -> Job[list[dict[str, float | None]]]:
    """Measures the tensors of several sessions against the exact evaluation of one run, in dB."""
    interpreter, evaluations = Interpreter(Path(path), ask_cpu), Evaluations(0, "fp32")
    results: list[dict[str, float | None]] = [{} for _ in sessions]

    def measure(name: str, value: Value) -> Value:
        expected = expected_output(value, evaluations)
        for tensors, result in zip(sessions, results, strict=True):
            if name in tensors:
                result[name] = layers.sqnr(tensors[name], value.exact, expected)
        return value

    walk = _visiting(interpreter.walk(feeds, evaluations), sessions[0], measure)
    yield from _run_in_turns(interpreter, [walk])
    return results


def _visiting(walk: Walk, names: Tensors, visit: Callable[[str, Value], Value]) -> Walk:
    """The walk, in which `visit` sees each of the named tensors and returns its replacement."""
    for values in walk:
        for name in values.keys() & names.keys():
            values[name] = visit(name, values[name])
        yield values


def _run_in_turns(interpreter: Interpreter, walks: list[Walk]) -> Job[None]:
    """Advances the walks of several runs together, so that each weight is unpacked only once.

    A run with a large tensor is put aside and finished on its own, which bounds the memory.
    """
    total, done = len(walks) * (interpreter.node_count + 1), 0
    groups = [walks]
    while groups:
        together = groups.pop(0)
        interpreter.release_weights()
        while together:
            for walk in list(together):
                values = next(walk, None)
                if values is None:
                    together.remove(walk)
                    continue
                size = bytes_of([v.exact for v in values.values() if v.reliability.from_data])
                if size > _MAX_BYTES_IN_TURNS and len(together) > 1:
                    together.remove(walk)
                    groups.append([walk])
                done += 1
                yield done / total
            interpreter.release_weights()


def _as_plain(outputs: dict[str, ExpectedOutput], order: Sequence[str]) -> dict[str, Any]:
    for name, expected in outputs.items():
        if expected.unordered:
            axis, key = expected.unordered
            # If rounding decides which elements TopK picks, its indices can't pair the values up.
            if (allowed := outputs[key].allowed) is not None and allowed.any():
                outputs[name] = replace(expected, unordered=(axis, name))
    return {name: to_plain(outputs[name]) for name in order}
