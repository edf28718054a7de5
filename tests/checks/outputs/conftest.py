from contextlib import closing

import pytest

from support import open_run_context, provider_table, release_table

HEADER = '<ir_version: 10, opset_import: ["": 21]> g '


@pytest.fixture(scope="package")
def desk(tmp_path_factory):
    """One workbench for all of these tests, so that each worker starts once."""
    with closing(open_run_context(tmp_path_factory.mktemp("desk"), header=HEADER)) as run_context:
        yield run_context


@pytest.fixture
def desk_for(run_context_with):
    """A desk with one target configured: on its provider's wheel, or on another release."""
    return lambda name, release=None: run_context_with(
        release_table(name, release) if release else provider_table(name), header=HEADER
    )
