"""The `meta` block of a spec."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from slm_lab.env.keys import Arguments, WrapperKeys
from slm_lab.env.metrics import MetricKeys
from slm_lab.lib.errors import SpecError, suggest
from slm_lab.lib.keys import Count, Keys, Repeats, Whole
from slm_lab.lib.objective import RETURN, Objective
from slm_lab.spec.slurm import SlurmKeys

_TRACKERS = ("wandb", "mlflow")
# The frames between early rows, and the frame up to which they are that far apart. These do not follow `max_frame`, so
# a run that is made longer has the rows of one that was that long from the start.
_EARLY_ROWS = ((25, 500), (100, 2000), (500, 10_000), (2500, 50_000))


class SchedulerKeys(Keys, frozen=True):
    grace_period: Count = Field(description="Frames that every trial gets before any is stopped.")
    reduction_factor: float = Field(
        3.0, gt=1, description="At each rung, one trial in this many goes on that much longer."
    )


class ResourceKeys(Keys, frozen=True):
    cpu: PositiveFloat = Field(1.0, description="Cores for each session. Default: `num_threads`, or 1 for `auto`.")
    gpu: float = Field(0.0, ge=0, description="GPUs for each session; a fraction lets sessions share one.")


class ConfirmKeys(Keys, frozen=True):
    trials: NonNegativeInt = Field(
        3, le=10_000, description="How many of the best trials are retrained. 0 skips the check."
    )
    sessions: PositiveInt = Field(
        5, ge=2, le=10_000, description="Fresh seeds for each of them, and for the unsearched spec."
    )


class StopKeys(Keys, frozen=True):
    reach: float | None = Field(None, description="Stop once an evaluation is this good, and keeps the constraints.")
    patience: PositiveInt | None = Field(None, le=10**6, description="Stop after so many evaluations with no new best.")
    seconds: PositiveFloat | None = Field(None, description="Stop after so much time spent training.")


class CallKeys(WrapperKeys, frozen=True):
    """A name alone stands for one without arguments."""

    name: str = Field(description="`file.py:Class` for a hook; `wandb` or `mlflow` for a tracker.")
    kwargs: Arguments = Field({}, description="Its arguments.")


class MetaKeys(Keys, frozen=True):
    random_seed: NonNegativeInt | None = Field(None, description="Root of every random stream. Drawn when absent.")
    max_session: PositiveInt = Field(1, le=10_000, description="Seeds for each trial, run in parallel.")
    log_frequency: Count | Literal["auto"] = Field(
        "auto",
        description="Frames between rows of the training table. `auto` is 10,000 and, unless there are `hooks`, adds "
        "early rows in the first 50,000 frames, so that a short run has curves.",
    )
    checkpoint_frequency: Whole | Literal["auto"] | None = Field(
        "auto",
        description="Frames between resumable checkpoints. `auto` is 50,000, or 1,000 steps of each environment if "
        "more, and lets a fast run skip some. One is always saved on a stop and at the end.",
    )
    tensorboard: bool = Field(False, description="Also write each row for TensorBoard, under log/.")
    eval_frequency: Whole | None = Field(
        10_000, description="Frames between evaluations. With 0 or null, only the final weights are evaluated."
    )
    rigorous_eval: Whole | bool = Field(
        0, description="If set, `eval_frequency` is kept however many evaluations that makes; otherwise at most 100."
    )
    eval_episodes: Repeats = Field(10, description="Episodes in an evaluation, on the same seeds each time.")
    eval_sample: bool = Field(
        False,
        description="Evaluation, `load_policy` and export draw each action from the policy. If false they are greedy.",
    )
    eval_seed: NonNegativeInt | None = Field(
        None,
        description="Session i of every run with this value is evaluated on the same episodes. Null: its own seed.",
    )
    eval_max_t: Count = Field(
        10_000,
        description="Where an evaluation episode is cut. Default: the time limit, or without one `max_frame`, "
        "held between 1,000 and 10,000 (27,000 for Atari).",
    )
    eval_to_end: bool = Field(
        True,
        description="Episodes that end by themselves within 20 times `eval_max_t` are played to their end. Default "
        "false if `eval_max_t` is set.",
    )
    opponents: dict[str, str] = Field(
        {},
        max_length=100,
        description="Whom the evaluations of a game play, by name: `random`, a rule as `file.py:function`, or a run. "
        "Default: `random`, unless the players' rewards are the same.",
    )
    random_baseline: bool = Field(True, description="Measure the return of random play. Default: as `check_env`.")
    metrics: dict[str, MetricKeys] = Field(
        {}, max_length=1000, description="Numbers from `info`, each reduced over an episode: the columns `info.NAME`."
    )
    objective: Objective = Field(Objective(), description="What chooses the best checkpoint and a search's winner.")
    obs_names: tuple[str, ...] = Field(
        (), max_length=10_000, description="A name for each number of a flat observation, for traces, pages and C."
    )
    action_names: tuple[str, ...] = Field((), max_length=10_000, description="The same for a flat action.")
    eval_env: dict[str, Any] | None = Field(
        None, description="Merged over `env` for every evaluation in training. Its `drop_kwargs` removes arguments."
    )
    test_env: dict[str, Any] | None = Field(
        None, description="Merged over `env`, and played once at the end by the best weights. It chooses nothing."
    )
    files: tuple[str, ...] = Field((), max_length=1000, description="Patterns of data files to keep with the run.")
    live_files: tuple[str, ...] = Field(
        (),
        max_length=1000,
        description="Patterns of files that are meant to change during the run, such as a sensor's.",
    )
    stop: StopKeys | None = Field(None, description="Rules that finish a session before `max_frame`.")
    hooks: tuple[CallKeys, ...] = Field((), max_length=100, description="Subclasses of `slm_lab.extend.Hook`.")
    trackers: tuple[CallKeys, ...] = Field((), max_length=2, description="`wandb` and `mlflow` get each row too.")
    tags: tuple[str, ...] = Field((), max_length=100, description="Labels for the run.")
    note: str | None = Field(None, description="A remark for the top of its report.")
    env_copies: Literal["auto", "many", "one_per_process", "one"] = Field(
        "auto", description="How many copies of the environment can be open at once. `auto` finds out by trying."
    )
    check_env: bool = Field(True, description="Play the environment briefly before training, to meet its faults early.")
    compile: bool | Literal["auto"] = Field("auto", description="`auto` compiles when the run is long enough to gain.")
    cuda_graphs: bool = Field(False, description="On a GPU, replay each step of acting and learning as a CUDA graph.")
    on_gpu: tuple[Literal["replay", "env"], ...] = Field(
        (),
        max_length=2,
        description="What a GPU holds beside the nets: the `replay`, and a tensor `env` with its rollouts.",
    )
    num_threads: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = Field(
        "auto",
        description="Threads in each session. `auto` is its share of the cores. A number is also PyTorch's count, on "
        "which results can depend.",
    )
    distributed: Literal[False, "shared", "synced"] = Field(
        False,
        description="The sessions train one model without a lock, each for `max_frame / max_session` frames: on the "
        "`shared` weights themselves, or on a copy that is `synced` after each step.",
    )
    max_trial: Repeats | None = Field(
        None, description="Trials that a search samples at each point of its grid. Null is 10, or 1 for a pure grid."
    )
    search_sampler: Literal["tpe", "random", "grid"] = Field("tpe", description="`grid` tries every choice once.")
    search_generation: Repeats = Field(4, description="Trials that are sampled, run and judged together.")
    search_objective: Literal[
        "late_eval_return", "eval_return", "best_eval_return", "train_return", "total_reward_ma"
    ] = Field(
        "late_eval_return",
        description="When a search reads `objective`. `late_eval_return` averages evaluations over the last quarter.",
    )
    search_scheduler: SchedulerKeys | None = Field(None, description="Stop poor trials early, by successive halving.")
    search_confirm: ConfirmKeys = Field(ConfirmKeys(), description="The check of the best trials on fresh seeds.")
    search_resources: ResourceKeys = Field(
        ResourceKeys(), description="What each session asks for, in training too, and gets on a cluster."
    )
    slurm: SlurmKeys | None = Field(None, description="What each job asks for, with `--slurm`. A resume may change it.")

    @property
    def log_period(self) -> int:
        """The frames between the training table's rows, early rows aside."""
        return 10_000 if self.log_frequency == "auto" else self.log_frequency

    @property
    def eval_policy(self) -> str:
        """The word for how evaluation acts."""
        return "sampled" if self.eval_sample else "greedy"

    @property
    def pytorch_threads(self) -> int:
        """The threads of PyTorch's own operations, whose results depend on the count."""
        return 1 if self.num_threads == "auto" else self.num_threads

    def early_log_period(self, frame: int) -> int | None:
        """Returns the frames between early rows after `frame`, or None if there are no more of them."""
        if self.log_frequency != "auto" or self.hooks:  # a hook may steer training at each row
            return None
        return next((period for period, end in _EARLY_ROWS if frame < end), None)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if RETURN in self.metrics:
            raise SpecError(f"metrics.{RETURN}", "is the name of the return itself. Choose another, and give a `path`.")
        for name in self.metrics:
            if not (name and name.isprintable()):
                raise SpecError("metrics", f"{name!r} cannot head a column")
        for opponent in self.opponents:
            if not (opponent.strip() and opponent.isprintable() and len(opponent) <= 100):
                raise SpecError("opponents", f"{opponent[:100]!r} cannot head a column")
        for i, tracker in enumerate(self.trackers):
            if tracker.name not in _TRACKERS:
                raise SpecError(f"trackers.{i}", f"'{tracker.name}' is not known. {suggest(tracker.name, _TRACKERS)}")
            for key in tracker.kwargs:
                if tracker.name == "mlflow" and key not in ("uri", "experiment"):
                    raise SpecError(f"trackers.{i}.kwargs.{key}", "unknown key. Choose from: uri, experiment.")
        if self.stop and (self.stop.patience or self.stop.reach is not None) and not self.eval_frequency:
            raise SpecError("stop", "reach and patience look at evaluations, so meta.eval_frequency cannot be 0")
        return self

    @field_validator("obs_names", "action_names")
    @classmethod
    def _can_head_columns(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name, count in Counter(names).items():
            if not (name.strip() and name.isprintable() and len(name) <= 100):
                raise ValueError(f"{name[:100]!r} cannot head a column. Use 1 to 100 printable characters.")
            if count > 1:
                raise ValueError(f"{name!r} is there {count} times")
        return names

    @field_validator("distributed", mode="before")
    @classmethod
    def _false_or_a_mode(cls, value: Any) -> Any:
        if value is True:
            raise ValueError('should be false, "shared" or "synced"')
        return value or False


def checkpoint_period(frequency: int | Literal["auto"] | None, num_envs: int) -> int | None:
    """Returns the frames between checkpoints. Each environment adds to their cost, so `auto` grows with the count."""
    return max(50_000, 1000 * num_envs) if frequency == "auto" else frequency
