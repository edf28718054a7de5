"""Fills in what the results files of earlier releases lack, partly by reading their messages.

Stored histories keep such results. The patterns describe the messages of 0.1.0, so they must
not follow later changes of wording.
"""

import re
from dataclasses import replace
from typing import Any

from epcheck.records import symptoms
from epcheck.records.results import Result, Results
from epcheck.results import coverage

_ERROR = re.compile(r"\bin (?:load|run \d+(?: \(line \d+ of the log\))?|teardown|call): (.*)", re.S)
_APPENDED = re.compile(
    r"( \(seen on the dry driver\)|\n((blame|cure|nodes|not saved): |opset \d+ lowered to )).*",
    re.S,
)
_SHAPES = re.compile(r": shape \[([\d, ]*)], wanted \[([\d, ]*)]")
_DTYPES = re.compile(r": type (\w+), wanted (\w+)")
_RIGHT_IN_FP16 = "\ncure: it is right to float16's precision"


def with_coverage_by_type(run: Results) -> Results:
    """Adds `by_type` to each target's coverage that lacks it."""
    if all("by_type" in stored for stored in run.coverage.values()):
        return run
    now = coverage.of(run.results)
    by_target = {
        target: {"by_type": now.get(target, {}).get("by_type", {})} | stored
        for target, stored in run.coverage.items()
    }
    return replace(run, coverage=by_target)


def upgraded(result: Result) -> Result:
    """Adds `error`, `dtypes`, `shapes` and `right_in_fp16` to a failure that should have them."""
    if result.status != "fail":
        return result
    added: dict[str, Any] = {}
    if "phase" in result.metrics and (error := _ERROR.search(result.message)):
        added["error"] = _APPENDED.sub("", error[1])
    if result.metrics.get("symptom") == symptoms.FORM:
        if dtypes := _DTYPES.search(result.message):
            added["dtypes"] = list(dtypes.groups())
        elif shapes := _SHAPES.search(result.message):
            sizes = (re.findall(r"\d{1,19}", shape) for shape in shapes.groups())
            added["shapes"] = [list(map(int, shape)) for shape in sizes]
    if _RIGHT_IN_FP16 in result.message:
        added["right_in_fp16"] = True
    if added.keys() <= result.metrics.keys():
        return result
    return replace(result, metrics=added | result.metrics)
