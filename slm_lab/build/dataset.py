"""`agent.dataset`: whether a run can use it, found before the run starts."""

from typing import Any

from slm_lab.algorithm import Algorithm
from slm_lab.data.files import count_steps, digest_of
from slm_lab.data.keys import KEY, TableKeys
from slm_lab.data.reading import read_episodes
from slm_lab.env.contract import close_env
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import SpecError
from slm_lab.lib.notices import notify, warn
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.memory import Replay
from slm_lab.spec.model import Spec

_warnings: dict[str, dict[str, str]] = {}  # for each dataset already read, so that a search reads it only once


def check_dataset(spec: Spec, algorithm: Algorithm) -> None:
    """Reads the whole dataset once, and refuses it if the spec cannot use it."""
    name = spec.algorithm.keys.name
    if spec.dataset is None:
        if spec.offline:
            raise SpecError(
                KEY, f"is required: {name} learns only from logged data. `slm-lab record` can create a dataset."
            )
        return
    if not spec.has_rule:  # whose dataset is only for estimates
        _check_replay(spec, count_steps(spec.dataset))
    refuse_other_data(spec)
    reading = repr((spec.dataset, spec.dataset_digest, spec.env, spec.spaces, algorithm.info_columns))
    if reading not in _warnings:
        warnings: dict[str, str] = {}
        steps = 0
        for episode in read_episodes(spec.dataset, spec.spaces, algorithm.info_columns, _observation_space(spec)):
            warnings = episode.warnings | warnings
            steps += len(episode.rewards) - episode.is_open
        if not steps:
            cause = "every episode has a single row that is not terminal, so the table has no complete transition"
            raise SpecError(f"{KEY}.terminated", f"{cause}. Set this to true, or name another episode column.")
        _warnings[reading] = warnings
    for kind, text in _warnings[reading].items():
        warn(kind, text)
    if spec.offline:
        notify(
            f"{name} learns only from its dataset, so env.max_frame and other frame counts are numbers of gradient "
            "steps."
        )


def _check_replay(spec: Spec, steps: int) -> None:
    if not issubclass(spec.memory.cls, Replay):
        name = spec.algorithm.keys.name
        raise SpecError(
            KEY,
            f"{name} has no replay buffer to hold a dataset. Use an offline algorithm such as BC, or an off-policy one "
            "such as DQN or SAC.",
        )
    least = ceil_div(steps, spec.env.num_envs) * spec.env.num_envs
    if spec.memory.keys.max_size < least:
        raise SpecError("agent.memory.max_size", f"must be at least {least}, to hold the dataset")


def refuse_other_data(spec: Spec) -> None:
    """Refuses a dataset that has changed since the spec recorded its digest."""
    if digest_of(spec.dataset or "") not in (None, spec.dataset_digest):
        hint = "Restore the original data, or start a new run from a spec without agent.dataset_digest."
        name = spec.dataset.table if isinstance(spec.dataset, TableKeys) else spec.dataset
        raise SpecError(KEY, f"{name} has changed since this spec was first run. {hint}")


def _observation_space(spec: Spec) -> Any:
    if spec.spaces.traits.copies != "many" or not spec.has_simulator:
        return None
    with spec.source.load(), GlobalStreams(0).active():
        env = spec.source.make()
        close_env(env)
    return env.observation_space
