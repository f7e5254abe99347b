"""Dict and Tuple actions."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import RECURRENT, call, checked, problem, score, spec_of, train
from resuming import assert_resumes_exactly, small

import slm_lab
from slm_lab.lib.errors import InputError
from slm_lab.net.distributions import Mixed, MultiCategorical, Normal

pytestmark = pytest.mark.integration

FAST = {"optim_spec": {"lr": 0.003}, "hid_layers": [16], "log_std_init": 0, "lr_scheduler_spec": None}


def test_the_distribution_is_the_product_of_its_parts():
    def mixed(logits, mean):
        choices = MultiCategorical(torch.tensor([logits]).log(), torch.tensor([[True, False, True]]), (3,))
        return Mixed(choices, Normal(torch.tensor([[mean]]), torch.zeros(1, 1)))

    one, other = mixed([1.0, 5.0, 3.0], 0.0), mixed([1.0, 9.0, 1.0], 2.0)
    assert one.log_prob(torch.tensor([[2.0, 1.0]])).item() == pytest.approx(math.log(0.75) - 0.5 - 0.918939)
    assert one.entropy().item() == pytest.approx(0.562335 + 1.418939)
    assert one.kl(other).item() == pytest.approx(0.130812 + 2)
    assert one.mode().tolist() == [[2, 0]]


@pytest.mark.parametrize(("does", "mask"), [("dict", "dict"), ("tuple", "tuple"), ("dict", "flat")])
@pytest.mark.sample(1)
def test_ppo_finds_the_tool_and_the_amount_and_never_takes_a_forbidden_one(does, mask):
    env = problem("Workshop", does=does, mask=mask) | {"num_envs": 8}
    assert score(train(spec_of("PPO", env, frames=8000, gamma=0, net=FAST, time_horizon=32, training_epoch=4))) > 3.6


@pytest.mark.parametrize("name", ["Reinforce", "ActorCritic", "A3C", "TRPO", "IMPALA", "PPOSIL", "PPO"])
@pytest.mark.sample(3)
def test_the_whole_family_takes_them_and_resumes(name):
    assert_resumes_exactly(small(name, problem("Workshop", mask="dict"), net=RECURRENT if name == "PPO" else None))


@pytest.mark.parametrize(
    ("name", "does", "kind"),
    [
        ("PPO", "deep", "mixed"),
        ("SAC", "numbers", "continuous"),
        ("PPO", "choices", "multi_discrete"),
        ("DQN", "choice", "discrete"),
    ],
)
def test_any_nesting_reaches_the_environment_in_its_own_space(name, does, kind):
    name = {"SAC": "SoftActorCritic"}.get(name, name)
    session = train(small(name, problem("Workshop", does=does), frames=60, meta={"compile": does == "deep"}))
    space = session.spec.spaces.action
    assert (space.kind, session.algorithm.gradient_steps > 0) == (kind, True)
    given = space.unnest(session.spec.source.make().action_space.sample())[None]
    assert np.allclose(space.unnest(space.nest(space.decode(space.encode(given))[0])), given, atol=1e-6)


def test_the_policy_and_its_export_give_the_same_parts(capsys):
    slm_lab.run(small("PPO", problem("Workshop", mask="dict"), meta={"check_env": True}), out="run")
    action = slm_lab.load_policy("run")(1, {"tool": [0, 0, 1]})
    assert (list(action), action["tool"], action["amount"].dtype) == (["amount", "tool"], 7, np.float32)
    assert "action.amount, action.tool, state = " in call(capsys, "export", "run", "--out", "p.pt2")[2]
    amount, tool, _ = torch.export.load("p.pt2").module()(
        torch.tensor(1), torch.zeros(1), torch.tensor([False, False, True])
    )
    assert (tool.item(), amount.tolist()) == (7, pytest.approx(action["amount"].tolist()))


def test_a_rule_acts_in_the_same_form():
    Path("rule.py").write_text("def act(cue):\n    return {'tool': 5 + 2 * cue, 'amount': [12 + 6 * cue]}")
    assert score(train(spec_of("Scripted", problem("Workshop", mask="dict"), frames=8, policy="rule.py:act"))) == 4


@pytest.mark.parametrize(
    ("name", "env", "told"),
    [
        *(
            (name, problem("Workshop"), "does not support the mixed .* These algorithms do: .*PPO")
            for name in ("DQN", "SAC", "PQN")
        ),
        ("PPO", problem("Workshop", mask="wrong"), "'tol', which is not a key of the action space"),
    ],
)
def test_what_cannot_work_is_refused(name, env, told):
    with pytest.raises(InputError, match=told):
        checked(spec_of(name, env))
