"""What other people's tests may rely on. Add to these tables; never take away or rename."""

import ast
import dataclasses
import functools
import inspect

import pytest

import epcheck
from epcheck import shipped
from epcheck.plugin import fixtures

FIXTURES = {"case", "model", "target", "throwaway"}
FUNCTIONS = {"heap_bytes", "interleave", "open_session", "together"}
CLASSES = {
    "Cache": "damage folder start",
    "CheckFailed": "kind",
    "Compiled": "damage path",
    "Copies": "from_host to_host total",
    "InputError": "",
    "LiveSession": "close run",
    "Model": "dims inputs name ops outputs path",
    "Placement": "nodes ops",
    "Process": """compile copying cycle load load_or_refuse open opening race register_again
        register_twice running""",
    "Start": "builds built profiles refused",
    "Sweep": "build_seconds builds outputs predicted_builds rebuilds",
    "Target": """cache call check_decode check_idle check_isolation check_latency check_memcpy
        check_options check_outputs check_parity check_rebuilds check_refusals copies dry
        explain_copies fit name output_copies placement process provider run sweep throwaway""",
    "Throwaway": "call preloading race",
}
SHARED_WITH_THE_HARNESS = {"CheckFailed", "Copies", "Model", "Placement"}
"""These have other members too, which are not promised."""


@functools.cache
def members(name):
    kind = getattr(epcheck, name)
    ours = [each for each in kind.__mro__ if each.__module__.startswith("epcheck.")]
    found = {member for each in ours for member in vars(each)}
    if dataclasses.is_dataclass(kind):
        found |= {field.name for field in dataclasses.fields(kind)}
    for node in (node for each in ours for node in ast.walk(ast.parse(inspect.getsource(each)))):
        if owner_of(node) == "self" and isinstance(node.ctx, ast.Store):
            found.add(node.attr)
    return {member for member in found if not member.startswith("_")}


def owner_of(node):
    return getattr(node.value, "id", None) if isinstance(node, ast.Attribute) else None


def internals_used(source):
    """Yields the names of epcheck's that a test file uses, though they are not public."""
    promised = {member for names in CLASSES.values() for member in names.split()}
    hidden = {member for name in CLASSES for member in members(name)} - promised
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if each.name.startswith("epcheck."))
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("epcheck"):
            public = epcheck.__all__ if node.module == "epcheck" else ()
            yield from (each.name for each in node.names if each.name not in public)
        elif owner_of(node) == "epcheck":
            yield from {node.attr} - {*epcheck.__all__}
        elif isinstance(node, ast.Attribute) and owner_of(node) not in ("self", "sys"):
            is_private = node.attr.startswith("_") and not node.attr.endswith("__")
            if is_private or node.attr in hidden:
                yield node.attr


def test_exported_names():
    assert set(epcheck.__all__) == FUNCTIONS | CLASSES.keys()
    assert all(inspect.isfunction(getattr(epcheck, name)) for name in FUNCTIONS)


def test_fixtures():
    kind = type(fixtures.target)
    assert {name for name, value in vars(fixtures).items() if type(value) is kind} == FIXTURES


@pytest.mark.parametrize("name", CLASSES)
def test_members(name):
    promised = set(CLASSES[name].split())
    if name in SHARED_WITH_THE_HARNESS:
        assert members(name) >= promised
    else:
        assert members(name) == promised


def test_shipped_cases_use_only_what_is_promised():
    found = {path.name: [*internals_used(path.read_text())] for path in shipped.CASES.glob("*.py")}
    assert found.pop(shipped.EVERY_MODEL.name)  # it makes its tests from the registry
    assert found
    assert {name: uses for name, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import epcheck.worker",
        "from epcheck import shipped",
        "from epcheck.api.target import Target",
        "epcheck.shipped.MODELS",
        "target._context",
        "model('mlp').digest",
    ],
)
def test_a_use_of_internals_is_found(source):
    assert len([*internals_used(source)]) == 1
