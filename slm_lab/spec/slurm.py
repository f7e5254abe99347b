"""The `meta.slurm` block: what each job asks of Slurm."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import Keys
from slm_lab.lib.secrets import written_out

_MOST_OPTIONS = 100
_LONGEST_VALUE = 4000
# Options that cannot be given, by the reason.
_RESERVED = {
    "the lab makes the job arrays. Limit the jobs with --workers": "array",
    "logs go to log/slurm in the run folder": "output error input open_mode",
    "the lab uses it to save a session before the time limit": "signal",
    "jobs get the variables and the working folder of your command": "export export_file get_user_env chdir",
    "a session is one task on one node. Ask for cores with cpus_per_task": "nodes ntasks ntasks_per_node "
    "ntasks_per_core ntasks_per_socket ntasks_per_gpu tasks_per_node",
    "the lab could not track such a job": "clusters wrap wait parsable quiet test_only help usage version uid",
}


class SlurmKeys(Keys, frozen=True, extra="allow"):
    """Any other key is a long option of sbatch, as in `mem: 8G` or `exclusive: true`."""

    partition: str | None = Field(None, description="The partition to submit jobs to. Null uses the cluster's default.")
    account: str | None = Field(None, description="The account to charge. Null uses your default account.")
    minutes: PositiveInt | None = Field(
        None,
        le=10**6,
        description="The time limit of one job. A session that needs longer continues in a new job. Null uses the "
        "partition's default.",
    )

    @model_validator(mode="before")
    @classmethod
    def _read_as_typed(cls, block: Any) -> Any:
        if not isinstance(block, Mapping):
            return block
        if len(block) > _MOST_OPTIONS:
            raise ValueError(f"has {len(block):,} options, and the limit is {_MOST_OPTIONS}")
        options: dict[str, Any] = {}
        for written, value in block.items():
            name = option_name(written)
            if name in options:
                raise SpecError(name, "is given twice, in different spellings")
            _check_name(name)
            _check_value(name, value)
            is_a_number = type(value) is int and name in ("partition", "account")
            options[name] = str(value) if is_a_number else value
        return options

    @model_validator(mode="after")
    def _has_one_time_limit(self) -> Self:
        if self.minutes and (self.model_extra or {}).get("time"):
            raise SpecError("time", "is the same limit as minutes. Give one of them.")
        return self


def option_name(written: object) -> str:
    """Returns an option's name as a spec stores it: `--mem-per-cpu` becomes `mem_per_cpu`."""
    return str(written).strip().removeprefix("--").lower().replace("-", "_")


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]{1,40}", name):
        raise ValueError(f"{name[:60]!r} is not a long option of sbatch, such as mem or qos")
    for reason, reserved in _RESERVED.items():
        if any(option.startswith(name) for option in reserved.split()):  # sbatch takes abbreviations
            raise SpecError(name, f"cannot be set: {reason}.")


def _check_value(name: str, value: Any) -> None:
    if not isinstance(value, str | int | float | None):
        raise SpecError(name, "should be text, a number, or true for an option that takes no value")
    if isinstance(value, bool) and name in SlurmKeys.model_fields:
        raise SpecError(name, "needs a value, not true or false")
    if name == "cpus_per_task" and value is not None and not (type(value) is int and value > 0):
        raise SpecError(name, "should be a whole number, at least 1")
    if not isinstance(value, str):
        return
    if not (0 < len(value) <= _LONGEST_VALUE and value.isprintable()) or "\\" in value:  # which sbatch would drop
        raise SpecError(name, f"should be one line of 1 to {_LONGEST_VALUE:,} printable characters, with no backslash")
    if value.startswith("secret:") or any(written_out({name: value})):
        raise SpecError(name, "cannot hold a secret, since other users of the cluster can read a job's options")
