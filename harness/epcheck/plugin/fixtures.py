"""The fixtures `target`, `case`, `model` and `throwaway`.

These names are common, so a project's or another plugin's fixture of the same name comes first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from epcheck.plugin import compat
from epcheck.plugin.activation import plugin_of
from epcheck.plugin.invocation import given_options

if TYPE_CHECKING:
    from epcheck import Model, Target, Throwaway
    from epcheck.run_context import ModelSource

_NAMES = {"target", "case", "model", "throwaway"}


@pytest.fixture
def target(request: pytest.FixtureRequest) -> Target:
    """Each epcheck target in turn: a provider, its options and an interpreter."""
    return plugin_of(request.config).target_for(request)


@pytest.fixture
def case(request: pytest.FixtureRequest) -> Model:
    """Each model of the epcheck run in turn: the given paths, or the shipped models."""
    return plugin_of(request.config).load_case(request.node, request.param)


@pytest.fixture
def model(request: pytest.FixtureRequest) -> Callable[[ModelSource], Model]:
    """Loads a shipped model by name, a file or test folder, ONNX text, or a ModelProto."""
    run_context = plugin_of(request.config).run_context
    return lambda source: run_context.model(source, request.path.parent)


@pytest.fixture
def throwaway(request: pytest.FixtureRequest) -> Throwaway:
    """Runs a function in a new process of its own, with no provider."""
    return plugin_of(request.config).throwaway_for(request)


def register(plugins: pytest.PytestPluginManager) -> None:
    """Registers the fixtures, except those that would override another plugin's."""
    taken: set[str] = set()
    for name, plugin in plugins.list_name_plugin():
        if plugin is not None and not name.endswith("conftest.py"):
            members = vars(plugin if isinstance(plugin, ModuleType) else type(plugin)).values()
            taken.update(member.name for member in members if type(member) is type(target))
    holder = ModuleType(__name__)
    for name in _NAMES - taken:
        setattr(holder, name, globals()[name])
    plugins.register(holder, "epcheck-fixtures")


def used_by(metafunc: pytest.Metafunc) -> set[str]:
    """The names of epcheck's fixtures that a test gets, as opposed to others of the same names."""
    names = _NAMES.intersection(metafunc.fixturenames)
    definitions = compat.fixture_definitions(metafunc)
    if definitions is None:  # then the names are taken for epcheck's only in a run that asks for it
        return names if given_options(metafunc.config).keys() - {"slot"} else set()
    return {name for name in names if _resolves_to_ours(name, definitions.get(name, ()))}


def uses_no_others(metafunc: pytest.Metafunc) -> bool:
    """True if every fixture of the test is known to be epcheck's."""
    definitions = compat.fixture_definitions(metafunc) or {}
    return bool(definitions) and all(all(map(_is_ours, chain)) for chain in definitions.values())


def _resolves_to_ours(name: str, definitions: Sequence[pytest.FixtureDef[Any]]) -> bool:
    """True if the closest definition is epcheck's, or wraps epcheck's by requesting its name."""
    for definition in reversed(definitions):
        if _is_ours(definition):
            return True
        if name not in definition.argnames:
            break
    return False


def _is_ours(definition: pytest.FixtureDef[Any]) -> bool:
    return getattr(definition.func, "__module__", None) == __name__
