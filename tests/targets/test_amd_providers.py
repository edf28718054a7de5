"""The options, variables and known defects of AMD's providers."""

from dataclasses import replace

import pytest

from epcheck.baselines import file as baseline
from epcheck.baselines.judge import apply
from epcheck.checks import verdicts
from epcheck.providers.migraphx import MIGraphX
from epcheck.providers.rocm import Rocm
from epcheck.records.observations import SessionRecord, WorkerFailure
from epcheck.records.results import Result
from epcheck.records.targets import TargetSpec
from epcheck.shipped import BASELINES
from support import needs_dry

SPEC = TargetSpec("amd")
FP16, BF16, INT8, FP8 = (f"migraphx_{name}_enable" for name in ("fp16", "bf16", "int8", "fp8"))
TABLE = "migraphx_int8_calibration_table_name"


@pytest.mark.parametrize(
    ("declared", "switches", "precision", "ignored"),
    [
        (None, [BF16], "bf16", set()),
        (None, [FP16, BF16], "fp32", {FP16, BF16}),
        ("fp16", [BF16], "fp32", {FP16, BF16}),
        (None, [INT8, FP16], "fp16", {INT8}),
        (None, [FP8, TABLE], "fp32", set()),
        (None, [INT8, FP8, TABLE], "fp32", {INT8, FP8}),
    ],
)
def test_switches_that_migraphx_ignores(declared, switches, precision, ignored):
    spec = replace(SPEC, precision=declared, options=dict.fromkeys(switches, "1"))
    provider = MIGraphX()
    assert provider.precision(spec) == precision
    assert set(provider.ignored_options(provider.options(spec, None), "")) == ignored


@pytest.mark.parametrize(
    ("provider", "own"),
    [
        (MIGraphX(), {"ORT_MIGRAPHX_FP16_ENABLE", "MIGRAPHX_USE_FAST_SOFTMAX"}),
        (Rocm(), {"ORT_ROCM_TUNABLE_OP_ENABLE"}),
    ],
)
def test_only_variables_that_change_numbers_are_removed(provider, own, monkeypatch):
    removed = own | {"MIOPEN_DEBUG_CONV_WINOGRAD", "ROCBLAS_DEFAULT_ATOMICS_MODE"}
    kept = {"HSA_OVERRIDE_GFX_VERSION", "MIOPEN_USER_DB_PATH", "ROCBLAS_TENSILE_LIBPATH"}
    for name in removed | kept | {"MIOPEN_TF32_OVERRIDE"}:
        monkeypatch.setenv(name, "1")
    changes = provider.environment(SPEC)
    assert [changes[name] for name in removed] == [None] * len(removed)
    assert kept.isdisjoint(changes)
    assert changes["MIOPEN_TF32_OVERRIDE"] == "0"
    assert provider.environment(replace(SPEC, precision="tf32"))["MIOPEN_TF32_OVERRIDE"] == "1"


@pytest.mark.parametrize(
    ("provider", "phase", "signal", "status"),
    [
        (MIGraphX.name, "load", "SIGSEGV", "fail"),
        (MIGraphX.name, "load", "SIGKILL", "not_run"),
        (MIGraphX.name, "run", "SIGSEGV", "not_run"),
        ("CUDAExecutionProvider", "load", "SIGSEGV", "not_run"),
    ],
)
def test_a_dry_crash_fails_only_if_the_driver_has_no_part_in_it(provider, phase, signal, status):
    crash = WorkerFailure("crash", phase, "the worker died", signal)
    assert verdicts.of_failure(SessionRecord(provider, True), crash).status == status


@needs_dry
def test_control_flow_fails_dry_and_is_known_for_the_real_target(epcheck, needs):
    needs("migraphx")
    selection = "control_if or loop_all_gpu"
    run = epcheck.run("--target", "migraphx-dry", "--check", "rebuilds", "-k", selection)
    assert run.status == 0, run.output
    failures = {result["case"]: result for result in run.results(status="fail", known=True)}
    assert set(failures) == {"control_if", "loop_all_gpu"}
    assert "Unknown operator: MGXKernel_" in failures["control_if"]["metrics"]["logged"][0]

    entries = baseline.read(BASELINES / "migraphx.toml").known
    for case, failure in failures.items():
        for check in "parity", "outputs", "latency":
            real = Result(case, "migraphx", check, "fail", kind=failure["kind"])
            judged = apply(entries, real, {"onnxruntime": "1.27.1"})
            assert judged.known
            assert judged.baseline.endswith("(seen dry)")
