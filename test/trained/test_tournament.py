"""Runs of rock, paper, scissors, as the terminal shows them and as `compare` plays them."""

import json
import math
import shutil
from pathlib import Path

import pytest
from helpers import call, spec_of, write_spec

import slm_lab
from slm_lab.trained import tournament

pytest.importorskip("pettingzoo")
pytestmark = pytest.mark.usefixtures("in_process")
HANDS = ("rock", "paper", "scissors")
GAME = """
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

class Hands(ParallelEnv):
    possible_agents = ["left", "right"]
    metadata = {}

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(np.ones(1, np.float32)), self.each({})

    def step(self, actions):
        paid = (0, 1, -1)[(actions["left"] - actions["right"]) % 3]
        self.agents = []
        rewards = {"left": paid, "right": -paid}
        return self.each(np.ones(1, np.float32)), rewards, self.each(True), self.each(False), self.each({})

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

def rock(obs): return 0
def paper(obs): return 1
def scissors(obs): return 2
"""


def spec_for(algorithm, against="rock", frames=20, meta=None, **keys):
    Path("hands.py").write_text(GAME)
    meta = {"opponents": {against: f"hands.py:{against}"}, "eval_episodes": 40} | (meta or {})
    return spec_of(algorithm, {"name": "hands.py:Hands"}, frames=frames, meta=meta, **keys)


def rule(hand, against="rock"):
    return slm_lab.run(spec_for("Scripted", against, policy=f"hands.py:{hand}"), out=f"{hand}_{against}").path


def test_three_rules_form_a_cycle(capsys, caplog):
    runs = [rule(hand) for hand in HANDS]
    status, printed, _ = call(capsys, "compare", *runs, "--json", "--games", 20)
    [played] = json.loads(printed)["tournaments"]
    assert status == 0 and "Playing 60 games" in caplog.text
    names = {hand: f"Scripted (policy=hands.py:{hand})" for hand in HANDS}
    pairs = {(row["player"], row["against"]): (row["wins"], row["losses"], row["return"]) for row in played["pairs"]}
    assert pairs[names["paper"], names["rock"]] == (20, 0, 1)
    assert pairs[names["paper"], names["scissors"]] == (0, 20, -1)
    assert pairs[names["paper"], "rock"] == (40, 0, 1)  # the fixed opponent, as it was scored
    assert set(played["cycle"]) == set(names.values()) and "form a cycle" in played["outcome"]
    assert "form a cycle" in Path("comparison.html").read_text()
    assert "form a cycle" in call(capsys, "compare", *runs)[1]
    assert slm_lab.compare(runs, games=0).tournaments == []


def test_runs_with_other_opponents_only_play_each_other(capsys):
    runs = [rule("paper", "rock"), rule("scissors", "rock"), rule("scissors", "paper")]
    comparison = slm_lab.compare(runs[0], runs[2])
    assert comparison.contrasts == []
    [played] = comparison.tournaments
    assert [opponent.name for opponent in played.opponents] == ["random"]
    assert "scissors" in played.players[0].name and "100 wins, 0 draws, 0 losses" in played.outcome
    status, _, said = call(capsys, "eval", runs[0], runs[2])
    assert status == 2 and "different opponents" in said
    assert "40 losses of 40 against rock" in call(capsys, "eval", runs[0], runs[1])[1]
    status, printed, _ = call(capsys, "eval", runs[0], runs[2], "-s", 'meta.opponents={"it": "hands.py:scissors"}')
    assert status == 0 and "40 draws, 0 losses of 40 against it" in printed


def test_one_player_is_rated_against_its_fixed_opponent(capsys):
    """40 wins and the extra draw are odds of 81 to 1."""
    [rated] = slm_lab.compare(rule("paper")).tournaments
    assert rated.ratings.rating.tolist() == pytest.approx([400 * math.log10(81), 0], abs=0.5)
    assert "763" in call(capsys, "compare", "paper_rock")[1]


def test_a_run_that_was_trained_again_plays_as_it_is_now():
    """The rule keeps a copy of the weights that it was scored against, which beat rock. The new ones beat paper."""

    def train_against(hand):
        shutil.rmtree("learner", ignore_errors=True)
        spec = spec_for("DQN", hand, frames=300, meta={"eval_frequency": 0}, training_start_step=32)
        spec["test"]["agent"]["opponent"] = f"hands.py:{hand}"
        return slm_lab.run(spec, out="learner").folder.weights(0, 0, best=False).resolve()

    weights = train_against("rock")
    spec = spec_for("Scripted", policy="hands.py:paper", meta={"opponents": {"old": str(weights)}})
    assert slm_lab.evaluate(slm_lab.run(spec, out="rule"))["mean"] == 0
    assert train_against("paper") == weights
    [played] = slm_lab.compare([Path("rule").resolve(), weights.parents[1]], games=20).tournaments
    [pair] = played.pairs[(played.pairs.player == "DQN #0") & (played.pairs.against == "Scripted")].itertuples()
    assert (pair.wins, pair.draws, pair.losses) == (20, 0, 0)


def test_a_learner_in_the_terminal_and_among_its_seeds(capsys, monkeypatch):
    path = write_spec(spec_for("PPO", frames=64, time_horizon=32, meta={"max_session": 3}))
    facts = call(capsys, "check", path)[1]
    assert "left against right" in facts and "the current policy in 50% of games" in facts and "Opponent pool:" in facts
    _, printed, said = call(capsys, "run", path, "--out", "run")
    assert "of 120 against rock" in printed and "of 40 against rock" in said
    assert "vs_rock" not in printed + said and ", return " not in said
    counts = json.loads(call(capsys, "eval", "run", "--json")[1])["opponents"]["rock"]
    assert counts["wins"] + counts["draws"] + counts["losses"] == counts["games"] == 40

    runs = ["run", rule("paper")]
    [played] = slm_lab.compare(runs).tournaments
    assert len(played.players) == 4 and played.pairs.equals(slm_lab.compare(runs).tournaments[0].pairs)
    own = played.pairs[(played.pairs.player == "PPO #0") & (played.pairs.against == "PPO #1")].iloc[0]
    assert min(own.wins, own.draws, own.losses) > 15  # both draw their actions, as they did when they were scored

    monkeypatch.setattr(tournament, "MOST_PLAYERS", 3)
    monkeypatch.setattr(tournament, "_MOST_MOVES", 120)
    [small] = slm_lab.compare(runs).tournaments
    assert "played 20 games" in small.method_note and "leaves out 1 later seed" in small.method_note

    shutil.rmtree("run/model")
    comparison = slm_lab.compare(runs)
    assert not comparison.tournaments and "did not play each other" in comparison.notes[-1]


def test_a_search_cannot_aim_at_the_training_return_of_self_play():
    spec = spec_for("PPO", frames=64, meta={"search_objective": "train_return", "max_trial": 2})
    with pytest.raises(slm_lab.InputError, match="self-play opponents improve"):
        slm_lab.run(spec, mode="search")
