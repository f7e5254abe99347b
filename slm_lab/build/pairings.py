"""The features that cannot be combined. docs/pairings.md is generated from this and from what algorithms declare."""

from collections.abc import Callable

from slm_lab.data.keys import TableKeys
from slm_lab.data.steps import terminations_of
from slm_lab.lib.errors import SpecError
from slm_lab.lib.goals import DESIRED
from slm_lab.memory import Replay
from slm_lab.memory.imitation import Imitation
from slm_lab.spec.model import Spec

# For each feature: the key that asks for it, and a function that tells whether a spec has it.
FEATURES: dict[str, tuple[str, Callable[[Spec], object]]] = {
    "hindsight": ("agent.memory.name", lambda spec: spec.memory.cls.changes_goals),
    "curiosity": ("agent.curiosity", lambda spec: "curiosity" in spec.channels),
    "privileged observations": ("agent.privileged_obs", lambda spec: spec.privileged_obs),
    "a privileged desired_goal": (
        "agent.privileged_obs",
        lambda spec: spec.privileged.reaches(spec.spaces.obs, DESIRED),
    ),
    "a shared network": ("agent.net.shared", lambda spec: spec.net.keys.shared),
    "normalize_obs: pooled": ("env.normalize_obs", lambda spec: spec.env.normalize_obs == "pooled"),
    "a dataset": ("agent.dataset", lambda spec: spec.dataset),
    "a table with terminated episodes": ("agent.dataset", lambda spec: _table_has_terminations(spec)),
    "no simulator": ("env.name", lambda spec: not spec.has_simulator),
    "offline learning": ("agent.algorithm.name", lambda spec: spec.offline),
    "several agents": ("env.name", lambda spec: spec.spaces.multi_agent),
    "a game": ("env.name", lambda spec: spec.spaces.game),
    "subprocesses": ("env.subprocesses", lambda spec: spec.env.subprocesses),
    "a batched environment": ("env.name", lambda spec: spec.spaces.traits.batched),
    "an environment that needs its own process": ("env.name", lambda spec: spec.spaces.traits.copies != "many"),
    "an environment that allows only one instance": ("env.name", lambda spec: spec.exclusive),
    "several instances": ("env.num_envs", lambda spec: spec.env.num_envs > 1),
    "normalize_reward: true": ("env.normalize_reward", lambda spec: spec.env.normalize_reward is True),
    "batch normalisation without replay": (
        "agent.net.batch_norm",
        lambda spec: _has_batch_norm(spec) and not issubclass(spec.memory.cls, Replay),
    ),
    "workers or actors": ("agent.algorithm", lambda spec: spec.driver.processes),
    "policy_lag": ("agent.algorithm.policy_lag", lambda spec: spec.driver.lag),
    "V-trace": ("agent.algorithm.advantage", lambda spec: getattr(spec.algorithm.keys, "advantage", "") == "vtrace"),
    "a distributed trial": ("meta.distributed", lambda spec: spec.meta.distributed),
    "replay on the GPU": ("meta.on_gpu", lambda spec: "replay" in spec.meta.on_gpu),
    "environments on the GPU": ("meta.on_gpu", lambda spec: "env" in spec.meta.on_gpu),
    "a memory without replay": ("agent.memory.name", lambda spec: not issubclass(spec.memory.cls, Replay | Imitation)),
    "observations of several dtypes": ("env.name", lambda spec: any(leaf.stored_as for leaf in spec.spaces.obs.leaves)),
    "an environment other than a TensorEnv": ("env.name", lambda spec: spec.spaces.traits.batched != "tensor"),
}
_NO_CORRECTION = "The advantage of the bonus is correct only when one process acts with the current weights."
_NO_GOAL_INTERFACE = "Hindsight relabels the goals of one agent, and PettingZoo has no interface for goals."
_NO_GOAL_REWARD = "Hindsight computes rewards with a second, ordinary instance in the training process."
_OWN_PROCESS = "Only the training process uses the GPU. Remove `env` from meta.on_gpu."
_KEEP_ON_CPU = "Remove `replay` from meta.on_gpu."
_NO_WORKERS = "Set num_workers or num_actors to 0"
# The error names the key of the first feature in each pair.
CLASHES = {
    ("hindsight", "several agents"): _NO_GOAL_INTERFACE,
    ("hindsight", "a game"): _NO_GOAL_INTERFACE,
    ("hindsight", "a batched environment"): _NO_GOAL_REWARD,
    ("hindsight", "an environment that needs its own process"): _NO_GOAL_REWARD,
    ("hindsight", "no simulator"): "Hindsight asks the environment for the rewards of new goals.",
    ("hindsight", "a table with terminated episodes"): (
        "Hindsight needs the observation after an episode's last action, and a table does not have it. "
        "Use a Minari dataset, or set agent.dataset.terminated to false so that the last rows are not learned from."
    ),
    ("normalize_reward: true", "hindsight"): (
        "The rewards of new goals would be on a different scale. Use auto, the default."
    ),
    ("normalize_reward: true", "a dataset"): "Each logged episode would get a different scale. Use auto, the default.",
    ("batch normalisation without replay", "several agents"): (
        "The rows of absent agents would count in the statistics. Use layer_norm."
    ),
    ("curiosity", "workers or actors"): _NO_CORRECTION,
    ("curiosity", "policy_lag"): _NO_CORRECTION,
    ("curiosity", "V-trace"): _NO_CORRECTION,
    ("a shared network", "privileged observations"): (
        "The policy would see everything that the critic sees. Set agent.net.shared to false."
    ),
    ("normalize_obs: pooled", "privileged observations"): (
        "The privileged values would change the scale of the policy's inputs. Use auto."
    ),
    ("a privileged desired_goal", "hindsight"): "The policy would be trained for goals that it cannot see.",
    ("a dataset", "several agents"): "A logged episode holds the steps of only one agent.",
    ("a dataset", "a game"): "Logged steps do not say who the opponent was.",
    ("subprocesses", "a game"): "The opponents move in the training process. Set env.subprocesses to 0.",
    ("a game", "an environment that needs its own process"): "The opponents move in the training process.",
    ("several instances", "offline learning"): "Offline training steps no environment. Set env.num_envs to 1.",
    ("workers or actors", "several agents"): f"{_NO_WORKERS}, and use env.subprocesses.",
    ("a distributed trial", "several agents"): "Set meta.distributed to false, and use env.subprocesses.",
    ("a distributed trial", "workers or actors"): f"Both start their own processes. {_NO_WORKERS}.",
    ("workers or actors", "an environment that allows only one instance"): (
        f"Each process would open an instance. {_NO_WORKERS}."
    ),
    ("replay on the GPU", "a memory without replay"): f"There is no replay buffer to move. {_KEEP_ON_CPU}",
    ("replay on the GPU", "hindsight"): f"New goals and their rewards are computed on the CPU. {_KEEP_ON_CPU}",
    ("replay on the GPU", "observations of several dtypes"): f"Such observations are packed on the CPU. {_KEEP_ON_CPU}",
    ("environments on the GPU", "an environment other than a TensorEnv"): (
        "Only a TensorEnv without wrappers can run on a GPU."
    ),
    ("environments on the GPU", "offline learning"): (
        "Offline training steps no environment. Remove `env` from meta.on_gpu."
    ),
    ("environments on the GPU", "subprocesses"): _OWN_PROCESS,
    ("environments on the GPU", "workers or actors"): _OWN_PROCESS,
    ("environments on the GPU", "an environment that needs its own process"): _OWN_PROCESS,
}


def _has_batch_norm(spec: Spec) -> bool:
    nets = (spec.net.keys, spec.critic_net.keys)
    return any(getattr(net, "batch_norm", False) or getattr(net, "batch_renorm", False) for net in nets)


def _table_has_terminations(spec: Spec) -> bool:
    return isinstance(spec.dataset, TableKeys) and bool(terminations_of(spec.dataset).any())


def refuse_clashes(spec: Spec) -> None:
    """Raises a `SpecError` for the first pair of the spec's features that cannot be combined."""
    for (feature, other), reason in CLASHES.items():
        key, has_feature = FEATURES[feature]
        _, has_other = FEATURES[other]
        if has_feature(spec) and has_other(spec):
            raise SpecError(key, f"{feature} cannot be combined with {other}. {reason}")
