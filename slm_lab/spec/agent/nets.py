"""The `net` and `critic_net` blocks."""

from typing import Any

from slm_lab.algorithm import ALGORITHMS, Algorithm
from slm_lab.algorithm.base import NetChoice
from slm_lab.lib.errors import SpecError, match_name
from slm_lab.net import NETS, Body
from slm_lab.net.keys import OPTIONAL_KEYS, NetKeys
from slm_lab.net.preprocess import Preprocess
from slm_lab.spec.agent.parts import PartReader
from slm_lab.spec.blocks import block_at
from slm_lab.spec.raw import error_context, find_file
from slm_lab.spec.saveable import saveable
from slm_lab.spec.text.reader import read_file
from slm_lab.spec.text.syntax import refuse_repeats


class NetReader(PartReader):
    def nets(
        self, name: str, cls: type[Algorithm], block: dict[str, Any], critic_block: Any, defaults: Any
    ) -> tuple[NetChoice, NetChoice]:
        """The actor's net and the critic's. A key with either's prefix overrides the plain one."""
        roles = {role: {} for role in ("actor_", "critic_")} if cls.has_critic else {}  # type: ignore[var-annotated]
        for key in list(block):
            for prefix in (prefix for prefix in roles if key.lower().startswith(prefix)):
                roles[prefix][key[len(prefix) :]] = block.pop(key)
        if critic_block is not None and not cls.has_critic:
            raise SpecError("agent.critic_net", f"{name} has no critic. Remove this block.")
        actor = self._net(name, cls, block, roles.get("actor_", {}), "actor_", defaults.get("net", {}), "agent.net")
        own = block_at(critic_block, "agent.critic_net", ["type"])
        if getattr(actor.keys, "shared", False) and (own or roles["critic_"]):
            key = "agent.critic_net" if own else f"agent.net.critic_{next(iter(roles['critic_']))}"
            raise SpecError(key, 'a shared net has no separate critic. Set "shared": false, or remove this.')
        if not cls.has_critic or actor.keys.shared:
            return actor, actor
        # A critic_net block that names its type stands alone; any other is a list of differences.
        if (usual := defaults.get("critic_net", {}).get("type")) and "type" not in own:
            block = {key: value for key, value in block.items() if match_name(key, NetKeys.model_fields)} | {
                "type": usual
            }
        critic = own if "type" in own else block | own
        critic_defaults = defaults.get("net", {}) | defaults.get("critic_net", {})
        path = "agent.critic_net" if own else "agent.net"
        return actor, self._net(name, cls, critic, roles["critic_"], "critic_", critic_defaults, path)

    def _net(
        self, name: str, algorithm: type[Algorithm], block: Any, overrides: Any, prefix: str, defaults: Any, path: str
    ) -> NetChoice:
        chosen, cls = self.choose(block | overrides, path, "type", NETS, Body)
        fields = cls.Keys.model_fields
        block, overrides = block_at(block, path, fields), block_at(overrides, path, fields)
        if "arc" in fields:
            block, overrides = self._with_arc(block, f"{path}."), self._with_arc(overrides, f"{path}.{prefix}")
        block = block | overrides | {"type": chosen}
        for key in block.keys() & OPTIONAL_KEYS - algorithm.net_keys:
            readers = ", ".join(other for other, it in ALGORITHMS.items() if key in it.net_keys)
            raise SpecError(f"{path}.{key}", f"{name} does not use this. These do: {readers}.")
        for key in block.keys() - fields.keys():
            if owners := [other for other, it in NETS.items() if key in it.Keys.model_fields]:
                raise SpecError(f"{path}.{key}", f"{chosen} has no such key. It belongs to {' and '.join(owners)}.")
        shape = Preprocess(self.largest.obs, False, None, True).shape
        if cls.defaults(shape).get("dueling") and "dueling" not in algorithm.net_keys:
            raise SpecError(f"{path}.type", f"{chosen} is for action values. Use {chosen.removeprefix('Dueling')}.")
        try:
            return NetChoice(cls, self.parse(cls.Keys, block, cls.defaults(shape) | defaults, path), path)
        except SpecError as error:
            key = error.path.removeprefix(f"{path}.")
            raise SpecError(f"{path}.{prefix}{key}", error.cause) if key.split(".")[0] in overrides else error from None

    def _with_arc(self, block: dict[str, Any], prefix: str) -> dict[str, Any]:
        """The block with the contents of its `arc_file` as `arc`."""
        file = block.pop(match_name("arc_file", block) or "arc_file", None)
        if file is None:
            return block
        if block.get("arc") is not None:
            raise SpecError(f"{prefix}arc_file", "takes the place of arc. Give only one of them.")
        beside = self.folder / str(file)
        with error_context(f"{prefix}arc_file"):
            found = beside if beside.is_file() else find_file(str(file))
            with error_context(str(file)):
                refuse_repeats(arc := saveable(read_file(found)))
        return block | {"arc": arc}
