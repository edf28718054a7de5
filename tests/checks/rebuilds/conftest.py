from contextlib import closing

import pytest

from support import open_run_context


@pytest.fixture(scope="session")
def run_context(tmp_path_factory):
    """One with no settings, whose workers the tests share."""
    with closing(open_run_context(tmp_path_factory.mktemp("bench"))) as run_context:
        yield run_context
