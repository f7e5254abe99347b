"""Digests of short seeded runs of every algorithm: python benchmark/digests.py [WORD...] > digests.txt

A change that should alter no result must print the same lines before and after. They depend on the processor, so
compare on one machine. A line has the digests of the weights, of the tables without their timings, and of the spec.
"""

import hashlib
import json
import sys
import tempfile

import slm_lab
from slm_lab.experiment.control import Session

ON_POLICY = {"training_frequency": 16}
EPOCHS = {"time_horizon": 20, "training_epoch": 2, "minibatch_size": 12}
REPLAY = {"training_frequency": 8, "training_iter": 2, "training_start_step": 40}
BY_VALUE = "VanillaDQN DQN DoubleDQN AL PAL DoublePAL DPP C51 CategoricalDoubleDQN IQN Rainbow".split()  # noqa: SIM905
DISCRETE, CONTINUOUS = ["CartPole-v1"], ["Pendulum-v1"]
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


def cases():
    for name, (keys, envs) in ALGORITHMS.items():
        for env in envs:
            for kind, net in NETS.items():
                yield f"{name} {env} {kind}", {"algorithm": {"name": name} | keys, "net": net}, {"name": env}
    for label, (name, more, net, memory, env) in OPTIONS.items():
        keys, envs = ALGORITHMS[name]
        agent = {"algorithm": {"name": name} | keys | more, "net": NETS["plain"] | net, "memory": memory}
        yield f"{name} {envs[-1]} {label}", agent, {"name": envs[-1]} | env


def digests(agent, env, compiled):
    meta = {"random_seed": 1, "compile": compiled, "log_frequency": 60, "eval_frequency": 120, "eval_episodes": 2}
    spec = {"digest": {"agent": agent, "env": env | {"num_envs": 2, "max_t": 13, "max_frame": 240}, "meta": meta}}
    with tempfile.TemporaryDirectory() as out:
        Session(spec, out).run()
        result = slm_lab.Result(out)
        tables = [table.drop(columns=["fps", "wall_t"]).to_csv() for table in (result.train_df, result.eval_df)]
        texts = ["".join(tables), json.dumps(result.folder.read_spec(), sort_keys=True)]
        weights = result.summary["trials"][0]["sessions"][0]["weights_digest"]
    return [weights[:12], *(hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts)]


if __name__ == "__main__":
    for label, agent, env in cases():
        for path in ("eager", "compiled"):
            if all(word in f"{label} {path}".split() for word in sys.argv[1:]):
                print(label, path, *digests(agent, env, path == "compiled"), flush=True)
