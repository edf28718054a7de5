"""Core suite: sessions, plugin libraries and compiled models leave nothing behind when they go.

The methods of `target.process()` fail the test themselves on a leak, a crash or a wrong output.
No test unregisters a library that is in use: ONNX Runtime allows that, and then crashes.
"""

import pytest

pytestmark = pytest.mark.ep(check="isolation")

# A mebibyte of weights, so that a device which counts its memory in large pages shows their leak.
LAYER = """
<ir_version: 9, opset_import: ["": 17], metadata_props: ["epcheck.weights w": "normal 0 {scale}"]>
layer (float[2,{width}] x, float[{width},{width}] w) => (float[2,{width}] y) {{
  a = MatMul(x, w)
  y = Relu(a)
}}
"""


@pytest.fixture
def layer(model):
    """Makes a MatMul and Relu model, with weights of that scale and width."""
    return lambda scale=0.25, width=16: model(LAYER.format(scale=scale, width=width))


def test_destroyed_sessions_leave_nothing(target, layer):
    with target.process() as process:
        process.cycle(layer(width=512))


@pytest.mark.ep(needs="plugin")
def test_library_is_registered_again_and_again(target, layer):
    with target.process() as process:
        for _ in range(3):
            process.open(layer()).run()
            process.register_again()
        process.open(layer()).run()


@pytest.mark.ep(needs="plugin")
def test_library_outlives_its_second_name(target, layer):
    """Two components of a program register one library, and one of them unregisters it."""
    with target.process() as process:
        process.register_twice()
        process.open(layer()).run()


@pytest.mark.parametrize("embed", [True, False], ids=["embedded", "external"])
def test_compiled_models_reload(target, layer, embed):
    """Two compiled models that differ only in their weights run side by side in another process.

    Then a model with a truncated external file must be refused, or still be right.
    """
    with target.process() as process:
        compiled = [process.compile(layer(scale), embed=embed) for scale in (0.25, 0.5)]
    # A dry driver remembers no engine that a new process would be rid of.
    with target.process(fresh=not target.dry) as process:
        for session in [process.load(compiled_model) for compiled_model in compiled]:
            session.run()
        if not embed:
            truncated = process.compile(layer(0.125), embed=False)
            truncated.damage("truncated")
            process.load_or_refuse(truncated)
