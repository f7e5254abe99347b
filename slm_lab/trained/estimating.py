"""Estimating the return of saved weights from logs."""

from collections.abc import Container
from pathlib import Path
from statistics import fmean
from typing import Any

from slm_lab.build.dataset import refuse_other_data
from slm_lab.data.declared import held_out
from slm_lab.data.endings import refuse_unexplained_endings
from slm_lab.data.files import digest_of, find_dataset
from slm_lab.data.keys import Dataset, TableKeys, dataset_name
from slm_lab.data.reading import read_episodes
from slm_lab.lib.errors import InputError
from slm_lab.lib.notices import collect_warnings, warn
from slm_lab.lib.objective import RETURN
from slm_lab.runs.samples import policy_sample
from slm_lab.session.log_evaluator import LogEvaluator
from slm_lab.spec.model import Spec
from slm_lab.trained.play import playing
from slm_lab.trained.saved import Saved

_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".pq")


def estimate(saved: Saved, logs: str | None, sample: bool, seed: int) -> dict[str, Any]:
    """Returns what `slm-lab eval --logs --json` prints. Where the logs support no estimate, `mean` is None."""
    with collect_warnings() as warnings:
        loaded = saved.load(sample, to_play=logs is None)
        spec = loaded.spec
        if spec.spaces.multi_agent or spec.spaces.game:
            raise InputError(f"an estimate from logs works only for a single agent, and {spec.env.name} has several")
        dataset, only = _logs(spec, logs)
        refuse_unexplained_endings(dataset)
        learned = _learned_from(spec, dataset) if only is None and not spec.has_rule else 0
        if learned:
            warn(
                "trained on",
                f"the policy learned from {learned:,} of these episodes, so the estimate may be optimistic.",
            )
        with playing(spec):
            evaluation = LogEvaluator(spec, dataset, only, spec.meta.eval_sample).evaluate(loaded.policy, seed)
    assert evaluation.estimate
    returns = [episode.score for episode in evaluation.episodes]
    mean, low, high = policy_sample(returns, {}, RETURN).interval if returns else (None, None, None)
    return {
        "weights": loaded.name,
        "logs": dataset_name(dataset),
        "policy": spec.meta.eval_policy,
        "estimated": True,
        "episodes": len(evaluation.estimate.logged_returns),
        "mean": mean,
        "interval": None if low is None else [low, high],
        "logged_mean": fmean(evaluation.estimate.logged_returns),
        "returns": returns,
        **evaluation.estimate.model_dump(),
        "objective": spec.meta.objective.model_dump(),
        "warnings": {warning.key: warning.text for warning in warnings},
    }


def _learned_from(spec: Spec, logs: Dataset) -> int:
    """Returns how many of these episodes were among those of training, as far as its dataset can still be read."""
    if spec.dataset is None or digest_of(spec.dataset) != spec.dataset_digest:
        return 0

    def marks(dataset: Dataset, left_out: Container[int] = ()) -> set[int]:
        episodes = read_episodes(dataset, spec.spaces, {}, any_action=True)
        return {hash(episode.frames.tobytes()) for episode in episodes if episode.number not in left_out}

    return len(marks(logs) & marks(spec.dataset, () if spec.has_simulator else held_out(spec.dataset)))


def _logs(spec: Spec, name: str | None) -> tuple[Dataset, Container[int] | None]:
    """Returns the dataset to read, and the numbers of its episodes if not all."""
    if name is None:
        if spec.dataset is None:
            raise InputError("this run has no agent.dataset. Give a dataset with --logs FILE.")
        refuse_other_data(spec)
        return spec.dataset, None if spec.has_simulator else held_out(spec.dataset)
    path = Path(name).expanduser()
    if not (path.is_file() or path.suffix.lower() in _TABLES):
        return find_dataset(name, Path()), None
    if not isinstance(spec.dataset, TableKeys):
        raise InputError(f"{name} is a table, and this run's agent.dataset names no columns. Give a Minari dataset.")
    return spec.dataset.model_copy(update={"table": name}).at(path), None
