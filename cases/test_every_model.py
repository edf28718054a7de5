"""The checks that every model gets, shipped or the user's.

They share one session where they can, so those that run it come before the one that only loads it.
`fit` gives a suite's case an opset that the target loads, which parity sees to by itself.
"""

import pytest


@pytest.mark.ep(check="parity")
def test_parity(target, case):
    target.check_parity(case)


@pytest.mark.ep(check="rebuilds")
def test_rebuilds(target, case):
    target.check_rebuilds(target.fit(case))


@pytest.mark.ep(check="memcpy")
def test_memcpy(target, case):
    target.check_memcpy(target.fit(case))


@pytest.mark.ep(check="outputs")
def test_outputs(target, case):
    """Only when the check is asked for by name."""
    target.check_outputs(target.fit(case))


@pytest.mark.ep(check="isolation")
def test_isolation(target, case):
    """On stacks and wrappers. On other targets, only for your own models and when asked for."""
    target.check_isolation(target.fit(case))


@pytest.mark.ep(check="latency")
def test_latency(target, case):
    """Only when the check is asked for by name."""
    target.check_latency(case)
