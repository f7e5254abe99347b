"""Playing saved weights into a Minari dataset."""

import copy
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from slm_lab.algorithm.setup import CPU
from slm_lab.data.files import MASK
from slm_lab.data.writing import conformed, write_dataset
from slm_lab.env import InfoReader, VecEnv
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.seeds import GlobalStreams, derive, torch_stream
from slm_lab.policy.actor import make_actor
from slm_lab.process.failures import describe
from slm_lab.session.episodes import Played, play
from slm_lab.trained.saved import Saved, one_raw_env


def record(saved: Saved, episodes: int, out: Path, sample: bool, seed: int) -> list[tuple[float, int]]:
    """Returns each episode's return and length. Their seeds are none that an evaluation uses."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out {out} already exists. Name a new folder.")
    spec, algorithm, policy, name = saved.load(sample)
    if spec.spaces.multi_agent:
        raise InputError(f"Minari's episodes are one agent's, and {spec.env.name} has several")
    actor = make_actor(policy, spec.spaces, 1, torch_stream(seed, "recording", CPU) if sample else None)
    results = []

    def each_episode(envs: VecEnv) -> Iterator[dict[str, Any]]:
        for number in range(episodes):
            env_seed = derive(seed, "recording", number) % 2**31
            steps = play(envs, actor, range(number, number + 1), [env_seed], spec.meta.eval_max_t, keep_actions=True)
            episode = _episode(envs, steps)
            results.append((sum(episode["rewards"]), len(episode["rewards"])))
            yield episode | {"seed": env_seed}

    how = f"{'Sampled' if sample else 'Greedy'} play of {name} on {spec.env.name}, with the seed {seed}."
    about = {"algorithm_name": spec.algorithm.keys.name, "description": how}
    try:
        with GlobalStreams(seed).active(), closing(one_raw_env(spec, info=InfoReader(algorithm.info_columns))) as envs:
            write_dataset(out, envs.instances[0], each_episode(envs), about)
    except (InputError, RunError, OSError):
        raise
    except Exception as error:
        raise RunError(f"{spec.env.name} could not be recorded: {describe(error)}") from error
    return results


def _episode(envs: VecEnv, steps: Iterator[Played]) -> dict[str, Any]:
    """Returns an episode in Minari's form. Its observations and infos begin with those of the reset."""
    space = envs.spaces.action
    observations = []
    masks = []
    actions = []
    rewards = []
    infos: dict[str, list[np.ndarray]] = {name: [] for name in envs.info}
    for step in steps:
        # The environment may reuse its arrays.
        observations.append(conformed(copy.deepcopy(envs.raw_obs[0]), envs.instances[0].observation_space))
        masks.append(envs.buffers.mask[0].copy())
        for name, values in envs.info.items():
            infos[name].append(np.zeros_like(values[0]) if step.actions is None else values[0].copy())
        if step.actions is not None:
            actions.append(step.actions[0] if isinstance(step.actions, list) else space.nest(step.actions[0]))
            rewards.append(envs.raw_reward[0])
    if space.masked and space.mask_from != "obs":
        infos[MASK if space.mask_from == "method" else str(space.mask_path[0])] = masks
    terminated = bool(envs.buffers.terminated[0])
    going_on = [False] * (len(rewards) - 1)
    return {
        "observations": observations,
        "actions": actions,
        "rewards": rewards,
        "terminations": [*going_on, terminated],
        "truncations": [*going_on, not terminated],
        "infos": {name: np.array(values) for name, values in infos.items()},
    }
