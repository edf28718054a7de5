from contextlib import closing

import pytest

from support import open_run_context

CONFIG = '[targets.tensorrt-dry]\noptions = { trt_op_types_to_exclude = "Neg,Hardmax,Reshape" }'


@pytest.fixture(scope="session")
def copies_run_context(tmp_path_factory):
    """Its TensorRT leaves some operators to the other providers."""
    with closing(open_run_context(tmp_path_factory.mktemp("copies_bench"), CONFIG)) as run_context:
        yield run_context
