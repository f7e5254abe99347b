"""A stored run goes on with its stored values, whatever the defaults become."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import HERE, digests, spec_of, start

import slm_lab
from slm_lab.algorithm.keys import merged
from slm_lab.algorithm.policy_gradient.ppo import PPOKeys
from slm_lab.build.kept_defaults import KeptDefaults
from slm_lab.build.resolve import resolve
from slm_lab.lib.errors import InputError
from slm_lab.lib.keys.differences import differences
from slm_lab.runs.folder import RunFolder
from slm_lab.spec.raw import load_raw_spec
from slm_lab.spec.stored import load_trial_spec

SHORT = {"time_horizon": 32, "meta": {"eval_episodes": 1, "eval_max_t": 20}}
pytestmark = pytest.mark.usefixtures("in_process")


def change_defaults(monkeypatch):
    released = PPOKeys.defaults

    def defaults(context):
        algorithm = {"training_epoch": 1, "entropy_coef_spec": {"start_val": 0.3}}
        return merged(released(context), algorithm=algorithm, net={"hid_layers": [5], "optim_spec": {"eps": 0.1}})

    monkeypatch.setattr(PPOKeys, "defaults", defaults)
    assert start(spec_of("PPO")).algorithm.keys.training_epoch == 1


def test_a_trial_is_compared_by_the_keys_that_its_file_sets(monkeypatch, caplog):
    # By default these schedules follow the length of the run.
    keys = SHORT | {"noise_steps_spec": None, "net": {"lr_scheduler_spec": None}}
    slm_lab.run(spec_of("PPO", frames=128, **keys), out="whole")
    slm_lab.run(spec_of("PPO", frames=64, **keys), out="half")
    change_defaults(monkeypatch)
    with pytest.raises(InputError, match=r"training_epoch: 10 -> 1$"):
        slm_lab.run(spec_of("PPO", frames=128, training_epoch=1, **keys), mode="train@half")
    slm_lab.run(spec_of("PPO", frames=128, **keys), mode="train@half")
    assert digests("half") == digests("whole")
    kept = caplog.text.partition("keep the run's own values: ")[2].splitlines()[0].split(", ")
    assert {key.rpartition(".")[2] for key in kept} == {
        "training_epoch",
        "entropy_coef_spec",
        "hid_layers",
        "optim_spec",
    }


@pytest.mark.parametrize(
    "block",
    [
        {"agent.net.critic_hid_layers": [3]},
        {"agent.net.Optim_Spec": {"LR": 0.5}},
        {"agent.critic_net.clip_grad_val": 3},
        {"agent.algorithm.clip_eps_spec": 0.4},
        {"agent.algorithm.name": "TRPO"},
        {"agent.curiosity": "RND"},
        {"env.sutton_barto_reward": True},
    ],
    ids=str,
)
def test_a_key_that_the_file_changes_is_refused_however_it_is_written(block):
    spec = spec_of("PPO", frames=32, **SHORT)
    slm_lab.run(spec, out="run")
    with pytest.raises(InputError, match="is not the one that"):
        slm_lab.run(spec, mode="train@run", sets=[f"{key}={json.dumps(value)}" for key, value in block.items()])


def test_a_rule_for_stopping_and_a_critic_stay_when_the_file_does_not_set_them():
    spec = spec_of("PPO", net={"hid_layers": [8]}, frames=32, **SHORT)
    slm_lab.run(spec, out="run", sets=["meta.stop.seconds=1000", "agent.net.critic_clip_grad_val=3"])
    result = slm_lab.run(spec, mode="train@run", sets=["env.max_frame=64"])
    stored = result.folder.read_spec(0)
    assert (stored["meta"]["stop"]["seconds"], stored["agent"]["critic_net"]["clip_grad_val"]) == (1000, 3)


def test_a_study_refuses_to_lose_a_key_that_its_cells_had():
    spec = spec_of("PPO", frames=32, **SHORT)
    spec["test"]["study"] = {"variants": {"first": {}}, "envs": ["CartPole-v1"]}
    slm_lab.run(spec, mode="study", out="study", sets=["agent.algorithm.gamma=0.9"])
    spec["test"]["study"]["envs"].append("Acrobot-v1")
    with pytest.raises(InputError, match=r"gamma: 0\.9 -> 0\.99"):
        slm_lab.run(spec, mode="study@study")


def test_a_run_of_format_1_resumes_from_its_own_spec_file():
    """Its 50,000 frames between checkpoints stood for `auto`, in the stored spec and in the file alike."""
    folder = slm_lab.run(spec_of("PPO", frames=32, **SHORT), out="old").folder
    folder.write_summary(folder.read_summary().model_copy(update={"format": 1}))
    for path in (folder.spec(), folder.spec(0)):
        path.write_text(path.read_text().replace('"checkpoint_frequency": "auto"', '"checkpoint_frequency": 50000'))
        assert json.loads(path.read_text())["meta"]["checkpoint_frequency"] == 50_000
    slm_lab.run(folder.spec(), mode="train@old", sets=["env.max_frame=64"])
    assert folder.read_summary().trials[0].sessions[0].frames == 64


def test_a_variant_that_is_added_gets_the_defaults_of_its_baseline(monkeypatch):
    def study(variants):
        spec = spec_of("PPO", frames=64, net={"optim_spec": {"lr": 0.01}}, **SHORT)
        spec["test"]["study"] = {"variants": variants}
        return spec

    slm_lab.run(study({"first": {}}), mode="study", out="study")
    change_defaults(monkeypatch)
    variants = {"first": {}, "same": {}, "short": {"agent.algorithm.training_epoch": 2}}
    result = slm_lab.run(study(variants), mode="study@study")
    assert digests(result.cell("same").path) == digests(result.cell("first").path)
    first, short = (result.cell(name).folder.read_spec(0)["agent"] for name in ("first", "short"))
    assert list(differences(first, short).values()) == ["algorithm.training_epoch: 10 -> 2"]


def test_the_later_trials_of_a_search_get_the_defaults_of_the_earlier(monkeypatch):
    spec = spec_of("PPO", frames=64, **SHORT)
    spec["test"]["meta"] |= {"max_trial": 3, "search_sampler": "random", "search_confirm": {"trials": 0}}
    spec["test"]["search"] = {"agent.algorithm.gamma__uniform": [0.5, 0.9]}
    slm_lab.run(spec, mode="search", out="whole")
    folder = RunFolder.open(shutil.copytree("whole", "cut"))
    summary = folder.read_summary()
    for trial in summary.trials[1:]:
        for path in folder.session_files(trial.index, 0):
            path.unlink()
    folder.write_summary(
        summary.model_copy(update={"trials": summary.trials[:1], "status": "interrupted", "best_trial": 0})
    )
    change_defaults(monkeypatch)
    slm_lab.resume("cut")
    assert digests("cut") == digests("whole")
    assert Path("cut/best_spec.json").read_text() == Path("whole/best_spec.json").read_text()


def kept_from(*stored_runs):
    """Returns what is kept of SAC runs, each given as the keys that its file set and the defaults that it had."""
    kept = KeptDefaults()
    for written, old_defaults in stored_runs:
        kept.keep(raw_sac(written), resolve(raw_sac(old_defaults | written)).to_dict())
    return kept


def raw_sac(values):
    return load_raw_spec(spec_of("SAC", "Pendulum-v1")).with_values(values)


def test_a_critic_that_was_like_its_actor_stays_so():
    kept = kept_from(({}, {"agent.net.layer_norm": False, "agent.net.optim_spec.lr": 0.02}))
    for values in ({}, {"agent.net.hid_layers": [3]}):
        agent = kept.resolve(raw_sac(values), 1).to_dict()["agent"]
        assert "critic_net" not in agent
        assert agent["net"]["optim_spec"]["lr"] == 0.02


def test_a_default_that_the_baseline_hides_is_kept_from_another_variant():
    gamma = "agent.algorithm.gamma"
    kept = kept_from(({gamma: 0.5}, {}), ({}, {gamma: 0.9}))
    assert kept.resolve(raw_sac({}), 1).algorithm.keys.gamma == 0.9


def test_a_variant_that_standardises_observations_also_clips_them():
    kept = kept_from(({}, {"env.normalize_obs": False}))
    assert kept.resolve(raw_sac({}), 1).env.clip_obs is None
    assert kept.resolve(raw_sac({"env.normalize_obs": True}), 1).env.clip_obs == 10


def test_an_agent_that_has_not_been_run_gets_the_scaling_that_its_defaults_need():
    kept = kept_from(({}, {"env.normalize_obs": False, "env.normalize_reward": False, "meta.eval_episodes": 3}))
    spec = kept.resolve(raw_sac({"agent.algorithm.name": "SimbaV2"}), 1)
    assert (spec.env.normalize_obs, spec.env.normalize_reward, spec.meta.eval_episodes) == ("auto", "auto", 3)


STORED = sorted(
    path.parent for path in (HERE / "data").rglob("summary.json") if list(path.parent.glob("*_t0_spec.json"))
)


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_the_migration_leaves_no_key_of_a_stored_spec_to_a_default(path):
    """A new key fails this until runs/migrate.py says what value the stored runs had."""
    folder = RunFolder.open(path)
    assert differences(folder.read_spec(0), load_trial_spec(folder, 0).to_dict()) == {}
    assert folder.read_spec(0).keys() == load_trial_spec(folder, 0).to_dict().keys()


def test_a_checkpoint_frequency_that_is_set_is_obeyed():
    stored = {"agent": {}, "env": {}, "meta": {"checkpoint_frequency": 50_000}}
    frequencies = []
    for folder in (RunFolder(Path(), "old", format=1), RunFolder(Path(), "new")):
        folder.spec().write_text(json.dumps(stored))
        frequencies.append(folder.read_spec()["meta"]["checkpoint_frequency"])
    assert frequencies == ["auto", 50_000]
