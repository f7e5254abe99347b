"""Reports in a real headless Chromium."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import numpy as np
import pytest
from helpers import spec_of
from report.made_up import Session, learner, make_method, make_run, make_search, make_study, ramp

import slm_lab
from slm_lab.cli.comparing import compare_runs
from slm_lab.report.index import write_index

pytestmark = pytest.mark.integration

playwright = pytest.importorskip("playwright.sync_api", reason="the playwright package is not installed")


@pytest.fixture
def visit(browser):
    """Opens a page or a run's report. The test then fails if the page logs anything or asks for more than its twin."""
    page, complaints, requests = browser.new_page(), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("request", lambda request: requests.append(request.url))

    def visit(report, width=1366):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((report if isinstance(report, Path) else report.write_report(images=False)).as_uri())
        page.wait_for_selector("body[data-drawn=frame]")
        return page

    yield visit
    address = page.url
    page.close()
    assert complaints == []
    twins = urljoin(address, "info/live/")
    assert [request for request in requests if not request.startswith(twins)] == [address]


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
    assert page.locator("#diagnostics .points dd").all_text_contents() == ["1"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_curves_of_one_point_are_numbers(visit):
    page = visit(make_run("run", Session([30], {"loss": [0.5]}), Session([50], {"loss": [1.5]})))
    evaluation, loss = (page.locator("figure", has=page.get_by_role("heading", name=n)) for n in ("Evaluation", "Loss"))
    numbers = "Mean 40.0 Session 0 30.0 Session 1 50.0 Random policy 20.0 Recorded once, at 1,000 frames."
    assert " ".join(evaluation.inner_text().split()).endswith(numbers)
    assert loss.locator("dd").all_text_contents() == ["1", "0.5", "1.5"]
    assert page.locator("figure:has(.plot) h3").all_text_contents() == ["Training"]


def test_a_short_run_has_curves(visit):
    meta = {"log_frequency": None, "eval_episodes": 1}
    result = slm_lab.run(spec_of("A2C", frames=1000, training_frequency=64, meta=meta), mode="dev")
    page = visit(result.report_path)
    points = page.locator("#diagnostics .plot").evaluate_all("plots => plots.map(plot => plot.data[0].x.length)")
    assert len(points) == page.locator("#diagnostics figure").count() > 3
    assert min(points) > 1 and max(points) == 15 and len(result.train_df) == 25  # crowded rows are averaged
    assert len(result.eval_df) == 1


def test_users_text_stays_text(visit):
    text = "</script><em class='mine'>a & b</em> {{ 1 + 1 }}"
    session = Session([30, 40], {text: [1, 2]}, status="failed", error=text)
    page = visit(make_run("run", session, name=text, env={"name": text}, status="failed"))
    assert page.locator(".mine").count() == 0
    for place in ("h1", ".headline", ".error pre", "#diagnostics h3", "#repeat details pre"):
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
    assert sorted_by("Return") == [*rising, 1]
    assert sorted_by("Return") == [*rising[::-1], 1]  # a trial with no score stays last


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
    page.get_by_role("button", name="Final evaluation return").click()
    assert page.locator(".sortable td:first-child").all_text_contents() == ["PPO", text]


@pytest.mark.sample(1)
def test_a_study_leads_to_its_cells_and_back(browser, address):
    text = "<b>'a'</b>"
    result = make_study("study", {(name, env): [100, 200, 300] for name in ("base", text) for env in "AB"})
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.goto(address(result.write_report(images=False)))
    page.wait_for_selector("body[data-drawn]")
    assert [plot.locator(".trace").count() > 0 for plot in page.locator(".plot").all()] == [True] * 9
    assert page.locator("main b").count() == 0 and page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".scrolls").evaluate_all("boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)")
    page.locator("#cells").get_by_role("link", name=text).first.click()
    page.wait_for_selector("#returns .trace")
    page.get_by_role("link", name="← study").click()
    page.wait_for_selector("#verdicts")
    page.close()


def test_an_index_sorts_and_filters(browser, address):
    for name, score, algorithm, day in ("a", 90, "PPO", 1), ("b", 400, "DQN", 2), ("c", 1000, "PPO", 3):
        result = make_method(f"data/{name}", [score], algorithm)
        run = result.folder.read_summary()
        run.started, run.tags = f"2026-01-0{day}T10:00:00", [f"tag {name}"]
        result.folder.write_summary(run)
    make_run("data/d", Session([], status="failed"), status="failed")
    (page := browser.new_page()).goto(address(write_index(Path("data").resolve())))

    def listed():
        return "".join(page.locator("tbody tr:visible td:first-child").all_text_contents())

    assert listed() == "cbda"
    page.get_by_role("button", name="Score").click()
    assert listed() == "abcd"
    filters = {"Algorithm": "dq", "Tag": "tag c", "Score from": "100", "Date to": "2026-01-02", "Environment": "x"}
    for (label, value), left in zip(filters.items(), ["b", "c", "bc", "abd", ""], strict=True):
        page.get_by_label(label).fill(value)
        assert listed() == left
        page.get_by_label(label).fill("")
    page.get_by_label("Status").select_option("failed")
    assert listed() == "d"
    page.close()


def index_of(**tags):
    for score, (name, labels) in enumerate(tags.items()):
        result = make_method(f"data/{name}", [100 + score])
        run = result.folder.read_summary()
        run.tags = labels
        result.folder.write_summary(run)
    return write_index(Path("data").resolve())


def first_cells(page):
    page.wait_for_selector("body[data-drawn]")
    return "".join(page.locator(".sortable tbody tr:visible td:first-child").all_text_contents())


def test_the_tag_filter_takes_whole_tags(visit):
    page = visit(index_of(a=["v1"], b=["v10", "new"], c=["new", "V1"], d=["first try", "it's <a>, b"], e=[]))
    found = {"v1": "ac", "v": "", "v1 new": "c", "new,v1, ": "c", "v1 v10": "", "first": "", " ": "abcde"}
    for text, runs in (found | {"it's <a>, b, first try": "d"}).items():
        page.get_by_label("Tags").fill(text)
        assert first_cells(page) == runs, text


def test_an_index_keeps_its_filters_and_its_order(browser, address):
    index = index_of(a=["x"], b=["x"], c=["x"], d=[])
    Path("data/b/report.html").write_text("a page")
    page = browser.new_page()
    page.goto(address(write_index(index.parent)))
    page.get_by_role("button", name="Score").dblclick()
    page.get_by_label("Tags").fill("x")
    page.get_by_label("Score from").fill("101")
    page.get_by_label("Status").select_option("finished")
    page.get_by_role("link", name="b").click()
    page.wait_for_url("**/report.html")
    for come_back in (page.go_back, page.reload):
        come_back()
        assert first_cells(page) == "cb"
        assert [page.get_by_label(name).input_value() for name in ("Tags", "Status")] == ["x", "finished"]
    page.get_by_label("Tags").fill("")
    page.reload()
    assert first_cells(page) == "dcb"
    page.close()


def test_a_search_keeps_its_order_after_a_visit_to_a_trial(browser):
    page = browser.new_page()
    page.goto(make_search("run", trials=3).write_report(images=False).as_uri())
    page.locator(".sortable").get_by_role("button", name="Trial").dblclick()
    page.locator(".sortable").get_by_role("link", name="1").click()
    page.wait_for_url("**/trials/1.html")
    page.go_back()
    assert first_cells(page) == "210"
    page.close()


def test_a_row_picks_its_trials_curve(visit):
    page = visit(make_search("run", trials=5))
    page.locator("tr[data-pick='3'] td").last.click()
    playwright.expect(page.locator(".pickable .legendtext", has_text="Trial 3")).to_have_count(2)
    assert page.locator(".pickable .plot").first.evaluate("plot => plot.data.at(-1).x.filter(Boolean).length") == 3


def test_a_keyboard_hides_a_line_and_saves_a_named_figure_and_the_spec(visit):
    page = visit(make_run("run", learner(), learner(450)))
    assert page.get_by_role("img", name="Training").count() == 1
    assert page.locator(".plot :is(a, button):not([tabindex='-1'])").count() == 0
    page.locator(".tools summary").first.press("Enter")
    page.get_by_label("Session 1").press("Space")
    playwright.expect(page.locator(".plot").first.locator(".scatterlayer .trace")).to_have_count(3)
    with page.expect_download() as figure:
        page.locator(".tools").get_by_role("button", name="Save SVG").press("Enter")
    assert (
        figure.value.suggested_filename == "trial_Training.svg" and "trial: Training" in figure.value.path().read_text()
    )
    with page.expect_download() as spec:
        page.get_by_role("link", name="Save it").click()
    assert json.loads(spec.value.path().read_text()) == json.loads(Path("run/trial_spec.json").read_text())


def test_a_command_follows_the_folder_and_dark_is_dark(visit):
    make_run("run", learner()).write_report(images=False)
    page = visit((Path("run").rename("it's moved") / "report.html").resolve())
    assert shlex.split(page.locator("#repeat .command").text_content())[2] == f"{Path.cwd()}/it's moved/trial_spec.json"
    page.emulate_media(color_scheme="dark")
    playwright.expect(page.locator("body")).to_have_css("background-color", "rgb(19, 20, 22)")


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="there is no pdftotext on PATH")
def test_print_has_whole_tables(visit):
    visit(result := make_search("run", trials=24)).pdf(path="page.pdf", format="A4")
    text = subprocess.check_output(["pdftotext", "page.pdf", "-"], text=True)
    assert all(f"{trial['params']['agent.algorithm.gamma']:.4g}" in text for trial in result.summary["trials"])
