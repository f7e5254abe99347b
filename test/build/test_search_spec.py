import numpy as np
import pytest
from helpers import call, spec_of, write_spec

from slm_lab.build.search import read_search
from slm_lab.experiment.search.sampler import Sampler
from slm_lab.lib.errors import InputError
from slm_lab.runs.summary import TrialSummary
from slm_lab.spec.raw import load_raw_spec
from slm_lab.spec.search_space import read_dimensions


def search_of(block, net=None, **meta):
    spec = spec_of("PPO", net=net, meta=meta)
    spec["test"]["search"] = block
    return read_search(load_raw_spec(spec))


def test_nested_dotted_and_version_4_paths_are_one():
    forms = [
        {"agent.net.optim_spec.lr__choice": [1, 2]},
        {"agent": {"net": {"optim_spec.lr__choice": [1, 2]}}},
        {"agent": [{"net": {"optim_spec": {"lr__choice": [1, 2]}}}]},
        {"agent.0.net.optim_spec.lr__CHOICE": [1, 2]},
    ]
    assert {tuple(read_dimensions(form)) for form in forms} == {tuple(read_dimensions(forms[0]))}
    assert read_dimensions(forms[0])[0].path == "agent.net.optim_spec.lr"


def test_each_space_draws_what_it_says():
    block = {
        "agent.algorithm.gamma__uniform": [0.5, 0.9],
        "agent.algorithm.lam__normal": [0.5, 0.05],
        "agent.algorithm.training_epoch__randint": [2, 5],
        "agent.algorithm.time_horizon__qrandint": [32, 96, 32],
        "agent.net.optim_spec.lr__loguniform": ["1e-6", 1e-2],
        "agent.net.hid_layers__choice": [[8], [8, 8]],
    }
    sampler = Sampler(search_of(block, search_sampler="random"))
    drawn = [list(sampler.values(sampler.ask(i)).values()) for i in range(400)]
    gamma, lam, epochs, horizon, lr, layers = zip(*drawn, strict=True)
    assert np.quantile(gamma, [0, 0.5, 1]) == pytest.approx([0.5, 0.7, 0.9], abs=0.03)
    assert (np.mean(lam), np.std(lam)) == pytest.approx((0.5, 0.05), abs=0.007)
    assert np.quantile(np.log10(lr), [0, 0.5, 1]) == pytest.approx([-6, -4, -2], abs=0.3)
    assert (set(epochs), set(horizon), set(map(tuple, layers))) == ({2, 3, 4}, {32, 64, 96}, {(8,), (8, 8)})
    assert abs(np.corrcoef(gamma, lam)[0, 1]) < 0.15


@pytest.mark.parametrize(
    ("space", "meta", "repeats"),
    [
        ("grid_search", {}, 1),
        ("grid_search", {"max_trial": 2}, 2),
        ("choice", {"search_sampler": "grid", "max_trial": 9}, 1),
    ],
)
def test_a_grid_visits_every_point_equally(space, meta, repeats):
    search = search_of(
        {f"agent.algorithm.gamma__{space}": [0.1, 0.2], f"agent.algorithm.lam__{space}": [0, 0.5, 1]}, **meta
    )
    sampler = Sampler(search)
    points = [tuple(sampler.values(sampler.ask(i)).values()) for i in range(search.trials)]
    assert points == [(gamma, lam) for gamma in (0.1, 0.2) for lam in (0, 0.5, 1)] * repeats


@pytest.mark.parametrize(
    ("block", "told"),
    [
        (
            {"agent.algorithm.gama__uniform": [0.9, 0.99]},
            r"search\.agent\.algorithm\.gama__uniform: .*Did you mean 'gamma'",
        ),
        ({"agent.algorithm.gamma__uniform": [0.9, 1.5]}, "with the value 1.5, .*less than or equal to 1"),
        ({"agent.algorithm.gamma__uniform": [0.9, 0.5]}, "must be below the upper bound"),
        ({"agent.algorithm.gamma__unifrom": [0.5, 0.9]}, "Did you mean 'uniform'"),
        ({"agent.algorithm.gamma_choice": [0.5, 0.9]}, "as in 'gamma__choice'"),
        ({"agent.algorithm.time_horizon__uniform": [10, 100]}, "should be a valid integer"),
        ({"agent.net.optim_spec.lr__loguniform": [0, 1]}, "must lie above 0"),
        ({"env.name__choice": ["CartPole-v1", "CartPol-v1"]}, "Did you mean 'CartPole-v1'"),
        ({"agent.net.lr__choice": [0.1, 0.2]}, "this key has no effect"),
        ({"agent.algorithm.training_frequency__choice": [1, 2]}, "this key has no effect"),
        (
            {f"agent.algorithm.key{i}__grid_search": list(range(10)) for i in range(9)},
            "1,000,000,000 trials.*limit is 10,000",
        ),
        (["agent.algorithm.gamma"], "should give paths"),
        ({"agent": {}}, "should give paths"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(block, told):
    with pytest.raises(InputError, match=told):
        search_of(block)


def test_tpe_draws_nearer_a_peak_than_chance_does():
    def late_miss(method, seed):
        sampler = Sampler(
            search_of({"agent.algorithm.gamma__uniform": [0, 1]}, search_sampler=method, random_seed=seed)
        )
        misses = []
        for start in range(0, 32, 4):
            misses += [abs(sampler.ask(i)["agent.algorithm.gamma"] - 0.7) for i in range(start, start + 4)]
            for i in range(start, start + 4):
                sampler.tell(TrialSummary(index=i, status="finished", score=-misses[i]))
        return np.mean(misses[16:])

    tpe, chance = (np.mean([late_miss(method, seed) for seed in range(5)]) for method in ("tpe", "random"))
    assert tpe < 0.7 * chance


def test_a_path_that_another_key_overrides_is_refused():
    with pytest.raises(InputError, match="changes nothing"):
        search_of(
            {"agent.net.optim_spec.lr__choice": [0.1, 0.2]}, net={"actor_optim_spec": {}, "critic_optim_spec": {}}
        )


def test_check_prints_the_budget(capsys):
    out = call(capsys, "check", "search.json", "ppo_search")[1]
    assert "at frames 10,000, 30,000\n" in out
    assert f"at most {24 * 2 * 90000:,} frames" in out
    assert f"the best 3 trials and the unsearched spec, retrained on 5 seeds each: {4 * 5 * 90000:,} frames" in out


@pytest.mark.parametrize("resource", ["cpu", "gpu"])
def test_asking_for_more_than_the_machine_has_is_refused(resource, capsys):
    spec = spec_of("PPO", meta={"search_resources": {resource: 4096}})
    spec["test"]["search"] = {"agent.algorithm.gamma__uniform": [0.5, 0.9]}
    status, _, err = call(capsys, "run", write_spec(spec), "search")
    assert (status, f"meta.search_resources.{resource}: asks for 4096" in err) == (2, True)


@pytest.mark.parametrize("order", [1, -1])
def test_a_key_inside_a_searched_block_takes_effect_and_leaves_the_block_alone(order):
    block = {"name": "SGD"}
    search = search_of({"agent.net.optim_spec.lr__uniform": [0.1, 0.2], "agent.net.optim_spec__choice": [block]})
    params = dict([("agent.net.optim_spec.lr", 0.15), ("agent.net.optim_spec", block)][::order])
    optimizer = search.spec_for(params).to_dict()["agent"]["net"]["optim_spec"]
    assert (optimizer["name"], optimizer["lr"], block) == ("SGD", 0.15, {"name": "SGD"})
