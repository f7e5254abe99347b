"""Everything that earlier versions stored, turned at load into what this version stores. No other code knows of them.

Run folders have the formats 1 and 2, and checkpoints 1, 2 and 3.
"""

import copy
import io
import pickle
import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle

from slm_lab.lib.spaces import Spaces
from slm_lab.runs.migrate_envs import migrate_envs
from slm_lab.runs.plain import to_bytes
from slm_lab.runs.summary import Summary

State = dict[str, Any]

# Keys that a stored spec may lack, with the values that its run had. These never follow the defaults. A key that is
# added to a spec gets a line here, with the value that gives the behaviour from before it.
_ENV = {"autoreset": "auto", "final_obs": "auto", "share_nets": "by_spaces"}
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
}
_TWIN_CRITICS = {"num_critics": 2, "num_target_critics": 2, "critic_updates": 1, "critic_dropout": 0.0}
_ALGORITHMS: dict[str, State] = {
    "TD3": _TWIN_CRITICS,
    "SoftActorCritic": _TWIN_CRITICS | {"actor_value": "min"},
    "CrossQ": _TWIN_CRITICS | {"actor_value": "min"},
}
_NETS = {"RecurrentNet": {"attention_window": 16, "attention_heads": 4}}
_OPTIMIZERS: dict[str, State] = {name: {"decoupled_weight_decay": False} for name in ("Adam", "RAdam", "NAdam")}
_OPTIMIZERS["Adagrad"] = {"initial_accumulator_value": 0.0}


def migrate_spec(stored: State, folder_format: int) -> State:
    """Returns a resolved spec with every key of today's. What is damaged is left for the reader to refuse."""
    spec = copy.deepcopy(stored)
    agent = _block(spec, "agent")
    meta = _block(spec, "meta")
    _add(_block(spec, "env"), _ENV)
    _add(meta, _META)
    if folder_format == 1 and meta.get("checkpoint_frequency") == 50_000:
        meta["checkpoint_frequency"] = "auto"
    algorithm = _block(agent, "algorithm")
    _add(algorithm, _ALGORITHMS.get(str(algorithm.get("name")), {}))
    for net in (_block(agent, "net"), _block(agent, "critic_net")):
        _add(net, _NETS.get(str(net.get("type")), {}))
        if "dueling" in net:
            _add(net, {"stream_hid_layers": []})
        optimizer = _block(net, "optim_spec")
        rule = str(optimizer.get("optimizer", optimizer.get("name"))).removeprefix("Global")
        _add(optimizer, {"maximize": False} | _OPTIMIZERS.get(rule, {}))
    return spec


def migrate_summary(summary: Summary) -> Summary:
    """Marks the sessions that diverged, where only their error's text says so."""
    for trial in (*summary.trials, *summary.checks):
        for session in trial.sessions:
            if session.error and "diverged" not in session.model_fields_set:
                session.diverged = "training diverged:" in session.error
    return summary


def migrate_spaces(stored: State) -> State:
    agents = stored.get("team")
    return stored | {"multi_agent": agents | {"groups": agents.get("kinds")}} if isinstance(agents, dict) else stored


def migrate_identity(identity: State, folder_format: int, today: State) -> State:
    """Returns a checkpoint's copy of its spec, which leaves out what a resume may change."""
    identity = migrate_spec(identity, folder_format)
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
    return state | {
        "algorithm": _algorithm(state["algorithm"]),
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
        "update_seconds": trainer["update_seconds"],
    }


def _learner(state: State, spec: State) -> State:
    is_simba = "v_max" in spec["agent"]["algorithm"]  # by its keys, since a subclass has another name
    for name, transform in state["transforms"].items():
        if transform and (name == "rewards" or {"nets", "starts", "moments"} <= transform.keys()):
            transform["largest"] = 0.0
        elif is_simba and name == "own 0" and transform.keys() == {"returns", "moments"}:
            transform["largest"] = float(transform["moments"][3])
            transform["moments"] = transform["moments"][:3]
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
    return _PublicNames(io.BytesIO(data)).load()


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
