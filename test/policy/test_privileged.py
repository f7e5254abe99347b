"""Critics see `agent.privileged_obs`, and no form of the policy depends on it."""

import copy
import warnings

import numpy as np
import pytest
import torch
from helpers import HERE, RECURRENT, call, checked, digests, problem, spec_of, train, with_agent
from resuming import assert_resumes_exactly, small
from same_actions import assert_one_policy, exports

import slm_lab
from slm_lab.algorithm import ALGORITHMS, keys_of
from slm_lab.build import make_plan
from slm_lab.build.factories import make_algorithm
from slm_lab.lib.errors import InputError
from slm_lab.net import Net
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.stored import PackedSpec

FILE = HERE / "policy/privileged_envs.py"
WITH_CRITICS = [name for name, cls in ALGORITHMS.items() if cls.has_critic and name != "MAPPO"]
JUNK = (np.nan, np.inf, -1e30)
BRIEF = {"eval_episodes": 1}
pytestmark = pytest.mark.usefixtures("in_process")


def noise(space="flat", discrete=False, **keys):
    return {"name": f"{FILE}:Noise", "kwargs": {"space": space, "discrete": discrete}} | keys


def privileged(entries, algorithm="PPO", env=None, **keys):
    return with_agent(spec_of(algorithm, env or noise(), **keys), privileged_obs=entries)


def run(entries, env=None, out="run", init_from=None, **keys):
    spec = privileged(entries, env=env, frames=32, time_horizon=16, training_epoch=1, meta=BRIEF, **keys)
    return slm_lab.run(with_agent(spec, init_from=init_from), mode="dev", out=out)


def inputs_read(net, size):
    """The places in an observation that a net's features depend on."""
    obs = torch.rand(size + 1, size, generator=torch.Generator().manual_seed(0))
    obs[1:].fill_diagonal_(np.nan)
    features, _ = net.step(obs, torch.zeros(size + 1, net.state_size))
    return [place for place, row in enumerate(features[1:]) if row.isnan().any()]


def episode(policy, observations):
    policy.reset()
    return np.array([policy(obs, None) for obs in observations])


def samples(policy, count=4):
    space = policy.make_env().observation_space
    space.seed(0)
    return [space.sample() for _ in range(count)]


@pytest.mark.parametrize("name", WITH_CRITICS)
def test_actors_and_their_targets_are_blind_and_every_critic_sees(name):
    spec = checked(privileged([3, 1], env=noise(frame_stack=2)))
    body = spec.to_dict() | {"agent": {"algorithm": {"name": name}, "privileged_obs": [3, 1]}}
    algorithm = make_algorithm(PackedSpec.of(spec)._replace(saved=body).unpack())
    nets = [net for net in algorithm.modules() if isinstance(net, Net)]
    actors = [algorithm.actor, *filter(None, [getattr(algorithm, "target_actor", None)])]
    assert len(nets) > len(actors)
    for net in nets:
        assert inputs_read(net, 8) == ([0, 2, 4, 6] if net in actors else list(range(8)))


@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_the_critic_of_a_constraint_sees(name):
    meta = {"metrics": {"cost": "sum"}, "objective": {"subject_to": {"cost": {"at_most": 1}}}}
    algorithm = make_algorithm(checked(privileged([1], name, meta=meta)))
    actor, *_, cost_critic = algorithm.nets
    assert cost_critic not in algorithm.trained.values()
    assert (inputs_read(actor, 4), inputs_read(cost_critic, 4)) == ([0, 2, 3], [0, 1, 2, 3])


@pytest.mark.parametrize(("key", "values"), [("agent.privileged_obs", [-1, 1]), ("env.hide_obs", [0, 0])])
def test_the_critic_learns_what_only_it_sees(key, values):
    spec = spec_of("PPO", f"{FILE}:Coin", frames=1536, time_horizon=256, net={"optim_spec": {"lr": 3e-3}})
    block, name = key.split(".")
    spec["test"][block] |= {name: [1]}
    spec["test"]["env"]["normalize_reward"] = False
    critic = train(spec).algorithm.critic
    features, _ = critic.step(torch.tensor([[1.0, -1], [1, 1]]), torch.zeros(2, 0))
    np.testing.assert_allclose(critic(features).detach(), values, atol=0.2)


@pytest.mark.parametrize("net", [None, RECURRENT], ids=["stacked", "recurrent"])
def test_loaded_and_exported_policies_take_anything_in_privileged_positions(net, capsys):
    run([1, 3], noise(frame_stack=3), net=net)
    loaded = slm_lab.load_policy("run")
    seen = np.array(samples(loaded))
    expected = episode(loaded, seen)
    assert (episode(loaded, seen + np.array([1, 0, 0, 0])) != expected).all()
    for policy in (loaded, *exports(RunFolder.open("run").read_spaces(0), capsys)):
        for junk in JUNK:
            np.testing.assert_allclose(episode(policy, np.where([0, 1, 0, 1], junk, seen)), expected, atol=1e-6)
            assert np.abs(getattr(policy, "state", 0)).max() < 10


def test_a_loaded_policy_takes_a_dict_without_its_privileged_parts(capsys):
    run(["sim", "joints.2"], noise("nested", frame_stack=2))
    policy = slm_lab.load_policy("run")
    seen = samples(policy)
    expected = episode(policy, seen)
    junk = {"mass": np.full(2, np.nan), "gear": 99, "map": np.full((8, 8, 1), 7)}
    for sim in ({}, {"sim": None}, {"sim": {"mass": "unknown"}}, {"sim": junk}):
        lacking = [{"joints": obs["joints"] * [1, 1, np.nan]} | sim for obs in seen]
        np.testing.assert_array_equal(episode(policy, lacking), expected)
    for exported in exports(RunFolder.open("run").read_spaces(0), capsys):
        np.testing.assert_allclose(episode(exported, lacking), expected, atol=1e-6)
    policy.reset()
    np.testing.assert_allclose(policy.batch({"joints": [seen[0]["joints"]] * 2}), expected[[0, 0]], atol=1e-6)
    with pytest.raises(KeyError, match="joints"):
        episode(policy, [{"sim": seen[0]["sim"]}])


def test_a_loaded_policys_value_needs_them_and_its_probabilities_do_not():
    run(["sim"], noise("nested", True, frame_stack=2))
    policy = slm_lab.load_policy("run")
    first, second, *_ = samples(policy)
    lacking = {"joints": first["joints"]}
    np.testing.assert_array_equal(policy.probabilities(lacking), policy.probabilities(first))
    values = []
    for earlier in (first, first | {"sim": second["sim"]}):
        episode(policy, [earlier])
        values.append(policy.value(second))
    assert values[0] != values[1]
    with pytest.raises(ValueError, match="this observation lacks"):
        policy.value(lacking)
    episode(policy, [lacking])
    with pytest.raises(ValueError, match="an earlier observation"):
        policy.value(second)
    episode(policy, [first])
    assert policy.value(second) == values[0]


def test_an_image_is_privileged_beside_another():
    run(["map"], noise("camera"))
    policy = slm_lab.load_policy("run")
    seen = samples(policy)
    with warnings.catch_warnings(action="error"):
        blinded = episode(policy, [obs | {"map": np.full((8, 8, 1), np.nan)} for obs in seen])
    np.testing.assert_array_equal(blinded, episode(policy, seen))


@pytest.mark.parametrize(
    ("name", "space", "entries", "net", "towers"),
    [
        ("PPO", "nested", ["sim.map"], None, [0, 1]),
        ("SAC", "nested", ["sim"], None, [0, 1, 1]),
        ("SimbaV2", "nested", ["sim"], None, [0, 1]),
        ("PPO", "nested", ["sim"], {"hid_layers": [8]}, [0, 1]),
        ("PPO", "nested", ["sim"], {"type": "RecurrentNet"}, [0, 1]),
        ("PPO", "nested", ["sim"], {"type": "MLPNet"}, [0, 0]),
        ("PPO", "nested", ["sim.mass"], None, [1, 1]),
        ("PPO", "camera", ["map"], None, [1, 2]),
    ],
)
def test_each_nets_default_suits_what_it_sees(name, space, entries, net, towers):
    spec = checked(privileged(entries, name, noise(space), net=net))
    stored = PackedSpec.of(spec).unpack()
    assert stored.to_dict() == spec.to_dict()
    counts = [sum(len(getattr(part, "towers", ())) for part in net.modules()) for net in make_algorithm(stored).nets]
    assert counts == towers


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (privileged([4]), "positions from 0 to 3, not 4"),
        (privileged(["speed"]), "the observation is flat"),
        (privileged([-1]), "agent.privileged_obs"),
        (privileged([True]), "not true"),
        (privileged(1), "should be a list"),
        (privileged([0] * 10_001), "the limit is 10,000"),
        (privileged([0, 1, 2, 3]), "hides the whole observation"),
        (privileged([0, 1], env=noise(hide_obs=[2, 3])), "hides the whole observation"),
        (privileged([1], env=noise(hide_obs=[1])), "also hides from the critics"),
        (privileged(["sim.gear"], env=noise("nested", hide_obs=[5])), "also hides from the critics"),
        (privileged([1], env=noise("nested")), 'has parts, so name them \\("joints", "sim"'),
        (privileged([1], env=noise("tuple")), 'name them \\("0", "1"\\)'),
        (privileged(["sim.mas"], env=noise("nested")), "Did you mean 'sim.mass'"),
        (privileged(["joints.3"], env=noise("nested")), "'joints' has no position 3"),
        (privileged(["sim.map.0"], env=noise("nested")), "images and texts have no positions"),
        (privileged([0], env=noise("picture")), "is one image"),
        (privileged(["rules"], env=noise("masked", True)), "includes the action mask"),
        (privileged(["rules.action_mask.1"], env=noise("masked", True)), "includes the action mask"),
        (
            privileged([1], net={"shared": True}),
            "agent.net.shared: a shared network cannot be combined with privileged",
        ),
        (
            privileged([1], env=noise(normalize_obs="pooled")),
            "env.normalize_obs: .* cannot be combined with privileged",
        ),
        (privileged(["desired_goal"], "SAC", problem("GoalLine"), memory={"name": "HindsightReplay"}), "hindsight"),
        (privileged([1], f"{FILE}:ActorSees"), "acts with its first network, actor"),
        (privileged([1], f"{FILE}:OwnAct"), "overrides `act`"),
        (privileged([1], "Scripted", policy="math:sin"), "Scripted has no separate critic"),
        *[
            (privileged([1], name, noise(discrete=True)), f"privileged_obs: {name} has no separate critic")
            for name in ("DQN", "SARSA", "PQN", "Reinforce", "BC", "Random")
        ],
    ],
)
def test_what_cannot_work_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        checked(spec)


@pytest.mark.parametrize(
    ("entries", "env", "name", "memory"),
    [
        ([], "CartPole-v1", "DoubleDQN", "Replay"),
        ([1, 3], "CartPole-v1", "SoftActorCritic", "Replay"),
        (["achieved_goal"], problem("GoalLine"), "SoftActorCritic", "HindsightReplay"),
        (["desired_goal"], problem("GoalLine"), "SoftActorCritic", "Replay"),
        (["rules.flags"], noise("masked", True), "SoftActorCritic", "Replay"),
        (["1"], noise("tuple"), "SimbaV2", "Replay"),
    ],
)
def test_auto_chooses_what_takes_them(entries, env, name, memory):
    spec = checked(privileged(entries, "auto", env))
    assert (spec.algorithm.keys.name, spec.memory.keys.name) == (name, memory)


def test_a_users_other_nets_are_blind_unless_it_names_them():
    for name, places in (("Judged", [0, 2, 3]), ("SeeingJudge", [0, 1, 2, 3])):
        assert inputs_read(make_algorithm(checked(privileged([1], f"{FILE}:{name}"))).judge, 4) == places
    for name, count in (("NoneSees", 1), ("BlindAct", 0)):
        notices = make_plan(checked(privileged([1], f"{FILE}:{name}"))).notices
        assert sum("hidden from every network" in str(notice) for notice in notices) == count


@pytest.mark.parametrize("name", ["MAPPO", "SAC"])
def test_each_agent_is_blind_to_the_entries_that_it_has(name):
    keys = {"time_horizon": 16} if name == "MAPPO" else {"training_start_step": 28, "memory": {"batch_size": 4}}
    slm_lab.run(privileged(["sim", 0], name, f"{FILE}:Pair", frames=32, meta=BRIEF, **keys), mode="dev", out="run")
    policy = slm_lab.load_policy("run")
    obs, _ = policy.make_env().reset(seed=0)
    expected = policy(obs)
    blinded = policy({"a": {"joints": obs["a"]["joints"]}, "b": obs["b"] * [np.nan, 1, 1, 1]})
    moved = policy({"a": {"joints": obs["a"]["joints"] + [1, 0, 0]}, "b": obs["b"] + [0, 1, 0, 0]})
    for agent in "ab":
        np.testing.assert_array_equal(blinded[agent], expected[agent])
        assert (moved[agent] != expected[agent]).all()


def test_fine_tuning_takes_the_sources_and_refuses_others():
    run([1], out="source")
    run([], out="plain")
    for entries in (None, ["1"]):
        assert checked(with_agent(privileged(entries), init_from="source")).privileged.positions == {1}
    for entries, source, before in (([3], "source", r"\[1\]"), ([], "source", r"\[1\]"), ([1], "plain", r"\[\]")):
        with pytest.raises(InputError, match=f"agent.privileged_obs: was {before} .* would act differently"):
            checked(with_agent(privileged(entries), init_from=source))
    with pytest.raises(InputError, match=r"privileged_obs: \[1\] -> \[3\]"):
        slm_lab.evaluate("source", 1, sets=["agent.privileged_obs=[3]"])
    with pytest.raises(InputError, match=r"privileged_obs: \[1\] -> absent"):
        slm_lab.run(privileged([], frames=64, meta=BRIEF), mode="train@source")


def test_every_form_of_the_policy_acts_alike_with_a_privileged_image(capsys):
    assert_one_policy(privileged(["map"], env=noise("camera"), frames=32, time_horizon=16), capsys)


@pytest.mark.parametrize("name", ["PPO", "SoftActorCritic"])
def test_a_run_resumes_exactly(name):
    keys = {"policy_lag": 0} if name == "PPO" else {}
    spec = with_agent(small(name, noise(), net=RECURRENT | {"seq_len": 3}, **keys), privileged_obs=[1, 3])
    assert_resumes_exactly(with_agent(spec, curiosity="RND" if name == "PPO" else None))


@pytest.mark.parametrize("name", ["PPO", "TD3"])
@pytest.mark.sample(1)
def test_compiled_training_on_a_batched_task_agrees_with_eager(name):
    keys = {"time_horizon": 16} if "time_horizon" in keys_of(name).model_fields else {"training_start_step": 56}
    env = {"name": "tensor/Pendulum-v1", "num_envs": 2, "frame_stack": 2}
    eager = privileged([2], name, env, frames=64, net={"hid_layers": [8]}, **keys)
    compiled = copy.deepcopy(eager)
    compiled["test"]["meta"]["compile"] = True
    weights = [train(spec).algorithm.trained.state_dict() for spec in (compiled, eager)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_it_is_searched_set_and_explained(capsys):
    spec = spec_of("PPO", noise(), frames=16, time_horizon=16, meta=BRIEF)
    spec["test"]["search"] = {"agent.privileged_obs__grid_search": [[], [1, 3]]}
    spec["test"]["meta"]["search_confirm"] = {"trials": 0}
    slm_lab.run(spec, mode="search", out="search")
    assert [RunFolder.open("search").read_spec(i)["agent"].get("privileged_obs") for i in (0, 1)] == [None, [1, 3]]
    assert digests("search")[0] != digests("search")[1]
    status, out, _ = call(capsys, "check", "demo.json", "-s", "agent.privileged_obs=[3,1]")
    assert status == 0
    assert "Only the critics see:     position 1, position 3" in out
