"""Saving one environment in the middle of an episode.

Pickling is no use here: it is unsafe to read, and for MuJoCo, Box2D and Atari it succeeds while losing the state.
Wrappers are saved by their attributes, and the environment inside them in the first of these ways that applies:

- through its own `get_state()` and `set_state(state)`, unless those were seen to serve another purpose;
- MuJoCo, Gymnasium-Robotics, MiniGrid, LunarLander, BipedalWalker and their subclasses, by replaying the episode;
- Atari without sticky actions, by the emulator's own state;
- a SyncVectorEnv, by each environment inside it;
- by its attributes, if they are all plain data.
"""

import copy
import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from slm_lab.env.batched.libraries import is_ale_vector
from slm_lab.env.batched.vector import VectorView
from slm_lab.env.contract import layers_of
from slm_lab.env.snapshot.attributes import Opaque, Restorer, Saver

_REPLAYED = (
    "gymnasium.envs.mujoco.",
    "gymnasium.envs.box2d.lunar_lander",
    "gymnasium.envs.box2d.bipedal_walker",
    "gymnasium_robotics.",
    "minigrid.",
)
_VECTOR_STATE = ("_autoreset_envs", "_env_obs", "_terminations", "_truncations")


class EpisodeReplayer(gym.Wrapper[Any, Any, Any, Any]):
    """Records the current episode's seed and actions, and restores the episode by replaying them."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.start: Any = None  # the seed, and the generator's state, at the reset
        self.actions: list[Any] = []
        self.last_obs: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        inner: Any = self.env.unwrapped
        if type(inner).__module__.endswith("box2d.bipedal_walker"):  # its world would remember past episodes
            inner._destroy()
            inner.world = type(inner.world)()
            inner.terrain = None
        self.start = seed, self.np_random.bit_generator.state
        self.actions = []
        self.last_obs, info = self.env.reset(seed=seed, options=options)
        return self.last_obs, info

    def step(self, action: Any) -> Any:
        self.actions.append(action)
        outcome = self.env.step(action)
        self.last_obs = outcome[0]
        return outcome

    def get_state(self) -> Any:
        return self.start, np.array(self.actions), self.last_obs, self._counters()

    def set_state(self, state: Any) -> None:
        # Checkpoints of format 1 have no counters, and a migration could not tell this state from a user's own.
        (seed, generator), actions, last_obs, *counters = state
        self.np_random.bit_generator.state = generator
        self.reset(seed=seed)
        for action in actions:
            self.step(action)
        if not data_equivalence(self.last_obs, last_obs, exact=True) or counters not in ([], [self._counters()]):
            raise Opaque("replaying the episode's actions gave a different state")

    def _counters(self) -> dict[str, Any]:
        """Returns the numbers in which a subclass may remember earlier episodes, which no replay brings back."""
        return {} if type(self.env).__module__.startswith(_REPLAYED) else numbers_of(self.env)


class _SyncVector:
    """Saves a SyncVectorEnv: each environment inside it in its own way, and the flags that it keeps."""

    def __init__(self, vector: Any) -> None:
        self.vector = vector

    def get_state(self) -> Any:
        kept = {name: value for name, value in vars(self.vector).items() if name in _VECTOR_STATE}
        return [save_env(env) for env in self.vector.envs], kept

    def set_state(self, state: Any) -> None:
        for env, saved in zip(self.vector.envs, state[0], strict=True):
            restore_env(env, saved)
        vars(self.vector).update(state[1])


class _ViewedVector:
    """Saves the vector behind a `VectorView`, which is how a rule steps a vector environment."""

    def __init__(self, view: VectorView, hooks: bool) -> None:
        self.vector = view.vector.env
        self.hooks = hooks

    def get_state(self) -> Any:
        return save_env(self.vector, self.hooks)

    def set_state(self, state: Any) -> None:
        restore_env(self.vector, state, self.hooks)


class _Emulator:
    def __init__(self, env: Any) -> None:
        if env.ale.getFloat("repeat_action_probability"):
            raise Opaque("with sticky actions the emulator's saved state is incomplete")
        self.env = env

    def get_state(self) -> Any:
        return self.env.clone_state(include_rng=True).__getstate__()

    def set_state(self, state: Any) -> None:
        kind: Any = type(self.env.clone_state())
        saved = kind.__new__(kind)
        saved.__setstate__(state)
        self.env.restore_state(saved)


def make_restorable(env: gym.Env[Any, Any], hooks: bool = True) -> gym.Env[Any, Any]:
    """Returns the environment, with an `EpisodeReplayer` under its wrappers if it is restored by replay."""
    *wrappers, inner = layers_of(env)
    if isinstance(inner, gym.vector.SyncVectorEnv):
        inner.envs = list(map(make_restorable, inner.envs))
    if isinstance(inner, VectorView):
        inner.vector.env = make_restorable(inner.vector.env, hooks)
    if (hooks and has_hooks(inner)) or not any(cls.__module__.startswith(_REPLAYED) for cls in type(inner).__mro__):
        return env
    if not wrappers:
        return EpisodeReplayer(inner)
    wrappers[-1].env = EpisodeReplayer(inner)
    return env


def save_env(env: gym.Env[Any, Any], hooks: bool = True, obs: Any = None) -> dict[str, Any]:
    """Returns an environment's state, with any observation `obs`, as plain data. Raises `Opaque` if it cannot."""
    layers, keeper = _split(env, hooks)
    saver = Saver(layers_of(env))
    saved = {} if obs is None else {"obs": saver.save(copy.deepcopy(obs))}
    try:
        saved["attributes"] = [saver.save_attributes(layer) for layer in layers]
    except RecursionError:
        raise Opaque("the attributes are nested too deeply") from None
    if isinstance(keeper, _SyncVector | _ViewedVector):
        saved["own"] = keeper.get_state()
    elif keeper is not None:
        saved["own"] = Saver([]).save((keeper.get_state(), getattr(env.unwrapped, "_np_random", None)))
    return saved


def restore_env(env: gym.Env[Any, Any], saved: dict[str, Any], hooks: bool = True) -> Any:
    """Puts a saved state into an environment that has been reset, or raises `Opaque`. Returns its saved `obs`."""
    layers, keeper = _split(env, hooks)
    if len(layers) != len(saved["attributes"]) or (keeper is None) == ("own" in saved):
        raise Opaque("the environment or its wrappers have changed since the state was saved")
    module = inspect.getmodule(type(env.unwrapped))
    if isinstance(keeper, _SyncVector | _ViewedVector):
        keeper.set_state(saved["own"])
    elif keeper is not None:
        state, generator = Restorer(module).restore(saved["own"], None)
        try:
            keeper.set_state(state)
        except (TypeError, ValueError) as error:
            raise Opaque(f"set_state() did not accept the result of get_state(): {error}") from error
        if generator is not None:
            env.unwrapped.np_random.bit_generator.state = generator.bit_generator.state
    restorer = Restorer(module)
    obs = restorer.restore(saved.get("obs"), None)
    for layer, attributes in zip(layers, saved["attributes"], strict=True):
        restorer.restore_attributes(attributes, layer)
    return obs


def numbers_of(env: Any) -> dict[str, Any]:
    """Returns the attributes that are plain numbers, other than NaN and the seed."""
    numbers = {name: value for name, value in vars(env).items() if type(value) in (int, float) and value == value}
    numbers.pop("_np_random_seed", None)
    return numbers


def has_hooks(layer: Any) -> bool:
    """Returns whether a layer has a `get_state()` and a `set_state(state)`, with those arguments."""
    try:
        inspect.signature(type(layer).get_state).bind(layer)
        inspect.signature(type(layer).set_state).bind(layer, None)
    except (AttributeError, TypeError):
        return False
    except ValueError:  # an extension's methods, which have no signatures
        pass
    return True


def _split(env: gym.Env[Any, Any], hooks: bool) -> tuple[list[Any], Any]:
    """Returns the layers that are saved by their attributes, and whatever saves the rest."""
    layers = layers_of(env)
    for i, layer in enumerate(layers):
        if isinstance(layer, EpisodeReplayer) or (hooks and has_hooks(layer)):
            return layers[:i], layer
    if is_ale_vector(layers[-1]):
        raise Opaque("ALE's vector environment cannot be saved")
    if type(layers[-1]).__module__.startswith("ale_py."):
        return layers[:-1], _Emulator(layers[-1])
    if isinstance(layers[-1], gym.vector.AsyncVectorEnv):
        hint = "Use SyncVectorEnv, and set env.subprocesses to step the environments in parallel"
        raise Opaque("an AsyncVectorEnv keeps its environments in other processes", hint)
    if isinstance(layers[-1], gym.vector.SyncVectorEnv):
        return layers[:-1], _SyncVector(layers[-1])
    if isinstance(layers[-1], VectorView):
        keeper = _ViewedVector(layers[-1], hooks)
        if _split(keeper.vector, hooks)[1] is not None:  # otherwise the view's attributes hold all of the state
            return layers[:-1], keeper
    return layers, None
