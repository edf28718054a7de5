"""The checkout's defaults."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not config.pluginmanager.has_plugin("epcheck"):
        return
    # Someone who asks for models or a suite doesn't mean epcheck's own tests as well.
    by_default = config.args_source is not pytest.Config.ArgsSource.ARGS
    if by_default and (config.option.ep_path or config.option.ep_suite):
        config.args = []
    # epcheck's own tests have no results, and must not delete those of the last run.
    paths = [config.invocation_params.dir / arg for arg in config.args]
    only_own_tests = paths and all(path.is_relative_to(config.rootpath / "tests") for path in paths)
    if not (config.option.ep_out or only_own_tests):
        config.option.ep_out = str(config.rootpath / "reports")
