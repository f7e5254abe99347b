"""Specs that have been resolved before: read back from a run folder, or sent to another process."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from gymnasium.envs.registration import EnvSpec

from slm_lab.data.keys import TableKeys
from slm_lab.env import EnvKeys
from slm_lab.lib.keys.differences import by_path
from slm_lab.lib.spaces import Spaces
from slm_lab.process.user_code import Code, use
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.kept_data import copy_of
from slm_lab.runs.run_data import DataChanged, RunData
from slm_lab.spec.agent.auto import is_auto
from slm_lab.spec.agent.reader import AgentReader
from slm_lab.spec.legacy import Translation
from slm_lab.spec.meta import MetaKeys
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec

_NEVER_DEFAULTS = ("env.kwargs", "env.wrappers", "agent.algorithm.kwargs", "agent.dataset_digest")


class PackedSpec(NamedTuple):
    """A spec as plain values, which `to_dict` gave."""

    saved: dict[str, Any]
    spaces: Spaces
    folder: Path
    code: Code  # before anything that a process must import from it
    registered: EnvSpec | None = None
    cores: int = 0

    @classmethod
    def of(cls, spec: Spec) -> Self:
        return cls(spec.to_dict(), spec.spaces, spec.folder, spec.code, spec.registered, spec.cores)

    def within(self, run: RunFolder) -> Self:
        """Returns the spec for a session of this run, whose data files are checked against the run's, or its copies."""
        home = run.home_for(self.folder)
        data = run.data(home, self.saved["meta"]["live_files"])
        data.refuse_other_data(DataChanged)
        return self._replace(folder=home, code=Code(self.code, data))

    def unpack(self) -> Spec:
        """Returns the spec, without touching its environment."""
        use(self.code)
        env = EnvKeys.parse(self.saved["env"], "env")
        meta = MetaKeys.parse(self.saved["meta"], "meta")
        agent = AgentReader(env, meta, self.spaces, self.folder).read(self.saved["agent"])
        spec = Spec(self.saved["name"], env, meta, self.spaces, self.folder, self.code, self.registered, **agent)
        spec = replace(spec, cores=self.cores)
        return _with_kept_table(spec, self.code.data.code) if isinstance(self.code.data, RunData) else spec


def load_trial_spec(folder: RunFolder, trial: int) -> Spec:
    saved = folder.read_spec(trial)
    spec = PackedSpec(saved, folder.read_spaces(trial), folder.user_code(), Code(folder.read_code())).unpack()
    return _with_kept_table(spec, folder.code)


def held_to_its_data(spec: Spec, folder: RunFolder, exempt: Collection[Path] = ()) -> Spec:
    """Returns a stored spec that may read only the data that the run read. Nothing is added to the run's records."""
    data = folder.data(spec.folder, spec.meta.live_files, exempt=exempt, is_recording=False)
    if not exempt:
        data.refuse_other_data()
    code = Code(spec.code, data)
    use(code)
    return _with_kept_table(replace(spec, code=code), folder.code)


def _with_kept_table(spec: Spec, copies: Path) -> Spec:
    """Returns the spec reading the run's copy of its table, so that the original may change at any time."""
    if not isinstance(spec.dataset, TableKeys):
        return spec
    copy = copy_of(copies, spec.dataset.table)
    return replace(spec, dataset=spec.dataset.at(copy)) if copy else spec


def paths_set_by(raw: RawSpec, spaces: Spaces) -> set[str]:
    """Returns the paths, as a resolved spec has them and in lower case, whose values are a file's and not defaults."""
    blocks = Translation(raw.body)
    agent = blocks.translate_agent(spaces)
    if is_auto(agent["algorithm"]):
        agent["algorithm"].pop("name", None)
    written = by_path({"agent": agent, "env": blocks.env, "meta": blocks.meta})
    paths = {path for key, value in written.items() if value != {} for path in _resolved_paths(key)}
    return paths | set(_NEVER_DEFAULTS)


def _resolved_paths(written: str) -> list[str]:
    parts = [part.strip().lower() for part in written.split(".")]
    match parts:
        case ["agent", "net" | "critic_net" as block, key, *rest]:
            nets = ["critic_net"] if block == "critic_net" or key.startswith("critic_") else ["net", "critic_net"]
            key = key.removeprefix("actor_").removeprefix("critic_").removesuffix("_file")
            return [".".join(["agent", net, key, *rest]) for net in nets]
    return [".".join(parts)]
