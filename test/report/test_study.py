"""A study's verdicts, page and paper files, from made-up scores."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from helpers import call
from report.made_up import Session, make_method, make_run, make_search, make_study
from report.reading import Page

import slm_lab
from slm_lab.lib import stats
from slm_lab.report.paper.files import Paper
from slm_lab.runs.files import write_json
from slm_lab.runs.summary import Cell

pytestmark = pytest.mark.integration

BASE = np.array([200, 260, 230, 210, 280, 240, 220])


def study(**variants):
    """Each variant's scores are the same on two environments."""
    return make_study("study", {(name, env): list(scores) for env in "AB" for name, scores in variants.items()})


def judged(result):
    return {(row.variant, row.env[:3]): row for row in result.verdicts_df.itertuples()}


def test_verdicts_have_their_direction_size_and_interval():
    wobble = np.array([3, -2, 5, -6, 1, 0, -1])
    found = judged(study(base=BASE, up=BASE + 150 + wobble, down=BASE - 150, near=BASE + 3 + wobble, same=BASE))
    assert [found[name, "A"].verdict for name in ("up", "down", "near", "same")] == [
        "better",
        "worse",
        "not shown",
        "not shown",
    ]
    up = found["up", "B"]
    paired = scipy.stats.ttest_rel(BASE + 150 + wobble, BASE)
    assert (up.effect, up.effect_share) == pytest.approx((150, 150 / BASE.mean()))
    assert up.p_value == pytest.approx(max(paired.pvalue, 2 / 4**7))
    near = scipy.stats.ttest_1samp(3 + wobble, 0)  # six gaps are shown, and six are left to share the 5%
    assert (found["near", "A"].effect_low, found["near", "A"].effect_high) == pytest.approx(
        near.confidence_interval(1 - 0.05 / 6)
    )
    assert found["down", "All"].effect == pytest.approx(-150 / (431 - 20))
    assert 7 < found["near", "A"].seeds_needed < 100
    assert found["same", "A"].remark == "Both have the same score."


def test_lower_may_be_better():
    scores = {("base", "A"): list(BASE), ("less", "A"): list(BASE - 150)}
    (row,) = judged(make_study("study", scores, meta={"objective": {"goal": "min"}})).values()
    assert (row.verdict, row.effect) == ("better", -150)


def test_what_breaks_a_constraint_is_never_better():
    scores = {("base", "A"): list(BASE), ("more", "A"): list(BASE + 150)}
    (row,) = judged(
        make_study("study", scores, meta={"objective": {"subject_to": {"return": {"at_most": 300}}}})
    ).values()
    assert (row.verdict, row.remark) == ("breaks a constraint", "On the objective alone: better.")
    reverse = make_study(
        "reverse", dict(reversed(scores.items())), meta={"objective": {"subject_to": {"return": {"at_most": 300}}}}
    )
    assert judged(reverse)["base", "A"].verdict == "keeps the constraints"


def test_a_failed_cell_is_shown_and_gives_no_verdict():
    scores = {("base", env): list(BASE) for env in "AB"} | {
        ("up", "A"): list(BASE + 150),
        ("up", "B"): [None, *BASE[1:] + 150],
    }
    found = judged(result := make_study("study", scores))
    assert [found["up", place].verdict for place in ("All", "A", "B")] == ["failed", "better", "failed"]
    assert all(
        words in Page(result).text
        for words in ("Failed variants up on B it broke", "6 of 7", "No verdict: up on B failed.")
    )
    assert (len(table := result.study_df), table[table.score.isna()].status.tolist()) == (28, ["failed"])
    assert "& failed &" in (result.write_paper() / "table.tex").read_text()


def test_a_cell_that_was_deleted_is_not_passed_over():
    shutil.rmtree((result := study(base=BASE, up=BASE + 150)).cell("up", "B").path)
    assert judged(result)["up", "All"].remark == "No verdict: up on B is missing."
    assert "missing" in Page(result).text


def test_while_seeds_are_added_the_earlier_verdicts_stand():
    result = study(base=BASE, up=BASE + 150)
    run = result.folder.read_summary()
    run.status, run.earlier_seeds, run.study.seeds = "interrupted", [7], 70
    result.folder.write_summary(run)
    assert "with 7 seeds." in (text := Page(result).text) and "Better: up," in text and "use only the first 7" in text


def test_a_stored_variant_that_was_scored_on_other_rewards_gets_no_verdict(caplog):
    result = study(base=BASE, up=BASE + 150)
    folder = result.cell("up", "A").folder
    write_json(folder.spec(0), folder.read_spec(0) | {"env": {"name": "A", "wrappers": [{"name": "Bonus"}]}})
    verdicts = [judged(result)["up", place].verdict for place in ("All", "A", "B")]
    assert verdicts == ["another task", "another task", "better"]
    assert "No verdict, since the variant was scored on a different task: up." in Page(result).text
    assert "different task" in (result.write_paper() / "table.tex").read_text() and "different task" in caplog.text
    assert slm_lab.compare(result.path).shared == ["B"]


def test_a_comparison_keeps_a_studys_equal_variants_and_its_labels_apart():
    result = study(base=BASE, same=BASE)
    for path in result.path.glob("cells/*/*_spec.json"):
        path.write_text(path.read_text().replace('"B"', '"A"'))
    comparison = slm_lab.compare(result.path)
    assert (comparison.methods, comparison.shared) == (["base", "same"], ["A [A]", "A [B]"])


def test_a_runs_table_says_that_seeds_failed():
    result = make_run("run", Session([30]), Session([40]), Session([], status="failed"), status="failed")
    assert "1 unfinished session left out" in (result.write_paper() / "table.md").read_text()


def test_few_seeds_say_that_nothing_could_be_shown():
    row = judged(study(base=BASE[:2], up=BASE[:2] + 150))["up", "A"]
    assert (row.verdict, row.effect) == ("not shown", 150) and np.isnan(row.effect_low or np.nan)
    assert row.remark == "A test needs at least 4 seeds, and this has 2."


def test_few_seeds_on_different_environments_can_show_a_gap_over_all():
    result = study(base=BASE[:3], up=BASE[:3] + 150)
    assert judged(result)["up", "All"].verdict == "better"
    for path in result.path.glob("cells/*/*_spec.json"):
        path.write_text(path.read_text().replace('"B"', '"A"'))
    assert judged(result)["up", "All"].verdict == "not shown"


def test_a_steady_gap_is_shown_however_the_seeds_vary():
    base = np.array([10, 9000, 350, -2000, 77, 4100])
    others = {name: base + np.random.default_rng(size).normal(0, size, 6) for size, name in enumerate("abc", 1)}
    found = judged(
        make_study("study", {(name, "A"): list(x) for name, x in {"base": base, "up": base + 3, **others}.items()})
    )
    assert (found["up", "A"].verdict, found["up", "A"].effect) == ("better", pytest.approx(3))


def test_a_lower_mean_is_never_better_and_its_collapse_is_named():
    scores = {("base", "A"): [100 + seed / 10 for seed in range(12)], ("risky", "A"): [110.0] * 11 + [-746.8]}
    result = make_study("study", scores)
    assert judged(result)["risky", "A"].verdict == "not shown"
    assert "risky on A: 1 of 12 seeds collapsed, to -746.8, while the other seeds average 110.0." in Page(result).text
    assert "uparrow" not in (result.write_paper() / "table.tex").read_text().partition("tabular")[2]


def test_winning_here_and_losing_there_is_said():
    scores = {("base", "A"): BASE, ("new", "A"): BASE + 100, ("base", "B"): BASE + 100, ("new", "B"): BASE}
    row = judged(result := make_study("study", {cell: list(x) for cell, x in scores.items()}))["new", "All"]
    assert (row.verdict, row.effect, row.remark) == ("mixed", 0, "It wins on A, and loses on B.")
    assert "new is better on A and new is worse on B" in Page(result).text


def test_a_third_variant_cannot_turn_a_mixed_verdict():
    for third in (200, 400):
        means = {("base", "A"): 100, ("a", "A"): 130, ("b", "A"): 110, ("base", "B"): 200, ("a", "B"): 150}
        scores = {cell: list(mean + BASE / 100) for cell, mean in (means | {("b", "B"): third}).items()}
        assert judged(make_study(f"study{third}", scores))["a", "All"].verdict == "mixed"


def test_a_breach_within_chance_is_said_to_be_and_so_is_the_baselines():
    scores = {("base", "A"): list(BASE + 1), ("near", "A"): list(BASE + 2)}
    result = make_study("study", scores, meta={"objective": {"subject_to": {"return": {"at_most": 235}}}})
    assert (
        "The constraint may be broken only by chance: near has return 236.3 (210.2 to 262.4)."
        in judged(result)["near", "A"].remark
    )
    text = Page(result).text
    assert (
        "The baseline breaks the constraint: return at most 235." in text
        and "though it may break the constraint only by chance" in text
    )


def test_rounding_errors_are_no_gap():
    scores = [0.1 + 0.2, 0.7, 30.1, 0.6]
    row = judged(make_study("study", {("a", "A"): scores, ("b", "A"): [0.3, 0.7, 30.1, 0.1 * 6]}))["b", "A"]
    assert (row.effect, row.remark) == (0, "Both have the same score.")


def test_a_failed_baseline_is_not_blamed_on_the_variant():
    result = make_study("study", {("base", "A"): [None, *BASE[1:]], ("up", "A"): list(BASE)})
    assert judged(result)["up", "A"].verdict == "baseline failed"
    assert "No verdict, since the baseline failed: up." in Page(result).text


def test_adding_seeds_and_a_variant_keeps_the_earlier_verdicts():
    result = study(base=BASE[:4], up=BASE[:4] + 150)
    before = result.verdicts_df
    run = result.folder.read_summary()
    run.status, run.earlier_seeds, run.study.seeds, run.study.added = "interrupted", [4], 9, ["x", "y"]
    for name in run.study.added:
        run.study.variants[name] = {}
        run.study.cells += [Cell(variant=name, env=env, folder=name + env) for env in "AB"]
    result.folder.write_summary(run)
    assert before.verdict.tolist() == ["better"] * 3
    assert result.verdicts_df.verdict.tolist() == ["better"] * 3 + ["unfinished"] * 6


def test_a_failed_cell_takes_no_environment_from_the_other_variants_figures():
    scores = {("base", "A"): BASE + 20, ("up", "A"): BASE, ("bad", "A"): BASE}
    scores |= {("base", "B"): BASE, ("up", "B"): BASE + 200, ("bad", "B"): [None, *BASE[1:]]}
    paper = Paper.of_study(make_study("study", {cell: list(x) for cell, x in scores.items()}).study())
    rows = {chart.title: chart.figure["layout"]["yaxis"]["ticktext"] for chart in paper.charts("scores")}
    assert rows["All (normalised)"] == ["up", "base", "bad (failed on B)"]
    assert rows["Scores on B"] == ["up", "base", "bad (failed)"]
    assert paper.charts("profile")[0].figure["layout"]["xaxis"]["title"]["text"].endswith("without bad")


def test_holms_correction():
    assert stats.holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


def test_the_page_opens_with_verdicts_and_its_cells_share_one_script():
    page = Page(result := study(base=BASE, up=BASE + 150))
    assert (
        "Against base, over 2 environments, with 7 seeds. The baseline's final evaluation return is 234.3" in page.text
    )
    assert "Better: up, normalised score +0.366" in page.text and "+37% of the scale" in page.text
    assert list(page.figures) == [
        *("Gaps over all environments", "Gaps on A", "Gaps on B", "A", "B"),
        *("All (normalised)", "Scores on A", "Scores on B", "Performance profile"),
    ]
    links = re.findall(r'<a href="(cells/[^"]+)"', page.source)
    assert [(result.path / link).stat().st_size < 200_000 for link in links] == [True] * 4


def test_a_study_sends_those_who_want_one_run_to_a_cell(capsys):
    result = study(base=BASE)
    for use in (result.metrics, lambda: slm_lab.load_policy(result.path)):
        with pytest.raises(slm_lab.InputError, match="Give the folder of one variant on one environment"):
            use()
    assert call(capsys, "export", "study")[0] == 2
    assert list(result.eval_df.columns[:3]) == ["variant", "env", "session"] and "only variant" in repr(result)


def test_an_index_lists_every_kind_of_folder(capsys):
    make_method("data/a", [100, 200]), make_search("data/deep/b", trials=3), make_study("data/c", {("x", "A"): [1]})
    make_run("data/d", Session([1], status="running"), status="running")
    make_method("data/e", [1]).folder.summary.write_text("{")
    assert call(capsys, "report", "data/")[:2] == (0, "data/index.html\n")
    page = Page(path=Path("data/index.html"))
    for words in (
        "5 runs in data",
        "finished 150.0 return, 2 sessions",
        "450.0 search",
        "study: 1 variant",
        "killed",
        "unreadable",
    ):
        assert words in page.text
    Path("data/index.html").write_text("mine")
    assert call(capsys, "report", "data")[0] == 2 and Path("data/index.html").read_text() == "mine"
