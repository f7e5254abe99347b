"""An open page follows its run, in real browsers."""

import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
from helpers import ISOLATED, command, probe, spec_of, wait_until, write_spec
from report.made_up import Session, learner, make_run, make_search, ramp

from slm_lab.report import live


@pytest.fixture
def going(monkeypatch):
    """A made-up run that is running, and whose pages are rewritten as fast as may be."""
    monkeypatch.setattr(live, "_BEAT", 0.3)
    monkeypatch.setattr(live, "_SHARE", 1)
    session = Session(ramp(20, 100), {"loss": ramp(2, 1), "kl": 0.01}, status="running")
    return make_run("run", session, session, status="running")


def evaluate_again(result, score):
    for session in (0, 1):
        with result.folder.table(0, session, "eval").open("a") as table:
            table.write(f"{score},60,31000,62,310,500,0\n")


def finish(result):
    shutil.copyfile(make_run("finished", learner(), learner()).folder.summary, "summary.json")
    Path("summary.json").replace(result.folder.summary)


def set_status(result, status):
    run = result.folder.read_summary()
    run.status = run.trials[0].status = status
    result.folder.write_summary(run)


@pytest.mark.integration
@pytest.mark.parametrize("ended", ["killed", "interrupted", "failed", "finished"])
@pytest.mark.sample(1)
def test_the_page_of_a_run_that_ended_follows_a_resume(browser, address, going, ended):
    set_status(going, "running" if ended == "killed" else ended)
    page = browser.new_page()
    page.goto(address(going.write_report(images=False)))
    assert page.locator("h1 .status").inner_text() == ended
    page.get_by_role("button", name="Wall time").click()
    pages = live.LivePages(going.folder)
    with going.folder.locked(), pages.beating(), pages.rewriting():
        set_status(going, "running")
        page.wait_for_selector("body[data-fate=alive] h1 .running")
        evaluate_again(going, 321)
        page.wait_for_selector("body[data-drawn=wall_t] .headline:has-text('321.0')")
    assert page.url == address(going.report_path)
    page.close()


@pytest.mark.integration
@pytest.mark.sample(1)
def test_a_page_sees_an_extension_that_ended_between_two_looks(browser, address):
    result = make_run("run", learner())
    page = browser.new_page()
    page.goto(address(result.write_report(images=False)))
    opened = result.report_path.stat().st_mtime
    longer = make_run("longer", learner(), learner())
    shutil.copytree(longer.path, result.path, dirs_exist_ok=True)
    os.utime(result.write_report(images=False), (opened, opened))  # to a server, it is within the same second
    page.wait_for_selector("#sessions tbody tr:nth-child(2)")
    page.close()


@pytest.mark.integration
@pytest.mark.parametrize(("copy", "requests"), [("report.html", 2), ("run/earlier.html", None)])
@pytest.mark.sample(1)
def test_a_copy_of_a_page_stays_as_it_was(browser, going, copy, requests):
    with going.folder.locked():
        shutil.copyfile(going.write_report(images=False), copy)
    (going.path / "info/pulse.js").write_text("pulse(null, {})")
    finish(going)
    going.write_report(images=False)
    page = browser.new_page()
    asked = []
    page.on("request", lambda request: asked.append(request.resource_type))
    page.on("pageerror", lambda error: asked.append("error"))
    page.goto(Path(copy).resolve().as_uri())
    page.wait_for_selector("body[data-drawn][data-fate=cutOff] .trace")
    page.wait_for_timeout(2500)
    assert page.locator("h1 .status").inner_text() == "unfinished"
    assert asked.count("document") <= 2 and "error" not in asked
    assert requests in (None, len(asked))
    page.close()


# Notes each frame in which a reader could see the word, and sets the reader's clock.
WATCH = """
const now = Date.now;
Date.now = () => now() + %d * 3600e3;
(function look() {
  if (document.querySelector("main")?.innerText.includes("running")) window.saidRunning = true;
  requestAnimationFrame(look);
})();
"""


@pytest.mark.integration
@pytest.mark.parametrize("hours_ahead", [3, -3])
@pytest.mark.sample(1)
def test_a_killed_run_never_says_running(browser, hours_ahead):
    result = make_search("run", trials=3)
    set_status(result, "running")
    with result.folder.locked():
        assert "1 running" in result.write_report(images=False).read_text()
    (result.path / "info/pulse.js").write_text(f"pulse({time.time()}, {{}})")
    page = browser.new_page()
    page.add_init_script(WATCH % hours_ahead)
    page.goto(result.report_path.as_uri())
    page.wait_for_selector("h1 .killed")
    assert page.evaluate("window.saidRunning") is None
    assert page.locator("#killed").is_visible() and "1 killed" in page.locator("header").inner_text()
    page.close()


@pytest.mark.integration
@pytest.mark.parametrize("hours_ahead", [3, -3])
@pytest.mark.sample(1)
def test_a_running_page_has_its_age_by_the_runs_clock(browser, going, hours_ahead):
    pages = live.LivePages(going.folder)
    page = browser.new_page()
    page.add_init_script(WATCH % hours_ahead)
    with going.folder.locked(), pages.beating():
        page.goto(going.write_report(images=False).as_uri())
        page.wait_for_selector("h1 .running")
        page.wait_for_selector("time.age:has-text('seconds ago')")
    assert page.evaluate("window.saidRunning")
    page.close()


@pytest.mark.slow
def test_a_page_follows_without_losing_the_readers_place(browser, address, going):
    page, pages, errors = browser.new_page(viewport={"width": 900, "height": 500}), live.LivePages(going.folder), []
    page.on("pageerror", lambda error: errors.append(error.message))
    place = "Math.round(document.querySelector('#diagnostics').getBoundingClientRect().top)"
    with going.folder.locked(), pages.beating():
        with pages.rewriting():
            wait_until(going.report_path.exists)
            page.goto(address(going.report_path))
            page.get_by_role("button", name="Wall time").click()
            page.get_by_text("The resolved spec").click()
            page.wait_for_selector("body[data-drawn=wall_t]")
            page.evaluate("Plotly.restyle(document.querySelector('.plot'), {visible: 'legendonly'}, [1])")
            page.evaluate("document.querySelector('#diagnostics').scrollIntoView(); scrollBy(0, 40)")
            run = going.folder.read_summary()
            run.warnings["new"] = "something that pushes the page down"
            going.folder.write_summary(run)
            evaluate_again(going, 321)
            page.wait_for_selector("body[data-drawn=wall_t] .headline:has-text('321.0')")
            assert (
                page.evaluate(place) == pytest.approx(-40, abs=2) and page.locator("#repeat details[open]").count() == 1
            )
            assert page.evaluate("document.querySelector('.plot').data[1].visible") == "legendonly"
            assert "seconds ago" in page.locator("header").text_content().replace("second ", "seconds ")
            finish(going)
        going.write_report(images=False)
    page.wait_for_selector("body[data-drawn=wall_t] h1 .finished")
    assert (page.evaluate(place), errors) == (pytest.approx(-40, abs=2), [])
    assert sum(twin.stat().st_size for twin in (going.path / "info/live").iterdir()) < 100
    page.close()


@pytest.mark.slow
def test_a_real_run_has_a_page_at_once_which_sees_it_killed(browser):
    Path("slow").touch()
    spec = write_spec(spec_of("A2C", probe("Gated"), frames=10**6))
    with subprocess.Popen(command("run", spec, "--out", "run")) as process:
        try:
            wait_until((report := Path("run/report.html").resolve()).exists)
            (page := browser.new_page()).goto(report.as_uri())
            page.wait_for_selector("#following:has-text('updating live')")
            assert page.locator("#killed").is_hidden()
        finally:
            process.kill()
    page.wait_for_selector("h1 .killed")
    assert page.locator("#killed pre").inner_text() == f"slm-lab resume {report.parent}"
    page.close()


@pytest.mark.ray
@pytest.mark.skipif(not ISOLATED, reason="Firefox calls home, so it starts only inside test/loopback-only")
def test_firefox_follows_a_page_from_disk(going):
    """Through Marionette, Firefox's own protocol: JSON after its length, on a port of this machine."""
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no Firefox on PATH")
    (profile := Path("profile").resolve()).mkdir()
    settings = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}
    (profile / "user.js").write_text(
        "".join(f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in settings.items())
    )

    def receive():
        return json.loads(stream.read(int(b"".join(iter(lambda: stream.read(1), b":")))))

    def ask(name, **arguments):
        message = json.dumps([0, 1, f"WebDriver:{name}", arguments])
        connection.sendall(f"{len(message)}:{message}".encode())
        _, _, error, answer = receive()
        assert error is None
        return answer.get("value")

    def shows(words):
        script = "return document.body.dataset.drawn && document.querySelector('.trace') && document.body.innerText"
        return words in (ask("ExecuteScript", script=script, args=[]) or "")

    pages, port = live.LivePages(going.folder), profile / "MarionetteActivePort"
    arguments = [firefox, "--headless", "--marionette", "--offline", "--no-remote", "--profile", profile]
    with subprocess.Popen(arguments, env=os.environ | {"HOME": str(profile)}) as process:
        try:
            wait_until(lambda: port.exists() and port.read_text())
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 60) as connection:
                stream = connection.makefile("rb")
                receive()
                ask("NewSession")
                with going.folder.locked(), pages.beating(), pages.rewriting():
                    wait_until(going.report_path.exists)
                    ask("Navigate", url=going.report_path.as_uri())
                    wait_until(lambda: shows("a return of 100.0"))
                    evaluate_again(going, 321)
                    wait_until(lambda: shows("a return of 321.0"))
        finally:
            process.terminate()
