"""The keys that every algorithm has, and what any algorithm's keys may declare: defaults, notices and a driver."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import pydash
from pydantic import Field

from slm_lab.algorithm.drivers import DriverChoice, InTurn
from slm_lab.algorithm.parts.reward_scale import LARGEST_RETURN
from slm_lab.algorithm.setup import Setup
from slm_lab.lib.keys import Fraction, Keys, is_on
from slm_lab.lib.spaces import Spaces
from slm_lab.memory import Memory
from slm_lab.net import Family

Defaults = dict[str, dict[str, Any]]  # for the `algorithm`, `memory`, `net` and `critic_net` blocks


class DefaultsContext(NamedTuple):
    """What an algorithm's defaults may depend on. The blocks hold what the spec sets, all in lower case."""

    algorithm: Mapping[str, Any]
    net: Mapping[str, Any]
    critic_net: Mapping[str, Any]
    spaces: Spaces
    num_envs: int
    max_frame: int
    distributed: bool
    net_type: str
    memory: str | None  # if the spec names a built-in one
    memories: tuple[str, ...]  # that the algorithm takes
    scales_rewards: bool  # whether returns are kept within `LARGEST_RETURN`, whatever their units
    overrides: frozenset[str]  # the names that a user's class defines, beyond the built-in class that it extends
    batch_size: int = 1  # the memory's, once its own defaults are in

    @property
    def has_images(self) -> bool:
        return self.spaces.obs.has_images

    @property
    def has_large_images(self) -> bool:
        return any(min(leaf.image_shape[1:]) >= 36 for leaf in self.spaces.obs.leaves if leaf.layout)

    @property
    def suits_n_steps(self) -> bool:
        """Whether targets can sum several rewards.

        A user's own target may not discount by `batch.steps`, and under hindsight later actions served another goal.
        """
        return self.memory != "HindsightReplay" and not self.overrides & {"backup", "discount", "fit", "learn"}

    def sets_net(self, *keys: str) -> bool:
        """Returns whether the spec turns on any of these keys, for the actor or the critic."""
        blocks = (self.net, self.critic_net)
        names = [prefix + key for prefix in ("", "actor_", "critic_") for key in keys]
        return any(is_on(block, name) for block in blocks for name in names)

    @property
    def recurrent(self) -> bool:
        return self.net_type == "RecurrentNet"

    @property
    def is_mlp(self) -> bool:
        return self.net_type in ("MLPNet", "DuelingMLPNet")


def merged(defaults: Defaults, **changes: Mapping[str, Any]) -> Defaults:
    """Returns `defaults` with changes to its blocks, at any depth. A list is replaced whole."""
    return dict(pydash.merge_with({}, defaults, changes, iteratee=lambda _, new: new if type(new) is list else None))


class Auxiliary(Protocol):
    """More training after each round, which a preset adds to an algorithm."""

    metrics: ClassVar[tuple[str, ...]]
    memory_forms: ClassVar[Mapping[str, type[Memory]]]  # its own subclasses of the memories that it takes
    steps: int  # in a round

    def __init__(self, algorithm: Any, keys: Any) -> None: ...

    def learn(self, memory: Memory) -> None: ...


class AlgorithmKeys(Keys, frozen=True):
    name: str = Field(
        description="The name of a built-in algorithm, or `file.py:Class` for your own. The default, `auto`, lets the "
        "lab choose."
    )

    auxiliary_part: ClassVar[type[Auxiliary] | None] = None
    needs_scaled_rewards: ClassVar[bool] = False  # then only `env.normalize_reward` itself turns the scaling off

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        """Returns the defaults that depend on the context, and those that it wants for the memory and the nets."""
        return {}

    @classmethod
    def in_reward_units(cls, block: Mapping[str, Any]) -> bool:
        """Returns whether a block sets an amount of the task's reward. Rewards are then not scaled by default."""
        return False

    def search_space(self) -> dict[str, list[Any]]:
        """Returns the `search` block of a spec that has none."""
        return {}

    def largest_return(self) -> float:
        """Returns the size that scaled returns are kept within."""
        return LARGEST_RETURN

    def notices(self, setup: Setup) -> list[str]:
        """Returns a line for each key that is set, but that the other keys leave without effect."""
        return []

    def declared_driver(self) -> DriverChoice:
        return InTurn()

    def round_frequency(self, whole_episodes: bool) -> int:
        """Returns how often rounds come, in the memory's unit."""
        return int(self.training_frequency)  # type: ignore[attr-defined]

    def first_round_frame(self, round_frames: int) -> int:
        """Returns the frame at which training begins."""
        return round_frames

    def replayed_rewards(self) -> int:
        """Returns how many rewards replay sums for each transition."""
        return 1

    def numbers_per_frame(self, width: int) -> int:
        """Estimates what a gradient step holds for each frame, with a net whose layers give `width` numbers in all."""
        return width


class LearnerKeys(AlgorithmKeys, frozen=True):
    gamma: Fraction = Field(
        0.99,
        description="The discount factor. Default: 0.995 for PPO in runs of 400,000 frames or more with discrete "
        "actions and no images, and 1 for a game whose episodes terminate.",
    )
    action_pdtype: Family = Field(
        "default",
        description="The type of the action distribution. `default` is Categorical for discrete actions and Normal "
        "for continuous actions.",
    )

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        # The rate stops above zero, so that a run which is made longer still learns.
        defaults: Defaults = {"net": {"lr_scheduler_spec": {"name": "LinearToMin", "min_factor": 0.05}}}
        if context.spaces.game and context.spaces.game.terminates:  # a late win is as good as an early one
            defaults["algorithm"] = {"gamma": 1.0}
        return defaults

    def search_space(self) -> dict[str, list[Any]]:
        return {
            "agent.net.optim_spec.lr__loguniform": [1e-4, 3e-3],
            "agent.algorithm.gamma__choice": [0.9, 0.95, 0.98, 0.99, 0.995] + [1.0] * (self.gamma == 1),
        }


def without_effect(causes: Mapping[str, str], block: str = "agent.algorithm") -> list[str]:
    """Returns a notice for each key of a block that has no effect, given the cause for each key."""
    return [f"{block}.{key} has no effect: {cause}" for key, cause in causes.items()]
