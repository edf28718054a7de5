"""A target's options that have no effect, whatever the model.

`get_provider_options()` is no witness: it echoes strings that the provider has discarded.
"""

import difflib
import os
from collections.abc import Iterator

from epcheck.execution.target_worker import TargetWorker
from epcheck.processes.worker import START_SECONDS, request

_SWITCHES = {"1": "true", "0": "false"}


def option_warnings(worker: TargetWorker) -> Iterator[str]:
    name = worker.spec.name
    if withheld := _withheld(worker):
        yield (
            f"{name}: epcheck ignores {', '.join(withheld)}: it keeps engines in folders of its "
            "own, and sets what counting their builds needs"
        )


def unknown_options(worker: TargetWorker) -> Iterator[str]:
    """A run would test another configuration than the one that was meant."""
    for option, near in _unknown(worker):
        hint = f"; did you mean {near!r}?" if near else ""
        yield f"the provider ignores the option {option!r}, which it doesn't know{hint}"


def _withheld(worker: TargetWorker) -> list[str]:
    """The user's options and inherited variables that never reach the provider."""
    spec, passed = worker.spec, worker.options(None)
    options = [
        key
        for key, value in spec.options.items()
        if key not in passed or _spelt_alike(passed[key]) != _spelt_alike(value)
    ]
    removed = (key for key, value in worker.provider.environment(spec).items() if value is None)
    return options + [key for key in removed if key in os.environ and key not in spec.env]


def _spelt_alike(value: str) -> str:
    return _SWITCHES.get(value, value.lower())


def _unknown(worker: TargetWorker) -> Iterator[tuple[str, str | None]]:
    """Each option that the provider has no name for, with the nearest that it has."""
    prefix, given = worker.provider.option_prefix, worker.options(None)
    if prefix is None or not given:
        return
    message = request("worker.option_names.find", prefix)
    # A release that keeps its names in another form yields none, and then nothing is claimed.
    known = worker.ask(message, "call", START_SECONDS).value or given
    for option in (key for key in given if key not in known):
        yield option, next(iter(difflib.get_close_matches(option, known, n=1)), None)
