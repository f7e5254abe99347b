"""Measuring saved weights. It never changes the run's training record."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import pstdev
from typing import Any, get_args

import torch

from slm_lab.env.metrics import metric_values, never_seen
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.notices import LAST_CUT, collect_warnings, warn
from slm_lab.lib.objective import RETURN
from slm_lab.lib.secrets import hidden
from slm_lab.lib.stats import mean_interval
from slm_lab.process.failures import describe
from slm_lab.runs.folder import find_run
from slm_lab.session.callbacks.monitor import repeat_warnings
from slm_lab.session.evaluators import EnvEvaluator
from slm_lab.spec.model import Spec, Which
from slm_lab.trained.saved import Saved


def evaluate(
    run_dir: str | os.PathLike[str],
    episodes: int = 30,
    *,
    on: Which = "eval",
    sets: Sequence[str] = (),
    sample: bool = False,
    seed: int = 0,
    trial: int | None = None,
    session: int | None = None,
    best: bool = True,
) -> dict[str, Any]:
    """Measures a run's policy, and returns what `slm-lab eval --json` prints."""
    if on not in get_args(Which) or episodes < 1:
        raise InputError("`on` should be train, eval or test, and `episodes` at least 1")
    return measure(Saved(find_run(os.fspath(run_dir)), trial, session, best, sets, on=on), episodes, sample, seed)


def measure(saved: Saved, episodes: int, sample: bool, seed: int) -> dict[str, Any]:
    """Returns the mean return, with a 95% interval over episodes. It says nothing of other training seeds."""
    with collect_warnings() as warnings:
        spec, _, policy, name = saved.load_to_play(sample)
        if any(setting.lower().startswith("meta.eval_episodes") for setting in saved.sets):
            episodes = spec.meta.eval_episodes
        repeat_warnings(spec)
        with playing(spec):
            evaluation = EnvEvaluator(spec, episodes, sample).evaluate(policy, seed)
        played = evaluation.episodes
        known = list(dict.fromkeys(metric for episode in played for metric in episode.metrics))
        for metric, keys in spec.meta.metrics.items():
            if metric not in known:
                warn("metric", never_seen(metric, keys, evaluation.info_keys), subject=metric)
        if evaluation.cut:
            warn(LAST_CUT, evaluation.cut_warning())

    values = metric_values([episode.metrics for episode in played], spec.meta.metrics, known)
    estimates = {metric: mean_interval(numbers) for metric, numbers in values.items()}
    metrics = {metric: estimate.mean for metric, estimate in estimates.items()}
    returns = [episode.score for episode in played]
    estimate = mean_interval(returns)
    objective = spec.meta.objective
    return {
        "weights": name,
        "env": spec.env.name,
        "policy": "sampled" if sample else "greedy",
        "seed": seed,
        "episodes": len(returns),
        "mean": estimate.mean,
        "interval": _interval(estimate),
        "std": pstdev(returns),
        "returns": returns,
        "lengths": [episode.length for episode in played],
        "env_steps": evaluation.steps,
        "on": saved.on,
        "kwargs": hidden(spec.env.kwargs),
        "metrics": metrics,
        "metric_intervals": {metric: _interval(estimate) for metric, estimate in estimates.items()},
        "breaks": objective.constraints if objective.shortfall({RETURN: estimate.mean} | metrics) else None,
        "warnings": {warning.key: warning.text for warning in warnings},
    }


@contextmanager
def playing(spec: Spec) -> Iterator[None]:
    """Gives the policy the threads that it had in training, and names the environment in any error."""
    threads = torch.get_num_threads()
    torch.set_num_threads(spec.meta.num_threads)
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"{spec.env.name} failed: {describe(error)}") from error
    finally:
        torch.set_num_threads(threads)


def _interval(estimate: Any) -> list[float] | None:
    return None if estimate.low is None else [estimate.low, estimate.high]
