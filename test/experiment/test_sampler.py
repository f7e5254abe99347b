"""A seeded search draws the same values whichever Optuna is installed."""

from dataclasses import replace
from functools import partial

import optuna
import pytest
from helpers import spec_of

from slm_lab.build.search import read_search
from slm_lab.experiment.search.sampler import Sampler
from slm_lab.runs.summary import TrialSummary
from slm_lab.spec.raw import load_raw_spec

OPTUNA_4 = {"multivariate": False, "constant_liar": False}


@pytest.mark.parametrize("defaults", [{}, OPTUNA_4], ids=["installed", "those of Optuna 4"])
def test_the_draws_do_not_depend_on_optunas_defaults(defaults, monkeypatch):
    monkeypatch.setattr(optuna.samplers, "TPESampler", partial(optuna.samplers.TPESampler, **defaults))
    spec = spec_of("PPO", meta={"max_trial": 12})
    spec["test"]["search"] = {"agent.algorithm.gamma__uniform": [0, 1], "agent.algorithm.lam__choice": [0, 0.5, 1]}
    sampler = Sampler(read_search(load_raw_spec(spec)))
    for first in (0, 4, 8):
        generation = [list(sampler.ask(index).values()) for index in range(first, first + 4)]
        for index, (gamma, lam) in enumerate(generation, first):
            sampler.tell(TrialSummary(index=index, status="finished", score=lam - abs(gamma - 0.7)))
    last = [draw for draws in generation for draw in draws]
    assert last == pytest.approx([0.6268273, 2, 0.2737301, 1, 0.6860434, 2, 0.5336503, 0], abs=1e-6)


@pytest.mark.parametrize(("version", "drawn_to"), [(2, "kept"), (1, "broken")])
def test_tpe_prefers_stopped_trials_that_keep_a_constraint_to_finished_ones_that_break_it(version, drawn_to):
    objective = {"subject_to": {"return": {"at_most": 1}}}
    spec = spec_of("PPO", meta={"max_trial": 60, "objective": objective})
    spec["test"]["search"] = {"agent.algorithm.gamma__uniform": [0, 1]}
    sampler = Sampler(replace(read_search(load_raw_spec(spec)), version=version))
    results = {
        "failed": (0.5, {"status": "failed"}),
        "kept": (0.1, {"status": "pruned", "score": 1, "rungs": [1]}),
        "broken": (0.9, {"status": "finished", "score": 5, "shortfall": 4}),
    }
    for index, (gamma, result) in enumerate(10 * list(results.values())):
        sampler.ask(index, {"agent.algorithm.gamma": gamma + index / 1000})
        sampler.tell(TrialSummary(index=index, **result))
    (draw,) = sampler.ask(30).values()
    assert draw == pytest.approx(results[drawn_to][0], abs=0.2)
