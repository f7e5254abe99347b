"""The transitions that a learner gets from a turn-based game, where the rewards are known."""

import numpy as np
import pytest
import torch
from helpers import RAW, RECURRENT, batches_trained_on, checked, game, in_games, spec_of, start, train, with_agent

import slm_lab
from slm_lab.lib.errors import InputError, RunError

pytest.importorskip("pettingzoo")
OWN = {"opponents": {"random": "random"}}


def episodes_of(env, steps=24, frames=400, **more):
    """Returns the set of the learner's whole episodes, as (seat, t, reward, next t, ending) for each of its moves."""
    spec = spec_of("PPO", env | RAW | {"num_envs": 2} | more, frames=frames, time_horizon=steps, training_epoch=1)
    session = start(spec)
    batches = batches_trained_on(session, frames)
    episodes = set()
    for column in range(2):
        moves = []
        for batch in batches:
            for t in range(steps):
                row = batch.map(lambda field, place=(t, column): field[place].tolist())
                assert row.weight == 1 and row.first == (not moves) and row.obs[0] == row.next_obs[0]
                ending = "terminated" * row.terminated + "truncated" * row.truncated
                moves.append((*row.obs, row.reward, row.next_obs[1], ending))
                if ending:
                    episodes.add(tuple(moves))
                    moves = []
    return episodes, set(session.scores.recent)


@pytest.mark.parametrize("steps", [1, 3, 24])
def test_a_move_gets_all_that_was_gained_until_the_next_however_rollouts_divide_it(steps):
    episodes, returns = episodes_of(game("Script"), steps)
    first = ((0, 0, 11, 2, ""), (0, 2, 1100, 4, "terminated"))  # its last 1000 comes from the other's move
    second = ((1, 1, 220, 3, ""), (1, 3, 2000, 4, "terminated"))
    assert episodes == {first, second}
    assert returns == {1111, 2222}  # with the 2 that the second was paid before it moved


def test_turns_need_not_alternate_and_a_third_player_may_never_move():
    episodes, returns = episodes_of(game("Script", order=[0, 0, 1, 0], players=3, opening=0.5))
    first = ((0, 0, 1, 1, ""), (0, 1, 110, 3, ""), (0, 3, 1000, 4, "terminated"))
    assert episodes == {first, ((1, 2, 2200, 4, "terminated"),)}
    assert returns == {1111.5, 2223, 3334.5}


def test_a_player_that_leaves_early_ends_there_and_the_others_play_on():
    episodes, returns = episodes_of(game("Script", order=[0, 1, 2, 1], players=3, leaves=[0, 2]))
    assert ((0, 0, 11, 2, "terminated"),) in episodes
    assert ((1, 1, 220, 3, ""), (1, 3, 2000, 4, "terminated")) in episodes
    assert returns == {11, 2222, 3333}


def test_a_time_limit_keeps_its_bootstrap():
    episodes, _ = episodes_of(game("Script", cut=True))
    assert {moves[-1] for moves in episodes} == {(0, 2, 1100, 4, "truncated"), (1, 3, 2000, 4, "truncated")}
    episodes, returns = episodes_of(game("Script"), max_t=1)
    assert episodes == {((0, 0, 11, 2, "truncated"),), ((1, 1, 220, 3, "truncated"),)}  # on the learner's own turn
    assert returns == {11, 222}


def test_players_that_are_removed_without_a_last_turn_still_hear_of_their_rewards():
    _, returns = episodes_of(game("Script", fault="vanishes"))
    assert returns == {1111, 2222}


@pytest.mark.parametrize(
    ("fault", "told"),
    [("remembers", "again at its next turn"), ("stays", "does not remove it"), ("never pays", "would never give")],
)
def test_a_game_that_breaks_the_interface_is_refused(fault, told):
    with pytest.raises(InputError, match=told):
        checked(spec_of("PPO", game("Script", fault=fault), meta={"check_env": True}))


def test_a_game_that_only_claims_to_be_parallel_is_refused():
    with pytest.raises(InputError, match=r"is_parallelizable.*observation of 'p1' changes"):
        checked(spec_of("PPO", game("FlaggedNim"), meta={"check_env": True}))


def test_a_metric_counts_the_learners_own_moves_or_is_refused():
    def taking_one(name):
        return spec_of(
            "Scripted", game(name), frames=50, meta={"metrics": {"taken": "sum"}}, policy=in_games("nim_one")
        )

    session = train(taking_one("Nim"))
    session.evaluate()
    assert all(episode.metrics["taken"] == episode.length for episode in session.evaluation.episodes)
    with pytest.raises(RunError, match="the next move removed it"):
        train(taking_one("WipingNim"))


def test_a_frame_is_any_players_move(monkeypatch):
    session = start(spec_of("PPO", game("Nim") | {"num_envs": 3}))
    cls = type(session.driver.envs.vec.instances[0])
    opening = sum(env.t for env in session.driver.envs.vec.instances)
    moves = []
    move = cls.move
    monkeypatch.setattr(cls, "move", lambda *arguments: moves.append(1) or move(*arguments))
    session.advance(1000)
    assert session.frame == opening + len(moves)
    assert 1000 <= session.frame < 1000 + 3 * 3


@pytest.mark.parametrize("mask_in", ["obs", "info"])
def test_masks_are_stored_and_an_empty_one_at_the_end_is_not(mask_in):
    spec = spec_of("PPO", game("Nim", mask_in=mask_in) | RAW, time_horizon=200, training_epoch=1)
    [batch] = batches_trained_on(start(spec), 550)
    for obs, mask, is_over in ((batch.obs, batch.mask, False), (batch.next_obs, batch.next_mask, batch.terminated)):
        allowed = obs[..., :1] >= torch.tensor([1, 2, 3])
        assert (mask == allowed | torch.as_tensor(is_over)[..., None]).all()
    assert set(batch.reward[batch.terminated].tolist()) == {-1, 1} and not batch.reward[~batch.terminated].any()


def test_a_loser_learns_of_its_loss_and_values_are_discounted_by_own_moves():
    agent = {"opponent": in_games("nim_perfect")}
    spec = spec_of("DQN", game("Nim") | RAW, frames=12_000, meta={"compile": True}, gamma=0.5, num_step_returns=1)
    policy = slm_lab.load_policy(slm_lab.run(with_agent(spec, **agent), mode="dev").path, best=False)
    values = [policy.value({"stones": stones, "action_mask": np.ones(3)}) for stones in (4, 8, 5, 9)]
    assert values == pytest.approx([-1, -0.5, 0.5, 0.25], abs=0.08)


@pytest.mark.parametrize("algorithm", ["PPO", "DoubleDQN"])
@pytest.mark.sample(1)
def test_self_play_learns_nim(algorithm):
    meta = {"compile": True, "opponents": {"perfect": in_games("nim_perfect")}, "eval_sample": False}
    session = train(spec_of(algorithm, game("Nim"), frames=30_000, meta=meta))
    metrics = session.evaluate().eval_metrics
    assert (metrics["wins_vs_perfect"], metrics["losses_vs_perfect"]) == (0.5, 0.5)  # each game in which it starts


@pytest.mark.parametrize(("net", "env"), [(RECURRENT, {}), (None, {"frame_stack": 2})])
@pytest.mark.sample(1)
def test_each_player_has_a_memory_of_its_own(net, env):
    """It beats random play by naming its cue, and then draws with its copy, which has other cues to name."""
    meta = {"compile": True, "eval_sample": False} | OWN
    spec = spec_of(
        "PPO", game("Recall") | env, net=net, frames=16_000, meta=meta, entropy_coef_spec=0.001, training_epoch=10
    )
    session = train(with_agent(spec, self_play={"pool": 1, "frequency": 1000}))
    assert session.evaluate().eval_metrics["losses_vs_random"] == 0
    assert np.mean(np.array(session.scores.recent) == 0) > 0.9


def test_an_opponents_forbidden_move_ends_the_run():
    with pytest.raises(RunError, match="nim_illegal returned 2, which the action mask forbids"):
        train(with_agent(spec_of("PPO", game("Nim")), opponent=in_games("nim_illegal")))
