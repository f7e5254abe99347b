"""One timed run, in a process of its own: python contender.py WORKLOAD slm-lab|sb3|sbx|torchrl|rejax. Prints JSON.

CONTEND_ON may be `cuda`, or for slm-lab `graphs`.
"""

import gc
import json
import os
import resource
import sys
import tempfile
import time
from dataclasses import replace
from itertools import islice

from workloads import TENSOR_WORKLOADS, WORKLOADS

ON = os.environ.get("CONTEND_ON", "cpu")
CORES = int(os.environ.get("CONTEND_CORES", 1))


def age():
    return time.time() - float(os.environ.get("LAUNCHED_AT", time.time()))


def start_clock():
    """Collects garbage first, or one pass over the imported modules could take a quarter of a short timing."""
    gc.collect()
    return time.perf_counter()


def run_ours(work):
    from slm_lab.build import make_plan
    from slm_lab.build.resolve import resolve
    from slm_lab.process.machine import keep_freed_memory
    from slm_lab.runs.folder import RunFolder
    from slm_lab.session import LiveSession, SessionConfig
    from slm_lab.spec.raw import load_raw_spec

    keep_freed_memory()  # as each of its workers does
    env = {"name": work.env, "num_envs": work.num_envs, "max_frame": 1_000_000} | work.env_keys
    body = {"agent": work.agent, "env": env, "meta": {"eval_frequency": 0, "cuda_graphs": ON == "graphs"}}
    spec = resolve(load_raw_spec({"speed": body}, sets=[f"agent.net.gpu={json.dumps(ON != 'cpu')}"]))
    plan = make_plan(spec)
    spec = replace(spec, cores=CORES)
    assert plan.cuda == (ON != "cpu"), "there is no GPU"
    with tempfile.TemporaryDirectory() as out:
        session = LiveSession(spec, RunFolder.create("speed", out), SessionConfig(0, 0, 1, plan.compiled, plan.cuda))
        session.advance(1)
        first_frame = age()
        session.advance(work.warm_up)
        start, steps = start_clock(), session.algorithm.gradient_steps
        session.advance(work.warm_up + work.frames)
        seconds, steps = time.perf_counter() - start, session.algorithm.gradient_steps - steps
        session.close()
    flops = {"flops": arithmetic(session.algorithm, steps, work)} if "rejax" in work.peers else {}
    return {
        "seconds": seconds,
        "first_frame": first_frame,
        "build": session.stopwatch.seconds["build"],
        "steps": steps,
    } | flops


def arithmetic(algorithm, gradient_steps, work):
    """The operations in the nets' dense products that the work cannot do without."""
    layers = [[m.weight.numel() for m in net.modules() if hasattr(m, "in_features")] for net in algorithm.nets]
    forward, firsts = 2 * sum(map(sum, layers)), 2 * sum(net[0] for net in layers)
    trained = gradient_steps * work.peer_arguments["batch_size"]
    targets = trained * forward if work.peer == "DQN" else 0
    return work.frames * forward + trained * (3 * forward - firsts) + targets


def run_sb3(work, library):
    """Stable-Baselines3, sb3-contrib, or SBX, which has the same interface."""
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    contributed = work.peer in ("RecurrentPPO", "QRDQN", "TQC")
    module = __import__("sbx" if library == "sbx" else "sb3_contrib" if contributed else "stable_baselines3")
    if work.policy == "CnnPolicy":
        __import__("ale_py")
        env = VecFrameStack(make_atari_env(work.env, work.num_envs, seed=1), 4)
    else:
        env = make_vec_env(work.env, work.num_envs, seed=1)
    arguments = dict(work.peer_arguments)
    if library == "sbx":  # its nets take JAX activations, and its defaults are the ones that the workloads name
        arguments["policy_kwargs"] = {
            key: value for key, value in arguments["policy_kwargs"].items() if key == "net_arch"
        }
    model = getattr(module, work.peer)(work.policy, env, seed=1, device="cpu" if ON == "cpu" else "cuda", **arguments)
    ages = []
    model.learn(work.warm_up, callback=lambda *_: bool(ages) or not ages.append(age()))
    start, frames = start_clock(), model.num_timesteps
    model.learn(work.frames, reset_num_timesteps=False)
    seconds = time.perf_counter() - start
    assert model.num_timesteps - frames == work.frames
    return {"seconds": seconds, "first_frame": ages[0]}


def run_torchrl(work):
    from torchrl_peer import TRAINERS

    ages = []
    rounds = TRAINERS[work.peer](work, lambda: None if ages else ages.append(age()))
    round_frames = work.num_envs * work.peer_arguments.get("n_steps", work.peer_arguments.get("train_freq", 1))
    sum(islice(rounds, work.warm_up // round_frames))
    start, steps = start_clock(), sum(islice(rounds, work.frames // round_frames))
    return {"seconds": time.perf_counter() - start, "first_frame": ages[0], "steps": steps}


def run_rejax(work):
    import rejax_peer

    return rejax_peer.run(work, age, start_clock)


if __name__ == "__main__":
    work, library = (WORKLOADS | TENSOR_WORKLOADS)[sys.argv[1]], sys.argv[2]
    if library != "rejax" and CORES == 1:
        __import__("torch").set_num_threads(1)
    own = {"slm-lab": run_ours, "torchrl": run_torchrl, "rejax": run_rejax}
    result = own[library](work) if library in own else run_sb3(work, library)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps(result | {"fps": work.frames / result["seconds"], "peak_bytes": peak}))
