"""The kinds of model that the real TensorRT provider can run on the dry driver."""

import numpy as np
import onnx

XY = "g (float[N,4] x) => (float[N,4] y)"
MATMUL = "g (float[N,64] x) => (float[N,64] y) { y = MatMul(x, w) }"


def test_types_scalars_and_empty_tensors(dry):
    model = """g (float s, bool[N] b, int64[N] i, float16[N] h)
        => (float t, int64[N] j, float16[N] k, bool[N] c) {
        t = Neg(s) n = Neg(i) j = Where(b, i, n) k = Add(h, h) c = Not(b) }"""
    runs = [
        {
            "s": np.array(2, np.float32),
            "b": np.arange(size) % 2 == 0,
            "i": np.arange(size) + 2**40,
            "h": np.arange(size, dtype=np.float16),
        }
        for size in (3, 0)
    ]
    (outcome,) = dry.run("tensorrt", dry.session(model, *runs))
    assert outcome.builds == [0, 1, 1]
    assert outcome.right == [True, True]


def test_data_dependent_shapes(dry, floats):
    nonzero = "g (float[N,4] x) => (int64[2,K] y) { a = Relu(x) y = NonZero(a) }"
    suppression = """g (float[1,B,4] boxes, float[1,1,B] scores) => (int64[K,3] y)
        <int64[1] most = {10}, float[1] overlap = {0.5}, float[1] least = {0.0}> {
        y = NonMaxSuppression(boxes, scores, most, overlap, least) }"""
    inputs = [floats(4, 4), -np.ones((4, 4), np.float32), floats(9, 4)]
    detections = [{"boxes": floats(1, n, 4), "scores": floats(1, 1, n)} for n in (6, 6, 20)]
    outcomes = dry.run(
        "tensorrt",
        dry.session(nonzero, *({"x": x} for x in inputs)),
        dry.session(suppression, *detections),
    )
    for outcome in outcomes:
        assert outcome.builds == [0, 1, 0, 1]
        assert outcome.right == [True] * 3
        assert [run.evaluations for run in outcome.runs] == [1, 1, 1]


def test_convolution_and_control_flow(dry, floats):
    convolution = dry.parse(
        "g (float[N,3,6,6] x) => (float[N,2,4,4] y) { y = Conv(x, w) }", w=floats(2, 3, 3, 3)
    )
    branch = """g (float[N,4] x, bool c) => (float[N,4] y) { a = Relu(x) y = If(c) <
        then_branch = t () => (float[N,4] p) { p = Neg(a) },
        else_branch = e () => (float[N,4] q) { q = Exp(a) }> }"""
    loop = """g (float[N,4] x) => (float[N,4] y) <int64 n = {3}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[N,4] v) => (bool d, float[N,4] w) {
            d = Identity(c) w = Add(v, x) }> }"""
    outcomes = dry.run(
        "tensorrt",
        dry.session(convolution, {"x": floats(2, 3, 6, 6)}),
        dry.session(branch, *({"x": floats(2, 4), "c": np.array(c)} for c in (True, False))),
        dry.session(loop, {"x": floats(2, 4)}),
    )
    assert [outcome.right for outcome in outcomes] == [[True], [True, True], [True]]
    assert [sum(outcome.builds) for outcome in outcomes] == [1, 1, 1]


def test_declined_operators_split_the_graph(dry, floats):
    cpu_island = f"{XY} {{ a = Relu(x) b = Hardmax(a) y = Neg(b) }}"
    # The provider takes two unnamed nodes for one, sees a cycle, and drops the engine between them.
    all_three = f"""{XY} {{
        a = Relu(x) [cuda] b = Tanh(a) c = Neg(b) [cpu] d = Hardmax(c) y = Abs(d) }}"""
    sessions = [dry.session(model, {"x": floats(2, 4)}) for model in (cpu_island, all_three)]
    two, three = dry.run("tensorrt", *sessions, EPCHECK_DRY_DECLINE="Hardmax, Tanh")
    assert (two.builds, two.right, two.runs[0].kernel_launches) == ([0, 2], [True], 0)
    assert (three.builds, three.runs[0].shapes) == ([0, 3], [[2, 4]])
    assert three.runs[0].kernel_launches == 1


def test_weights_in_a_file_or_in_memory(dry, floats, tmp_path):
    weights, path = floats(64, 64), tmp_path / "folder" / "model.onnx"
    path.parent.mkdir()
    onnx.save(dry.parse(MATMUL, w=weights), path, save_as_external_data=True, location="w.bin")
    feeds = {"x": floats(2, 64)}
    sessions = dry.session(path, feeds), dry.session(path, feeds, weights={"w": floats(64, 64)})
    outcomes = dry.run("tensorrt", *sessions)
    assert [(outcome.builds, outcome.right) for outcome in outcomes] == [([0, 1], [True])] * 2


def test_double_goes_through_the_providers_cast_kernels(dry):
    model = "g (double[N] x) => (double[N] y) { y = Neg(x) }"
    (outcome,) = dry.run("tensorrt", dry.session(model, {"x": np.ones(5)}))
    assert outcome.runs[0].shapes == [[5]]
    assert outcome.runs[0].kernel_launches == 2


def test_an_evaluator_error_is_a_limit_and_the_session_lives_on(dry, floats):
    model = "g (float[4] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }"
    runs = [{"x": floats(4), "i": np.array([index])} for index in (9, 3)]
    (outcome,) = dry.run("tensorrt", dry.session(model, *runs))
    assert "enqueue failed" in outcome.runs[0].error
    (limit,) = outcome.limits
    assert "evaluator failed" in limit
    assert outcome.right == [False, True]


def test_an_unknown_rank_and_an_unusual_type_are_limits(dry, floats):
    rankless = "g (float[] x) => (float[] y) { y = Neg(x) }"
    bfloat16 = "g (float[N,4] x) => (bfloat16[N,4] y) { y = Cast<to = 16>(x) }"
    sessions = [dry.session(model, {"x": floats(2, 4)}) for model in (rankless, bfloat16)]
    first, second = dry.run("tensorrt", *sessions)
    assert first.creation.error
    assert first.limits == ["The dry driver needs the rank of engine input 'x'."]
    assert second.runs[0].error
    assert "type bfloat16" in second.limits[0]


def test_destroyed_sessions_leave_nothing_behind(dry):
    model = dry.session(f"{XY} {{ y = Neg(x) }}")["model"]
    child = dry.script(f"""
        import collections, gc
        from dry_child import *
        dry.install("tensorrt", compile_model)

        def census():
            session = open_session("tensorrt", {model!r})
            for size in (1, 2):
                session.run(None, {{"x": np.ones((size, 4), np.float32)}})
            del session
            kinds = [type(thing) for thing in gc.get_objects()]
            ours = [kind.__name__ for kind in kinds if str(kind.__module__).startswith("epcheck.")]
            return collections.Counter(ours)

        first = census()
        assert "Program" not in first and "DeviceAllocation" not in first, first
        assert census() == census() == first
    """)
    assert child.returncode == 0, child.stderr
