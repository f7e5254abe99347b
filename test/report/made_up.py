"""Run folders made from a few curves, with no training."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from slm_lab.lib.files import write_json
from slm_lab.lib.run_folder import RunFolder
from slm_lab.lib.summary import SessionSummary, Summary, TrialSummary
from slm_lab.report.result import Result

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
    **spec,
):
    """`bins` is the rows of the episodes table, and `step` the frames, for each row of the training table."""
    folder = RunFolder.create(name, path)
    summaries = [_write_session(folder, index, session, bins, step) for index, session in enumerate(sessions)]
    if summaries:
        summaries[0].random_return = random
    trials = [TrialSummary(index=0, status=status, sessions=summaries)] if summaries else []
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


def _write_session(folder, index, session, bins, step):
    rng, returns = np.random.default_rng(index), pd.Series(session.returns, dtype=float)
    frames = step * np.arange(1, len(returns) + 1)
    counters = {"frame": frames, "wall_t": frames / FRAMES_A_SECOND, "opt_step": frames // 100, "fps": FRAMES_A_SECOND}
    train = pd.DataFrame({"total_reward": returns, "total_reward_ma": returns.expanding().mean(), **counters})
    evaluation = train.assign(total_reward=returns + rng.normal(0, session.noise / 3, len(returns))).dropna()
    evaluation = evaluation.assign(total_reward_std=session.noise)[: None if session.evaluated else 0]
    scores = np.repeat(returns.to_numpy(), bins) + rng.normal(0, session.noise, bins * len(returns))
    ends = step // bins * np.arange(1, len(scores) + 1)
    episodes = pd.DataFrame({"frame": ends, "episodes": 1, "total_reward": scores, "length": 200}).dropna()
    train.assign(entropy_coef=np.nan).assign(**session.columns).to_csv(folder.table(0, index, "train"), index=False)
    evaluation.to_csv(folder.table(0, index, "eval"), index=False)
    episodes.to_csv(folder.episodes(0, index), index=False)
    summary = SessionSummary(index=index, seed=100 + index, status=session.status, error=session.error)
    if session.status == "finished":  # summary.json hears nothing from a session that runs or was killed
        summary.frames = int(step * len(returns))
        summary.eval_return = float(evaluation.total_reward.iloc[-1]) if len(evaluation) else None
        summary.seconds = {"collect": 15.0, "update": 45.0, "build": 0.0}
    return summary
