"""PettingZoo's and OpenSpiel's own games."""

import runpy
from contextlib import closing

import numpy as np
import pytest
from helpers import HERE, checked, spec_of, train

from slm_lab.env import VecEnv

pytest.importorskip("pettingzoo")
RULES = HERE.parent / "spec" / "board_rules.py"


def openspiel(name):
    return {"name": "shimmy:OpenSpielCompatibilityV0", "kwargs": {"game_name": name}}


REPEATED = "repeated_game(stage_game=matrix_rps(),num_repetitions=5)"


@pytest.mark.parametrize(
    "name", ["kuhn_poker", "leduc_poker", "leduc_poker(players=3)", "tic_tac_toe", "goofspiel", REPEATED]
)
def test_openspiels_games_are_played_to_their_ends_and_paid_as_by_their_rules(name):
    spec = checked(spec_of("Random", openspiel(name), meta={"check_env": True}))
    assert spec.spaces.game.is_zero_sum and spec.spaces.game.terminates
    generator = np.random.default_rng(0)
    with closing(VecEnv(spec.source, spec.spaces, 1, training=False)) as envs:
        for seed in range(30):
            envs.reset([seed])
            finished = []
            while not finished:
                _, finished = envs.step(np.array([generator.choice(np.flatnonzero(envs.buffers.mask[0]))]))
            state = envs.instances[0].game_state
            assert state.is_terminal() and envs.adapter.matches[0].returns == pytest.approx(state.returns())
            assert state.num_players() == (3 if "3" in name else 2)


def test_a_poker_player_is_shown_its_information_state():
    spec = checked(spec_of("PPO", openspiel("leduc_poker")))
    env = spec.source.make()
    env.reset(seed=1)
    env.step(2)
    assert env.last()[0].tolist() == env.game_state.information_state_tensor()
    assert spec.spaces.obs.frame_size == 30


def test_perfect_tic_tac_toe_draws_with_itself_and_never_loses_to_random_play():
    meta = {"opponents": {"random": "random", "perfect": f"{RULES}:perfect"}}
    env = "pettingzoo.classic.tictactoe_v3:env"
    metrics = train(spec_of("Scripted", env, frames=10, meta=meta, policy=f"{RULES}:perfect")).evaluate().eval_metrics
    assert (metrics["draws_vs_perfect"], metrics["losses_vs_random"]) == (1, 0)


def test_the_blocker_wins_where_it_can_and_blocks_where_it_must():
    win_or_block = runpy.run_path(str(RULES))["win_or_block"]
    env = checked(spec_of("PPO", "pettingzoo.classic.connect_four_v3:env")).source.make()
    for moves, wanted in (([0, 6, 0, 6, 0], 0), ([0, 6, 0, 6, 0, 6], 0), ([2, 2, 1, 6, 4], 3)):
        env.reset()
        for move in moves:
            env.step(move)
        assert {win_or_block(env.last()[0]) for _ in range(10)} == {wanted}
