"""The features that cannot go together. docs/pairings.md is written from this, and from what algorithms declare."""

from collections.abc import Callable

from slm_lab.lib.errors import SpecError
from slm_lab.lib.goals import DESIRED
from slm_lab.memory import Replay
from slm_lab.memory.imitation import Imitation
from slm_lab.spec.model import Spec

# For each, the key that asks for it, and whether a spec has it.
FEATURES: dict[str, tuple[str, Callable[[Spec], object]]] = {
    "hindsight": ("agent.memory.name", lambda spec: spec.memory.cls.changes_goals),
    "curiosity": ("agent.curiosity", lambda spec: "curiosity" in spec.channels),
    "privileged observations": ("agent.privileged_obs", lambda spec: spec.privileged_obs),
    "a privileged desired_goal": (
        "agent.privileged_obs",
        lambda spec: spec.privileged.reaches(spec.spaces.obs, DESIRED),
    ),
    "a shared net": ("agent.net.shared", lambda spec: spec.net.keys.shared),
    "normalize_obs: pooled": ("env.normalize_obs", lambda spec: spec.env.normalize_obs == "pooled"),
    "a dataset": ("agent.dataset", lambda spec: spec.dataset),
    "no simulator": ("env.name", lambda spec: not spec.has_simulator),
    "offline learning": ("agent.algorithm.name", lambda spec: spec.offline),
    "several agents": ("env.name", lambda spec: spec.spaces.multi_agent),
    "a game": ("env.name", lambda spec: spec.spaces.game),
    "subprocesses": ("env.subprocesses", lambda spec: spec.env.subprocesses),
    "a batched environment": ("env.name", lambda spec: spec.spaces.traits.batched),
    "an environment that needs a process to itself": ("env.name", lambda spec: spec.spaces.traits.copies != "many"),
    "an environment with one copy at a time": ("env.name", lambda spec: spec.exclusive),
    "several environments": ("env.num_envs", lambda spec: spec.env.num_envs > 1),
    "normalize_reward: true": ("env.normalize_reward", lambda spec: spec.env.normalize_reward is True),
    "batch normalisation without replay": (
        "agent.net.batch_norm",
        lambda spec: _normalises(spec) and not issubclass(spec.memory.cls, Replay),
    ),
    "workers or actors": ("agent.algorithm", lambda spec: spec.driver.processes),
    "policy_lag": ("agent.algorithm.policy_lag", lambda spec: spec.driver.lag),
    "V-trace": ("agent.algorithm.advantage", lambda spec: getattr(spec.algorithm.keys, "advantage", "") == "vtrace"),
    "a distributed trial": ("meta.distributed", lambda spec: spec.meta.distributed),
    "replay on the GPU": ("meta.on_gpu", lambda spec: "replay" in spec.meta.on_gpu),
    "environments on the GPU": ("meta.on_gpu", lambda spec: "env" in spec.meta.on_gpu),
    "a memory without replay": ("agent.memory.name", lambda spec: not issubclass(spec.memory.cls, Replay | Imitation)),
    "observations of several dtypes": ("env.name", lambda spec: any(leaf.stored_as for leaf in spec.spaces.obs.leaves)),
    "anything but a batch of tensors": ("env.name", lambda spec: spec.spaces.traits.batched != "tensor"),
}
_NO_CORRECTION = "The bonus's advantage is right only for one process that acts with its present weights."
_NO_GOAL_REWARD = "It asks a second, ordinary copy for rewards, in the same process."
_OWN_PROCESS = "Only the session's own process uses the GPU."
# The first of each pair is the one whose key the error names.
CLASHES = {
    ("hindsight", "several agents"): "It is for one agent's goals, and PettingZoo has no goal interface.",
    ("hindsight", "a batched environment"): _NO_GOAL_REWARD,
    ("hindsight", "an environment that needs a process to itself"): _NO_GOAL_REWARD,
    ("hindsight", "no simulator"): "It asks the environment for the rewards of new goals.",
    ("normalize_reward: true", "hindsight"): "The new rewards would be on another scale. Use auto, the default.",
    ("normalize_reward: true", "a dataset"): "Its episodes would each get another scale. Use auto, the default.",
    ("batch normalisation without replay", "several agents"): "The rows of absent agents would count. Use layer_norm.",
    ("curiosity", "workers or actors"): _NO_CORRECTION,
    ("curiosity", "policy_lag"): _NO_CORRECTION,
    ("curiosity", "V-trace"): _NO_CORRECTION,
    ("a shared net", "privileged observations"): "Its policy would see what its critic sees. Set it to false.",
    ("normalize_obs: pooled", "privileged observations"): "They would set the scale of the policy's inputs. Use auto.",
    ("a privileged desired_goal", "hindsight"): "The policy would be trained for goals that it cannot tell apart.",
    ("a dataset", "several agents"): "Minari's episodes are one agent's.",
    ("hindsight", "a game"): "It is for one agent's goals, and PettingZoo has no goal interface.",
    ("a dataset", "a game"): "Logged steps do not say whom they were played against.",
    ("subprocesses", "a game"): "The opponents move within each step, in the session's process. Set it to 0.",
    ("a game", "an environment that needs a process to itself"): "The opponents move in the session's process.",
    ("several environments", "offline learning"): "No environment is stepped in training, so leave this at 1.",
    ("workers or actors", "several agents"): "Set their number to 0, and use env.subprocesses.",
    ("a distributed trial", "several agents"): "Set it to false, and use env.subprocesses.",
    ("a distributed trial", "workers or actors"): "Both start processes of their own; set their number to 0.",
    ("workers or actors", "an environment with one copy at a time"): "Each would open one. Set their number to 0.",
    ("replay on the GPU", "a memory without replay"): "There is none to move. Leave `replay` out.",
    ("replay on the GPU", "hindsight"): "New goals and their rewards are worked out on the host. Leave `replay` out.",
    ("replay on the GPU", "observations of several dtypes"): "They are packed on the host. Leave `replay` out.",
    ("environments on the GPU", "anything but a batch of tensors"): "It takes a TensorEnv without wrappers.",
    ("environments on the GPU", "offline learning"): "No environment is stepped in training. Leave `env` out.",
    ("environments on the GPU", "subprocesses"): _OWN_PROCESS,
    ("environments on the GPU", "workers or actors"): _OWN_PROCESS,
    ("environments on the GPU", "an environment that needs a process to itself"): _OWN_PROCESS,
}


def _normalises(spec: Spec) -> bool:
    nets = (spec.net.keys, spec.critic_net.keys)
    return any(getattr(net, "batch_norm", False) or getattr(net, "batch_renorm", False) for net in nets)


def refuse_clashes(spec: Spec) -> None:
    present = {name for name, (_, has) in FEATURES.items() if has(spec)}
    for (feature, other), reason in CLASHES.items():
        if feature in present and other in present:
            raise SpecError(FEATURES[feature][0], f"{feature} cannot go with {other}. {reason}")
