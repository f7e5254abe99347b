"""The keys of `meta` that describe a user's own problem: when to stop, and what is called on the way."""

from pydantic import Field, PositiveFloat, PositiveInt

from slm_lab.env.keys import Arguments, WrapperKeys
from slm_lab.lib.keys import Keys


class StopKeys(Keys, frozen=True):
    reach: float | None = Field(None, description="Stop once an evaluation is this good, and keeps the constraints.")
    patience: PositiveInt | None = Field(None, le=10**6, description="Stop after so many evaluations with no new best.")
    seconds: PositiveFloat | None = Field(None, description="Stop after so much time spent training.")


class CallKeys(WrapperKeys, frozen=True):
    """A name alone stands for one without arguments."""

    name: str = Field(description="`file.py:Class` for a hook; `wandb` or `mlflow` for a tracker.")
    kwargs: Arguments = Field({}, description="Its arguments.")
