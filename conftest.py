"""The checkout's defaults."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin("epcheck"):
        return
    config.option.ep_out = config.option.ep_out or str(config.rootpath / "reports")
    # Someone who asks for models or a suite doesn't mean epcheck's own tests as well.
    by_default = config.args_source is not pytest.Config.ArgsSource.ARGS
    if by_default and (config.option.ep_path or config.option.ep_suite):
        config.args = []
