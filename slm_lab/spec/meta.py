"""The `meta` block of a spec."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, field_validator

from slm_lab.lib.keys import Count, Keys


class MetaKeys(Keys, frozen=True):
    random_seed: NonNegativeInt | None = Field(None, description="Root of every random stream. Drawn when absent.")
    max_session: Count = Field(1, le=10_000, description="Seeds for each trial, run in parallel.")
    max_trial: Count = Field(1, description="Trials that a search samples.")
    log_frequency: Count = Field(10_000, description="Frames between rows of the training table.")
    eval_frequency: NonNegativeInt | None = Field(
        10_000, description="Frames between evaluations. With 0 or null, only the final weights are evaluated."
    )
    rigorous_eval: NonNegativeInt | bool = Field(
        0, description="If set, `eval_frequency` is kept however many evaluations that makes; otherwise at most 100."
    )
    eval_episodes: Count = Field(10, description="Greedy episodes in an evaluation, on the same seeds each time.")
    eval_max_t: Count = Field(
        10_000, description="Where an evaluation episode is cut. Default: the environment's time limit, if it has one."
    )
    compile: bool | Literal["auto"] = Field("auto", description="`auto` compiles when the run is long enough to gain.")
    num_threads: Count = Field(1, le=1024, description="PyTorch threads in each session. Results depend on it.")
    distributed: Literal[False, "shared", "synced"] = Field(
        False,
        description="The sessions train one model without a lock, each for `max_frame / max_session` frames: on the "
        "`shared` weights themselves, or on a copy that is `synced` after each step.",
    )

    @field_validator("distributed", mode="before")
    @classmethod
    def _false_or_a_mode(cls, value: Any) -> Any:
        if value is True:
            raise ValueError('should be false, "shared" or "synced"')
        return value or False
