"""Whether an environment of several agents is played as a game, and the defaults that follow from that."""

from dataclasses import replace
from typing import Any

from slm_lab.algorithm.policy_gradient.keys import PolicyKeys
from slm_lab.build.opponents import named_opponents
from slm_lab.env import EnvKeys, EnvSource
from slm_lab.env.games.payoffs import RandomGames
from slm_lab.lib.arithmetic import ceil_div
from slm_lab.lib.errors import SpecError
from slm_lab.lib.games import RANDOM, metrics_against
from slm_lab.lib.objective import AGENT_RETURN
from slm_lab.lib.spaces import GameSpaces, Spaces
from slm_lab.process.user_code import load_object
from slm_lab.spec.agent.games import is_a_rule, is_off, read_opponent
from slm_lab.spec.blocks import spelt
from slm_lab.spec.legacy import Translation
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec

_RANDOM_STEPS = 2000
_GAMES_EACH = 100  # in an evaluation, against each opponent
_NUM_ENVS = 16
_MOST_SQUARES = 16  # of a board that is read as a vector
SHOW_SEAT = "slm_lab.extend:ShowSeat"


def random_games_for(blocks: Translation, env: EnvKeys, meta: MetaKeys) -> RandomGames:
    """Returns how many random steps to take, in a multi-agent environment, to learn whether its players compete."""
    if _asks_for_a_game(blocks, meta):
        return RandomGames(_RANDOM_STEPS)
    may_be_a_game = meta.check_env and not _is_declined(blocks)
    return RandomGames(_RANDOM_STEPS, steps_if_parallel=min(env.max_frame // 50, _RANDOM_STEPS) if may_be_a_game else 0)


def settle_game(
    blocks: Translation, source: EnvSource, spaces: Spaces, meta: MetaKeys
) -> tuple[EnvSource, Spaces, MetaKeys]:
    """Returns the environment, its spaces and `meta` as they are for a game, if it is to be played as one."""
    game = spaces.game
    is_asked = _asks_for_a_game(blocks, meta)
    if is_asked and not game:
        key = "agent.opponent" if _has_opponent(blocks) else "agent.self_play"
        if meta.opponents:
            key = "meta.opponents"
        raise SpecError(key, f"is only for games, but {source.keys.name} has one agent")
    if not (game and (game.takes_turns or is_asked or _is_taken_for_a_game(blocks, source.keys, spaces, meta))):
        return source, spaces.model_copy(update={"game": None}), meta
    _refuse_unlike_players(source.keys, spaces)
    if is_asked and game.is_cooperative and len(game.players) > 1:  # then the others are opponents all the same
        game = game.model_copy(update={"teams": tuple(range(len(game.players)))})
    if is_asked and game.is_cooperative:
        raise SpecError("env.name", f"{source.keys.name} has one player, so there is nobody to play against")
    if not (game.takes_turns or is_asked):
        hint = "To train them as independent agents instead, set agent.self_play to false."
        blocks.notices.append(f"The agents' rewards sum to zero, so they are trained by self-play. {hint}")
    if not is_asked and "opponents" not in blocks.meta and len(game.players) > 1:
        blocks.notices += _what_is_assumed(game)
    source, spaces = _with_env_defaults(blocks, source, spaces.for_one_seat(game))
    return source, spaces, _with_opponents(meta, blocks.meta, game, source)


def with_training_opponent(spec: Spec, blocks: Translation) -> Spec:
    """Returns a game's spec with the defaults that depend on its agent."""
    if not spec.spaces.game:
        return spec
    learns = spec.algorithm.cls.has_nets
    if spec.self_play and spec.opponent:
        raise SpecError("agent.opponent", "cannot be used together with agent.self_play. Remove one of them.")
    if spec.self_play and not learns:
        raise SpecError("agent.self_play", f"{spec.algorithm.keys.name} does not learn, so it cannot use self-play")
    if "eval_sample" not in blocks.meta and spec.self_play:  # epsilon and action noise only explore
        is_stochastic = isinstance(spec.algorithm.keys, PolicyKeys) or hasattr(spec.algorithm.keys, "target_entropy")
        spec = spec.with_meta(eval_sample=is_stochastic)
    for key, opponent in named_opponents(spec).items():
        if is_a_rule(opponent):
            load_object(opponent, spec.folder, key)  # so that its file is among the spec's code
    return spec


def game_agent(agent: dict[str, Any], spaces: Spaces, meta: MetaKeys) -> dict[str, Any]:
    """Returns the `agent` block with its default opponent: itself for a learner, and random play for a baseline."""
    if not (spaces.game and meta.opponents) or agent.get("self_play") is not None or agent.get("opponent") is not None:
        return agent
    is_a_baseline = spelt(agent["algorithm"].get("name")) in ("random", "scripted")
    return agent | ({"opponent": RANDOM} if is_a_baseline else {"self_play": True})


def _what_is_assumed(game: GameSpaces) -> list[str]:
    """Returns a notice if the lab has had to guess whether the players compete."""
    if game.is_cooperative:
        hint = "If they compete, set agent.self_play to true."
        return [
            "The players got the same rewards in games with random moves, so they are trained and scored as one team. "
            f"{hint}"
        ]
    if game.is_undecided:
        hint = "If they are one team, set meta.opponents to {}."
        return [
            "Games with random moves did not show whether the players compete, so they are treated as opponents. "
            f"{hint}"
        ]
    return []


def _has_opponent(blocks: Translation) -> bool:
    return blocks.agent.get("opponent") is not None


def _asks_for_a_game(blocks: Translation, meta: MetaKeys) -> bool:
    self_play = blocks.agent.get("self_play")
    return bool(meta.opponents) or _has_opponent(blocks) or not (self_play is None or is_off(self_play))


def _is_declined(blocks: Translation) -> bool:
    """Returns whether the spec explicitly turns self-play or opponents off, as a saved spec without a game does."""
    return blocks.agent.get("self_play") is not None or "opponents" in blocks.meta


def _is_taken_for_a_game(blocks: Translation, env: EnvKeys, spaces: Spaces, meta: MetaKeys) -> bool:
    """Tells whether a parallel environment is zero-sum, in a spec that sets nothing which is for separate learners."""
    if not (spaces.game and spaces.game.is_zero_sum and len(spaces.groups) == 1):
        return False
    names_an_agent = any(name.startswith(AGENT_RETURN) for name in meta.objective.names)
    return not (names_an_agent or env.subprocesses or spelt(blocks.algorithm.get("name")) == "mappo")


def _refuse_unlike_players(env: EnvKeys, spaces: Spaces) -> None:
    hint = f'One policy plays every seat of a game. With "wrappers": ["{SHOW_SEAT}"] the policy sees which seat it has'
    if env.share_nets != "by_spaces":
        raise SpecError("env.share_nets", f"does not apply to a game. {hint}.")
    if len(spaces.groups) > 1:
        raise SpecError(
            "env.name", f"the players of {env.name} have different spaces. Give all players the same spaces. {hint}."
        )


def _with_env_defaults(blocks: Translation, source: EnvSource, spaces: Spaces) -> tuple[EnvSource, Spaces]:
    """Applies a game's defaults for `env`: several instances, and a flat vector for a board too small to convolve."""
    changes: dict[str, Any] = {}
    if "num_envs" not in blocks.env and spaces.traits.copies == "many":
        changes["num_envs"] = min(_NUM_ENVS, ceil_div(source.keys.max_frame, 2000))
    images = [leaf for leaf in spaces.obs.leaves if leaf.layout]
    are_small_boards = all(not leaf.pixels and leaf.size // leaf.image_shape[0] <= _MOST_SQUARES for leaf in images)
    is_chosen = (
        "image_layout" in blocks.env or "init_from" in blocks.agent or spelt(blocks.net.get("type")) == "convnet"
    )
    if images and are_small_boards and not (is_chosen or blocks.net.get("conv_hid_layers")):
        changes["image_layout"] = "none"
        leaves = tuple(leaf.model_copy(update={"layout": None}) for leaf in spaces.obs.leaves)
        spaces = spaces.model_copy(update={"obs": spaces.obs.model_copy(update={"leaves": leaves})})
    return replace(source, keys=source.keys.model_copy(update=changes)), spaces


def _with_opponents(meta: MetaKeys, block: dict[str, Any], game: GameSpaces, source: EnvSource) -> MetaKeys:
    """Returns `meta` with a game's opponents, and its default number and frequency of evaluation games."""
    written = meta.opponents if "opponents" in block or game.is_cooperative else {RANDOM: RANDOM}
    opponents = {name: read_opponent(value, f"meta.opponents.{name}", source.folder) for name, value in written.items()}
    for name in opponents:
        for metric in meta.metrics.keys() & metrics_against(name):
            raise SpecError(
                f"meta.metrics.{metric}", f"is reserved for a result against the opponent {name}. Choose another name."
            )
    episodes = meta.eval_episodes if "eval_episodes" in block else _GAMES_EACH * max(len(opponents), 1)
    changes = {"opponents": opponents, "eval_episodes": whole_rounds(episodes, game, opponents)}
    if "eval_frequency" not in block:
        changes["eval_frequency"] = max(meta.eval_frequency or 0, ceil_div(source.keys.max_frame, 40))
    return meta.model_copy(update=changes)


def whole_rounds(episodes: int, game: GameSpaces, opponents: dict[str, str]) -> int:
    """Rounds a number of games up, so that each opponent is played equally often in each seat."""
    matchups = len(game.players) * max(len(opponents), 1)
    return ceil_div(episodes, matchups) * matchups
