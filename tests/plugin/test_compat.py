"""Only plugin/compat.py uses private names of pytest and its plugins, and those names exist."""

import ast
from pathlib import Path
from types import SimpleNamespace

import pytest
from xdist.dsession import DSession
from xdist.workermanage import NodeManager, WorkerController

from epcheck.errors import InputError
from epcheck.plugin import compat

PRIVATE_NAMES = {
    *("_arg2fixturedefs", "callspec", "funcargs", "own_markers", "wasxfail"),
    *("dsession", "_clone_node", "nodemanager", "teardown_nodes"),
    *("send_runtest_some", "shutting_down"),
    *("_benchmarksession", "BenchmarkFixture", "NameWrapper"),
}


def private_names_in(path):
    """The private names that a file has as attributes, strings or imports."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Constant):
            names.add(node.value)
        elif isinstance(node, ast.alias):
            names.add(node.name)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("_pytest"):
            return {node.module}
    return names & PRIVATE_NAMES


def test_no_other_module_uses_the_private_names():
    compat_file = Path(compat.__file__)
    files = [
        path
        for path in compat_file.parents[1].rglob("*.py")
        if any(name in path.read_text() for name in (*PRIVATE_NAMES, "_pytest"))
    ]
    used = {path: names for path in files if (names := private_names_in(path))}
    assert used == {compat_file: PRIVATE_NAMES}


def test_the_installed_pytest_has_the_names(pytester):
    definitions = {}

    class Plugin:
        def pytest_generate_tests(self, metafunc):
            definitions.update(compat.fixture_definitions(metafunc))

    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.xfail(reason="why")
        @pytest.mark.parametrize("size", [3])
        def test_it(size, monkeypatch):
            assert False
        """
    )
    recorder = pytester.inline_run(plugins=[Plugin()])
    assert "monkeypatch" in definitions
    reports = recorder.getreports("pytest_runtest_logreport")
    assert [compat.xfail_reason(report) for report in reports] == [None, "why", None]

    (item,), _ = pytester.inline_genitems()
    assert (compat.parameters(item), compat.parameter_id(item)) == ({"size": 3}, "3")
    assert "xfail" in [mark.name for mark in compat.own_marks(item)]
    assert compat.can_preset_fixtures(item)


def test_the_installed_xdist_and_benchmark_have_the_names(pytester, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it turns benchmarks off
    config = pytester.parseconfigure("--dist=loadgroup", "--tx=popen")
    session = config.pluginmanager.getplugin("dsession")
    assert isinstance(session, DSession)
    assert session.nodemanager is None  # until the session starts
    session.nodemanager = NodeManager(config)
    compat.wrap_node_replacement(config, lambda node, replace: None)
    assert compat.copied_folders(config) is session.nodemanager.roots
    compat.stop_nodes(config)
    assert {"send_runtest_some", "shutdown", "shutting_down"} <= set(dir(WorkerController))
    assert compat.is_benchmark_enabled(pytester.parseconfigure("--benchmark-enable"))


def test_a_missing_name_names_the_package():
    with pytest.raises(InputError, match=r"pytest-xdist is not supported .*send_runtest_some"):
        compat.send_tests(SimpleNamespace(), [0])


def test_a_run_works_without_pytests_fixture_definitions(pytester, monkeypatch):
    monkeypatch.setattr(compat, "fixture_definitions", lambda metafunc: None)
    pytester.makepyfile("def test_it(target): pass")
    (item,), _ = pytester.inline_genitems("--ep-target=cpu")
    assert item.name == "test_it[cpu]"
