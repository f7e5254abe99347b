"""Whether an environment's goal methods agree with its steps, as hindsight needs."""

from collections.abc import Mapping
from contextlib import closing

import numpy as np

from slm_lab.env.checks.playing import go_on, start
from slm_lab.env.goals import KEY, EnvGoalReward, Info
from slm_lab.env.info import InfoReader
from slm_lab.env.keys import scaled_rewards
from slm_lab.env.source import EnvSource
from slm_lab.env.stepping.envs import VecEnv
from slm_lab.lib.columns import InfoColumn
from slm_lab.lib.errors import SpecError
from slm_lab.lib.goals import GoalPlaces
from slm_lab.lib.spaces import Spaces
from slm_lab.process.user_code import describe

_STEPS = 100


def check_goals(source: EnvSource, spaces: Spaces, columns: Mapping[str, InfoColumn]) -> None:
    """Play a little. Under the goals that were really set, another copy must give the rewards that really came."""
    places = GoalPlaces.of(spaces.obs)
    try:
        with closing(EnvGoalReward(source, spaces)) as judge:
            with closing(VecEnv(source, spaces, 1, True, reader := InfoReader(columns))) as envs:
                start(envs, 1)
                steps = [
                    (envs.buffers.next_frame[0].copy(), envs.buffers.info[0].copy(), moment.reward)
                    for _, moment in zip(range(_STEPS), go_on(envs, 1), strict=False)
                ]
            frames, infos, rewards = map(np.array, zip(*steps, strict=True))
            question = frames[:, places.achieved], frames[:, places.desired], reader.split(infos)
            computed, given = judge.rewards(*question), scaled_rewards(rewards, source.keys)
            deaf = _ignores_its_goal(judge, judge.first_frame[places.desired], *question)
    except SpecError:
        raise
    except Exception as error:
        hint = " Name what it reads from info in agent.memory.info_keys." if isinstance(error, KeyError) else ""
        raise SpecError(
            KEY, f"{source.keys.name} could not score a step for hindsight: {describe(error)}.{hint}"
        ) from error
    if len(wrong := np.flatnonzero(~np.isclose(computed, given, 1e-3, 1e-4))) > 1:  # one may lie on a threshold
        raise SpecError(
            KEY,
            f"a step of {source.keys.name} earned {given[wrong[0]]:g}, and compute_reward gives {computed[wrong[0]]:g} "
            "for the same goals. It must depend on its arguments alone, and no wrapper may change goals or rewards. "
            "Name what it reads from info in agent.memory.info_keys.",
        )
    if deaf:
        cause = "which is another than the episode's under hindsight. Use that argument, and not a goal kept in self"
        raise SpecError(KEY, f"{deaf} of {source.keys.name} takes no notice of its desired_goal, {cause}.")


def _ignores_its_goal(
    judge: EnvGoalReward, own: np.ndarray, achieved: np.ndarray, desired: np.ndarray, info: Info
) -> str | None:
    """The method that does. Where rewards are sparse, random steps agree with it all the same."""
    if (achieved != desired).any() and (
        judge.rewards(achieved, achieved, info) == judge.rewards(achieved, desired, info)
    ).all():
        return "compute_reward"
    at_its_own = np.broadcast_to(own, achieved.shape)
    if (reached := judge.endings(achieved, achieved, info)) is None:
        return None
    stops_at_its_own = judge.endings(at_its_own, achieved, info)
    return (
        "compute_terminated"
        if np.all(stops_at_its_own) and not reached.all() and (at_its_own != achieved).any()
        else None
    )
