from dataclasses import replace

import pytest

from epcheck.model.operators import operators
from epcheck.records.results import Result
from epcheck.results import coverage
from epcheck.results.validation import with_valid_metrics
from support import parse

ABS, NEG, RELU = "Abs 13 float", "Neg 13 float", "Relu 14 float"


def result(status, places, subjects=(), **fields):
    metrics = {"operators": places, "subjects": subjects}
    return Result("case", "acme", "parity", status, metrics=metrics, **fields)


def state(results, cell=ABS):
    name, opset, dtype = cell.split()
    return coverage.of(results)["acme"]["operators"][name][opset][dtype]


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ([("pass", "provider")], "passed"),
        ([("pass", "split")], "partly placed"),
        ([("pass", "provider"), ("fallback", "cpu")], "partly placed"),
        ([("fallback", "cpu")], "fallback"),
        ([("pass", "provider"), ("fail", "provider")], "failed"),
        ([("fail", None)], "failed"),
        ([("fail", "cpu")], "fallback"),
        ([("inconclusive", "provider")], "placed"),
        ([("unsupported", None)], "unsupported"),
        ([("not_run", None)], "untested"),
        ([("pass", "gone")], "untested"),
    ],
)
def test_a_cell_sums_up_its_cases(seen, expected):
    assert state([result(status, {ABS: place}) for status, place in seen]) == expected


def test_a_dry_target_never_passes():
    assert state([result("pass", {ABS: "provider"}, dry=True)]) == "placed"


def test_folded_shape_arithmetic_does_not_pass_with_the_floats_of_its_operator():
    both = result("pass", {ABS: "provider", "Abs 13 int64": "provider"})
    assert (state([both]), state([both], "Abs 13 int64")) == ("passed", "untested")


def test_one_types_fallback_is_not_held_against_another():
    both = result("pass", {ABS: "split", "Abs 13 int64": "split"})
    assert state([both]) == "partly placed"
    assert state([both, result("pass", {ABS: "provider"})]) == "passed"


def test_the_tests_own_fault_is_not_the_operators():
    assert state([result("fail", {ABS: "provider"}, blame="model")]) == "untested"


def test_a_failure_is_its_subjects_and_not_the_neighbours():
    both = {ABS: "provider", NEG: "provider"}
    results = [result("pass", both), result("fail", both, ["Neg"])]
    assert (state(results, ABS), state(results, NEG)) == ("passed", "failed")


def test_without_a_subject_it_falls_on_the_one_cell_that_no_case_vouches_for():
    places = dict.fromkeys((ABS, NEG, RELU), "provider")
    results = [result("fail", places), result("pass", {ABS: "provider"})]
    assert [state(results[:1], cell) for cell in places] == ["failed"] * 3
    assert [state(results, cell) for cell in places] == ["passed", "untested", "untested"]
    results.append(result("pass", {NEG: "provider"}))
    assert [state(results, cell) for cell in places] == ["passed", "passed", "failed"]
    results.append(result("pass", places))
    assert coverage.of(results)["acme"]["unattributed_failures"] == ["case"]


def test_what_the_schemas_define_and_no_case_ran_is_untested():
    own = coverage.of([result("pass", {ABS: "provider"})])["acme"]
    assert own["operators"]["Abs"]["13"]["int8"] == own["operators"]["Abs"]["6"]["float"]
    assert own["operators"]["Abs"]["6"]["float"] == "untested"
    assert "Conv" in own["untested_operators"]
    assert own["totals"]["passed"] == 1 < 1000 < own["totals"]["untested"]


def test_a_tests_own_metric_of_that_name_is_ignored():
    assert (
        coverage.of(with_valid_metrics(result("pass", own)) for own in (3, {"mine": 1}, {"a": "b"}))
        == {}
    )


def test_types_are_followed_through_casts_bodies_and_functions():
    proto = parse("""
        <ir_version: 9, opset_import: ["": 17, "own": 1, "com.microsoft": 1]>
        g (float[2] x, bool c) => (float[2] y) {
          h = Cast <to = 10> (x)
          f = own.Twice(h)
          b = If(c) <then_branch = t () => (a) { a = Neg(f) },
                     else_branch = e () => (a2) { a2 = Neg(f) }>
          w = Where(c, b, b)
          y = com.microsoft.Gelu(w)
        }
        <domain: "own", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }
    """)
    assert operators(proto) == (
        ("Cast", 13, "float"),
        ("Add", 14, "float16"),
        ("If", 16, "float16"),
        ("Neg", 13, "float16"),
        ("Where", 16, "float16"),
        ("com.microsoft.Gelu", 1, "float16"),
    )


def outcomes(results):
    by_type = coverage.of(results)["acme"]["by_type"]
    return {name: row["float"] for name, row in by_type.items()}


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ([result("pass", {ABS: "provider"}), result("fallback", {ABS: "cpu"})], "right"),
        ([result("pass", {ABS: "provider"}), result("fail", {"Abs 6 float": "provider"})], "wrong"),
        ([result("fallback", {ABS: "cpu"})], "declined"),
        ([result("pass", {ABS: "split"})], "declined"),
        ([result("inconclusive", {ABS: "provider"})], "untested"),
        ([result("pass", {ABS: "provider"}, dry=True)], "untested"),
        ([result("fail", {ABS: "provider"}, blame="optimizer", ort_fault=True)], "untested"),
    ],
)
def test_the_table_by_type_sums_up_every_opset(seen, expected):
    assert outcomes(seen) == {"Abs": expected}


def test_any_check_can_make_an_operator_wrong_but_a_budget_for_copies_does_not():
    right = result("pass", {ABS: "provider"})
    broken = result("fail", {ABS: "provider"}, kind="invariant")
    assert outcomes([right, replace(broken, check="outputs")]) == {"Abs": "wrong"}
    assert outcomes([right, replace(broken, check="memcpy", kind="budget")]) == {"Abs": "right"}


def test_a_traced_failure_marks_only_the_operators_at_fault():
    failure = result("fail", dict.fromkeys((ABS, NEG, RELU), "provider"), ["Abs"])
    failure.metrics["wrong_ops"] = ["Neg"]
    assert outcomes([failure]) == {"Abs": "untested", "Neg": "wrong", "Relu": "untested"}


def other_check(check, ops=("Abs",), **fields):
    return Result("case", "acme", check, "fail", **{"kind": "error", "ops": ops} | fields)


@pytest.mark.parametrize(
    "check", ["outputs", "state", "compiled", "isolation", "latency", "custom"]
)
def test_a_failure_without_places_takes_those_of_its_cases_parity(check):
    assert outcomes([result("pass", {ABS: "provider"}), other_check(check)]) == {"Abs": "wrong"}
    assert outcomes([result("fallback", {ABS: "cpu"}), other_check(check)]) == {"Abs": "declined"}


def test_a_failure_that_points_at_no_operator_makes_each_of_its_own_suspect():
    failure = other_check("state", ("Loop", "FusedConv", "Det"), metrics={"cpu_ops": {"Det": 1}})
    own = coverage.of([failure])["acme"]
    assert own["suspects"] == {"Loop": ["case"], "com.microsoft.FusedConv": ["case"]}
    assert own["unattributed_failures"] == ["case"]
    assert "Loop" not in own["untested_operators"]
    assert coverage.of([replace(failure, ort_fault=True)]) == {}
    assert coverage.of([other_check("memcpy", kind="budget")]) == {}
