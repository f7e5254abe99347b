"""SLM Lab's specs, versions 4 and 5, in this lab's keys. docs/from-slm-lab.md lists every rule here."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import as_flag
from slm_lab.lib.spaces import Spaces
from slm_lab.net.losses import LossKeys
from slm_lab.spec.agent.auto import is_auto
from slm_lab.spec.blocks import block_at, flag_at, spelt

_ACTOR_CRITICS = ("actorcritic", "a2c", "a3c", "ppo", "sil", "pposil", "impala", "trpo")
_VALUE_BASED = ("sarsa", "vanilladqn", "dqn", "doubledqn")
_SOFT = ("softactorcritic", "sac", "crossq")
_POLICY_BASED = ("reinforce", *_ACTOR_CRITICS, *_SOFT)
_IMITATION = ("sil_policy_loss_coef", "sil_val_loss_coef", "training_batch_iter", "training_iter")
_RANDOM = ("action_pdtype", "action_policy", "explore_var_spec", "gamma", "training_frequency")
# What SLM Lab adds to the specs that it saves in a run folder.
_BOOKKEEPING = (
    *("experiment", "trial", "session", "cuda_offset", "experiment_ts", "git_sha", "resume", "ckpt"),
    *(f"{kind}prepath" for kind in ("", "graph_", "info_", "log_", "model_", "eval_model_")),
)
_NULL_MEANS_DEFAULT = ("num_envs", "image_downsize", "max_trial", "max_session", "log_frequency", "rigorous_eval")


class Translation:
    """The blocks of a RawSpec. `env` and `meta` are translated at once, and the agent once its spaces are known."""

    def __init__(self, body: dict[str, Any]) -> None:
        self.ignored: list[str] = []  # keys that SLM Lab ships but never reads
        self.notices: list[str] = []
        self.top = dict(body)
        self.v4 = any(isinstance(self.top.get(key), list) for key in ("agent", "env"))
        self.agent = self._first_block("agent")
        self.env = self._first_block("env")
        self.meta = block_at(self.top.get("meta"), "meta")
        self.algorithm = block_at(self.agent.get("algorithm"), "agent.algorithm")
        self.memory = block_at(self.agent.get("memory"), "agent.memory")
        self.net = block_at(self.agent.get("net"), "agent.net")
        self.name = "" if is_auto(self.algorithm) else _built_in(self.algorithm["name"])
        for block, key in product((self.env, self.meta), _NULL_MEANS_DEFAULT):
            if block.get(key) is None:
                block.pop(key, None)
        self._ignore(self.top, "", ["body"])
        self._translate_meta()
        self._translate_env()

    def translate_agent(self, spaces: Spaces) -> dict[str, Any]:
        if "hydra" in self.name + _built_in(self.net.get("type")):
            raise SpecError("agent", "SLM Lab itself no longer has HydraDQN or multi-task agents. Use DQN with MLPNet.")
        self._translate_algorithm()
        self._translate_net(self.net, "agent.net")
        agent = self.agent | {"algorithm": self.algorithm, "memory": self.memory, "net": self.net}
        if agent.get("critic_net"):
            agent["critic_net"] = block_at(agent["critic_net"], "agent.critic_net")
            self._translate_net(agent["critic_net"], "agent.critic_net")
        if self.v4 and self.name != "random":
            self._keep_version_4_meanings(spaces)
        return agent

    def _first_block(self, key: str) -> dict[str, Any]:
        """Returns the `agent` or `env` block. Version 4 gives a list, of which only the first is read."""
        value = self.top.get(key)
        if isinstance(value, list):
            self.ignored += [f"{key}.{i}" for i in range(1, len(value))]
            value = value[0] if value else None
        return block_at(value, key)

    def _ignore(self, block: dict[str, Any], path: str, keys: Iterable[str]) -> None:
        """Removes keys from a block, and records those that it had for the notice about ignored keys."""
        for key in keys:
            if key in block:
                del block[key]
                self.ignored.append(f"{path}.{key}".lstrip("."))

    def _translate_meta(self) -> None:
        self._ignore(self.meta, "meta", ["search", "train_mode", *_BOOKKEEPING])
        self.meta.pop("num_gpus", None)  # version 4 takes a GPU only where there is one, as `net.gpu` does here
        cpus = self.meta.pop("num_cpus", None)
        if cpus:
            self.meta.setdefault("search_resources", {"cpu": cpus})
        eval_envs = _number(self.meta.get("rigorous_eval"))
        if self.v4 and eval_envs:
            self.meta.setdefault("eval_episodes", eval_envs)

    def _translate_env(self) -> None:
        env = self.env
        self._ignore(env, "env", ["unity"])
        operation = env.pop("frame_op", None)
        length = env.pop("frame_op_len", None)
        if operation is not None and spelt(operation) not in ("concat", "stack"):
            raise SpecError("env.frame_op", f"should be concat, stack or null, not {operation!r}")
        if operation and length is None:
            raise SpecError("env.frame_op_len", "is required by frame_op")
        # Version 4 stacks frames to give a RecurrentNet its history, which here is carried as state.
        recurrent = spelt(self.net.get("type")) == "recurrentnet"
        if operation and not (recurrent and (self.v4 or spelt(operation) == "stack")):
            env.setdefault("frame_stack", length)
        elif spelt(operation) == "concat":
            self.ignored.append("env.frame_op")
        if flag_at(env, "env", "normalize_state"):
            env.setdefault("normalize_obs", "pooled")
            env.setdefault("clip_obs", None)
        elif env.get("normalize_state") is not None:
            env.setdefault("normalize_obs", False)
        env.pop("normalize_state", None)
        if self.v4:
            self._keep_version_4_env()

    def _keep_version_4_env(self) -> None:
        """Sets the keys of `env` whose defaults or meanings were different in version 4."""
        env = self.env
        env.setdefault("frame_stack", 1)
        env.setdefault("clip_reward", None)
        if "noframeskip" in spelt(env.get("name")):
            env.setdefault("life_loss_info", True)
        time_limit = _number(env.get("max_t"))
        if env.get("max_t") is not None and _number(env.get("num_envs", 1)) != 1:
            self._ignore(env, "env", ["max_t"])
        elif time_limit:
            env["max_t"] = time_limit + 1

    def _translate_algorithm(self) -> None:
        algorithm = self.algorithm
        path = "agent.algorithm"
        memory_name = spelt(self.memory.get("name"))
        if not self.name:
            return
        self._ignore(algorithm, path, ["normalize_state", "clip_val_loss"])
        unscheduled = spelt(algorithm.get("action_policy")) in ("default", "random")
        if unscheduled and algorithm.get("explore_var_spec") and (self.v4 or self.name in _POLICY_BASED):
            self._ignore(algorithm, path, ["explore_var_spec"])
        by_steps = memory_name not in ("onpolicyreplay", "onpolicycrossentropy")
        n_step = algorithm.get("num_step_returns") and algorithm.get("lam") is None and "advantage" not in algorithm
        if self.name in ("ppo", "pposil") or (self.name in _ACTOR_CRITICS and n_step and by_steps):
            self._ignore(algorithm, path, ["training_frequency"])
        if self.name == "ppo":
            self._ignore(algorithm, path, _IMITATION)
        if self.name in ("ppo", "sarsa", "reinforce") and memory_name.startswith("onpolicy"):
            self._ignore(self.memory, "agent.memory", ["sil_replay_name", "batch_size", "max_size", "use_cer"])
        if self.name == "random":
            self._ignore(algorithm, path, _RANDOM)
            if self.net:
                self.ignored.append("agent.net")
            if memory_name in ("replay", "prioritizedreplay"):
                self.memory = {}
                self.ignored.append("agent.memory")
        if spelt(algorithm.get("action_pdtype")) == "normaltanh":
            algorithm["action_pdtype"] = "Normal"
            self.notices.append("action_pdtype: SLM Lab never implemented NormalTanh, so Normal is used")

    def _translate_net(self, net: dict[str, Any], path: str) -> None:
        net_type = _built_in(net.get("type"))
        self._ignore(net, path, ["actor_init_std", "critic_init_std"])
        unread = []
        if net_type == "torcharcnet" or (self.v4 and net_type.endswith("mlpnet")):
            unread += ["batch_norm"]
        if net_type.endswith(("mlpnet", "recurrentnet")):
            unread += ["normalize"]
        if net_type == "recurrentnet":
            unread += ["hid_layers"]
        if self.name in _ACTOR_CRITICS or not self.name:
            if flag_at(net, path, "use_same_optim"):  # the critic gets all of the actor's settings
                unread += [key for key in net if key.startswith("critic_")]
                for key in [key for key in net if key.startswith("actor_")]:
                    net[key.removeprefix("actor_")] = net.pop(key)
            elif flag_at(net, path, "shared"):
                unread += ["critic_optim_spec"]
            net.pop("use_same_optim", None)
        else:
            unread += ["shared", "use_same_optim"]
        if self.name == "reinforce" and net.get("loss_spec") != LossKeys().model_dump():  # as our saved specs have it
            unread += ["loss_spec"]
        if spelt(net.get("update_type")) == "polyak" and "update_frequency" in net:
            if self.v4:
                net["polyak_frequency"] = net.pop("update_frequency")
            if _number(net.get("update_frequency")) != 1:
                unread += ["update_frequency"]
        implies_replace = "update_frequency" in net and "update_type" not in net
        if self.v4 and implies_replace and self.name in ("dqn", "doubledqn", *_SOFT):
            unread += ["polyak_coef"]
        self._ignore(net, path, unread)
        self._respell_values(net, path)

    def _respell_values(self, net: dict[str, Any], path: str) -> None:
        """Rewrites SLM Lab's spellings of activations, initialisers and learning rate schedules, in place."""
        for key, value in net.items():
            if key.endswith(("layers_activation", "layer_activation")) and isinstance(value, str):
                net[key] = value.replace("_", "")
            elif key.endswith("init_fn") and isinstance(value, str):
                net[key] = value.strip().rstrip("_") + "_"
            elif key.endswith("lr_scheduler_spec") and value == {}:
                net[key] = None
            elif key.endswith("lr_scheduler_spec") and isinstance(value, dict) and self.v4:
                net[key] = {"unit": "frames"} | block_at(value, f"{path}.{key}")

    def _keep_version_4_meanings(self, spaces: Spaces) -> None:
        """Sets the agent's keys whose defaults or meanings were different in version 4."""
        algorithm = self.algorithm
        pdtype = spelt(algorithm.get("action_pdtype", "default"))
        self.net.setdefault("gpu", False)
        if self.memory.get("use_cer") == 1 or as_flag(self.memory.get("use_cer")):
            self.memory["use_cer"] = "newest"
        is_vector = spaces.action.kind == "continuous" and spaces.action.size > 1
        if pdtype == "default" and is_vector and self.name in _POLICY_BASED:
            algorithm["action_pdtype"] = "MultivariateNormal"
        if self.name in ("ppo", "pposil"):
            algorithm.setdefault("advantage_scope", "batch")
        elif self.name in ("reinforce", *_ACTOR_CRITICS) and algorithm.get("lam") is None:
            algorithm.setdefault("normalize_advantages", "none")
        is_epsilon_greedy = spelt(algorithm.get("action_policy")) == "epsilon_greedy"
        if self.name in _VALUE_BASED and is_epsilon_greedy and pdtype != "argmax":
            algorithm["action_policy"] = "epsilon_softmax"
        if self.name in _SOFT and "batch_size" in self.memory:
            algorithm.setdefault("training_start_step", self.memory["batch_size"])


def _built_in(name: Any) -> str:
    """Returns a built-in class's name in lower case, and "" for a user's class, whose keys are not translated."""
    return "" if ":" in str(name) else spelt(name)


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (OverflowError, TypeError, ValueError):
        return None
