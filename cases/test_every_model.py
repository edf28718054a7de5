"""Runs each check on each model, shipped or the user's: `test_parity`, `test_memcpy` and so on.

This is the only shipped file that uses epcheck's internals. It makes a test for each check in the
registry, so that a new check needs no edit here.
"""

import pytest

from epcheck.checks.registry import model_checks


def _test_for(check):
    @pytest.mark.ep(check=check)
    def test(target, case):
        target._check(check, case)

    return test


globals().update({f"test_{check.name}": _test_for(check.name) for check in model_checks()})
