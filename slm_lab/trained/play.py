"""Playing saved weights: to measure them, or to watch. Neither changes the run's training record."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import pstdev
from typing import Any, get_args

import numpy as np
import torch

from slm_lab.env.metrics import each_episodes, never_seen
from slm_lab.lib.alerts import LAST_CUT, alerts_to
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import InputError, RunError, needs_extra
from slm_lab.lib.objective import RETURN
from slm_lab.lib.stats import mean_interval
from slm_lab.process.user_code import describe
from slm_lab.runs.folder import find_run
from slm_lab.session.evaluation import Evaluator
from slm_lab.session.monitor import repeat_warnings
from slm_lab.spec.model import Which
from slm_lab.spec.resolve import examined
from slm_lab.trained.episodes import play_episode
from slm_lab.trained.policy import policy_of
from slm_lab.trained.saved import Saved

_LEAST_SIDE = 400  # pixels, along a video's longer side


def measure(saved: Saved, episodes: int, sample: bool, seed: int) -> dict[str, Any]:
    """The mean return, with a 95% interval over episodes. It says nothing of how other training seeds would do."""
    spec, algorithm, name = saved.load()
    if any(one.lower().startswith("meta.eval_episodes") for one in saved.sets):
        episodes = spec.meta.eval_episodes
    threads = torch.get_num_threads()
    if not spec.spaces.traits.examined and saved.on != "test":  # the nets are made for the spaces as they were
        spec = replace(spec, spaces=spec.spaces.with_traits(**dict(examined(spec).spaces.traits)))
    evaluator, alerts = Evaluator(spec, algorithm, seed, episodes, sample), dict[str, str]()
    try:
        torch.set_num_threads(spec.meta.num_threads)
        with alerts_to(lambda alert: alerts.setdefault(*alert)):
            repeat_warnings(spec)
            played = evaluator.run()
    except (InputError, RunError):
        raise
    except Exception as error:
        raise RunError(f"{spec.env.name} failed: {describe(error)}") from error
    finally:
        torch.set_num_threads(threads)
    known = list(dict.fromkeys(name for episode in played for name in episode.metrics))
    for missing in (one for one in spec.meta.metrics if one not in known):
        alerts[f"metric {missing}"] = never_seen(missing, spec.meta.metrics[missing], evaluator.info_keys)
    values = each_episodes([episode.metrics for episode in played], spec.meta.metrics, known)
    metrics = {one: mean_interval(numbers) for one, numbers in values.items()}
    if evaluator.cut:
        alerts[LAST_CUT] = evaluator.cut_warning()
    returns = [episode.score for episode in played]
    mean, low, high = mean_interval(returns)
    goal, means = spec.meta.objective, {RETURN: mean} | {one: found.mean for one, found in metrics.items()}
    return {
        "weights": name,
        "env": spec.env.name,
        "policy": "sampled" if sample else "greedy",
        "seed": seed,
        "episodes": len(returns),
        "mean": mean,
        "interval": None if low is None else [low, high],
        "std": pstdev(returns),
        "returns": returns,
        "lengths": [episode.length for episode in played],
        "on": saved.on,
        "kwargs": spec.env.kwargs,
        "metrics": {one: found.mean for one, found in metrics.items()},
        "metric_intervals": {one: None if found.low is None else list(found[1:]) for one, found in metrics.items()},
        "breaks": goal.constraints if goal.shortfall(means) else None,
        "warnings": alerts,
    }


def enjoy(saved: Saved, episodes: int, on_episode: Callable[[float], None]) -> Path | None:
    """Show episodes in a window. Where there is no display, record them and return the video's path."""
    spec, algorithm, name = saved.load()
    policy, in_window = (
        policy_of(spec, algorithm),
        sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))),
    )
    if not (in_window or find_spec("imageio_ffmpeg")):
        raise InputError(f"there is no display, and recording {needs_extra('video')}")
    video, writer = saved.folder.path / "video" / f"{name}.mp4", None
    try:
        with closing(policy.make_env(render_mode="human" if in_window else "rgb_array")) as env:
            for episode in range(episodes):
                picture = None
                for played in play_episode(spec, policy, env, seed=episode):
                    if picture is not None:  # of what was seen before each step
                        writer = writer or _open_video(video, env.metadata.get("render_fps") or 30)
                        writer.append_data(picture)
                    total, picture = played.total, None if in_window else _watchable(env.render())
                on_episode(total)
    except Exception as error:
        raise RunError(f"{spec.env.name} could not be shown: {describe(error)}") from error
    finally:
        if writer:
            writer.close()
    return None if in_window else video


def _watchable(picture: Any) -> np.ndarray:
    """Bytes, with each pixel of a small picture made a square."""
    if getattr(picture, "ndim", 0) != 3:
        raise ValueError("render() gave no picture for render_mode='rgb_array'")
    pixels = np.asarray(picture)
    if pixels.dtype.kind in "fb" and pixels.max() <= 1:
        pixels = np.rint(pixels * 255.0)
    scale = ceil_div(_LEAST_SIDE, max(pixels.shape[:2]))
    return pixels.clip(0, 255).astype(np.uint8).repeat(scale, 0).repeat(scale, 1)


def _open_video(path: Path, fps: float) -> Any:
    import imageio.v2

    path.parent.mkdir(exist_ok=True)
    return imageio.v2.get_writer(path, fps=fps, macro_block_size=2, ffmpeg_log_level="error")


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
    """Measure a run's policy, and return what `slm-lab eval --json` prints."""
    if on not in get_args(Which) or episodes < 1:
        raise InputError("`on` should be train, eval or test, and `episodes` at least 1")
    return measure(Saved(find_run(os.fspath(run_dir)), trial, session, best, sets, on=on), episodes, sample, seed)
