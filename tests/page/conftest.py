import shutil

import pytest

from page.browser import Page, start_chromium


@pytest.fixture(scope="session")
def chromium():
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        pytest.skip("chromium and chromedriver are not on the PATH")
    with start_chromium(browser, driver) as started:
        yield started


@pytest.fixture
def page(chromium, tmp_path):
    """Every test also shows that the page logged no error and asked for nothing but itself."""
    opened = Page(chromium, tmp_path)
    yield opened
    assert opened.console() == []
    assert opened.requests() == []
