"""What the offline algorithms' keys share."""

from typing import Annotated, Literal

from pydantic import Field

from slm_lab.algorithm.drivers import Offline
from slm_lab.algorithm.keys import Defaults, DefaultsContext, merged
from slm_lab.algorithm.parts.replay import ReplayLearnerKeys, sized_defaults

One = Annotated[
    int, Field(ge=1, le=1, description="Cannot be changed, because offline training takes one gradient step at a time.")
]


class OfflineKeys(ReplayLearnerKeys, frozen=True):
    action_pdtype: Literal["default"] = Field("default", description="Cannot be changed in offline training.")
    training_frequency: One = 1
    training_iter: One = 1
    training_start_step: int = Field(
        0, ge=0, le=0, description="Cannot be changed, because the dataset is available from the start."
    )
    noise_steps_spec: None = Field(None, description="Cannot be changed, because offline training does not explore.")

    @classmethod
    def defaults(cls, context: DefaultsContext) -> Defaults:
        at_once = {"training_iter": 1, "training_start_step": 0, "noise_steps_spec": None}
        return merged(super().defaults(context), algorithm=at_once, **sized_defaults(context))

    def declared_driver(self) -> Offline:
        return Offline()
