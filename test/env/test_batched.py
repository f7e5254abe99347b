"""Every way of batching gives the same true transitions, episodes and metrics, or says what is wrong."""

import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import HERE, RECURRENT, batched, batches_trained_on, call, checked, score, spec_of, start, train
from helpers import write_spec as written
from resuming import assert_resumes_exactly, small

import slm_lab
from slm_lab.env.check import probe as probing
from slm_lab.lib.errors import InputError, RunError
from slm_lab.lib.notices import collect_warnings
from slm_lab.memory.base import Request

pytestmark = pytest.mark.integration

MODES = ("NextStep", "SameStep", "Disabled")
COMPILED = {"compile": True}
FORMS = {
    "tensor": batched("Numbered"),
    **{mode: batched("Vectored", mode=mode) for mode in MODES},
    **{f"{mode} in tensors": batched("Vectored", mode=mode, tensors=True) for mode in MODES},
    **{f"Gymnasium's {mode}": batched("synced", mode=mode) for mode in MODES},
    "ManiSkill's key": batched("Vectored", tensors=True, final="final_observation"),
    "a key of its own": batched("Vectored", final="last") | {"final_obs": "last"},
    "a mode that the spec gives": batched("Vectored", fault="undeclared") | {"autoreset": "same_step"},
    "like Isaac Lab": batched("LikeIsaac"),
    "in two processes": batched("Vectored", mode="NextStep") | {"subprocesses": 2},
    "a tensor in a wrapper": batched("Numbered") | {"wrappers": ["RecordEpisodeStatistics"]},
}
METRICS = {
    "total": {"path": "t"},
    **{how: {"path": "deep.odd", "reduce": how} for how in ("mean", "min", "max", "last")},
    "rare": {"default": 7},
}


def collected(form, compiled=False, steps=40, stack=1):
    """A rollout, in pieces, and its episodes."""
    env = FORMS[form] | {"num_envs": 5, "frame_stack": stack}
    meta = {"compile": compiled, "metrics": METRICS}
    session = start(spec_of(f"{HERE / 'batched_probes.py'}:WithState", env, meta=meta, time_horizon=steps))
    source, rollout = session.driver.source, None
    while rollout is None:
        rollout = source.collect(Request(steps), 35)
    session.close()
    return rollout, source


CASES = [(form, False) for form in FORMS] + [(form, True) for form in ("tensor", *MODES)]


@pytest.mark.parametrize(("form", "compiled"), CASES)
@pytest.mark.sample(7)
def test_each_row_is_one_true_transition_and_a_reset_step_is_none(form, compiled):
    rollout, source = collected(form, compiled, stack=2)
    real = rollout.weight > 0
    assert real.all() != ("NextStep" in form or "processes" in form)
    assert source.frame == real.sum()
    for column in range(5):
        one = rollout.map(lambda field, column=column: field[real[:, column], column])
        (name, t), (next_name, next_t) = one.obs[:, 2:].T, one.next_obs[:, 2:].T
        assert (next_name == name).all() and (next_t == t + 1).all() and (one.reward == t + 1).all()
        assert (one.terminated == ((name % 2 == 0) & (t == 2))).all() and (one.truncated == (t == 4)).all()
        assert (one.first == (t == 0)).all() and (one.first[1:] == (one.terminated | one.truncated)[:-1]).all()
        assert (one.obs[:, 1] == np.maximum(t - 1, 0)).all() and (one.next_obs[:, :2] == one.obs[:, 2:]).all()
        assert (one.mask.argmin(1) == t % 3).all() and (one.next_mask.argmin(1) == next_t % 3).all()
        assert (one.extras["state"] == one.next_obs[:, 2:]).all()
    short = {"total": 6, "mean": 2, "min": 1, "max": 3, "last": 3, "rare": 7, "is_success": 1}
    long = {"total": 15, "mean": 3, "min": 1, "max": 5, "last": 5, "rare": 7, "is_success": 0}
    episodes = source.take_episodes()
    assert len(episodes) == ((rollout.terminated | rollout.truncated) & real).sum()
    assert all(episode[1:] in ((6, 3, short), (15, 5, long)) for episode in episodes)
    assert {episode.length for episode in episodes} == {3, 5}


def test_a_compiled_rollout_is_the_eager_one_and_has_no_python_in_it(caplog):
    def rollouts(compiled):
        env = batched("Busy") | {"num_envs": 18, "frame_stack": 2, "normalize_obs": True}
        session = start(
            spec_of("PPO", env, net=RECURRENT, meta={"compile": compiled}, time_horizon=24, training_epoch=1)
        )
        normalizer = session.algorithm.preprocess.normalizer
        normalizer.absorb(session.driver.envs.vec.frames())
        normalizer.publish()  # or the net would see only zeros
        return [list(batch) for batch in batches_trained_on(session, 18 * 24)], session.scores.recent

    (ours, scores), (eager, eager_scores) = rollouts(True), rollouts(False)
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-5)
    assert len(scores) > 30 and list(scores) == pytest.approx(list(eager_scores), abs=1e-4)
    assert not caplog.text


FAST = {"hid_layers": [16], "optim_spec": {"lr": 0.02}, "lr_scheduler_spec": {"name": "LinearToZero"}}
TASK_FORMS = ["tensor", *MODES]


def task(name, form):
    return (batched(name) if form == "tensor" else batched("Vectored", task=name, mode=form)) | {"num_envs": 8}


@pytest.mark.parametrize("form", TASK_FORMS)
@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_values_run_on_past_a_time_limit_from_the_final_observation(name, form):
    keys = {"time_horizon": 8, "training_epoch": 4} if name == "PPO" else {"training_frequency": 8}
    net = FAST if name == "PPO" else FAST | {"update_type": "replace"}  # Polyak targets would need a longer run
    algorithm = train(
        spec_of(name, task("Warm", form), net=net, meta=COMPILED, gamma=0.8, frames=4000, **keys)
    ).algorithm
    obs = torch.tensor([[0.0], [1.0]])
    values = algorithm.critic(obs) if name == "PPO" else algorithm.q(obs).amax(1)
    assert (values * algorithm.reward_scale.unit).tolist() == pytest.approx([4, 5], abs=0.1)


@pytest.mark.parametrize("form", TASK_FORMS)
@pytest.mark.parametrize("name", ["PPO", "DQN"])
@pytest.mark.sample(3)
def test_a_recurrent_net_recalls_the_cue(name, form):
    net, meta = RECURRENT | {"optim_spec": {"lr": 0.005}, "seq_len": 8}, COMPILED | {"eval_episodes": 100}
    session = start(spec_of(name, task("Cue", form), net=net, meta=meta, frames=30_000))
    while session.frame < 30_000 and (not session.frame or score(session) < 0.95):
        session.advance(session.frame + 2000)
    assert score(session) >= 0.95


REPLAYS = {
    "plain": ({}, {}, None),
    "n steps, stacked": ({"num_step_returns": 3}, {}, None),
    "prioritised, with the newest": ({}, {"name": "PrioritizedReplay", "use_cer": True}, None),
    "windows": ({}, {}, RECURRENT | {"seq_len": 2, "burn_in": 1}),
}


@pytest.mark.parametrize("kind", REPLAYS)
def test_replay_never_serves_a_reset_step(kind):
    keys, memory, net = REPLAYS[kind]
    keys = {"num_step_returns": 1} | keys
    env = FORMS["NextStep"] | {"num_envs": 3, "frame_stack": 1 + ("stacked" in kind), "normalize_obs": True}
    memory = memory | {"max_size": 30, "batch_size": 16}
    session = start(spec_of("DQN", env, net=net, memory=memory, training_frequency=3, training_start_step=9, **keys))
    served = batches_trained_on(session, 200)
    assert abs(len(served) - (session.frame + session.driver.envs.idle_rows - 9) / 3) <= 2
    for batch in served:
        real = batch.weight > 0
        assert real.any(0).all()
        assert (batch.next_obs[..., -2:] - batch.obs[..., -2:])[real].tolist() == [[0, n] for n in batch.steps[real]]


@pytest.mark.parametrize("name", ["PPO", "TRPO", "ActorCritic", "Reinforce", "SARSA", "IMPALA", "SIL", "PPOSIL"])
@pytest.mark.sample(3)
def test_nothing_is_learned_from_a_reset_step(name):
    def weights(spoil):
        env = batched("stock_vector") | {"normalize_obs": True, "normalize_reward": True}
        session = start(small(name, env, **({"num_actors": 0} if name == "IMPALA" else {})))
        learn_from, idle_rows = session.driver.learn_from, []

        def spoilt(rollout, frame):
            idle_rows.append((idle := rollout.weight == 0).sum())
            for field in (rollout.obs, rollout.next_obs, rollout.reward) if spoil else ():
                field[idle] += 3
            learn_from(rollout, frame)

        session.driver.learn_from = spoilt
        session.advance(1200 if name in ("ActorCritic", "SIL") else 240)
        assert sum(idle_rows) and session.algorithm.gradient_steps
        return session.algorithm.weights()

    torch.testing.assert_close(weights(spoil=True), weights(spoil=False), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["PPO", "DQN"])
@pytest.mark.parametrize("form", ["tensor", "compiled tensor", *MODES, "Gymnasium's NextStep"])
@pytest.mark.sample(2)
def test_it_resumes_exactly_with_metrics_and_a_hook(form, name):
    env = FORMS[form.removeprefix("compiled ")] | {"normalize_obs": True, "normalize_reward": True}
    hooks = [] if "Gymnasium" in form or "compiled" in form else [f"{HERE / 'batched_probes.py'}:Raise"]
    meta = {"compile": "compiled" in form, "metrics": METRICS, "hooks": hooks}
    assert_resumes_exactly(small(name, env, net=RECURRENT | {"seq_len": 4}, meta=meta))


def test_a_hook_that_changes_a_compiled_environment_is_obeyed():
    meta = COMPILED | {"hooks": [f"{HERE / 'batched_probes.py'}:Raise"], "log_frequency": 20}
    session = start(spec_of("Random", batched("Numbered") | {"num_envs": 1}, meta=meta))
    [batch] = batches_trained_on(session, 64)[:1]
    assert (batch.reward - batch.obs[..., 1] - 1)[:, 0].tolist() == [20 * (t // 20) for t in range(64)]


REFUSED = [
    (batched("Vectored", fault="undeclared"), r"env.autoreset: .*does not say when it resets.*same_step"),
    (batched("Vectored", fault="count"), r"made with num_envs=3, but its num_envs is 4"),
    (batched("Vectored", fault="column"), r"float32 with the shape \(3, 1\) as the rewards.* shape \(3,\)"),
    (batched("Vectored", fault="short", tensors=True), r"a tensor of float32 with the shape \(2,\) as the rewards"),
    (batched("Vectored", fault="fraction"), r"as terminated, which should be True or False"),
    (batched("Vectored", fault="transposed"), r"shape \(2, 3\) as the observations.* shape \(3, 2\)"),
    (batched("Vectored") | {"max_t": 2}, r"env.max_t: .*resets its own episodes"),
    (batched("Vectored", num_envs=2), r"env.kwargs.num_envs: .*Set env.num_envs"),
    (batched("unasked"), r"made a batched environment.*argument named num_envs"),
    (batched("Faulty", fault="count"), r"reset\(\) returned .*\(2, 1\) as the state.*each of \d environments"),
    (batched("Faulty", fault="dict"), r"returned a dict.*or a named tuple"),
    (batched("Faulty", fault="column"), r"shape \(3, 1\) as the rewards.*shape \(3,\)"),
    (batched("Faulty", fault="order"), r"float32 .* as terminated, which should be a tensor of bool"),
    (batched("Faulty", fault="dtype"), r"int64 .* as the state.*should be float32 .* as in the first state"),
    (batched("Faulty", fault="broadcast"), r"shape \(3, 3\) as the state.*shape \(3, 1\)"),
    (batched("Faulty", fault="five"), r"returned 5 values, but must return three"),
    (batched("Faulty", fault="wide"), r"shape \(\d?,? ?2,?\).*\(\d?,? ?1,?\)"),
    (batched("Faulty", fault="counter"), r"step\(\) changes self.steps"),
    (batched("Faulty", fault="clock"), r"step\(\) changes self.clock"),
    (batched("Faulty", fault="nested"), r"step\(\) changes self.nested"),
    (batched("Faulty", fault="goal"), r"reset\(\) changes self.goal"),
    (batched("Faulty", fault="fresh generator"), r"two results for the same state"),
    (batched("Faulty", fault="python random"), r"changes Python's random"),
    ({"name": "tensor/Hopper-v5"}, r"The built-in tensor environments are tensor/CartPole-v1"),
]


@pytest.mark.parametrize(("env", "told"), REFUSED)
def test_what_is_wrong_is_refused_before_a_run_with_what_came_and_what_should(env, told, monkeypatch):
    monkeypatch.setattr(probing, "_opened", set())  # or each would be tried again in a process of its own
    with pytest.raises(InputError, match=told):
        checked(spec_of("PPO", env))


def test_a_memory_that_does_not_know_of_reset_steps_is_refused():
    memory = {"name": f"{HERE / 'batched_probes.py'}:Unaware"}
    checked(spec_of("PPO", FORMS["SameStep"], memory=memory))
    with pytest.raises(InputError, match="skips_idle_rows"):
        checked(spec_of("PPO", FORMS["NextStep"], memory=memory))


@pytest.mark.parametrize(
    ("env", "told"),
    [(batched("Vectored", final="last"), "env.final_obs"), (batched("Vectored", fault="mislabelled"), "env.autoreset")],
)
def test_check_finds_what_shows_only_at_an_episodes_end(env, told, capsys):
    status, _, message = call(capsys, "check", written(spec_of("PPO", env, meta={"check_env": True})))
    assert status == 2 and told in message
    with pytest.raises(RunError, match=told):
        train(spec_of("Random", env))


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        (batched("Vectored", final="last") | {"final_obs": "none"}, "no final observation"),
        (batched("Vectored", mode="Disabled", fault="resets all"), "partial reset"),
    ],
)
def test_what_biases_a_run_is_warned_of(env, kind):
    with collect_warnings() as warnings:
        train(spec_of("Random", env | {"num_envs": 4}, frames=100))
    assert kind in {warning.key for warning in warnings}


@pytest.mark.parametrize(
    ("fault", "told"), [("item", r"uncompiled: .*value.*batched_probes.py, line"), ("sort", "each step, for aten.sort")]
)
def test_what_cannot_be_compiled_runs_all_the_same_and_says_why(fault, told, caplog):
    def rewards(compiled):
        session = start(spec_of("Random", batched("Faulty", fault=fault) | {"num_envs": 3}, meta={"compile": compiled}))
        session.compiler.strict = False
        return [batch.reward for batch in batches_trained_on(session, 400)]

    torch.testing.assert_close(rewards(True), rewards(False))
    [record] = caplog.records
    assert re.search(told, record.getMessage())


@pytest.mark.parametrize("compiled", [False, True])
def test_a_nan_is_named_with_its_place(compiled):
    with pytest.raises(RunError, match=r"the reward is NaN in instance 0 of .*Faulty, at frame 4"):
        train(spec_of("Random", batched("Faulty", fault="nan") | {"num_envs": 2}, meta={"compile": compiled}))


def test_a_tensor_that_reset_makes_again_is_traced_once(caplog):
    session = train(spec_of("Random", batched("Faulty", fault="rows") | {"num_envs": 2}, meta=COMPILED, frames=2000))
    assert set(session.scores.recent) == {3} and not caplog.text


def test_a_final_info_for_each_environment_is_read_too():
    env, meta = batched("Vectored", fault="old info") | {"num_envs": 3}, {"metrics": {"t": "sum"}}
    session = train(spec_of("Random", env, meta=meta, frames=90))
    assert {metrics["t"] for metrics in session.scores.recent_metrics} == {6, 15}


def test_final_observations_that_the_reset_overwrote_are_refused():
    with pytest.raises(RunError, match="Copy the final observations before the reset"):
        train(spec_of("Random", batched("Vectored", fault="aliased")))


def test_the_labs_own_time_limit_cuts_what_can_be_reset_on_request():
    for form in ("tensor", "Disabled"):
        assert set(train(spec_of("Random", FORMS[form] | {"max_t": 2, "num_envs": 3}, frames=60)).scores.recent) == {3}


def test_an_ordinary_environment_with_that_argument_is_made_as_ever():
    envs = start(spec_of("Random", batched("Crowd") | {"num_envs": 2})).driver.envs.vec
    assert [env.given for env in envs.instances] == [7, 7]


def test_an_id_with_only_a_vector_entry_point_gets_its_time_limit(monkeypatch):
    entry = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
    monkeypatch.setitem(
        gym.registry,
        "Many-v0",
        gym.envs.registration.EnvSpec("Many-v0", None, max_episode_steps=4, vector_entry_point=entry),
    )
    session = train(spec_of("Random", {"name": "Many-v0", "num_envs": 6}, frames=200))
    assert set(session.scores.recent) == {4} and score(session) == 4


@pytest.mark.parametrize("form", ["tensor", "NextStep", "Gymnasium's SameStep"])
@pytest.mark.sample(1)
def test_a_whole_run_and_the_view_of_one_environment(form):
    meta = {"check_env": True, "eval_frequency": 100, "eval_episodes": 12, "metrics": METRICS}
    result = slm_lab.run(spec_of("PPO", FORMS[form] | {"num_envs": 4}, meta=meta, frames=200, time_horizon=20))
    assert not result.summary["warnings"]
    assert set(slm_lab.evaluate(result.path, 40)["returns"]) == {6, 15}
    policy = slm_lab.load_policy(result.path)
    for seed in range(4):
        env, over, total = policy.make_env(), False, 0
        obs, info = env.reset(seed=seed)
        while not over:
            obs, reward, terminated, truncated, info = env.step(policy(obs, info["action_mask"]))
            over, total = terminated or truncated, total + reward
        assert (total, obs[1], info["t"]) == ((15, 5, 5) if obs[0] % 2 else (6, 3, 3))
