"""The three things that the harness asks of the engine, each for a model and the feeds of its runs.

A job is a generator. It yields the share of its work that is done, and returns plain data.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from epcheck.oracle.engine import layers, slices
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
from epcheck.oracle.engine.tolerance import expected_output, with_fast
from epcheck.oracle.expected import ExpectedOutput, to_plain
from epcheck.records.arithmetic import Arithmetic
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
    arithmetic: Arithmetic,
    of_a_user: bool,
    ask_cpu: bool,
) -> Job[list[dict[str, Any]]]:
    """Computes each run's expected outputs.

    Only the model `of_a_user` can count as deep. Without `ask_cpu`, the CPU provider is not among
    the evaluators.
    """
    interpreter = Interpreter(Path(path), set().union(*steps), ask_cpu)
    deep = of_a_user and interpreter.is_deep
    answers: list[slices.Outputs] = [{} for _ in steps]
    arithmetic = replace(arithmetic, float32_sums=deep and arithmetic.float32_sums)

    def walk(feeds: Tensors, replicas: int, answer: slices.Outputs) -> Walk:
        direct = Evaluations(replicas, precision, deep, arithmetic)
        fast = Evaluations(replicas, precision, deep, arithmetic, fast_convolutions=True)
        return _walk_to_outputs(interpreter, feeds, direct, fast, answer)

    large: list[int] = []
    for step, (feeds, answer) in enumerate(zip(steps, answers, strict=True)):
        if interpreter.weight_bytes + MANY_REPLICAS * bytes_of(list(feeds.values())) <= LARGE_BYTES:
            with contextlib.suppress(TooManyReplicas):
                for share in _run_in_turns(interpreter, [walk(feeds, MANY_REPLICAS, answer)]):
                    yield (step - len(large) + share) / len(steps)
                continue
        elif sliced := slices.slices_of(interpreter, feeds):
            with contextlib.suppress(slices.CannotJoinError):
                for share in _run_in_slices(interpreter, sliced, walk, answer):
                    yield (step - len(large) + share) / len(steps)
                continue
        large.append(step)
    walks = [walk(steps[step], FEW_REPLICAS, answers[step]) for step in large]
    for share in _run_in_turns(interpreter, walks):
        yield 1 - (1 - share) * len(large) / len(steps)
    return [_as_plain(outputs, interpreter.outputs) for outputs in answers]


def judge_nodes(
    path: str,
    steps: Sequence[Tensors],
    tensors: Sequence[Tensors],
    precision: Precision,
    arithmetic: Arithmetic,
    override: Override | None,
    ask_cpu: bool,
) -> Job[list[dict[str, Any]]]:
    """Judges each of a provider's `tensors`, given its own values of the tensors before.

    Returns, for each run, a plain `LayerComparison` of each tensor.
    """
    interpreter = Interpreter(Path(path), set().union(*steps), ask_cpu, every_node_exposed=True)
    results: list[dict[str, Any]] = [{} for _ in steps]

    def walk(step: int) -> Walk:
        direct = Evaluations(_NODE_REPLICAS, precision, False, arithmetic)
        fast = Evaluations(_NODE_REPLICAS, precision, False, arithmetic, fast_convolutions=True)
        for values, fast_values in _both_walks(interpreter, steps[step], direct, fast):
            for name in values.keys() & tensors[step].keys():
                got, value = tensors[step][name], values[name]
                wider = (fast_values[name], fast) if fast_values else None
                comparison = layers.compare_layer(got, value, direct, override, wider)
                results[step][name] = vars(comparison)
                values[name] = layers.as_value(got, value, direct)
                if fast_values:
                    fast_values[name] = values[name]
            yield values

    yield from _run_in_turns(interpreter, [walk(step) for step in range(len(steps))])
    return results


def signal_to_noise(
    path: str, feeds: Tensors, sessions: Sequence[Tensors], ask_cpu: bool
) -> Job[list[dict[str, float | None]]]:
    """Measures the tensors of several sessions against the exact evaluation of one run, in dB."""
    interpreter, evaluations = Interpreter(Path(path), feeds, ask_cpu), Evaluations(0, "fp32")
    results: list[dict[str, float | None]] = [{} for _ in sessions]

    def walk() -> Walk:
        for values in interpreter.walk(feeds, evaluations):
            for name in values.keys() & sessions[0].keys():
                expected = expected_output(values[name], evaluations)
                for tensors, result in zip(sessions, results, strict=True):
                    if name in tensors:
                        result[name] = layers.sqnr(tensors[name], values[name].exact, expected)
            yield values

    yield from _run_in_turns(interpreter, [walk()])
    return results


def _walk_to_outputs(
    interpreter: Interpreter,
    feeds: Tensors,
    direct: Evaluations,
    fast: Evaluations,
    answer: slices.Outputs,
) -> Walk:
    """Walks the graph, and adds the expectation for each of its outputs to `answer`."""
    outputs = set(interpreter.outputs)
    for values, fast_values in _both_walks(interpreter, feeds, direct, fast):
        for name in outputs.intersection(values):
            answer[name] = expected_output(values[name], direct)
            if fast_values:
                answer[name] = with_fast(answer[name], fast_values[name], fast)
        yield values


def _both_walks(
    interpreter: Interpreter, feeds: Tensors, direct: Evaluations, fast: Evaluations
) -> Iterator[tuple[dict[str, Value], dict[str, Value] | None]]:
    """Yields each node's outputs, and those with fast convolutions if the target may use any."""
    walk = interpreter.walk(feeds, direct)
    if direct.fast_algorithms and interpreter.has_convolutions:
        return zip(walk, interpreter.walk(feeds, fast), strict=True)
    return ((values, None) for values in walk)


def _run_in_turns(interpreter: Interpreter, walks: list[Walk]) -> Job[None]:
    """Advances the walks of several runs together, so that each weight is unpacked only once.

    A run that has reached a large tensor is finished before the others go on, to bound the memory.
    """
    total, done = len(walks) * (interpreter.node_count + 1), 0
    together = list(walks)
    while together:
        for walk in list(together):
            alone = False
            for values in walk:
                done += 1
                yield done / total
                size = bytes_of([v.exact for v in values.values() if v.reliability.from_data])
                alone = alone or size > _MAX_BYTES_IN_TURNS
                if not alone:
                    break
                interpreter.release_weights()
            else:
                together.remove(walk)
        interpreter.release_weights()


def _run_in_slices(
    interpreter: Interpreter,
    sliced: slices.Slices,
    walk: Callable[[Tensors, int, slices.Outputs], Walk],
    answer: slices.Outputs,
) -> Job[None]:
    """Walks one slice of a run after another, and adds the whole run's outputs to `answer`."""
    parts: list[slices.Outputs] = [{} for _ in sliced.feeds]
    for done, (feeds, part) in enumerate(zip(sliced.feeds, parts, strict=True)):
        for share in _run_in_turns(interpreter, [walk(feeds, FEW_REPLICAS, part)]):
            yield (done + share) / len(parts)
        slices.check_alike(parts[0], part)
    answer.update(slices.joined(parts, sliced.axis))


def _as_plain(outputs: dict[str, ExpectedOutput], order: Sequence[str]) -> dict[str, Any]:
    for name, expected in outputs.items():
        if expected.unordered:
            axis, key = expected.unordered
            # If rounding decides which elements TopK picks, its indices can't pair the values up.
            if (allowed := outputs[key].allowed) is not None and allowed.any():
                outputs[name] = replace(expected, unordered=(axis, name))
    return {name: to_plain(outputs[name]) for name in order}
