"""The names of the numbers in observations and actions."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from helpers import checked, spec_of

from slm_lab.env.keys import EnvKeys
from slm_lab.env.spaces import describe_actions, describe_observations
from slm_lab.lib.errors import SpecError
from slm_lab.lib.names import action_columns, check_names, obs_columns
from slm_lab.lib.spaces import Spaces

PARTS = Dict(camera=Box(0, 255, (8, 8), np.uint8), goal=Box(0, 1, (2,)), soc=Box(0, 1, (1,)))


def observations(space):
    return describe_observations(space, EnvKeys(name="any", max_frame=1))


def test_parts_name_themselves_and_images_have_no_names():
    assert obs_columns(observations(PARTS)) == {64: "obs.goal.0", 65: "obs.goal.1", 66: "obs.soc"}
    assert obs_columns(observations(Box(0, 1, (1, 2)))) == {0: "obs.0.0", 1: "obs.0.1"}
    assert action_columns(describe_actions(Discrete(3))) == {0: "action.0"}
    with pytest.raises(SpecError, match="keys are used as the names"):
        check_names(Spaces(obs=observations(PARTS), action=describe_actions(Discrete(3))), ["a", "b", "c"], [])


def test_names_follow_the_order_of_a_tuple_and_not_of_its_row():
    space = describe_actions(Tuple([Box(0, 1, (1,)), Discrete(2)]))
    assert action_columns(space, ["power", "mode"]) == {1: "action.power", 0: "action.mode"}


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        ({"obs_names": ["x", "v"]}, r"meta.obs_names: has 2 name\(s\), but an observation has 4"),
        ({"action_names": ["left", "right"]}, r"meta.action_names: has 2 name\(s\), but an action has 1"),
        ({"obs_names": ["x", "v", "x", "w"]}, "'x' is listed 2 times"),
        ({"action_names": ["a\nb"]}, "cannot be used as a column name"),
    ],
)
def test_names_that_do_not_fit_are_refused(meta, message):
    with pytest.raises(SpecError, match=message):
        checked(spec_of("Random", meta=meta))
