"""The keys of the algorithms that learn from replay, and their discounts."""

from typing import Literal

from pydantic import Field
from torch import Tensor

from slm_lab.algorithm.keys import Defaults, DefaultsContext, LearnerKeys, without_effect
from slm_lab.algorithm.parts.held_noise import NoiseSteps
from slm_lab.algorithm.setup import Setup
from slm_lab.lib.batch import Batch
from slm_lab.lib.keys import Repeats, Steps, Whole, changed

REPLAYS = ("Replay", "PrioritizedReplay", "HindsightReplay")


class ReplayLearnerKeys(LearnerKeys, frozen=True):
    training_frequency: Steps = Field(
        1,
        description="The number of frames between training iterations. There is at most one iteration each time the "
        "environment instances step. Default: 128 for the DQN family.",
    )
    training_iter: Repeats = Field(
        1,
        description="The number of batches sampled in each training iteration. Default: `env.num_envs` for SAC and "
        "TD3. For the DQN family it is 64, or 32 if the network is not an MLP, or 1 if you set `training_frequency`.",
    )
    training_start_step: Whole = Field(
        0,
        description="The number of frames collected before training starts. Default: a fiftieth of the run (at most "
        "1,000) for the DQN family, and a tenth (at most 2,000) for SAC and TD3. The default is at least one batch.",
    )
    num_step_returns: Repeats = Field(
        1,
        description="The number of rewards that a target sums before it bootstraps (n-step returns). Default: 3 for "
        "SimbaV2 if the observation has more than 10 elements, the run has at most 50,000 frames, and hindsight "
        "replay is not used.",
    )
    noise_steps_spec: NoiseSteps = None

    def notices(self, setup: Setup) -> list[str]:
        _, keys, path = setup.critic_net
        unread = ("update_frequency",) if keys.update_type == "polyak" else ("polyak_coef", "polyak_frequency")
        return without_effect({key: f"update_type is {keys.update_type}" for key in unread if changed(keys, key)}, path)

    def first_round_frame(self, round_frames: int) -> int:
        return (self.training_start_step // round_frames + 1) * round_frames

    def replayed_rewards(self) -> int:
        return self.num_step_returns


def size_for(context: DefaultsContext) -> Literal["small", "medium", "large"]:
    """Returns how large the nets should be. Wide ones repay their cost only on many inputs and a long run."""
    if context.spaces.obs.size <= 10:
        return "small"
    return "large" if context.max_frame > 200_000 else "medium"


def sized_defaults(context: DefaultsContext) -> Defaults:
    """Returns the default batches and nets of an actor that learns from replay."""
    width = {"small": 64, "medium": 128, "large": 256}[size_for(context)]
    batch_size = 16 if context.recurrent else max(width, 128)
    net = {"hid_layers": [width, width], "optim_spec": {"lr": 3e-4 if width > 128 or context.has_images else 1e-3}}
    return {"memory": {"batch_size": batch_size}, "net": net}


def n_step_discount(gamma: Tensor, batch: Batch[Tensor], n: int) -> Tensor:
    """Returns the discount of the value that each row bootstraps from."""
    return gamma if n == 1 else gamma**batch.steps
