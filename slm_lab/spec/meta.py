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
    grace_period: Count = Field(
        description="The number of frames that every trial trains for before any trial can be stopped."
    )
    reduction_factor: float = Field(
        3.0,
        gt=1,
        description="At each comparison, one trial in this many continues. The next comparison comes after this many "
        "times as many frames.",
    )


class ResourceKeys(Keys, frozen=True):
    cpu: PositiveFloat = Field(
        1.0, description="The number of CPU cores for each session. Default: `num_threads`, or 1 if that is `auto`."
    )
    gpu: float = Field(
        0.0, ge=0, description="The number of GPUs for each session. A fraction lets several sessions share one GPU."
    )


class ConfirmKeys(Keys, frozen=True):
    trials: NonNegativeInt = Field(
        3, le=10_000, description="The number of best trials that are retrained on new seeds. 0 skips the retraining."
    )
    sessions: PositiveInt = Field(
        5,
        ge=2,
        le=10_000,
        description="The number of new seeds for each retrained trial, and for the spec without any searched values.",
    )


class StopKeys(Keys, frozen=True):
    reach: float | None = Field(
        None, description="Stop when an evaluation reaches this score and satisfies the constraints."
    )
    patience: PositiveInt | None = Field(
        None, le=10**6, description="Stop after this many evaluations in a row without a new best score."
    )
    seconds: PositiveFloat | None = Field(None, description="Stop after this many seconds of training.")


class CallKeys(WrapperKeys, frozen=True):
    """If there are no arguments, you can write just the name instead of this block."""

    name: str = Field(description="For a hook, its class as `file.py:Class`. For a tracker, `wandb` or `mlflow`.")
    kwargs: Arguments = Field({}, description="The keyword arguments of the hook or tracker.")


class MetaKeys(Keys, frozen=True):
    random_seed: NonNegativeInt | None = Field(
        None,
        description="The seed from which all other seeds are derived. If it is not set, the lab draws one and saves "
        "it with the run.",
    )
    max_session: PositiveInt = Field(
        1,
        le=10_000,
        description="The number of sessions in each trial. Each has its own seed, and they run in parallel.",
    )
    log_frequency: Count | Literal["auto"] = Field(
        "auto",
        description="The number of frames between rows of the training table. `auto` means 10,000, with extra rows in "
        "the first 50,000 frames so that a short run has curves. There are no extra rows if the spec has `hooks`.",
    )
    checkpoint_frequency: Whole | Literal["auto"] | None = Field(
        "auto",
        description="The number of frames between the checkpoints from which a run can resume. `auto` means 50,000, "
        "or 1,000 steps of each environment instance if that is more, and a fast run may skip some. A checkpoint is "
        "always saved when a session stops or ends.",
    )
    tensorboard: bool = Field(
        False, description="Also write each table row for TensorBoard, under `log/` in the run folder."
    )
    eval_frequency: Whole | None = Field(
        10_000,
        description="The number of frames between evaluations. With 0 or null, only the final weights are evaluated. "
        "See also `rigorous_eval`.",
    )
    rigorous_eval: Whole | bool = Field(
        0,
        description="By default, `eval_frequency` is raised so that a session has at most 100 evaluations. Set this "
        "to use `eval_frequency` as it is written.",
    )
    eval_episodes: Repeats = Field(
        10,
        description="The number of episodes in an evaluation. Every evaluation of a session uses the same episode "
        "seeds.",
    )
    eval_sample: bool = Field(
        False,
        description="If true, evaluation, `load_policy` and export sample actions from the policy. If false, they "
        "take the greedy (deterministic) action. Default: true in self-play, except for the DQN family.",
    )
    eval_seed: NonNegativeInt | None = Field(
        None,
        description="The seed of the evaluation episodes. In all runs with the same value, session i is evaluated on "
        "the same episodes. With null, the episodes are derived from the session's own seed.",
    )
    eval_max_t: Count = Field(
        10_000,
        description="The number of steps after which an evaluation episode is cut off. Default: the environment's "
        "time limit. Without a time limit it is `max_frame`, clipped to between 1,000 and 10,000 (27,000 for Atari).",
    )
    eval_to_end: bool = Field(
        True,
        description="Let an evaluation episode run past `eval_max_t` if it ends by itself within 20 times that "
        "length. Default: false if `eval_max_t` is set.",
    )
    opponents: dict[str, str] = Field(
        {},
        max_length=100,
        description="The opponents in a game's evaluations. Each name maps to `random`, a rule-based policy as "
        "`file.py:function`, or a run folder. Default: `random`, unless all players get the same rewards.",
    )
    random_baseline: bool = Field(
        True, description="Measure the return of a random policy, for comparison. Default: the value of `check_env`."
    )
    metrics: dict[str, MetricKeys] = Field(
        {},
        max_length=1000,
        description="Numbers to read from the environment's `info`, each reduced to one value per episode. They "
        "appear in the tables as `info.NAME`.",
    )
    objective: Objective = Field(
        Objective(),
        description="The metric and the constraints that choose the best checkpoint and the winner of a search.",
    )
    obs_names: tuple[str, ...] = Field(
        (),
        max_length=10_000,
        description="A name for each element of a flat observation. Traces, reports and the C export use these names.",
    )
    action_names: tuple[str, ...] = Field(
        (), max_length=10_000, description="A name for each element of a flat action, used like `obs_names`."
    )
    eval_env: dict[str, Any] | None = Field(
        None,
        description="Keys of `env` that are overridden for the evaluations during training. List arguments in "
        "`drop_kwargs` to remove them from `env.kwargs`.",
    )
    test_env: dict[str, Any] | None = Field(
        None,
        description="Keys of `env` that are overridden for a final test of the best checkpoint. The test runs after "
        "training, and its result is never used to choose a checkpoint or a trial.",
    )
    files: tuple[str, ...] = Field(
        (), max_length=1000, description="Glob patterns of data files to copy into the run folder."
    )
    live_files: tuple[str, ...] = Field(
        (),
        max_length=1000,
        description="Glob patterns of files that are expected to change during the run, such as a sensor's readings.",
    )
    stop: StopKeys | None = Field(
        None, description="Conditions that end a session before `max_frame` (early stopping)."
    )
    hooks: tuple[CallKeys, ...] = Field(
        (), max_length=100, description="Your callbacks, which are subclasses of `slm_lab.extend.Hook`."
    )
    trackers: tuple[CallKeys, ...] = Field(
        (),
        max_length=2,
        description="The experiment trackers that also receive each table row: `wandb`, `mlflow` or both.",
    )
    tags: tuple[str, ...] = Field((), max_length=100, description="Labels for the run.")
    note: str | None = Field(None, description="A remark that is shown at the top of the run's report.")
    env_copies: Literal["auto", "many", "one_per_process", "one"] = Field(
        "auto",
        description="How many instances of the environment can be open at the same time. With `auto`, the lab finds "
        "out by trying.",
    )
    check_env: bool = Field(True, description="Run the environment briefly before training, to find its errors early.")
    compile: bool | Literal["auto"] = Field(
        "auto",
        description="Compile the networks and their updates to C++ loops on the CPU. `auto` compiles if the run is "
        "long enough to repay the build.",
    )
    cuda_graphs: bool = Field(False, description="On a GPU, capture the acting and learning steps as CUDA graphs.")
    on_gpu: tuple[Literal["replay", "env"], ...] = Field(
        (),
        max_length=2,
        description="What else to keep on the GPU besides the networks: `replay` for the replay buffer, and `env` for "
        "a `TensorEnv` and its rollouts.",
    )
    num_threads: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] = Field(
        "auto",
        description="The number of threads in each session. `auto` uses the session's share of the cores. A number "
        "also sets PyTorch's thread count, which can change seeded results.",
    )
    distributed: Literal[False, "shared", "synced"] = Field(
        False,
        description="Let the sessions train one model together without locks, each for `max_frame / max_session` "
        "frames. With `shared`, they compute on the shared weights directly. With `synced`, each computes on a copy "
        "that is refreshed after every gradient step.",
    )
    max_trial: Repeats | None = Field(
        None,
        description="The number of trials that a search samples at each point of its grid. Null means 10, or 1 if the "
        "search is only a grid.",
    )
    search_sampler: Literal["tpe", "random", "grid"] = Field(
        "tpe",
        description="How a search chooses values. `tpe` learns from earlier trials, `random` samples independently, "
        "and `grid` tries every combination once.",
    )
    search_generation: Repeats = Field(
        4, description="The number of trials that are sampled, trained and compared as one batch."
    )
    search_objective: Literal[
        "late_eval_return", "eval_return", "best_eval_return", "train_return", "total_reward_ma"
    ] = Field(
        "late_eval_return",
        description="Which measurement of `objective` ranks the trials of a search. `late_eval_return` is the mean of "
        "the evaluations in the last quarter of training.",
    )
    search_scheduler: SchedulerKeys | None = Field(None, description="Stop poor trials early, by successive halving.")
    search_confirm: ConfirmKeys = Field(
        ConfirmKeys(), description="How a search retrains its best trials on new seeds before it names a winner."
    )
    search_resources: ResourceKeys = Field(
        ResourceKeys(),
        description="The cores and GPUs that each session requests, in any run and not only in a search. On a "
        "cluster, a session gets what it requests.",
    )
    slurm: SlurmKeys | None = Field(
        None, description="The options of each Slurm job, for `--slurm`. You can change them when you resume."
    )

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
            raise SpecError(
                f"metrics.{RETURN}",
                "is reserved for the episode return. Choose another name, and give the key of `info` as its `path`.",
            )
        for name in self.metrics:
            if not (name and name.isprintable()):
                raise SpecError("metrics", f"{name!r} cannot be used as a column name")
        for opponent in self.opponents:
            if not (opponent.strip() and opponent.isprintable() and len(opponent) <= 100):
                raise SpecError("opponents", f"{opponent[:100]!r} cannot be used as a column name")
        for i, tracker in enumerate(self.trackers):
            if tracker.name not in _TRACKERS:
                raise SpecError(f"trackers.{i}", f"'{tracker.name}' is not known. {suggest(tracker.name, _TRACKERS)}")
            for key in tracker.kwargs:
                if tracker.name == "mlflow" and key not in ("uri", "experiment"):
                    raise SpecError(f"trackers.{i}.kwargs.{key}", "unknown key. Choose from: uri, experiment.")
        if self.stop and (self.stop.patience or self.stop.reach is not None) and not self.eval_frequency:
            raise SpecError("stop", "reach and patience depend on evaluations, so meta.eval_frequency cannot be 0")
        return self

    @field_validator("obs_names", "action_names")
    @classmethod
    def _can_head_columns(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name, count in Counter(names).items():
            if not (name.strip() and name.isprintable() and len(name) <= 100):
                raise ValueError(f"{name[:100]!r} cannot be used as a column name. Use 1 to 100 printable characters.")
            if count > 1:
                raise ValueError(f"{name!r} is listed {count} times")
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
