import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from slm_lab.lib.errors import SpecError
from slm_lab.lib.keys.schedule import Schedule
from slm_lab.lib.math_util import linear_decay, no_decay, periodic_decay, rate_decay

each_decay = pytest.mark.parametrize("decay", [linear_decay, rate_decay, periodic_decay])


@each_decay
def test_a_schedule_holds_its_ends_outside_its_span(decay):
    assert [decay(1.0, 0.1, 100, 200, step) for step in (0, 100, 200, 10**9)] == approx([1, 1, 0.1, 0.1])


@each_decay
def test_equal_steps_make_a_jump(decay):
    assert [decay(1.0, 0.1, 50, 50, step) for step in (49, 50, 51)] == approx([1, 0.1, 0.1])


@each_decay
@given(st.floats(0, 1), st.integers(0, 300))
def test_a_schedule_stays_within_its_bounds(decay, end, step):
    schedule = Schedule(name=decay.__name__, start_val=1.0, end_val=end, start_step=100, end_step=200)
    assert schedule(step) == decay(1.0, end, 100, 200, step)
    assert schedule.bounds == approx((end, 1))
    assert end - 1e-12 <= schedule(step) <= 1 + 1e-12


def test_a_linear_schedule_may_rise():
    assert [linear_decay(0.4, 1.0, 0, 100, step) for step in (0, 1, 50, 100, 500)] == approx([0.4, 0.406, 0.7, 1, 1])


def test_rate_decay_multiplies_until_it_meets_the_end_value():
    assert [rate_decay(2.0, 1.0, 0, 100, step) for step in (5, 10, 90)] == approx([1.8, 1.62, 1])
    assert rate_decay(1.0, 0.0, 0, 100, 50, decay_rate=0.5, frequency=4) == approx(0.25)


def test_periodic_decay_swings_between_the_end_value_and_a_straight_line():
    assert [periodic_decay(1.0, 0.2, 0, 4, step, frequency=4 * math.pi) for step in range(4)] == approx(
        [1, 0.2, 0.6, 0.2]
    )
    assert periodic_decay(1.0, 0.1, 0, 100, 10) == approx(0.1 + 0.45 * (1 + math.cos(6)) * 0.9)


def test_an_end_value_of_zero_is_reached():
    schedule = Schedule.parse({"name": "linear_decay", "start_val": 1, "end_val": 0, "end_step": 10}, "")
    assert [schedule(frame) for frame in (0, 5, 10)] == [1, 0.5, 0]


def test_constants_stay_constant():
    assert no_decay(0.3, 0.1, 0, 10, 99) == 0.3
    blocks = (0.3, {"start_val": 0.3, "end_val": 0}, {"name": "no_decay", "start_val": 1, "end_val": 0.3})
    assert {Schedule.parse(block, "")(frame) for block in blocks for frame in (0, 99)} == {0.3}


@pytest.mark.parametrize(
    ("block", "key"),
    [
        ({"name": "linear_decay", "end_step": 10}, "end_val"),
        ({"name": "linear_decay", "end_val": 0}, "end_step"),
        ({"name": "linear_decay", "end_val": 0, "start_step": 11, "end_step": 10}, "end_step"),
        ({"name": "rate_decay", "end_val": 2, "end_step": 10}, "end_val"),
        ({"name": "linear"}, "name"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused_by_key(block, key):
    with pytest.raises(SpecError) as refusal:
        Schedule.parse({"start_val": 1} | block, "spec")
    assert refusal.value.path == f"spec.{key}"
