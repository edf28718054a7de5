import headless
import pytest

from report.html.browser import Page


@pytest.fixture(scope="session")
def chromium():
    if not headless.is_installed():
        pytest.skip(headless.MISSING)
    with headless.start() as started:
        yield started


@pytest.fixture
def page(chromium, tmp_path):
    """Every test also shows that the page logged no error and asked for nothing but itself."""
    opened = Page(chromium, tmp_path)
    yield opened
    assert opened.console() == []
    assert opened.requests() == []
