"""Whom a learner trains against and is scored against."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import RECURRENT, call, checked, digests, game, in_games, spec_of, start, train, with_agent, write_spec
from resuming import assert_resumes_exactly, record, reopened, small

import slm_lab
from slm_lab.build.factories import make_algorithm
from slm_lab.build.footprint import pool_bytes
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import collect_warnings
from slm_lab.trained.policy import LoadedPolicy

pytest.importorskip("pettingzoo")
PLAYED = {"check_env": True}
POOL = {"pool": 2, "frequency": 30}
SEAT = {"wrappers": ["slm_lab.extend:ShowSeat"]}


def rule(name, env, **meta):
    return spec_of("Scripted", env, frames=10, meta=PLAYED | meta, policy=in_games(name))


def test_an_evaluation_plays_each_opponent_equally_often_in_each_seat():
    opponents = {"perfect": in_games("nim_perfect"), "slow": in_games("nim_one")}
    session = train(rule("nim_perfect", game("Nim"), opponents=opponents, eval_episodes=37))
    summary = session.evaluate()
    values = summary.eval_episodes.values
    assert Counter(values["vs_perfect"]) == {1: 10, -1: 10, None: 20}  # whoever starts wins
    assert values["vs_slow"].count(None) == 20
    assert summary.eval_metrics["wins_vs_perfect"] == summary.eval_metrics["losses_vs_perfect"] == 0.5
    assert summary.eval_metrics["vs_slow"] > 0.5
    assert summary.eval_return == pytest.approx(summary.eval_metrics["vs_slow"] / 2)


def test_a_game_that_ends_before_the_learners_move_counts_in_an_evaluation(capsys):
    spec = spec_of("PPO", game("Script", order=[0, 1], players=3), frames=50, meta={"eval_episodes": 6})
    folder = slm_lab.run(spec, mode="dev").path
    result = slm_lab.evaluate(folder, 6, trace="trace.csv")
    assert (result["returns"], result["lengths"]) == ([11, 22, 33] * 2, [1, 1, 0] * 2)
    assert result["episode_metrics"]["wins_vs_random"] == [0, 0.5, 1] * 2
    assert pd.read_csv("trace.csv").episode.tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("teams", "opponents", "score"),
    [([0, 1, 0, 1], {"other": "zero"}, 2), ([0, 1, 2], {"other": "one"}, -1), ([0, 0, 0], None, 3)],
)
def test_players_that_are_paid_alike_are_played_by_the_same_policy(teams, opponents, score):
    meta = {"opponents": {name: in_games(value) for name, value in opponents.items()}} if opponents else {}
    session = train(rule("one", game("Sums", teams=teams), **meta))
    assert session.spec.spaces.game.teams == tuple(teams)
    assert set(session.evaluate().eval_episodes.values["return"]) == {score}


def test_the_defaults_follow_the_kind_of_game():
    rivals = checked(spec_of("auto", game("Nim"), meta=PLAYED))
    assert (rivals.self_play.pool, rivals.meta.opponents, rivals.meta.eval_sample) == (10, {"random": "random"}, True)
    assert (rivals.algorithm.keys.name, rivals.algorithm.keys.gamma) == ("PPO", 1)
    partners = checked(spec_of("PPO", game("Sums", teams=[0, 0]), meta=PLAYED))
    assert (partners.self_play, partners.meta.opponents, partners.meta.eval_sample) == (None, {}, False)
    assert checked(spec_of("PPO", game("Script", cut=True), meta=PLAYED)).algorithm.keys.gamma < 1
    assert not checked(spec_of("DQN", game("Nim"), meta=PLAYED)).meta.eval_sample
    for spec in (rivals, partners):
        assert checked({"test": spec.to_dict()}).to_dict() == spec.to_dict()


def test_teams_are_found_without_the_check_and_never_from_draws_alone():
    assert checked(spec_of("PPO", game("Sums"), meta={"check_env": False})).spaces.game.teams == (0, 1, 0, 1)
    drawn = checked(spec_of("PPO", game("AlwaysDrawn")))
    assert drawn.self_play and any("treated as opponents" in notice for notice in drawn.notices)
    assert checked(spec_of("PPO", game("Pennies", rounds=10**6), frames=30_000, meta=PLAYED)).self_play


def test_random_play_has_every_seat_however_short_the_run():
    session = train(spec_of("PPO", game("Script"), frames=10, meta=PLAYED))
    assert session.evaluate().random_count == 20 and session.summary.random_return == (1111 + 2222) / 2


def test_a_parallel_environment_is_a_game_if_it_is_zero_sum_or_the_spec_asks():
    def kind(env, **agent):
        spec = checked(with_agent(spec_of("PPO", env, meta=PLAYED), **agent))
        assert checked({"test": spec.to_dict()}).to_dict() == spec.to_dict()
        return bool(spec.spaces.game), bool(spec.spaces.multi_agent), any("sum to zero" in n for n in spec.notices)

    assert kind(game("Pennies")) == (True, False, True)
    assert kind(game("Pennies"), self_play=False) == kind(game("Pennies", bonus=1)) == (False, True, False)
    assert kind(game("Pennies", bonus=1), self_play=True) == (True, False, False)


@pytest.mark.parametrize(
    ("env", "warns"), [(game("Pennies", rounds=3, late=True), True), (game("Pennies", bonus=1), False)]
)
def test_separate_learners_whose_returns_sum_to_zero_are_warned(env, warns):
    with collect_warnings() as warnings:
        train(spec_of("PPO", env, frames=100, meta=PLAYED))
    assert any(warning.kind == "zero sum" for warning in warnings) == warns


def test_self_play_circles_the_mixed_equilibrium_of_a_parallel_game():
    """With a bias of 2 both show heads a third of the time. The entropy bonus moves that by about 0.03."""
    spec = spec_of("PPO", game("Pennies", bias=2) | SEAT, frames=100_000, meta=PLAYED | {"compile": True})
    session = start(with_agent(spec, self_play={"pool": 0}))
    heads = []
    for frame in range(50_000, 100_001, 1000):
        session.advance(frame)
        policy = LoadedPolicy(session.spec, session.algorithm)
        heads.append([policy.probabilities({"seat": seat, "observation": [0]})[1] for seat in (0, 1)])
    assert np.mean(heads, 0) == pytest.approx([1 / 3, 1 / 3], abs=0.07)


def test_a_loaded_policy_plays_one_player_or_all():
    policy = slm_lab.load_policy(slm_lab.run(spec_of("PPO", game("Pennies") | SEAT, meta=PLAYED), mode="dev").path)
    observations, _ = policy.make_env().reset()
    assert policy(observations, sample=False) == {key: policy(obs, sample=False) for key, obs in observations.items()}
    assert {int(policy(observations["odd"])) for _ in range(200)} == {0, 1}


def test_unlike_players_are_refused_until_a_wrapper_pads_them():
    with pytest.raises(InputError, match=r"different spaces.*ShowSeat"):
        checked(spec_of("PPO", game("Unlike")))
    meta = PLAYED | {"opponents": {"zero": in_games("zero")}, "eval_sample": False}
    session = train(spec_of("PPO", game("Unlike") | SEAT, frames=3000, meta=meta))
    assert session.evaluate().eval_episodes.values["return"][:2] == [1, 2]


def test_a_frozen_opponent_stays_the_same_for_a_whole_game_and_the_pool_is_bounded():
    spec = spec_of("PPO", game("Uneven") | {"num_envs": 3}, time_horizon=4, training_epoch=1)
    session = start(with_agent(spec, self_play={"pool": 3, "latest": 0.25, "frequency": 50}))
    lineup = session.driver.envs.lineup
    met = {}
    choose = lineup.choose

    def watch(turns):
        for turn in turns:
            _, number = lineup.seated[turn.game]
            tensors = lineup.stand_ins[number - 1].acting_tensors() if number else []
            met.setdefault(turn.moment[0], set()).add(tuple(float(tensor.double().sum()) for tensor in tensors))
        return choose(turns)

    lineup.choose = watch
    session.advance(6000)
    assert all(len(opponents) == 1 for opponents in met.values())
    frozen = [opponent for [opponent] in met.values() if opponent]
    assert len(set(frozen)) > 8 and len(frozen) / len(met) == pytest.approx(0.75, abs=0.12)
    held = [*lineup.snapshots, *(stand_in.state_dict().values() for stand_in in lineup.stand_ins)]
    nbytes = sum(tensor.nbytes for tensors in held for tensor in tensors if torch.is_tensor(tensor))
    assert len(lineup.snapshots) == 3 and nbytes <= pool_bytes(session.spec, make_algorithm(session.spec))


@pytest.mark.parametrize(
    ("algorithm", "env", "net", "agent"),
    [
        ("PPO", game("Nim"), None, {"self_play": POOL}),
        ("PPO", game("Recall") | {"frame_stack": 2}, RECURRENT, {"self_play": POOL}),
        ("DQN", game("Nim", mask_in="info"), RECURRENT, {"self_play": POOL}),
        ("IMPALA", game("Script", order=[0, 0, 1], players=3), None, {"self_play": POOL}),
        ("PPO", game("Pennies", rounds=7), None, {"self_play": POOL}),
        ("PPO", game("Nim"), None, {"opponent": in_games("NimCounting")}),
        ("Reinforce", game("Nim"), None, {"opponent": in_games("nim_any")}),
        ("PPO", {"name": "pettingzoo.classic.tictactoe_v3:env"}, None, {"self_play": POOL}),
        ("PPO", {"name": "shimmy:OpenSpielCompatibilityV0", "game_name": "leduc_poker"}, None, {"self_play": POOL}),
    ],
)
def test_a_game_resumes_exactly(algorithm, env, net, agent):
    assert_resumes_exactly(with_agent(small(algorithm, env, net=net), **agent))


def test_an_opponents_memory_comes_back_with_a_resume():
    def memories(session):
        held = session.driver.envs.lineup.players[0].memories
        return {place: np.concatenate(memory).tolist() for place, memory in held.items()}

    session = start(small("PPO", game("Uneven") | {"frame_stack": 2}, net=RECURRENT))
    session.advance(100)
    session.save()
    before = memories(session)
    assert np.any(list(before.values())) and memories(reopened(session)) == before


def test_a_compiled_pool_resumes_exactly_and_evaluations_leave_it_alone():
    spec = with_agent(small("PPO", game("Nim"), meta={"compile": True}, policy_lag=0), self_play=POOL)
    assert_resumes_exactly(spec)
    digest = record(start(spec))[0]["weights_digest"]
    spec["test"]["meta"] |= {"eval_frequency": 7, "log_frequency": 11}
    assert record(start(spec))[0]["weights_digest"] == digest


@pytest.mark.integration
@pytest.mark.usefixtures("in_process")
def test_a_run_is_an_opponent_as_it_was_scored_and_may_then_be_deleted():
    slm_lab.run(rule("nim_perfect", game("Nim")), out="rule")
    meta = {"compile": True, "eval_sample": False}
    slm_lab.run(spec_of("PPO", game("Nim") | {"frame_stack": 2}, frames=30_000, meta=meta), out="net")
    opponents = {"rule": "rule", "net": "net"}
    folder = slm_lab.run(rule("nim_perfect", game("Nim"), opponents=opponents), out="judge").path
    spec = with_agent(spec_of("PPO", game("Nim"), frames=600, meta={"opponents": opponents}), opponent="net")
    with_agent(spec, net={"lr_scheduler_spec": None}, algorithm={"time_horizon": 32, "entropy_coef_spec": 0.1})
    spec["test"]["env"]["num_envs"] = 2
    slm_lab.run(spec, out="straight")
    slm_lab.run(spec, out="short", sets=["env.max_frame=300"])
    shutil.rmtree("rule")
    shutil.rmtree("net")
    for sets in ([], ["meta.eval_max_t=50"]):
        metrics = slm_lab.evaluate(folder, 80, sets=sets)["metrics"]
        assert metrics["wins_vs_rule"] == metrics["wins_vs_net"] == 0.5
    slm_lab.resume("short", max_frame=600)
    assert digests("short") == digests("straight")

    slm_lab.run(rule("nim_one", game("Nim")), out="net")  # which is played only where it is named anew
    assert slm_lab.evaluate(folder, 80)["metrics"]["wins_vs_net"] == 0.5
    assert slm_lab.evaluate(folder, 80, sets=["meta.opponents.net=net"])["metrics"]["wins_vs_net"] > 0.7


@pytest.mark.parametrize(
    ("env", "agent", "meta", "told"),
    [
        ("CartPole-v1", {"self_play": True}, {}, "agent.self_play: is only for games"),
        ("CartPole-v1", {}, {"opponents": {"a": "random"}}, "meta.opponents: is only for games"),
        (game("Nim"), {"self_play": True, "opponent": "random"}, {}, "cannot be used together with agent.self_play"),
        (game("Nim"), {"self_play": {"pol": 3}}, {}, "Did you mean 'pool'"),
        (game("Nim"), {"self_play": {"pool": 0, "latest": 0.5}}, {}, "must be 1 if pool is 0"),
        (game("Nim"), {"opponent": "nowhere"}, {}, "agent.opponent: there is no nowhere"),
        (game("Nim"), {}, {"opponents": {"a": in_games("nim_perfet")}}, "meta.opponents.a: .* has no nim_perfet"),
        (game("Nim"), {}, {"metrics": {"vs_random": "sum"}}, "is reserved for a result against the opponent random"),
        (game("Nim"), {}, PLAYED | {"opponents": {"a": in_games("nim_broken")}}, "a: failed in a game: KeyError"),
        (game("Nim") | {"subprocesses": 2}, {}, {}, "subprocesses cannot be combined with a game"),
        (game("Nim") | {"share_nets": "never"}, {}, {}, "does not apply to a game"),
    ],
)
def test_what_cannot_work_is_refused(env, agent, meta, told):
    with pytest.raises(InputError, match=told):
        checked(with_agent(spec_of("PPO", env, meta=meta), **agent))


@pytest.mark.usefixtures("in_process")
def test_a_run_keeps_the_code_of_its_opponents():
    for name in ("sparring", "judge"):
        Path(f"{name}.py").write_text("def move(obs):\n    return 0")
    spec = spec_of("PPO", game("Nim"), frames=10, meta={"opponents": {"judge": "judge.py:move"}})
    slm_lab.run(write_spec(with_agent(spec, opponent="sparring.py:move")), out="run")
    assert {"sparring.py", "judge.py"} <= {path.name for path in Path("run/code").iterdir()}


@pytest.mark.usefixtures("in_process")
def test_a_run_of_another_game_is_refused_as_an_opponent(capsys):
    slm_lab.run(spec_of("PPO", game("Recall"), frames=10), out="other")
    status, _, told = call(capsys, "check", write_spec(with_agent(spec_of("PPO", game("Nim")), opponent="other")))
    assert status == 2 and "agent.opponent: this opponent was trained on the observations obs [2]" in told
    with pytest.raises(InputError, match="trained on Recall, but this game is Sums"):
        checked(with_agent(spec_of("PPO", game("Sums")), opponent="other"))
