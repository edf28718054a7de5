"""How this pytest process was started: its options, and what its starter has told it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from epcheck.errors import InputError
from epcheck.options import OPTIONS

REFUSAL = pytest.StashKey[str]()
"""Why the run could not start."""
ALONE = pytest.StashKey[bool]()
"""Set by `epcheck run`, where no plugin of anyone else's expects a test's three phases."""
SAFE_PATH = ("PYTHONSAFEPATH", "epcheck")
"""Set by `epcheck run`, or pytest-xdist's workers would import from the current folder."""


def given_options(config: pytest.Config) -> dict[str, Any]:
    values = {name: config.getoption(f"--ep-{name}") for name in ("path", *OPTIONS)}
    if is_xdist_worker(config):
        number = vars(config)["workerinput"]["workerid"].removeprefix("gw")
        slot = brief_of(config).get("slot", int(number) if number.isdecimal() else 0)
        values |= {**brief_of(config).get("options", {}), "slot": slot}
    return {name: value for name, value in values.items() if value is not None}


def brief_of(config: pytest.Config) -> dict[str, Any]:
    """What the controller has told this pytest-xdist worker."""
    return dict(getattr(config, "workerinput", {}).get("epcheck", {}))


def is_xdist_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


@contextmanager
def refusing_bad_input(config: pytest.Config) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        config.stash[REFUSAL] = str(error)
        if brief := brief_of(config):
            brief["line"].send(str(error))
        pytest.exit(f"epcheck: {error}", returncode=2)
