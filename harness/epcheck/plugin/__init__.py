"""The entry point of the pytest plugin: its options, its marker and its first hooks.

Every pytest run loads this module, so it imports little, and does nothing until an option or a
test asks for epcheck.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os

import pytest

from epcheck.options import OPTIONS
from epcheck.plugin import activation, fixtures
from epcheck.plugin.invocation import given_options, refusing_bad_input


def pytest_addoption(parser: pytest.Parser) -> None:
    """Adds each option of `epcheck run`, with the prefix `--ep-`."""
    group = parser.getgroup("epcheck", "checking ONNX Runtime execution providers")
    path = {"action": "append", "metavar": "PATH", "help": "a model, test folder or folder of them"}
    for name, details in {"path": path, **OPTIONS}.items():
        group.addoption(f"--ep-{name}", **details)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Deletes the last run's results now, since a broken `conftest.py` would end the run next."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        activation.clear_out_folder(early_config, early_config.known_args_namespace)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    """Registers the marker and the fixtures, and starts epcheck if an option asks for it."""
    activation.clear_out_folder(config, config.option)  # a `conftest.py` may have set `--ep-out`
    config.addinivalue_line(
        "markers",
        "ep(check='custom', needs=()): the epcheck check that a test belongs to, and what it needs "
        "of a target: device_memory, explicit_profiles, real_numbers, build_evidence, "
        "engine_cache, plugin",
    )
    fixtures.register(config.pluginmanager)
    if path := given_options(config).get("debug"):
        from epcheck import debug_log

        with refusing_bad_input(config):
            config.add_cleanup(debug_log.start(config.invocation_params.dir / path))
    activation.configure(config)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Parametrizes a test that uses epcheck by case and target."""
    used = fixtures.used_by(metafunc)
    # A project may have an `ep` marker of its own, so the marker alone doesn't count.
    marked = any("check" in marker.kwargs for marker in metafunc.definition.iter_markers("ep"))
    if used - {"model"} or marked:
        selection = activation.plugin_of(metafunc.config).selection
        selection.parametrize(metafunc, used, fixtures.uses_no_others(metafunc))
