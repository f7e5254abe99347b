import pytest

from slm_lab.report import browser


@pytest.fixture(autouse=True)
def chromium(monkeypatch):
    """The path of the machine's browser, if any. Reports find none, and so draw no images, unless a test says so."""
    path = browser.find_browser()
    monkeypatch.setattr(browser, "find_browser", lambda: None)
    return path
