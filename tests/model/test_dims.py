"""Parsing `--dim`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from epcheck.errors import InputError
from epcheck.model.dims import parse_dims


def test_a_single_size_holds_for_every_step():
    assert parse_dims(["N=4, 0,8", " past + 1 = 3"]) == {"N": (4, 0, 8), "past + 1": (3, 3, 3)}
    assert parse_dims([]) == {}


@pytest.mark.parametrize(
    ("specs", "cause"),
    [
        (["N"], "expected NAME="),
        (["=4"], "expected NAME="),
        (["N=1", "N=2"], "given twice"),
        (["N=1,2", "T=1,2,3"], "N has 2, T has 3"),
        *(([f"N={bad}"], "not a size") for bad in ("", "4,", "-1", "1.5", "1;2", "²", "9" * 5000)),
    ],
)
def test_a_bad_spec_is_explained(specs, cause):
    with pytest.raises(InputError, match=cause):
        parse_dims(specs)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("NT=,+- 012é", max_size=8), max_size=3))
def test_any_text_gives_equal_lists_or_an_input_error(specs):
    try:
        dims = parse_dims(specs)
    except InputError:
        return
    assert len(dims) == len(specs)
    assert len({len(sizes) for sizes in dims.values()}) <= 1
