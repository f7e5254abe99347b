"""SLM Lab's specs, versions 4 and 5, in this lab's keys. docs/from-slm-lab.md lists every rule here."""

from collections.abc import Iterable
from typing import Any

from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys import as_flag
from slm_lab.lib.spaces import Spaces
from slm_lab.net.losses import LossKeys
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
    """The blocks of one spec. Making this translates `env` and `meta`; the agent follows once its spaces are known."""

    def __init__(self, body: dict[str, Any]) -> None:
        self.ignored: list[str] = []  # keys that SLM Lab ships but never reads
        self.notices: list[str] = []
        self.top = block_at(body, "")
        self.v4 = any(isinstance(self.top.get(key), list) for key in ("agent", "env"))
        self.agent, self.env = (block_at(self._first(key), key) for key in ("agent", "env"))
        self.meta = block_at(self.top.get("meta"), "meta")
        self.algorithm, self.memory, self.net = (
            block_at(self.agent.get(key), f"agent.{key}") for key in ("algorithm", "memory", "net")
        )
        self.name = _built_in(self.algorithm.get("name"))
        for block in (self.env, self.meta):
            for key in (key for key in _NULL_MEANS_DEFAULT if key in block and block[key] is None):
                del block[key]
        self._ignore(self.top, "", ["body"])
        self._translate_meta()
        self._translate_env()

    @property
    def warning(self) -> list[str]:
        return [f"Ignored, as in SLM Lab: {', '.join(self.ignored)}"] if self.ignored else []

    def translate_agent(self, spaces: Spaces) -> dict[str, Any]:
        if "hydra" in self.name + _built_in(self.net.get("type")):
            raise SpecError("agent", "SLM Lab itself no longer has HydraDQN or multi-task agents. Use DQN with MLPNet.")
        self._translate_algorithm()
        self._translate_net(self.net, "agent.net")
        agent = self.agent | {"memory": self.memory, "net": self.net}
        if "algorithm" in agent:
            agent["algorithm"] = self.algorithm
        if agent.get("critic_net"):
            agent["critic_net"] = self._translate_net(
                block_at(agent["critic_net"], "agent.critic_net"), "agent.critic_net"
            )
        if self.v4 and self.name != "random":
            self._keep_version_4_meanings(spaces)
        return agent

    def _first(self, key: str) -> Any:
        value = self.top.get(key)
        if not isinstance(value, list):
            return value
        self.ignored += [f"{key}.{i}" for i in range(1, len(value))]
        return value[0] if value else None

    def _ignore(self, block: dict[str, Any], path: str, keys: Iterable[str]) -> None:
        for key in [key for key in keys if key in block]:
            del block[key]
            self.ignored.append(f"{path}.{key}".lstrip("."))

    def _translate_meta(self) -> None:
        meta = self.meta
        self._ignore(meta, "meta", ["search", "train_mode", *_BOOKKEEPING])
        resources = {name: meta.pop(f"num_{name}s") for name in ("cpu", "gpu") if f"num_{name}s" in meta}
        if resources.get("cpu"):  # version 4 takes a GPU only where there is one, as `net.gpu` does here
            meta.setdefault("search_resources", {"cpu": resources["cpu"]})
        if self.v4 and (environments := _number(meta.get("rigorous_eval"))):
            meta.setdefault("eval_episodes", environments)

    def _translate_env(self) -> None:
        env = self.env
        self._ignore(env, "env", ["unity"])
        operation, length = env.pop("frame_op", None), env.pop("frame_op_len", None)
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
        env.pop("normalize_state", None)
        if not self.v4:
            return
        env.setdefault("frame_stack", 1)
        env.setdefault("clip_reward", None)
        if "noframeskip" in spelt(env.get("name")):
            env.setdefault("life_loss_info", True)
        if env.get("max_t") is not None and _number(env.get("num_envs", 1)) != 1:
            self._ignore(env, "env", ["max_t"])
        elif limit := _number(env.get("max_t")):
            env["max_t"] = limit + 1

    def _translate_algorithm(self) -> None:
        algorithm, path = self.algorithm, "agent.algorithm"
        if not self.name:
            return
        self._ignore(algorithm, path, ["normalize_state", "clip_val_loss"])
        unscheduled = spelt(algorithm.get("action_policy")) in ("default", "random")
        if unscheduled and algorithm.get("explore_var_spec") and (self.v4 or self.name in _POLICY_BASED):
            self._ignore(algorithm, path, ["explore_var_spec"])
        by_steps = spelt(self.memory.get("name")) not in ("onpolicyreplay", "onpolicycrossentropy")
        n_step = algorithm.get("num_step_returns") and algorithm.get("lam") is None and "advantage" not in algorithm
        if self.name in ("ppo", "pposil") or (self.name in _ACTOR_CRITICS and n_step and by_steps):
            self._ignore(algorithm, path, ["training_frequency"])
        if self.name == "ppo":
            self._ignore(algorithm, path, _IMITATION)
        if self.name in ("ppo", "sarsa", "reinforce") and spelt(self.memory.get("name")).startswith("onpolicy"):
            self._ignore(self.memory, "agent.memory", ["sil_replay_name", "batch_size", "max_size", "use_cer"])
        if self.name == "random":
            self._ignore(algorithm, path, _RANDOM)
            if self.net:
                self.ignored.append("agent.net")
            if spelt(self.memory.get("name")) in ("replay", "prioritizedreplay"):
                self.memory = {}
                self.ignored.append("agent.memory")
        if spelt(algorithm.get("action_pdtype")) == "normaltanh":
            algorithm["action_pdtype"] = "Normal"
            self.notices.append("action_pdtype: SLM Lab never implemented NormalTanh, so Normal is used")

    def _translate_net(self, net: dict[str, Any], path: str) -> dict[str, Any]:
        kind = _built_in(net.get("type"))
        self._ignore(net, path, ["actor_init_std", "critic_init_std"])
        unread = ["batch_norm"] if kind == "torcharcnet" or (self.v4 and kind.endswith("mlpnet")) else []
        if kind.endswith(("mlpnet", "recurrentnet")):
            unread += ["normalize"]
        if kind == "recurrentnet":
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
        if self.v4 and "update_type" not in net and self.name in ("dqn", "doubledqn", *_SOFT):
            unread += ["polyak_coef"]
        self._ignore(net, path, unread)
        for key, value in net.items():
            if key.endswith(("layers_activation", "layer_activation")) and isinstance(value, str):
                net[key] = value.replace("_", "")
            elif key.endswith("init_fn") and isinstance(value, str):
                net[key] = value.strip().rstrip("_") + "_"
            elif key.endswith("lr_scheduler_spec") and isinstance(value, dict) and value and self.v4:
                net[key] = {"unit": "frames"} | block_at(value, f"{path}.{key}")
        return net

    def _keep_version_4_meanings(self, spaces: Spaces) -> None:
        algorithm, family = self.algorithm, spelt(self.algorithm.get("action_pdtype", "default"))
        self.net.setdefault("gpu", False)
        if self.memory.get("use_cer") == 1 or as_flag(self.memory.get("use_cer")):
            self.memory["use_cer"] = "newest"
        wide = spaces.action.kind == "continuous" and spaces.action.size > 1
        if family == "default" and wide and self.name in _POLICY_BASED:
            algorithm["action_pdtype"] = "MultivariateNormal"
        if self.name in ("ppo", "pposil"):
            algorithm.setdefault("advantage_scope", "batch")
        elif self.name in ("reinforce", *_ACTOR_CRITICS) and algorithm.get("lam") is None:
            algorithm.setdefault("normalize_advantages", "none")
        if (
            self.name in _VALUE_BASED
            and spelt(algorithm.get("action_policy")) == "epsilon_greedy"
            and family != "argmax"
        ):
            algorithm["action_policy"] = "epsilon_softmax"
        if self.name in _SOFT and "batch_size" in self.memory:
            algorithm.setdefault("training_start_step", self.memory["batch_size"])


def _built_in(name: Any) -> str:
    """A class's name in lower case, or nothing for a user's own, whose keys are its author's to define."""
    return "" if ":" in str(name) else spelt(name)


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (OverflowError, TypeError, ValueError):
        return None
