"""Constraints, rules with state, tables, games, privileged inputs and threads meet every other feature.

Each combination works from training to the C export, also on Slurm and on Ray, or `check` refuses it.
"""

import copy
import shutil
import signal
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from combinations import (
    ALL_FACTORS,
    FURTHER_VALUES,
    RULE_FACTORS,
    WHOLE_EPISODES,
    can_enforce,
    draw,
    faults,
    has_a_further_value,
    has_flat_observations,
    name_of,
    record_logs,
    spec_from,
)
from helpers import ISOLATED, call, checked, digests, spec_of, summary_of
from pretend_slurm import PretendSlurm
from resuming import assert_resumes_exactly

import slm_lab
from slm_lab.kernel import threads
from slm_lab.lib.errors import InputError
from slm_lab.process.machine import available_cpus

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("in_process")]

LEARNING_RUNS, LEARNING_REFUSALS = draw(ALL_FACTORS, has_a_further_value)
RULE_RUNS, RULE_REFUSALS = draw(RULE_FACTORS, lambda pair: ("algorithm", "Scripted") in pair)


def covering(cases, factors):
    """Returns a few of the cases, which between them have each value of the factors."""
    left = {(name, value) for name, values in factors.items() for value in values}
    chosen = []
    while left:
        chosen.append(max(cases, key=lambda case: (len(case.items() & left), not case["compile"])))
        assert chosen[-1].items() & left
        left -= chosen[-1].items()
    return chosen


ON_SLURM = covering(LEARNING_RUNS, ALL_FACTORS | {"algorithm": []})
ON_SLURM += covering(RULE_RUNS, {"env": ["vector", "like agents", "game", "no simulator"]})
# Ray takes seconds to start, so it gets fewer cases.
ON_RAY = covering(
    LEARNING_RUNS,
    FURTHER_VALUES | {"env": ["game", "no simulator", "subprocesses", "like agents"], "dataset": [True, "table"]},
)
ON_RAY += covering(RULE_RUNS, {"env": ["game"]})


def prepared_spec(case, capsys):
    if case["dataset"]:
        record_logs(case, capsys)
    return spec_from(case)


def is_estimated_once(case):
    """A rule without a simulator has no training to resume."""
    return case["algorithm"] == "Scripted" and case["env"] == "no simulator"


def outcome(folder):
    """Returns a run's weights and tables, without the times."""
    result = slm_lab.load(folder)
    tables = [result.train_df, result.eval_df, result.episodes_df]
    return digests(folder), [table.drop(columns=["fps", "wall_t"], errors="ignore").to_csv() for table in tables]


# On this machine


@pytest.mark.parametrize("case", RULE_RUNS + LEARNING_RUNS, ids=name_of)
@pytest.mark.sample(1)
def test_it_trains_resumes_exactly_reports_evaluates_loads_and_exports(case, capsys, monkeypatch):
    starting_threads = share_small_loops(monkeypatch) if case["compile"] == "threads" else None
    monkeypatch.setattr("slm_lab.trained.c_export.check._ENOUGH_STEPS", 60)
    spec = prepared_spec(case, capsys)
    if not is_estimated_once(case):
        assert_resumes_exactly(spec)
    result = slm_lab.run(spec, out="run")
    assert_reported(case, result)
    assert_evaluation_repeats(case, result, capsys)
    assert_loaded_policy_acts(case)
    assert_exports_to_c(case, capsys)
    if starting_threads:
        # Updates on whole episodes are not compiled.
        assert starting_threads.called or case["memory"] in WHOLE_EPISODES or available_cpus() == 1
        # This leaves PyTorch's own threads as they are, since their count may change a result.
        monkeypatch.setattr("slm_lab.build.cores.available_cpus", lambda: 1)
        starting_threads.reset_mock()
        slm_lab.run(spec, out="one_thread")
        assert not starting_threads.called
        assert outcome("run") == outcome("one_thread")


def share_small_loops(monkeypatch):
    """Has threads share the loops of tiny networks. Returns a mock that is called when threads start."""
    monkeypatch.setattr("slm_lab.kernel.loops._LEAST_CHUNK", 256)
    monkeypatch.setattr("slm_lab.kernel.passes._LEAST_SHARED", 0)
    monkeypatch.setattr(threads, "build_pool", Mock(wraps=threads.build_pool))
    return threads.build_pool


def assert_reported(case, result):
    is_rule = case["algorithm"] == "Scripted"
    assert result.status == "finished" and "return" in result.report_path.read_text()
    assert is_rule or result.train_df.opt_step.iloc[-1] > 0
    if case["metrics"]:
        assert set(result.eval_df["info.cost"]) == {0.5}
    if case["constraint"]:
        assert result.eval_df["info.wear"].notna().all()
        assert ("multiplier.wear" in result.train_df) == can_enforce(case)
    if case["env"] == "game":
        assert result.eval_df["info.vs_rule"].notna().all()


def assert_evaluation_repeats(case, result, capsys):
    """With the session's seed, `eval` gives the score that the final checkpoint had in training."""
    if case["env"] == "no simulator":
        status, printed, messages = call(capsys, "eval", "run", "--logs")
        has_memory = case["algorithm"] == "Scripted" or (bool(case["core"]) and acts_on_its_memory(case))
        assert status == 0, messages
        assert ("depend on earlier steps" in printed) == has_memory
        assert has_memory or case["core"] or "Estimated return" in printed
        return
    (session,) = summary_of("run")["trials"][0]["sessions"]
    episodes = 4 if case["env"] == "game" else 2  # a game has one against each opponent in each seat
    scores = slm_lab.evaluate("run", episodes, seed=session["seed"], best=False)
    assert scores["mean"] == pytest.approx(result.eval_df.total_reward.iloc[-1], abs=1e-5)


def acts_on_its_memory(case):
    """Returns whether the history changes any logged step's action. A barely trained choice may not depend on it."""
    if case["action"] != "discrete":
        return True
    minari = pytest.importorskip("minari")
    policy = slm_lab.load_policy("run")

    def actions(episode, forgets):
        policy.reset()
        for t in range(len(episode)):
            if forgets:
                policy.reset()
            logged = episode.observations
            obs = {key: values[t] for key, values in logged.items()} if isinstance(logged, dict) else logged[t]
            yield repr(policy(obs, episode.infos["action_mask"][t] if case["masks"] else None, sample=False))

    episodes = minari.MinariDataset("logs/data")
    return any(list(actions(episode, False)) != list(actions(episode, True)) for episode in episodes)


def first_observation(case, policy):
    """Returns an observation of one agent, with its action mask."""
    if case["env"] == "no simulator":
        obs = np.float32([0, 2, 0, 0.5])
        parts = {"achieved_goal": obs[:1], "desired_goal": obs[1:2], "observation": obs[2:]}
        mask = np.int8([1, 1, 0, 1, 1][: 5 if case["action"] == "multi_discrete" else 3]) if case["masks"] else None
        return obs if has_flat_observations(case) else parts, mask
    env = policy.make_env()
    if case["env"] == "game":
        env.reset(seed=0)
        obs, *_, info = env.last()
    else:
        obs, info = env.reset(seed=0)
    if "agents" in case["env"]:
        return obs["a"], info["a"].get("action_mask")
    return obs, info.get("action_mask")


def assert_loaded_policy_acts(case):
    """The policy's action is finite, and does not depend on a privileged input."""
    loaded = slm_lab.load_policy("run")
    obs, mask = first_observation(case, loaded)
    policy = loaded.agents["a"] if "agents" in case["env"] else loaded
    action = policy(obs, mask, sample=False)
    parts = action.values() if isinstance(action, dict) else [action]
    assert all(np.isfinite(part).all() for part in parts)
    if case["privileged"]:
        obs = copy.deepcopy(obs)
        (obs if has_flat_observations(case) else obs["observation"])[-1] = np.nan
    policy.reset()
    np.testing.assert_equal(policy(obs, mask, sample=False), action)


def assert_exports_to_c(case, capsys):
    """The command compiles the file and compares its actions with the policy's, where there is a simulator."""
    agent = ["--agent", "a"] if case["env"] == "unlike agents" else []
    status, _, messages = call(capsys, "export", "run", "--out", "policy.c", *agent)
    if case["algorithm"] == "Scripted":
        assert status == 2 and "Scripted" in messages and not Path("policy.c").exists(), messages
        return
    assert status == 0 and Path("policy.c").is_file(), messages
    if shutil.which("cc") and case["env"] != "no simulator":
        assert "Checked with" in messages


# Refusals


@pytest.mark.slow
@pytest.mark.parametrize("cases", [LEARNING_REFUSALS, RULE_REFUSALS], ids=["algorithms", "rules"])
def test_the_rest_are_refused_at_the_key_that_is_at_fault(cases, capsys, monkeypatch, tmp_path):
    for case in cases:
        # The logs fit the environment, so that they are not what is refused.
        source = case | {"env": "tensor" if case["env"] == "tensor" and case["action"] != "mixed" else "ordinary"}
        folder = tmp_path / f"{source['env']} {case['action']} {case['masks']}"
        folder.mkdir(exist_ok=True)
        monkeypatch.chdir(folder)
        if case["dataset"] and not Path("logs").exists():
            record_logs(source, capsys)
        with pytest.raises(InputError, match=f"({'|'.join(faults(case))}): .{{20}}"):
            checked(spec_from(case))


def first_run_with(**values):
    return next(case for case in LEARNING_RUNS if values.items() <= case.items())


def test_hindsight_is_refused_a_table_that_lacks_final_observations(capsys):
    case = first_run_with(memory="HindsightReplay", dataset="table")
    spec = prepared_spec(case, capsys)
    with pytest.raises(InputError, match=r"agent.memory.name: .* a table with terminated episodes.*Minari"):
        checked(spec, ["agent.dataset.terminated=true"])


def test_segments_of_varying_length_do_not_train_toward_a_constraint():
    meta = {"metrics": {"wear": "sum"}, "objective": {"subject_to": {"wear": {"at_most": 1}}}}
    spec = spec_of("A3C", num_workers=0, meta=meta)
    assert not checked(spec).meta.objective.enforce
    assert checked(spec, ["agent.memory.name=OnPolicyBatchReplay"]).meta.objective.enforce
    with pytest.raises(InputError, match=r"meta.objective.enforce: .*OnPolicySegmentReplay"):
        checked(spec, ["meta.objective.enforce=true"])


# On a cluster


@pytest.mark.slow
@pytest.mark.parametrize("case", ON_SLURM, ids=name_of)
def test_slurm_jobs_that_run_out_of_time_give_the_local_result(case, capsys, monkeypatch, tmp_path_factory):
    pytest.importorskip("submitit")
    spec = prepared_spec(case, capsys)
    cluster = PretendSlurm(tmp_path_factory.mktemp("cluster"), monkeypatch)

    def end_the_first_job(progress):
        if len(cluster.ran) == 1 and progress.frame >= 100:
            signal.raise_signal(signal.SIGURG)

    cluster.on_progress = end_the_first_job
    slm_lab.run(spec, out="run", slurm=True)
    assert len(cluster.ran) == (1 if is_estimated_once(case) else 2)
    slm_lab.run(spec, out="here")
    assert outcome("run") == outcome("here")
    assert_loaded_policy_acts(case)


@pytest.mark.ray
@pytest.mark.skipif(not ISOLATED, reason="Ray starts only inside test/loopback-only")
@pytest.mark.parametrize("case", ON_RAY, ids=name_of)
def test_a_run_on_ray_gives_the_local_result_and_resumes_here(case, capsys):
    spec = prepared_spec(case, capsys)
    slm_lab.run(spec, out="run", ray="local")
    slm_lab.run(spec, out="here")
    assert outcome("run") == outcome("here")
    assert_loaded_policy_acts(case)
    for folder in ("run", "here"):
        slm_lab.resume(folder, max_frame=300)
    assert outcome("run") == outcome("here")
