"""The README's and the guides' commands and examples work, and print what the pages show."""

import re
import shutil
from dataclasses import replace

import pytest
from docs.pages import PAGES, ROOT, page_named
from docs.reader import assert_shown, follow, own_commands

from docs import pages
from support import NEGATE, needs_dry

RANKER = "ranker (float[N,4] x) => (float[N,4] y) { r = Relu(x) h = Softmax(r) y = Neg(h) }"
LEGACY = "legacy (float[N,4,4] x) => (float[N] y) { r = Relu(x) d = Det(r) y = Neg(d) }"
# The CPU provider's optimizer fuses these two wrongly.
WRONG = "wrong (float[3,3] a, float[3] v) => (float[3] y) { t = Transpose(a) y = MatMul(t, v) }"


@needs_dry
def test_the_readme(epcheck):
    epcheck.model("your", RANKER.replace("Softmax", "Hardmax"))
    run, init, gate = own_commands(PAGES[0])
    assert run.shown
    # The page's machine has no other provider, and this one may.
    targets = "cpu", "cuda-dry", "tensorrt-dry", "tensorrt-profiles-dry"
    follow(epcheck, run, *(f"--target={name}" for name in targets))
    assert (epcheck.folder / "reports/report.html").exists()
    follow(epcheck, init)
    assert {result["case"] for result in follow(epcheck, gate).results()} == {"your"}


def test_the_readme_has_the_test_command_of_ci():
    last = (ROOT / ".ci/run").read_text().splitlines()[-1]
    assert tuple(last.split()) in {command.words for command in pages.commands(PAGES[0])}


@needs_dry
@pytest.mark.parametrize(("index", "status"), [(0, 0), (1, 1), (2, 3)])
def test_a_healthy_model_a_defect_and_no_proof_print_exactly_what_is_shown(epcheck, index, status):
    epcheck.model("model", RANKER.replace("N,", "2,"))
    epcheck.model("matvec", WRONG)
    command = own_commands(page_named("checking-a-model"))[index]
    outcome = epcheck(*command.words[1:])
    lines = [line for line in outcome.output.splitlines() if not re.match(r"\[\d+/\d+\] ", line)]
    assert (outcome.status, lines) == (status, list(command.shown))


@needs_dry
def test_checking_a_model(epcheck):
    page = page_named("checking-a-model")
    *_, record, accept, job, compare = own_commands(page)
    failure, change = (text.splitlines() for _, text in pages.fences(page, "text"))
    epcheck.model("models/ranker", RANKER)
    epcheck.model("models/legacy", LEGACY)
    shutil.copytree(follow(epcheck, record, "--verify-advice=no").folder, epcheck.folder / "base")
    follow(epcheck, accept)

    epcheck.model("models/ranker", RANKER.replace("Softmax", "Hardmax"))
    outcome = follow(epcheck, job, "--verify-advice=no", status=1)
    assert_shown(failure, outcome.output)
    assert {r["case"] for r in outcome.results(status="fail", known=False)} == {"models/ranker"}
    assert_shown(change, follow(epcheck, compare, status=1).output)


def test_validating_a_provider(epcheck):
    """The CPU provider stands in for QNN, so what the page shows of QNN is not compared."""
    epcheck.configure('[targets.qnn]\nprovider = "CPUExecutionProvider"\nstatic_shapes = true\n')
    epcheck.model("model", NEGATE.replace("N,", "2,"))
    small = epcheck.model("wrong", WRONG)
    for command in own_commands(page_named("provider")):
        quick = ["--no-shrink"] if "reduce" in command.words else []
        follow(epcheck, replace(command, shown=()), *quick, small=small)
    assert list(epcheck.folder.glob("reports/reduced/*/repro.py"))


def test_nightly_runs(epcheck):
    epcheck.model("models/negate", NEGATE)
    night, *others = own_commands(page_named("nightly"))
    follow(epcheck, night)
    shutil.copytree(epcheck.folder / "nightly", epcheck.folder / "last-release")
    for command in others:
        follow(epcheck, command)
    assert {path.parent.name for path in epcheck.folder.glob("*/report.html")} >= {
        "nightly",
        "site",
    }


@needs_dry
def test_writing_cases_and_every_other_python_example(epcheck):
    code = "\n".join(text for page in PAGES for _, text in pages.fences(page, "python"))
    epcheck.write("test_acme.py", code)
    (command,) = own_commands(page_named("cases"))
    passed = {r["case"] for r in follow(epcheck, command).results(status="pass")}
    names = re.findall(r"(?m)^def (test_\w+)", code)
    assert len(set(names)) == len(names)
    assert set(names) == {re.search(r"::(\w+)", case)[1] for case in passed}
