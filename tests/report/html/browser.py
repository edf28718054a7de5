"""Headless Chromium on a report.html, used as a reader would use it."""

import json

from selenium.webdriver.common.by import By

from epcheck.report.html import render


class Page:
    def __init__(self, driver, folder):
        self.driver, self.folder = driver, folder
        self.opened = []
        self.requests()  # those of the browser's own first tab

    def open(self, run, hash="", *, width=1300, dark=False, scripts=True):
        path = self.folder / f"report{len(self.opened)}.html"
        path.write_text(render(run), encoding="utf-8")
        return self.open_file(path, hash, width=width, dark=dark, scripts=scripts)

    def open_file(self, path, hash="", *, width=1300, dark=False, scripts=True):
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        self.opened.append(path.as_uri())
        self.driver.get(path.as_uri() + hash)
        return self

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        """Of what is laid out, with runs of white space as one space."""
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((node) => node.checkVisibility())
            .map((node) => node.innerText ?? node.textContent)"""
        return [" ".join(text.split()) for text in self.run(script, selector)]

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def count(self, selector):
        return self.run("return document.querySelectorAll(arguments[0]).length", selector)

    def in_view(self, selector):
        """True if the first match is within the window, and nothing covers its corners."""
        script = """const node = document.querySelector(arguments[0]);
            const { left, top, right, bottom } = node.getBoundingClientRect();
            return [[left + 3, top + 3], [right - 3, bottom - 3]]
                .every((point) => node.contains(document.elementFromPoint(...point)))"""
        return self.run(script, selector)

    def hash(self):
        return self.run("return location.hash")

    def find(self, selector):
        found = self.driver.find_element(By.CSS_SELECTOR, selector)
        self.run("arguments[0].scrollIntoView({block: 'center'})", found)
        return found

    def click(self, selector):
        self.find(selector).click()
        self.settle()

    def press(self, *keys):
        self.driver.switch_to.active_element.send_keys(*keys)

    def settle(self):
        """Charts and folds are drawn in the next frame."""
        frames = "requestAnimationFrame(() => requestAnimationFrame(() => arguments[0]()))"
        self.driver.execute_async_script(frames)

    def console(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        events = (json.loads(e["message"])["message"] for e in self.driver.get_log("performance"))
        sent = (e["params"] for e in events if e["method"] == "Network.requestWillBeSent")
        urls = (each["request"]["url"] for each in sent if each["documentURL"].startswith("file:"))
        return [url for url in urls if url not in self.opened and not url.startswith("data:")]
