"""Source, transforms, memory, algorithm: what travels along it, and who hears of it."""

from pathlib import Path

import pytest
import torch
from helpers import HERE, RECURRENT, batches_trained_on, checked, digests, probe, spec_of, start, train

import slm_lab
from slm_lab.build import make_plan
from slm_lab.experiment.control import Session
from slm_lab.lib.batch import Batch
from slm_lab.lib.errors import RunError
from slm_lab.session.callbacks.base import Callback

OWN = f"{HERE}/algorithm/own_algorithms.py"
ENV = probe("Informative") | {"num_envs": 2}
PPO = {"algorithm": f"{OWN}:ExtrasPPO", "time_horizon": 12, "minibatch_size": 8, "training_epoch": 1}
DQN = {"algorithm": f"{OWN}:ExtrasDQN", "training_frequency": 8, "training_iter": 1, "training_start_step": 0}
LEARNERS = {
    "minibatches": PPO,
    "recurrent minibatches": PPO | {"net": RECURRENT},
    "a lag": PPO | {"policy_lag": 1},
    "replay that wraps": DQN | {"memory": {"max_size": 20}},
    "n steps by priority": DQN | {"num_step_returns": 3, "memory": {"name": "PrioritizedReplay"}},
    "windows": DQN | {"net": RECURRENT | {"seq_len": 2, "burn_in": 1}},
    "compiled minibatches": PPO | {"meta": {"compile": True}},
    "compiled replay": DQN | {"meta": {"compile": True}},
}


@pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
def test_extras_stay_with_their_rows_all_the_way_into_a_step(learner):
    assert train(spec_of(env=ENV, frames=96, **learner)).algorithm.meter.drain()["off"] == 0


@pytest.mark.parametrize(
    ("base", "keys"),
    [
        ("ActorCritic", {"memory": {"name": "OnPolicyReplay"}}),
        ("ActorCritic", {"memory": {"name": "OnPolicyCrossEntropy", "cross_entropy": 0.5}}),
        ("SARSA", {}),
        ("SoftActorCritic", {"training_start_step": 0}),
        ("IMPALA", {"num_actors": 1}),
    ],
)
def test_extras_pass_through_the_other_memories_and_sources(base, keys):
    Path("own.py").write_text(f"""
from slm_lab.algorithm import ALGORITHMS
class Own(ALGORITHMS["{base}"]):
    def __init__(self, keys, setup):
        super().__init__(keys, setup)
        self.add_info_column("before.obs", (3,))
""")
    session = start(spec_of("own.py:Own", ENV, training_frequency=4, **keys))
    batches = batches_trained_on(session, 64)
    session.close()
    assert batches
    assert all(torch.equal(batch.extras["before.obs"], batch.obs) for batch in batches)


@pytest.mark.parametrize("subprocesses", [0, 2])
def test_a_batch_has_thirteen_fields_and_its_extras_beside_them(subprocesses):
    session = start(spec_of(env=ENV | {"subprocesses": subprocesses, "reward_scale": 0.5}, **PPO))
    _, batch = batches_trained_on(session, 48)
    session.close()
    assert len(tuple(batch)) == len(Batch._fields) == 13
    assert torch.equal(batch.extras["ended"], batch.terminated | batch.truncated)
    rows = torch.arange(12, 24)[:, None].expand(12, 2)
    assert torch.equal(batch.extras["row"], rows)
    assert torch.equal(batch.reward, 0.5 * (rows + 1) + rows)  # scaled, and then transformed


def test_reported_returns_are_counted_before_any_transform():
    plain, changed = (train(spec_of(env=ENV, frames=48, **PPO | more)) for more in ({"algorithm": "PPO"}, {}))
    assert changed.scores.recent == plain.scores.recent


@pytest.mark.parametrize(
    "spec",
    [spec_of(env=ENV, **PPO), spec_of(env=ENV, **DQN), spec_of(env=probe("Dashboard"), **DQN | {"algorithm": "DQN"})],
    ids=["a rollout in progress", "replay", "packed frames"],
)
@pytest.mark.sample(1)
def test_a_resume_is_exact(spec):
    spec["test"]["env"]["max_frame"] = 100
    algorithm = spec["test"]["agent"]["algorithm"]
    algorithm["noise_steps_spec"] = 8
    if "training_iter" in algorithm:
        algorithm["explore_var_spec"] = 0.5
    whole = checked(spec).to_dict()  # written out, since the default schedules follow the budget
    for out, frames in (("whole", 100), ("parts", 58)):
        Session(whole | {"env": whole["env"] | {"max_frame": frames}}, out).run()
    slm_lab.resume("parts", max_frame=100)
    assert digests("parts") == digests("whole")


@pytest.mark.parametrize(
    ("name", "env", "told"),
    [("ExtrasPPO", "Numbered", r"info has no before\.obs; it has nothing"), ("Careless", "Informative", "promised")],
)
def test_a_column_that_never_comes_is_an_error(name, env, told):
    with pytest.raises(RunError, match=told):
        train(spec_of(f"{OWN}:{name}", probe(env), time_horizon=8))


def test_replay_keeps_an_image_beside_a_vector_as_bytes():
    env, memory = probe("Dashboard") | {"frame_stack": 2}, {"max_size": 10_000}
    spec = spec_of(env=env, memory=memory, **DQN | {"algorithm": "DQN"})
    assert 304 < make_plan(checked(spec)).layout.nbytes / 10_000 < 350
    for batch in batches_trained_on(start(spec), 40):
        for frames in (batch.obs.view(-1, 301), batch.next_obs.view(-1, 301)):
            picture, dial = frames.split([300, 1], -1)
            assert torch.equal(picture, 256 * dial.expand_as(picture))


def test_a_callback_hears_every_episode_row_and_evaluation_in_order():
    heard = []

    class Listener(Callback):
        def on_episodes(self, episodes):
            heard.extend(("episode", episode.frame) for episode in episodes)

        def on_log(self, row):
            heard.append(("log", row["frame"]))

        def on_evaluation(self, row):
            heard.append(("evaluation", row["frame"]))

        def on_end(self):
            heard.append(("end", session.frame))

    session = start(spec_of("PPO", probe("Constant"), frames=12, meta={"log_frequency": 8, "eval_frequency": 10}))
    session.callbacks["listener"] = Listener(session)
    session.advance(12)
    session.finish()
    assert heard == [
        *(("episode", 5), ("log", 8), ("episode", 10), ("evaluation", 10)),
        *(("log", 12), ("evaluation", 12), ("end", 12)),
    ]
