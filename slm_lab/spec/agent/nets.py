"""The `net` and `critic_net` blocks."""

from dataclasses import dataclass
from typing import Any

from slm_lab.algorithm import ALGORITHMS, Algorithm
from slm_lab.algorithm.keys import Defaults
from slm_lab.algorithm.setup import NetChoice
from slm_lab.lib.errors import SpecError, match_name
from slm_lab.lib.privileged import NOTHING, Privileged
from slm_lab.net import NETS, Body
from slm_lab.net.keys import OPTIONAL_KEYS, TARGET_KEYS, NetKeys
from slm_lab.net.preprocess import Preprocess
from slm_lab.spec.agent.blocks import BlockReader
from slm_lab.spec.blocks import block_at
from slm_lab.spec.objects import saveable
from slm_lab.spec.raw import error_context, find_file
from slm_lab.spec.text.reader import read_file
from slm_lab.spec.text.syntax import refuse_repeats

Block = dict[str, Any]


@dataclass
class NetReader:
    """Reads the actor's and the critic's network blocks for one algorithm."""

    blocks: BlockReader
    algorithm_name: str
    algorithm: type[Algorithm]
    privileged: Privileged

    def read(self, block: Block, critic_value: Any, defaults: Defaults) -> tuple[NetChoice, NetChoice]:
        """Returns the actor's net and the critic's. A key with the prefix of either overrides the plain key."""
        net_defaults = defaults.get("net", {})
        if not self.algorithm.has_critic:
            if critic_value is not None:
                raise SpecError("agent.critic_net", f"{self.algorithm_name} has no critic. Remove this block.")
            net = self._net(block, {}, "", net_defaults, "agent.net")
            return net, net

        actor_overrides = _take_prefixed(block, "actor_")
        critic_overrides = _take_prefixed(block, "critic_")
        actor = self._net(block, actor_overrides, "actor_", net_defaults, "agent.net")
        critic_block = block_at(critic_value, "agent.critic_net", ["type"])
        if actor.keys.shared:
            if critic_block or critic_overrides:
                key = "agent.critic_net" if critic_block else f"agent.net.critic_{next(iter(critic_overrides))}"
                raise SpecError(
                    key, 'a shared network has no separate critic. Set "shared": false, or remove this key.'
                )
            return actor, actor

        path = "agent.critic_net" if critic_block else "agent.net"
        critic_defaults = defaults.get("critic_net", {})
        if "type" not in critic_block:  # then it is a list of differences from the actor's net
            if "type" in critic_defaults:
                block = {key: value for key, value in block.items() if match_name(key, NetKeys.model_fields)}
                block["type"] = critic_defaults["type"]
            critic_block = block | critic_block
        critic = self._net(critic_block, critic_overrides, "critic_", net_defaults | critic_defaults, path)
        _refuse_lost_target_keys(actor, block | actor_overrides, critic, critic_block | critic_overrides)
        return actor, critic

    def _net(self, block: Block, overrides: Block, prefix: str, defaults: Block, path: str) -> NetChoice:
        name, body = self.blocks.choose(block | overrides, path, "type", NETS, Body)
        fields = body.Keys.model_fields
        block = block_at(block, path, fields)
        overrides = block_at(overrides, path, fields)
        if "arc" in fields:
            block = self._with_arc(block, f"{path}.")
            overrides = self._with_arc(overrides, f"{path}.{prefix}")
        block = block | overrides | {"type": name}
        self._refuse_unread_keys(block, body, path)
        unseen = NOTHING if prefix == "critic_" else self.privileged
        body_defaults = body.Keys.defaults(Preprocess(self.blocks.largest.obs, False, None, True, unseen).shape)
        if body_defaults.get("dueling") and "dueling" not in self.algorithm.net_keys:
            raise SpecError(
                f"{path}.type",
                f"{name} is only for value-based algorithms such as DQN. Use {name.removeprefix('Dueling')}.",
            )
        unread = OPTIONAL_KEYS - self.algorithm.net_keys
        defaults = {key: value for key, value in defaults.items() if key not in unread}
        try:
            return NetChoice(body, self.blocks.parse(body.Keys, block, body_defaults | defaults, path), path)
        except SpecError as error:
            key = error.path.removeprefix(f"{path}.")
            if key.split(".")[0] in overrides:
                raise SpecError(f"{path}.{prefix}{key}", error.cause) from None
            raise

    def _refuse_unread_keys(self, block: Block, body: type[Body], path: str) -> None:
        for key in block.keys() & OPTIONAL_KEYS - self.algorithm.net_keys:
            readers = ", ".join(name for name, algorithm in ALGORITHMS.items() if key in algorithm.net_keys)
            raise SpecError(
                f"{path}.{key}", f"{self.algorithm_name} does not use this key. These algorithms do: {readers}."
            )
        for key in block.keys() - body.Keys.model_fields.keys():
            owners = " and ".join(name for name, other in NETS.items() if key in other.Keys.model_fields)
            if owners:
                raise SpecError(f"{path}.{key}", f"{block['type']} has no such key. It belongs to {owners}.")

    def _with_arc(self, block: Block, prefix: str) -> Block:
        """Returns the block with the contents of its `arc_file` as `arc`."""
        file = block.pop(match_name("arc_file", block) or "arc_file", None)
        if file is None:
            return block
        if block.get("arc") is not None:
            raise SpecError(f"{prefix}arc_file", "cannot be used together with arc. Give only one of them.")
        beside = self.blocks.folder / str(file)
        with error_context(f"{prefix}arc_file"):
            path = beside if beside.is_file() else find_file(str(file))
            with error_context(str(file)):
                arc = saveable(read_file(path))
                refuse_repeats(arc)
        return block | {"arc": arc}


def _refuse_lost_target_keys(actor: NetChoice, actor_block: Block, critic: NetChoice, critic_block: Block) -> None:
    """Refuses a key of target nets that is set for the actor alone, unless the critic's default is the same."""
    for name in sorted(TARGET_KEYS):
        is_actors_alone = match_name(name, actor_block) and not match_name(name, critic_block)
        if is_actors_alone and getattr(actor.keys, name) != getattr(critic.keys, name):
            cause = (
                f"is set only for the actor, but target networks use the critic's settings. Set it in {critic.path}, "
                "with no prefix."
            )
            raise SpecError(f"agent.net.{name}", cause)


def _take_prefixed(block: Block, prefix: str) -> Block:
    """Removes the keys that have a prefix from a block, and returns them without it."""
    return {key[len(prefix) :]: block.pop(key) for key in list(block) if key.lower().startswith(prefix)}
