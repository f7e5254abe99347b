"""Playing saved weights into a Minari dataset."""

import copy
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from slm_lab.data.files import MASK
from slm_lab.data.writing import conformed, write_dataset
from slm_lab.env.info import InfoReader
from slm_lab.env.seeding import Unseeded
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.seeds import GlobalStreams, derive, torch_stream
from slm_lab.process.user_code import describe
from slm_lab.spec.model import CPU, Spec
from slm_lab.trained.episodes import play_episode
from slm_lab.trained.policy import Policy
from slm_lab.trained.saved import Saved


def record(saved: Saved, episodes: int, out: Path, sample: bool, seed: int) -> list[tuple[float, int]]:
    """Returns each episode's return and length. Their seeds are none that an evaluation uses."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"--out {out} already exists. Name a new folder.")
    spec, algorithm, name = saved.load()
    if spec.spaces.team:
        raise InputError(f"Minari's episodes are one agent's, and {spec.env.name} has several")
    policy, results = Policy(spec, algorithm, torch_stream(seed, "recording", CPU) if sample else None), []

    def each(env: Any) -> Iterator[dict[str, Any]]:
        unseeded = Unseeded(env)
        for number in range(episodes):
            unseeded.seed(own := derive(seed, "recording", number) % 2**31)
            episode = _episode(spec, policy, env, own, InfoReader(algorithm.info_columns))
            results.append((sum(episode["rewards"]), len(episode["rewards"])))
            yield episode

    how = f"{'Sampled' if sample else 'Greedy'} play of {name} on {spec.env.name}, with the seed {seed}."
    try:
        with GlobalStreams(seed).active(), closing(policy.make_env()) as env:
            write_dataset(out, env, each(env), {"algorithm_name": spec.algorithm.keys.name, "description": how})
    except (InputError, RunError, OSError):
        raise
    except Exception as error:
        raise RunError(f"{spec.env.name} could not be recorded: {describe(error)}") from error
    return results


def _episode(spec: Spec, policy: Policy, env: Any, seed: int, reader: InfoReader) -> dict[str, Any]:
    played, rows = [], []
    for one in play_episode(spec, policy, env, seed):
        played.append(copy.deepcopy(one._replace(info=None)))  # it may reuse its arrays
        rows.append(np.zeros(reader.size))
        if one.info is not None:
            reader.read(one.info, rows[-1])
    steps, space, infos = played[1:], spec.spaces.action, reader.split(np.array(rows))
    if space.masked and space.mask_from != "obs":
        infos[str(space.mask_path[0]) if space.mask_from != "method" else MASK] = np.array([one.mask for one in played])
    return {
        "seed": seed,
        "observations": [conformed(one.obs, env.observation_space) for one in played],
        "actions": [one.action for one in steps],
        "rewards": [one.reward for one in steps],
        "terminations": [one.terminated for one in steps],
        "truncations": [one is steps[-1] and not one.terminated for one in steps],
        "infos": infos,
    }
