"""How this pytest process was started: by whom, and with which of epcheck's options."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from epcheck.errors import InputError
from epcheck.options import OPTIONS

REFUSAL = pytest.StashKey[str]()
"""The message of the `InputError` that kept the run from starting."""
STARTED_BY_COMMAND = pytest.StashKey[bool]()
"""Set by `epcheck run`, where no other plugin expects a report for each phase of a test."""
LAST_FAILED = pytest.StashKey[list[tuple[str, str, str]]]()
"""Set by `epcheck run --lf`: the case, target and check of each test to run."""
SAFE_PATH = ("PYTHONSAFEPATH", "epcheck")
"""Set by `epcheck run`, so that xdist workers do not import from the current folder."""


def given_options(config: pytest.Config) -> dict[str, Any]:
    """The `--ep-` options that were given, by their names without that prefix.

    A pytest-xdist worker also has a `slot`: its number on its host, which decides its device.
    """
    values = {name: config.getoption(f"--ep-{name}") for name in ("path", *OPTIONS)}
    if is_xdist_worker(config):
        from_controller = controller_input(config)
        number = vars(config)["workerinput"]["workerid"].removeprefix("gw")
        values |= from_controller.get("options", {})
        values["slot"] = from_controller.get("slot", int(number) if number.isdecimal() else 0)
    return {name: value for name, value in values.items() if value is not None}


def last_failed(config: pytest.Config) -> list[tuple[str, str, str]] | None:
    """The only tests to run under `epcheck run --lf`, in a pytest-xdist worker too. Else None."""
    return config.stash.get(LAST_FAILED, controller_input(config).get("last_failed"))


def reruns_failures(config: pytest.Config) -> bool:
    """True under `epcheck run --lf`, and under pytest's `--lf` if it has a failure to rerun."""
    if LAST_FAILED in config.stash:
        return True
    return bool(config.getoption("lf", False) and config.cache.get("cache/lastfailed", {}))


def controller_input(config: pytest.Config) -> dict[str, Any]:
    """What `XdistController` sent to this pytest-xdist worker. Empty in any other process."""
    return dict(getattr(config, "workerinput", {}).get("epcheck", {}))


def is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


@contextmanager
def refusing_bad_input(config: pytest.Config) -> Iterator[None]:
    """Turns an `InputError` into one message and exit status 2."""
    try:
        yield
    except InputError as error:
        config.stash[REFUSAL] = str(error)
        if from_controller := controller_input(config):
            from_controller["channel"].send(str(error))
        pytest.exit(f"epcheck: {error}", returncode=2)
