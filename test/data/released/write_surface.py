"""Write the .txt files and checked.yaml. To be run at commit 35e785e only, with test/ on PYTHONPATH."""

import contextlib
import inspect
import io
import json
import os
import sys
import tempfile
from functools import cached_property

from helpers import write_spec
from pydantic import BaseModel
from released import described
from released.common import RELEASED, first_json, literal, released_signatures
from torch import nn

from slm_lab.cli import main

HANDED = (
    "algorithm ppo dqn memory replay needs result policy given setup setup.net setup.spaces net "
    "ahead ahead.online ahead.target fit estimates assessment distribution round"
)
SINGLES = (
    "ppo.meter.record ppo.dials.get ppo.dials.set ppo.dials.gamma ppo.dials.clip_eps ppo.dials.entropy_coef "
    "dqn.dials.explore_var replay.ring.oldest replay.ring.written replay.ring.read setup.spaces.obs.has_images "
    "setup.spaces.obs.size setup.spaces.action.kind setup.spaces.action.choices setup.spaces.action.size "
    "setup.spaces.action.masked session.spec ppo.store.keep ppo.store.take optimizer.apply_gradient optimizer.count "
    "optimizer.dials optimizer.keys optimizer.trained optimizer.weights"
)
FOREIGN = {nn.Module: dir(nn.Module()), BaseModel: dir(BaseModel), tuple: dir(tuple), Exception: dir(Exception)}


def write(name, heading, lines):
    (RELEASED / name).write_text("\n".join([*(f"# {line}" for line in heading), *lines]) + "\n")


def with_parameters(path, function):
    parameters = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty, default=literal(one.default)) for one in parameters]
    return f"{path}{inspect.Signature(bare)}".replace("=Ellipsis", "=...")


def members(path, thing, known=()):
    cls = thing if isinstance(thing, type) else type(thing)
    if fields := getattr(thing, "_fields", ()):  # programs unpack these, all but `given`
        yield from [f"{path}.{name}" for name in fields] if path == "given" else [f"{path}._fields = {fields}"]
    for name, field in getattr(cls, "model_fields", {}).items():
        yield f"{path}.{name}" + ("" if literal(field.default) is ... else f" = {field.default!r}")
    names = {*dir(thing), *getattr(thing, "__dict__", {}).get("_modules", ())}
    foreign = {name for base in FOREIGN if issubclass(cls, base) for name in FOREIGN[base]} - {"forward", "__call__"}
    for name in sorted(names - foreign - {*fields, *known, *getattr(cls, "model_fields", ())}):
        value = inspect.getattr_static(thing, name, None)
        if name.startswith("_") and name != "__call__":
            continue
        if inspect.isfunction(value) or isinstance(value, classmethod):
            if getattr(thing, name).__module__.startswith("slm_lab"):
                yield with_parameters(f"{path}.{name}", getattr(thing, name))
        elif name not in ("__call__", "forward"):
            yield f"{path}.{name}" + " is a property" * (thing is cls and isinstance(value, property | cached_property))


def exports(find):
    import slm_lab

    stats = "Interval iqm probability_of_improvement mean_interval iqm_interval performance_profile"
    names = {
        "slm_lab": slm_lab.__all__,
        "slm_lab.extend": find("slm_lab.extend.__all__"),
        "slm_lab.experiment.control": ["Session", "Trial", "Experiment"],
        "slm_lab.cli": ["main"],
        "slm_lab.lib.math_util": find("slm_lab.lib.math_util.__all__"),
        "slm_lab.lib.stats": [*stats.split(), "improvement_interval", "improvement_p_value", "t_critical"],
    }
    for path in (f"{module}.{name}" for module in names for name in names[module]):
        is_class = isinstance(thing := find(path), type)
        yield from [""] * is_class
        yield path if is_class and issubclass(thing, BaseModel | Exception) else with_parameters(path, thing)
        yield from [*members(path, thing), ""] if is_class else ()


def handed(find):
    listed = {"algorithm": "extend.Algorithm", "ppo": "extend.PPO", "dqn": "extend.DQN", "memory": "extend.Memory"}
    listed |= {"replay": "extend.Replay", "result": "Result"}
    for path in HANDED.split():
        known = [*dir(find(f"slm_lab.{listed[path]}")), "kept"] if path in listed else ["log_probs"]
        yield from ["", *members(path, find(path), known)]
    yield ""
    for path in SINGLES.split():
        yield with_parameters(path, thing) if inspect.ismethod(thing := find(path)) else path


def surface():
    heading = [
        "The released names. `...` is a default that is not pinned. A line that does not begin with slm_lab is about",
        "an object that the lab hands to a program; test/released/spies.py says which.",
    ]
    write("surface.txt", heading, [])
    from released import spies

    write("surface.txt", heading, lines := list(exports(spies.find)))
    released_signatures.cache_clear()
    del sys.modules["released.spies"], sys.modules["released"].spies  # its classes are made from that file
    from released import spies

    lines += handed(spies.find)
    write("surface.txt", heading, [line for line, before in zip(lines, ["", *lines], strict=False) if line or before])
    calls = [f"{base}.{name}" for base, names in sorted(spies.spied_runs()[0].items()) for name in sorted(names)]
    write("called.txt", ["What the release calls on a subclass, to check and train it and load its policy."], calls)


def cases(keys):
    def case(algorithm, env="CartPole-v1", **agent):
        return {"agent": {"algorithm": {"name": algorithm}, **agent}, "env": {"name": env}}

    beacon, arc = "specs/own.py:Beacon", {"modules": {"body": {"Sequential": [{"LazyLinear": {"out_features": 8}}]}}}
    for name in keys["agent.algorithm.name"]:
        yield name, case(name, "Pendulum-v1" if name in ("TD3", "SAC", "CrossQ") else "CartPole-v1"), "agent"
    for name, algorithm in {"OnPolicyCrossEntropy": "Reinforce", "PrioritizedReplay": "DQN"}.items():
        yield name, case(algorithm, memory={"name": name}), "agent.memory"
    for name in keys["agent.net.type"]:
        net = {"type": name} | ({"arc": arc} if name == "TorchArcNet" else {})
        yield name, case("DQN", beacon if "Conv" in name else "CartPole-v1", net=net), "agent.net"
    prefixed = {"actor_hid_layers": [8], "critic_hid_layers": [4], "critic_optim_spec": {"lr": 0.1}}
    yield "prefixes", case("PPO", name="label", net=prefixed), "agent"
    yield "critic_net", case("SAC", critic_net={"hid_layers": [4]}), "agent.critic_net"
    yield "env", case("PPO"), "env"
    spaces = {"uniform": [0.9, 0.99], "loguniform": [0.9, 0.99], "quniform": [0.8, 0.9, 0.05], "normal": [0.9, 0.001]}
    counts = {"grid_search": [2, 4], "choice": [2, 4], "randint": [2, 4], "lograndint": [2, 4], "qrandint": [2, 4, 2]}
    for key, table in ("gamma", spaces), ("training_epoch", counts):
        for space, arguments in table.items():
            yield space, case("PPO") | {"search": {f"agent.algorithm.{key}__{space}": arguments}}, None
    yield "meta", case("PPO") | {"meta": {"random_seed": 1}}, "meta"


def checked(keys):
    for name, spec, part in cases(keys):
        with contextlib.redirect_stdout(out := io.StringIO()), contextlib.suppress(SystemExit):
            main(["check", write_spec({"case": spec})])
        yield from (f"{name}:", f"  given: {json.dumps(spec)}")
        resolved = first_json(out.getvalue())
        blocks = {f"agent.{key}": block for key, block in resolved.pop("agent").items()} | resolved
        for path, block in blocks.items():
            if part and f"{path}.".startswith(f"{part}."):
                yield f"  {path}: {json.dumps(block)}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.symlink(RELEASED / "specs", "specs")  # noqa: PTH211
        surface()
        write("commands.txt", ["The released commands, with their arguments and options."], described.commands())
        keys = described.spec_keys()
        lines = [" ".join([path, *names]) for path, names in keys.items()]
        write("spec_keys.txt", ["Each released key, and after it the names that it can take."], lines)
        write("checked.yaml", ["Specs, and the blocks that `slm-lab check` made of them."], checked(keys))
