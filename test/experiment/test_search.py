import json
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import (
    HERE,
    alive,
    call,
    checked,
    cli,
    command,
    digests,
    probe,
    spec_of,
    summary_of,
    wait_until,
    write_spec,
)

import slm_lab
from slm_lab.build.start import start_files
from slm_lab.experiment import control
from slm_lab.experiment.search.verdict import verdict_on
from slm_lab.lib.estimates import Sample, Score
from slm_lab.lib.objective import Objective

pytestmark = pytest.mark.integration

UNCHECKED = {"search_confirm": {"trials": 0}}


def search_spec(block, meta, env=None, frames=90):
    meta = {"eval_episodes": 2, "checkpoint_frequency": 30} | meta
    env = (env or probe("Rated")) | {"agent_side": ["quality", "fault"]}  # they stand for the agent's settings
    spec = spec_of("A2C", env, net={"hid_layers": [4]}, training_frequency=30, meta=meta, frames=frames)
    spec["test"]["search"] = block
    return spec


def story(folder):
    summary = summary_of(folder)
    trials = [[trial[key] for key in ("params", "status", "score", "rungs")] for trial in summary["trials"]]
    return trials, digests(folder), summary["verdict"], summary["best_trial"]


@pytest.mark.slow
def test_the_winner_of_a_search_holds_up_on_fresh_seeds(in_process, capsys):
    spec = search_spec({"env.kwargs.quality__uniform": [0, 10]}, {"max_trial": 12}, probe("Rated", peak=7), frames=30)
    table = control.Experiment(spec, "run").run()
    assert len(table) == len(pd.read_csv("run/test_experiment_df.csv")) == 12
    summary = summary_of("run")
    assert summary["verdict"]["clear"]
    assert summary["best_trial"] == summary["verdict"]["winner"] == table.trial[table.score.idxmax()]
    searched, fresh = ({s["seed"] for trial in summary[key] for s in trial["sessions"]} for key in ("trials", "checks"))
    assert (len(searched), len(fresh), searched & fresh) == (12, 5, set())
    assert [check["checks"] for check in summary["checks"]] == [*table.sort_values("score").trial[::-1][:3], None]
    check = summary["checks"][-1]["index"]
    assert f"test_t{check}_s" in call(capsys, "eval", "run", "--trial", check)[1]
    retrained = control.Session("run/best_spec.json").launch()
    assert retrained.metrics()["eval_return"] == pytest.approx(table.score.max())


@pytest.mark.slow
def test_a_parameter_with_no_effect_has_no_real_winner(in_process, capsys):
    spec = search_spec({"agent.algorithm.gamma__uniform": [0.5, 1]}, {"max_trial": 8}, probe("Noise"), 30)
    status, out, err = call(capsys, "run", write_spec(spec), "search", "--out", "run")
    assert (status, summary_of("run")["verdict"]["clear"]) == (0, False)
    assert out.startswith("No clear winner")
    assert "8/8 trials done, best so far" in err


def test_fine_tuning_starts_from_the_trial_that_eval_uses(in_process):
    """The unsearched spec beats the only trial, so its retraining is the search's result."""
    meta = {"max_trial": 1, "search_confirm": {"trials": 1, "sessions": 2}}
    spec = search_spec({"agent.net.hid_layers__grid_search": [[3]]}, meta, probe("Noise"), 30)
    folder = control.Experiment(spec, "run").launch().folder
    summary = summary_of("run")
    summary["verdict"]["winner"] = None
    folder.summary.write_text(json.dumps(summary))
    unsearched = summary["checks"][-1]["index"]
    assert start_files("run", 2) == [folder.weights(unsearched, session, best=True) for session in (0, 1)]
    tuned = checked({"agent": {"init_from": "run"}, "env": spec["test"]["env"]})
    layers = tuned.to_dict()["agent"]["net"]["hid_layers"]
    assert layers == folder.read_spec(unsearched)["agent"]["net"]["hid_layers"] != [3]


def as_samples(scores):
    return {name: Sample([Score(seed, mean, seed) for seed, mean in enumerate(row)]) for name, row in scores.items()}


def test_chance_alone_is_rarely_called_a_clear_win():
    rng = np.random.default_rng(0)

    def share_clear(lead):
        draws = (rng.normal(size=(4, 5)) + [[lead], [0], [0], [0]] for _ in range(150))
        trials = [0, 1, 2, None]
        searches = [dict(zip(trials, scores.tolist(), strict=True)) for scores in draws]
        return np.mean(
            [verdict_on(as_samples(scores), dict.fromkeys(trials, 0.0), [], Objective()).clear for scores in searches]
        )

    assert share_clear(0) < 0.02
    assert share_clear(5) > 0.9


HALVING = {"max_session": 2, "search_scheduler": {"grace_period": 30, "reduction_factor": 2}, "search_generation": 4}


def test_successive_halving_judges_the_mean_of_a_trials_sessions(in_process):
    spec = search_spec(
        {"env.kwargs.quality__grid_search": [3, 1, 4, 2, 0, 3.5]}, HALVING | UNCHECKED, probe("Rated", noise=0.1)
    )
    result = slm_lab.run(spec, mode="search")
    trials = result.summary["trials"]
    assert [[s["frames"] for s in trial["sessions"]] for trial in trials] == [[n, n] for n in (60, 30, 90, 30, 30, 90)]
    assert [trial["status"] for trial in trials] == ["pruned", "pruned", "finished", "pruned", "pruned", "finished"]
    first_rung = result.eval_df[result.eval_df.frame == 30].groupby("trial").total_reward.mean()
    assert [trial["rungs"][0] for trial in trials] == pytest.approx(list(first_rung))
    assert result.summary["best_trial"] == 2
    assert not list(result.path.glob("model/*checkpoint*"))


def test_failed_trials_are_recorded_and_never_best(capsys):
    block = {
        "env.kwargs__grid_search": [
            {"quality": 9, "fault": "nan"},
            {"quality": 9, "fault": "exit"},
            {"quality": 1},
            {"quality": 2},
        ]
    }
    status, _, err = call(
        capsys, "run", write_spec(search_spec(block, UNCHECKED)), "search", "--out", "run", "--workers", 1
    )
    summary = summary_of("run")
    assert (status, summary["status"], summary["best_trial"]) == (0, "finished", 3)
    assert [trial["status"] for trial in summary["trials"]] == ["failed", "failed", "finished", "finished"]
    assert "the reward is NaN in instance 0" in summary["trials"][0]["error"]
    assert "exited with status 3" in err
    assert list(pd.read_csv("run/test_experiment_df.csv").status) == ["finished", "finished", "failed", "failed"]


def test_a_combination_that_cannot_work_fails_alone(in_process):
    block = {"agent.algorithm.training_frequency__grid_search": [1, 30], "agent.net.batch_norm__grid_search": [True]}
    trials = slm_lab.run(search_spec(block, UNCHECKED), mode="search", out="run").summary["trials"]
    with pytest.raises(slm_lab.InputError, match=r"trial 0 never started: .*batch_norm"):
        slm_lab.load_policy("run", trial=0)
    assert [trial["status"] for trial in trials] == ["failed", "finished"]
    assert "batch_norm" in trials[0]["error"]


@pytest.mark.slow
def test_workers_interruptions_and_kills_change_nothing(tmp_path):
    (tmp_path / "project").mkdir()
    shutil.copy(HERE / "probes.py", "project/my_env.py")
    meta = HALVING | {"max_trial": 8, "search_scheduler": {"grace_period": 240}, "checkpoint_frequency": 200}
    meta |= {"search_generation": 2, "search_confirm": {"trials": 1, "sessions": 2}}
    env = {"name": "my_env.py:Rated", "kwargs": {"noise": 0.1}}
    spec = write_spec(search_spec({"env.kwargs.quality__uniform": [0, 1]}, meta, env, frames=480), "project/spec.json")
    assert cli("run", spec, "search", "--out", "straight", "--workers", 1).returncode == 0

    def ended():
        trials = summary_of("broken")["trials"] if Path("broken/summary.json").exists() else []
        return [trial["index"] for trial in trials if trial["status"] in ("finished", "pruned")]

    Path("slow").touch()
    done = {}
    for number, arguments in (signal.SIGINT, ["run", spec, "search", "--out"]), (signal.SIGKILL, ["resume"]):
        with subprocess.Popen(command(*arguments, "broken", "--workers", 2), stderr=subprocess.DEVNULL) as run:
            try:
                wait_until(lambda: len(ended()) >= len(done) + 2)  # noqa: B023
                children = psutil.Process(run.pid).children(recursive=True)
                run.send_signal(number)
                assert run.wait(120) == (130 if number == signal.SIGINT else -9)
            finally:
                run.kill()
        wait_until(lambda: not alive(children), 10)  # noqa: B023
        done = {i: Path(f"broken/model/test_t{i}_s0_net_model.pt").stat().st_mtime_ns for i in ended()} | done
    Path("slow").unlink()
    assert cli("run", spec, "search@broken").returncode == 0
    assert done == {i: Path(f"broken/model/test_t{i}_s0_net_model.pt").stat().st_mtime_ns for i in done}
    assert story("broken") == story("straight")
    assert json.loads(Path("broken/best_spec.json").read_text()) == json.loads(
        Path("straight/best_spec.json").read_text()
    )


@pytest.mark.slow
def test_sigterm_to_a_worker_alone_interrupts_the_search(capsys):
    Path("env.py").write_text(
        "import os, signal, time\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Env(CartPoleEnv):\n"
        "    def step(self, action):\n"
        f"        if os.getpid() != {psutil.Process().pid} and not os.path.exists('sent'):\n"
        "            open('sent', 'w').close(); os.kill(os.getpid(), signal.SIGTERM); time.sleep(0.2)\n"
        "        return super().step(action)\n"
    )
    spec = search_spec({"agent.algorithm.gamma__grid_search": [0.5, 0.9]}, UNCHECKED, {"name": "env.py:Env"})
    assert call(capsys, "run", write_spec(spec), "search", "--out", "run", "--workers", 1)[0] == 130
    Path("env.py").write_text("")
    status, _, err = call(capsys, "resume", "run", "--workers", 1)
    assert (status, [trial["status"] for trial in summary_of("run")["trials"]]) == (0, ["finished"] * 2)
    assert "so their copies in" in err


def test_the_report_shows_the_unsearched_value_of_a_constant_schedule(in_process):
    meta = {"max_trial": 1, "search_confirm": {"trials": 1, "sessions": 2}}
    spec = search_spec({"agent.algorithm.entropy_coef_spec__uniform": [0.1, 0.2]}, meta, probe("Noise"), 30)
    spec["test"]["agent"]["algorithm"]["entropy_coef_spec"] = 0.04321
    assert ">0.04321<" in control.Experiment(spec, "run").launch().report_path.read_text()
