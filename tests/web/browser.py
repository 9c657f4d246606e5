"""Debian's Chromium, watched for console errors, requests to other hosts and serious axe-core findings."""

from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.needs import program

PATIENCE_MS = 90_000
# Chromium looks up no name but ours, whatever a page or the browser itself asks for.
FLAGS = ["--no-sandbox", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        yield browser
        browser.close()


class Visitor:
    def __init__(self, browser, site, **options):
        self.site, self.problems, self.requests = site, [], []
        self.page = page = browser.new_page(base_url=site, **options)
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else self.problems.append("alert"))

    def audit(self):
        found = Axe().run(self.page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert not serious, (self.page.url, [(each["id"], each["nodes"][0]["html"]) for each in serious])

    def refused(self, path, status):
        """Chromium logs the refusal itself as an error."""
        assert self.page.goto(path).status == status
        self.page.wait_for_load_state("networkidle")
        self.problems[:] = [each for each in self.problems if f"status of {status}" not in each]

    def leave(self):
        self.page.context.close()
        for aborted in [each for each in self.problems if each.startswith("htmx:sendAbort")]:
            self.problems.remove(aborted)  # a refresh gave way to a click, which htmx logs as two errors
            self.problems.remove(aborted.replace("sendAbort", "afterRequest"))
        assert not self.problems, self.problems
        assert not [url for url in self.requests if not url.startswith((self.site, "data:", "blob:"))]
