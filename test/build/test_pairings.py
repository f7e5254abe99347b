"""Every pair of features meets: in a run that works throughout, or in a refusal that the manual's table foretells."""

import random
from pathlib import Path

import pytest
from combinations import FACTORS, draw, faults, name_of, record_logs, spec_from
from helpers import checked
from resuming import assert_resumes_exactly
from same_actions import assert_one_policy

import slm_lab
from slm_lab.lib.errors import InputError

pytestmark = pytest.mark.integration

RUNS, REFUSALS = draw(FACTORS)
QUICK = random.Random(0).sample(RUNS, 5)


@pytest.mark.parametrize(
    "one", [pytest.param(one, marks=() if one in QUICK else pytest.mark.slow) for one in RUNS], ids=name_of
)
@pytest.mark.sample(3)
def test_it_trains_resumes_exactly_reports_and_loads(one, capsys):
    if one["dataset"]:
        record_logs(one, capsys)
    assert_resumes_exactly(spec := spec_from(one))
    result = slm_lab.run(spec, out="run")
    assert result.train_df.opt_step.iloc[-1] > 0 and "reached a return" in Path("run/report.html").read_text()
    assert not one["metrics"] or set(result.eval_df["info.cost"]) == {0.5}
    policy = slm_lab.load_policy("run")
    obs, info = (env := policy.make_env()).reset(seed=0)
    if "agents" in one["env"]:
        assert env.step(policy(obs, {agent: own.get("action_mask") for agent, own in info.items()}))[1].keys() == {
            "a",
            "b",
        }
    else:
        assert env.action_space.contains(policy(obs, info.get("action_mask")))


def covering():
    """Runs that between them have each value of each factor, and each kind of action in each form of environment."""
    seen = set()
    for one in RUNS:
        new = {*one.items(), (one["env"], one["action"]), (one["core"], one["stacked"])} - seen
        if new:
            seen |= new
            yield one


@pytest.mark.parametrize("one", list(covering()), ids=name_of)
@pytest.mark.sample(2)
def test_what_was_scored_is_what_every_form_of_the_policy_does(one, capsys):
    if one["dataset"]:
        record_logs(one, capsys)
    assert_one_policy(spec_from(one), capsys)


def test_the_rest_are_refused_at_the_key_that_is_at_fault(capsys):
    record_logs({"env": "ordinary", "action": "discrete", "masks": False}, capsys)
    for one in REFUSALS:
        with pytest.raises(InputError, match=f"({'|'.join(faults(one))}): .{{20}}"):
            checked(spec_from(one))
