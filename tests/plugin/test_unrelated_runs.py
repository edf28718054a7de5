"""Installing epcheck changes nothing for other people's tests."""

UNRELATED = """
    import sys
    import pytest

    def pytest_generate_tests(metafunc):
        if "case" in metafunc.fixturenames:
            metafunc.parametrize("case", [1, 2])

    @pytest.mark.ep("an endpoint")
    def test_by_hook(case):
        assert case in (1, 2)

    @pytest.mark.parametrize("target", ["x86"])
    def test_by_mark(target):
        assert target == "x86"

    class TestOwnFixtures:
        @pytest.fixture
        def target(self):
            return "mine"

        @pytest.fixture
        def model(self):
            return "mine too"

        def test_them(self, target, model):
            assert (target, model) == ("mine", "mine too")

    def test_nothing_heavy_was_imported():
        assert not {"numpy", "onnx", "onnxruntime", "pydantic", "rich"} & set(sys.modules)
"""


def test_namesakes_are_left_alone(epcheck):
    epcheck.write("test_other.py", UNRELATED)
    run = epcheck.pytest("-p", "no:hypothesispytest", "-p", "no:anyio", "--no-header")
    assert run.status == 0, run.output
    assert "5 passed" in run.output
    assert "epcheck" not in run.output
    assert not run.folder.exists()


def test_fixture_of_a_plugin_that_loads_earlier_wins(epcheck):
    epcheck.write(
        "boards.py", "import pytest\n@pytest.fixture(name='target')\ndef f(): return 'board'"
    )
    epcheck.write("test_other.py", "def test_it(target): assert target == 'board'")
    run = epcheck.pytest("-p", "boards")
    assert run.status == 0, run.output
    assert "1 passed" in run.output
