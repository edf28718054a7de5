"""The user's own pytest files."""

import json

from small_models import (
    RIGHT,
    write,
)
from stored_runs import command

GOOD = """
    import pytest

    @pytest.mark.ep(check="parity")
    def test_good(target, model, record_property):
        record_property("bad_input", "a NaN, on purpose")
        record_property("versions", "driver 550")
        record_property("internal_error", "none")
        record_property("precision", "mine")
        target.check_parity(model("right.onnxtxt"))
"""


def test_properties_are_stored_and_change_nothing(epcheck, capsys):
    write(epcheck, right=RIGHT)
    epcheck.write("test_good.py", GOOD)
    ran = epcheck.pytest("--ep-target=cpu")
    only = ran.one()
    assert (ran.status, only["metrics"]["bad_input"]) == (0, "a NaN, on purpose")
    assert (only["metrics"]["precision"], only["properties"]["precision"]) == ("fp32", "mine")

    merged, file = epcheck.folder / "merged", epcheck.folder / "baseline.toml"
    assert command(capsys, "merge", ran.folder, "--out", merged)[0] == 0
    assert json.loads((merged / "results.json").read_text())["results"] == [only]
    assert command(capsys, "baseline", merged, "--baseline", file)[0] == 0
    assert "test_good.py::test_good" in file.read_text()


def test_file_that_cannot_be_collected_makes_the_results_incomplete(epcheck):
    write(epcheck, right=RIGHT)
    epcheck.write("test_good.py", GOOD)
    epcheck.write("test_broken.py", "import absent")
    ran = epcheck.pytest("--ep-target=cpu", "--continue-on-collection-errors")
    assert (ran.status, ran.file["complete"]) == (1, False)
    assert ran.file["gaps"] == ["pytest could not collect test_broken.py"]
    assert "epcheck OK" not in (ran.folder / "report.md").read_text()


def test_test_that_never_used_its_target_is_no_pass(epcheck):
    tests = """
        import os

        import pytest

        def test_bare(target):
            pass

        @pytest.mark.ep(check="memcpy")
        def test_only_loads(target, model):
            assert model("mlp").ops

        def process_id():
            return os.getpid()

        def test_calls(target):
            assert target.call(process_id) != os.getpid()

        def test_raises(target):
            raise KeyError("the test's own mistake")
    """
    epcheck.write("test_lazy.py", tests)
    ran = epcheck.pytest("--ep-target=cpu")
    statuses = {each["case"].partition("::test_")[2]: each["status"] for each in ran.results()}
    assert statuses == {
        "bare": "inconclusive",
        "only_loads": "inconclusive",
        "calls": "pass",
        "raises": "fail",
    }
    assert ran.status == 1
    assert epcheck.pytest("--ep-target=cpu", "-k", "bare or calls").status == 3
