"""Small runs, and whether they come out the same after a loss."""

import pandas as pd
import torch
from helpers import OFFLINE, spec_of, start

from slm_lab.algorithm import ALGORITHMS
from slm_lab.session import LiveSession

EVENTS = {"log_frequency": 50, "eval_frequency": 120, "eval_episodes": 2, "eval_max_t": 20, "checkpoint_frequency": 70}
SMALL = {"time_horizon": 12, "training_epoch": 1, "training_start_step": 30, "num_workers": 0, "policy_lag": 2}
SMALL["critic_updates"] = 2
DECAY = {"lr_scheduler_spec": {"name": "StepLR", "step_size": 3, "gamma": 0.9}}


def small(name, env="CartPole-v1", *, frames=240, net=None, meta=None, **keys):
    fields = ALGORITHMS[name].Keys.model_fields
    usual = SMALL | ({"training_frequency": 10, "training_iter": 1} if "training_start_step" in fields else {})
    keys = {key: value for key, value in usual.items() if key in fields and name not in OFFLINE} | keys
    env = {"num_envs": 1 if name in OFFLINE else 2} | ({"name": env} if isinstance(env, str) else env)
    net = DECAY | (net or {"hid_layers": [8]})
    return spec_of(name, env, frames=frames, net=net, meta=EVENTS | (meta or {}), **keys)


def reopened(session):
    session.close()
    return LiveSession(session.spec, session.folder, session.config)


def record(session):
    """Everything that a finished session leaves, times aside."""
    session.advance(session.spec.env.max_frame)
    summary, folder = session.finish(), session.folder
    session.close()
    tables = [
        pd.read_csv(path) for path in (folder.table(0, 0, "train"), folder.table(0, 0, "eval"), folder.episodes(0, 0))
    ]
    best = {name: weight.tolist() for name, weight in torch.load(folder.weights(0, 0, best=True)).items()}
    rows = [table.drop(columns=["fps", "wall_t"], errors="ignore").to_csv() for table in tables]
    return summary.model_dump(exclude={"fps", "seconds"}), rows, best


def assert_resumes_exactly(spec):
    straight, broken = record(start(spec)), start(spec)
    for lost_at in (101, 200):  # each time, the frames since the last checkpoint are lost
        broken.advance(lost_at)
        broken = reopened(broken)
        assert 0 < broken.frame < lost_at
    assert record(broken) == straight
