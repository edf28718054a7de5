"""One defect is one finding, however many checks it fails, and its numbers are short."""

from dataclasses import replace

import pytest

from epcheck.records.results import Result
from epcheck.results import findings
from epcheck.results.findings import digits

WRONG = {"wrong_outputs": {"y": {"elements": 6}}, "output": "y", "step": 0, "symptom": "wrong"}


def failure(check, message, kind="mismatch", case="net", target="gpu", **metrics):
    return Result(case, target, check, "fail", False, kind, "provider", message, ("Abs",), metrics)


def checks(*results):
    return [finding.checks for finding in findings.group(results)]


@pytest.mark.parametrize("case", ["net", "edge/values/Abs-18-float32-ties"])
def test_a_wrong_answer_under_several_checks_is_one_finding_with_parity_as_its_example(case):
    timed = failure("latency", "y differs\nso it was not timed", case=case, **WRONG)
    rebuilt = failure("rebuilds", "after a rebuild, y differs", case=case, **WRONG)
    traced = failure("parity", "y differs\nat node 3", case=case, wrong_ops=["Neg"], **WRONG)
    assert checks(timed, rebuilt, traced) == [["parity", "latency", "rebuilds"]]


@pytest.mark.parametrize("kind", ["error", "crash", "timeout"])
def test_a_failed_session_under_several_checks_is_one_finding(kind):
    results = [failure(c, f"in load: no\n{c}", kind, error="no") for c in ("outputs", "parity")]
    assert checks(*results) == [["parity", "outputs"]]


def test_other_defects_of_one_case_stay_apart():
    wrong = failure("parity", "y differs", **WRONG)
    others = [
        failure("state", "z differs", **WRONG | {"output": "z"}),
        failure("outputs", "a bound y differs from a plain run's"),
        failure("memcpy", "3 copies", "budget"),
        failure("latency", "y differs there", target="npu", **WRONG),
        replace(wrong, check="latency", known=True),
    ]
    for other in others:
        assert checks(wrong, other) == [["parity"], [other.check]]


@pytest.mark.parametrize(
    ("exact", "short"),
    [
        ("got -0.942340553, wanted 0.506751895, allowed", "got -0.9423, wanted 0.5068, allowed"),
        ("got 0.123456789, wanted 0.123478901", "got 0.123457, wanted 0.123479"),
        ("got nan, wanted 1.23456789e-12.", "got nan, wanted 1.235e-12."),
        ("got 0, wanted 0.333333343", "got 0, wanted 0.3333"),
        ("got 1.00000012, wanted 1", None),
        ("got -0.0, wanted 0.0", None),
        ("got 9007199254740992, wanted 9007199254740993", None),
        ("got 1.23456789, wanted 1.2.3456789", None),
    ],
)
def test_rounding_keeps_the_difference_between_got_and_wanted(exact, short):
    assert digits.rounded(exact) == (short or exact)
