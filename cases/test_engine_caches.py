"""Core suite: a provider's engine cache on disk saves builds, and never serves a wrong engine.

Each `cache.start` runs the model in a new process on the same cache folder, with the batch sizes
`N`. It fails the test itself if it gets the wrong engine.
"""

import pytest

pytestmark = pytest.mark.ep(check="rebuilds", needs="engine_cache")

LAYER = """
<ir_version: 9, opset_import: ["": 17], metadata_props: ["epcheck.weights w": "normal 0 {scale}"]>
layer (float[N,16] x, float[16,16] w) => (float[N,16] y) {{
  a = MatMul(x, w)
  y = Tanh(a)
}}
"""
# TensorRT has no Det, so each side of it is an engine.
SPLIT = """
<ir_version: 9, opset_import: ["": 17]>
split (float[N,3,3] x) => (float[N] y) {
  a = Tanh(x)
  d = Det(a)
  y = Neg(d)
}
"""


@pytest.fixture
def layer(model):
    return model(LAYER.format(scale=0.25))


def test_warm_start_builds_nothing(target, layer):
    cache = target.cache()
    cache.start(layer, N=[4, 8])
    warm = cache.start(layer, N=[4, 8])
    assert warm.built == 0, "a second process built the same engines again"


def test_new_weights_get_a_new_engine(target, model, layer):
    cache = target.cache()
    cache.start(layer, N=4)
    cache.start(model(LAYER.format(scale=0.125)), N=4)


def test_new_shape_gets_its_own_engine(target, layer):
    cache = target.cache()
    cache.start(layer, N=4)
    cache.start(layer, N=8)


def test_damaged_engine_is_refused_or_rebuilt(target, layer):
    cache = target.cache()
    cache.start(layer, N=4)
    cache.damage("truncated")
    after = cache.start(layer, N=4)
    assert after.refused or after.built, "it neither read the engine nor built one"


def test_damaged_profile_is_refused_or_rebuilt(target, layer):
    cache = target.cache()
    cache.start(layer, N=4)
    cache.damage("truncated", files="*.profile")
    cache.start(layer, N=[4, 8])


@pytest.mark.ep(needs="explicit_profiles")
def test_deployed_without_its_profiles(target, layer):
    """The cached engine serves its stored range of shapes, even with no profile options.

    For the shape beyond that range, the result only reports what became of the cache.
    """
    cache = target.cache()
    cache.start(layer, N=[2, 8])
    deployed = cache.start(layer, N=[2, 8, 16], profiles=False)
    assert deployed.builds[:3] == [0, 0, 0], "it rebuilt within the stored range"


@pytest.mark.ep(needs="explicit_profiles")
def test_warm_start_of_a_split_graph_builds_nothing(target, model):
    profile = {f"trt_profile_{bound}_shapes": "x:4x3x3,d:4" for bound in ("min", "opt", "max")}
    cache = target.cache()
    cache.start(model(SPLIT), N=4, options=profile)
    warm = cache.start(model(SPLIT), N=4, options=profile)
    assert warm.built == 0, "a second process built the same engines again"
