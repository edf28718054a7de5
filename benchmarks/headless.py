"""Starts the machine's own Chromium without a window or a network, for tests and benchmarks."""

import shutil

from selenium import webdriver

MISSING = "chromium and chromedriver are not on the PATH"
_FLAGS = (
    "--headless",
    "--no-sandbox",  # containers have no user namespaces
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def is_installed() -> bool:
    return all(map(shutil.which, ("chromium", "chromedriver")))


def start() -> webdriver.Chrome:
    """Starts the browser. Selenium gets both programs' paths, so it downloads nothing."""
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser and driver):
        raise SystemExit(MISSING)
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in _FLAGS:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    options.add_experimental_option("perfLoggingPrefs", {"enablePage": False})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
