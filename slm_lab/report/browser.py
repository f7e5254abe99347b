"""Figures as PNG images, all drawn in one launch of a headless Chromium or Chrome."""

import base64
import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from slm_lab.report.figures import Figure
from slm_lab.report.page import render

TIME_LIMIT = 30.0  # seconds
_BROWSERS = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
# Even with the first four, Chromium tries its maker's services. The last two leave it no address to reach.
_OFFLINE = (
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
)
_UNATTENDED = (
    *("--headless", "--disable-gpu", "--disable-extensions", "--disable-crash-reporter", "--disable-dev-shm-usage"),
    *("--no-first-run", "--password-store=basic", "--use-mock-keychain"),
)
# A headless browser still builds its toolbar and spare processes, unless told not to. It ignores names that it lacks.
_LEAN = (
    *(
        "--disable-software-rasterizer",
        "--disable-default-apps",
        "--disable-component-extensions-with-background-pages",
    ),
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI,"
    "SpareRendererForSitePerProcess",
)


def find_browser() -> str | None:
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


def draw(figures: Sequence[Figure], browser: str) -> list[bytes]:
    """The page turns each figure into an image and writes those out as text, which the browser then prints."""
    with tempfile.TemporaryDirectory(prefix="slm-lab-", ignore_cleanup_errors=True) as scratch:
        page = Path(scratch, "images.html")
        page.write_text(render("images.html", figures=figures), encoding="utf-8")
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []  # Chromium will not start as root with it
        options = [*_OFFLINE, *_UNATTENDED, *_LEAN, *sandbox, f"--user-data-dir={scratch}/profile"]
        printed = _output_of([browser, *options, "--virtual-time-budget=60000", "--dump-dom", page.as_uri()], scratch)
    images = [base64.b64decode(image) for image in re.findall(rb"<output>data:image/png;base64,(.*?)<", printed)]
    if len(images) != len(figures):
        raise RuntimeError(f"{browser} drew {len(images)} of {len(figures)}")
    return images


def _output_of(command: list[str], scratch: str) -> bytes:
    with tempfile.TemporaryFile(dir=scratch) as output:  # a pipe would stay open while any of its helpers lived
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"XDG_CONFIG_HOME": scratch},
            start_new_session=True,
        )
        try:
            process.wait(TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"{command[0]} took over {TIME_LIMIT:g} s") from None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return output.read()
