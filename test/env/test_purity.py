"""A `TensorEnv` gives the same compiled as uncompiled, or is refused."""

import pytest
from helpers import HERE, batches_trained_on, checked, spec_of, start

from slm_lab.env.check import probe as probing
from slm_lab.lib.errors import InputError, RunError

pytestmark = pytest.mark.integration


def env(name, **kwargs):
    return {"name": f"{HERE / 'env/impure_envs.py'}:{name}", "kwargs": kwargs}


@pytest.mark.parametrize(
    ("place", "told"),
    [
        ("module", "changes helpers.steps_taken"),
        ("deque", "changes self.recent"),
        ("count", "changes .*COUNT"),
        ("generator", "changes self.counting"),
        ("iterator", "changes self.prices"),
        ("closure", r"changes count in tick\(\)"),
        ("default", r"changes calls in _by_default\(\)"),
        ("slots", "changes self.slotted"),
        ("replaced", "changes self.wins"),
        ("NumPy", "makes a random generator without a seed"),
        ("Random", "makes a random generator without a seed"),
        ("made", "seeds or creates a torch generator, which"),
        ("reseeded", "seeds or creates a torch generator"),
    ],
)
def test_what_a_trace_would_freeze_is_refused_before_it_shows(place, told, monkeypatch):
    monkeypatch.setattr(probing, "_opened", set())  # or each would be tried again in a process of its own
    with pytest.raises(InputError, match=rf"step\(\) {told}"):
        checked(spec_of("Random", env("Hidden", place=place)))


def test_what_changes_no_result_is_accepted():
    assert checked(spec_of("Random", env("Innocent"))).spaces.traits.batched == "tensor"


def test_code_that_a_hook_switches_on_is_checked_too():
    session = start(spec_of("Random", env("Hidden", place=None), meta={"compile": True}))
    session.advance(10)
    session.driver.envs.call("set_place", ("deque",))
    with pytest.raises(RunError, match=r"Hidden: step\(\) changes self.recent"):
        session.advance(20)


@pytest.mark.parametrize("compiled", [False, True])
def test_what_reset_derives_from_a_level_follows_it(compiled, caplog):
    session = start(spec_of("Random", env("Levels"), meta={"compile": compiled}))
    session.advance(10)
    session.driver.envs.call("set_level", (2,))
    rewards = batches_trained_on(session, 64)[0].reward.ravel().tolist()
    assert rewards == [50] * 10 + [100] * 54
    assert not caplog.text
