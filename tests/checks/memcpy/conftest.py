"""The run context that the tests of the `memcpy` check share."""

from contextlib import closing

import pytest

from support import open_run_context

CONFIG = '[targets.tensorrt-dry]\noptions = { trt_op_types_to_exclude = "Neg,Hardmax,Reshape" }'


@pytest.fixture(scope="session")
def run_context(tmp_path_factory):
    """A run context whose TensorRT leaves some operators to the other providers."""
    with closing(open_run_context(tmp_path_factory.mktemp("memcpy"), CONFIG)) as context:
        yield context
