"""Five classic control tasks, with the constants, bounds and state layouts that Gymnasium documents for them."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, Space
from torch import Generator, Tensor

from slm_lab.env.batched.tensor_env import TensorEnv

Step = tuple[Tensor, Tensor, Tensor]


def _within(*bounds: float) -> Box:
    high = np.array(bounds, np.float32)
    return Box(-high, high)


def _noise(count: int, size: int, generator: Generator) -> Tensor:
    """Returns numbers that are uniform from -1 to 1."""
    return 2 * torch.rand(count, size, generator=generator, device=generator.device) - 1


def _wrapped(angle: Tensor) -> Tensor:
    """Returns the same direction, from -pi to pi."""
    return angle - math.tau * (angle / math.tau).round()


class CartPole(TensorEnv):
    """Barto, Sutton and Anderson 1983, without friction. The state is position, velocity, angle and its rate."""

    EDGE = 2.4
    FALLEN = math.radians(12)
    observation_space = _within(2 * EDGE, np.inf, 2 * FALLEN, np.inf)
    action_space = Discrete(2)
    max_t = 500

    def __init__(self, sutton_barto_reward: bool = False) -> None:
        self.sutton_barto_reward = sutton_barto_reward

    def reset(self, count: int, generator: Generator) -> Tensor:
        return 0.05 * _noise(count, 4, generator)

    def step(self, state: Tensor, action: Tensor, generator: Generator) -> Step:
        gravity = 9.8
        pole_mass = 0.1
        mass = 1.1
        half_pole = 0.5
        dt = 0.02
        x, velocity, angle, spin = state.unbind(1)
        sin = angle.sin()
        cos = angle.cos()
        push = (20.0 * action - 10 + pole_mass * half_pole * spin * spin * sin) / mass
        turning = (gravity * sin - cos * push) / (half_pole * (4 / 3 - pole_mass / mass * cos * cos))
        acceleration = push - pole_mass * half_pole / mass * turning * cos
        x = x + dt * velocity
        angle = angle + dt * spin
        failed = (x.abs() > self.EDGE) | (angle.abs() > self.FALLEN)
        reward = 0 - failed.float() if self.sutton_barto_reward else torch.ones_like(x)
        return torch.stack([x, velocity + dt * acceleration, angle, spin + dt * turning], 1), reward, failed


class Acrobot(TensorEnv):
    """Sutton and Barto 1998, section 11.3. The state is the two joints' angles, and then their rates."""

    FASTEST = 4 * math.pi, 9 * math.pi
    observation_space = _within(1, 1, 1, 1, *FASTEST)
    action_space = Discrete(3)
    max_t = 500

    def reset(self, count: int, generator: Generator) -> Tensor:
        return 0.1 * _noise(count, 4, generator)

    def step(self, state: Tensor, action: Tensor, generator: Generator) -> Step:
        dt = 0.2
        torque = action - 1.0
        start = state.unbind(1)
        slopes = [self._rates(torque, *start)]  # the classical Runge-Kutta method
        for ahead in (dt / 2, dt / 2, dt):
            slopes.append(self._rates(torque, *(x + ahead * rate for x, rate in zip(start, slopes[-1], strict=True))))
        end = [x + dt / 6 * (a + 2 * (b + c) + d) for x, a, b, c, d in zip(start, *slopes, strict=True)]
        upper, lower = map(_wrapped, end[:2])
        rates = [rate.clamp(-most, most) for rate, most in zip(end[2:], self.FASTEST, strict=True)]
        high_enough = upper.cos() + (upper + lower).cos() < -1
        return torch.stack([upper, lower, *rates], 1), high_enough.float() - 1, high_enough

    def observe(self, state: Tensor) -> Tensor:
        upper, lower, *rates = state.unbind(1)
        return torch.stack([upper.cos(), upper.sin(), lower.cos(), lower.sin(), *rates], 1)

    @staticmethod
    def _rates(torque: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Returns the state's derivative, for links of length, mass and inertia 1 whose centres of mass are halfway."""
        upper, lower, upper_rate, lower_rate = state
        sin = lower.sin()
        cos = lower.cos()
        whole = 3.5 + cos  # inertias
        coupled = 1.25 + 0.5 * cos
        on_lower = 4.9 * (upper + lower).sin()
        on_upper = on_lower + 14.7 * upper.sin() - sin * lower_rate * (0.5 * lower_rate + upper_rate)
        share = coupled / whole
        lower_gain = (torque + share * on_upper - 0.5 * sin * upper_rate**2 - on_lower) / (1.25 - share * coupled)
        return upper_rate, lower_rate, -(coupled * lower_gain + on_upper) / whole, lower_gain


class Pendulum(TensorEnv):
    """A rod of length and mass 1, to be swung up. The state is its angle from upright, and that angle's rate."""

    observation_space = _within(1, 1, 8)
    action_space = _within(2)
    max_t = 200

    def __init__(self, g: float = 10.0) -> None:
        self.g = g

    def reset(self, count: int, generator: Generator) -> Tensor:
        angle, spin = _noise(count, 2, generator).unbind(1)
        return torch.stack([math.pi * angle, spin], 1)

    def step(self, state: Tensor, action: Tensor, generator: Generator) -> Step:
        dt = 0.05
        torque = action[:, 0].clamp(-2, 2)
        angle, spin = state.unbind(1)
        cost = _wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = (spin + dt * (1.5 * self.g * angle.sin() + 3 * torque)).clamp(-8, 8)
        return torch.stack([_wrapped(angle + dt * spin), spin], 1), -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], 1)


class MountainCar(TensorEnv):
    """The mountain car of Moore 1990. The state is position and velocity."""

    GOAL = 0.5
    observation_space = Box(np.array([-1.2, -0.07], np.float32), np.array([0.6, 0.07], np.float32))
    action_space: Space[Any] = Discrete(3)
    max_t = 200

    def __init__(self, goal_velocity: float = 0.0) -> None:
        self.goal_velocity = goal_velocity

    def reset(self, count: int, generator: Generator) -> Tensor:
        position = 0.1 * _noise(count, 1, generator) - 0.5
        return torch.cat([position, torch.zeros_like(position)], 1)

    def step(self, state: Tensor, action: Tensor, generator: Generator) -> Step:
        state, arrived = self._driven(state, 0.001 * (action - 1))
        return state, torch.full_like(state[:, 0], -1), arrived

    def _driven(self, state: Tensor, push: Tensor) -> tuple[Tensor, Tensor]:
        position, velocity = state.unbind(1)
        velocity = (velocity + push - 0.0025 * (3 * position).cos()).clamp(-0.07, 0.07)
        position = (position + velocity).clamp(-1.2, 0.6)
        velocity = torch.where(position <= -1.2, velocity.clamp_min(0), velocity)
        return torch.stack([position, velocity], 1), (position >= self.GOAL) & (velocity >= self.goal_velocity)


class MountainCarContinuous(MountainCar):
    GOAL = 0.45
    action_space = _within(1)
    max_t = 999

    def step(self, state: Tensor, action: Tensor, generator: Generator) -> Step:
        state, arrived = self._driven(state, 0.0015 * action[:, 0].clamp(-1, 1))
        return state, 100 * arrived - 0.1 * action[:, 0] ** 2, arrived
