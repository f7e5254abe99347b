"""Whether a run is compiled: decided from the spec and the machine, never from timings."""

from slm_lab.algorithm import Algorithm, Round
from slm_lab.algorithm.drivers import PlayOnly
from slm_lab.kernel import BuildError, find_compiler
from slm_lab.lib.errors import SpecError
from slm_lab.lib.notices import notify
from slm_lab.memory.base import Layout
from slm_lab.spec.model import Spec

# Rough costs in seconds. They are fixed, never measured, so that `auto` gives a seeded run the same answer every time.
_BUILD = 3.0
_SAVED_PER_ACTION = 1e-4
_SAVED_PER_UNROLLED_STEP = 5e-4
_SAVED_PER_SAMPLE = 1e-6  # of a batch, which counts where batches are few and large
_LARGE_NET = 5_000_000  # parameters, past which arithmetic leaves nothing for compiling to save


def choose_compiling(
    spec: Spec, algorithm: Algorithm, parameters: int, work: Round, layout: Layout, trials: int
) -> tuple[bool, str]:
    """Returns whether a run is compiled, and why."""
    if spec.meta.compile is False:
        return False, "meta.compile is false"
    if isinstance(spec.driver, PlayOnly):
        return False, "a rule-based policy has nothing to compile"
    if spec.meta.compile == "auto":
        if not all(vars(cls).get("compilable") for cls in (spec.algorithm.cls, spec.net.body, spec.critic_net.body)):
            return False, "your own classes are compiled only if they set `compilable = True`"
        if parameters > _LARGE_NET:
            return False, "the networks are so large that compiling would not speed them up"
        if trials * _seconds_saved(spec, algorithm, work, layout) < _BUILD:
            return False, "the run is too short to repay the time spent compiling"
    try:
        find_compiler()
    except BuildError as error:
        if spec.meta.compile is True:
            raise SpecError("meta.compile", f"is true, but {error}. Install g++ or clang++, or use auto.") from error
        notify(f"Running uncompiled, which is several times slower: {error}.")
        return False, str(error)
    return (
        True,
        "meta.compile is true"
        if spec.meta.compile is True
        else "the run is long enough to repay the time spent compiling",
    )


def _seconds_saved(spec: Spec, algorithm: Algorithm, work: Round, layout: Layout) -> float:
    """Estimates the time that compiling would save in all the sessions of one trial."""
    frames = spec.session_frames * spec.meta.max_session
    per_action = _SAVED_PER_ACTION * (5 if spec.spaces.traits.batched == "tensor" else 1)
    saved = frames / spec.env.num_envs * per_action
    if layout.round_frames:
        unrolled_steps = frames * work.steps / layout.round_frames * (1 + algorithm.needs().window)
        saved += unrolled_steps * max(_SAVED_PER_UNROLLED_STEP, _SAVED_PER_SAMPLE * (work.batch_frames or 0))
    return saved
