"""Turn a draft into a spec: every key typed and present, or an error that names one."""

import secrets
from pathlib import Path
from typing import Any, NamedTuple, Self

from gymnasium.envs.registration import EnvSpec

from slm_lab.env import EnvKeys, EnvSource
from slm_lab.lib.errors import SpecError
from slm_lab.lib.spaces import Spaces
from slm_lab.spec.agent import AgentReader, block_at, only
from slm_lab.spec.draft import BLOCKS, Draft, blame, variables_in
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec

MOST_EVALUATIONS = 100


def resolve(draft: Draft) -> Spec:
    """Makes one environment, to learn its spaces."""
    with blame(draft.origin):
        body = block_at(draft.body, "", BLOCKS)
        only(body, "", BLOCKS)
        for variable in variables_in({key: value for key, value in body.items() if key != "search"}):
            raise SpecError("", f"${{{variable}}} has no value. Give it one with --set {variable}=VALUE.")
        notices = list(draft.notices)
        source = EnvSource.find(_env_keys(body.get("env")), draft.folder)
        meta = _meta_keys(body.get("meta"), source, notices)
        spaces = source.probe()
        agent = AgentReader(source.keys, meta, spaces, draft.folder, notices).read(body.get("agent"))
        return Spec(
            name=draft.name,
            env=source.keys,
            meta=meta,
            spaces=spaces,
            folder=draft.folder,
            registered=source.registered,
            notices=tuple(notices),
            **agent,
        )


def restore(saved: dict[str, Any], spaces: Spaces, folder: Path, registered: EnvSpec | None = None) -> Spec:
    """The spec that `to_dict` gave, without touching its environment."""
    env, meta = EnvKeys.parse(saved["env"], "env"), MetaKeys.parse(saved["meta"], "meta")
    agent = AgentReader(env, meta, spaces, folder).read(saved["agent"])
    return Spec(name=saved["name"], env=env, meta=meta, spaces=spaces, folder=folder, registered=registered, **agent)


class PackedSpec(NamedTuple):
    """A spec as plain values, for another process."""

    saved: dict[str, Any]
    spaces: Spaces
    folder: Path
    registered: EnvSpec | None

    @classmethod
    def of(cls, spec: Spec) -> Self:
        return cls(spec.to_dict(), spec.spaces, spec.folder, spec.registered)

    def unpack(self) -> Spec:
        return restore(*self)


def _env_keys(value: Any) -> EnvKeys:
    block = block_at(value, "env", EnvKeys.model_fields)
    keys = EnvKeys.parse(block, "env")
    bounds = {"clip_obs": keys.normalize_obs, "clip_reward": keys.normalize_reward}
    return keys.model_copy(update={key: 10.0 for key, normalised in bounds.items() if normalised and key not in block})


def _meta_keys(value: Any, source: EnvSource, notices: list[str]) -> MetaKeys:
    block = block_at(value, "meta", MetaKeys.model_fields)
    meta = MetaKeys.parse({"eval_max_t": source.time_limit} | block if source.time_limit else block, "meta")
    changes: dict[str, Any] = {}
    if meta.random_seed is None:
        changes["random_seed"] = secrets.randbelow(2**31)
    sparsest = -(-source.keys.max_frame // MOST_EVALUATIONS)
    if meta.eval_frequency and meta.eval_frequency < sparsest and not meta.rigorous_eval:
        changes["eval_frequency"] = sparsest
        if "eval_frequency" in block:
            notices.append(f"meta.eval_frequency: evaluating every {sparsest:,} frames; rigorous_eval keeps it as set")
    return meta.model_copy(update=changes)
