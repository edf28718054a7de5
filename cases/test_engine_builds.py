"""Core suite: when a provider that compiles engines may build one, and when it must not.

`target.sweep` runs one session on each batch size `N` in turn. Its `builds` counts the engine
builds at load, and then in each run. A profile is the range of shapes that an engine is built for.
"""

import pytest

from epcheck import CheckFailed

pytestmark = pytest.mark.ep(check="rebuilds", needs="build_evidence")


def test_repeated_shape_builds_nothing(target, model):
    sweep = target.sweep(model("mlp"), N=[4, 4, 4])
    assert sweep.builds[2:] == [0, 0]


@pytest.mark.ep(needs="explicit_profiles")
def test_one_build_serves_the_whole_profile(target, model):
    sweep = target.sweep(model("convnet"), N=[4, 8, 2, 16, 1])
    assert sweep.rebuilds == 0


@pytest.mark.ep(needs="explicit_profiles")
def test_shape_outside_the_profile_is_refused(target, model):
    """The shape must not be served by another provider, nor by an engine that is silently built."""
    profile = "x:1x32", "x:4x32", "x:8x32"
    with pytest.raises(CheckFailed, match=r"in run 1: .* outside the profile"):
        target.sweep(model("mlp"), profile=profile, N=[8, 9])
