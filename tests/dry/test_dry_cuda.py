"""The real CUDA provider on the dry driver."""

import numpy as np

XY = "g (float[N,4] x) => (float[N,4] y)"


def test_copies_surround_each_cpu_island(dry, floats):
    bodies = {
        "a = Relu(x) y = Neg(a)": (0, 0),
        "a = Hardmax(x) y = Neg(a)": (0, 1),
        "a = Relu(x) b = Hardmax(a) y = Neg(b)": (1, 1),
        "a = Relu(x) b = Hardmax(a) c = Neg(b) d = Hardmax(c) y = Abs(d)": (2, 2),
    }
    sessions = [dry.session(f"{XY} {{ {body} }}", {"x": floats(2, 4)}) for body in bodies]
    outcomes = dry.run("cuda", *sessions)
    copies = [
        (o.log.count("Add MemcpyToHost"), o.log.count("Add MemcpyFromHost")) for o in outcomes
    ]
    assert copies == list(bodies.values())
    assert [outcome.runs[0].kernel_launches for outcome in outcomes] == [2, 1, 2, 3]


def test_values_survive_the_device_when_no_kernel_touches_them(dry, floats):
    model = "g (float[N,4] x, int64[2] s) => (float[A,B] y) { y = Reshape(x, s) }"
    (outcome,) = dry.run("cuda", dry.session(model, {"x": floats(2, 4), "s": np.array([4, 2])}))
    assert outcome.right == [True]
    assert outcome.runs[0].kernel_launches == 0


def test_library_calls_return_and_count_as_launches(dry, floats):
    shapes = {
        "Conv(x, w)": [2, 3, 4, 4],
        "ConvTranspose(x, w)": [2, 3, 8, 8],
        "AveragePool<kernel_shape = [2, 2]>(x)": [2, 3, 5, 5],
        "BatchNormalization(x, c, c, c, c)": [2, 3, 6, 6],
        "ReduceMax<axes = [1]>(x)": [2, 1, 6, 6],
        "MatMul(x, x)": [2, 3, 6, 6],
        'com.microsoft.FusedConv<activation = "Relu">(x, w, c)': [2, 3, 4, 4],
    }
    graph = "g (float[N,3,6,6] x) => (float[A,B,C,D] y) {{ y = {} }}"
    models = [dry.parse(graph.format(op), w=floats(3, 3, 3, 3), c=floats(3)) for op in shapes]
    outcomes = dry.run("cuda", *(dry.session(m, {"x": floats(2, 3, 6, 6)}) for m in models))
    runs = [outcome.runs[0] for outcome in outcomes]
    assert [(run.error, run.limits) for run in runs] == [(None, [])] * len(shapes)
    assert [run.shapes[0] for run in runs] == list(shapes.values())
    assert all(run.kernel_launches for run in runs)


def test_a_recurrent_layer_runs(dry, floats):
    text = "g (float[5,N,4] x) => (float[5,1,N,2] y) { y = LSTM<hidden_size = 2>(x, w, r) }"
    model = dry.parse(text, w=floats(1, 8, 4), r=floats(1, 8, 2))
    (outcome,) = dry.run("cuda", dry.session(model, {"x": floats(5, 3, 4)}))
    assert outcome.runs[0].shapes == [[5, 1, 3, 2]]
    assert outcome.runs[0].kernel_launches


def test_too_much_memory_is_a_limit_and_the_session_lives_on(dry):
    model = "g (float[1] x, int64[1] s) => (float[K] y) { y = Expand(x, s) }"
    runs = [{"x": np.ones(1, np.float32), "s": np.array([size])} for size in (1 << 34, 4)]
    (outcome,) = dry.run("cuda", dry.session(model, *runs))
    assert outcome.runs[0].error
    assert "can't allocate" in outcome.runs[0].limits[0]
    assert outcome.runs[1].shapes == [[4]]


def test_an_overrun_and_an_unmodelled_call_are_limits(dry):
    child = dry.script("""
        from ctypes import CDLL, byref, c_size_t, c_void_p
        from epcheck import dry
        from epcheck.dry.call_counts import DriverReport
        driver = dry.install("cuda", None)
        cuda, block = CDLL("libcudart.so.13"), c_void_p()
        assert cuda.cudaMalloc(byref(block), c_size_t(16)) == 0
        assert cuda.cudaMemset(block, 0, c_size_t(16)) == 0
        assert cuda.cudaMemset(block, 0, c_size_t(17)) != 0
        assert cuda.cuLinkComplete() != 0
        print(*driver.take_report().limits, sep="\\n")
        assert driver.take_report() == DriverReport()
    """)
    assert child.returncode == 0, child.stderr
    overrun, unmodelled = child.stdout.splitlines()
    assert "17 bytes" in overrun
    assert "does not model cuLinkComplete" in unmodelled
