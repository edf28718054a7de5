"""Lets pytest collect the shipped cases where epcheck is installed under a name with `[` or `::`.

pytest reads those in a path as a choice of tests, but takes any path that a module leads it to.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import pytest

from epcheck import shipped


def name_as_modules(config: pytest.Config) -> None:
    cases = str(shipped.CASES)
    paths = dict.fromkeys(arg for arg in config.args if arg.startswith(cases))
    if not paths or not ("[" in cases or "::" in cases):
        return
    config.args = [arg for arg in config.args if arg not in paths]
    config.option.pyargs = True
    for number, path in enumerate([cases] if cases in paths else paths):
        name = f"_epcheck_cases_{number}"
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, origin=path))
        config.args.append(name)
