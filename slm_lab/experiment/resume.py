"""Resuming a run. A resumed run is the same run, so only its length and its number of seeds may change."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from slm_lab.build import Machine
from slm_lab.build.resolve import resolve
from slm_lab.build.search import Search, read_search
from slm_lab.env.check.probe import probe
from slm_lab.kernel import BuildError, find_compiler
from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.differences import differences, overlaps
from slm_lab.lib.notices import notify
from slm_lab.process.user_code import Code
from slm_lab.runs.folder import RunFolder
from slm_lab.runs.migrate import migrate_spec
from slm_lab.runs.summary import Summary, TrialSummary
from slm_lab.session import SessionConfig, checkpoints_of
from slm_lab.spec import objects
from slm_lab.spec.model import Spec
from slm_lab.spec.raw import RawSpec, load_raw_spec
from slm_lab.spec.stored import PackedSpec, held_to_its_data, load_trial_spec, paths_set_by
from slm_lab.spec.stretch import stretched


def spec_to_resume(folder: RunFolder, summary: Summary, raw: RawSpec | None, sets: Sequence[str]) -> Spec:
    """Returns the stored spec, with the `max_frame`, `stop` and `max_session` that a file or `sets` asks for."""
    if not summary.trials:
        raise InputError(f"{folder.summary} holds no trial to resume")
    saved = load_trial_spec(folder, 0)
    written = None
    if raw is None:
        body = load_raw_spec(saved.to_dict(), sets=sets).body | {"name": saved.name}
        asked = PackedSpec(body, saved.spaces, saved.folder, saved.code).unpack() if sets else saved
        frames = asked.env.max_frame
    else:
        raw = _with_code_of(saved, raw).with_values({"meta.max_session": 1} if summary.mode == "dev" else {})
        written = paths_set_by(raw, saved.spaces)
        frames = (resolve(raw) if "env.max_frame" in written else saved).env.max_frame
        # Sizes that follow the length of the run must stay as they first were.
        asked = resolve(raw.with_values({"env.max_frame": summary.first_max_frame}), seed=summary.random_seed)
    rule = "Only env.max_frame, meta.max_session, meta.stop, meta.live_files and meta.slurm may change"
    asked_body = _without_length(asked)
    if raw:  # which is as it was before any extension
        asked_body = stretched(asked_body, asked.session_frames, saved.session_frames, folder.format)
    refuse_changes(folder, _without_length(saved), asked_body, rule, written)
    if frames < saved.env.max_frame:
        raise InputError(f"env.max_frame: the run was for {saved.env.max_frame:,} frames, and cannot be made shorter")
    seeds = saved.meta.max_session
    if written is None or "meta.max_session" in written:
        earlier = summary.earlier_seeds if raw else ()
        seeds = seeds_to_resume(seeds, asked.meta.max_session, earlier, bool(saved.meta.distributed))
    stop = asked.meta.stop if written is None or overlaps("meta.stop", written) else saved.meta.stop
    live_files = asked.meta.live_files or saved.meta.live_files
    meta = saved.meta.model_copy(update={"stop": stop, "max_session": seeds, "live_files": live_files})
    if folder.study and (frames, meta) != (saved.env.max_frame, saved.meta):
        raise InputError(
            f"this run is part of the study {folder.study}, and cannot change alone. "
            "Resume the study, or a copy of this folder."
        )
    longer = replace(saved, env=saved.env.model_copy(update={"max_frame": frames}), meta=meta)
    if frames > saved.env.max_frame:
        body = stretched(longer.to_dict(), saved.session_frames, longer.session_frames, folder.format)
        longer = PackedSpec.of(longer)._replace(saved=body).unpack()
        _refuse_a_rate_of_zero(longer, saved.session_frames)
    return for_workers(longer)


def _refuse_a_rate_of_zero(spec: Spec, frame: int) -> None:
    schedule = spec.net.keys.lr_scheduler_spec
    if spec.algorithm.cls.has_nets and schedule and not any(schedule(1.0, at, 0) for at in (frame, frame + 1)):
        cause = "has brought the learning rate to 0 permanently, so more frames would change nothing"
        raise InputError(f"agent.net.lr_scheduler_spec {cause}. To continue, start a new run with agent.init_from.")


def _with_code_of(saved: Spec, raw: RawSpec) -> RawSpec:
    """Returns a raw spec that has the run's kept code, and finds a script's classes from any working folder."""
    pickled = saved.code.get(saved.folder / objects.FILE)
    return replace(raw, code=Code(saved.code | {raw.folder / objects.FILE: pickled}) if pickled else saved.code)


def seeds_to_resume(present: int, asked: int, earlier: Sequence[int], distributed: bool) -> int:
    """Returns the number of seeds to resume with. A spec file may still have one of the `earlier` counts."""
    if asked < present and asked not in earlier:
        raise InputError(f"meta.max_session: the run has {present} seeds, and seeds cannot be removed")
    if asked > present and distributed:
        raise InputError("meta.max_session: the sessions of a distributed trial train one model, so none can be added")
    return max(present, asked)


def for_workers(saved: Spec) -> Spec:
    """Returns a stored spec with its environment looked up here, since this process alone may have registered it."""
    return replace(saved, registered=saved.source.registered)


def search_to_resume(folder: RunFolder, summary: Summary, raw: RawSpec | None, sets: Sequence[str]) -> Search:
    """Returns the stored search. The trials that it has yet to make get the defaults that the earlier ones had."""
    saved = read_search(load_raw_spec(folder.search_spec))
    saved.kept_defaults.keep(saved.raw, folder.read_spec())
    for trial in summary.trials:
        if trial.sessions:
            saved.kept_defaults.keep(saved.raw_for(trial.params), folder.read_spec(trial.index))
    saved = replace(saved, base=saved.kept_defaults.resolve(saved.raw, summary.random_seed))
    if raw or sets:
        asked = read_search(raw or load_raw_spec(folder.search_spec, sets=sets), summary.random_seed)
        written = paths_set_by(asked.raw, asked.base.spaces) | {"search"}
        refuse_changes(folder, _with_dimensions(saved), _with_dimensions(asked), "A search cannot change", written)
    return saved


def _with_dimensions(search: Search) -> dict[str, Any]:
    dimensions = {dimension.path: [dimension.space, *dimension.arguments] for dimension in search.grid + search.sampled}
    return search.base.to_dict() | {"search": dimensions}


def refuse_changes(
    folder: RunFolder, saved: dict[str, Any], asked: dict[str, Any], rule: str, written: set[str] | None
) -> None:
    """Refuses differences at the paths that a file has `written`, or at any if there is no file."""
    # A file may be as old as its run.
    saved, asked = (migrate_spec(spec, folder.format, folder.has_images) for spec in (saved, asked))
    asked["meta"]["slurm"] = saved["meta"]["slurm"]  # which changes no result
    if "policy" in asked["agent"]["algorithm"] and asked["env"]["num_envs"] == 1:  # as a function always has
        asked["env"]["num_envs"] = saved["env"]["num_envs"]
    if written is not None and asked["meta"]["num_threads"] == "auto" != saved["meta"]["num_threads"]:
        written = written - {"meta.num_threads", "meta.search_resources.cpu"}  # the run has made `auto` a number
    agents = (saved["agent"], asked["agent"])
    if any("critic_net" in agent for agent in agents) and all("net" in agent for agent in agents):
        for agent in agents:
            agent.setdefault("critic_net", agent["net"])
    changed = differences(saved, asked, among=written).values()
    if changed:
        lines = "".join(f"\n  {line}" for line in changed)
        raise InputError(f"the spec is not the one that {folder.path} was run with. {rule}:{lines}")
    kept = dict.fromkeys(".".join(path.split(".")[:3]) for path in differences(saved, asked))
    if kept:
        notify(f"The spec does not set these keys, so they keep the run's own values: {', '.join(kept)}")


def note_changed_code(folder: RunFolder) -> None:
    texts = {path: text for path, text in folder.read_code().items() if path.name != objects.FILE}
    has_changed = any(not path.is_file() or path.read_bytes() != text for path, text in texts.items())
    if has_changed or (folder.user_code() == folder.code and folder.code.is_dir()):
        original = folder.read_summary().spec_folder
        notify(f"Your files in {original} have changed or moved, so their copies in {folder.code} are used")


def check_resumable(folder: RunFolder, trial: TrialSummary, spec: Spec, machine: Machine) -> None:
    """Refuses to resume from damaged checkpoints, or with other data, before anything is changed."""
    held = held_to_its_data(spec, folder)
    original = folder.read_summary().spec_folder
    if spec.folder == folder.code and original and Path(original).is_dir() and spec.has_simulator:
        probe(held.source, spec.spaces.traits.copies)  # its code may reach past the copies, to a changed original
    if trial.cuda and not machine.gpus:
        notify("This run began on a GPU and resumes without one, so it will not repeat exactly.")
    if trial.compiled:
        try:
            find_compiler()
        except BuildError as error:
            raise InputError(f"this run was compiled, and must stay compiled to repeat exactly, but {error}") from error
    for session in trial.sessions:
        if session.status == "finished" and (session.frames >= spec.session_frames or session.stopped_by):
            continue
        if folder.ticket(trial.index, session.index).read():  # its Slurm job may be writing a checkpoint now
            continue
        name = folder.prefix(trial.index, session.index)
        if checkpoints_of(spec, folder, SessionConfig(trial.index, session.index, session.seed, trial.compiled)).find():
            continue
        if session.status == "finished":
            raise InputError(f"{name} cannot resume: its checkpoint is no longer in {folder.path / 'model'}")
        if session.status != "waiting" and (not folder.study or folder.episodes(trial.index, session.index).exists()):
            notify(f"{name} has no checkpoint, so it starts again from frame 0")


def _without_length(spec: Spec) -> dict[str, Any]:
    body = spec.to_dict()
    del body["env"]["max_frame"], body["name"], body["meta"]["stop"], body["meta"]["max_session"]
    body["meta"]["live_files"] = []
    return body
