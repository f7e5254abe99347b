"""Digests of short seeded runs of every algorithm: python benchmark/digests.py [WORD...] > digests.txt

A change that should alter no result must print the same lines before and after. They depend on the processor, so
compare on one machine. A line has the digests of the weights, of the tables without their timings, and of the spec.
"""

import contextlib
import hashlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import slm_lab
from slm_lab.cli import main

# This script uses documented names alone, so that it also runs against an earlier release.
TASKS = Path(__file__).resolve().parents[1] / "test/data/released_0_2/specs/tasks.py"

ON_POLICY = {"training_frequency": 16}
EPOCHS = {"time_horizon": 20, "training_epoch": 2, "minibatch_size": 12}
REPLAY = {"training_frequency": 8, "training_iter": 2, "training_start_step": 40}
BY_VALUE = "VanillaDQN DQN DoubleDQN AL PAL DoublePAL DPP C51 CategoricalDoubleDQN IQN Rainbow".split()  # noqa: SIM905
DISCRETE = ["CartPole-v1"]
CONTINUOUS = ["Pendulum-v1"]
ALGORITHMS = {
    "Random": ({}, DISCRETE + CONTINUOUS),
    "Reinforce": ({}, DISCRETE + CONTINUOUS),
    **dict.fromkeys(["A2C", "SIL"], (ON_POLICY, DISCRETE + CONTINUOUS)),
    "A3C": ({"num_workers": 0, "num_step_returns": 8}, DISCRETE + CONTINUOUS),
    "IMPALA": (ON_POLICY | {"policy_lag": 2}, DISCRETE + CONTINUOUS),
    **dict.fromkeys(["PPO", "TRPO", "PPOSIL"], (EPOCHS, DISCRETE + CONTINUOUS)),
    "SARSA": ({}, DISCRETE),
    **dict.fromkeys(BY_VALUE, (REPLAY, DISCRETE)),
    **dict.fromkeys(["SAC", "CrossQ"], (REPLAY, DISCRETE + CONTINUOUS)),
    "TD3": (REPLAY, CONTINUOUS),
    "PQN": (EPOCHS, DISCRETE),
    "QRDQN": (REPLAY, DISCRETE),
    **dict.fromkeys(["TQC", "SimbaV2"], (REPLAY, CONTINUOUS)),
    **dict.fromkeys(["REDQ", "DroQ"], (REPLAY | {"critic_updates": 2}, CONTINUOUS)),
}
NETS = {"plain": {"hid_layers": [16]}, "recurrent": {"type": "RecurrentNet", "rnn_hidden_size": 8, "seq_len": 4}}
POLYAK = {"update_type": "polyak", "polyak_coef": 0.1}
# The algorithm, and then more of its keys, its net's, its memory's and its environment's.
OPTIONS = {
    "shared": ("PPO", {"clip_vloss": True, "symlog": True, "advantage_scope": "batch"}, {"shared": True}, {}, {}),
    "vtrace": ("PPO", {"advantage": "vtrace", "policy_lag": 1, "normalize_v_targets": True}, {}, {}, {}),
    "stopped": ("PPO", {"target_kl": 1e-4}, {"lr_scheduler_spec": {"name": "StepLR", "step_size": 2}}, {}, {}),
    "scaled": ("PPO", {}, {}, {}, {"normalize_obs": True, "normalize_reward": True, "frame_stack": 2}),
    "episodes": ("A2C", {"lam": None, "training_frequency": 2, "normalize_advantages": "percentile"}, {}, {}, {}),
    "priorities": ("SIL", {}, {}, {"sil_replay_name": "PrioritizedReplay"}, {"reward_scale": 0.5}),
    "polyak": ("DQN", {"num_step_returns": 3}, POLYAK, {"name": "PrioritizedReplay"}, {"normalize_obs": True}),
    "boltzmann": ("DQN", {"action_policy": "boltzmann"}, {"update_frequency": 30, "dueling": True}, {}, {}),
    "noisy": ("SARSA", {"num_step_returns": 2}, {"noisy": True}, {}, {}),
    "spectral": ("SAC", {"spectral_norm": True, "entropy_penalty_coef": 0.5, "policy_delay": 2}, POLYAK, {}, {}),
    "fixed": ("SAC", {"fixed_alpha": 0.3, "alpha_anneal_frames": 100, "symlog": True}, {}, {}, {}),
    "warm-up": ("DQN", {}, {"lr_scheduler_spec": {"name": "StepLR", "step_size": 4}}, {}, {}),
}

RULE = {"policy": "tasks.py:toward_goal", "kwargs": {"doubt": 0.4}}
KEYS = {name: keys for name, (keys, _) in ALGORITHMS.items()} | {"MAPPO": EPOCHS, "Scripted": RULE}
METRICS = {"metrics": {"distance": "mean"}}
LOGS = {"dataset": "logs"}
CURIOSITY = {"curiosity": {"name": "RND", "hid_layers": [8], "num_features": 4, "minibatch_size": 16}}
HINDSIGHT = {"memory": {"name": "HindsightReplay"}}
CONV = {"net": {"type": "ConvNet", "conv_hid_layers": [[4, 3, 2, 0, 1]], "fc_hid_layers": [8]}}
RECURRENT = {"net": NETS["recurrent"]}
# The algorithms, their environment in tasks.py, and more keys of the agent, the environment and meta.
FEATURES = {
    "dataset": ("BC TD3BC IQL SAC", "Line", LOGS, {"kwargs": {"action": "continuous"}}, {}),
    "dataset-masks": ("BC IQL", "Line", LOGS, {"kwargs": {"masked": True}}, {}),
    "like-agents": ("MAPPO PPO DQN", "Walkers", {}, {}, METRICS),
    "unlike-agents": ("MAPPO SAC", "Walkers", {}, {"kwargs": {"unlike": True}, "normalize_obs": True}, {}),
    "recurrent-agents": ("MAPPO", "Walkers", RECURRENT, {"normalize_reward": True}, {}),
    "curiosity": ("PPO A2C", "Line", CURIOSITY, {"normalize_reward": True}, {}),
    "curious-agents": ("MAPPO", "Walkers", CURIOSITY, {}, {}),
    "hindsight": ("DQN SAC", "GoalLine", HINDSIGHT, {"normalize_obs": True, "reward_scale": 0.5}, {}),
    "tensor": ("PPO DQN", "Drift", {}, {}, METRICS),
    "tensor-scaled": ("PPO", "Drift", RECURRENT, {"normalize_obs": True, "normalize_reward": True}, {}),
    "vector": ("PPO DQN", "vector", {}, {}, METRICS),
    "vector-same-step": ("PPO", "vector", {}, {"kwargs": {"mode": "SameStep"}}, METRICS),
    "subprocesses": ("PPO", "Line", {}, {"kwargs": {"masked": True}, "subprocesses": 2}, METRICS),
    "masks": ("PPO DQN SAC", "Line", {}, {"kwargs": {"masked": True}}, {}),
    "multi-discrete": ("PPO", "Line", {}, {"kwargs": {"action": "multi_discrete"}}, {}),
    "mixed-actions": ("PPO", "Line", {}, {"kwargs": {"action": "mixed", "masked": True}}, {}),
    "dict-actions": ("SAC", "Line", {}, {"kwargs": {"action": "boxes"}}, {}),
    "images": ("PPO DQN", "PictureLine", CONV, {"frame_stack": 2}, {}),
    "scaled-rewards": ("SAC", "Line", {}, {"normalize_reward": True}, {}),
    "hook": ("PPO", "Line", {}, {}, {"hooks": ["tasks.py:RisingFee"]}),
    "rule": ("Scripted", "Line", {}, {}, METRICS),
}
OFFLINE = ("BC", "TD3BC", "IQL")


def cases():
    """Yields each case's label, and its agent, env and meta blocks."""
    for name, (keys, envs) in ALGORITHMS.items():
        for env in envs:
            for kind, net in NETS.items():
                yield f"{name} {env} {kind}", {"algorithm": {"name": name} | keys, "net": net}, {"name": env}, {}
    for label, (name, more, net, memory, env) in OPTIONS.items():
        keys, envs = ALGORITHMS[name]
        agent = {"algorithm": {"name": name} | keys | more, "net": NETS["plain"] | net, "memory": memory}
        yield f"{name} {envs[-1]} {label}", agent, {"name": envs[-1]} | env, {}
    for label, (names, task, blocks, env, meta) in FEATURES.items():
        for name in names.split():
            agent = {"algorithm": {"name": name} | KEYS.get(name, {})}
            if name != "Scripted":
                agent["net"] = NETS["plain"]
            yield f"{name} {task} {label}", agent | blocks, {"name": f"tasks.py:{task}"} | env, meta


def record_logs(env):
    """Writes a dataset of random play to logs/."""
    spec = {"agent": {"algorithm": {"name": "Random"}}, "env": env | {"max_frame": 20}, "meta": {"random_seed": 1}}
    slm_lab.run(spec, mode="dev", out="teacher")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        main(["record", "teacher", "--episodes", "12", "--sample", "--out", "logs"])


def digests(agent, env, meta):
    """Trains in the current folder, and returns the digests of the weights, the tables and the spec."""
    shutil.copy(TASKS, ".")
    if "dataset" in agent:
        record_logs(env)
    num_envs = 1 if agent["algorithm"]["name"] in OFFLINE else 2
    env = env | {"num_envs": num_envs, "max_frame": 240}
    if not env["name"].startswith("tasks.py"):
        env["max_t"] = 13
    meta = meta | {"random_seed": 1, "log_frequency": 60, "eval_frequency": 120, "eval_episodes": 2}
    result = slm_lab.run({"digest": {"agent": agent, "env": env, "meta": meta}}, mode="dev", out="run")
    tables = [table.drop(columns=["fps", "wall_t"]).to_csv() for table in (result.train_df, result.eval_df)]
    spec = json.loads(Path("run/digest_spec.json").read_text())
    texts = ["".join(tables), json.dumps(spec, sort_keys=True).replace(str(Path.cwd()), "")]
    weights = result.summary["trials"][0]["sessions"][0]["weights_digest"]
    return [weights[:12], *(hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts)]


if __name__ == "__main__":
    for label, agent, env, meta in cases():
        for path in ("eager", "compiled"):
            if all(word in f"{label} {path}".split() for word in sys.argv[1:]):
                with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                    print(label, path, *digests(agent, env, meta | {"compile": path == "compiled"}), flush=True)
