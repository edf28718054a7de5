"""The checkout's defaults, so that plain `pytest cases/` leaves its results in reports/."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.ep_out is None:
        config.option.ep_out = str(config.rootpath / "reports")
