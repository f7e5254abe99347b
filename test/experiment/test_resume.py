import errno
import json
import logging
import os
import shutil
import tracemalloc
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from helpers import HERE, LEARNERS, RECURRENT, digests, probe, start, summary_of
from resuming import assert_resumes_exactly, record, reopened, small

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.env.snapshot.envs import restore_env, save_env
from slm_lab.experiment.control import Session
from slm_lab.lib.errors import InputError

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.sample(10)
def test_every_algorithm_resumes_exactly(name):
    env = "CartPole-v1" if "discrete" in ALGORITHMS[name].actions else "Pendulum-v1"
    assert_resumes_exactly(small(name, {"name": env, "normalize_obs": True, "normalize_reward": True}))


PRIORITISED = {"name": "PrioritizedReplay", "max_size": 64, "batch_size": 8, "use_cer": True}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("name", "env", "options"),
    [
        ("PPO", "CartPole-v1", {"net": RECURRENT | {"cell_type": "LSTM", "seq_len": 4}}),
        ("DQN", "CartPole-v1", {"net": RECURRENT | {"cell_type": "Transformer", "seq_len": 4, "burn_in": 2}}),
        ("TQC", "Pendulum-v1", {"net": RECURRENT | {"cell_type": "LRU", "seq_len": 4, "burn_in": 2}}),
        ("DQN", {"name": "CartPole-v1", "frame_stack": 2}, {"memory": PRIORITISED, "num_step_returns": 3}),
        ("SoftActorCritic", "Pendulum-v1", {"net": {"hid_layers": [8], "update_type": "polyak"}}),
    ],
)
@pytest.mark.sample(2)
def test_hard_cases_resume_exactly(name, env, options, compiled):
    assert_resumes_exactly(small(name, env, meta={"compile": compiled}, **options))


def own(name):
    return {"name": f"{HERE / 'stateful_envs.py'}:{name}"}


@pytest.mark.parametrize(
    "env",
    [
        "Ant-v5",
        "LunarLander-v3",
        {"name": "BipedalWalker-v3", "max_t": 15},
        "Taxi-v4",
        {
            "name": "Acrobot-v1",
            "wrappers": ["TimeAwareObservation", {"name": "FrameStackObservation", "kwargs": {"stack_size": 2}}],
        },
        own("Offering"),
        own("Tangled"),
        own("Tangled") | {"subprocesses": 1},
        {"name": "PongNoFrameskip-v4", "num_envs": 1, "image_downsize": [16, 16], "image_layout": "none"},
    ],
    ids=lambda env: str(env)[-40:],
)
@pytest.mark.sample(1)
def test_environments_resume_in_the_middle_of_an_episode(env):
    assert_resumes_exactly(small("PPO", env, meta={"eval_frequency": 0, "eval_episodes": 1}))


@pytest.mark.parametrize(("name", "frame"), [("PPO", 38), ("DQN", 40), ("DQN", 44), ("Reinforce", 38)])
def test_episodes_that_cannot_be_restored_restart_and_the_run_says_so(name, frame, caplog):
    session = start(small(name, own("Hidden")))
    session.advance(frame)
    session.save()
    session = reopened(session)
    assert "could not be restored exactly (an attribute holds a count)" in caplog.text
    assert session.summary.notes == caplog.messages
    served, sample = [], session.driver.learner.memory.sample
    session.driver.learner.memory.sample = lambda frame: served.append(sample(frame).map(torch.clone)) or served[-1]
    session.advance(160)
    for batch in served:
        assert (batch.next_obs[..., 0] == batch.obs[..., 0] + batch.steps).all()
        assert (batch.first[1:] == (batch.terminated | batch.truncated)[:-1]).all()


def test_saving_and_loading_five_times_changes_nothing():
    epsilon = {"name": "linear_decay", "start_val": 1, "end_val": 0, "end_step": 200}
    session = start(small("DQN", explore_var_spec=epsilon, noise_steps_spec=1))
    session.advance(100)
    before = (session.spec.to_dict(), session.algorithm.settings(), session.algorithm.get_extra_state())
    rate = 0.001 * 0.9**2  # the warm-up is not counted
    assert before[1] == pytest.approx({"lr": rate, "explore_var": 0.5, "noise_steps": 1})
    for _ in range(5):
        session.save()
        session = reopened(session)
    assert (session.spec.to_dict(), session.algorithm.settings(), session.algorithm.get_extra_state()) == before


def finished(spec, out):
    Session(spec, out).run()
    return Path(out)


def test_a_longer_run_is_the_run_that_was_never_stopped(caplog):
    straight = finished(small("PPO", frames=400), "straight")
    short = finished(small("PPO", frames=170), "short")
    files = {path: path.read_bytes() for path in short.rglob("*") if path.is_file()}
    slm_lab.resume(short)
    assert "finished" in caplog.text
    assert files == {path: path.read_bytes() for path in short.rglob("*") if path.is_file()}

    moved = short.rename("moved elsewhere")
    slm_lab.run(small("PPO", frames=400), mode=f"train@{moved}")
    assert digests(moved) == digests(straight)
    rows, expected = (slm_lab.Result(run).train_df.drop(columns=["fps", "wall_t"]) for run in (moved, straight))
    pd.testing.assert_frame_equal(rows, expected)


def test_a_changed_spec_is_refused_with_the_difference():
    unseeded = {"random_seed": None}
    Session(small("DQN", meta=unseeded)).run()
    with pytest.raises(InputError, match=r"agent\.algorithm\.gamma: 0\.\d+ -> 0\.5$"):
        slm_lab.run(small("DQN", meta=unseeded, frames=900, gamma=0.5), mode="train@latest")
    with pytest.raises(InputError, match="cannot be made shorter"):
        slm_lab.resume("latest", max_frame=100)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:2000])


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"algorithm")] ^= 1
    path.write_bytes(data)


def from_another_net(path):
    other = finished(small("DQN", net={"hid_layers": [4]}), "other")
    shutil.copy(other / "model" / "test_t0_s0_checkpoint.pt", path)
    shutil.rmtree(other)


def with_code(path):
    torch.save({"format": 1, "state": Path("x")}, path)


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (cut_off, "cut off"),
        (flip_a_byte, "damaged"),
        (from_another_net, r"hid_layers: \[4\] -> \[8\]"),
        (with_code, "damaged"),
    ],
)
def test_a_bad_checkpoint_gives_way_to_the_one_before_or_is_refused(spoil, told, caplog):
    session = start(small("DQN"))
    session.advance(150)
    spoil(session.checkpoints.latest)
    with caplog.at_level(logging.WARNING):
        session = reopened(session)
    assert session.frame == 70
    assert "resumes from test_t0_s0_checkpoint-previous.pt" in caplog.text
    spoil(session.checkpoints.previous)
    with pytest.raises(InputError, match=told):
        reopened(session)


def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch):
    spec = small("DQN")
    straight, session = record(start(spec)), start(spec)
    session.advance(100)
    for allowed in range(5):  # the three tables, a segment of replay, and the checkpoint itself
        calls = iter(range(allowed))

        def fsync(_, calls=calls):
            if next(calls, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
            patched.setattr(os, "fsync", fsync)
            session.advance(150)
        session = reopened(session)
        assert session.frame == 70
    assert not list(session.folder.path.rglob("*.partial"))
    assert record(session) == straight


def test_a_save_writes_only_new_replay_and_copies_none():
    env = probe("Wide") | {"num_envs": 10}
    spec = small("DQN", env, memory={"max_size": 2000}, training_start_step=1e6, meta={"checkpoint_frequency": 500})
    session = start(spec)
    session.advance(5010)
    tracemalloc.start()
    session.advance(5100)
    session.save()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sizes = {path: path.stat().st_size for path in (session.folder.path / "model").glob("*replay*")}
    held = session.driver.learner.memory.ring.fields["frame"].nbytes
    assert min(sizes.values()) < held / 15
    assert sum(sizes.values()) < 1.5 * held
    assert peak < held / 4


def test_a_run_of_format_1_opens_evaluates_and_resumes():
    folder = shutil.copytree(HERE / "data/format_1", Path("old"))
    expected = json.loads((HERE / "data/format_1.json").read_text())
    policy = slm_lab.load_policy(folder)
    assert [int(policy(obs)) for obs in expected["observations"]] == expected["actions"]
    assert list(slm_lab.Result(folder).train_df.frame) == [100, 200]
    result = slm_lab.resume(folder, max_frame=400)
    (session,) = summary_of(folder)["trials"][0]["sessions"]
    assert (session["frames"], session["notes"]) == (400, [])
    assert list(result.train_df.frame) == [100, 200, 300, 400]
    assert list(result.train_df.loss) == pytest.approx(expected["losses"], rel=1e-3)


def test_an_attribute_that_has_moved_on_to_another_method_is_not_silently_lost():
    class Phases(gym.Env):
        def __init__(self):
            self.phase = self.opening

        def opening(self): ...

        def ending(self): ...

    restore_env(Phases(), save_env(env := Phases()))
    env.phase = env.ending
    with pytest.raises(Opaque, match="held ending"):
        restore_env(Phases(), save_env(env))


def test_an_environment_that_only_the_caller_registered_resumes_there_and_is_refused_elsewhere(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(gym.registry, "Own-v0", EnvSpec("Own-v0", gym.spec("CartPole-v1").entry_point))
        Session(small("PPO", "Own-v0", frames=24), "run").run()
        assert slm_lab.resume("run", max_frame=48).summary["trials"][0]["sessions"][0]["frames"] == 48
    before = summary_of("run")
    with pytest.raises(InputError, match="no environment 'Own-v0'"):
        slm_lab.resume("run", max_frame=72)
    assert summary_of("run") == before
