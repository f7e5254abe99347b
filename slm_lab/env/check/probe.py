"""Opening one instance of an environment, to learn its spaces and to meet its faults before a run starts."""

from pathlib import Path
from typing import Any

from slm_lab.env.adapters.local import batched_adapter
from slm_lab.env.batched.vector import Vector
from slm_lab.env.check.budget import count_steps
from slm_lab.env.check.normalizers import refuse_normalizers
from slm_lab.env.contract import BrokenContract, close_env, naming, read_part, unpack_reset
from slm_lab.env.games.payoffs import RandomGames, describe_game, refuse_moves_that_show_early
from slm_lab.env.info import NO_INFO
from slm_lab.env.keys import array_hint
from slm_lab.env.make import Batched, EnvSource
from slm_lab.env.masks import first_allowed, mask_name, raw_mask, with_mask
from slm_lab.env.multi_agent import describe_agents, is_multi_agent
from slm_lab.env.precision import floats_for
from slm_lab.env.recorder import StepBuffers, StepOptions, StepRecorder
from slm_lab.env.spaces import describe_actions, describe_observations
from slm_lab.lib.errors import RunError, SpecError
from slm_lab.lib.notices import collect_warnings
from slm_lab.lib.spaces import Spaces
from slm_lab.process.child import Child, receive_any
from slm_lab.process.failures import describe

_BATCH = 3  # environments; with one, a missing or extra axis would not show
_opened: set[str] = set()  # in this process


def probe(source: EnvSource, copies: str, games: RandomGames | None = None) -> Spaces:
    """Returns the environment's spaces. It is opened in a child if it cannot be opened here, or not a second time.

    With `games`, an environment of several agents is also played at random, to describe it as a game.
    """
    if copies in ("auto", "many"):
        try:
            spaces = _probe_here(source, games)
            _opened.add(source.keys.name)
            return spaces
        except SpecError:
            if source.keys.name not in _opened:
                raise
    child = Child(f"the first instance of {source.keys.name}", lambda parent: parent.send(_probe_here(source, games)))
    try:
        _, spaces = receive_any([child])  # type: ignore[misc]
    except RunError as error:  # it died or exited
        raise SpecError("env", str(error)) from None
    finally:
        child.close(patience=2)
    return spaces if copies == "auto" else spaces.with_traits(copies=copies)


def _probe_here(source: EnvSource, games: RandomGames | None) -> Spaces:
    try:
        with source.load(), collect_warnings() as warnings, naming(source.keys.name):
            batched = source.make_batched(_BATCH)
            env = source.make_single(batched)
            try:
                refuse_normalizers(batched.env if isinstance(batched, Vector) else env)
                spaces = _describe(source, env)
                if games and spaces.multi_agent:
                    if games.steps_if_parallel != 0 and vars(env).get("is_on_trust"):
                        refuse_moves_that_show_early(vars(env)["aec_env"], spaces)
                    spaces = _with_game(spaces, env, games, source.keys.max_t)
                if source.stock:  # the libraries' observations are known to fit
                    spaces = spaces.with_floats("float32")
                spaces = _try_batch(source, batched, spaces)
            finally:
                close_env(env)
    except SpecError:
        raise
    except BrokenContract as error:
        raise SpecError("env.name", str(error)) from error
    except Exception as error:
        cause = describe(error)
        if isinstance(error, FileNotFoundError):
            cause += f" Paths are relative to {Path.cwd()}, and paths in env.kwargs are relative to {source.folder}."
        else:
            cause += array_hint(source.keys.kwargs, *(wrapper.kwargs for wrapper in source.keys.wrappers))
        raise SpecError("env", f"{source.keys.name} could not be made: {cause}") from error
    return spaces.with_traits(warnings={warning.key: warning.text for warning in warnings})


def _describe(source: EnvSource, env: Any) -> Spaces:
    keys = source.keys
    if is_multi_agent(env):
        return describe_agents(env, keys)
    if keys.share_nets != "by_spaces":
        raise SpecError("env.share_nets", f"applies only to several agents, but {keys.name} has one agent")
    try:
        obs, info = unpack_reset(env.reset(seed=0))
    except TypeError as error:
        if "unexpected keyword argument" not in str(error) or "reset()" not in str(error):
            raise
        raise BrokenContract(f"{error}. Define it as reset(self, *, seed=None, options=None).") from None
    obs_space = describe_observations(env.observation_space, keys, obs)
    action = with_mask(describe_actions(env.action_space), env, obs, info)
    if action.masked and not action.allows_an_action(action.encode_mask(raw_mask(action, env, obs, info))):
        raise SpecError("env.name", f"{mask_name(action)} allows no action at the start of an episode")
    if keys.life_loss_info and "lives" not in info:
        raise SpecError("env.life_loss_info", f'{keys.name} does not report info["lives"]')
    floats = floats_for(read_part(leaf, obs, "reset") for leaf in obs_space.leaves)
    return Spaces(obs=obs_space, action=action).with_floats(floats)


def _with_game(spaces: Spaces, env: Any, games: RandomGames, max_t: int | None) -> Spaces:
    try:
        game = describe_game(env, spaces, games, max_t)
    except Exception:
        if not games.is_tentative(env):
            raise
        return spaces  # the check or the run meets the fault again, and explains it
    return spaces.model_copy(update={"game": game})


def _try_batch(source: EnvSource, batched: Batched | None, spaces: Spaces) -> Spaces:
    """Steps a batched environment as a run will, so that wrong shapes show. Returns the spaces, with its kind."""
    if batched is None:
        return spaces
    recorder = StepRecorder(source, spaces, StepBuffers.blank(spaces, _BATCH), StepOptions(False, NO_INFO))
    adapter = batched_adapter(batched, recorder)
    if adapter is None:
        return spaces
    adapter.reset([0] * _BATCH)
    adapter.step(first_allowed(spaces.action, recorder.buffers.mask), None)
    count_steps(_BATCH)
    if isinstance(batched, Vector):
        return spaces.with_traits(batched="vector", seeding=batched.seeding, idles=batched.mode == "next_step")
    adapter.tensor.check_purity()
    return spaces.with_traits(batched="tensor", seeding="joint")
