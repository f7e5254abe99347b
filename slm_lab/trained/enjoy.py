"""Showing a saved policy's episodes in a window, or recording them as video."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from slm_lab.algorithm import CPU
from slm_lab.env import VecEnv
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import InputError, RunError, needs_extra
from slm_lab.lib.seeds import GlobalStreams, torch_stream
from slm_lab.policy import Actor, Policy, RawActor, make_actor
from slm_lab.process.failures import describe
from slm_lab.runs.files import replacing
from slm_lab.runs.shown_episodes import CLIP_STEPS
from slm_lab.session.episodes import play
from slm_lab.session.games.lineups import EvaluationLineup
from slm_lab.spec.model import Spec
from slm_lab.trained.saved import Saved

_LEAST_SIDE = 400  # pixels, along a video's longer side


def enjoy(saved: Saved, episodes: int, on_episode: Callable[[float], None]) -> Path | None:
    """Shows episodes in a window. Where there is no display, it records them and returns the video's path."""
    spec, _, policy, name = saved.load_to_play()
    in_window = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if not (in_window or find_spec("imageio_ffmpeg")):
        raise InputError(f"there is no display, and recording {needs_extra('video')}")
    actor = _one_actor(spec, policy, seed=0)
    video = saved.folder.path / "video" / f"{name}.mp4"
    writer = None
    limit = saved.session_summary.eval_limit or spec.meta.eval_max_t
    try:
        with ExitStack() as stack:
            mode = "human" if in_window else "rgb_array"
            envs = stack.enter_context(closing(_one_in_this_process(spec, mode, policy)))
            env = envs.instances[0]
            for number in range(episodes):
                for step in play(envs, actor, range(number, number + 1), [number], limit):
                    if step.ended or step.cut:
                        on_episode((step.ended or step.cut)[0].score)
                    elif not in_window:  # a picture of what is seen before each step
                        with envs.switches:
                            picture = _watchable(env.render())
                        writer = writer or stack.enter_context(_open_video(video, env.metadata.get("render_fps") or 30))
                        writer.append_data(picture)
    except Exception as error:
        raise RunError(f"{spec.env.name} could not be shown: {describe(error)}") from error
    return None if in_window else video


def write_clip(saved: Saved, seed: int, path: Path) -> None:
    """Films the start of the episode that has this seed. The file is there only once it is whole."""
    spec, _, policy, _ = saved.load(to_play=True)
    with ExitStack() as stack:
        stack.enter_context(GlobalStreams(seed).active())
        envs = stack.enter_context(closing(_one_in_this_process(spec, "rgb_array", policy)))
        env = envs.instances[0]
        partial = Path(stack.enter_context(TemporaryDirectory())) / path.name
        actor = _one_actor(spec, policy, seed)
        with _open_video(partial, env.metadata.get("render_fps") or 30) as writer:
            for step in play(envs, actor, range(1), [seed], min(CLIP_STEPS, spec.meta.eval_max_t)):
                if not step.ended:
                    with envs.switches:
                        writer.append_data(_watchable(env.render()))
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(partial.read_bytes())


def _one_actor(spec: Spec, policy: Policy, seed: int) -> Actor | RawActor:
    """Returns an actor for one environment, which samples if evaluation does."""
    generator = torch_stream(seed, "actions", CPU) if spec.meta.eval_sample else None
    return make_actor(policy, spec.spaces, spec.spaces.agents, generator)


def _one_in_this_process(spec: Spec, render_mode: str, policy: Policy) -> VecEnv:
    source = replace(spec.source, keys=spec.env.model_copy(update={"subprocesses": 0}))
    spaces = spec.spaces.with_traits(copies="many")
    lineup = EvaluationLineup(spec, policy, 1, 0, spec.meta.eval_sample) if spec.spaces.game else None
    takes_info = policy.takes_info
    return VecEnv(source, spaces, 1, False, raw=True, render_mode=render_mode, raw_info=takes_info, lineup=lineup)


def _watchable(picture: Any) -> np.ndarray:
    """Returns a picture as bytes, with each pixel of a small one made a square."""
    if getattr(picture, "ndim", 0) != 3:
        raise ValueError("render() returned no image for render_mode='rgb_array'")
    pixels = np.asarray(picture)
    if pixels.dtype.kind in "fb" and pixels.max() <= 1:
        pixels = np.rint(pixels * 255.0)
    scale = ceil_div(_LEAST_SIDE, max(pixels.shape[:2]))
    return pixels.clip(0, 255).astype(np.uint8).repeat(scale, 0).repeat(scale, 1)


def _open_video(path: Path, fps: float) -> Any:
    import imageio.v2

    path.parent.mkdir(exist_ok=True)
    return imageio.v2.get_writer(path, fps=fps, macro_block_size=2, ffmpeg_log_level="error")
