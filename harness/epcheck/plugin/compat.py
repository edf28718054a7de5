"""The only module that uses private or undocumented names of pytest and its plugins.

A release may drop any of these names. Each function then either falls back to something that is
still correct, or raises an `InputError` that names the package to change.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from epcheck.errors import InputError

Node = Any
"""pytest-xdist's handle on one of its workers."""


def _required(owner: object, name: str, package: str) -> Any:
    """Returns an attribute that epcheck can't do without."""
    if not hasattr(owner, name):
        raise InputError(_unsupported(package, f"it has no `{name}`"))
    return getattr(owner, name)


def _unsupported(package: str, why: str) -> str:
    return f"this release of {package} is not supported ({why}); install an older one"


# pytest


def fixture_definitions(
    metafunc: pytest.Metafunc,
) -> Mapping[str, Sequence[pytest.FixtureDef[Any]]] | None:
    """The definitions of each fixture of a test, the closest last. None if pytest doesn't say."""
    return getattr(metafunc, "_arg2fixturedefs", None)


def parameters(item: pytest.Item) -> Mapping[str, Any]:
    """The values that a test was parametrized with, by name."""
    return getattr(getattr(item, "callspec", None), "params", {})


def parameter_id(item: pytest.Item) -> str:
    """The part of a test's name between the brackets, or "" if the test has no parameters."""
    if callspec := getattr(item, "callspec", None):
        return str(callspec.id)
    return item.name.partition("[")[2].removesuffix("]")


def can_preset_fixtures(item: pytest.Item) -> bool:
    return hasattr(item, "funcargs")


def preset_fixtures(item: pytest.Function, values: Mapping[str, Any]) -> None:
    """Gives a test its arguments, so that pytest sets up none of its fixtures."""
    item.funcargs |= dict.fromkeys(item.fixturenames) | dict(values)


def fixture_value(item: pytest.Item, name: str) -> object:
    """The value that a running test got for a fixture, or None."""
    return getattr(item, "funcargs", {}).get(name)


def release_fixture_values(item: pytest.Item) -> None:
    """Drops a finished test's arguments, as pytest does after a teardown."""
    vars(item)["funcargs"] = None


def own_marks(item: pytest.Item) -> list[pytest.Mark]:
    """The list of the marks that were added to this very test. Editing it edits the test."""
    return getattr(item, "own_markers", [])


def xfail_reason(report: pytest.TestReport) -> str | None:
    """The reason why a test was expected to fail, or None if it wasn't."""
    return getattr(report, "wasxfail", None)


def set_xfail_reason(report: pytest.TestReport, reason: str | None) -> None:
    """Marks a report as that of an expected failure, or with None removes the mark."""
    if reason is None:
        vars(report).pop("wasxfail", None)
    else:
        report.wasxfail = reason


# pytest-xdist


def _xdist_session(config: pytest.Config) -> Any:
    session = config.pluginmanager.getplugin("dsession")
    if session is None:
        raise InputError(_unsupported("pytest-xdist", "it has no `dsession`"))
    return session


def _node_manager(config: pytest.Config) -> Any:
    return _required(_xdist_session(config), "nodemanager", "pytest-xdist")


def wrap_node_replacement(
    config: pytest.Config, wrapper: Callable[[Node, Callable[[Node], object]], None]
) -> None:
    """Has pytest-xdist call `wrapper(node, replace)` where it would replace a lost worker."""
    session = _xdist_session(config)
    replace = _required(session, "_clone_node", "pytest-xdist")
    session._clone_node = lambda node: wrapper(node, replace)


def stop_nodes(config: pytest.Config) -> None:
    _required(_node_manager(config), "teardown_nodes", "pytest-xdist")()


def copied_folders(config: pytest.Config) -> list[Path]:
    """The list of the folders that pytest-xdist copies to other hosts. Editing it takes effect."""
    return _required(_node_manager(config), "roots", "pytest-xdist")  # type: ignore[no-any-return]


def node_of(report: pytest.TestReport) -> Node:
    """The worker that sent a report, or None."""
    return getattr(report, "node", None)


def send_tests(node: Node, indices: Sequence[int]) -> None:
    """Queues tests on a worker, by their indices in that worker's collection."""
    _required(node, "send_runtest_some", "pytest-xdist")(indices)


def shut_down(node: Node) -> None:
    """Lets a worker exit once it has run its queued tests."""
    _required(node, "shutdown", "pytest-xdist")()


def is_shutting_down(node: Node) -> bool:
    return bool(_required(node, "shutting_down", "pytest-xdist"))


# pytest-benchmark


def _benchmark_session(config: pytest.Config) -> Any:
    """pytest-benchmark's state, or None if that plugin isn't loaded."""
    if config.getoption("benchmark_only", None) is None:
        return None
    return _required(config, "_benchmarksession", "pytest-benchmark")


def is_benchmark_enabled(config: pytest.Config) -> bool:
    session = _benchmark_session(config)
    return session is not None and not session.disabled


def new_benchmark(
    item: pytest.Item, name: str, group: str, params: dict[str, Any], clock: Callable[[], float]
) -> Any:
    """Returns a `benchmark` fixture that reads `clock`, and is listed under a name of its own."""
    session = _benchmark_session(item.config)
    callspec = SimpleNamespace(id=params["target"], params=params)
    try:
        from pytest_benchmark.fixture import BenchmarkFixture
        from pytest_benchmark.utils import NameWrapper

        return BenchmarkFixture(
            SimpleNamespace(name=name, nodeid=f"latency::{name}", callspec=callspec),
            add_stats=session.benchmarks.append,
            logger=session.logger,
            warner=item.warn,
            disabled=False,
            **session.options | {"timer": NameWrapper(clock), "cprofile": False, "group": group},
        )
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(_unsupported("pytest-benchmark", str(error))) from error
