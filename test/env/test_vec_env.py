"""The one vector environment, over each of its adapters."""

from contextlib import closing

import numpy as np
import pytest
from helpers import HERE, batched, checked, probe, problem, spec_of

from slm_lab.env.vec_env import VecEnv
from slm_lab.lib.errors import RunError
from slm_lab.runs.migrate_envs import migrate_envs
from slm_lab.runs.plain import from_bytes, to_bytes

METRICS = {"hours": {"reduce": "min", "default": 0}}
KINDS = {
    "serial": {"name": "CartPole-v1"},
    "masked": {"name": f"{HERE}/env/env_probes.py:Masked"},
    "lives": {"name": f"{HERE}/env/env_probes.py:ThreeLives", "life_loss_info": True},
    "next_step": batched("synced", mode="NextStep"),
    "same_step": batched("synced", mode="SameStep"),
    "disabled": batched("synced", mode="Disabled"),
    "tensor": {"name": "tensor/CartPole-v1"},
    "pettingzoo": problem("Shifts"),
    "subprocesses": {"name": "CartPole-v1", "subprocesses": 2},
}


def opened(spec, seed=1, training=True, **options):
    envs = VecEnv(spec.source, spec.spaces, 3, training, **options)
    envs.reset([seed, seed + 1, seed + 2])
    return closing(envs)


def allowed_actions(envs):
    mask = envs.buffers.mask
    return mask.argmax(1) if mask.size else np.zeros(envs.rows, int)


def trace(envs, steps):
    seen = []
    for _ in range(steps):
        before = envs.frames().tolist(), envs.first().tolist()
        stepped = envs.step(allowed_actions(envs))
        seen.append((before, stepped, envs.buffers.reward.tolist(), envs.buffers.terminated.tolist()))
    return seen


@pytest.mark.parametrize("kind", KINDS)
def test_a_restored_vector_goes_on_as_the_original_does(kind):
    spec = checked(spec_of("Random", KINDS[kind], meta={"metrics": METRICS}))
    with opened(spec) as envs, opened(spec, seed=7) as other:
        trace(envs, 7)
        assert other.restore(envs.save()) is None
        assert other.unfinished() == envs.unfinished()
        expected = trace(envs, 15)
        assert trace(other, 15) == expected
        assert any(episodes for _, (_, episodes), *_ in expected)


def test_a_vector_saved_in_format_2_goes_on_from_its_newest_frame():
    spec = checked(spec_of("Random", KINDS["next_step"], meta={"metrics": METRICS}))
    with opened(spec) as envs, opened(spec, seed=7) as other:
        trace(envs, 7)
        state = envs.save()
        saved = from_bytes(state["snapshot"])
        stats = saved["stats"]
        ledger = np.vstack([stats["returns"], stats["lengths"], stats["metrics"]["hours"]])
        arrays = [ledger, saved["lives"], saved["envs"]["idle"], state["frames"]]
        old = {
            "group": to_bytes({"env": saved["envs"]["vector"], "arrays": arrays}),
            "obs": np.hstack([state["frames"] - 1, state["frames"]]),
            "mask": state["mask"],
            "first": state["first"],
        }
        assert other.restore(migrate_envs(old, spec.spaces, list(METRICS))) is None
        assert trace(other, 15) == trace(envs, 15)


@pytest.mark.parametrize("subprocesses", [0, 2])
def test_raw_observations_are_kept_and_restored_wherever_the_environments_run(subprocesses):
    spec = checked(spec_of("Random", {"name": "CartPole-v1", "subprocesses": subprocesses}))
    with opened(spec, raw=True) as envs, opened(spec, seed=7, raw=True) as other:
        envs.step([0, 1, 0])
        assert np.array_equal(envs.observations(), envs.frames())
        assert envs.raw_reward == [1, 1, 1]
        assert [obs is None for obs in envs.observations([1])] == [True, False, True]
        other.restore(envs.save())
        assert np.array_equal(other.observations(), envs.frames())


def test_an_agent_that_is_away_has_no_observation():
    with opened(checked(spec_of("Random", problem("Shifts"))), raw=True) as envs:
        assert [obs is not None for obs in envs.observations()[:4]] == [True, False, True, False]


@pytest.mark.parametrize("subprocesses", [0, 2])
def test_only_active_environments_are_stepped(subprocesses):
    spec = checked(spec_of("Random", {"name": "CartPole-v1", "subprocesses": subprocesses}))
    with opened(spec, training=False) as envs:
        envs.step(np.zeros(3, int))
        envs.step(np.zeros(3, int), [2])
        assert [episode[:3] for episode in envs.unfinished()] == [(0, 1, 1), (1, 1, 1), (2, 2, 2)]


def test_a_subprocess_goes_on_after_an_error():
    with opened(checked(spec_of("Random", probe("Constant") | {"subprocesses": 2}))) as envs:
        with pytest.raises(RunError, match="has no method absent"):
            envs.call("absent", ())
        envs.step(np.zeros(3, int))
        assert [episode.length for episode in envs.unfinished()] == [1, 1, 1]
