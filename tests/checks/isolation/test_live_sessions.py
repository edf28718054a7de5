"""Each check of sessions that share a process fails on a planted fault."""

import runpy
from pathlib import Path

import pytest

from epcheck import Compiled, InputError, shipped
from epcheck.checks.isolation import leaks
from epcheck.records.messages import ResourceUsage
from support import HEADER

pytestmark = pytest.mark.slow


def twins(planted, name, alphas=(0.1, 0.6)):
    def case(process):
        models = [planted.model(name, f"y = LeakyRelu<alpha = {alpha}>(x)") for alpha in alphas]
        for session in [process.open(model) for model in models]:
            session.run(0)
            session.run(1)

    return planted.in_process("cpu", case)


def test_a_kernel_that_keeps_the_first_attribute(planted):
    assert twins(planted, "sound").status == "pass"
    verdict = twins(planted, "stale")
    assert (verdict.kind, verdict.blame) == ("mismatch", "provider")
    assert "right in a process of its own, but wrong as session 2" in verdict.message


@pytest.mark.parametrize("fault", ["wrong", "refuses"])
def test_what_fails_alone_too_is_neither_a_pass_nor_a_lack_of_isolation(planted, fault):
    verdict = planted.in_process("cpu", lambda process: process.open(planted.model(fault)).run())
    assert verdict.status == "inconclusive"
    assert "even in a process of its own" in verdict.message


def test_twins_that_are_wrong_alike_even_alone_are_no_lack_of_isolation(planted):
    take_turns = runpy.run_path(shipped.CASES / "test_isolation_sessions.py")["take_turns"]
    pair = [planted.model("deaf", f"y = LeakyRelu<alpha = {alpha}>(x)") for alpha in (0.1, 0.6)]
    assert (
        planted.verdict("webgpu", lambda target: take_turns(target, *pair)).status == "inconclusive"
    )


def test_an_output_that_a_later_run_overwrites(planted):
    verdict = twins(planted, "one_buffer")
    assert verdict.kind == "invariant"
    assert "output 'y' of step 0 of session 1 (one_buffer) changed" in verdict.message


def test_a_race_fails_with_its_seed_and_its_locked_twin_passes(planted):
    def race(locked):
        def case(process):
            session = process.open(planted.model("racy"))
            process.race(process.running(session, 0), process.running(session, 1), locked=locked)

        return planted.in_process("cpu", case)

    locked, free = race(True), race(False)
    assert locked.status == "pass"
    assert locked.message.startswith("not seen: 0 of 2 attempts failed (seed 0)")
    assert "swap" not in locked.message
    assert free.kind == "mismatch"
    assert [free.metrics[key] for key in ("failures", "attempts", "seed")] == [2, 2, 0]
    assert "got the answer of thread" in free.message


def test_a_swapped_answer_fails_where_the_spec_leaves_the_right_one_open(planted):
    body = "c = Constant<value = float {9}>() a = Mul(x, c) i = Cast<to = 7>(a)"
    text = f"{HEADER}racy (float[1] x) => (string[1] y) {{ {body} y = Cast<to = 8>(i) }}"

    def case(process):
        session = process.open(planted.run_context.model(text, Path()))
        process.race(process.running(session, 0), process.running(session, 1), attempts=1)

    assert "got the answer of thread" in planted.in_process("cpu", case).message


def test_a_race_that_could_show_no_swap_says_so(planted):
    def case(process):
        session = process.open(planted.model("racy"))
        process.race(process.running(session), process.running(session), locked=True, attempts=1)

    assert planted.in_process("cpu", case).message.endswith("a swap would not show")


def test_a_dry_target_never_races(planted):
    def case(process):
        session = process.open(planted.model("sound"))
        process.race(process.running(session), process.opening(session))

    assert planted.in_process("tensorrt-dry", case).status == "not_run"


def test_a_fallback_is_no_pass(planted):
    model = planted.model("sound", "y = Hardmax(x)")
    assert (
        planted.in_process("webgpu", lambda process: process.open(model).run()).status == "fallback"
    )


def test_an_option_that_shows_only_in_the_numbers_and_sticks(planted):
    verdict = planted.verdict(
        "cpu", lambda target: target.check_options(planted.model("sticky_option"))
    )
    assert verdict.kind == "invariant"
    assert "options leak" in verdict.message


def test_an_option_that_nothing_shows_proves_nothing(planted):
    model = planted.model("sound")
    verdict = planted.verdict("cpu", lambda target: target.check_options(model, {"idle": "1"}))
    assert verdict.status == "inconclusive"


@pytest.mark.parametrize(
    ("resource", "kind", "rate"),
    [
        ("heap_bytes", "budget", 3000),
        ("descriptors", "invariant", 1),
        ("threads", "invariant", 1),
    ],
)
def test_a_leak_is_found_and_measured(planted, resource, kind, rate):
    model = planted.model(f"leaks_{resource}")
    verdict = planted.in_process("cpu", lambda process: process.cycle(model))
    assert verdict.kind == kind
    assert verdict.metrics["growth_per_cycle"][resource] == pytest.approx(rate, rel=0.2)


def test_a_leak_from_a_device_pool_that_grows_by_doubling(planted):
    model = planted.model("leaks_device_bytes")
    verdict = planted.in_process("cuda-dry", lambda process: process.cycle(model))
    assert verdict.kind == "invariant"
    assert verdict.metrics["growth_per_cycle"]["device_bytes"] > 1 << 18


def test_a_cache_that_fills_up_is_no_leak(planted):
    verdict = planted.in_process("cpu", lambda process: process.cycle(planted.model("warms_up")))
    assert verdict.status == "pass"


@pytest.mark.parametrize(("size", "power"), [(90_000, 0.5), (1800, 1)], ids=["uneven", "slight"])
def test_doubtful_growth_is_given_time_to_stop(size, power):
    readings = [ResourceUsage(int(size * block**power), None, 1, 1) for block in range(6)]
    assert leaks.judge(readings, 512, dry=False).status == "fail"
    assert not leaks.has_settled(readings, 512, dry=False)


def test_a_library_that_is_broken_once_registered_again(planted):
    def case(process):
        process.open(planted.model("forgetful")).run()
        process.register_again()
        process.open(planted.model("forgetful")).run()

    verdict = planted.in_process("webgpu", case)
    assert verdict.kind == "error"
    assert verdict.message.startswith("after registering the library again")


def test_a_second_name_that_is_refused_has_tested_nothing(planted):
    def case(process):
        process.open(planted.model("one_name"))
        process.register_twice()
        process.open(planted.model("sound")).run()

    assert planted.in_process("webgpu", case).status == "unsupported"


def test_a_damaged_compiled_model_that_gives_other_answers(planted):
    source, other = planted.model("sound"), planted.model("sound", "y = Neg(x)")
    damaged = Compiled(source, planted.run_context.steps(source, {}, False), other.path)
    verdict = planted.in_process("cpu", lambda process: process.load_or_refuse(damaged))
    assert verdict.kind == "mismatch"
    assert "from its compiled model" in verdict.message


def test_a_closed_session_is_the_cases_own_mistake(planted):
    def case(process):
        session = process.open(planted.model("sound"))
        session.close()
        session.run()

    with pytest.raises(InputError, match="is closed"):
        planted.in_process("cpu", case)
