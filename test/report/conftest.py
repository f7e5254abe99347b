import functools
import http.server
import shutil
import threading
from pathlib import Path

import pytest

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = ("disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="the playwright package is not installed")
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path, args=["--disable-gpu", *(f"--{f}" for f in OFFLINE)])
        yield chromium
        chromium.close()


@pytest.fixture(params=["disk", "server"])
def address(request):
    """Gives the address of a file in the working folder, on disk or on a static server."""
    if request.param == "disk":
        yield lambda path: Path(path).resolve().as_uri()
        return
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield lambda path: f"http://127.0.0.1:{server.server_port}/{Path(path).resolve().relative_to(Path.cwd())}"
        server.shutdown()
