import os
from contextlib import ExitStack, closing

import pytest

from support import Epcheck, open_run_context, provider_table

pytest_plugins = ["pytester"]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("GITHUB_ACTIONS", None)  # or the failures that tests plant would be annotated


_SLOW_FIXTURES = {"epcheck", "page", "pytester", "wheel"}


def pytest_itemcollected(item):
    """A test that runs the command, a browser or a build takes seconds."""
    if not _SLOW_FIXTURES.isdisjoint(item.fixturenames):
        item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """On a user's machine a provider may be missing. In CI that would hide tests."""
    report = yield
    if report.skipped and os.environ.get("EPCHECK_TEST_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True, scope="session")
def answer_cache(tmp_path_factory):
    os.environ["EPCHECK_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def epcheck(tmp_path):
    return Epcheck(tmp_path)


@pytest.fixture
def needs(epcheck):
    """Configures a real provider for the `epcheck` fixture, or skips the test."""
    return lambda name: epcheck.configure(provider_table(name))


@pytest.fixture
def run_context_with(tmp_path):
    """Opens run contexts, each with a configuration and options, and closes them."""
    with ExitStack() as stack:
        yield lambda *config, **options: stack.enter_context(
            closing(open_run_context(tmp_path, *config, **options))
        )
