"""Run contexts for the tests of the `outputs` check, whose models use opset 21."""

from contextlib import closing

import pytest

from support import open_run_context, provider_table, release_table

HEADER = '<ir_version: 10, opset_import: ["": 21]> g '


@pytest.fixture(scope="package")
def run_context(tmp_path_factory):
    """One run context for all of these tests, so that each worker starts once."""
    with closing(open_run_context(tmp_path_factory.mktemp("outputs"), header=HEADER)) as context:
        yield context


@pytest.fixture
def run_context_for(run_context_with):
    """Makes a run context with one target, on its provider's wheel or on another release."""
    return lambda name, release=None: run_context_with(
        release_table(name, release) if release else provider_table(name), header=HEADER
    )
