"""The fixtures. Their names are common ones, so anyone else's of the same name comes first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from epcheck.plugin.activation import run_of

if TYPE_CHECKING:
    from epcheck import Model, Target, Throwaway
    from epcheck.run_context import ModelSource

_NAMES = ("target", "case", "model", "throwaway")


@pytest.fixture
def target(request: pytest.FixtureRequest) -> Target:
    """Each epcheck target in turn: a provider, its options and an interpreter."""
    return run_of(request.config).target_for(request)


@pytest.fixture
def case(request: pytest.FixtureRequest) -> Model:
    """Each model of the epcheck run in turn: the given paths, or the shipped models."""
    return run_of(request.config).case_for(request)


@pytest.fixture
def model(request: pytest.FixtureRequest) -> Callable[[ModelSource], Model]:
    """Loads a shipped model by name, a file or test folder, ONNX text, or a ModelProto."""
    run_context = run_of(request.config).run_context
    return lambda source: run_context.model(source, request.path.parent)


@pytest.fixture
def throwaway(request: pytest.FixtureRequest) -> Throwaway:
    """Runs a function in a new process of its own, with no provider."""
    return run_of(request.config).throwaway_for(request)


def wanted_by(metafunc: pytest.Metafunc) -> set[str]:
    """Which of these fixtures a test really gets, as opposed to namesakes and parameters."""
    # pytest has no public way to tell which definition a name resolves to.
    definitions = getattr(metafunc, "_arg2fixturedefs", {})
    return {
        name
        for name in _NAMES
        if name in metafunc.fixturenames and _reaches_ours(name, definitions.get(name, ()))
    }


def are_all_ours(metafunc: pytest.Metafunc) -> bool:
    """No fixture of anyone else's is involved in the test."""
    definitions = getattr(metafunc, "_arg2fixturedefs", {})
    return bool(definitions) and all(_is_ours(d) for each in definitions.values() for d in each)


def offer(plugins: pytest.PytestPluginManager) -> None:
    """Register the fixtures, except those that another plugin has: the later one would win."""
    taken = {
        value.name
        for name, plugin in plugins.list_name_plugin()
        if plugin is not None and not name.endswith("conftest.py")
        for value in vars(plugin if isinstance(plugin, ModuleType) else type(plugin)).values()
        if type(value) is type(target)
    }
    holder = ModuleType(__name__)
    for name in set(_NAMES) - taken:
        setattr(holder, name, globals()[name])
    plugins.register(holder, "epcheck-fixtures")


def _reaches_ours(name: str, definitions: Sequence[pytest.FixtureDef[Any]]) -> bool:
    for definition in reversed(definitions):
        if _is_ours(definition):
            return True
        if name not in definition.argnames:
            break
    return False


def _is_ours(definition: pytest.FixtureDef[Any]) -> bool:
    return getattr(definition.func, "__module__", None) == __name__
