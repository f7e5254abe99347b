"""Subclasses that override every released method and property, and note the calls and what was handed over."""

import importlib
import tempfile
from collections import defaultdict
from functools import cache

from released.common import DQN_KEYS, PPO_KEYS, RELEASED, lines_of, released_signatures, short

import slm_lab
from slm_lab import extend
from slm_lab.experiment.control import Session

CALLS = defaultdict(dict)  # by class and method: the arguments of the last call, and its result


def _method(base, name, signature):
    def override(self, *args, **kwargs):
        on_class = isinstance(self, type)
        # A user's override has the released parameters, so the lab may pass no others.
        arguments = signature.bind(*([] if on_class else [self]), *args, **kwargs).arguments
        result = getattr(super(SPIES[base], self), name)(*args, **kwargs)
        CALLS[base][name] = arguments | {"result": result}
        return result

    return override if "self" in signature.parameters else classmethod(override)


def _property(base, name):
    def override(self):
        CALLS[base][name] = {"self": self}
        return getattr(super(SPIES[base], self), name)

    return property(override)


def _spy(base):
    prefix, members = f"slm_lab.extend.{base}.", {"__module__": __name__}
    for line in lines_of("surface.txt"):
        path = line.partition("(")[0].split()[0]
        name = path.removeprefix(prefix)
        if path.startswith(prefix) and path in released_signatures() and name != "__call__":
            members[name] = _method(base, name, released_signatures()[path])
        elif path.startswith(prefix) and line.endswith(" is a property"):
            members[name] = _property(base, name)
    return type(f"Spy{base}", (getattr(extend, base),), members)


SPIES = {base: _spy(base) for base in ("PPO", "DQN", "Replay")}
SpyPPO, SpyDQN, SpyReplay = SPIES.values()
SPECS = {
    "PPO": short(f"{__name__}:SpyPPO", memory={"name": "released.variants:LastRollout"}, policy_lag=1, **PPO_KEYS),
    "DQN": short(f"{__name__}:SpyDQN", memory={"name": f"{__name__}:SpyReplay"}, **DQN_KEYS),
}


@cache
def spied_runs():
    """Train each spec and load its policy. Returns the calls, and a folder that lasts as long as the process."""
    scratch = tempfile.TemporaryDirectory()
    CALLS.clear()
    for name, spec in SPECS.items():
        slm_lab.load_policy(slm_lab.run(spec, mode="dev", out=f"{scratch.name}/{name}").path)
    return {base: dict(calls) for base, calls in CALLS.items()}, scratch


def _from_calls(calls):
    ppo, dqn, memory = calls["PPO"], calls["DQN"], calls["Replay"]
    return {
        "ppo": lambda: ppo["learn"]["self"],
        "dqn": lambda: dqn["learn"]["self"],
        "memory": lambda: ppo["learn"]["memory"],
        "replay": lambda: memory["draw"]["self"],
        "needs": lambda: memory["layout"]["needs"],
        "given": lambda: ppo["defaults"]["given"],
        "setup": lambda: ppo["learn"]["self"].setup,
        "net": lambda: dqn["learn"]["self"].nets[0],
        "optimizer": lambda: dqn["learn"]["self"].optimizers[0],
        "ahead": lambda: dqn["backup"]["ahead"],
        "fit": lambda: dqn["fit"]["result"],
        "estimates": lambda: ppo["critic_loss"]["estimates"],
        "assessment": lambda: ppo["learn"]["self"].assess(ppo["train_on"]["batch"]),
        "distribution": lambda: ppo["actor_loss"]["policy"],
        "round": lambda: ppo["work"]["result"],
    }


@cache
def root(name):
    """What a line of surface.txt begins with: the package, or an object that the lab hands to a program."""
    if name == "slm_lab":
        for module in ("lib.math_util", "lib.stats", "cli"):
            importlib.import_module(f"slm_lab.{module}")
        return slm_lab
    calls, scratch = spied_runs()
    roots = _from_calls(calls) | {
        "algorithm": lambda: extend.Algorithm(root("ppo").keys, root("setup")),
        "result": lambda: slm_lab.Result(RELEASED / "runs/finished"),
        "policy": lambda: slm_lab.load_policy(f"{scratch.name}/PPO"),
        "session": lambda: Session(short("PPO", **PPO_KEYS)),
    }
    return roots[name]()


def find(path):
    first, *names = path.split(".")
    found = root(first)
    for name in names:
        fields = getattr(found, "model_fields", {}) if isinstance(found, type) else {}
        found = fields[name].default if name in fields else getattr(found, name)
    return found
