from contextlib import closing

import pytest

from support import open_bench


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    """One with no settings, whose workers the tests share."""
    with closing(open_bench(tmp_path_factory.mktemp("bench"))) as bench:
        yield bench
