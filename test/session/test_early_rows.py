"""The rows that give a short run its curves change nothing else."""

import numpy as np
import pandas as pd
import pytest
from helpers import spec_of, start
from resuming import record, reopened

from slm_lab.extend import Hook
from slm_lab.report.metrics import session_metrics
from slm_lab.report.rows import even_rows

pytestmark = pytest.mark.integration


class Watcher(Hook):
    def on_log(self, session):
        pass


def session_of(frames, num_envs=4, **meta):
    net = {"hid_layers": [4], "lr_scheduler_spec": None}
    env = {"name": "CartPole-v1", "num_envs": num_envs}
    meta = {"log_frequency": None, "eval_episodes": 1, "eval_max_t": 20, "random_baseline": False} | meta
    return start(spec_of("A2C", env, net=net, training_frequency=20, frames=frames, meta=meta))


def rows_of(session):
    return pd.read_csv(session.folder.table(0, 0, "train"))


def test_weights_scores_and_metrics_are_those_of_a_run_without_them():
    early = session_of(12_500, num_envs=20)  # it ends where an early row is due
    plain = session_of(12_500, num_envs=20, log_frequency=10_000)
    assert record(early)[0] == record(plain)[0]
    assert list(rows_of(plain).frame) == [10_000, 12_500]
    assert list(rows_of(early).frame[-18:]) == [*range(2000, 10_001, 500), 12_500]
    assert session_metrics(rows_of(early), 0) == session_metrics(rows_of(plain), 0)


def test_a_run_that_is_made_longer_has_the_rows_of_a_long_one():
    session = session_of(1200)
    for end in (300, 730):  # on an early row, and between two
        session.advance(end)
        session.finish()
        session = reopened(session)
    assert record(session) == record(session_of(1200))
    assert len(rows_of(session)) == 27


def test_a_hook_is_not_called_more_often():
    session = session_of(300, hooks=[f"{__file__}:Watcher"])
    record(session)
    assert list(rows_of(session).frame) == [300]


@pytest.mark.parametrize("length", [3000, 12_000, 40_000, 10**6])
def test_even_rows_weigh_all_parts_of_a_run_alike(length):
    steps = [range(25, 500, 25), range(500, 2000, 100), range(2000, 10_000, 500), range(10_000, 50_000, 2500)]
    frames = np.concatenate([*steps, range(50_000, 10**6 + 1, 10_000)])
    table = pd.DataFrame({"frame": [*frames[frames < length], length]})
    even = even_rows(table).frame
    assert even.iloc[-1] == length
    assert len(even) >= 15
    assert even.mean() == pytest.approx(length / 2, rel=0.2)


def test_rows_that_are_even_stay_as_they_are():
    table = pd.DataFrame({"frame": np.ceil(np.arange(1, 200) * 100 / 64) * 64, "loss": np.arange(199.0)})
    pd.testing.assert_frame_equal(even_rows(table), table)
