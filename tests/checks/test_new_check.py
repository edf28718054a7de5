"""A new check is one folder and one line of the registry."""

import shutil
from pathlib import Path

import pytest
from small_models import RIGHT, write

import epcheck as package
from epcheck import shipped
from epcheck.checks.registry import model_checks

TOY = {
    "__init__.py": '"""`toy`: does the session have few enough nodes?"""',
    "metrics.py": """
        from epcheck.checks.metrics import Metrics

        class ToyMetrics(Metrics):
            node_count: int = 0
    """,
    "observe.py": """
        def observe(context, model):
            cached = context.shared_session("toy", model, context.steps(model), "load")
            if cached:
                yield cached.record
    """,
    "judge.py": """
        from epcheck.checks.toy.metrics import ToyMetrics
        from epcheck.checks.verdicts import unless_provider_ran
        from epcheck.records.results import Verdict

        def judge(record):
            metrics = ToyMetrics(node_count=sum(record.placement.nodes.values()))
            verdict = Verdict("pass", "few nodes")
            if metrics.node_count > 1:
                verdict = Verdict("fail", "too many nodes", "budget", "model")
            return unless_provider_ran(record, metrics.added_to(verdict))
    """,
    "view.py": """
        from epcheck.checks.toy.metrics import ToyMetrics

        def details(result, verbose):
            yield [(f"the toy counted {ToyMetrics.read(result.metrics).node_count}", "")]
    """,
}


@pytest.fixture
def with_toy(epcheck):
    """Makes the `epcheck` fixture run a copy of the checkout that has the toy check."""
    copy = epcheck.folder / ".copy"
    shutil.copytree(Path(package.__file__).parent, copy / "harness/epcheck")
    shutil.copytree(shipped.CASES, copy / "cases")
    shutil.copytree(shipped.MODELS, copy / "models")
    for name, text in TOY.items():
        epcheck.write(f".copy/harness/epcheck/checks/toy/{name}", text)
    registry = copy / "harness/epcheck/checks/registry.py"
    line = '        Check("isolation"),\n'
    registry.write_text(registry.read_text().replace(line, f'{line}        Check("toy"),\n'))
    epcheck.env["PYTHONPATH"] = str(copy / "harness")


@pytest.mark.parametrize("name", [check.name for check in model_checks()])
def test_each_checks_folder_has_the_standard_modules(name):
    folder = Path(package.__file__).parent / "checks" / name
    assert {"observe.py", "judge.py", "metrics.py"} <= {path.name for path in folder.iterdir()}


def test_toy_check_shows_in_the_terminal_the_page_and_the_json(epcheck, with_toy):
    write(epcheck, m__one=RIGHT, m__two=RIGHT.replace("y = Relu(x)", "a = Sin(x) y = Neg(a)"))
    ran = epcheck.run("m", "--target", "cpu")
    results = [
        (r["case"], r["status"], r["metrics"]["node_count"]) for r in ran.results(check="toy")
    ]
    assert (ran.status, results) == (1, [("m/one", "pass", 1), ("m/two", "fail", 2)])
    page = (ran.folder / "report.html").read_text()
    for text in "few nodes", "too many nodes", "the toy counted 1", "the toy counted 2":
        assert text in ran.output
        assert text in page
    assert {
        r["check"] for r in epcheck.run("m", "--target", "cpu", "--check", "toy").results()
    } == {"toy"}
