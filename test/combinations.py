"""Seeded combinations of features in which every pair meets, and the spec of each. A combination is a dict."""

import random
import runpy
from functools import cache
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from helpers import HERE, call, spec_of, with_agent
from resuming import EVENTS, small

import slm_lab
from slm_lab.algorithm import ALGORITHMS, keys_of
from slm_lab.memory import MEMORIES

TASK = HERE / "build/any_env.py"
WITH_TORCH = HERE / "build/any_torch.py"
GAME = HERE / "build/any_game.py"
FLAG = [False, True]
FACTORS = {
    "algorithm": [name for name, cls in ALGORITHMS.items() if cls.has_nets],
    "core": [None, "GRU", "LSTM", "minGRU", "LRU", "Transformer"],
    "memory": list(MEMORIES),
    "env": ["ordinary", "subprocesses", "vector", "tensor", "like agents", "unlike agents"],
    "action": ["discrete", "multi_discrete", "continuous", "mixed"],
    **dict.fromkeys(["masks", "metrics", "hooks", "compile", "stacked", "curiosity", "dataset"], FLAG),
}
# A second draw pairs these values with all others. A `dataset` that is True is Minari's.
FURTHER_VALUES = {
    "env": ["game", "no simulator"],
    "compile": ["threads"],
    "dataset": ["table"],
    "privileged": [True],
    "constraint": ["limited", "enforced"],
}
ALL_FACTORS = FACTORS | {name: FACTORS.get(name, [False]) + values for name, values in FURTHER_VALUES.items()}
ALL_FACTORS["compile"] = [False, "threads"]  # threads run compiled loops, so they stand for compiling too
# A rule has no network, so it has a draw of its own.
RULE_FACTORS = ALL_FACTORS | {"algorithm": ["Scripted"], "core": [None], "memory": [None], "compile": [False]}
# The factors that `faults` reads. It needs the first four.
DECIDING = ("algorithm", "memory", "env", "action", "masks", "curiosity", "dataset", "privileged", "constraint")
TAKES = runpy.run_path(HERE.parent / "docs/generate.py")["takes"]
ABILITIES = {name: TAKES(name) for name in FACTORS["algorithm"]}
ABILITIES["Scripted"] = {
    "actions": FACTORS["action"],
    "memories": [None],
    "curiosity": False,
    "privileged": False,
    "dataset": "yes",
    "several agents": "yes",
}
# As docs/constraints.md lists them.
TRAIN_TOWARD_LIMITS = ("PPO", "ActorCritic", "TRPO", "SoftActorCritic", "SimbaV2", "TQC", "CrossQ", "REDQ", "DroQ")
# Compiling takes seconds, so threads are paired with one algorithm of each family.
WITH_THREADS = ("Reinforce", "ActorCritic", "PPO", "TRPO", "PPOSIL", "MAPPO", "SARSA", "DQN", "Rainbow", "IQN")
WITH_THREADS += ("PQN", "SoftActorCritic", "TD3", "CrossQ", "TQC", "SimbaV2", "BC", "IQL")
WHOLE_EPISODES = [name for name, cls in MEMORIES.items() if cls.whole_episodes]
LOGGED_EPISODES = 60  # of which a fifth, enough for an estimate, are held out


# Which combinations work


def can_enforce(case):
    """Tells whether the manual says that the combination trains toward a constraint."""
    has_obstacle = "agents" in case["env"] or case["dataset"] or case["memory"] in WHOLE_EPISODES
    is_plain_a3c = case["algorithm"] == "A3C" and case["memory"] == "OnPolicyBatchReplay"
    return (case["algorithm"] in TRAIN_TOWARD_LIMITS or is_plain_a3c) and not has_obstacle


def faults(case):
    """Returns the keys that the manual says are at fault. A factor that the case lacks is not at fault."""
    abilities = ABILITIES[case["algorithm"]]
    is_rule = case["algorithm"] == "Scripted"
    has_agents = "agents" in case["env"]
    is_game = case["env"] == "game"
    is_batched = case["env"] in ("vector", "tensor")
    is_only_logs = case["env"] == "no simulator"
    has_hindsight = case["memory"] == "HindsightReplay"
    dataset = case.get("dataset")
    constraint = case.get("constraint")
    clashes = [
        ("agent.algorithm.name", case["action"] not in abilities["actions"]),
        ("agent.algorithm.name", abilities["several agents"] == "needed" and not has_agents),
        ("agent.algorithm.name", is_only_logs and abilities["dataset"] != "needed" and not is_rule),
        ("agent.memory.name", case["memory"] not in abilities["memories"]),
        ("agent.memory.name", has_hindsight and (has_agents or is_game or is_batched or is_only_logs)),
        ("agent.curiosity", case.get("curiosity") and not abilities["curiosity"]),
        ("agent.dataset", dataset is False and abilities["dataset"] == "needed"),
        ("agent.dataset", dataset and (not abilities["dataset"] or has_agents or is_game)),
        ("agent.privileged_obs", case.get("privileged") and not abilities["privileged"]),
        ("env.name", is_batched and case["action"] == "mixed"),
        ("meta.metrics", is_only_logs and (constraint or case.get("metrics"))),
        ("meta.objective.enforce", constraint == "enforced" and not is_rule and not can_enforce(case)),
    ]
    return [key for key, is_at_fault in clashes if is_at_fault]


def has_nothing_to_mask(case):
    return case.get("masks") and case.get("action") == "continuous"


def logs_cannot_describe(case):
    """Tells whether the combination has no simulator, and no dataset that could give its spaces."""
    if case["env"] != "no simulator":
        return False
    if case.get("dataset") == "table":
        return case["action"] not in ("discrete", "continuous") or case["masks"]
    return case.get("dataset") is False


def working_cases(factors):
    """Returns each setting of the deciding factors that has no fault."""
    cases = [dict(zip(DECIDING, values, strict=False)) for values in product(*map(factors.get, DECIDING[:4]))]
    cases = [case for case in cases if not faults(case)]
    for name in (name for name in DECIDING[4:] if name in factors):
        extended = (case | {name: value} for case in cases for value in factors[name])
        cases = [case for case in extended if not (faults(case) or has_nothing_to_mask(case))]
        cases = [case for case in cases if not logs_cannot_describe(case)]
    return cases


def draw(factors, is_wanted=lambda pair: True):
    """Returns combinations that work and hold each wanted pair that any can, and one to refuse for each other pair."""
    rng = random.Random(0)
    working = working_cases(factors)

    @cache
    def holding(*values):
        """Returns the working cases that have these values of deciding factors."""
        if not values:
            return working
        name, value = values[-1]
        return [case for case in holding(*values[:-1]) if case[name] == value]

    def pairs(case):
        return set(combinations([(name, case[name]) for name in factors], 2))

    def filled(case):
        free = {name: rng.choice(values) for name, values in factors.items()}
        if case["env"] == "no simulator":
            free["metrics"] = False
        return free | case

    wanted = [((a, x), (b, y)) for a, b in combinations(factors, 2) for x, y in product(factors[a], factors[b])]
    wanted = list(filter(is_wanted, wanted))
    left = set(wanted)
    runs = []
    refusals = []
    for pair in (pair for pair in wanted if pair in left):
        fitting = holding(*[(name, value) for name, value in pair if name in DECIDING])
        if dict(pair).get("metrics"):
            fitting = [case for case in fitting if case["env"] != "no simulator"]
        if fitting:
            candidates = (filled(rng.choice(fitting) | dict(pair)) for _ in range(20))
            runs.append(max(candidates, key=lambda case: (len(pairs(case) & left), case["compile"] != "threads")))
            left -= pairs(runs[-1])
        elif not has_nothing_to_mask(dict(pair)):
            nearby = [case | dict(pair) for case in rng.sample(working, min(len(working), 300))]
            faulty = [case for case in nearby if faults(case) and not logs_cannot_describe(case)]
            if faulty:
                refusals.append(filled(min(faulty, key=lambda case: len(faults(case)))))
    return runs, refusals


def has_a_further_value(pair):
    """Tells whether the second draw wants a pair."""
    has_it = [value in FURTHER_VALUES.get(name, []) for name, value in pair]
    is_left_out = [value is False and name not in FACTORS for name, value in pair]
    values = dict(pair)
    is_a_repeat = values.get("compile") == "threads" and values.get("algorithm", "PPO") not in WITH_THREADS
    return any(has_it) and not any(is_left_out) and not is_a_repeat


def name_of(case):
    return "-".join(name if value is True else value for name, value in case.items() if value).replace(" ", "_")


# The spec of a combination


def env_of(case):
    """Returns the `env` block. Without a simulator, it is that of the environment which made the logs."""
    kwargs = {"action": case["action"], "masked": case["masks"]}
    if case["env"] == "tensor":
        return {"name": f"{WITH_TORCH}:{'Masked' * case['masks']}InTensors", "kwargs": {"action": case["action"]}}
    if case["env"] == "game":
        pytest.importorskip("pettingzoo")
        return {"name": f"{GAME}:Race", "kwargs": kwargs}
    maker = {"vector": "vector", "like agents": "Agents", "unlike agents": "Agents"}.get(case["env"], "Ordinary")
    more = {"subprocesses": {"subprocesses": 1}, "unlike agents": {"share_nets": "never"}}.get(case["env"], {})
    return {"name": f"{TASK}:{maker}", "kwargs": kwargs} | more


def meta_of(case):
    meta = {"compile": bool(case["compile"]), "metrics": {}}
    meta["hooks"] = [f"{WITH_TORCH}:Counting"] if case["hooks"] else []
    if case["metrics"]:
        meta["metrics"]["cost"] = "mean"
    if case["compile"] == "threads":
        meta["num_threads"] = 2
    if case.get("constraint"):
        meta["metrics"]["wear"] = "sum"
        meta["objective"] = {"subject_to": {"wear": {"at_most": 0.5}}}
    if case.get("constraint") == "enforced":
        meta["objective"]["enforce"] = True
    if case["env"] == "game":
        rule = case["action"].title().replace("_", "") + "Rule"
        meta["opponents"] = {"random": "random", "rule": f"{GAME}:{rule}"}
    return meta


def learning_spec(case, env):
    fields = keys_of(case["algorithm"]).model_fields
    is_on_policy = case["memory"].startswith("OnPolicy")
    keys = {}
    if (case["curiosity"] or case.get("constraint")) and "policy_lag" in fields:
        keys["policy_lag"] = 0
    if case.get("constraint") and case["algorithm"] == "IMPALA":
        keys["num_actors"] = 0
    if "training_frequency" in fields and is_on_policy:
        keys["training_frequency"] = 4
    batch_size = 32 if case["compile"] == "threads" else 8  # threads need enough rows to share
    memory = {"name": case["memory"]} | ({} if is_on_policy else {"batch_size": batch_size})
    net = {"type": "RecurrentNet", "cell_type": case["core"], "rnn_hidden_size": 8, "fc_hid_layers": [8], "seq_len": 3}
    return small(case["algorithm"], env, net=case["core"] and net, memory=memory, meta=meta_of(case), **keys)


def rule_spec(case, env):
    env = {"num_envs": 1 if case["env"] == "no simulator" else 2} | env
    rule = {"policy": f"{TASK}:Remembering", "kwargs": {"action": case["action"]}}
    return spec_of("Scripted", env, frames=240, meta=EVENTS | meta_of(case), **rule)


def has_flat_observations(case):
    return case["env"] == "tensor" or (case["env"] == "no simulator" and case["dataset"] == "table")


def dataset_of(case):
    if case["dataset"] != "table":
        return "logs" if case["dataset"] else None
    obs_size = 2 if case["env"] == "tensor" else 4
    action_size = {"discrete": 1, "mixed": 3}.get(case["action"], 2)
    return {
        "table": "logs.csv",
        "episode": "episode",
        "obs": [f"obs_{i}" for i in range(obs_size)],
        "action": [f"action_{i}" for i in range(action_size)],
        "reward": "reward",
        "terminated": False if case["memory"] == "HindsightReplay" else "terminated",  # as the manual asks
        "discrete": case["action"] == "discrete",
    }


def spec_from(case):
    env = {} if case["env"] == "no simulator" else env_of(case)
    if case["stacked"]:
        env |= {"frame_stack": 2, "normalize_obs": True}
    spec = rule_spec(case, env) if case["algorithm"] == "Scripted" else learning_spec(case, env)
    if case.get("privileged"):  # the last number of the observation
        last = 1 if case["env"] == "tensor" else 3
        with_agent(spec, privileged_obs=[last if has_flat_observations(case) else "observation.1"])
    return with_agent(spec, curiosity={"name": "RND"} if case["curiosity"] else None, dataset=dataset_of(case))


def record_logs(case, capsys):
    """Writes a random policy's episodes as the Minari dataset `logs`, and as the table `logs.csv`."""
    minari = pytest.importorskip("minari")
    episodes = LOGGED_EPISODES if case["env"] == "no simulator" else 5
    slm_lab.run(spec_of("Random", env_of(case), frames=1), mode="dev", out="random")
    assert call(capsys, "record", "random", "--episodes", episodes, "--out", "logs")[0] == 0
    pd.concat(map(as_rows, minari.MinariDataset("logs/data"))).to_csv("logs.csv", index=False)


def as_rows(episode):
    columns = {"episode": episode.id, "reward": episode.rewards, "terminated": episode.terminations}
    for name, values in (("obs", episode.observations), ("action", episode.actions)):
        parts = [values[key] for key in sorted(values)] if isinstance(values, dict) else [values]
        numbers = np.column_stack(parts)[: len(episode)]
        columns |= {f"{name}_{i}": column for i, column in enumerate(numbers.T)}
    return pd.DataFrame(columns)
