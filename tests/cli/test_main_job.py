"""The checks end to end, on real providers."""

import os

import numpy as np
import pytest

from support import BATCHES, MLP, NEGATE, Epcheck, needs_dry

pytestmark = pytest.mark.slow

DRY = ["cuda-dry", "tensorrt-dry", "tensorrt-profiles-dry"]
SEQUENCE = "N=" + ",".join(map(str, BATCHES))
CUDA_COPIES = {
    (0, 0): "all_gpu matmul conv cpu_only shared_initializer shape_subgraph shape_subgraph_fused "
    "if_all_gpu loop_all_gpu if_implicit_cpu_only",
    (1, 1): "cpu_island",
    (2, 2): "cpu_twice",
    (0, 1): "cpu_first input_both_sides shape_to_gpu_math fanout_to_gpu",
    (1, 0): "cpu_last gpu_value_to_cpu_input fanout_to_cpu",
    (0, 2): "if_implicit_both_sides loop_implicit_both_sides",
}
ISLAND = MLP.parent / "copies" / "cpu_island.onnxtxt"


def copies(result):
    return result["metrics"]["to_host"], result["metrics"]["from_host"]


@needs_dry
def test_default_run_in_a_folder_with_its_own_pytest_set_up(tmp_path):
    epcheck = Epcheck(tmp_path)
    epcheck.env |= {"CUDA_VISIBLE_DEVICES": "", "PYTEST_ADDOPTS": "--no-such-flag"}
    epcheck.env.pop("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", None)  # slow, and `no-gpu` has it
    epcheck.write("conftest.py", "raise SystemExit(9)")
    epcheck.write("pytest.ini", "[pytest]\naddopts = --no-such-flag")
    epcheck.write("models/mlp.onnxtxt", "not a model")
    run = epcheck.run()

    assert run.status == 0, run.output
    assert run.file["complete"]
    assert {r["target"] for r in run.results()} >= {"cpu", *DRY, None}
    keys = [(r["case"], r["target"], r["check"]) for r in run.results()]
    assert len(keys) == len(set(keys))
    assert {r["status"] for r in run.results(target="cpu", check="parity")} == {"pass"}
    for counts, cases in CUDA_COPIES.items():
        for case in cases.split():
            assert copies(run.one(case=case, target="cuda-dry", check="memcpy")) == counts, case
    for target in DRY:
        assert all(r["dry"] for r in run.results(target=target))
        assert {r["status"] for r in run.results(target=target, check="parity")} == {"not_run"}
        assert not any(r["metrics"].get("build_seconds") for r in run.results(target=target))
        assert f"{target} [dry]" in run.output
    assert run.one(case="cpu_island", target="cuda-dry", check="parity")["ops"] == [
        "Relu",
        "Hardmax",
        "Neg",
    ]
    assert all(r["known"] and r["baseline"] for r in run.results(status="fail"))
    lines = [line for line in run.output.splitlines() if not line[1:2].isdigit()]
    lines.remove("Results: reports/results.json")
    assert epcheck("report").output.splitlines() == lines


@needs_dry
def test_builds_with_and_without_profiles(epcheck):
    run = epcheck.run(MLP, "--dim", SEQUENCE, "--target", DRY[1], "--target", DRY[2])
    assert run.status == 0
    builds = {r["target"]: r["metrics"]["builds"] for r in run.results(check="rebuilds")}
    assert builds == {DRY[1]: [0, 1, 0, 1, 1, 0, 1, 1, 0], DRY[2]: [1, 0, 0, 0, 0, 0, 0, 0, 0]}
    assert "[0,1,0,1,1,0,1,1,0]" in run.output


@needs_dry
@pytest.mark.parametrize(("slack", "status"), [(0, 0), (-1, 1)])
def test_budgets(epcheck, slack, status):
    run = epcheck.run(
        *(ISLAND, "--dim", SEQUENCE, "--target", DRY[0], "--target", DRY[1]),
        *("--max-memcpy", 2 + slack, "--max-rebuilds", 4 + slack),
    )
    assert run.status == status
    over = {(r["target"], r["check"]) for r in run.results(kind="budget")}
    assert over == ({(DRY[0], "memcpy"), (DRY[1], "rebuilds")} if status else set())


def test_budget_that_nothing_measured_is_not_green(epcheck):
    run = epcheck.run(MLP, "--target", "cpu", "--max-rebuilds", 0)
    assert run.status == 3
    assert "--max-rebuilds was not checked" in run.output


@needs_dry
def test_the_cpus_zero_copies_do_not_stand_in_for_a_dry_target_that_will_not_open(epcheck):
    epcheck.env |= {"EPCHECK_DRY_BUILD_SECONDS": "junk", "CUDA_VISIBLE_DEVICES": ""}
    run = epcheck.run(MLP, "--check", "memcpy", "--max-memcpy", 0)
    assert run.status == 3
    assert "--max-memcpy was not checked on cuda-dry" in run.output


@needs_dry
def test_parity_on_a_dry_target_alone_checks_nothing(epcheck):
    assert epcheck.run(MLP, "--target", "cuda-dry", "--check", "parity").status == 3


def test_wrong_stored_output_fails_and_the_printed_command_repeats_it(epcheck):
    x = np.float32([[1, -2, 3, 4]])
    right, wrong = np.float32([[-1, 0, -3, -4]]), np.float32([[-1, 0, -3.5, -4]])
    epcheck.test_folder("my case", NEGATE, ({"x": x}, {"y": right}), ({"x": x}, {"y": wrong}))
    run = epcheck.run("my case", "--target", "cpu")
    failed = run.one(status="fail")
    assert (run.status, failed["case"], failed["kind"]) == (1, "my case", "mismatch")
    assert "'y' in run 1" in failed["message"]
    assert "at [0, 2] got -3, wanted -3.5" in failed["message"]
    assert failed["repeat"] == "epcheck run 'my case' --check parity --target cpu"


def test_pass_that_proves_little_shows_among_many(epcheck):
    for name in "abc":
        epcheck.model(name, NEGATE)
    epcheck.model("dead", "g (float[N,4] x) => (float[N,4] y) { y = Sub(x, x) }")
    run = epcheck.run(".", "--target", "cpu", "--check", "parity")
    assert "proves little: parity of dead on cpu: 'y' is constant" in run.output


def test_opset_that_is_too_new_is_unsupported(epcheck):
    path = epcheck.model("future", '<ir_version: 9, opset_import: ["": 99]>' + NEGATE)
    assert epcheck.run(path, "--target", "cpu").one(check="parity")["status"] == "unsupported"


def test_webgpu_crash_is_one_result_and_the_run_goes_on(epcheck, needs):
    needs("webgpu")
    empty = {"a": np.zeros((2, 0), "f"), "b": np.zeros((0, 4), "f")}
    text = "g (float[2,K] a, float[K,4] b) => (float[2,4] y) { y = MatMul(a, b) }"
    epcheck.test_folder("a_crash", text, (empty, {"y": np.zeros((2, 4), "f")}))
    epcheck.model("b_hardmax", "g (float[N,4] x) => (float[N,4] y) { y = Hardmax(x) }")
    run = epcheck.run(".", ISLAND, "--target", "webgpu")

    crash = run.one(status="fail")
    assert (run.status, crash["case"], crash["kind"]) == (1, "a_crash", "crash")
    assert (crash["metrics"]["signal"], crash["metrics"]["phase"]) == ("SIGSEGV", "run")
    assert crash["metrics"]["log_tail"]
    assert {r["status"] for r in run.results(case="b_hardmax")} == {"fallback"}
    (island,) = {r["case"] for r in run.results() if r["case"].endswith("/cpu_island")}
    assert run.one(case=island, check="parity")["status"] == "pass"
    assert "1 of 3 nodes left to the CPU" in run.one(case=island, check="parity")["message"]
    assert copies(run.one(case=island, check="memcpy")) == (1, 1)
    shaders = run.one(case=island, check="rebuilds")
    assert (shaders["status"], shaders["metrics"]["builds"]) == ("pass", [0, 2, 0, 0, 0])

    alone = epcheck.run("a_crash", "--target", "webgpu", "-k", "rebuilds")
    assert alone.one()["kind"] == "crash"


def test_openvino_under_its_own_interpreter(epcheck, needs):
    needs("openvino")
    for name in "mlp.onnxtxt", "control_if.onnxtxt":
        epcheck.write(f"m/{name}", (MLP.parent / name).read_text())
    run = epcheck.run("m", "--target", "openvino", "--target", "cpu")
    metrics = run.one(case="m/mlp", target="openvino", check="rebuilds")["metrics"]
    assert metrics["builds"] == [1, 0, 0, 0, 0]
    assert metrics["build_seconds"][0] > 0
    versions = {name: t["versions"]["onnxruntime"] for name, t in run.file["targets"].items()}
    assert versions["openvino"] != versions["cpu"]
    # Given by path it is the user's model, which the shipped baseline doesn't speak for.
    failed = run.one(status="fail")
    assert (failed["case"], failed["target"], failed["known"]) == (
        "m/control_if",
        "openvino",
        False,
    )


@needs_dry
def test_migraphx_compiles_on_every_change_of_shape(epcheck, needs):
    needs("migraphx")
    run = epcheck.run(MLP, "--dim", SEQUENCE, "--target", "migraphx-dry")
    metrics = run.one(check="rebuilds")["metrics"]
    assert (metrics["builds"], metrics["rebuilds"]) == ([0, 1, 0, 1, 1, 1, 1, 1, 1], 6)


@needs_dry
def test_parallel_run_gives_the_serial_results(epcheck):
    def verdicts(*extra):
        run = epcheck.run(ISLAND, MLP, "--target", "cpu", "--target", DRY[1], *extra)
        assert run.status == 0, run.output
        return run.file["targets"], [
            (r["case"], r["target"], r["check"], r["status"], r["metrics"].get("builds"))
            for r in run.results()
        ]

    assert verdicts("-n", 2) == verdicts()


@needs_dry
def test_minilm_needs_no_flag_but_dim(epcheck):
    if not os.environ.get("EPCHECK_TEST_DOWNLOADS"):
        pytest.skip("EPCHECK_TEST_DOWNLOADS is not set")
    from huggingface_hub import hf_hub_download

    epcheck.env.pop("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", None)  # the oracle's tests run it there
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    run = epcheck.run(path, "--dim", "batch_size=1,4,2", "--dim", "sequence_length=8")
    assert run.status == 0, run.output
    assert run.one(target="cpu", check="parity")["status"] == "pass"
    assert run.one(target="cuda-dry", check="memcpy")["status"] == "pass"
    assert run.one(target="tensorrt-dry", check="rebuilds")["metrics"]["builds"] == [0, 1, 1, 0]
