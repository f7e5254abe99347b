"""A workload in rejax, whose environments and whole training loop are compiled by JAX."""

import time

import jax
import rejax


def configured(work):
    given, shared = work.peer_arguments, {"env": work.env.removeprefix("tensor/"), "num_envs": work.num_envs}
    if work.peer == "PPO":
        minibatches = given["n_steps"] * work.num_envs // given["batch_size"]
        net = {"hidden_layer_sizes": given["policy_kwargs"]["net_arch"]["pi"], "activation": "tanh"}
        rounds = {"num_steps": given["n_steps"], "num_minibatches": minibatches, "num_epochs": given["n_epochs"]}
        algorithm = rejax.PPO.create(**shared, **rounds, agent_kwargs=net, max_grad_norm=0.5, ent_coef=0.0)
        return algorithm, given["n_steps"] * work.num_envs, minibatches * given["n_epochs"]
    replay = {"batch_size": given["batch_size"], "buffer_size": given["buffer_size"], "fill_buffer": 100}
    target = {"target_update_freq": given["target_update_interval"], "polyak": 0.0, "ddqn": False}
    others = {"learning_rate": given["learning_rate"], "eps_start": 0.05, "max_grad_norm": 10.0}
    return (
        rejax.DQN.create(**shared, **replay, **target, **others, agent_kwargs={"activation": "relu"}),
        work.num_envs,
        1,
    )


def run(work, age, start_clock):
    """Its own `train` is this loop with evaluations between, which neither side is timed with."""
    algorithm, round_frames, round_steps = configured(work)

    def train(state, rounds):
        return jax.lax.fori_loop(0, rounds, lambda _, state: algorithm.train_iteration(state), state)

    state, start = algorithm.init_state(jax.random.PRNGKey(1)), time.perf_counter()
    compiled = jax.jit(train)
    jax.block_until_ready(compiled(compiled(state, 0), 0))
    build, first_frame = time.perf_counter() - start, age()
    state = jax.block_until_ready(compiled(state, work.warm_up // round_frames))
    start, before = start_clock(), int(state.global_step)
    state = jax.block_until_ready(compiled(state, work.frames // round_frames))
    seconds = time.perf_counter() - start
    assert int(state.global_step) - before == work.frames
    steps = work.frames // round_frames * round_steps
    return {"seconds": seconds, "first_frame": first_frame, "build": build, "steps": steps}
