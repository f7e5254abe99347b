"""What `agent.init_from` takes from its source besides weights: all that says how those are to be read."""

from pathlib import Path
from typing import Any, NamedTuple

from slm_lab.lib.errors import InputError
from slm_lab.lib.privileged import Entry
from slm_lab.lib.spaces import Spaces
from slm_lab.runs.folder import DATA, RunFolder
from slm_lab.spec.blocks import spelt, with_critic_net

OBSERVATION_KEYS = ("normalize_obs", "clip_obs", "frame_stack", "hide_obs", "image_downsize", "image_layout")
_ENV_KEYS = (*OBSERVATION_KEYS, "normalize_reward", "reward_scale", "clip_reward")
_OUTPUT_KEYS = (
    *("action_pdtype", "num_atoms", "v_min", "v_max", "num_quantiles", "num_cosines"),
    *("num_critics", "critic_dropout", "spectral_norm", "standardize_values"),
)
_TRAINING_KEYS = (
    *("init_fn", "head_gain", "clip_grad_val", "loss_spec", "optim_spec", "lr_scheduler_spec", "gpu"),
    *("update_type", "update_frequency", "polyak_coef", "polyak_frequency"),
)


class SourceRun(NamedTuple):
    """Values that stand in for the defaults of each block."""

    env: dict[str, Any]
    name: str  # of its algorithm
    memory: str | None  # where it is hindsight's, without which the task may not be learned
    algorithm: dict[str, Any]
    net: dict[str, Any]
    critic_net: dict[str, Any]
    spaces: Spaces
    privileged_obs: list[Entry]
    dataset: Any = None  # as its spec has it

    def for_spec(self, net_type: Any, normalize_reward: Any) -> "SourceRun":
        """Returns the values that still hold for a spec's type of net and its scaling of rewards."""
        if spelt(net_type) != spelt(self.net["type"]):
            return self._replace(algorithm={}, net={}, critic_net={})
        algorithm = dict(self.algorithm)
        if normalize_reward != self.env["normalize_reward"]:
            algorithm = {key: value for key, value in algorithm.items() if key not in ("v_min", "v_max")}
        critic_net = dict(self.critic_net)
        if critic_net["type"] == self.net["type"]:  # a critic's own type would part it from the actor's keys
            del critic_net["type"]
        return self._replace(algorithm=algorithm, critic_net=critic_net)


def find_start(path: str, folder: Path) -> str:
    """Finds `init_from`. A path that leads nowhere stays as it is, since a resumed run has no more need of it."""
    places = (beside / Path(path).expanduser() for beside in (folder, Path(), DATA))
    return next((str(place.resolve()) for place in places if place.exists()), path)


def read_source_run(init_from: Any, folder: Path) -> SourceRun | None:
    """Returns None where there is no run to read. The plan then says what is wrong, or finds a file of weights."""
    if not isinstance(init_from, str):
        return None
    path = Path(find_start(init_from, folder))
    try:
        stored, spaces = _stored_trial(path)
    except InputError:
        return None
    agent = stored["agent"]
    if "net" not in agent:
        return None
    nets = [agent["net"], with_critic_net(agent)["critic_net"]]
    net, critic_net = [{key: value for key, value in net.items() if key not in _TRAINING_KEYS} for net in nets]
    env = {key: stored["env"][key] for key in _ENV_KEYS}
    algorithm = {key: value for key, value in agent["algorithm"].items() if key in _OUTPUT_KEYS}
    memory = "HindsightReplay" if agent["memory"]["name"] == "HindsightReplay" else None
    privileged_obs = agent.get("privileged_obs", [])
    name = agent["algorithm"]["name"]
    return SourceRun(env, name, memory, algorithm, net, critic_net, spaces, privileged_obs, agent.get("dataset"))


def _stored_trial(path: Path) -> tuple[dict[str, Any], Spaces]:
    """Returns the spec and the spaces of the trial that `eval` uses, or of the trial that a weights file is from."""
    run = RunFolder.open(path.parent.parent if path.is_file() else path)
    summary = run.read_summary()
    run.refuse_a_study(summary)
    trials = (*summary.trials, *summary.checks)
    owners = [trial.index for trial in trials if path.name.startswith(f"{run.prefix(trial.index)}_s")]
    trial = owners[0] if path.is_file() and owners else summary.trial_to_use or 0
    return run.read_spec(trial), run.read_spaces(trial)
