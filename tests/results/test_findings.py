"""Failures with one cause make one finding, and others don't."""

import re

import numpy as np
import pytest

from epcheck.oracle.compare import compare
from epcheck.oracle.expected import ExpectedOutput
from epcheck.records import symptoms
from epcheck.records.results import Result, Results
from epcheck.report import terminal
from epcheck.report.exports import markdown
from epcheck.results import findings


def failure(
    case, ops, kind="mismatch", message="wrong", target="acme", blame="provider", **metrics
):
    ops = tuple(ops.split())
    repeat = f"epcheck run -k {case}"
    return Result(
        case, target, "parity", "fail", False, kind, blame, message, ops, metrics, repeat=repeat
    )


def session_error(case, ops, text):
    return failure(case, ops, "error", f"in run 0: {text}\nblame: provider: so", error=text)


def sizes(*results):
    return sorted(len(finding.results) for finding in findings.group(results))


def titles(*results):
    return {finding.title: finding.subjects for finding in findings.group(results)}


def test_an_error_is_one_finding_whatever_its_node_and_numbers():
    text = "Non-zero status code returned while running {} node. Status Message: {}"
    same = [
        session_error(f"onnx/test_{op}", op, text.format(op, f"Bad size ({size}, 1) of 'x'"))
        for size, op in enumerate(["Abs", "Neg"])
    ]
    other = session_error("onnx/test_abs2", "Abs", text.format("Abs", "Out of range"))
    assert sizes(*same, other) == [1, 2]


def test_wrong_values_go_by_operator_and_a_pattern_joins_its_faulty_operator():
    assert sizes(
        failure("edge/values/Max-18-float32-ties", "Max"),
        failure("onnx/test_max", "Max"),
        failure("edge/fusions/clamps-18-float32-plain", "Max Min"),
        failure("edge/neighbours/Abs-18-float32-cast", "Cast Max Abs", subjects=["Abs"]),
    ) == [1, 3]


def test_a_symptom_of_a_type_or_a_pass_joins_operators():
    cut = [failure(f"edge/a/{op}", op, symptom=symptoms.CUT_TO_32_BITS) for op in ("Add", "Neg")]
    fused = [
        failure(f"edge/b/{op}", op, target=op, blame="optimizer", **{"pass": "Fusion"})
        for op in ("Add", "Neg", "Mul")
    ]
    assert sizes(*cut, *fused) == [2, 3]


def test_providers_kinds_and_users_models_stay_apart():
    assert sizes(
        failure("edge/a/Add", "Add"),
        failure("edge/a/Add", "Add", target="other"),
        failure("edge/b/Add", "Add", "crash"),
        failure("mine", "Add"),
    ) == [1, 1, 1, 1]


def test_the_order_of_results_makes_no_difference():
    results = [failure(f"edge/a/{op}{index}", op) for op in ("Add", "Neg") for index in range(3)]
    assert findings.group(results) == findings.group(results[::-1])


def test_a_message_with_another_operator_in_it_is_the_same():
    text = "the plug-in doesn't support {} operation with {} rank"
    assert sizes(
        session_error("edge/a/Compress", "Compress", text.format("Squeeze", "dynamic")),
        session_error("edge/a/Squeeze", "Squeeze", text.format("Squeeze", "dynamic")),
        session_error("edge/a/Unsqueeze", "Unsqueeze", text.format("Unsqueeze", "dynamic")),
        session_error("edge/a/Conv", "Conv", text.format("Conv", "high")),
        session_error("edge/a/Pad", "Pad", text.format("Placeholder", "dynamic")),
    ) == [1, 1, 3]


def test_a_missing_operator_is_not_a_missing_subgraph():
    ops = {"Abs": "Abs", "Neg": "Neg", "Loop": "acme.subgraph_3"}
    text = "no layer implements these: "
    assert sizes(*(session_error(f"onnx/{op}", op, text + ops[op]) for op in ops)) == [1, 2]


@pytest.mark.parametrize(
    ("message", "title"),
    [
        ("EP_FAIL : Out of registers", "Out of registers"),
        ("FAIL : Exception in a/b.cc:12: Axis too large: 3", "Axis too large: 3"),
        ("While checking '<Node: y>': Rank of 'x': 7 is high", "Rank of 'x': 7 is high"),
        ("FAIL : n > 0 was false. The input is empty", "The input is empty"),
        ("FAIL : n > 0 was false. ", "n > 0 was false."),
        ("RUNTIME_EXCEPTION : std::bad_alloc", "std::bad_alloc"),
    ],
)
def test_an_errors_title_is_its_cause_without_the_wrapping(message, title):
    assert titles(session_error("onnx/a", "Abs", message)) == {title: ["Abs"]}


def test_what_several_operators_cases_share_is_the_cause_unless_one_is_always_wrong():
    def wrong(op, label):
        return failure(f"edge/shapes/{op}-18-float32-{label}", op, symptom=symptoms.VALUES)

    empty = [wrong(op, "empty0") for op in ("Conv", "Einsum", "Gemm", "MatMul", "Max")]
    assert titles(*empty, wrong("Max", "low")) == {
        "wrong values on an empty tensor": ["Conv", "Einsum", "Gemm", "MatMul"],
        "wrong values": ["Max"],
    }
    assert sizes(*empty[:2]) == [1, 1]
    assert sizes(wrong("ArgMax", "empty0"), wrong("ArgMin", "empty1")) == [2]
    assert sizes(wrong("ArgMax", "empty0"), wrong("ArgMin", "long")) == [1, 1]


@pytest.mark.parametrize("kind", ["error", "crash"])
def test_empty_tensors_part_from_other_failures_with_the_same_words(kind):
    labels = {"Abs": "mixed", "Conv": "empty0", "Gemm": "empty1", "Pad": "empty0", "Erf": "low"}
    found = [failure(f"edge/shapes/{op}-18-float32-{labels[op]}", op, kind) for op in labels]
    assert sizes(*found) == [1, 4]


def test_corners_of_one_operator_stay_apart_and_one_corner_joins_related_operators():
    cases = ("MaxPool", "rounded"), ("AveragePool", "rounded"), ("MaxPool", "broad")
    assert titles(*(failure(f"edge/corners/{op}-18-float32-{to}", op) for op, to in cases)) == {
        "wrong values in the corner case 'rounded'": ["AveragePool", "MaxPool"],
        "wrong values in the corner case 'broad'": ["MaxPool"],
    }


def test_variants_of_a_tree_ensemble_stay_apart_unless_the_plain_one_fails_too():
    def wrong(label):
        return failure(f"edge/ml/ai.onnx.ml.TreeEnsemble-5-float32-{label}", "TreeEnsemble")

    assert set(titles(wrong("SOFTMAX"), wrong("NEQ+missing"))) == {
        "wrong values in the corner case 'SOFTMAX'",
        "wrong values in the corner case 'NEQ+missing'",
    }
    assert sizes(wrong("SOFTMAX"), wrong("NEQ+missing"), wrong("plain")) == [3]


def test_different_bare_assertions_stay_apart():
    texts = "size_ % 2 == 1 was false.", "X_shape.NumDimensions() == 4 was false."
    errors = [session_error(f"onnx/test_{i}", "LRN", text) for i, text in enumerate(texts)]
    assert sizes(*errors) == [1, 1]


def test_the_symptom_of_most_is_the_title_and_the_examples():
    seen = {"a": symptoms.VALUES, "b": symptoms.ZEROS, "c": symptoms.ZEROS}
    (found,) = findings.group(failure(f"onnx/{case}", "Max", symptom=seen[case]) for case in seen)
    assert (found.title, found.example.case) == (symptoms.ZEROS, "onnx/b")


def test_a_crash_in_a_pattern_joins_the_same_crash_in_a_part_of_it():
    def crash(name, ops, signal):
        return failure(f"edge/fusions/{name}-18-float32-plain", ops, "crash", signal=signal)

    assert sizes(
        crash("part", "Pow Sqrt", "SIGSEGV"),
        crash("whole", "Sub Pow Sqrt", "SIGSEGV"),
        crash("other_signal", "Add Pow Sqrt", "SIGFPE"),
        crash("unrelated", "Conv Relu", "SIGSEGV"),
    ) == [1, 1, 2]


def test_a_cpu_kernels_fault_is_one_finding_under_every_target():
    on_cpu = failure("edge/a/Slice", "Slice", target="cpu")
    (found,) = findings.group([failure("edge/a/Slice", "Slice", blame="runtime"), on_cpu])
    assert found.example == on_cpu


def test_a_pass_that_only_leads_to_the_providers_fault_joins_it():
    how = {"blame": "optimizer", "reruns": {"cpu": "gone"}, "pass": "Sharing"}
    assert titles(
        failure("edge/a/Add", "Add", symptom=symptoms.CUT_TO_32_BITS),
        failure("edge/a/Neg", "Neg", symptom=symptoms.CUT_TO_32_BITS, **how),
        failure("edge/a/Abs", "Abs", **how),
    ) == {
        symptoms.CUT_TO_32_BITS: ["Add", "Neg"],
        "the optimizer's Sharing: wrong values": ["Abs"],
    }


@pytest.mark.parametrize(
    ("form", "title"),
    [
        ({"shapes": [[2, 3], [3, 2]]}, "the axes are in the wrong order"),
        ({"shapes": [[2], [0]]}, "elements where there should be none"),
        ({"shapes": [[1, 5], [5]]}, "wrong rank"),
        ({"shapes": [[4], [5]]}, "wrong shape"),
        ({"dtypes": ["int32", "int64"]}, "int32 for int64"),
    ],
)
def test_a_wrong_form_is_described_and_not_put_down_to_the_values(form, title):
    wrong = failure("edge/values/Pad-18-float32-ties", "Pad", symptom=symptoms.FORM, **form)
    assert list(titles(wrong)) == [title]


def test_outputs_that_are_right_in_fp16_are_one_finding():
    wrong = [failure(f"edge/a/{op}", op, right_in_fp16=True) for op in ("Add", "Neg")]
    assert titles(*wrong) == {"right only to float16's precision": ["Add", "Neg"]}


def test_a_cause_that_no_output_shows_is_not_claimed():
    late = failure("edge/values/Less-18-int64-limits", "Less", step=1)
    assert list(titles(late)) == ["wrong on integers past 2^31"]


def test_a_wrong_shape_and_wrong_values_are_two_findings():
    both = symptoms.FORM, symptoms.VALUES
    assert sizes(*(failure(f"edge/a/{each}", "MaxPool", symptom=each) for each in both)) == [1, 1]


def test_wrong_answers_to_ordinary_inputs_come_before_more_refusals():
    refused = [failure(f"onnx/a{index}", "Abs", "error", "not supported") for index in range(10)]
    odd = [failure(f"edge/values/Exp-{index}-float32-large", "Exp") for index in range(4)]
    plain = [failure(f"onnx/n{index}", "Neg") for index in range(2)]
    found = findings.group([*refused, *odd, *plain])
    assert [each.subjects for each in found] == [["Neg"], ["Exp"], ["Abs"]]


def test_markdown_names_the_finding():
    run = Results(1, {}, {}, (failure("edge/a/Neg", "Neg", symptom=symptoms.NEGATED),))
    assert "`Neg: the sign is wrong`" in markdown.render(run)


@pytest.mark.parametrize(("count", "commands"), [(15, 15), (40, 10)])
def test_terminal_leads_with_the_worst_and_widest_and_names_the_rest(count, commands):
    results = [
        failure(f"edge/a/Op{op}-{index}", f"Op{op}")
        for op in range(1, count)
        for index in range(op)
    ]
    results.append(failure("edge/a/Op0", "Op0", "crash"))
    lines = terminal.summary(Results(1, {}, {}, tuple(results)))
    text = "\n".join("".join(words for words, _ in line) for line in lines)
    assert f"{len(results)} failures are grouped into {count} findings" in text
    assert text.count("repeat: epcheck run -k") == commands
    assert list(dict.fromkeys(map(int, re.findall(r"Op(\d+)", text)))) == [
        0,
        *range(count - 1, 0, -1),
    ]


@pytest.mark.parametrize(
    ("got", "expected", "symptom"),
    [
        ([1, 2], [1, 2, 3], symptoms.FORM),
        ([1, 5], [1, 2**32 + 5], symptoms.CUT_TO_32_BITS),
        ([2**24, 3], [2**24 + 1, 3], symptoms.THROUGH_FLOATS),
        ([1, 4], [1, 3], symptoms.OFF_BY_ONE),
        ([1, 5], [1, 3], symptoms.VALUES),
        ([0, 0, 0, 0], [1, 2, 3, 4], symptoms.ZEROS),
        ([-1.0, -2.0, -3.0, -4.0], [1.0, 2.0, 3.0, 4.0], symptoms.NEGATED),
        ([2.0, 4.0, 6.0, 8.0], [1.0, 2.0, 3.0, 4.0], symptoms.SCALED),
        ([4.0, 3.0, 2.0, 1.0], [1.0, 2.0, 3.0, 4.0], symptoms.MOVED),
        ([4.0, 3.0, 2.0, 9.0], [1.0, 2.0, 3.0, 4.0], symptoms.VALUES),
        ([-65504.0, 1.0], [-np.inf, 1.0], symptoms.SATURATED),
        ([0.0, 1.0], [np.nan, 1.0], symptoms.NAN_LOST),
        ([-3e38, 1.0], [-np.inf, 1.0], symptoms.INFINITY_LOST),
        ([np.inf, 1.0], [95.0, 1.0], symptoms.NOT_FINITE),
        ([float(np.float32(0.1))], [0.1], symptoms.SINGLE_PRECISION),
        ([0.2], [0.1], symptoms.VALUES),
    ],
)
def test_symptom(got, expected, symptom):
    assert compare(np.array(got), ExpectedOutput(np.array(expected))).symptom == symptom


def test_only_the_later_runs_of_a_crowded_case_are_on_extreme_values():
    case = "edge/neighbours/ReduceMin-18-float32-crowded"
    first, later = (titles(failure(case, "ReduceMin", step=step)) for step in (0, 1))
    assert (list(first), list(later)) == (["wrong values"], ["wrong values on extreme values"])
