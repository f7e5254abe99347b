"""Every pair of features meets: in a run that works throughout, or in a refusal that the manual's table foretells."""

import random
import runpy
from itertools import combinations, product
from pathlib import Path

import pytest
from helpers import HERE, call, checked, spec_of, with_agent
from resuming import assert_resumes_exactly, small
from same_actions import assert_one_policy

import slm_lab
from slm_lab.algorithm import ALGORITHMS, keys_of
from slm_lab.lib.errors import InputError
from slm_lab.memory import MEMORIES

pytestmark = pytest.mark.integration

TASK = HERE / "build/any_env.py"
TAKES = runpy.run_path(HERE.parent / "docs/generate.py")["takes"]
FLAG = [False, True]
FACTORS = {
    "algorithm": [name for name, cls in ALGORITHMS.items() if cls.has_nets],
    "core": [None, "GRU", "LSTM", "minGRU", "LRU", "Transformer"],
    "memory": list(MEMORIES),
    "env": ["ordinary", "subprocesses", "vector", "tensor", "like agents", "unlike agents"],
    "action": ["discrete", "multi_discrete", "continuous", "mixed"],
    **dict.fromkeys(["masks", "metrics", "hooks", "compile", "stacked", "curiosity", "dataset"], FLAG),
}
ABILITIES = {name: TAKES(name) for name in FACTORS["algorithm"]}


def faults(one):
    """The keys that the manual says are at fault."""
    own, team, batched = ABILITIES[one["algorithm"]], "agents" in one["env"], one["env"] in ("vector", "tensor")
    clashes = [
        ("agent.algorithm.name", one["action"] not in own["actions"]),
        ("agent.algorithm.name", own["several agents"] == "needed" and not team),
        ("agent.memory.name", one["memory"] not in own["memories"]),
        ("agent.memory.name", (team or batched) and one["memory"] == "HindsightReplay"),
        ("agent.curiosity", one["curiosity"] and not own["curiosity"]),
        ("agent.dataset", own["dataset"] == ("" if one["dataset"] else "needed") or (team and one["dataset"])),
        ("env.name", batched and one["action"] == "mixed"),
    ]
    return [key for key, found in clashes if found]


def draw():
    """Combinations that work, until they hold every pair that any can; and then one for each other pair."""
    rng, deciding = random.Random(0), ("algorithm", "memory", "env", "action", "masks", "curiosity", "dataset")
    frames = (dict(zip(deciding, values, strict=True)) for values in product(*(FACTORS[name] for name in deciding)))
    frames = [one for one in frames if not (one["masks"] and one["action"] == "continuous")]
    working = [one for one in frames if not faults(one)]

    def pairs(one):
        return set(combinations([(name, one[name]) for name in FACTORS if name in one], 2))

    def filled(frame, given):
        return {name: rng.choice(values) for name, values in FACTORS.items()} | frame | given

    wanted = [((a, x), (b, y)) for a, b in combinations(FACTORS, 2) for x, y in product(FACTORS[a], FACTORS[b])]
    left, runs, refusals = set(wanted), [], []
    for pair in (pair for pair in wanted if pair in left):
        fixed = {name: value for name, value in pair if name in deciding}.items()
        if pair == (("action", "continuous"), ("masks", True)):  # there is nothing to mask
            continue
        if fitting := [one for one in working if fixed <= one.items()]:
            runs.append(
                max(
                    (filled(rng.choice(fitting), dict(pair)) for _ in range(20)), key=lambda one: len(pairs(one) & left)
                )
            )
            left -= pairs(runs[-1])
        elif nearest := [one | dict(pair) for one in rng.sample(working, 300) if faults(one | dict(pair))]:
            refusals.append(filled(min(nearest, key=lambda one: len(faults(one))), {}))
    return runs, refusals


def name_of(one):
    return "-".join(name if value is True else value for name, value in one.items() if value).replace(" ", "_")


def env_of(one):
    kwargs = {"action": one["action"], "masked": one["masks"]}
    if one["env"] == "tensor":
        return {"name": f"{TASK}:{'Masked' * one['masks']}InTensors", "kwargs": {"action": one["action"]}}
    maker = "Agents" if "agents" in one["env"] else "vector" if one["env"] == "vector" else "Ordinary"
    more = {"subprocesses": {"subprocesses": 1}, "unlike agents": {"share_nets": "never"}}.get(one["env"], {})
    return {"name": f"{TASK}:{maker}", "kwargs": kwargs} | more


def spec_from(one):
    meta = {"compile": one["compile"], "metrics": {"cost": "mean"} if one["metrics"] else {}}
    meta["hooks"] = [f"{TASK}:Counting"] if one["hooks"] else []
    net = {"type": "RecurrentNet", "cell_type": one["core"], "rnn_hidden_size": 8, "fc_hid_layers": [8], "seq_len": 3}
    keys = {"policy_lag": 0} if one["curiosity"] and "policy_lag" in keys_of(one["algorithm"]).model_fields else {}
    if "training_frequency" in keys_of(one["algorithm"]).model_fields and one["memory"].startswith("OnPolicy"):
        keys["training_frequency"] = 4
    memory = {"name": one["memory"]} | ({} if one["memory"].startswith("OnPolicy") else {"batch_size": 8})
    env = env_of(one) | ({"frame_stack": 2, "normalize_obs": True} if one["stacked"] else {})
    spec = small(one["algorithm"], env, net=one["core"] and net, memory=memory, meta=meta, **keys)
    return with_agent(
        spec, curiosity={"name": "RND"} if one["curiosity"] else None, dataset="logs" if one["dataset"] else None
    )


def record_logs(one, capsys):
    pytest.importorskip("minari")
    slm_lab.run(spec_of("Random", env_of(one), frames=1), mode="dev", out="random")
    assert call(capsys, "record", "random", "--episodes", 5, "--out", "logs")[0] == 0


RUNS, REFUSALS = draw()
QUICK = random.Random(0).sample(RUNS, 5)


@pytest.mark.parametrize(
    "one", [pytest.param(one, marks=() if one in QUICK else pytest.mark.slow) for one in RUNS], ids=name_of
)
@pytest.mark.sample(3)
def test_it_trains_resumes_exactly_reports_and_loads(one, capsys):
    if one["dataset"]:
        record_logs(one, capsys)
    assert_resumes_exactly(spec := spec_from(one))
    result = slm_lab.run(spec, out="run")
    assert result.train_df.opt_step.iloc[-1] > 0 and "reached a return" in Path("run/report.html").read_text()
    assert not one["metrics"] or set(result.eval_df["info.cost"]) == {0.5}
    policy = slm_lab.load_policy("run")
    obs, info = (env := policy.make_env()).reset(seed=0)
    if "agents" in one["env"]:
        assert env.step(policy(obs, {agent: own.get("action_mask") for agent, own in info.items()}))[1].keys() == {
            "a",
            "b",
        }
    else:
        assert env.action_space.contains(policy(obs, info.get("action_mask")))


def covering():
    """Runs that between them have each value of each factor, and each kind of action in each form of environment."""
    seen = set()
    for one in RUNS:
        new = {*one.items(), (one["env"], one["action"]), (one["core"], one["stacked"])} - seen
        if new:
            seen |= new
            yield one


@pytest.mark.parametrize("one", list(covering()), ids=name_of)
@pytest.mark.sample(2)
def test_what_was_scored_is_what_every_form_of_the_policy_does(one, capsys):
    if one["dataset"]:
        record_logs(one, capsys)
    assert_one_policy(spec_from(one), capsys)


def test_the_rest_are_refused_at_the_key_that_is_at_fault(capsys):
    record_logs({"env": "ordinary", "action": "discrete", "masks": False}, capsys)
    for one in REFUSALS:
        with pytest.raises(InputError, match=f"({'|'.join(faults(one))}): .{{20}}"):
            checked(spec_from(one))
