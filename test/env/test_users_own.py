"""Environments as people really write them, in test/data/user_envs: the right return, or the cause named."""

import html
import json
import shutil
from pathlib import Path

import pytest
from helpers import HERE, call, cli, digests, summary_of

import slm_lab

pytestmark = pytest.mark.integration


@pytest.fixture
def lab(capsys, tmp_path, monkeypatch):
    """Copy a case, and run one of its specs in this process."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # a licence of its own for each test
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def run(case, *sets, out="out", mode="dev", command="run"):
        folder, _, name = case.partition("/")
        if not Path(folder).exists():
            shutil.copytree(HERE / "data/user_envs" / folder, folder)
        name = name or folder.replace("-", "_")
        more = [mode, "--out", out] if command == "run" else []
        return call(capsys, command, f"{folder}/spec.json", name, *more, *(f"--set={one}" for one in sets))

    return run


def final(out="out"):
    return summary_of(out)["trials"][0]["sessions"][0]["eval_return"]


def told_once(words, said, out="out"):
    """On the terminal, in summary.json and at the top of the report."""
    (text,) = [text for text in summary_of(out)["warnings"].values() if words in text]
    header = html.unescape(Path(out, "report.html").read_text()).partition("<header>")[2].partition("</header>")[0]
    return said.count(words) == 1 and text in said and text in header


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("kwargs-shared/popped", 20),
        ("kwargs-shared/counted_down", 5),
        ("mask-elsewhere/method", 20),
        ("mask-elsewhere/in_observation", 20),
        ("env-changes-folder", 20),
        ("data-file/beside_env", 9),
        ("data-file/path_in_kwargs", 9),
        ("package/by_module", 20),
        ("package/by_file", 20),
        ("torch-grad-off", 20),
    ],
)
@pytest.mark.sample(2)
def test_it_trains_to_the_right_return_with_nothing_to_warn_of(lab, case, expected):
    status, _, said = lab(case, "env.max_frame=1100")
    assert status == 0, said
    assert final() == expected
    assert summary_of("out")["warnings"] == {}
    assert summary_of("out")["repeats_exactly"]


@pytest.mark.parametrize(
    ("case", "expected", "words"),
    [
        (
            "uint8-observations/fractional",
            20,
            "which does not fit its declared dtype, uint8. The value is used unchanged",
        ),
        (
            "uint8-observations/overflow",
            20,
            "which does not fit its declared dtype, uint8. The value is used unchanged",
        ),
        ("days-in-turn", 4.5, "depends on earlier episodes"),
        ("curriculum-counter", 0, "may score a different task than training has reached"),
        ("never-ends", 3000, "none has ended. Set a time limit with env.max_t"),
        ("actions-grow-at-reset", None, "the action space has changed"),
    ],
)
@pytest.mark.sample(1)
def test_it_runs_and_the_cause_is_named_once_everywhere(lab, case, expected, words):
    status, _, said = lab(case)
    assert status == 0, said
    assert expected is None or final() == pytest.approx(expected)
    assert told_once(words, said)


@pytest.mark.slow
def test_an_episode_of_12_000_steps_is_scored_whole(lab):
    assert lab("long-episode")[0] == 0
    assert (final(), summary_of("out")["warnings"]) == (100, {})


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("discrete-out-of-range", "which is not in its space, Discrete(2)"),
        ("scalar-for-vector", "step() returned an observation of shape (), but the observation space declares (2,)"),
        ("bad-step/reward_none", "step() returned None as the reward"),
        ("bad-step/four_values", "step() returned 4 values, but must return five"),
        ("bad-step/transposed", "shape (3, 2), but the observation space declares (2, 3)"),
    ],
)
def test_what_has_no_meaning_is_refused_before_anything_is_written(lab, case, words, command):
    status, _, said = lab(case, command=command)
    assert status == 2
    assert words in said
    assert not Path("out").exists()


def test_a_reward_of_one_element_is_taken(lab):
    assert lab("bad-step/reward_array", "agent.algorithm.name=Random", "env.max_frame=100")[0] == 0
    assert -30 < final() < -5


def test_a_mask_that_reset_lacks_is_obeyed_wherever_it_is_given(lab):
    _, _, said = lab("mask-elsewhere/only_in_step", "env.max_frame=1100")
    assert told_once("comes from step() but not from reset()", said)
    assert slm_lab.Result("out").episodes_df["total_reward"].max() <= 24
    assert 20 <= final() <= 24


def test_a_policy_reads_the_mask_in_its_observation(lab):
    lab("mask-elsewhere/in_observation", "env.max_frame=64")
    policy = slm_lab.load_policy("out")
    for allowed in range(3):
        assert policy({"observation": [0.0], "action_mask": [i == allowed for i in range(3)]}) == allowed


def test_a_policy_that_is_given_no_mask_refuses(lab):
    lab("mask-elsewhere/method", "env.max_frame=64", "meta.check_env=false")
    with pytest.raises(ValueError, match=r"trained with action_masks\(\)"):
        slm_lab.load_policy("out")([0.0])


def test_the_saved_spec_has_the_arguments_that_were_given(lab):
    lab("kwargs-shared/popped", "env.max_frame=64")
    assert json.loads(Path("out/popped_spec.json").read_text())["env"]["kwargs"] == {"config": {"length": 20}}


def test_copies_that_share_a_simulator_train_side_by_side(lab):
    lab("shared-simulator", "env.num_envs=2", "env.max_frame=200", "agent.algorithm.time_horizon=64")
    assert (final(), summary_of("out")["warnings"]) == (20, {})
    assert set(slm_lab.Result("out").episodes_df["total_reward"]) == {20}
    assert summary_of("out")["trials"][0]["sessions"][0]["random_return"] == 20


@pytest.mark.slow
def test_one_licence_serves_every_session_and_evaluation(lab):
    short = ["env.max_frame=300", "agent.algorithm.time_horizon=64", "meta.eval_frequency=130", "meta.max_session=2"]
    status, _, said = lab("one-licence", *short, mode="train")
    assert status == 0, said
    assert "Only one instance of env.py:Rig can be open" in said
    assert final() == 20


def test_one_licence_refuses_what_needs_two(lab):
    status, _, said = lab("one-licence", "env.num_envs=2", "meta.env_copies=one", "meta.check_env=false")
    assert status == 2
    assert "env.num_envs: only one instance of env.py:Rig can be open at a time" in said


def test_a_nan_that_only_evaluation_reaches_fails_with_its_place(lab):
    status, _, said = lab("nan-in-evaluation", "agent.algorithm.noise_steps_spec=null")  # held noise would reach it
    assert status == 1
    assert "the observation is NaN in evaluation episode 0 of env.py:Pump, after 12 steps" in said


@pytest.mark.parametrize("case", ["unseeded/space_sample", "unseeded/no_super_reset"])
def test_generators_that_it_forgot_to_seed_are_seeded(lab, case):
    for out in ("one", "two"):
        lab(case, "env.max_frame=200", "agent.algorithm.time_horizon=64", out=out)
    assert digests("one") == digests("two")
    assert summary_of("one")["repeats_exactly"]


@pytest.mark.parametrize("name", ["walker", "mujoco_subclass"])
@pytest.mark.sample(1)
def test_a_get_state_with_another_purpose_does_not_spoil_a_resume(lab, name):
    if name == "mujoco_subclass":
        pytest.importorskip("mujoco")
    schedules = ["agent.net.lr_scheduler_spec.frame=300", "agent.algorithm.noise_steps_spec.end_step=300"]
    for out, frames in (("whole", 300), ("parts", 150)):
        lab(f"own-get-state/{name}", f"env.max_frame={frames}", "agent.algorithm.time_horizon=64", *schedules, out=out)
    slm_lab.resume("parts", max_frame=300)
    assert digests("parts") == digests("whole")
    assert summary_of("parts")["trials"][0]["sessions"][0]["notes"] == []


@pytest.mark.parametrize("name", ["fork", "spawn"])
@pytest.mark.slow
def test_a_simulator_in_a_process_of_its_own_trains(name):
    shutil.copytree(HERE / "data/user_envs/child-process", "case")
    done = cli("run", "spec.json", name, "--out", "../out", cwd="case")
    assert done.returncode == 0, done.stderr
    assert final() == 20
    assert summary_of("out")["warnings"] == {}


def test_data_beside_edited_code_is_found_and_changed_data_gives_way_to_its_copy(lab, capsys):
    lab("data-file/beside_env")
    source = Path("data-file/beside_env.py")
    source.write_text(source.read_text() + "half typed(")
    status, out, said = call(capsys, "eval", "out", "--json")
    assert (status, json.loads(out)["mean"], said) == (0, 9, "")
    with Path("data-file/prices.csv").open("a") as table:
        table.write("100\n")
    assert json.loads(call(capsys, "eval", "out", "--json")[1])["mean"] == 9
    assert "so their copies in" in call(capsys, "resume", "out", "--set", "env.max_frame=1200")[2]
    assert final() == 9


@pytest.mark.parametrize(
    ("case", "facts"),
    [
        pytest.param("shared-simulator", ["Instances open at once:   one per process"], marks=pytest.mark.slow),
        ("days-in-turn", ["Same seed, same episode:  yes, but an episode also depends on the episodes before it"]),
        ("mask-elsewhere/method", ["3 choices, masked by action_masks()", "episodes continue exactly"]),
    ],
)
def test_check_says_what_it_saw(lab, case, facts):
    status, out, _ = lab(case, command="check")
    assert status == 0
    assert [fact for fact in facts if fact not in out] == []
