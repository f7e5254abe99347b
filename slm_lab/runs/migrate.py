"""Converts what earlier versions stored to the current formats, at load. No other code knows the old formats.

Run folders have the formats 1 and 2, and checkpoints 1, 2 and 3.
"""

import copy
import io
import pickle
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle

from slm_lab.lib.derive import derive
from slm_lab.lib.keys import Keys
from slm_lab.lib.spaces import Spaces
from slm_lab.runs.migrate_envs import migrate_envs
from slm_lab.runs.plain import to_bytes
from slm_lab.runs.summary import Episodes, Summary

State = dict[str, Any]

# Keys that a stored spec may lack, with the values that its run had. These never follow the defaults. A key that is
# added to a spec gets a line here, with the value that gives the behaviour from before it.
_ENV = {"autoreset": "auto", "final_obs": "auto", "share_nets": "by_spaces", "agent_side": []}
_META: State = {
    "metrics": {},
    "objective": {"metric": "return", "goal": "max", "subject_to": {}},
    "eval_env": None,
    "test_env": None,
    "files": [],
    "stop": None,
    "hooks": [],
    "trackers": [],
    "tags": [],
    "note": None,
    "env_copies": "auto",
    "check_env": True,
    "cuda_graphs": False,
    "on_gpu": [],
    "random_baseline": True,
    "eval_to_end": False,
    "live_files": [],
    "eval_seed": None,
    "eval_sample": False,
    "obs_names": [],
    "action_names": [],
    "slurm": None,
    "opponents": {},
}
# An algorithm's family is told by keys that it has always had, since a user's subclass has a name of its own.
_REPLAY = {"training_frequency", "training_iter", "training_start_step", "num_step_returns", "action_pdtype", "gamma"}
_SOFT = {"target_entropy", "log_alpha_min", "fixed_alpha"}
_SIMBA = _SOFT | {"num_atoms", "v_max"}
_TD3BC = {"target_noise", "target_noise_clip", "alpha", "critic_updates"}
_TWIN_CRITICS = {"num_critics": 2, "num_target_critics": 2, "critic_updates": 1, "critic_dropout": 0.0}
_FAMILIES: list[tuple[set[str], State]] = [
    (_REPLAY, {"noise_steps_spec": None}),
    ({"clip_eps_spec", "clip_vloss", "advantage_scope"}, {"noise_steps_spec": None}),
    (_REPLAY | {"policy_delay", "action_policy"}, _TWIN_CRITICS),
    (_REPLAY | {"operator", "eta"}, {"max_gap": None}),
    (_REPLAY | {"expectile", "beta"}, {"standardize_advantages": False}),
    (_SIMBA, {"alpha_init": 0.01}),
    (_SOFT, {"alpha_init": 1.0, "actor_value": "min"}),
]
_ALWAYS_SAVED = {"native_vector", "image_layout", "hide_obs", "clip_obs", "clip_reward", "life_loss_info"}  # in `env`
_NO_BACKLOG = {"fields": [], "taken": -(2**62)}  # it is always due, since these runs absorbed each rollout at once
_NETS = {"RecurrentNet": {"attention_window": 16, "attention_heads": 4}}
_OPTIMIZERS: dict[str, State] = {name: {"decoupled_weight_decay": False} for name in ("Adam", "RAdam", "NAdam")}
_OPTIMIZERS["Adagrad"] = {"initial_accumulator_value": 0.0}


def migrate_spec(stored: State, folder_format: int | None, has_images: Callable[[], bool]) -> State:
    """Returns a resolved spec with every key of today's. What is damaged is left for the reader to refuse."""
    spec = copy.deepcopy(stored)
    agent = _block(spec, "agent")
    meta = _block(spec, "meta")
    _add(_block(spec, "env"), _ENV)
    _add(meta, _META)
    objective = _block(meta, "objective")
    _add(objective, {"enforce": not objective.get("subject_to")})
    if folder_format == 1 and meta.get("checkpoint_frequency") == 50_000:
        meta["checkpoint_frequency"] = "auto"
    algorithm = _block(agent, "algorithm")
    if "noise_steps_spec" not in algorithm:
        _state_implicit_scaling(algorithm, _block(spec, "env"), has_images)
    for family, keys in _FAMILIES:
        if family <= algorithm.keys():
            _add(algorithm, keys)
    for net in (_block(agent, "net"), _block(agent, "critic_net")):
        _add(net, _NETS.get(str(net.get("type")), {}))
        if "dueling" in net:
            _add(net, {"stream_hid_layers": []})
        optimizer = _block(net, "optim_spec")
        rule = str(optimizer.get("optimizer", optimizer.get("name"))).removeprefix("Global")
        _add(optimizer, {"maximize": False} | _OPTIMIZERS.get(rule, {}))
    return spec


def migrate_spec_file(spec: Any) -> Any:
    """Returns a spec that a run saved with the later keys that repeat that run, and any other spec as it is."""
    env = _block(spec, "env") if isinstance(spec, dict) else {}
    if not env.keys() >= _ALWAYS_SAVED:
        return spec
    net = _block(_block(spec, "agent"), "net")
    return migrate_spec(spec, None, lambda: bool(net.get("conv_hid_layers")))


def _state_implicit_scaling(algorithm: State, env: State, has_images: Callable[[], bool]) -> None:
    """Writes out the scaling that SimbaV2 and TD3BC did whatever their specs said."""
    is_simba = algorithm.keys() >= _SIMBA
    is_td3bc = algorithm.keys() >= _TD3BC and algorithm.get("training_start_step") == 0
    if is_simba:
        env["normalize_reward"] = env.get("normalize_reward") or "auto"
    if (is_simba or is_td3bc) and not (env.get("normalize_obs") or has_images()):
        env["normalize_obs"] = True
        if is_td3bc:
            env["clip_obs"] = env.get("clip_obs") or 10.0


def migrate_summary(summary: Summary) -> Summary:
    """Marks the sessions that diverged, where only their error's text says so, and names the episodes of each test."""
    for trial in (*summary.trials, *summary.checks):
        for session in trial.sessions:
            if session.test_return is not None and session.test_episodes is None:
                session.test_episodes = Episodes(seed=derive(summary.random_seed, "test", session.index), values={})
            if session.error and "diverged" not in session.model_fields_set:
                session.diverged = "training diverged:" in session.error
    return summary


def migrate_spaces(stored: State) -> State:
    agents = stored.get("team")
    return stored | {"multi_agent": agents | {"groups": agents.get("kinds")}} if isinstance(agents, dict) else stored


def migrate_identity(identity: State, folder_format: int, has_images: Callable[[], bool], today: State) -> State:
    """Returns a checkpoint's copy of its spec, which leaves out what a resume may change."""
    identity = migrate_spec(identity, folder_format, has_images)
    del identity["meta"]["stop"]
    if not identity["meta"]["distributed"]:
        identity["meta"].pop("max_session", None)
    for name, key in (("algorithm", "name"), ("net", "type"), ("critic_net", "type")):
        block = _block(identity["agent"], name)
        if ":" in block.get(key, ""):  # a user's class, whose name does not say which later keys it inherits
            _add(block, _block(today["agent"], name))
    return identity


def _block(nest: State, name: str) -> State:
    return nest[name] if isinstance(nest.get(name), dict) else {}


def _add(block: State, keys: Mapping[str, Any]) -> None:
    for key, value in keys.items():
        block.setdefault(key, copy.deepcopy(value))


def migrate_checkpoint(state: State, version: int, spec: State, spaces: Spaces, tables: Mapping[str, Path]) -> State:
    """Returns the state of a checkpoint of format 1 or 2 in format 3. `tables` are the session's, by their names."""
    if version == 1:
        state = _from_format_1(state)
    recorder = state["observers"]["recorder"]
    if "lines" not in recorder:
        recorder["lines"] = {name: _lines_in(path, recorder["sizes"][name]) for name, path in tables.items()}
    algorithm = _algorithm(state["algorithm"])
    if spec["agent"]["algorithm"].keys() >= _SIMBA:
        _move_simba_scale(state["trainer"], algorithm, spec)
    return state | {
        "algorithm": algorithm,
        "driver": _driver(state["trainer"], spec, spaces),
        "scores": {"metrics": ([], [], {}, [])} | state["scores"],
        "stopping": {"latest": {}, "since_best": 0, "halted_under": None} | state.get("stopping", {}),
        "callbacks": {"monitor": {}, "tensorboard": {}} | state["observers"],
    }


def _from_format_1(state: State) -> State:
    """Format 1 has the source's and the transforms' state among the trainer's, and the scores with the recorder's."""
    trainer = state["trainer"]
    source = trainer.get("collector", {}) | {"frame": trainer["frame"], "history": trainer.get("history")}
    transforms = {"rewards": trainer.get("shaper"), "observations": {}}
    trainer = {"request": (1, 0)} | trainer | {"source": source, "transforms": transforms}
    return state | {"trainer": trainer, "scores": state["recorder"], "observers": {"recorder": state["recorder"]}}


def _lines_in(table: Path, size: int) -> int:
    return table.read_bytes()[:size].count(b"\n") if table.is_file() else 0


def _algorithm(state: State) -> State:
    renamed = {}
    for name, value in state.items():
        name = re.sub(r"^saved\.(?=\d+\.(_extra_state|\w+\.))", "groups.", name)
        name = re.sub(r"^(groups\.\d+\.)?central_part\.", r"\1critic_view.", name)
        is_counters = name.endswith("_extra_state") and isinstance(value, dict) and "gradient_steps" in value
        renamed[name] = {"idle_rounds": 0} | value if is_counters else value
    return renamed


def _driver(trainer: State, spec: State, spaces: Spaces) -> State:
    """Returns what each kind of driver reads, all in one dict."""
    if "memory" not in trainer:  # its workers had the memories
        return trainer
    learners = [_learner(state, spec) for state in (trainer, *trainer.get("other_kinds", {}).values())]
    source = _with_extras(trainer["source"])
    if "envs" in source:
        source = {"idle_rows": 0, "calls": to_bytes([])} | source
        source["actor"]["earlier_frames"] = source["envs"]["obs"][:, : -spaces.obs.frame_size]
        source["envs"] = migrate_envs(source["envs"], spaces, list(spec["meta"]["metrics"]))
    return {
        "learner": {f"group {i}": state for i, state in enumerate(learners)} if len(learners) > 1 else learners[0],
        "source": source,
        "frame": source["frame"],
        "request": trainer["request"],
        "late_rewards": {"is_needed": False, "held": [], "steps_away": -1},
        "update_seconds": trainer["update_seconds"],
        "rules": [],
    }


def _move_simba_scale(trainer: State, algorithm: State, spec: State) -> None:
    """Turns the statistics of SimbaV2's own first transform into those of the algorithm's `RewardScale`."""
    learners = [trainer, *trainer.get("other_kinds", {}).values()]
    for group, learner in enumerate(learners):
        transforms = learner["transforms"]
        own = [transforms.pop(name) for name in list(transforms) if name.startswith("own ")]
        transforms |= {f"own {i}": later for i, later in enumerate(own[1:])}
        if spec["env"]["normalize_reward"] != "auto":
            continue
        count, total, squares, largest = own[0]["moments"].tolist()
        variance = max(squares / count - (total / count) ** 2, 0) if count else 0
        unit = max(variance**0.5, largest / spec["agent"]["algorithm"]["v_max"]) or 1.0
        prefix = f"groups.{group}." if len(learners) > 1 else ""
        like = algorithm["meter.totals"]  # this module cannot import torch, since reports read it
        algorithm[f"{prefix}reward_scale.statistics"] = like.double().new_tensor([count, total, squares, largest, 0])
        algorithm[f"{prefix}reward_scale.unit"] = like.new_tensor(unit)
        transforms["returns"] = {
            "returns": own[0]["returns"],
            "largest_reward": 0.0,
            "bounds_rewards": False,
            "backlog": _NO_BACKLOG,
        }


def _learner(state: State, spec: State) -> State:
    statistics = ["observations"]
    if "standardize_values" in spec["agent"]["algorithm"] and spec["env"]["normalize_obs"]:
        statistics.append("own 0")  # a central critic's
    for name in statistics:
        state["transforms"][name] = {"backlog": _NO_BACKLOG, "unpublished": False}
    no_inputs = {"observations": 0, "counts": [0, 0, 0, 0.0]}
    return {"inputs": no_inputs} | state | {"memory": _with_extras(state["memory"])}


def _with_extras(nest: Any) -> Any:
    """Gives every saved batch in a nest its `extras`, which format 1 lacks."""
    if type(nest) is list:
        return [_with_extras(item) for item in nest]
    if type(nest) is not dict:
        return nest
    if {"obs", "next_obs", "steps", "weight"} <= nest.keys():
        return {"extras": {}} | nest
    return {key: _with_extras(item) for key, item in nest.items()}


def migrate_code(name: str, text: bytes) -> bytes:
    """Returns the text of a file that was kept with a run, with any pickled classes read by `load_objects`."""
    if name != "python_objects.py":
        return text
    text = text.replace(b"import pickle\n", b"\nfrom slm_lab.runs.migrate import load_objects\n")
    return text.replace(b"pickle.loads(", b"load_objects(")


def load_objects(data: bytes) -> Any:
    """Unpickles a script's classes. The public names that they refer to are found wherever those live today."""
    # Or cloudpickle would load them into the classes that it has seen before, and so rewrite those.
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS.clear()
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()
    objects = _PublicNames(io.BytesIO(data)).load()
    for cls in list(cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.values()):  # bases come first
        if isinstance(cls, type) and issubclass(cls, Keys):
            _inherit_later_keys(cls)
    return objects


def _inherit_later_keys(cls: type[Keys]) -> None:
    """Adds the keys that the bases of a class have gained since it was pickled with a copy of theirs."""
    bases = [base for base in reversed(cls.__bases__) if issubclass(base, Keys)]
    inherited = {name: field for base in bases for name, field in base.model_fields.items()}
    if inherited.keys() - cls.model_fields.keys():
        cls.__pydantic_fields__ = inherited | cls.model_fields
        cls.model_rebuild(force=True)


class _PublicNames(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "GrownKeys._later_only_if_set":  # a serialiser that a net's keys inherited
            return lambda self, dump: dump(self)
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            if module.startswith("slm_lab."):
                for public in ("slm_lab.extend", "slm_lab.lib.math_util"):
                    if hasattr(import_module(public), name.partition(".")[0]):
                        return super().find_class(public, name)
            raise
