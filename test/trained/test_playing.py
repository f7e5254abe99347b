"""eval, enjoy and export."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import RECURRENT, call, spec_of, summary_of

import slm_lab
from slm_lab.experiment.control import Session
from slm_lab.runs.folder import RunFolder
from slm_lab.trained.saved import Saved

SHORT = {"meta": {"eval_episodes": 2, "eval_max_t": 30, "eval_frequency": 100}, "frames": 200}


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_eval_repeats_a_sessions_own_evaluation_and_changes_nothing(capsys):
    Session(spec_of("PPO", time_horizon=50, **SHORT), "first").run()
    Path("first").rename("run")
    before, (session,) = files_of("run"), summary_of("run")["trials"][0]["sessions"]

    def evaluation(*options):
        status, out, _ = call(capsys, "eval", "run", "--json", *options)
        assert status == 0
        return json.loads(out)

    assert evaluation("--episodes", 2, "--seed", session["seed"])["mean"] == session["best_eval_return"]
    assert evaluation("--episodes", 2, "--seed", session["seed"], "--last")["mean"] == session["eval_return"]
    sampled = evaluation("--sample")
    assert sampled == evaluation("--sample")
    assert sampled["returns"] != evaluation()["returns"]
    half_width = 2.0452 * np.std(sampled["returns"], ddof=1) / 30**0.5
    assert sampled["interval"] == pytest.approx([sampled["mean"] - half_width, sampled["mean"] + half_width], rel=1e-4)
    assert evaluation("--episodes", 1)["interval"] is None
    for arguments in (
        ["_", "_", "eval@run"],
        ["_", "eval@run/test_t0_spec.json"],
        ["_", "eval@run/model/test_t0_s0"],
        ["run/test_spec.json", "test", "eval@test_t0_s0"],
    ):
        assert f"Mean return {evaluation()['mean']:.2f} (95% interval" in call(capsys, "run", *arguments)[1]
    assert files_of("run") == before
    assert call(capsys, "eval", ".")[0] == call(capsys, "eval", "run", "--session", 4)[0] == 2


def test_eval_at_plays_the_weights_that_it_names_or_none(capsys):
    Session(spec_of("PPO", time_horizon=50, **SHORT), "run").run()
    for name in ("test_t0_s0", "test_t0_s0_ckpt-best"):
        assert f"Weights: {name}\n" in call(capsys, "run", "_", f"eval@run/model/{name}_net_model.pt")[1]
    for path in ("gone/model/test_t0_s0", "run/model/other_t0_s0", "run/model/test_t0_s0_checkpoint.pt"):
        assert call(capsys, "run", "run/test_spec.json", "test", f"eval@{path}")[0] == 2


def test_sampling_explores_as_training_did_where_it_stopped():
    schedule = {"name": "linear_decay", "start_val": 1, "end_val": 0, "end_step": 1000}
    meta = SHORT["meta"] | {"stop": {"reach": 0}}
    folder = Session(spec_of("DQN", explore_var_spec=schedule, meta=meta), "run").launch().folder
    assert Saved(folder).load()[1].settings()["explore_var"] == pytest.approx(0.9)


@pytest.fixture
def imageio(monkeypatch):
    """What reads videos, on a machine with no display."""
    pytest.importorskip("imageio_ffmpeg")
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    return pytest.importorskip("imageio.v2")


def test_enjoy_records_a_video_where_there_is_no_display(capsys, imageio):
    Session(spec_of("Random", **SHORT), "run").run()
    *returns, video = call(capsys, "run", "_", "_", "enjoy@run")[1].splitlines()
    with imageio.get_reader(video.removeprefix("Video: ")) as reader:
        assert reader.count_frames() == sum(float(line.removeprefix("Return ")) for line in returns) > 20
        assert reader.get_data(0).std() > 0


def test_a_video_of_minatar_shows_each_cell_as_a_square(capsys, imageio):
    Session(spec_of("Random", "MinAtar/Breakout-v1", **SHORT), "run").run()
    video = call(capsys, "run", "_", "_", "enjoy@run")[1].splitlines()[-1]
    env = slm_lab.load_policy("run").make_env(render_mode="rgb_array")
    env.reset(seed=0)
    with imageio.get_reader(video.removeprefix("Video: ")) as reader:
        first = reader.get_data(0)
    assert first.shape == (400, 400, 3)
    np.testing.assert_allclose(first[20::40, 20::40], 255 * env.render(), atol=8)  # the encoding loses a little


WITHOUT_THE_LAB = """
import json, pickle, sys
import numpy as np, onnxruntime, torch
sys.modules["slm_lab"] = None
answers = {}
for name, episodes in pickle.load(open("episodes.pickle", "rb")).items():
    extra = {"slm_lab.json": ""}
    in_torch = torch.export.load(f"{name}.pt2", extra_files=extra).module()
    inputs, in_onnx = json.loads(extra["slm_lab.json"])["inputs"], onnxruntime.InferenceSession(f"{name}.onnx")
    runners = {
        "torch": lambda given: [x.numpy() for x in in_torch(*map(torch.from_numpy, given.values()))],
        "onnx": lambda given: in_onnx.run(None, given),
    }
    for kind, run in runners.items():
        answers[name, kind] = actions = []
        for episode in episodes:
            state = next(np.zeros(one["shape"]) for one in inputs if one["name"] == "state")
            for step in episode:
                values = step | {"state": state}
                action, state = run({one["name"]: np.array(values[one["name"]], one["dtype"]) for one in inputs})
                actions.append(action)
pickle.dump(answers, open("answers.pickle", "wb"))
"""
STACKED = {"name": "Pendulum-v1", "frame_stack": 3, "normalize_obs": True, "hide_obs": [2]}
EXPORTED = {
    "recurrent": spec_of("PPO", STACKED, net=RECURRENT | {"cell_type": "LSTM"}, time_horizon=50, **SHORT),
    "masked": spec_of("IQN", "Taxi-v4", net={"dueling": True, "noisy": True}, **SHORT),
    "tuple": spec_of("C51", "Blackjack-v1", net=RECURRENT, training_iter=1, **SHORT),
    "squashed": spec_of("SAC", "Pendulum-v1", training_start_step=190, **SHORT),
    "spherical": spec_of(
        "SimbaV2", "Pendulum-v1", net=RECURRENT | {"cell_type": "LRU"}, training_start_step=190, **SHORT
    ),
    "attending": spec_of("PQN", net=RECURRENT | {"cell_type": "Transformer"}, time_horizon=50, **SHORT),
    "quantiles": spec_of("QRDQN", net=RECURRENT | {"cell_type": "minGRU"}, training_iter=1, **SHORT),
    "images": spec_of("A2C", {"name": "ALE/Pong-v5", "image_downsize": [20, 20]}, **SHORT | {"frames": 40}),
}


@pytest.mark.slow
def test_exported_policies_take_the_same_actions_without_this_package(capsys):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    episodes, expected = {}, {}
    for name, spec in EXPORTED.items():
        Session(spec, name).run()
        for suffix in ("pt2", "onnx"):
            assert call(capsys, "export", name, "--out", f"{name}.{suffix}")[:2] == (0, f"{name}.{suffix}\n")
        policy, episodes[name], expected[name] = slm_lab.load_policy(name), [], []
        env = policy.make_env()
        for seed in range(3):
            (obs, info), steps, over = env.reset(seed=seed), [], False
            policy.reset()
            while not over and len(steps) < 200:
                parts = {f"obs.{i}": part for i, part in enumerate(obs)} if isinstance(obs, tuple) else {"obs": obs}
                steps.append(parts | {"action_mask": info.get("action_mask")})
                expected[name].append(policy(obs, action_mask=info.get("action_mask")))
                obs, _, over, _, info = env.step(expected[name][-1])
            episodes[name].append(steps)
    Path("episodes.pickle").write_bytes(pickle.dumps(episodes))
    subprocess.run([sys.executable, "-c", WITHOUT_THE_LAB], check=True)
    answers = pickle.loads(Path("answers.pickle").read_bytes())
    assert len(answers) == 2 * len(EXPORTED)
    for (name, _), actions in answers.items():
        np.testing.assert_allclose(np.array(actions), np.array(expected[name]), atol=1e-5, strict=True)


def test_a_killed_run_gives_its_best_session_and_its_checkpoints_weights(capsys):
    Session(spec_of("PPO", time_horizon=50, **SHORT), "run").run()
    last = call(capsys, "eval", "run", "--last", "--json", "--sample")[:2]
    summary, folder = summary_of("run"), RunFolder.open("run")
    seed = summary["trials"][0]["sessions"][0]["seed"]
    summary["trials"][0]["sessions"] = [{"index": i, "seed": seed, "status": "running"} for i in range(2)]
    folder.summary.write_text(json.dumps(summary))
    folder.weights(0, 0, best=False).unlink()
    folder.weights(0, 0, best=True).rename(folder.weights(0, 1, best=True))
    assert call(capsys, "eval", "run", "--last", "--json", "--sample", "--session", 0)[:2] == last
    assert "Use --last" in call(capsys, "eval", "run", "--session", 0)[2]
    folder.weights(0, 0, best=True).touch()
    folder.table(0, 1, "eval").write_text("total_reward\n1000\n1\n")
    assert "test_t0_s1_ckpt-best" in call(capsys, "eval", "run")[1]
    assert call(capsys, "export", "run", "--out", "run")[0] == 2


def test_a_run_that_nobody_is_writing_is_listed_as_killed(capsys):
    Session(spec_of("Random", frames=50), "data/run").run()
    folder = RunFolder.open("data/run")
    assert "finished" in call(capsys, "list", "runs")[1]
    folder.summary.write_text(json.dumps(summary_of("data/run") | {"status": "running"}))
    assert "killed" in call(capsys, "list", "runs")[1]
    with folder.locked():
        assert "running" in call(capsys, "list", "runs")[1]


def test_sampling_explores_as_much_as_the_end_of_training_did(capsys):
    def sampled(end_val):
        schedule = {"name": "linear_decay", "start_val": 1, "end_val": end_val, "start_step": 1000, "end_step": 2000}
        Session(spec_of("DQN", explore_var_spec=schedule, **SHORT), f"run{end_val}").run()
        return json.loads(call(capsys, "eval", f"run{end_val}", "--sample", "--json")[1])["returns"]

    assert sampled(0) == sampled(1)


def test_a_python_file_in_a_setting_is_the_one_in_the_current_folder(monkeypatch):
    def write_env(pay):
        Path("paid.py").write_text(
            "import gymnasium as gym\n"
            f"def make(): return gym.wrappers.TransformReward(gym.make('CartPole-v1'), lambda _: {pay})\n"
        )

    def evaluation():
        return slm_lab.evaluate(run, 1, sets=["env.name=paid.py:make"])["mean"]

    write_env(0)
    run = Path("run").resolve()
    Session(spec_of("PPO", {"name": "paid.py:make", "max_t": 3}, frames=8), run).run()
    assert evaluation() == 0
    write_env(7)
    with pytest.raises(slm_lab.InputError, match="has changed since the run began"):
        evaluation()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    write_env(5)
    assert evaluation() == 15
