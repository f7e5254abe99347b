from pathlib import Path

import pandas as pd
import pytest
from report.made_up import Session, make_method, make_run, make_search, make_study
from report.reading import Page

from slm_lab.cli.app import main
from slm_lab.report.comparison.contrasts import ALL
from slm_lab.report.comparison.methods import read_comparison

GOOD, POOR = [400, 420, 440, 460, 500], [100, 120, 140, 160, 180]


def compared(*runs):
    return read_comparison([run.folder for run in runs])


def command(*arguments):
    with pytest.raises(SystemExit) as end:
        main(["compare", *arguments])
    return end.value.code


def test_the_command_prints_and_saves_and_leaves_the_runs_alone(capsys):
    runs = make_method("a", GOOD), make_method("b", [-score for score in POOR], "=SUM(1)", lr=0.5)

    def files():
        return {path: path.stat().st_mtime_ns for run in runs for path in (run.path, *run.path.rglob("*"))}

    before = files()
    assert command("a", "b", "--out", "new/both.html") == 0
    assert files() == before
    out = capsys.readouterr().out
    assert "PPO is best, with a final evaluation return of 444.0 (95% interval 396.2 to 491.8) on CartPole-v1" in out
    assert "584.0 higher than that of =SUM(1) (95% interval 497.3 to 670.7; 417%)" in out
    table = pd.read_csv("new/both.csv")
    assert table.method.tolist() == ["PPO", "'=SUM(1)"] and table.iqm.tolist() == pytest.approx([440, -140])
    page = Page(path=Path("new/both.html"))
    assert len(page.figures) == 4 and "agent.net.lr 0.001 0.5" in page.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a", "nowhere"], "not a run folder"),
        (["a", "--out", "a/report.html"], "inside the run folder"),
        (["a", "--out", "x.doc"], "ends in .html, .tex"),
        (["running"], "running is left out: it did not finish"),
    ],
)
def test_bad_input_is_explained(arguments, cause, capsys):
    make_method("a", [1]), make_run("running", Session([1], status="running"), status="running")
    assert command(*arguments) == 2
    assert cause in capsys.readouterr().err
    assert sorted(path.name for path in Path().iterdir()) == ["a", "running"]


@pytest.mark.parametrize(
    ("first", "second", "outcome"),
    [
        (GOOD[:1], POOR, "Too few seeds to tell"),
        (GOOD[:2], POOR[:2], "Too few seeds to tell"),
        (GOOD[:3], POOR[:3], "PPO is best"),
        (GOOD, [score - 10 for score in GOOD], "PPO is best"),
        (GOOD, [score - 10 for score in reversed(GOOD)], "No clear winner"),
    ],
)
def test_a_winner_needs_evidence(first, second, outcome):
    comparison = compared(make_method("a", first), make_method("b", second, "DQN"))
    assert comparison.outcome.startswith(outcome)
    assert (comparison.rows[0].interval.low is None) == (len(first) == 1)


def test_a_pilot_of_few_seeds_is_compared_by_the_means_that_are_shown():
    comparison = compared(make_method("a", [100, 102, 101]), make_method("b", [90, 91, 92, *[155] * 7], "A2C"))
    (contrast,) = comparison.contrasts
    assert contrast.gap.mean == pytest.approx(comparison.rows[0].mean - comparison.rows[1].mean)
    assert contrast.verdict != "worse" and "34.8 higher than that of PPO" in comparison.outcome


def test_a_seed_counts_once():
    runs = make_method("a", GOOD[:3]), make_method("b", GOOD[:3], name="again"), make_method("c", POOR[:2], seed=7)
    comparison = compared(*runs)
    assert comparison.table.seeds.tolist() == [5]
    assert "b repeats 3 seeds of the same spec, counted once." in comparison.notes


def test_a_distributed_trial_is_one_seed():
    (row,) = compared(make_method("a", [100, 200], meta={"distributed": "shared"})).rows
    assert (len(row.scores), row.group.frames, row.interval) == (1, 12_000, (150, None, None))


def test_a_search_counts_by_its_winners_fresh_seeds():
    assert compared(make_search("a", trials=3)).groups[0].scores == [440, 450, 460]


def test_scores_are_normalised_over_the_shared_environments():
    comparison = compared(
        make_method("a", [220, 220]),
        make_method("b", [120, 120], "DQN"),
        make_method("c", [-100, -100], env="Acrobot-v1", lr=0.5, random=-500),  # tuned, but the same method
        make_method("d", [-300, -300], "DQN", env="Acrobot-v1", random=-500),
        make_method("e", [1, 2], "DQN", env="Lonely-v0"),
    )
    assert [(row.method, row.environment, row.mean) for row in comparison.overall] == [
        ("PPO", ALL, 1),
        ("DQN", ALL, 0.5),
    ]
    assert "Lonely-v0 is left out of the ranking: not every method ran on it." in comparison.notes


def test_specs_of_one_algorithm_are_named_by_their_difference():
    comparison = compared(make_method("a", GOOD), make_method("b", POOR, lr=0.1, step=5000))
    assert comparison.methods == ["PPO (lr=0.001)", "PPO (lr=0.1)"]
    assert any("unequal budgets" in note for note in comparison.notes)


def test_thin_runs_with_nothing_in_common_make_a_whole_page():
    make_run("a", Session([30]), random=None), make_method("b", [5, 5], "DQN", env="Other-v0")
    assert command("a", "b") == 0
    page = Page(path=Path("comparison.html"))
    assert "the methods are not ranked" in page.text and list(page.figures)[-2:] == ["CartPole-v1", "Other-v0"]


def test_each_environment_has_a_verdict_of_its_own():
    runs = [make_method("a", GOOD), make_method("b", POOR, "DQN")]
    runs += [make_method("c", POOR, env="Other-v0"), make_method("d", GOOD, "DQN", env="Other-v0")]
    comparison = compared(*runs)
    assert comparison.outcome.startswith("No clear winner")
    assert comparison.outcome.endswith("Against DQN, PPO wins on CartPole-v1, and loses on Other-v0.")
    assert {name: text[:11] for name, text in comparison.outcomes.items()} == {
        "CartPole-v1": "PPO is best",
        "Other-v0": "DQN is best",
    }


def test_only_a_file_that_it_wrote_is_replaced(capsys, caplog):
    make_method("a", GOOD)
    for name in ("mine.csv", "own.html", "own.pdf"):
        Path(name).write_text("method,score\n")
    assert [command("a", "--out", name) for name in ("mine.html", "mine.csv", "own.html", "own.pdf")] == [0, 2, 2, 2]
    assert {Path(name).read_text() for name in ("mine.csv", "own.html", "own.pdf")} == {"method,score\n"}
    assert "mine.csv was not written by slm-lab" in caplog.text and "Table:" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "sign"),
    {
        "tex": b"\\toprule",
        "md": b"| PPO | 444.0",
        "csv": b"PPO,",
        "pdf": b"%PDF",
        "svg": b">PPO</text>",
        "png": b"PNG",
        "html": b"<main>",
    }.items(),
)
def test_every_kind_of_file_is_written_and_written_again(kind, sign):
    make_method("a", GOOD)
    assert [command("a", "--out", f"out.{kind}") for _ in range(2)] == [0, 0]
    assert sign in Path(f"out.{kind}").read_bytes()


def test_training_episodes_fill_the_curve_of_a_run_with_two_evaluations():
    make_run("a", Session([30, 90]))
    assert command("a") == 0
    assert len(Page(path=Path("comparison.html")).figures["CartPole-v1"]["PPO"]["x"]) == 10


def test_a_study_counts_by_its_variants():
    study = make_study("study", {("mine", "CartPole-v1"): GOOD})
    assert compared(study, make_method("a", POOR, "DQN")).methods == ["mine", "DQN"]


@pytest.mark.parametrize(("other_seeds", "verdict"), [(False, "not shown"), (True, "better")])
def test_one_seed_on_two_forms_of_an_environment_is_one_piece_of_evidence(other_seeds, verdict):
    runs = []
    for name, scores in (("PPO", [190, 240, 280, 330]), ("DQN", [150] * 4)):
        for form in (1, 2):
            env, agent = {"name": "CartPole-v1", "kwargs": {"form": form}}, {"algorithm": {"name": name}}
            sessions = [Session([score]) for score in scores]
            runs.append(make_run(f"{name}{form}", *sessions, env=env, agent=agent, seed=100 * form**other_seeds))
    overall = compared(*runs).contrasts[0]
    assert (overall.env, overall.verdict) == (None, verdict)


def test_runs_whose_episodes_were_cut_at_other_lengths_are_not_pooled():
    short, long = (make_method(f"run{limit}", GOOD, seed=limit, meta={"eval_max_t": limit}) for limit in (20, 200))
    assert compared(short, long).environments == ["CartPole-v1"]
    (summary := short.folder.read_summary()).warnings["evaluation cut"] = "they were cut"
    short.folder.write_summary(summary)
    assert compared(short, long).environments == ["CartPole-v1 cut at 20 steps", "CartPole-v1"]


def test_a_seed_that_repeats_with_another_score_is_named():
    first, same, other = make_method("first", GOOD), make_method("same", GOOD), make_method("other", POOR)
    warned = [note.split()[1] for note in compared(first, same, other).notes if "different scores" in note]
    assert warned == ["other"]


def test_an_axis_of_frames_and_gradient_steps_has_short_ticks():
    make_method("online", GOOD)
    folder = make_method("offline", POOR, "IQL").folder
    summary = folder.read_summary()
    summary.trials[0].offline = True
    folder.write_summary(summary)
    assert command("online", "offline", "--out", "curves.svg") == 0
    image = Path("curves.svg").read_text()
    assert ">Frames or gradient steps</text>" in image and ">4k</text>" in image


@pytest.mark.parametrize("suffix", ["html", "csv"])
def test_a_lone_surrogate_is_written_as_its_escape(suffix):
    make_method("a", GOOD, env="bad\udcff")
    assert command("a", "--out", f"out.{suffix}") == 0
    assert r"bad\udcff" in Path(f"out.{suffix}").read_text(encoding="utf-8")
