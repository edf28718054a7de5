"""The real MIGraphX provider on the dry driver."""

import numpy as np
import onnx

SIMPLE = "g (float[N,4] x) => (float[N,4] y) { a = Relu(x) y = Neg(a) }"
STATIC = SIMPLE.replace("N,4", "2,4")


def test_every_change_of_shape_compiles(dry_amd, floats):
    runs = [{"x": floats(size, 4)} for size in (4, 4, 8, 2, 8, 16, 1, 16)]
    sessions = dry_amd.session(SIMPLE, *runs), dry_amd.session(STATIC, {"x": floats(2, 4)})
    dynamic, static = dry_amd.run("migraphx", *sessions)
    assert dynamic.builds == [0, 1, 0, 1, 1, 1, 1, 1, 1]
    assert dynamic.log.count("Model Compile: Complete") == 7
    assert sum(run.compiles for run in dynamic.runs) == 1
    assert static.builds == [1, 0]
    assert all(dynamic.right + static.right)


def test_types_scalars_and_empty_tensors(dry_amd):
    model = """g (float s, bool[N] b, int64[N] i, float16[N] h)
        => (float t, int64[N] j, float16[N] k) {
        t = Neg(s) n = Neg(i) j = Where(b, i, n) k = Add(h, h) }"""
    runs = [
        {
            "s": np.array(2, np.float32),
            "b": np.arange(size) % 2 == 0,
            "i": np.arange(size) + 2**40,
            "h": np.arange(size, dtype=np.float16),
        }
        for size in (3, 3, 0)
    ]
    (outcome,) = dry_amd.run("migraphx", dry_amd.session(model, *runs))
    assert outcome.builds == [0, 1, 0, 1]
    assert outcome.right == [True] * 3


def test_weights_in_a_file_or_in_memory(dry_amd, floats, tmp_path):
    text = "g (float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }"
    path, feeds = tmp_path / "folder" / "model.onnx", {"x": floats(2, 64)}
    path.parent.mkdir()
    model = dry_amd.parse(text, w=floats(64, 64))
    onnx.save(model, path, save_as_external_data=True, location="w.bin")
    outcomes = dry_amd.run(
        "migraphx",
        dry_amd.session(path, feeds),
        dry_amd.session(path, feeds, weights={"w": floats(64, 64)}),
    )
    assert [(outcome.builds, outcome.right) for outcome in outcomes] == [([0, 1], [True])] * 2


def test_a_saved_program_serves_another_process_until_it_is_damaged(dry_amd, floats, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    session = dry_amd.session(STATIC, {"x": floats(2, 4)}, migraphx_model_cache_dir=str(cache))
    (cold,) = dry_amd.run("migraphx", session)
    (warm,) = dry_amd.run("migraphx", session)
    assert (cold.builds, warm.builds) == ([1, 0], [0, 0])
    assert (warm.creation.engine_loads, warm.right) == (1, [True])

    (program,) = cache.glob("*.mxr")
    program.write_bytes(b"damaged")
    (damaged,) = dry_amd.run("migraphx", session)
    assert (damaged.builds, damaged.right, damaged.limits) == ([1, 0], [True], [])


def test_failures_leave_the_process_alive(dry_amd, floats):
    gather = "g (float[4] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }"
    planted, evaluator = dry_amd.run(
        "migraphx",
        dry_amd.session(STATIC),
        dry_amd.session(gather, *({"x": floats(4), "i": np.array([i])} for i in (9, 3))),
        EPCHECK_DRY_FAIL_BUILDS="0",
    )
    assert planted.creation.error
    assert (planted.builds, planted.limits) == ([0], [])
    assert evaluator.runs[0].error
    assert "evaluator failed" in evaluator.limits[0]
    assert evaluator.right == [False, True]


def test_a_handle_used_after_its_destruction_is_refused(dry_amd):
    child = dry_amd.script("""
        from ctypes import CDLL, byref, c_void_p
        from epcheck import dry
        from epcheck.dry.call_counts import DriverReport
        driver = dry.install("migraphx", None)
        api, program = CDLL("libmigraphx_c.so.3"), c_void_p()
        assert api.migraphx_program_create(byref(program)) == 0
        assert api.migraphx_program_destroy(program) == 0
        assert api.migraphx_program_compile(program) != 0
        assert driver.take_report() == DriverReport()
    """)
    assert child.returncode == 0, child.stderr
    assert "had destroyed" in child.stderr


def test_a_fused_node_in_a_body_is_refused_as_migraphx_refuses_it(dry_amd, floats):
    model = """g (float[N,4] x, bool c) => (float[N,4] y) { a = Relu(x) y = If(c) <
        then_branch = t () => (float[N,4] p) { p = Neg(a) },
        else_branch = e () => (float[N,4] q) { q = Abs(a) }> }"""
    session = dry_amd.session(model, {"x": floats(2, 4), "c": np.array(True)})
    (outcome,) = dry_amd.run("migraphx", session)
    assert outcome.runs[0].error
    assert "Unknown operator: MGXKernel_subgraph_" in outcome.log
    assert (outcome.builds, outcome.limits) == ([0, 0], [])
