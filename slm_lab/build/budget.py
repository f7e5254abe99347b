"""The limits on the environment steps of the check, the random baseline and evaluation, and a run's predicted steps."""

from dataclasses import replace

from slm_lab.env.check.budget import SHORT, Budget
from slm_lab.env.goals import CHECKED_STEPS
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.spec.model import Spec

RANDOM_EPISODES = 100
_MOST_RANDOM_STEPS = 20_000
_MOST_ENVS = 10
_MOST_BATCHED = 256  # episodes at a time of a TensorEnv, whose step costs about the same for many as for one
_OVERTIME = 20  # times `eval_max_t`, within which an episode may still end


def is_checked(spec: Spec) -> bool:
    """Returns whether a run checks its environment before it trains. A library's stock environments need no check."""
    is_known = spec.source.stock and (spec.source.atari or not spec.env.kwargs) and not spec.meta.metrics
    return spec.meta.check_env and not is_known


def check_budget(spec: Spec) -> Budget:
    """Returns the budget of each environment's check. All checks together get a twentieth of `max_frame`."""
    total = spec.env.max_frame // 20 - 2 * recheck_steps(spec) - _goal_steps(spec)
    return SHORT._replace(total=total // (1 + len(spec.held_out)))


def recheck_steps(spec: Spec) -> int:
    """Returns the steps for which training's instance and a fresh one are compared, when the first session ends."""
    return min(spec.env.max_frame // 400, 50)


def is_rechecked(spec: Spec) -> bool:
    """Returns whether a training instance is compared with a new instance when the first session ends."""
    traits = spec.spaces.traits
    if spec.meta.hooks or spec.offline or spec.driver.processes or spec.env.subprocesses or spec.source.stock:
        return False
    if spec.spaces.game:  # whose opponents have changed on purpose
        return False
    # What a seed gives a batched environment depends on how many it steps.
    return traits.alike and not traits.remembers and traits.copies == "many" and not traits.batched


def random_allowance(spec: Spec) -> int:
    """Returns the step limit of the random baseline, which shares a tenth of `max_frame` with the check.

    The limit applies only after the first episode.
    """
    return min(spec.env.max_frame // (20 if spec.spaces.traits.examined else 10), _MOST_RANDOM_STEPS)


def random_envs(spec: Spec) -> int:
    """Returns how many episodes the random baseline runs at once: several only if they must fit in its step limit."""
    if spec.spaces.obs.has_images or not spec.source.time_limit:
        return 1
    fitting = max(random_allowance(spec) // spec.source.time_limit, 1)
    return 1 if spec.spaces.traits.in_turn else _side_by_side(spec, min(fitting, RANDOM_EPISODES))


def episodes_at_once(spec: Spec, episodes: int) -> int:
    """Returns how many episodes an evaluation runs at once. A rule runs one, since its instances may share state."""
    return 1 if spec.spaces.traits.in_turn or spec.has_rule else _side_by_side(spec, episodes)


def episodes_per_seed(spec: Spec, episodes: int) -> int:
    """Returns how many of an evaluation's episodes come from each seed that a batched environment is given.

    This depends on neither the agent nor the length of the check, so compared runs get the same episodes.
    """
    traits = spec.spaces.traits
    return _side_by_side(spec, episodes) if traits.seeding and not traits.is_entangled else 1


def evaluation_envs(spec: Spec, episodes: int) -> int:
    """Returns how many instances an evaluation opens. Rows that share one seed are all opened, even if some idle."""
    if spec.spaces.traits.seeding == "joint":
        return episodes_per_seed(spec, episodes)
    return episodes_at_once(spec, episodes)


def longest_episode(spec: Spec) -> int:
    """Returns for how many steps an evaluation waits to see whether an episode ends by itself."""
    may_hide_a_limit = not (spec.source.time_limit or spec.source.from_library)
    return spec.meta.eval_max_t * (_OVERTIME if spec.meta.eval_to_end and may_hide_a_limit else 1)


def predict_steps(spec: Spec) -> dict[str, int]:
    """Returns the steps of one trial by purpose, if episodes last as long as `episode_length` says."""
    meta = spec.meta
    played = spec.on("eval")
    frames = ceil_div(spec.session_frames, spec.env.num_envs) * spec.env.num_envs
    evaluations = ceil_div(spec.session_frames, meta.eval_frequency) if meta.eval_frequency else 1
    if meta.max_session > 1 and spec.algorithm.cls.has_nets and not meta.distributed:
        evaluations += 1  # on the episodes that choose the best session
    checked = [each for each in (spec, *map(spec.on, spec.held_out)) if is_checked(each)]
    check = _goal_steps(spec) + sum(check_budget(spec).steps_in_all(each.spaces.traits) for each in checked)
    if is_checked(spec) and is_rechecked(spec):
        check += 2 * recheck_steps(spec)
    return {
        "training": 0 if spec.offline else meta.max_session * frames,
        "evaluation": meta.max_session * evaluations * _evaluation_steps(played),
        "test": 0 if meta.test_env is None else meta.max_session * _evaluation_steps(spec.on("test")),
        "check": check,
        "random_play": _random_steps(played) if meta.random_baseline else 0,
    }


def episode_length(spec: Spec) -> int:
    """Returns the length of the first episode that the check saw, or else the length at which one is cut."""
    return min(spec.spaces.traits.episode_length or spec.meta.eval_max_t, longest_episode(spec))


def frames_per_step(spec: Spec) -> int:
    """Returns the frames for each of the learner's steps: in a game of turns, if the players move equally often."""
    game = spec.spaces.game
    return len(game.players) if game and game.takes_turns else 1


def _side_by_side(spec: Spec, episodes: int) -> int:
    """Returns the most episodes that are worth running at once in this environment."""
    return min(episodes, _MOST_BATCHED if spec.spaces.traits.batched == "tensor" else _MOST_ENVS)


def _goal_steps(spec: Spec) -> int:
    """Returns the steps spent checking that hindsight replay can work. `auto` checks once more, before it chooses."""
    if not spec.memory.cls.changes_goals:
        return 0
    checks = 2 if spec.auto_reason else 1
    return checks * (CHECKED_STEPS + 1)


def _evaluation_steps(spec: Spec) -> int:
    episodes = spec.meta.eval_episodes
    if spec.spaces.traits.batched:  # all of its environments take each step
        episodes = ceil_div(episodes, episodes_at_once(spec, episodes)) * evaluation_envs(spec, episodes)
    return episodes * episode_length(spec) * frames_per_step(spec)


def _random_steps(spec: Spec) -> int:
    if not is_checked(spec):  # though `slm-lab check` has played it
        spec = replace(spec, spaces=spec.spaces.with_traits(examined=False))
    count = random_envs(spec)
    length = episode_length(spec) * frames_per_step(spec)
    waves = max(random_allowance(spec) // (count * length), 1)
    return min(waves * count, RANDOM_EPISODES) * length
