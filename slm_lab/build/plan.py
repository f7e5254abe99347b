"""What a spec implies: its sizes, its work and how it will run. Making a plan is the last check of a spec."""

from dataclasses import dataclass, replace
from importlib.util import find_spec

import torch
from torch import nn

from slm_lab.algorithm import Algorithm, Round
from slm_lab.algorithm.keys import without_effect
from slm_lab.algorithm.parts.untrained import untrained_notices
from slm_lab.build.compiling import choose_compiling
from slm_lab.build.cores import has_large_batches, with_fixed_threads
from slm_lab.build.dataset import check_dataset
from slm_lab.build.device import Machine, choose_device
from slm_lab.build.footprint import (
    MemoryNeed,
    check_gpu_memory,
    check_memory,
    has_replay,
    make_if_it_fits,
    needs_on_gpu,
    pool_bytes,
    storage_needs,
    working_needs,
)
from slm_lab.build.opponents import check_opponents
from slm_lab.build.pairings import refuse_clashes
from slm_lab.build.portable import refuse_classes_of_the_script
from slm_lab.build.privileged import check_privileged
from slm_lab.build.start import check_start
from slm_lab.env.atari import atari_notices, is_atari
from slm_lab.env.batched.tensor_env import is_tensor_class
from slm_lab.env.goals import check_goals
from slm_lab.lib.errors import InputError, SpecError, needs_extra, suggest
from slm_lab.lib.games import metrics_against
from slm_lab.lib.notices import NO_UPDATE, Notice, listening, notify, warn
from slm_lab.lib.objective import AGENT_RETURN, RETURN, SUCCESS
from slm_lab.lib.secrets import written_out
from slm_lab.lib.seeds import GlobalStreams
from slm_lab.memory.base import Layout
from slm_lab.process.failures import describe
from slm_lab.process.machine import available_cpus
from slm_lab.runs.folder import files_matching
from slm_lab.spec.model import Spec

_COPIES = {
    "one_per_process": "Instances of {} cannot share a process, so each instance runs in a separate process.",
    "one": "Only one instance of {} can be open at a time. Sessions run one after another, and the training instance "
    "is closed during each evaluation.",
}


@dataclass(frozen=True)
class Plan:
    """The sizes of a spec's sessions, and the choices of compiling, device and threads."""

    parameters: int
    layout: Layout
    work: Round
    frequency: int  # of training rounds, in the memory's unit
    session_bytes: int
    compiled: bool
    reason: str  # why it is or is not compiled
    cuda: bool
    device_reason: str  # why it is or is not on a GPU, if there is one
    pool_bytes: int = 0  # the part of `session_bytes` that is self-play's
    needs_thread_count: bool = False  # whether `auto` must become a number, since only PyTorch's threads can help
    gpu_needs: tuple[MemoryNeed, ...] = ()  # of each session
    notices: tuple[Notice, ...] = ()

    @property
    def steps_per_frame(self) -> float | None:
        return self.work.steps / self.layout.round_frames if self.layout.round_frames else None

    def fix_threads(self, spec: Spec, count: int = 1) -> Spec:
        """Returns the spec to store, with `count` as its `num_threads` if `auto` must become a number.

        Searches and studies fill the cores with sessions, so their count is 1.
        """
        return with_fixed_threads(spec, count) if self.needs_thread_count else spec


def make_plan(spec: Spec, trials: int = 1, parallel: int | None = None, machine: Machine | None = None) -> Plan:
    """Checks a spec and plans it, for `trials` that share a build and `parallel` sessions in memory at once."""
    refuse_clashes(spec)
    _check_meta(spec)
    _check_instances(spec)
    refuse_classes_of_the_script(spec, in_workers=False)
    if spec.meta.distributed:
        parallel = spec.meta.max_session
    parallel = parallel or default_workers(spec)
    notices = list(map(Notice, spec.notices))
    machine = machine or Machine.here()
    with listening(notices.append):
        plans = [_plan_group(group, trials, parallel, machine) for group in spec.groups]
        if spec.init_from:
            check_start(spec)
        check_opponents(spec)
    gpu_needs = [need for plan in plans for need in plan.gpu_needs]
    if gpu_needs and spec.meta.on_gpu:
        check_gpu_memory(gpu_needs, parallel, machine)
    return replace(
        max(plans, key=lambda plan: (plan.cuda, plan.compiled)),
        parameters=sum(plan.parameters for plan in plans),
        needs_thread_count=any(plan.needs_thread_count for plan in plans),
        session_bytes=sum(plan.session_bytes for plan in plans),
        gpu_needs=tuple(gpu_needs),
        notices=tuple(dict.fromkeys([*notices, *map(Notice, _env_notices(spec))])),
    )


def default_workers(spec: Spec, sessions: int | None = None) -> int:
    """Returns how many sessions run at once if `--workers` is not given."""
    fitting = max(int(available_cpus() / spec.meta.search_resources.cpu), 1)
    return min(fitting, sessions or spec.meta.max_session)


def check_resources(spec: Spec) -> None:
    """Refuses a search whose sessions ask this machine for more than it has."""
    for name, present in (("cpu", available_cpus()), ("gpu", torch.cuda.device_count())):
        wanted = getattr(spec.meta.search_resources, name)
        if wanted > present:
            key = f"meta.search_resources.{name}"
            cause = f"asks for {wanted:g} for each session, but this machine has {present}"
            raise SpecError(key, f"{cause}. Try --set {key}={present}.")


def _plan_group(spec: Spec, trials: int, parallel: int, machine: Machine) -> Plan:
    """Checks and plans the spec of one agent group."""
    try:
        algorithm = make_if_it_fits(spec, parallel)
    except InputError:
        raise
    except Exception as error:
        raise SpecError("agent", f"could not be made: {describe(error)}") from error
    if spec.memory.cls.changes_goals:
        with GlobalStreams(0).active():
            check_goals(spec.source, spec.spaces, spec.memory.keys.info_columns())
    layout = spec.memory.cls.layout(spec.memory.keys, algorithm.needs())
    work = algorithm.work(layout.batch_frames)
    if algorithm.auxiliary_part:
        work = work._replace(steps=work.steps + algorithm.auxiliary_part.steps)
    _check_algorithm(spec, algorithm, layout, work)

    parameters = sum(parameter.numel() for parameter in algorithm.trained.parameters())
    cuda, device_reason = choose_device(spec, algorithm, work, layout, machine)
    if cuda and spec.meta.compile is True:
        raise SpecError("meta.compile", "compiled loops run on the CPU. For a GPU, set meta.cuda_graphs instead.")
    for key in ("cuda_graphs", "on_gpu"):
        if getattr(spec.meta, key) and not cuda:
            notify(f"meta.{key} has no effect: {device_reason or 'there is no GPU'}")
    if cuda:
        compiled = False
        reason = device_reason
    else:
        compiled, reason = choose_compiling(spec, algorithm, parameters, work, layout, trials)
    kept = storage_needs(spec, algorithm, layout)
    if machine.has_known_memory:
        check_memory(kept + working_needs(spec, algorithm, layout, work), parallel)
    is_plain_pytorch = not (compiled or cuda or spec.driver.processes)
    needs_count = spec.meta.num_threads == "auto" and is_plain_pytorch and has_large_batches(algorithm, work)
    return Plan(
        parameters=parameters,
        layout=layout,
        work=work,
        frequency=algorithm.frequency,
        session_bytes=sum(need.nbytes for need in kept),
        compiled=compiled,
        reason=reason,
        cuda=cuda,
        device_reason=device_reason,
        pool_bytes=pool_bytes(spec, algorithm),
        needs_thread_count=needs_count,
        gpu_needs=tuple(needs_on_gpu(spec, algorithm, layout, work)) if cuda else (),
    )


def _check_algorithm(spec: Spec, algorithm: Algorithm, layout: Layout, work: Round) -> None:
    if work.batch_frames == 1 and any(isinstance(module, nn.BatchNorm1d) for module in algorithm.modules()):
        raise SpecError("agent.net.batch_norm", "needs batches of more than one frame")
    if spec.meta.distributed and not algorithm.shares_weights:
        raise SpecError(
            "meta.distributed",
            f"cannot be used with {spec.algorithm.keys.name}, because other processes must not change its weights "
            "during an update",
        )
    for text in (*algorithm.keys.notices(algorithm.setup), *untrained_notices(algorithm)):
        notify(text)
    check_privileged(algorithm)
    check_dataset(spec, algorithm)
    first_round = algorithm.keys.first_round_frame(layout.round_frames or 1)
    if work.steps and first_round > spec.session_frames:
        warn(NO_UPDATE, f"env.max_frame: the run ends before its first update, which would be at frame {first_round:,}")
    if algorithm.needs().burn_in and not has_replay(spec):
        notify(
            "agent.net.burn_in has no effect without a replay buffer: the recurrent states stored in a new rollout "
            "are already up to date"
        )


def _check_meta(spec: Spec) -> None:
    meta = spec.meta
    agents = spec.spaces.multi_agent.agents if spec.spaces.multi_agent else ()
    known = [RETURN, SUCCESS, *meta.metrics, *(AGENT_RETURN + agent for agent in agents)]
    known += [name for opponent in meta.opponents for name in metrics_against(opponent)]
    for name in meta.objective.names:
        if name not in known:
            raise SpecError("meta.objective", f"'{name}' is not in meta.metrics. {suggest(name, known)}".strip())
    for tracker in meta.trackers:
        if not find_spec(tracker.name):
            raise SpecError("meta.trackers", needs_extra(tracker.name))
    if meta.tensorboard and not find_spec("tensorboard"):
        raise SpecError("meta.tensorboard", needs_extra("tensorboard"))
    for pattern in meta.files:
        if not files_matching(pattern, spec.folder):
            raise SpecError("meta.files", f"'{pattern}' matches no file in {spec.folder}")


def _check_instances(spec: Spec) -> None:
    """Refuses what the environment's instances cannot do."""
    traits = spec.spaces.traits
    if traits.idles and not spec.memory.cls.skips_idle_rows:
        cause = (
            "has steps at which some agents are absent" if spec.spaces.multi_agent else "spends a step on each reset"
        )
        raise SpecError(
            "agent.memory.name",
            f"{spec.env.name} {cause}, and these give rows of weight 0. Make your memory skip such rows and set "
            "`skips_idle_rows = True` on its class, or make the environment reset in the step that ends an episode.",
        )
    only = f"only one instance of {spec.env.name} can be open at a time"
    if spec.exclusive and spec.env.num_envs > 1 and (spec.has_rule or not traits.batched):
        raise SpecError("env.num_envs", f"{only}. Set it to 1.")
    if spec.exclusive and spec.meta.distributed and spec.meta.max_session > 1:
        raise SpecError("meta.distributed", f"{only}, and each session would open one. Set it to false.")


def _env_notices(spec: Spec) -> list[str]:
    env = spec.env
    traits = spec.spaces.traits
    notices = atari_notices(env) if is_atari(spec.registered, env) else []
    if traits.batched != "vector":
        unread = [key for key in ("autoreset", "final_obs") if getattr(env, key) != "auto"]
        notices += without_effect(dict.fromkeys(unread, f"{env.name} is not a vector environment"), "env")
    if spec.source.one_by_one and is_tensor_class(spec.source.creator()):
        keys = "env.wrappers, image_downsize and life_loss_info"
        notices.append(
            f"{keys} apply to single instances, so the instances of {env.name} are stepped one at a time and are not "
            "compiled."
        )
    if traits.copies in _COPIES:
        notices.append(_COPIES[traits.copies].format(env.name))
    for path in written_out(spec.to_dict()):
        hint = 'Write "secret:NAME" instead, to read the value from the environment variable NAME without storing it.'
        notices.append(f"{path} is hidden from reports and trackers, but is saved with the run's spec. {hint}")
    if spec.asynchronous:
        notices.append("This run is asynchronous, so it does not repeat exactly, even with the same seed.")
    return notices
