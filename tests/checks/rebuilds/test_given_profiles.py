"""`rebuilds` with a profile that the user gives, on TensorRT's provider and the dry driver."""

from dataclasses import replace

import pytest

from epcheck import CheckFailed, InputError
from epcheck.checks.rebuilds import judge as rebuilds
from epcheck.inputs import profile_fit
from epcheck.model.profile_syntax import FLAGS, of_options, parse
from epcheck.providers.tensorrt import PROFILE_OPTIONS
from support import NEGATE, needs_dry

pytestmark = needs_dry

IMPLICIT, EXPLICIT = "tensorrt-dry", "tensorrt-profiles-dry"
SPLIT = "split (float[N,3,3] x) => (float[N] y) { a = Relu(x) d = Det(a) y = Neg(d) }"


def test_two_profiles_from_the_command_line(epcheck):
    model = epcheck.model("split", SPLIT)
    flags = {"min": (3, 9), "opt": (4, 9), "max": (8, 16)}
    words = [f"--{which}-shapes=x:{n}x3x3" for which, sizes in flags.items() for n in sizes]
    words += [model, "--check=rebuilds", f"--target={EXPLICIT}"]

    run = epcheck.run(*words, f"--target={IMPLICIT}")
    metrics = run.one(target=EXPLICIT)["metrics"]
    assert (run.status, metrics["dims"]) == (0, {"N": [4, 4, 8, 3]})
    assert metrics["builds"] == [2, 0, 0, 0, 0]
    assert metrics["profile"]["trt_profile_max_shapes"] == "x:8x3x3,x:16x3x3,d:8,d:16"
    assert "only ever selects the first" in run.output
    assert "split without and with your profile" in run.output


def test_shape_that_only_a_later_profile_holds_fails(run_context):
    profile = "x:1x4,x:9x4", "x:4x4,x:9x4", "x:8x4,x:16x4"
    with pytest.raises(
        CheckFailed, match="'x' is 12x4, outside the profile's 1x4 to 8x4"
    ) as failed:
        run_context.target(EXPLICIT).sweep(run_context.model(NEGATE), profile=profile, N=[4, 12])
    assert (failed.value.kind, failed.value.verdict.blame) == ("error", "model")
    assert "a later profile holds it" in str(failed.value)


def test_logged_shape_outside_the_profile_is_named_by_its_line(run_context, tmp_path):
    run_context = run_context.with_log(tmp_path, "N\n" + "1\n2\n" * 99 + "3")
    model = replace(run_context.model(NEGATE), profiles=parse(("x:1x4", "x:2x4", "x:2x4"), FLAGS))
    assert (
        "(line 200 of the log): 'x' is 3x4"
        in run_context.check(EXPLICIT, "check_rebuilds", model).message
    )


def test_empty_options_are_no_profile():
    assert of_options(dict.fromkeys(PROFILE_OPTIONS, ""), "") is None


def test_profile_of_a_shape_tensor_chooses_its_values(run_context):
    run_context = run_context.asking(profiles=parse(("s:2x3", "s:4x6", "s:9x9"), FLAGS))
    model = run_context.model("g (float[1,1] x, int64[2] s) => (float[A,B] y) { y = Expand(x, s) }")
    assert run_context.check(EXPLICIT, "check_rebuilds", model).metrics["builds"] == [1, 0, 0, 0, 0]
    causes = run_context.check(IMPLICIT, "check_rebuilds", model).metrics["causes"]
    assert causes[0]["why"].startswith("value 0 of s=9, having seen only 4")


def test_targets_own_options_are_passed_as_they_are(run_context_with):
    lines = [f'{option} = "x:2x3x3,a:2x3x3"' for option in PROFILE_OPTIONS]
    run_context = run_context_with("\n".join(["[targets.tensorrt.options]", *lines]))
    verdict = run_context.check(IMPLICIT, "check_rebuilds", run_context.model(SPLIT))
    assert (verdict.status, verdict.blame) == ("fail", "model")
    assert "an engine takes 'd'" in verdict.message

    verdict = run_context.check(
        IMPLICIT,
        "check_rebuilds",
        run_context.model(SPLIT.replace("Det(a)", "ReduceMax<axes=[1,2], keepdims=0>(a)")),
    )
    assert (verdict.status, verdict.metrics["builds"]) == ("pass", [1, 0, 0, 0, 0])
    assert "no engine takes 'a'" in verdict.metrics["cautions"][0]


def test_targets_options_may_name_the_inputs_of_several_models(run_context):
    given = parse(["x:2x4,other:1"] * 3, PROFILE_OPTIONS, verbatim=True)
    profile_fit.check(given, run_context.model(NEGATE), shared=True)
    with pytest.raises(InputError, match="'other'"):
        profile_fit.check(given, run_context.model(NEGATE))
    with pytest.raises(InputError, match="'v' is dynamic too"):
        profile_fit.check(given, run_context.model(NEGATE.replace("x)", "v)")), shared=True)


def test_maximum_that_is_too_large_to_run_leaves_the_other_points(run_context):
    given = parse(("x:64x4", "x:99x4", "x:2000000000x4"), FLAGS)
    steps = run_context.steps(run_context.model(NEGATE), {}, False, given)
    assert [step.dims["N"] for step in steps] == [99, 99, 64]


def test_profile_that_did_not_take_effect_fails(run_context):
    model = run_context.model(NEGATE)
    steps = run_context.steps(model, {"N": [2, 8]}, False)
    given = parse(("x:1x4", "x:8x4", "x:8x4"), FLAGS)
    for minimum, why in ("x=1x4", "take effect; the provider ignored"), ("x:2x4", "was built for"):
        options = dict(zip(PROFILE_OPTIONS, (minimum, "x:8x4", "x:8x4"), strict=True))
        record = run_context.executors[IMPLICIT].observe_with_profile(model, steps, options)
        verdict = rebuilds.judge(
            rebuilds.RebuildsObservation(model, steps, record, explicit=True, given_profiles=given)
        )
        assert (verdict.status, verdict.kind) == ("fail", "invariant")
        assert why in verdict.message

    stored = {"engine": {"x": {0: ((1, 4, 4),)}}}
    narrow = parse(("x:1x4", "x:4x4", "x:4x4"), FLAGS)
    served = replace(record, stored_profiles=stored)
    assert "yet it ran" in rebuilds.why_profiles_had_no_effect(narrow, model, steps, served)
