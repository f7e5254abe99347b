"""`agent.init_from`: the weights that a run's sessions start from, and whether they will act as they did."""

import json
from pathlib import Path

import numpy as np

from slm_lab.algorithm.weights import load_weights
from slm_lab.build.factories import make_algorithm
from slm_lab.data.keys import TableKeys
from slm_lab.data.sheets import folded
from slm_lab.lib.errors import InputError, SpecError
from slm_lab.lib.privileged import Privileged
from slm_lab.lib.spaces import Spaces
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.sb3_archive import refuse_sb3_archive
from slm_lab.spec.agent.source_run import OBSERVATION_KEYS, SourceRun, read_source_run
from slm_lab.spec.blocks import with_critic_net
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import error_context

_KEY = "agent.init_from"
_FREE_NET_KEYS = ("seq_len", "burn_in", "log_std_init", "noisy_sigma")  # which change nothing that weights compute


def check_start(spec: Spec) -> None:
    """Refuses a spec under which the weights that it starts from would be another policy."""
    assert spec.init_from
    paths = start_files(spec.init_from, spec.meta.max_session)
    source = read_source_run(spec.init_from, spec.folder)
    if source is None:
        raise SpecError(
            _KEY,
            f"{spec.init_from} is not in the folder of a run that trained networks. The lab needs that run's spec to "
            "load the weights.",
        )
    _refuse_other_keys(spec, source)
    _refuse_moved_columns(spec, source)
    for spaces, before in zip(spec.spaces.groups, source.spaces.groups, strict=False):
        _refuse_other_spaces(spec, spaces, before)
    algorithm = make_algorithm(spec)
    for path in dict.fromkeys(paths):
        with error_context(_KEY):
            load_weights(algorithm, path)


def _refuse_other_keys(spec: Spec, source: SourceRun) -> None:
    for group in spec.groups:
        space = group.spaces.obs
        if (group.privileged.mask(space) != Privileged.of(space, source.privileged_obs).mask(space)).any():
            raise _other_policy("agent.privileged_obs", source.privileged_obs)
    body = spec.to_dict()
    agent = with_critic_net(body["agent"])
    blocks = {
        "env": ({key: source.env[key] for key in OBSERVATION_KEYS}, body["env"]),
        "agent.net": (source.net, agent["net"]),
        "agent.critic_net": (source.critic_net, agent["critic_net"]),
    }
    for path, (before, now) in blocks.items():
        for key in sorted((before.keys() & now.keys()).difference(_FREE_NET_KEYS)):
            is_a_moved_file = key == "type" and before[key].rpartition(":")[2] == now[key].rpartition(":")[2]
            if before[key] != now[key] and not is_a_moved_file:
                raise _other_policy(f"{path}.{key}", before[key])
    family = source.algorithm.get("action_pdtype")
    if (family == "Beta") != _is_beta(spec):  # the others all take their first output as the greedy action
        raise _other_policy("agent.algorithm.action_pdtype", family)


def _refuse_moved_columns(spec: Spec, source: SourceRun) -> None:
    if not (isinstance(spec.dataset, TableKeys) and isinstance(source.dataset, dict)):
        return
    for role, names in (("obs", spec.dataset.obs), ("action", spec.dataset.action)):
        places = {folded(name): place for place, name in enumerate(source.dataset[role])}
        if any(places.get(folded(name), place) != place for place, name in enumerate(names)):
            raise _other_policy(f"agent.dataset.{role}", source.dataset[role])


def _refuse_other_spaces(spec: Spec, spaces: Spaces, before: Spaces) -> None:
    """Refuses what changes the meaning of an input or an output. The weights' shapes show any other difference."""
    old_parts = [(leaf.name, leaf.start) for leaf in before.obs.leaves]
    new_parts = [(leaf.name, leaf.start) for leaf in spaces.obs.leaves]
    if old_parts != new_parts:
        cause = f"the source run's observations were {_listed(old_parts)}, but this run's are {_listed(new_parts)}"
        raise SpecError(_KEY, cause[:400])
    action = spaces.action
    if (action.kind, action.size) != (before.action.kind, before.action.size):
        return
    if action.values and before.action.values and action.values != before.action.values:
        raise SpecError(
            _KEY,
            f"the source run's actions were {list(before.action.values)}, but this run's are {list(action.values)}",
        )
    choices = len(action.choices)
    if action.low[:choices] != before.action.low[:choices]:
        raise SpecError(
            _KEY,
            f"the source run's actions start at {list(before.action.low)}, but this run's start at {list(action.low)}",
        )
    bounds = action.scaled_like(before.action).scaled_for
    if bounds is None:
        return
    low, high = map(list, bounds)
    cause = (
        f"the source run's action bounds were {low} to {high}, but this run's are {list(action.low)} to "
        f"{list(action.high)}"
    )
    if spaces.multi_agent:
        raise SpecError(_KEY, f"{cause}. In a multi-agent run, the bounds must stay the same.")
    is_wider = np.less(action.low, low).any() or np.greater(action.high, high).any()
    if is_wider and (spec.algorithm.cls.squashes_actions or _is_beta(spec) or spec.net.keys.out_layer_activation):
        raise SpecError(
            _KEY, f"{cause}. This policy cannot act outside its old bounds. Keep the old bounds, or train from scratch."
        )


def _listed(parts: list[tuple[str, tuple[int, ...]]]) -> str:
    """Lists the parts of an observation, each with the values from which its categories count."""
    return ", ".join(f"{name} from {list(start)}" if start else name for name, start in parts)


def _is_beta(spec: Spec) -> bool:
    return getattr(spec.algorithm.keys, "action_pdtype", None) == "Beta"


def _other_policy(key: str, before: object) -> SpecError:
    cause = (
        f"was {json.dumps(before)} in the run of {_KEY}, and with a different value the same weights would act "
        "differently"
    )
    return SpecError(key, f"{cause}. Remove this key.")


def start_files(init_from: str, sessions: int) -> list[Path]:
    """Returns a weights file for each session: the best checkpoints of the source run's sessions, in a cycle."""
    with error_context(_KEY):
        refuse_sb3_archive(Path(init_from))
    if Path(init_from).is_file():
        return [Path(init_from)] * sessions
    try:
        folder = RunFolder.open(init_from)
        summary = folder.read_summary()
        folder.refuse_a_study(summary)
    except InputError as error:
        raise SpecError(_KEY, str(error)) from error
    files = []
    if summary.trial_to_use is not None and summary.trials:
        trial = summary.trial(summary.trial_to_use)
        paths = (folder.weights(trial.index, session.index, best=True) for session in trial.sessions)
        files = [path for path in paths if path.is_file()]
    if not files:
        raise SpecError(_KEY, f"{folder.path} has no weights that have been evaluated")
    return [files[i % len(files)] for i in range(sessions)]
