"""The run context that the tests of the `rebuilds` check share."""

from contextlib import closing

import pytest

from support import open_run_context


@pytest.fixture(scope="session")
def run_context(tmp_path_factory):
    """A run context with no settings, whose workers the tests share."""
    with closing(open_run_context(tmp_path_factory.mktemp("rebuilds"))) as run_context:
        yield run_context
