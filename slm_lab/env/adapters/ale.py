"""ALE's own threaded vector of Atari games."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slm_lab.env.adapters.base import Actions, Adapter, Stepped
from slm_lab.env.atari import PREPROCESSING
from slm_lab.env.recorder import StepRecorder
from slm_lab.env.snapshot.attributes import Opaque
from slm_lab.lib.errors import SpecError

_ARGUMENTS = {"game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}


def suits_ale_vector(recorder: StepRecorder) -> bool:
    source = recorder.source
    keys = source.keys
    if not (source.atari and keys.native_vector and recorder.count > 1) or keys.subprocesses:
        return False
    if not recorder.options.training:  # an evaluation stops stepping a game that is over, which the vector cannot
        return False
    other_arguments = keys.kwargs.keys() - _ARGUMENTS - PREPROCESSING.keys()
    return not (other_arguments or keys.wrappers or keys.max_t or source.metrics or recorder.options.info.size)


class AleAdapter(Adapter):
    """Steps all the emulators in one call, with one of ALE's own threads for each core."""

    def __init__(self, recorder: StepRecorder) -> None:
        from ale_py.vector_env import AtariVectorEnv

        super().__init__(recorder)
        source = recorder.source
        assert source.registered
        width, height = source.keys.image_downsize or (84, 84)
        arguments = {name: value for name, value in source.registered.kwargs.items() if name in _ARGUMENTS}
        arguments |= PREPROCESSING | source.keys.kwargs | {"img_height": height, "img_width": width, "stack_num": 1}
        arguments["num_threads"] = source.threads_for(self.count)
        self.games = AtariVectorEnv(num_envs=self.count, reward_clipping=False, autoreset_mode="SameStep", **arguments)

    def reset(self, seeds: Sequence[int | None]) -> None:
        obs, info = self.games.reset(seed=np.array(seeds))
        self.buffers.frame[:] = obs.reshape(self.count, -1)
        self.recorder.lives[:] = info["lives"]
        self.recorder.stats.clear()

    def step(self, actions: Actions, active: Sequence[int] | None) -> Stepped:
        obs, reward, terminated, truncated, info = self.games.step(np.asarray(actions))
        buffers = self.buffers
        buffers.frame[:] = buffers.next_frame[:] = obs.reshape(self.count, -1)
        buffers.reward[:] = reward
        buffers.terminated[:] = terminated
        buffers.truncated[:] = truncated

        restarted = over = buffers.terminated | buffers.truncated
        if self.recorder.loses_lives:
            restarted = self.recorder.lose_lives(info["lives"], over)
        _, finished = self.recorder.stats.add_steps(buffers.reward[None], over[None])
        for episode in finished:
            buffers.next_frame[episode.env] = info["final_obs"][episode.env].ravel()
        return np.flatnonzero(restarted).tolist(), finished

    def call(self, method: str, arguments: tuple[Any, ...]) -> list[Any]:
        raise SpecError("env.native_vector", f"must be false to call {method} on each instance")

    def save_envs(self) -> Any:
        raise Opaque("ALE's vector environment cannot be saved; set env.native_vector to false to avoid it")

    def close(self) -> None:
        self.games.close()
