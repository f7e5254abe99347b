"""Evaluating a saved policy. This never changes the run's training record."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import pstdev
from typing import Any

import torch

from slm_lab.build.games import whole_rounds
from slm_lab.env.metrics import never_seen
from slm_lab.lib.derive import derive
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.games import records_in
from slm_lab.lib.notices import LAST_CUT, collect_warnings, warn
from slm_lab.lib.objective import RETURN
from slm_lab.lib.secrets import hidden
from slm_lab.lib.stats import Interval
from slm_lab.process.failures import describe
from slm_lab.runs.samples import policy_sample
from slm_lab.session.callbacks.monitor import repeat_warnings
from slm_lab.session.config import evaluation_seed
from slm_lab.session.evaluators import EnvEvaluator, Evaluation, Tracer
from slm_lab.session.traces import figures_of, rank_of
from slm_lab.spec.model import Spec
from slm_lab.trained.changes import is_set
from slm_lab.trained.saved import Loaded, Saved

EPISODES = 30


def measure(
    saved: Saved,
    episodes: int | None,
    sample: bool,
    seed: int | None,
    trace: Path | None = None,
    worst: int | None = None,
) -> dict[str, Any]:
    """Returns the mean return, with a 95% interval over episodes. The interval ignores training seeds.

    On the test data, the episodes are by default those of the run's own test.
    """
    with collect_warnings() as warnings, ExitStack() as stack:
        loaded = saved.load_to_play(sample)
        spec = loaded.spec
        evaluator = EnvEvaluator(spec, episode_count(saved, spec, episodes))
        tracer = None
        if trace:
            from slm_lab.trained.trace import tracing  # which loads pandas

            tracer = stack.enter_context(tracing(spec, trace.expanduser(), worst))
            evaluator.options = tracer.options
        result = evaluate_loaded(loaded, evaluator, episodes_seed(saved, spec, seed), tracer, worst)
    return result | {"on": saved.on, "warnings": {warning.key: warning.text for warning in warnings}}


def evaluate_loaded(
    loaded: Loaded, evaluator: EnvEvaluator, seed: int, tracer: Tracer | None = None, worst: int | None = None
) -> dict[str, Any]:
    """Runs the episodes of `seed`, and returns their results as `slm-lab eval --json` prints them."""
    spec = evaluator.spec
    repeat_warnings(spec)
    with playing(spec):
        evaluation = evaluator.evaluate(loaded.policy, seed, tracer=tracer)
    values = evaluation.values(spec.meta.metrics)
    for metric, keys in spec.meta.metrics.items():
        if metric not in values:
            warn("metric", never_seen(metric, keys, evaluation.info_keys), subject=metric)
    if evaluation.cut:
        warn(LAST_CUT, evaluation.cut_warning())

    played = evaluation.episodes
    written = {"meta": spec.meta.model_dump(include={"metrics", "opponents"})}
    estimates = {metric: policy_sample(numbers, written, metric).interval for metric, numbers in values.items()}
    estimate = estimates.pop(RETURN)
    returns = values.pop(RETURN)
    metrics = {metric: interval.mean for metric, interval in estimates.items()}
    records = records_in(metrics, spec.meta.opponents, len(returns))
    objective = spec.meta.objective
    return {
        "weights": loaded.name,
        "env": spec.env.name,
        "policy": spec.meta.eval_policy,
        "seed": seed,
        "episodes": len(returns),
        "mean": estimate.mean,
        "interval": _interval(estimate),
        "std": pstdev(episode.score for episode in played),
        "returns": returns,
        "lengths": [episode.length for episode in played],
        "seeds": list(evaluation.seeds),
        "env_steps": evaluation.steps,
        "kwargs": hidden(spec.env.kwargs),
        "metrics": metrics,
        "metric_intervals": {metric: _interval(estimate) for metric, estimate in estimates.items()},
        "opponents": {name: {"games": record.games, **record._asdict()} for name, record in records.items()},
        "episode_metrics": values,
        "objective": objective.model_dump(),
        "breaks": objective.constraints if objective.shortfall({RETURN: estimate.mean} | metrics) else None,
        "worst": _worst(evaluation, spec, worst) if worst else None,
    }


def _worst(evaluation: Evaluation, spec: Spec, count: int) -> list[dict[str, Any]]:
    """Returns the worst episodes by the objective, the worst first."""
    played = evaluation.episodes
    numbers = sorted(range(len(played)), key=lambda number: rank_of(played[number], spec))[:count]
    return [
        {"episode": n, "seed": evaluation.seeds[n], "length": played[n].length, "figures": figures_of(played[n], spec)}
        for n in numbers
    ]


def episode_count(saved: Saved, spec: Spec, asked: int | None) -> int:
    """Returns how many episodes to run. A test, or a game with opponents, defaults to as many as in the run."""
    is_as_in_the_run = asked is None and (saved.on == "test" or spec.meta.opponents)
    count = asked or EPISODES
    if is_as_in_the_run or is_set("meta.eval_episodes", saved.sets):
        count = spec.meta.eval_episodes
    return whole_rounds(count, spec.spaces.game, spec.meta.opponents) if spec.spaces.game else count


def episodes_seed(saved: Saved, spec: Spec, asked: int | None) -> int:
    """Returns the seed of the episodes to run. A session's own seed stands for the episodes of its evaluations."""
    session = saved.session_summary
    if asked == session.seed:
        return evaluation_seed(spec, session.index, session.seed)
    if asked is not None:
        return asked
    run = saved.folder.read_summary()
    return derive(run.random_seed, "test", session.index) if saved.on == "test" and not run.one_test else 0


@contextmanager
def playing(spec: Spec) -> Iterator[None]:
    """Gives the policy the threads that it had in training, and names the environment in any error."""
    threads = torch.get_num_threads()
    torch.set_num_threads(spec.meta.pytorch_threads)
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"{spec.env.name} failed: {describe(error)}") from error
    finally:
        torch.set_num_threads(threads)


def _interval(estimate: Interval) -> list[float] | None:
    if estimate.low is None or estimate.high is None:
        return None
    return [estimate.low, estimate.high]
