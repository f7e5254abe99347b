import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import digests, probe, score, spec_of, start, summary_of, train

import slm_lab
from slm_lab.algorithm.weights import digest
from slm_lab.experiment.control import Session, Trial

pytestmark = pytest.mark.integration

SMALL = {"time_horizon": 32, "training_epoch": 2, "frames": 640}


def test_evaluating_and_logging_do_not_change_a_run():
    def weights(seed=1, **meta):
        env = probe("Noise") | {"num_envs": 3, "normalize_reward": True, "normalize_obs": True}
        return digest(train(spec_of("PPO", env, meta=meta, **SMALL), seed).algorithm.weights())

    plain = weights()
    np.random.seed(5), random.seed(5), torch.manual_seed(5)
    assert weights() == weights(eval_frequency=50, log_frequency=7) == plain != weights(seed=2)


def test_workers_do_not_change_a_run_and_sessions_share_no_stream():
    spec = spec_of("PPO", {"name": "CartPole-v1", "num_envs": 2}, meta={"max_session": 3}, **SMALL)
    one, two = (slm_lab.run(spec, workers=workers) for workers in (1, 2))
    assert digests(one.path) == digests(two.path)
    assert len(set(digests(one.path)[0])) == 3

    seeds = [session["seed"] for session in summary_of(one.path)["trials"][0]["sessions"]]
    sessions = [start(spec, seed) for seed in seeds]
    for session in sessions:
        score(session)
    all_envs = [envs for session in sessions for envs in (session.driver.envs.vec, session.evaluator._envs)]
    firsts = [tuple(row) for envs in all_envs for row in envs.frames()]
    assert len(set(firsts)) == len(firsts)


def test_a_run_leaves_the_callers_global_state_alone():
    torch.manual_seed(3), np.random.seed(3)
    expected = (torch.rand(1).item(), np.random.rand())
    torch.manual_seed(3), np.random.seed(3)
    Session(spec_of("PPO", probe("Noise"), meta={"num_threads": 2}, **SMALL)).run()
    assert (torch.rand(1).item(), np.random.rand()) == expected
    assert torch.get_num_threads() == 1


def test_short_episodes_are_not_favoured_in_evaluation():
    session = start(spec_of("Random", probe("Lottery") | {"num_envs": 8}, meta={"eval_episodes": 600}))
    assert score(session) == pytest.approx(50.5, abs=6)


def test_an_endless_evaluation_episode_is_cut():
    assert score(start(spec_of("Random", probe("Probe", length=-1), meta={"eval_max_t": 30}))) == 30


PLAY = """
import json, sys, slm_lab
from slm_lab.lib.derive import derive
policy, returns = slm_lab.load_policy(sys.argv[1]), []
for episode in list(range(10)) * 2:
    env, total, over = policy.make_env(), 0, False
    obs, _ = env.reset(seed=derive(derive(int(sys.argv[2]), "evaluation"), episode) % 2**31)
    policy.reset()
    while not over:
        obs, reward, over, _, _ = env.step(policy(obs))
        total += reward
    returns.append(total)
print(json.dumps(returns))
"""


def test_the_best_weights_give_the_same_return_in_a_new_process():
    env = probe("Offset") | {"normalize_obs": True, "num_envs": 4}
    Session(spec_of("PPO", env, time_horizon=32, meta={"eval_frequency": 256}, frames=1024), "run").run()
    (session,) = summary_of("run")["trials"][0]["sessions"]
    returns = json.loads(subprocess.check_output([sys.executable, "-c", PLAY, "run", str(session["seed"])]))
    assert np.mean(returns[:10]) == pytest.approx(session["best_eval_return"])
    assert returns[:10] == returns[10:]  # the statistics are frozen
    assert session["best_eval_return"] > 9


def test_the_run_folder_has_slm_labs_layout(tmp_path):
    trial = Trial(spec_of("PPO", meta={"log_frequency": 200, "eval_frequency": 300, "random_seed": None}, **SMALL))
    trial.run()
    (folder,) = (tmp_path / "data").iterdir()
    rows = pd.read_csv(folder / "info/test_t0_s0_session_df_train.csv")
    assert list(rows.frame) == [200, 400, 600, 640]
    assert list(rows.opt_step) == [12, 24, 36, 40]
    assert rows.total_reward_ma.iloc[-1] == pytest.approx(rows.total_reward.mean())
    assert {"epi", "t", "wall_t", "fps", "loss", "lr", "entropy", "grad_norm", "clip_eps"} <= set(rows)
    evaluations = pd.read_csv(folder / "info/test_t0_s0_session_df_eval.csv")
    assert list(evaluations.frame) == [300, 600, 640]

    summary = summary_of(folder)
    (session,) = summary["trials"][0]["sessions"]
    assert (summary["format"], summary["status"], summary["best_trial"], session["frames"]) == (2, "finished", 0, 640)
    assert session["eval_return"] == evaluations.total_reward.iloc[-1]
    assert session["best_eval_return"] == evaluations.total_reward.max()
    assert session["weights_digest"] == digest(torch.load(folder / "model/test_t0_s0_net_model.pt"))
    assert (folder / "model/test_t0_s0_ckpt-best_net_model.pt").is_file()
    assert (folder / "report.html").is_file()

    Session(folder / "test_spec.json", "again").run()  # the saved spec holds the seed that was drawn
    assert digests("again") == digests(folder)


def test_normalised_rewards_are_learned_from_and_raw_ones_reported():
    env = probe("Constant") | {"reward_scale": 100, "normalize_reward": True}
    session = train(spec_of("ActorCritic", env, gamma=0.5, training_frequency=5, frames=1000))
    returns = 100 * np.cumsum(0.5 ** np.arange(5))
    assert session.driver.learner.memory.rollout.reward == pytest.approx(100 / returns.std(), rel=1e-3)
    assert session.scores.recent_return == score(session) == 5


def test_observation_statistics_absorb_each_frame_once():
    session = train(spec_of("PPO", probe("Offset") | {"normalize_obs": True, "num_envs": 2}, **SMALL))
    normalizer = session.algorithm.preprocess.normalizer
    backlog = session.driver.learner.transforms["observations"].backlog
    assert (normalizer.count, backlog.frames) == (576, 64)  # the last rollout is too short to be absorbed alone
    assert (normalizer.mean.item(), normalizer.scale.item()) == pytest.approx((1000, 1), abs=0.15)
