"""Finds a documented name, in the package or on an object that the lab hands to a user's program."""

import pkgutil
import shutil
from operator import attrgetter

from released.common import DQN_KEYS, PPO_KEYS, RELEASED, short

import slm_lab
from slm_lab.extend import DQN, PPO, Hook

HANDED = {}


class KeepingPPO(PPO):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        HANDED.update(ppo=self, setup=setup)

    def learn(self, memory):
        HANDED.update(memory=memory)
        super().learn(memory)

    def prepare(self, batch):
        estimates = super().prepare(batch)
        HANDED.update(batch=batch, estimates=estimates, features=self.actor.read_rollout(batch))
        return estimates

    def actor_loss(self, gains, policy, batch):
        HANDED.update(distribution=policy)
        return super().actor_loss(gains, policy, batch)


class KeepingDQN(DQN):
    def fit(self, hidden, batch, ahead):
        fit = super().fit(hidden, batch, ahead)
        HANDED.update(dqn=self, ahead=ahead, fit=fit)
        return fit


class KeepingHook(Hook):
    def on_log(self, session):
        HANDED.update(session=session)


def handed_objects(folder):
    """Trains two short runs in `folder`, and returns what they were handed, by the first word of a line of names."""
    meta = {"hooks": [f"{__name__}:KeepingHook"], "random_baseline": True}
    spec = short(f"{__name__}:KeepingPPO", meta=meta, **PPO_KEYS)
    result = slm_lab.run(spec, mode="dev", out=folder / "ppo")
    slm_lab.run(short(f"{__name__}:KeepingDQN", **DQN_KEYS), mode="dev", out=folder / "dqn")
    finished = shutil.copytree(RELEASED / "runs/finished", folder / "finished")
    return HANDED | {
        "result": result,
        "policy": slm_lab.load_policy(result),
        "comparison": slm_lab.compare(finished),
        "finding": result.findings()[0],
    }


def find(path, objects):
    first, _, rest = path.partition(".")
    if first == "slm_lab":
        return pkgutil.resolve_name(path)
    return attrgetter(rest)(objects[first]) if rest else objects[first]
