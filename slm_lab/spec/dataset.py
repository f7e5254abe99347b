"""`agent.dataset`: whether a run can use it, found before the run starts."""

from pathlib import Path

from slm_lab.algorithm import Algorithm
from slm_lab.env.logged import KEY, count_steps, read_episodes
from slm_lab.env.masks import mask_name
from slm_lab.lib.alerts import Alert
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import SpecError
from slm_lab.memory import Replay
from slm_lab.spec.model import Spec

_lacks_masks: dict[str, bool] = {}  # of those that have been read through, which the trials of a search share


def check_dataset(spec: Spec, algorithm: Algorithm) -> list[str]:
    """Returns notices."""
    name, dataset = spec.algorithm.keys.name, spec.dataset
    if dataset is None:
        if spec.offline:
            raise SpecError(KEY, f"is required: {name} learns from logged data alone. `slm-lab record` makes some.")
        return []
    if not issubclass(spec.memory.cls, Replay):
        raise SpecError(KEY, f"{name} has no replay to put it in. Train BC on it, or use DQN, SAC or their relatives.")
    if spec.memory.keys.max_size < (least := ceil_div(count_steps(dataset), spec.env.num_envs) * spec.env.num_envs):
        raise SpecError("agent.memory.max_size", f"must be at least {least}, to hold the dataset")
    stamps = [(path.name, path.stat().st_mtime_ns) for path in Path(dataset).rglob("*")]
    if (question := repr((dataset, stamps, spec.spaces, algorithm.info_columns))) not in _lacks_masks:
        lacking = [episode.lacks_masks for episode in read_episodes(dataset, spec.spaces, algorithm.info_columns)]
        _lacks_masks[question] = any(lacking)
    text = f"the dataset lacks {mask_name(spec.spaces.action)}, so on its steps forbidden actions count as allowed."
    notices: list[str] = [Alert("dataset without masks", text).line] if _lacks_masks[question] else []
    return notices + (
        [f"{name} learns from its dataset alone, so a frame is one gradient step."] if spec.offline else []
    )
