"""`--suite onnx` on the real providers, a few cases of each kind."""

import shlex

from support import needs_dry


def only(*names):
    """The arguments that select just the node tests with those names."""
    return "-k", " or ".join(f"onnx/test_{name}-" for name in names)


def test_on_the_cpu(epcheck):
    names = ("abs", "training_dropout", "sequence_insert_at_back", "string_concat", "if_opt")
    too_new = ("gemm_alpha", "gemm_alpha_expanded")
    run = epcheck.run(
        "--suite", "onnx", "--target", "cpu", *only(*names, *too_new, "gru_batchwise"), "--coverage"
    )
    assert run.status == 0, run.output
    results = {r["case"].removeprefix("onnx/test_"): r for r in run.results()}
    assert {name: (r["status"], r["metrics"]["onnx_rule"]) for name, r in results.items()} == {
        **dict.fromkeys(names, ("pass", True)),
        "training_dropout": ("inconclusive", False),
        "gemm_alpha": ("unsupported", False),
        "gemm_alpha_expanded": ("pass", True),
        "gru_batchwise": ("fail", False),
    }
    assert len(run.results()) == len(results)
    assert results["gru_batchwise"]["known"]
    assert "its Gemm is that of opset 29" in results["gemm_alpha"]["message"]
    assert results["gemm_alpha_expanded"]["metrics"]["lowered"] == {"from": 29, "to": 28}
    assert "opset 29 lowered to 28" in results["gemm_alpha_expanded"]["message"]
    coverage = run.file["coverage"]["cpu"]
    assert coverage["operators"]["Abs"]["13"]["float"] == "passed"
    assert coverage["operators"]["GRU"]["22"]["float"] == "failed"
    assert "4 of 8 pass as written; and 1 of the 1 at a lowered opset" in run.output
    assert "passed: float; untested" in run.output
    assert "passed: float" not in epcheck("report").output


def test_fallback_and_onnxruntimes_defects_are_not_the_providers(epcheck, needs):
    needs("webgpu")
    names = ("abs", "hardmax_example", "maxunpool_export_4d", "gru_batchwise")
    run = epcheck.run("--suite", "onnx", "--target", "webgpu", *only(*names))
    assert run.status == 0, run.output
    assert [(r["status"], r["blame"]) for r in run.results()] == [
        ("pass", None),
        ("fail", "runtime"),
        ("fallback", None),
        ("fail", "runtime"),
    ]
    coverage = run.file["coverage"]["webgpu"]
    assert coverage["operators"]["Hardmax"]["13"]["float"] == "fallback"
    assert coverage["operators"]["MaxUnpool"]["22"]["float"] == "fallback"
    assert "2 of 4 pass as written, 1 of them without a node on the provider" in run.output


def test_a_new_failure_is_blamed_saved_and_repeated(epcheck, needs):
    needs("openvino")
    # The shipped baselines know these failures, so this installation has none.
    hook = epcheck.write(
        "site/sitecustomize.py", "from epcheck import shipped as s; s.BASELINES /= 'x'"
    )
    epcheck.env["PYTHONPATH"] = str(hook.parent)
    names = ("maxpool_2d_ceil_output_size_reduce_by_one", "rotary_embedding_expanded")
    run = epcheck.run("--suite", "onnx", "--target", "openvino", "--save", "saved", *only(*names))
    assert run.status == 1
    mismatch, error = run.results(status="fail", blame="provider", known=False)
    assert (mismatch["kind"], error["kind"]) == ("mismatch", "error")
    assert (epcheck.folder / mismatch["metrics"]["saved"] / "repro.py").exists()
    again = epcheck(*shlex.split(mismatch["repeat"])[1:], "--blame-time", "0")
    assert again.one()["message"] == mismatch["message"].partition("\n")[0]
    reduced = epcheck(*shlex.split(mismatch["metrics"]["reduce"])[1:], "--no-shrink")
    assert (reduced.status, "Saved in" in reduced.output) == (1, True)


@needs_dry
def test_a_dry_target_gives_placement_but_no_pass(epcheck):
    run = epcheck.run("--suite", "onnx", "--target", "cuda-dry", *only("abs", "hardmax_example"))
    assert {r["status"] for r in run.results()} == {"not_run"}
    coverage = run.file["coverage"]["cuda-dry"]
    assert coverage["operators"]["Abs"]["13"]["float"] == "placed"
    assert coverage["operators"]["Hardmax"]["13"]["float"] == "fallback"
    assert (coverage["totals"]["passed"], "onnx_rule" in coverage) == (0, False)
