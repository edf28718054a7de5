"""A vendor's own test file, under plain pytest."""

import pytest

from support import MLP, NEGATE, needs_dry

VENDOR = """
    import os
    import numpy as np
    import pytest
    import epcheck

    SCALE = 3

    def scaled(values):
        return values * SCALE

    def in_worker(path, x):
        session = epcheck.open_session(path)
        return scaled(session.run(None, {"x": x})[0]), session.get_providers()[0]

    def test_call(target, model):
        y, provider = target.call(in_worker, model("all_gpu").path, np.ones((1, 4), "f"))
        assert (y.shape, provider) == ((1, 4), target.provider)

    def test_call_on_cpu_only_graph(target, model):
        target.call(in_worker, model("cpu_only").path, np.ones((1, 4), "f"))

    @pytest.mark.parametrize("batch", [1, 3])
    def test_numbers(target, model, batch):
        assert len(target.run(model("all_gpu"), N=batch)["y"]) == batch

    @pytest.mark.ep(check="parity")
    def test_claims_parity(target):
        pass

    @pytest.mark.ep(check="memcpy", needs="device_memory")
    def test_copies(target, model):
        assert target.copies(model("cpu_island")).total == 2

    def test_failure_after_a_fallback(target, model):
        target.check_memcpy(model("cpu_only"))
        assert target.dry is None, "planted"

    def abort():
        os.abort()

    def test_crash_can_be_expected(target):
        with pytest.raises(epcheck.CheckFailed, match="SIGABRT"):
            target.call(abort)

    @pytest.mark.xfail(reason="ticket 7")
    def test_xfail(target):
        target.call(abort)

    @pytest.mark.skip(reason="not today")
    def test_skipped(target):
        pass

    @pytest.fixture
    def broken_teardown():
        yield
        raise RuntimeError("teardown broke")

    def test_teardown(target, broken_teardown):
        pass

    def test_unrelated():
        pass
"""
EXPECTED = {
    "call": ("pass", "pass"),
    "call_on_cpu_only_graph": ("pass", "fallback"),
    "numbers[1]": ("pass", "not_run"),
    "numbers[3]": ("pass", "not_run"),
    "claims_parity": ("inconclusive", "not_run"),
    "copies": ("not_run", "pass"),
    "failure_after_a_fallback": ("fail", "fail"),
    "crash_can_be_expected": ("pass", "pass"),
    "xfail": ("fail", "fail"),
    "skipped": ("not_run", "not_run"),
    "teardown": ("fail", "fail"),
}


@needs_dry
@pytest.mark.parametrize("extra", [[], ["-n", "2"]])
def test_each_test_is_one_result_a_target(epcheck, extra):
    epcheck.write("test_acme.py", VENDOR)
    run = epcheck.pytest("--ep-target=cpu", "--ep-target=cuda-dry", *extra)
    assert run.status == 1
    found = {
        name: tuple(
            run.one(case=f"test_acme.py::test_{name}", target=target)["status"]
            for target in ("cpu", "cuda-dry")
        )
        for name in EXPECTED
    }
    assert found == EXPECTED
    assert len(run.results()) == 2 * len(EXPECTED)
    assert {r["case"] for r in run.results(known=True)} == {"test_acme.py::test_xfail"}
    assert {r["check"] for r in run.results()} == {"custom", "parity", "memcpy"}
    assert "2 failed, 9 passed, 10 skipped, 2 xfailed, 2 errors" in run.output
    assert "cuda-dry [dry]" in run.output


def test_no_option_is_needed_even_under_xdist(epcheck):
    epcheck.write("test_acme.py", "def test_it(target, model): target.check_parity(model('mlp'))")
    run = epcheck.pytest("-n", "2")
    assert run.status == 0, run.output
    assert run.one(target="cpu")["status"] == "pass"
    assert run.file["targets"]["cpu"]["available"]


def test_models_by_option(epcheck):
    epcheck.write("pytest.ini", "[pytest]\npython_files = *_test.py")
    epcheck.write("own_test.py", "def test_it(): assert False")
    run = epcheck.pytest(f"--ep-path={MLP}", "--ep-target=cpu", "--ep-check=parity")
    assert run.one()["case"].endswith("models/mlp")
    assert "1 failed, 1 passed" in run.output, "the project's own tests still run"
    assert epcheck.pytest("--ep-suite=core", "--ep-check=schemas", "-k=duplicate").one()


def test_case_id_does_not_move_with_the_options(epcheck):
    epcheck.write("proj/test_acme.py", "class TestA:\n    def test_it(self, target): pass")
    config = epcheck.write("elsewhere/targets.toml", "")
    epcheck.folder /= "proj"
    run = epcheck.pytest("test_acme.py", "--ep-target=cpu", "--ep-config", config)
    assert run.one()["case"] == "test_acme.py::TestA::test_it"


@needs_dry
def test_dim_and_budget_apply_to_the_tests_own_models(epcheck):
    path = epcheck.model("own", NEGATE.replace("N,", "batch,"))
    text = f"def test_it(target, model): target.check_rebuilds(model({path.name!r}))"
    epcheck.write("test_acme.py", text)
    run = epcheck.pytest("--ep-target=tensorrt-dry", "--ep-dim=batch=1,2", "--ep-max-rebuilds=1")
    assert run.status == 0, run.output
    assert run.one()["metrics"]["builds"] == [0, 1, 1]
    assert epcheck.pytest("-n1", "--ep-max-rebuilds=x").status == 2


def test_named_target_that_cannot_open_is_status_3(epcheck):
    epcheck.configure('[targets.acme]\nprovider = "AcmeExecutionProvider"')
    epcheck.write("test_acme.py", "def test_it(target): pass")
    run = epcheck.pytest("--ep-target=acme", "--ep-target=cpu")
    assert run.status == 3
    assert "knows no AcmeExecutionProvider" in run.output
    assert [r["status"] for r in run.results()] == ["not_run", "inconclusive"]


def test_misspelt_need_is_an_error(epcheck):
    text = "import pytest\n@pytest.mark.ep(needs='device_memroy')\ndef test_it(target): pass"
    epcheck.write("test_acme.py", text)
    run = epcheck.pytest()
    assert run.status == 2
    assert "did you mean 'device_memory'" in run.output


def test_fixture_can_wrap_the_target(epcheck):
    epcheck.write(
        "test_acme.py",
        """
        import pytest

        @pytest.fixture
        def target(target):
            return target.name.upper()

        def test_it(target):
            assert target == "CPU"
        """,
    )
    assert epcheck.pytest("--ep-target=cpu").one()["status"] == "inconclusive"  # and not `fail`
