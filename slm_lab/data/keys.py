"""What `agent.dataset` can be: a Minari dataset, or a table whose columns are named."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Keys

KEY = "agent.dataset"
HOLDOUT = 0.2


class TableKeys(Keys, frozen=True, coerce_numbers_to_str=True):
    table: str = Field(min_length=1, description="A CSV or Parquet file, with a row for each step.")
    episode: str = Field(
        description="The column that identifies the episode. The rows of each episode must be in time order."
    )
    obs: tuple[str, ...] = Field(
        min_length=1, max_length=10_000, description="The columns that make up the observation."
    )
    action: tuple[str, ...] = Field(min_length=1, max_length=1_000, description="The columns that make up the action.")
    reward: str = Field(description="The column with the reward for the row's action.")
    bounds: tuple[tuple[float, float], ...] | None = Field(
        None,
        max_length=1_000,
        description="`[low, high]` for each action column. Default: the logged range.",
    )
    discrete: bool = Field(
        False,
        description="Treat the action as discrete. There must be one action column, and its distinct values, which "
        "may be numbers or words, are the choices.",
    )
    terminated: bool | str | None = Field(
        None,
        description="The column that marks the rows at which the task ended, `true` if the task ended at the last row "
        "of every episode, or `false` if only the logging stopped. Default: `true` if the last rows hold "
        "most of the reward or a reward that stands out from the earlier rows, or if most episodes have one row.",
    )
    probability: str | None = Field(
        None, description="The column with the probability, or the density, with which the logged action was chosen."
    )
    holdout: float = Field(
        HOLDOUT,
        gt=0,
        lt=1,
        description="The fraction of the episodes that is held out from training to estimate the policy's return. "
        "Used only when the spec has no `env.name`.",
    )
    _path: Path | None = PrivateAttr(None)

    @property
    def path(self) -> Path:
        """The file that is read, which in a run may be the run's copy."""
        return self._path or Path(self.table)

    def at(self, path: Path | str) -> Self:
        """Returns the same columns of the file at `path`."""
        keys = self.model_copy()
        keys._path = Path(path).absolute()
        return keys

    @field_validator("table")
    @classmethod
    def _expanded(cls, path: str) -> str:
        return os.path.expanduser(path)  # noqa: PTH111 - which leaves an unknown user's ~ as it is

    @field_validator("obs", "action", mode="before")
    @classmethod
    def _listed(cls, columns: Any) -> Any:
        return [columns] if isinstance(columns, str) else columns

    @field_validator("bounds", mode="before")
    @classmethod
    def _paired(cls, bounds: Any) -> Any:
        is_one_pair = isinstance(bounds, list | tuple) and bounds and not isinstance(bounds[0], list | tuple)
        return [bounds] if is_one_pair else bounds

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.table.isprintable():
            raise SpecError("table", "should be the path of a CSV or Parquet file")
        if self.discrete and len(self.action) > 1:
            raise SpecError("discrete", f"needs exactly one action column, but there are {len(self.action)}")
        if self.discrete and self.bounds is not None:
            raise SpecError("bounds", "apply only to continuous actions, but discrete is true")
        if self.bounds is not None and len(self.bounds) != len(self.action):
            raise SpecError("bounds", f"needs a pair [low, high] for each of the {len(self.action)} action column(s)")
        if any(low >= high for low, high in self.bounds or ()):
            raise SpecError("bounds", "each low must be below its high")
        return self


Dataset = str | TableKeys


def dataset_name(dataset: Dataset) -> str:
    """Returns the name of a dataset's file or folder."""
    return dataset.path.name if isinstance(dataset, TableKeys) else Path(dataset).name
