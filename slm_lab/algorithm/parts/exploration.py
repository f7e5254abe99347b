"""The keys that say how to explore while acting by action values."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from slm_lab.algorithm.keys import Defaults, DefaultsContext, LearnerKeys, merged
from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import is_on
from slm_lab.lib.keys.schedule import Schedule

_SCHEDULED = ("epsilon_greedy", "epsilon_softmax", "boltzmann")


class ExplorationKeys(LearnerKeys, frozen=True):
    action_policy: Literal["epsilon_greedy", "epsilon_softmax", "boltzmann", "default", "random"] = Field(
        "epsilon_greedy",
        description="How to explore. `epsilon_greedy` acts at random with probability epsilon, and otherwise "
        "greedily. `default` samples from the softmax of the Q-values, and `boltzmann` from the softmax of Q / "
        "temperature. `epsilon_softmax` acts at random with probability epsilon, and otherwise like `default`. With "
        "`action_pdtype: Argmax`, the greedy action replaces each softmax.",
    )
    explore_var_spec: Schedule | None = Field(
        None,
        description="The schedule of epsilon, or of the temperature for `boltzmann`. Default: from 1 to 0.02 over the "
        "first fifth of the run.",
    )

    @model_validator(mode="after")
    def _schedule_fits_the_policy(self) -> Self:
        if self.action_policy in _SCHEDULED and self.explore_var_spec is None:
            cause = f"{self.action_policy} needs a schedule. Give one, or leave the key out."
            raise SpecError("explore_var_spec", cause)
        if self.action_policy not in _SCHEDULED and self.explore_var_spec is not None:
            cause = f"action_policy {self.action_policy} does not use a schedule. Use {' or '.join(_SCHEDULED)}"
            raise SpecError("explore_var_spec", f"{cause}, or remove this key.")
        if self.action_policy.startswith("epsilon") and self.explore_var_spec and self.explore_var_spec.bounds[0] > 1:
            raise SpecError("explore_var_spec", "epsilon is a probability, but this schedule always stays above 1")
        return self

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        noisy = is_on(context.net, "noisy")
        policy = "default" if noisy and context.algorithm.get("explore_var_spec") is None else "epsilon_greedy"
        keys: dict[str, Any] = {"action_policy": policy}
        if str(context.algorithm.get("action_policy", policy)).lower() in _SCHEDULED:
            decay = {"name": "linear_decay", "start_val": 1.0, "end_val": 0.02, "end_step": context.max_frame // 5}
            keys["explore_var_spec"] = decay
        elif noisy:
            keys["action_pdtype"] = "Argmax"
        return merged(super().defaults(context), algorithm=keys)

    @classmethod
    def in_reward_units(cls, block: Mapping[str, Any]) -> bool:
        """A softmax of values has a temperature, which is 1 unless the policy is `boltzmann`."""
        is_softmax = str(block.get("action_policy")).lower() in ("default", "boltzmann", "epsilon_softmax")
        return is_softmax and str(block.get("action_pdtype")).lower() != "argmax"


def tanh_net(context: DefaultsContext) -> dict[str, Any]:
    """Returns the net's defaults for an algorithm that stalls with ReLU on small tasks."""
    return {} if context.has_images else {"hid_layers_activation": "Tanh"}
