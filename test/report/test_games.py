"""Pages, findings and standings of games, from made-up tables."""

import numpy as np
import pytest
from report.made_up import Session, make_run, ramp

import slm_lab
from slm_lab.lib.games import Record
from slm_lab.report.games.section import rate_evaluations
from slm_lab.report.games.tournament import Match, Player, Tournament
from slm_lab.report.outcome import Outcome
from slm_lab.runs.files import write_json

EVEN = (0.44, 0.12)  # the shares of wins and of draws
ROWS = 30


def metrics_of(shares, stake=1.0):
    metrics = {}
    for name, (wins, draws) in shares.items():
        losses = 1 - wins - draws
        metrics |= {f"vs_{name}": stake * wins - losses, f"wins_vs_{name}": wins}
        metrics |= {f"draws_vs_{name}": draws, f"losses_vs_{name}": losses}
    return metrics


def game(*seeds, path="run", random=None, takes_turns=True, stake=1.0, spread=0.9, columns=None, entropy=0.05):
    """A seed has the curves of its wins and draws, by opponent. Its training return is noise around 0."""
    names = list(seeds[0])
    curves = [
        metrics_of({name: np.broadcast_arrays(*seed[name], np.ones(ROWS))[:2] for name in seed}, stake)
        for seed in seeds
    ]
    returns = [np.mean([metrics[f"vs_{name}"] for name in names], axis=0) for metrics in curves]
    sessions = [Session(own, columns or {}, metrics=metrics) for own, metrics in zip(returns, curves, strict=True)]
    baseline = metrics_of(random or dict.fromkeys(names, EVEN))
    opponents = {name: name if name == "random" else f"rules.py:{name}" for name in names}
    result = make_run(
        path,
        *sessions,
        random=np.mean([baseline[f"vs_{name}"] for name in names]),
        random_metrics=baseline,
        random_count=100,
        step=10_000,
        agent={"algorithm": {"name": "PPO", "entropy_coef_spec": {"start_val": entropy}}, "self_play": {"pool": 10}},
        meta={"opponents": opponents, "eval_episodes": 100 * len(names)},
    )
    for session in result.trial().sessions:
        session.eval.assign(total_reward_std=spread).to_csv(result.folder.table(0, session.index, "eval"), index=False)
        session.train.filter(regex="^(?!info)").to_csv(result.folder.table(0, session.index, "train"), index=False)
        noise = np.random.default_rng(0).normal(0, 0.1, len(session.episodes))
        session.episodes.assign(total_reward=noise).to_csv(result.folder.episodes(0, session.index), index=False)
    action = {"kind": "discrete", "choices": [3]}
    write_json(result.folder.spaces(0), {"action": action, "game": {"takes_turns": takes_turns, "teams": [0, 1]}})
    return result


def kinds(*seeds, **options):
    return [finding.kind for finding in game(*seeds, **options).findings()]


LEARNS = {"random": (ramp(0.44, 0.95, 0.95, 0.95), 0.02)}
UNDECIDED = {"entropy": 1.09, "entropy_coef": 0.05, "reward_size": 0.5}


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (LEARNS, {}),
        ({"perfect": (0, ramp(0.1, 1, 1, 1))}, {"random": {"perfect": (0, 0.1)}}),
        ({"perfect": (0, 1)}, {"random": {"perfect": (0, 0.1)}, "spread": 0}),
        ({"random": (0.75, 0.05), "perfect": (0, 0)}, {"random": {"random": (0.5, 0.12), "perfect": (0, 0.15)}}),
        ({"random": (1 / 3, 1 / 3)}, {"takes_turns": False, "columns": UNDECIDED}),
        (
            {"random": (ramp(0.45, 0.6, 0.6, 0.45, 0.45), 0)},
            {"stake": 1.3 + 0.1 * np.sin(np.arange(ROWS)), "spread": 1.4},
        ),
    ],
    ids=["learns", "learns to draw", "always draws", "one is unbeatable", "random is best", "poker"],
)
def test_a_healthy_game_has_no_findings(seed, options):
    assert kinds(seed, **options) == []


@pytest.mark.parametrize(
    ("seeds", "options", "expected"),
    [
        ([{"random": EVEN}], {}, ["no_better_than_random"]),
        ([{"random": (ramp(0.44, 0.85, 0.85, 0.44, 0.44), 0.1)}], {}, ["late_collapse"]),
        ([{"random": (ramp(0.44, 0.88), 0.1)}], {}, ["still_improving"]),
        ([{"random": (0.85, 0.1)}, {"random": (0.5, 0.1)}], {}, ["seeds_disagree"]),
        (
            [{"random": EVEN}],
            {"columns": UNDECIDED | {"entropy_coef": 2.0}, "entropy": 2.0},
            ["exploration_never_ended", "no_better_than_random"],
        ),
    ],
)
def test_troubles_show_in_the_evaluations(seeds, options, expected):
    assert kinds(*seeds, **options) == expected


def test_rivals_that_train_as_a_team_are_told_of_self_play():
    lead = ramp(0, 1, 0)
    session = Session(0 * lead, {"reward_size": 0.3}, metrics={"return_left": lead, "return_right": -lead})
    result = make_run("run", session, random=0, meta={"objective": {"metric": "return_left"}})
    write_json(result.folder.spaces(0), {"multi_agent": {"groups": [{}]}})
    [finding] = result.findings()
    assert "agent.self_play=true" in finding.advice and "Leave out meta.objective" in finding.advice


def test_the_page_has_the_results_once_and_no_training_return():
    result = game({"random": (0.9, 0.06), "<i>": (0, 1)})
    random, perfect = Outcome(result.folder.read_summary(), result.trial()).results
    assert str(random) == "90 wins, 6 draws, 4 losses of 100 against random"
    assert perfect.shares[2] == pytest.approx((0, 0, 1 - 0.025**0.01))
    page = result.write_report(images=False).read_text().partition("<main>")[2].partition("</main>")[0]
    assert "82% to 95%" in page and "<h3>Rating</h3>" in page and "<h3>Against &lt;i&gt;</h3>" in page
    for words in ("wins_vs", "vs_random", "Training return", "<h3>Training</h3>", "Strength", "<i>"):
        assert words not in page


def test_seeds_that_differ_widen_a_share():
    result = game(*({"random": (wins, 0)} for wins in (0.6, 0.75, 0.9)))
    [row] = Outcome(result.folder.read_summary(), result.trial()).results
    assert row.record == (225, 0, 75) and row.shares[0].low == pytest.approx(0.75 - 4.303 * 0.15 / 3**0.5, abs=1e-3)


def test_evaluations_are_rated_above_random():
    ratings = rate_evaluations(game({"even": (0.5, 0), "random": (0.7525, 0)}).trial())
    assert [ratings[key].value for key in ("random", (0, 0), "even")] == pytest.approx([0, 190.85, 190.85], abs=0.01)


def test_returns_against_other_opponents_get_no_verdict():
    runs = [game(*[{name: (wins, 0)}] * 4, path=name) for name, wins in (("random", 0.9), ("perfect", 0.1))]
    comparison = slm_lab.compare(runs, games=0)
    assert comparison.environments == ["CartPole-v1 against random", "CartPole-v1 against perfect"]
    assert comparison.contrasts == []


def test_a_rule_that_was_edited_is_another_opponent():
    runs = [game({"best": (0.5, 0)}, path=path) for path in "abc"]
    for run, text in zip(runs, ("best = 1", "best = 1\nunused = 2", "best = 2"), strict=True):
        run.folder.code.mkdir(exist_ok=True)
        (run.folder.code / "rules.py").write_text(text)
    assert [len(group.trials) for group in slm_lab.compare(runs, games=0).groups] == [2, 1]


def tournament_of(**methods):
    """Each seed has a true rating, and gets just the points that it should."""
    true = {Player("random"): 0}
    for method, ratings in methods.items():
        true |= {Player(f"{method} #{i}", method, True, True): rating for i, rating in enumerate(ratings)}
    matches = {}
    for player in list(true)[1:]:
        for other in true:
            score = 1 / (1 + 10 ** ((true[other] - true[player]) / 400))
            if other is not player:
                matches[player, other] = Match(Record(10_000 * score, 0, 10_000 * (1 - score)), 2 * score - 1)
    return Tournament("game", matches, "")


def test_a_method_is_judged_by_its_seeds_however_many_games_there_are():
    unsteady = tournament_of(a=[100, 300, 500], b=[190, 200, 210])
    assert unsteady.standings[0].rating == pytest.approx((300, 300 - 497, 300 + 497), abs=2)
    assert "not significantly better than b" in unsteady.outcome
    assert "is significantly better than b" in tournament_of(a=[290, 300, 310], b=[190, 200, 210]).outcome
    single = tournament_of(a=[500], b=[100])
    assert "too few seeds" in single.outcome and single.standings[0].rating.low is None
