"""Running sums of rewards."""

import numpy as np

from slm_lab.lib.moments import running_sums


def test_a_discount_of_zero_starts_a_new_sum():
    sums = running_sums(np.array([8.0]), np.array([[1.0], [2.0], [3.0]]), np.array([[0.5], [0.0], [0.5]]))
    assert sums.tolist() == [[5.0], [2.0], [4.0]]


def test_one_environment_gets_the_same_bits_as_it_does_among_several():
    rng = np.random.default_rng(0)
    start = rng.normal(size=3)
    rewards = rng.normal(size=(200, 3)).astype(np.float32)
    discounts = (0.99 * (rng.random((200, 3)) > 0.05)).astype(np.float32)
    alone = running_sums(start[:1], rewards[:, :1], discounts[:, :1])
    assert np.array_equal(alone, running_sums(start, rewards, discounts)[:, :1])
