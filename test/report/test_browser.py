"""Reports in a real headless Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from report.made_up import Session, learner, make_method, make_run, make_search, ramp

from slm_lab.cli.comparing import compare_runs

playwright = pytest.importorskip("playwright.sync_api", reason="the playwright package is not installed")

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = ("disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run")


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("there is no Chromium on PATH")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path, args=["--disable-gpu", *(f"--{f}" for f in OFFLINE)])
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a page or a run's report. The test then fails if the page logs anything or asks for anything but itself."""
    page, complaints, requests = browser.new_page(), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("request", lambda request: requests.append(request.url))

    def visit(report, width=1366):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((report if isinstance(report, Path) else report.write_report()).as_uri())
        page.wait_for_selector("body[data-drawn=frame]")
        return page

    yield visit
    address = page.url
    page.close()
    assert complaints == []
    assert requests == [address]


def test_figures_draw_and_the_switch_changes_their_axis(visit):
    page = visit(make_run("run", learner(entropy=ramp(0.7, 0.2)), learner(450, entropy=ramp(0.7, 0.3))))
    assert [plot.locator(".scatterlayer .trace").count() for plot in page.locator(".plot").all()] == [4, 4, 3]
    page.locator(".legend .traces", has_text="95% interval").first.click()  # that of two seeds starts hidden
    playwright.expect(page.locator(".plot").first.locator(".scatterlayer .trace")).to_have_count(5)
    assert page.locator(".xtitle").all_text_contents() == ["Frames"] * 3
    page.get_by_role("button", name="Wall time").click()
    page.wait_for_selector("body[data-drawn=wall_t]")
    assert page.locator(".xtitle").all_text_contents() == ["Wall time (s)"] * 3
    assert page.locator(".plot").last.evaluate("plot => plot.data[0].x.at(-1)") == 60


def test_thin_data_fits_a_phone(visit):
    sessions = Session([30], {"loss": [1.0]}), Session([50]), Session([np.nan]), Session([], status="failed")
    page = visit(make_run("run", *sessions, name="long_" * 20, status="failed"), width=360)
    assert page.locator(".plot").last.locator(".point").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_users_text_stays_text(visit):
    text = "</script><em class='mine'>a & b</em> {{ 1 + 1 }}"
    session = Session([30, 40], {text: [1, 2]}, status="failed", error=text)
    page = visit(make_run("run", session, name=text, env={"name": text}, status="failed"))
    assert page.locator(".mine").count() == 0
    for place in ("h1", ".headline", ".error pre", "#diagnostics h3", "details pre"):
        assert text in page.locator(place).text_content()
    assert page.title().startswith(text)


def test_a_searchs_figures_draw_and_its_table_sorts(visit):
    result = make_search("run")
    page, trials = visit(result), result.summary["trials"]
    assert [plot.locator(".trace").count() > 0 for plot in page.locator(".plot").all()] == [True] * 11

    def sorted_by(name):
        page.locator(".sortable").get_by_role("button", name=name).click()
        return [int(cell) for cell in page.locator(".sortable td:first-child").all_text_contents()]

    assert sorted_by("Trial") == list(range(12))
    assert sorted_by("lr") == sorted(range(12), key=lambda index: trials[index]["params"]["agent.net.lr"])
    rising = sorted(set(range(12)) - {1}, key=lambda index: trials[index]["score"])
    assert sorted_by("Score") == [*rising, 1]
    assert sorted_by("Score") == [*rising[::-1], 1]  # a trial with no score stays last


def test_a_search_fits_a_phone_and_its_text_stays_text(visit):
    text = "<b>'a'</b>"
    page = visit(make_search("run", trials=3, name=text, choices=("relu", text)), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("main b").count() == 0
    assert text in page.locator("#parameters .xtick").all_text_contents()
    assert text in page.locator("#failures pre").text_content()


def test_a_comparison_draws_sorts_and_fits_a_phone(visit):
    text = "<b>'a'</b>"
    runs = make_method("a", [90, 300, 400], text), make_method("b", [100])
    compare_runs([str(run.path) for run in runs], path := Path("page.html").resolve())
    page = visit(path, width=360)
    assert [plot.locator(".trace").count() > 0 for plot in page.locator(".plot").all()] == [True] * 4
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("main b").count() == 0 and text in page.locator(".legendtext").all_text_contents()
    page.get_by_role("button", name="Interquartile mean").click()
    assert page.locator(".sortable td:first-child").all_text_contents() == ["PPO", text]
