"""Core suite: sessions of one process share no attributes, weights, outputs or options.

A session's `run` fails the test if its output is right in a process of its own and wrong here, or
if an earlier output has changed since it was returned.
"""

from pathlib import Path
from unittest import SkipTest

import numpy as np
import pytest

import epcheck

pytestmark = pytest.mark.ep(check="isolation")
needs_numbers = pytest.mark.ep(needs="real_numbers")

# Twins are two models that differ in one attribute or in their weights.
# They have the same names and input shapes, which is all that a careless cache key holds.
TWIN = """
<ir_version: 9, opset_import: ["": 17], metadata_props: ["epcheck.weights w g b": "normal 0 {}"]>
twin (float[1,4,6,6] x, float[4,4,3,3] w, float[4] g, float[4] b) => (float[?,?,?,?] y) {{ {} }}
"""
# By the test's id: a graph's body, and the value that each of the twins has in place of the @.
VARIED = {
    "InstanceNormalization-epsilon": ("y = InstanceNormalization<epsilon = @>(x, g, b)", 1e-5, 2.0),
    "BatchNormalization-epsilon": (
        "v = Abs(g) y = BatchNormalization<epsilon = @>(x, g, b, b, v)",
        0.01,
        2.0,
    ),
    "LayerNormalization-epsilon": (
        "s = Constant<value = float[6] {1,2,3,4,5,6}>() y = LayerNormalization<epsilon = @>(x, s)",
        1e-5,
        2.0,
    ),
    "LeakyRelu-alpha": ("y = LeakyRelu<alpha = @>(x)", 0.1, 0.6),
    "Elu-alpha": ("y = Elu<alpha = @>(x)", 0.5, 2.0),
    "HardSigmoid-beta": ("y = HardSigmoid<beta = @>(x)", 0.25, 0.75),
    "Clip-bound": ("m = Constant<value = float {@}>() y = Clip(x, m)", -0.5, 0.25),
    "Mul-constant": ("c = Constant<value = float {@}>() y = Mul(x, c)", 2.0, -3.0),
    "Softmax-axis": ("y = Softmax<axis = @>(x)", 2, 3),
    "ReduceMean-axes": ("y = ReduceMean<axes = [@]>(x)", 2, 3),
    "Transpose-perm": ("y = Transpose<perm = [@]>(x)", "0,2,3,1", "0,3,2,1"),
    "Conv-pads": ("y = Conv<pads = [@]>(x, w)", "2,2,0,0", "0,0,2,2"),
    "Conv-fused-alpha": ("c = Conv(x, w, b) y = LeakyRelu<alpha = @>(c)", 0.1, 0.6),
    "MaxPool-pads": ("y = MaxPool<kernel_shape = [2,2], pads = [@]>(x)", "1,1,0,0", "0,0,1,1"),
    "AveragePool-count_include_pad": (
        "y = AveragePool<kernel_shape = [3,3], pads = [1,1,1,1], count_include_pad = @>(x)",
        0,
        1,
    ),
    "Gemm-alpha": (
        "f = Flatten<axis = 2>(x) m = Gemm<transB = 1, alpha = @>(f, f, b) "
        "a = Constant<value = int64[2] {0,1}>() y = Unsqueeze(m, a)",
        0.5,
        2.0,
    ),
    "DepthToSpace-mode": (
        'c = Concat<axis = 1>(x, x) y = DepthToSpace<blocksize = 2, mode = "@">(c)',
        "DCR",
        "CRD",
    ),
    "Pad-mode": (
        'p = Constant<value = int64[8] {0,0,2,2,0,0,2,2}>() y = Pad<mode = "@">(x, p)',
        "reflect",
        "edge",
    ),
    "Resize-mode": (
        's = Constant<value = float[4] {1,1,2,2}>() y = Resize<mode = "@">(x, , s)',
        "nearest",
        "linear",
    ),
}
LAYER = "c = Conv<pads = [1,1,1,1]>(x, w, b) r = Relu(c) i = Identity(r) y = Add(i, x)"
NEGATE = (
    '<ir_version: 9, opset_import: ["": 17]> negate (float[N] x) => (float[N] y) { y = Neg(x) }'
)
MIB = 1 << 20


@pytest.fixture
def layer(model):
    return model(TWIN.format(0.5, LAYER))


def skip_unless_provider(target, provider):
    if target.provider != f"{provider}ExecutionProvider":
        pytest.skip("it is about an option of another provider")


def take_turns(target, one, other):
    """Runs two models alternately in one process, and the second again once the first is closed."""
    with target.process() as process:
        first, second = process.open(one), process.open(other)
        outputs = [first.run()["y"], second.run()["y"]]
        first.run(step=1)
        first.close()
        second.run(step=1)
    # This checks the case itself. If a provider ignores an attribute even alone, parity fails it.
    if target.provider == "CPUExecutionProvider":
        assert not np.array_equal(*outputs), "the twins should differ"


@needs_numbers
@pytest.mark.parametrize("varied", VARIED)
def test_twins_keep_their_own_attributes(target, model, varied):
    body, *values = VARIED[varied]
    take_turns(target, *(model(TWIN.format(0.5, body.replace("@", str(v)))) for v in values))


@needs_numbers
def test_twins_keep_their_own_weights(target, model, layer):
    take_turns(target, layer, model(TWIN.format(0.25, LAYER)))


@needs_numbers
def test_outputs_outlast_later_runs_and_their_session(target, layer):
    with target.process() as process:
        for _ in range(2):
            session = process.open(layer)
            session.run(step=0)
            session.run(step=1)
            session.close()


def test_a_provider_that_takes_no_node_changes_nothing(target, layer):
    target.check_idle(layer)


def test_sessions_keep_their_own_options(target, layer):
    target.check_options(layer)


def test_an_invalid_option_is_refused_in_any_session(target, layer):
    skip_unless_provider(target, "WebGpu")
    target.check_options(layer, {"maxStorageBufferBindingSize": "1024"})


def resident_bytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) << 10


def mib_kept_by_last_session(path, *modes):
    """Opens a session for each buffer cache mode, and measures the MiB that the last one keeps.

    The last session runs once on 8 MiB. Only a software adapter keeps its buffers in host memory.
    """
    sessions = [epcheck.open_session(path, None, {"storageBufferCacheMode": m}) for m in modes]
    x = np.ones(2 * MIB, np.float32)
    sessions[-1].run(None, {"x": x[:4]})
    before = resident_bytes()
    for size in (x.size, 4, 4, 4):
        sessions[-1].run(None, {"x": x[:size]})
    return (resident_bytes() - before) // MIB


def mib_kept_in_each_group(path, *mode_groups):
    """Measures each group of cache modes in turn, in one process."""
    return [mib_kept_by_last_session(path, *modes) for modes in mode_groups]


def test_the_buffer_cache_option_is_each_sessions_own(target, model):
    skip_unless_provider(target, "WebGpu")
    if not Path("/proc/self/status").exists():
        pytest.skip("it needs Linux to read the memory")
    alone, cached, second = target.throwaway.call(
        mib_kept_in_each_group, model(NEGATE).path, ["disabled"], ["bucket"], ["bucket", "disabled"]
    )
    if cached < alone + 8:
        pytest.skip("this device's cached buffers don't show in the host's memory")
    if second >= alone + 8:
        pytest.fail(
            f"options leak: with its cache disabled a session keeps {alone} MiB alone, "
            f"and {second} MiB after a session with a cache"
        )


def rows_returned(path, fixed, batches):
    """Fixes the batch size through `reshape_input`, and returns the output's rows by batch size."""
    try:
        session = epcheck.open_session(path, None, {"reshape_input": f"x[{fixed},32]"})
    except RuntimeError as error:
        raise SkipTest(f"it doesn't open with reshape_input, new in 1.23: {error}") from error
    # A provider that reads the rows it was compiled for stays within this array.
    x, rows = np.ones((max(fixed, *batches), 32), np.float32), {}
    for batch in batches:
        try:
            rows[batch] = len(session.run(None, {"x": x[:batch]})[0])
        except Exception:
            rows[batch] = "refused"
    return rows


def test_a_shape_fixed_by_an_option_refuses_other_shapes(target, model):
    skip_unless_provider(target, "OpenVINO")
    rows = target.throwaway.call(rows_returned, model("mlp").path, 4, [4, 8, 2])
    assert rows[4] == 4
    for batch, got in rows.items():
        if got not in (batch, "refused"):
            pytest.fail(f"with reshape_input at 4 rows, a batch of {batch} returns {got} rows")
