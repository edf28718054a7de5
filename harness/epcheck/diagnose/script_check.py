"""The lines of a script that compare the output which was wrong, as `parity` does."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from epcheck.checks.outcomes import ModelFailure
from epcheck.diagnose.rerunner import Rerunner
from epcheck.diagnose.script_data import ScriptData
from epcheck.oracle.compare import WHOLE, as_array, shares
from epcheck.oracle.expected import ExpectedOutput
from epcheck.records.overrides import Override

_SAME = """
def same(got, wanted, allowed=None):
    got, wanted = np.asarray(got), np.asarray(wanted)
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        print(f"got {got.dtype}{list(got.shape)}, wanted {wanted.dtype}{list(wanted.shape)}")
        return False
    right = (got == wanted) | ((got != got) & (wanted != wanted))
    if allowed is not None:
        with np.errstate(all="ignore"):
            error = abs(got * np.float64(1) - wanted)
            right |= np.isinf(allowed) | ((error <= allowed) & (allowed > 0))
    for index in map(tuple, np.argwhere(~right)[:5].tolist()):
        print(f"at {list(index)} got {got[index]}, wanted {wanted[index]}")
    return right.all()

"""


def comparison(rerunner: Rerunner, failure: ModelFailure, data: ScriptData) -> Iterator[str]:
    at, name = failure.step or 0, failure.output or ""
    wanted = rerunner.answer(failure.model, failure.steps)[at][name]
    seen = failure.record.runs[at].outputs.get(name)
    yield f"got = {data.result(name)}  # {name!r}"
    yield _SAME
    terms = _conditions("got", seen, wanted, data, rerunner.setting.override)
    yield "right = " + "\nright = right and ".join(terms)
    yield 'print("right" if right else "wrong")\nsys.exit(0 if right else 1)'


def _conditions(
    got: str, seen: Any, wanted: ExpectedOutput, data: ScriptData, override: Override | None
) -> Iterator[str]:
    if wanted.doubt:
        like = np.asarray(data.widened(wanted.like))
        yield f"({got}.dtype, {got}.shape) == ({like.dtype.name!r}, {like.shape})"
        if wanted.bounds:
            low, high = (data.value(bound) for bound in np.array(wanted.bounds).astype(like.dtype))
            yield f"(({got} >= {low}) & ({got} <= {high})).all()"
    elif wanted.value is None:
        yield f"{got} is None"
    elif isinstance(wanted.value, list):
        yield f"len({got}) == {len(wanted.value)}"
        items = dict(enumerate(seen)) if isinstance(seen, list) else {}
        for index, part in enumerate(wanted.parts or map(ExpectedOutput, wanted.value)):
            yield from _conditions(f"{got}[{index}]", items.get(index), part, data, override)
    else:
        if isinstance(wanted.value, dict):
            yield f"sorted({got}) == {[np.asarray(key).item() for key in sorted(wanted.value)]}"
            got = f"np.float32([value for _, value in sorted({got}.items())])"
        tensor = replace(wanted, value=as_array(wanted.value))
        with np.errstate(all="ignore"):
            lines = list(_elements(got, as_array(seen), tensor, data, override))
        yield from lines


def _elements(
    got: str, seen: Any, wanted: ExpectedOutput, data: ScriptData, override: Override | None
) -> Iterator[str]:
    right, allowed = data.widened(wanted.value), wanted.allowed
    if override and right.dtype.kind in "fiu":
        size = np.abs(np.nan_to_num(right.astype(float), posinf=0, neginf=0))
        allowed = (0 if allowed is None else allowed) + override.atol + override.rtol * size
    if allowed is None:
        yield f"same({got}, {data.value(right)})"
        return
    only_as_a_whole = False
    if (seen.shape, seen.dtype) == (wanted.value.shape, wanted.value.dtype):
        share = shares(seen, wanted, allowed)
        only_as_a_whole = share.max(initial=0) <= 1
        # Such as an overflow that honest rounding can reach.
        allowed = np.where(
            (share == 0) & (seen != wanted.value) & (right == right), np.inf, allowed
        )
    value, limit = data.value(right), data.value(allowed)
    yield f"same({got}, {value}, {limit})"
    if only_as_a_whole:
        counted = data.value((allowed > 0) & np.isfinite(allowed) & np.isfinite(right))
        error = f"({got}[{counted}] * np.float64(1) - {value}[{counted}]) / {limit}[{counted}]"
        yield f"np.mean(np.square({error})) <= {WHOLE**2}  # each is close, but is the whole?"
