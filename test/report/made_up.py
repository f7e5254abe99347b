"""Run folders made from a few curves, with no training."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from slm_lab.lib.objective import Objective
from slm_lab.lib.stats import mean_interval
from slm_lab.report.result import Result
from slm_lab.runs.files import write_json
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.summary import Candidate, Cell, SessionSummary, StudySummary, Summary, TrialSummary, Verdict

RANDOM = 20.0
FRAMES_A_ROW, FRAMES_A_SECOND = 1000, 500
TWO_CHOICES = {"kind": "discrete", "env_shape": [], "choices": [2], "masked": False}


def ramp(*levels, rows=30):
    """A curve that passes evenly through the levels."""
    return np.interp(np.linspace(0, 1, rows), np.linspace(0, 1, len(levels)), levels)


@dataclass
class Session:
    """A return for each row of the tables, NaN where no episode has ended, and any diagnostic columns."""

    returns: np.ndarray | list
    columns: dict = field(default_factory=dict)
    status: str = "finished"
    error: str | None = None
    noise: float = 0.0  # of one episode's return
    evaluated: bool = True
    diverged: bool = False
    metrics: dict = field(default_factory=dict)  # a curve for each, in training and in evaluation


def learner(end=500, **columns):
    return Session(ramp(RANDOM, end, end), columns, noise=10)


def make_run(
    path,
    *sessions,
    name="trial",
    status="finished",
    random=RANDOM,
    action=TWO_CHOICES,
    bins=5,
    step=FRAMES_A_ROW,
    seed=100,
    random_metrics=None,
    random_count=None,
    offline=False,
    **spec,
):
    """`bins` is the rows of the episodes table, and `step` the frames, for each row of the training table."""
    folder = RunFolder.create(name, path)
    summaries = [_write_session(folder, 0, index, session, bins, step, seed) for index, session in enumerate(sessions)]
    if summaries:
        summaries[0].random_return = random
        summaries[0].random_metrics = random_metrics or {}
        summaries[0].random_count = random_count
    if offline:
        for summary in summaries:
            folder.episodes(0, summary.index).unlink()
    error = next((session.error for session in sessions if session.error), None)
    trials = (
        [TrialSummary(index=0, status=status, error=error, sessions=summaries, offline=offline)] if summaries else []
    )
    started, versions = "2026-01-02T03:04:05+00:00", {"torch": "2.13.0"}
    folder.write_summary(
        Summary(name=name, status=status, random_seed=7, started=started, versions=versions, trials=trials)
    )
    spec = {
        "name": name,
        "agent": {"algorithm": {"name": "PPO", "gamma": 0.99, "entropy_coef_spec": None}, "net": {}},
        "env": {"name": "CartPole-v1"},
        "meta": {"random_seed": 7, "eval_episodes": 10, "distributed": False},
    } | spec
    write_json(folder.spec(), spec)
    write_json(folder.spec(0), spec)
    write_json(folder.spaces(0), {"action": action})
    return Result(folder.path)


def make_method(path, scores, algorithm="PPO", env="CartPole-v1", lr=0.001, **more):
    """A run with a seed for each final score."""
    sessions = [Session(ramp(RANDOM, 0.8 * score, score, rows=6)) for score in scores]
    agent = {"algorithm": {"name": algorithm}, "net": {"lr": lr}}
    return make_run(path, *sessions, agent=agent, env={"name": env}, **more)


def make_study(path, scores, name="quest", **more):
    """`scores` has, by variant and environment, a final score for each seed. A seed with None failed."""
    folder, cells = RunFolder.create(name, path), []
    variants, envs = ({key[side]: {} for key in scores} for side in (0, 1))
    for (variant, env), finals in scores.items():
        status = "failed" if None in finals else "finished"
        cells.append(cell := Cell(variant=variant, env=env, folder=f"cell{len(cells)}", status=status))
        sessions = [
            Session([30], status="failed", error="it broke") if score is None else Session(ramp(RANDOM, score, rows=6))
            for score in finals
        ]
        make_run(folder.cell(cell.folder).path, *sessions, name=cell.folder, status=status, env={"name": env}, **more)
    study = StudySummary(variants=variants, envs=envs, seeds=len(finals), cells=cells)
    status = "failed" if any(cell.status == "failed" for cell in cells) else "finished"
    run = Summary(name=name, mode="study", status=status, random_seed=7, started="2026-01-02T03:04:05", study=study)
    run.goal = Objective.model_validate(more.get("meta", {}).get("objective", {}))
    folder.write_summary(run)
    return Result(folder.path)


def make_search(path, trials=12, sessions=1, rows=6, step=FRAMES_A_ROW, name="hunt", choices=("relu", "tanh")):
    """Only the learning rate matters, and 0.001 is best. Poor trials are pruned, and trial 1 never starts."""
    folder, rng = RunFolder.create(name, path), np.random.default_rng(0)
    run = Summary(name=name, mode="search", status="finished", random_seed=7, started="2026-01-02T03:04:05")
    agent = {"algorithm": {"name": "PPO", "gamma": 0.9}, "net": {"lr": 0.1, "activation": "relu"}}
    spec = {"name": name, "agent": agent, "env": {"name": "CartPole-v1"}, "meta": {}}
    spaces = {"agent": [{"net": {"lr__loguniform": [1e-5, 0.1], "activation__choice": list(choices)}}]}
    write_json(folder.spec(), spec)
    write_json(folder.search_spec, {name: spec | {"search": spaces | {"agent.algorithm.gamma__uniform": [0.9, 1]}}})

    def train(trial, scores, length):
        for index, score in enumerate(scores):
            session = Session(ramp(RANDOM, score, rows=length), {"loss": ramp(2, 1, rows=length)})
            trial.sessions.append(_write_session(folder, trial.index, index, session, 5, step, 100 * trial.index))
        trial.sessions[0].random_return, trial.score = RANDOM, float(np.mean(scores))
        return trial

    for index in range(trials):
        power = rng.uniform(-5, -1)
        score = float(500 - 115 * (power + 3) ** 2 + rng.normal(0, 5))
        params = {
            "agent.net.lr": 10**power,
            "agent.net.activation": choices[index % len(choices)],
            "agent.algorithm.gamma": rng.uniform(0.9, 1),
        }
        run.trials.append(trial := TrialSummary(index=index, params=params, status="finished"))
        if index == 1:
            trial.status, trial.error = "failed", f"{choices[1]} does not suit this net"
            continue
        if score < 300:
            trial.status, trial.stopped_at = "pruned", step * (rows // 2)
        train(trial, [score] * sessions, rows // 2 if trial.stopped_at else rows)
    run.best_trial = max(run.trials, key=lambda trial: trial.score or 0).index
    candidates = []
    for source, scores in {run.best_trial: [440, 450, 460], None: [90, 100, 110]}.items():
        check = TrialSummary(index=trials + len(run.checks), status="finished", checks=source)
        run.checks.append(train(check, scores, rows))
        candidates.append(
            Candidate(trial=source, scores=scores, beaten=source is None, **mean_interval(scores)._asdict())
        )
    run.objective, run.verdict = "eval_return", Verdict(winner=run.best_trial, clear=True, candidates=candidates)
    folder.write_summary(run)
    return Result(folder.path)


def _write_session(folder, trial, index, session, bins, step, seed):
    rng, returns = np.random.default_rng(index), pd.Series(session.returns, dtype=float)
    frames = step * np.arange(1, len(returns) + 1)
    counters = {"frame": frames, "wall_t": frames / FRAMES_A_SECOND, "opt_step": frames // 100, "fps": FRAMES_A_SECOND}
    train = pd.DataFrame({"total_reward": returns, "total_reward_ma": returns.expanding().mean(), **counters})
    train = train.assign(**{f"info.{name}": curve for name, curve in session.metrics.items()})
    evaluation = train.assign(total_reward=returns + rng.normal(0, session.noise / 3, len(returns))).dropna()
    evaluation = evaluation.assign(total_reward_std=session.noise)[: None if session.evaluated else 0]
    scores = np.repeat(returns.to_numpy(), bins) + rng.normal(0, session.noise, bins * len(returns))
    ends = step // bins * np.arange(1, len(scores) + 1)
    episodes = pd.DataFrame({"frame": ends, "episodes": 1, "total_reward": scores, "length": 200}).dropna()
    train.assign(entropy_coef=np.nan).assign(**session.columns).to_csv(folder.table(trial, index, "train"), index=False)
    evaluation.to_csv(folder.table(trial, index, "eval"), index=False)
    episodes.to_csv(folder.episodes(trial, index), index=False)
    summary = SessionSummary(index=index, seed=seed + index, status=session.status, error=session.error)
    summary.diverged = session.diverged
    if session.status == "finished":  # summary.json hears nothing from a session that runs or was killed
        summary.frames = int(step * len(returns))
        summary.eval_return = float(evaluation.total_reward.iloc[-1]) if len(evaluation) else None
        summary.eval_metrics = {name: float(train[f"info.{name}"].iloc[-1]) for name in session.metrics}
        summary.seconds = {"collect": 15.0, "update": 45.0, "build": 0.0}
    return summary
