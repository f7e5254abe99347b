"""With `meta.eval_sample`, whatever uses saved weights draws its actions as evaluation did."""

import ctypes
import json
import re
import shutil
import subprocess
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import HERE, RECURRENT, call, probe, problem, spec_of, summary_of, write_spec
from scipy import stats

import slm_lab
from slm_lab.lib.derive import derive
from slm_lab.runs.folder import RunFolder
from slm_lab.trained import enjoy
from slm_lab.trained.c_export import files
from slm_lab.trained.c_export.source import source_text
from slm_lab.trained.saved import Saved

pytestmark = pytest.mark.usefixtures("in_process")
needs_c = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

PROBES = HERE / "c_probes.py"
SMALL = {"hid_layers": [16]}
COIN = probe("LastActionPays")  # an untrained policy earns 0 or 1 if it is greedy, and about 0.5 if it samples
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wdouble-promotion", "-Wconversion", "-Wshadow", "-Werror"]
OBSERVATIONS = np.float32([[0.9, 281, 0], [-0.5, 310, 1e-3]])
DRAWS = 2000
FADING = {"name": "linear_decay", "start_val": 1, "end_val": 0, "end_step": 300}
PPO = {"time_horizon": 40, "net": SMALL}
REPLAY = {"training_start_step": 120, "net": SMALL}


def sampled(algorithm="PPO", env=COIN, out="run", frames=20, meta=None, **keys):
    meta = {"eval_sample": True, "eval_episodes": 40, "random_baseline": False} | (meta or {})
    keys = {"net": SMALL} | keys
    slm_lab.run(spec_of(algorithm, env, frames=frames, meta=meta, **keys), out=out, workers=1)
    return summary_of(out)["trials"][0]["sessions"]


def test_eval_repeats_the_scores_of_training_and_says_how_it_played(capsys):
    [session] = sampled(meta={"test_env": {}})
    again = slm_lab.evaluate("run", 40, seed=session["seed"])
    assert (again["policy"], again["returns"]) == ("sampled", session["eval_episodes"]["values"]["return"])
    assert 0.2 < session["test_return"] == slm_lab.evaluate("run", on="test")["mean"] < 0.8
    assert "30 sampled episodes" in call(capsys, "eval", "run")[1]
    assert "40 sampled episodes" in Path("run/report.html").read_text()
    assert "samples its actions" in call(capsys, "check", next(Path("run").glob("*_spec.json")))[1]

    greedy = slm_lab.evaluate("run", sets=["meta.eval_sample=false"])
    assert (greedy["policy"], greedy["std"]) == ("greedy", 0)


def test_schedules_are_as_they_were_when_the_weights_were_scored():
    """Epsilon falls, and these weights never learn. Whichever is best, an evaluation comes between two rounds."""
    keys = {"explore_var_spec": FADING, "training_frequency": 70, "training_start_step": 0, "noise_steps_spec": None}
    net = SMALL | {"optim_spec": {"lr": 1e-12}}
    meta = {"eval_frequency": 100, "max_session": 2, "objective": {"goal": "min"}, "eval_episodes": 100}
    env = probe("Offset") | {"num_envs": 1, "normalize_obs": False}
    sessions = sampled("DQN", env, frames=300, meta=meta, net=net, **keys)
    assert any(session["best_frame"] < 300 for session in sessions)
    for session in sessions:
        which = {"episodes": 100, "session": session["index"]}
        for sample in (False, True):
            best = slm_lab.evaluate("run", seed=session["seed"], sample=sample, **which)
            assert best["mean"] == session["best_eval_return"]
        assert slm_lab.evaluate("run", seed=session["seed"], best=False, **which)["mean"] == session["eval_return"]
        assert slm_lab.evaluate("run", seed=derive(1, "shared"), **which)["mean"] == session["shared_return"]
        epsilon = 1 - session["best_frame"] // 70 * 70 / 300
        chances = slm_lab.load_policy("run", session=session["index"]).probabilities([1000.0])
        assert chances.min() == pytest.approx(epsilon / 2)


def test_a_loaded_policy_samples_unless_it_is_told_not_to():
    sampled()
    policy = slm_lab.load_policy("run", seed=0)
    observations = np.ones((DRAWS, 5), np.float32)
    chances = policy.probabilities(observations[0])
    assert policy.batch(observations).mean() == pytest.approx(chances[1], abs=0.04)
    assert {policy(observations[0]) for _ in range(30)} == {0, 1}
    assert {policy(observations[0], sample=False) for _ in range(30)} == {chances.argmax()}


def test_probabilities_that_would_leave_out_a_nets_noise_are_refused():
    sampled("DQN", net=SMALL | {"noisy": True})
    with pytest.raises(ValueError, match="noisy layers"):
        slm_lab.load_policy("run").probabilities(np.ones(5))


def test_a_recording_and_its_estimate_sample(capsys):
    minari = pytest.importorskip("minari")
    sampled()
    assert call(capsys, "record", "run", "--out", "logs", "--episodes", 200)[0] == 0
    episodes = list(minari.MinariDataset("logs/data"))
    assert [episode.rewards.sum() for episode in episodes] == slm_lab.evaluate("run", 200)["returns"]
    assert episodes[0].infos["probability"][1:] == pytest.approx(0.5, abs=0.1)

    estimate = slm_lab.evaluate("run", logs="logs")
    assert (estimate["policy"], estimate["mean"]) == ("sampled", pytest.approx(0.5, abs=0.15))
    greedy = slm_lab.evaluate("run", logs="logs", sets=["meta.eval_sample=false"])
    assert greedy["policy"] == "greedy"


def test_a_run_without_a_simulator_is_estimated_as_it_samples():
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=1000)
    rows = [f"{step // 5},{rng.normal()},{'ab'[action]},{action}" for step, action in enumerate(actions)]
    Path("logs.csv").write_text("\n".join(["day,level,choice,profit", *rows]))
    logs = {"table": "logs.csv", "episode": "day", "obs": ["level"], "action": ["choice"], "reward": "profit"}
    logs["discrete"] = True
    agent = {"algorithm": {"name": "BC"}, "dataset": logs, "net": SMALL}
    meta = {"random_seed": 1, "compile": False, "eval_sample": True}
    slm_lab.run({"agent": agent, "env": {"max_frame": 10}, "meta": meta}, out="run")
    [session] = summary_of("run")["trials"][0]["sessions"]
    assert slm_lab.evaluate("run")["mean"] == session["eval_return"] == pytest.approx(2.5, abs=0.5)
    assert slm_lab.evaluate("run", sets=["meta.eval_sample=false"])["mean"] != session["eval_return"]


def test_watching_samples(monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    sampled()
    returns = []
    enjoy.enjoy(Saved(RunFolder.open("run")), 20, returns.append)
    assert set(returns) == {0, 1}


def test_runs_that_differ_in_the_key_are_two_methods_on_one_task(capsys):
    sampled(out="drawn")
    sampled(out="plain", meta={"eval_sample": False})
    status, printed, _ = call(capsys, "compare", "drawn", "plain")
    assert (status, "PPO (eval_sample=true)" in printed, "PPO (eval_sample=false)" in printed) == (0, True, True)
    assert "Actions are sampled for drawn, and greedy for the rest." in call(capsys, "eval", "drawn", "plain")[1]
    rows = json.loads(call(capsys, "eval", "drawn", "plain", "--json")[1])
    assert [(row["policy"], row["std"] > 0) for row in rows] == [("sampled", True), ("greedy", False)]


def test_a_search_and_a_study_may_vary_the_key():
    meta = {"eval_episodes": 40, "random_baseline": False}
    search = spec_of("PPO", COIN, frames=20, net=SMALL, meta=meta | {"search_confirm": {"trials": 0}})
    search["test"]["search"] = {"meta.eval_sample__grid_search": [False, True]}
    slm_lab.run(search, mode="search", out="search", workers=1)
    study = spec_of("PPO", COIN, frames=20, net=SMALL, meta=meta | {"max_session": 1})
    study["test"]["study"] = {"variants": {"greedy": {}, "sampled": {"meta.eval_sample": True}}}
    slm_lab.run(write_spec(study), mode="study", out="study", workers=1)
    cells = [summary_of(cell)["trials"][0] for cell in sorted(Path("study/cells").iterdir())]
    for trials in (summary_of("search")["trials"], cells):
        assert [0 < trial["sessions"][0]["eval_return"] < 1 for trial in trials] == [False, True]


# Export


def exportable(algorithm, action="discrete", mask=(), spread=1, **keys):
    """Trains briefly, and then moves the weights so that the probabilities are uneven and follow the inputs."""
    env = {"name": f"{PROBES}:Random", "kwargs": {"action": action, "mask": list(mask)}}
    sampled(algorithm, env, frames=128, meta={"eval_episodes": 1}, **keys)
    [path] = Path("run/model").glob("*best_net_model.pt")
    noise = torch.Generator().manual_seed(0)
    weights = torch.load(path)
    for name, tensor in weights.items():
        if "weight" in name and tensor.dim() > 1 and "sigma" not in name:
            tensor += spread * torch.randn(tensor.shape, generator=noise) * tensor.shape[1] ** -0.5
    torch.save(weights, path)


class InC:
    def __init__(self, path):
        library = Path(f"{uuid.uuid4()}.so").resolve()
        subprocess.run(["cc", *STRICT, "-shared", "-fPIC", path, "-o", library, "-lm"], check=True)
        self.step = ctypes.CDLL(library).policy_step
        self.sizes = {name: int(size) for name, size in re.findall(r"POLICY_(\w+) (\d+)", Path("policy.h").read_text())}
        self.state_size = self.sizes["STATE_SIZE"]
        self.rng = np.random.default_rng(0)

    def __call__(self, obs, state, mask=None, uniform=None):
        size = self.sizes["UNIFORM_SIZE"]
        uniform = self.rng.random(size, np.float32) if uniform is None else np.full(size, uniform, np.float32)
        action = np.zeros(self.sizes["ACTION_SIZE"], np.float32)
        state = state.copy()
        self.step(obs.ctypes, state.ctypes, None if mask is None else mask.ctypes, uniform.ctypes, action.ctypes)
        return action, state


class InTorch:
    def __init__(self, path):
        extra = {"slm_lab.json": ""}
        self.module = torch.export.load(path, extra_files=extra).module()
        [self.state_size] = json.loads(extra["slm_lab.json"])["inputs"][1]["shape"]
        torch.manual_seed(0)

    def __call__(self, *inputs):
        *parts, state = self.module(*map(torch.from_numpy, inputs))
        return np.concatenate([part.numpy().ravel() for part in parts]), state.numpy()


class InOnnx:
    def __init__(self, path):
        import onnxruntime

        onnxruntime.set_seed(1)
        self.session = onnxruntime.InferenceSession(path)
        [self.state_size] = self.session.get_inputs()[1].shape

    def __call__(self, *inputs):
        names = [each.name for each in self.session.get_inputs()]
        *parts, state = self.session.run(None, dict(zip(names, inputs, strict=True)))
        return np.concatenate([part.ravel() for part in parts]), state


def exported(capsys, suffix):
    if suffix == "onnx":
        pytest.importorskip("onnxruntime")
        pytest.importorskip("onnxscript")
    status, _, said = call(capsys, "export", "run", "--out", f"policy.{suffix}")
    assert status == 0, said
    assert suffix != "c" or "Checked with" in said
    return {"c": InC, "pt2": InTorch, "onnx": InOnnx}[suffix](f"policy.{suffix}")


def second_actions(file, *mask):
    """Returns many draws of an episode's second action."""
    _, state = file(OBSERVATIONS[0], np.zeros(file.state_size, np.float32), *mask)
    return np.array([file(OBSERVATIONS[1], state, *mask)[0] for _ in range(DRAWS)])


@pytest.fixture(autouse=True)
def _a_short_check(monkeypatch):
    monkeypatch.setattr("slm_lab.trained.c_export.check._ENOUGH_STEPS", 60)


FORMATS = [pytest.param("c", marks=needs_c), "pt2", pytest.param("onnx", marks=pytest.mark.slow)]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("algorithm", "action", "mask", "keys"),
    [
        ("PPO", "discrete", [[1, 0, 1, 1]], PPO | {"net": RECURRENT, "spread": 3}),
        ("PPO", "multi", [[1, 1, 0], [1, 1]], PPO),
        ("DQN", "discrete", [[1, 1, 1, 0]], REPLAY | {"explore_var_spec": FADING}),
        ("SAC", "discrete", [[0, 1, 1, 1]], REPLAY),
    ],
)
@pytest.mark.sample(3)
def test_a_files_frequencies_are_the_policys_probabilities(algorithm, action, mask, keys, suffix, capsys):
    exportable(algorithm, action, map(len, mask), **keys)
    mask = np.concatenate(mask).astype(bool)
    policy = slm_lab.load_policy("run")
    policy(OBSERVATIONS[0], mask)
    chances = policy.probabilities(OBSERVATIONS[1], mask)
    actions = second_actions(exported(capsys, suffix), mask).astype(int)
    if action == "multi":  # the joint frequencies, so that choices which shared their numbers would show
        chances = np.outer(*chances).ravel()
        actions = (actions - [-1, 10]) @ [2, 1]
    counts = np.bincount(actions.ravel(), minlength=len(chances))
    is_allowed = chances > 0
    assert 1.3 / is_allowed.sum() < chances.max() < 0.95, "neither uniform nor greedy play may pass"
    assert not counts[~is_allowed].any()
    assert stats.chisquare(counts[is_allowed], DRAWS * chances[is_allowed]).pvalue > 0.001


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("algorithm", "action", "keys"),
    [
        ("PPO", "mixed", PPO),
        pytest.param("PPO", "continuous", PPO | {"action_pdtype": "Beta"}, marks=pytest.mark.slow),
        ("SAC", "continuous", REPLAY),
        pytest.param("TD3", "continuous", REPLAY, marks=pytest.mark.slow),
        pytest.param(
            "IQN", "discrete", REPLAY | {"net": SMALL | {"noisy": True, "noisy_sigma": 5}}, marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.sample(2)
def test_a_files_actions_are_distributed_as_the_policys(algorithm, action, keys, suffix, capsys):
    exportable(algorithm, action, **keys)
    drawn = slm_lab.load_policy("run", seed=0).batch(OBSERVATIONS[[1] * DRAWS])
    if action == "mixed":
        drawn = np.array([np.concatenate([np.ravel(part) for part in each.values()]) for each in drawn])
    actions = second_actions(exported(capsys, suffix))
    for ours, theirs in zip(actions.T, drawn.reshape(DRAWS, -1).T, strict=True):
        assert np.ptp(theirs) > 0
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 0.001


@needs_c
def test_c_keeps_to_the_mask_at_both_ends_of_the_range_and_refuses_numbers_outside_it(capsys):
    exportable("PPO", mask=[4], **PPO)
    file = exported(capsys, "c")
    assert "const float *uniform, float *action" in Path("policy.h").read_text()
    inputs = (OBSERVATIONS[0], np.zeros(1, np.float32), np.array([0, 0, 1, 0], bool))
    assert [file(*inputs, uniform=end)[0] for end in (0, 1)] == [2, 2]
    assert np.isnan([file(*inputs, uniform=wrong)[0] for wrong in (-0.1, 7, np.nan)]).all()


@needs_c
def test_c_samples_for_agents_that_share_a_net(capsys):
    sampled("MAPPO", problem("Shifts"), frames=40, meta={"eval_episodes": 1})
    assert "Checked with" in call(capsys, "export", "run", "--out", "policy.c")[2]


@needs_c
def test_a_c_file_that_misreads_its_random_numbers_fails_the_check(capsys, monkeypatch):
    exportable("PPO", **PPO)
    monkeypatch.setattr(files, "source_text", lambda *given: source_text(*given).replace("uniform[i0]", "uniform[0]"))
    status, _, said = call(capsys, "export", "run", "--out", "policy.c")
    assert (status, "and the policy take different actions" in said) == (1, True)


@pytest.mark.parametrize("out", [pytest.param("policy.c", marks=needs_c), "policy.pt2"])
def test_a_draw_that_no_file_can_make_is_refused_by_name_and_the_greedy_policy_is_not(out, capsys):
    exportable(f"{PROBES}:Multinomial", **PPO)
    status, _, said = call(capsys, "export", "run", "--out", out)
    assert (status, "samples with multinomial" in said, Path(out).exists()) == (2, True, False)
    assert call(capsys, "export", "run", "--out", out, "--set", "meta.eval_sample=false")[0] == 0


@pytest.mark.parametrize("suffix", FORMATS[1:])
def test_only_a_file_that_an_export_wrote_or_an_empty_one_is_replaced(suffix, capsys):
    exportable("PPO", **PPO)
    path = Path(f"policy.{suffix}")
    path.touch()
    exported(capsys, suffix)
    exported(capsys, suffix)
    with zipfile.ZipFile("other", "w") as archive:
        archive.writestr("model/weights", "mine")
    for content in (b"mine", b"\x08\x07", Path("other").read_bytes()):  # the second is an ONNX model
        path.write_bytes(content)
        status, _, said = call(capsys, "export", "run", "--out", path)
        assert (status, "did not write it" in said, path.read_bytes()) == (2, True, content)
