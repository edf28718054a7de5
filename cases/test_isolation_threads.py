"""Core suite: threads that use a provider at the same time each get the right outputs.

`process.race` repeats two actions on two threads until their calls have overlapped. The `locked`
variant of a test makes the same calls one at a time, which shows that the test can pass.
"""

import pytest

pytestmark = pytest.mark.ep(check="isolation", needs="real_numbers")
with_and_without_a_lock = pytest.mark.parametrize("locked", [True, False], ids=["locked", "free"])

NETWORK = """
<ir_version: 9, opset_import: ["": 17], metadata_props: ["epcheck.weights w v": "normal 0 {scale}"]>
network (float[{batch},4,8,8] x, float[4,4,3,3] w, float[8,8] v) => (float[{batch},4,8,8] y) {{
  c = Conv<pads = [1,1,1,1]>(x, w)
  r = Relu(c)
  m = MatMul(r, v)
  y = Add(m, x)
}}
"""


@pytest.fixture
def network(model):
    """Makes a small convolutional model, with weights of that scale and with that batch size."""
    return lambda scale=0.25, batch=1: model(NETWORK.format(scale=scale, batch=batch))


@with_and_without_a_lock
def test_two_threads_on_one_session(target, network, locked):
    with target.process() as process:
        session = process.open(network())
        process.race(process.running(session, 0), process.running(session, 1), locked=locked)


def test_two_shapes_on_one_session(target, network):
    with target.process() as process:
        session = process.open(network(batch="N"), N=[3, 2])
        process.race(process.running(session, 0), process.running(session, 1))


@with_and_without_a_lock
def test_two_sessions_on_two_threads(target, network, locked):
    with target.process() as process:
        first, second = process.open(network()), process.open(network(scale=0.5))
        process.race(process.running(first, 0), process.running(second, 1), locked=locked)


@with_and_without_a_lock
def test_creating_sessions_during_a_run(target, network, locked):
    with target.process() as process:
        first, second = process.open(network()), process.open(network(scale=0.5))
        process.race(process.running(first, 0), process.opening(second, 1), locked=locked)


@with_and_without_a_lock
@pytest.mark.ep(needs="device_memory")
def test_copying_to_the_device_during_a_run(target, network, locked):
    with target.process() as process:
        session = process.open(network())
        process.race(process.running(session, 0), process.copying(session, 1), locked=locked)
