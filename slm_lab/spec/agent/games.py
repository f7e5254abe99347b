"""`agent.self_play` and `agent.opponent`: whom the learner of a game trains against."""

from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt

from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import SpecError
from slm_lab.lib.games import RANDOM
from slm_lab.lib.keys import Count, Fraction, Keys, as_flag
from slm_lab.spec.agent.source_run import find_start
from slm_lab.spec.blocks import block_at, spelt

_SNAPSHOTS = 20  # in a run, by default


class SelfPlayKeys(Keys, frozen=True):
    pool: NonNegativeInt = Field(
        10, le=1000, description="The number of frozen copies of the policy to keep as opponents. The newest are kept."
    )
    latest: Fraction = Field(
        0.5,
        description="The fraction of training games that are played against the current policy. The other games are "
        "against frozen copies.",
    )
    frequency: Count = Field(
        50_000, description="The number of frames between frozen copies. Default: a twentieth of the run."
    )


class OpponentKeys(Keys, frozen=True):
    opponent: str | None = Field(
        None,
        description="A fixed opponent to train against in a game, instead of self-play: `random`, a rule-based policy "
        "as `file.py:function`, or a run folder.",
    )


def is_off(self_play: Any) -> bool:
    """Returns whether `agent.self_play`, as it was written, turns self-play off."""
    return as_flag(self_play) is False or self_play == 0


def read_self_play(value: Any, frames: int) -> SelfPlayKeys | None:
    if value is None or is_off(value):
        return None
    block = {} if as_flag(value) or value == 1 else block_at(value, "agent.self_play", SelfPlayKeys.model_fields)
    keys = SelfPlayKeys.parse({"frequency": ceil_div(frames, _SNAPSHOTS)} | block, "agent.self_play")
    if "latest" in block and keys.latest < 1 and not keys.pool:
        raise SpecError("agent.self_play.latest", "must be 1 if pool is 0, because no frozen copy is kept")
    return keys if keys.pool else keys.model_copy(update={"latest": 1.0})


def is_a_rule(opponent: str) -> bool:
    module, _, name = opponent.rpartition(":")
    return (bool(module) and name.isidentifier()) or opponent.endswith(".py")


def read_opponent(value: Any, key: str, folder: Path) -> str:
    """Returns `random`, the name of a rule, or the whole path of a run or of its weights."""
    if not (isinstance(value, str) and value.strip()):
        raise SpecError(key, f"should be {RANDOM}, a rule as file.py:function, or the folder of a run")
    if spelt(value) == RANDOM:
        return RANDOM
    return value.strip() if is_a_rule(value.strip()) else find_start(value, folder)
