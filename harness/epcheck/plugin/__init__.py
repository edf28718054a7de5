"""The pytest plugin. Every pytest run loads it, so it does nothing until a test asks.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import os

import pytest

from epcheck.options import OPTIONS
from epcheck.plugin import activation, fixtures
from epcheck.plugin.invocation import given_options, refusing_bad_input


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("epcheck", "checking ONNX Runtime execution providers")
    path = {"action": "append", "metavar": "PATH", "help": "a model, test folder or folder of them"}
    for name, details in {"path": path, **OPTIONS}.items():
        group.addoption(f"--ep-{name}", **details)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A `conftest.py` that can't be imported ends the run before `pytest_configure`."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        activation.clear_out_folder(early_config, early_config.known_args_namespace)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    activation.clear_out_folder(config, config.option)  # a `conftest.py` may have set it
    config.addinivalue_line(
        "markers",
        "ep(check='custom', needs=()): the epcheck check that a test belongs to, and what it needs "
        "of a target: device_memory, explicit_profiles, real_numbers, build_evidence, "
        "engine_cache, plugin",
    )
    fixtures.offer(config.pluginmanager)
    if path := given_options(config).get("debug"):
        from epcheck import debug_log

        with refusing_bad_input(config):
            config.add_cleanup(debug_log.start(config.invocation_params.dir / path))
    if given_options(config).keys() - {"out", "debug"}:
        from epcheck.plugin import prestart

        prestart.give(config)
    activation.prepare(config)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    wanted = fixtures.wanted_by(metafunc)
    # A project may have an `ep` marker of its own.
    marked = any("check" in marker.kwargs for marker in metafunc.definition.iter_markers("ep"))
    if wanted - {"model"} or marked:
        selection = activation.run_of(metafunc.config).selection
        selection.parametrize(metafunc, wanted, fixtures.are_all_ours(metafunc))
