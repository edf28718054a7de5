"""Cases whose rows repeat inside the worker, at a size far below 2^31."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from epcheck import suites
from epcheck.checks.parity import repetition
from epcheck.model.types import Repetition
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.suites.builder.case_spec import make_model
from epcheck.suites.builder.recipes import Call
from epcheck.suites.builder.values import RandomOperand, positive
from epcheck.suites.large import repeated
from epcheck.suites.large.calls import call_case
from epcheck.worker.repetition import difference
from support import open_run_context

HUGE = [case for case in repeated.cases() if "/huge/" in case.id]


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with closing(open_run_context(tmp_path_factory.mktemp("repeated"))) as run_context:
        yield run_context


def repeating(model, times):
    narrower = tuple(repeating(each, times) for each in model.in_narrower_types)
    return replace(model, repetition=Repetition(7, times), in_narrower_types=narrower)


def of_one_node(bench, op, call, times):
    spec = call_case("test", op, "float32", "rows", [call])
    model = repeating(make_model(f"large/{spec.name}", spec, bench.new_folder("case")), times)
    return bench.check("cpu", "check_parity", model)


@pytest.mark.parametrize("case", HUGE, ids=lambda case: case.id)
def test_each_huge_case_passes_with_fewer_repeats(bench, case):
    verdict = bench.check("cpu", "check_parity", repeating(bench.load(case), 33))
    assert verdict.status == "pass"
    is_float = any(op in case.id for op in ("ReduceSum", "Softmax", "MatMul"))
    assert ("float32 too" if is_float else "int8 too") in verdict.message


def test_a_fault_past_65536_rows_is_found_where_it_starts(bench):
    # Trilu sets the rows past its diagonal to zero, as a kernel whose grid is too small would.
    call = Call(RandomOperand((7, 1), positive), k=-65535)
    verdict = of_one_node(bench, "Trilu", call, 200_001)
    assert verdict.kind == "mismatch"
    assert "1,334,471 elements differ; at the flat index 65,536 got 0" in verdict.message


def test_a_wrong_shape_fails(bench):
    verdict = of_one_node(bench, "Slice", Call(RandomOperand((7, 2)), [0], [700], axes=[0]), 101)
    assert verdict.metrics["shapes"] == [[700, 2], [707, 2]]


def test_too_little_memory_is_not_run_and_says_how_much(bench, monkeypatch):
    bench.target("cpu")  # its worker keeps the usual limit
    monkeypatch.setenv("EPCHECK_MEMORY_LIMIT", "1.5")
    model = bench.load(suites.suite_case("large/huge/Relu-18-narrowest-past2147483648"))
    assert model.repetition.times * model.stored[0].feeds["X"].size > 2**31
    verdict = bench.check("cpu", "check_parity", model)
    assert verdict.status == "not_run"
    assert "needs 2.5 GiB of memory" in verdict.message
    assert "may hold 1.5 GiB (EPCHECK_MEMORY_LIMIT)" in verdict.message


def test_every_element_is_held_to_its_bounds_up_to_the_last():
    known = np.array([[1, np.nan, np.inf]] * 7, np.float32)
    bounds = known - 0.1, known + 0.1, known
    got = np.tile(known, (50_001, 1))
    got[70_000, 0] += 0.05
    assert difference(got, 50_001, *bounds) is None
    got[-1, -1] = np.nan
    wrong = difference(got, 50_001, *bounds)
    assert (wrong["elements"], wrong["index"]) == (1, got.size - 1)


def test_a_device_whose_buffers_are_too_small_is_no_failure():
    # WebGPU's own limit takes gigabytes to reach, so its message is judged here.
    text = "numbers_storage_buffers_ <= 16 was false. Too many storage buffers in shader."
    record = SessionRecord("WebGpuExecutionProvider", False)
    statuses = [
        repetition.verdict_on_large_failure(record, WorkerFailure("error", "run", message)).status
        for message in (text, "Failed to allocate memory", "an illegal memory access")
    ]
    assert statuses == ["unsupported", "not_run", "fail"]
