"""`slm-lab export --out policy.c`."""

import ctypes
import math
import re
import shutil
import subprocess
import uuid
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import HERE, OFFLINE, RECURRENT, batched, call, problem, spec_of, with_agent
from torch import nn
from torch.nn import functional

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.experiment.control import Session
from slm_lab.net.layers import Activation
from slm_lab.runs.folder import RunFolder
from slm_lab.trained.c_export import files
from slm_lab.trained.c_export.header import Names
from slm_lab.trained.c_export.operations import NotExpressible
from slm_lab.trained.c_export.source import source_text

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

PROBES = HERE / "c_probes.py"
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wdouble-promotion", "-Wconversion", "-Wvla", "-Werror"]
ARM = "arm-none-eabi-gcc"
CORTEX_M4 = [ARM, "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"]
COMPILERS = [["gcc", "-O2"], ["clang"], CORTEX_M4]
SMALL = {"hid_layers": [16]}


def task(obs="vector", action="discrete", mask=(), **keys):
    return {"name": f"{PROBES}:Random", "kwargs": {"obs": obs, "action": action, "mask": list(mask)}} | keys


def trained(algorithm="PPO", env=None, dataset=None, meta=None, frames=128, **keys):
    """Trains for long enough to have statistics of the observations, and then moves the weights far."""
    fields = getattr(ALGORITHMS.get(algorithm), "Keys", ALGORITHMS["PPO"].Keys).model_fields
    quick = {"time_horizon": 40, "training_start_step": 124}
    keys = {key: value for key, value in quick.items() if key in fields and not dataset} | keys
    meta = {"eval_episodes": 1, "random_baseline": False} | (meta or {})
    spec = spec_of(algorithm, env or task(), frames=4 if dataset else frames, meta=meta, **keys)
    slm_lab.run(with_agent(spec, dataset=dataset) if dataset else spec, mode="dev", out="run")

    def far(name, tensor):
        if "normalizer" in name or "running_var" in name or not re.search("weight|bias|running_mean", name):
            return tensor
        return tensor + torch.randn(tensor.shape, generator=noise) * (
            tensor[0].numel() ** -0.5 if tensor.dim() > 1 else 0.1
        )

    noise = torch.Generator().manual_seed(0)
    change_weights(far)


def change_weights(change):
    (path,) = Path("run/model").glob("*best_net_model.pt")
    torch.save({name: change(name, tensor) for name, tensor in torch.load(path).items()}, path)


def export(capsys, *options, out="policy.c"):
    status, _, said = call(capsys, "export", "run", "--out", out, *options)
    assert status == 0, said
    return said


def assert_refused(capsys, words, status=2):
    code, printed, said = call(capsys, "export", "run", "--out", "new/policy.c")
    assert (code, printed, Path("new").exists()) == (status, "", False), said
    assert re.search(words, said), said


def assert_no_warning(source="policy.c"):
    for compiler in COMPILERS:
        if shutil.which(compiler[0]):
            subprocess.run([*compiler, *STRICT, "-c", source, "-o", "policy.o"], check=True)


class Compiled:
    """policy.c, called as its header says."""

    def __init__(self):
        library = Path(f"{uuid.uuid4()}.so").resolve()
        subprocess.run(["cc", "-shared", "-fPIC", "policy.c", "-o", library, "-lm"], check=True)
        self.step = ctypes.CDLL(library).policy_step
        self.sizes = {name: int(size) for name, size in re.findall(r"POLICY_(\w+) (\d+)", Path("policy.h").read_text())}
        self.state = np.zeros(self.sizes["STATE_SIZE"], np.float32)

    def __call__(self, obs, mask=None):
        obs = np.array(obs, np.float32)
        assert obs.shape == (self.sizes["OBS_SIZE"],)
        action = np.zeros(self.sizes["ACTION_SIZE"], np.float32)
        mask = None if mask is None else np.array(mask, np.uint8)
        self.step(obs.ctypes, self.state.ctypes, None if mask is None else mask.ctypes, action.ctypes)
        return action


def flat(nest):
    if isinstance(nest, dict | tuple):
        return np.concatenate([flat(part) for part in (nest.values() if isinstance(nest, dict) else nest)])
    return np.ravel(nest).astype(float)


def assert_same_actions(capsys, atol=1e-4):
    """Plays the loaded policy and the C function side by side, without the command's own check."""
    assert "Checked with" in export(capsys)
    assert_no_warning()
    compiled = Compiled()
    policy = slm_lab.load_policy("run")
    env = policy.make_env()
    actions = []
    for seed in range(3):
        obs, info = env.reset(seed=seed)
        policy.reset()
        compiled.state[:] = 0
        is_over = False
        while not is_over:
            action = policy(obs, info.get("action_mask"))
            actions.append((flat(action), compiled(flat(obs), info.get("action_mask"))))
            obs, _, terminated, truncated, info = env.step(action)
            is_over = terminated or truncated
    expected, actual = np.swapaxes(actions, 0, 1)
    spread = np.ptp(expected, axis=0)
    assert spread.any(), "a policy that always does the same shows nothing"
    assert (abs(actual - expected) <= atol * np.maximum(spread, abs(expected))).all()


@pytest.fixture(autouse=True)
def _a_short_check(monkeypatch):
    monkeypatch.setattr("slm_lab.trained.c_export.check._ENOUGH_STEPS", 60)


CONTINUOUS_ONLY = ("TD3", "CrossQ", "TQC", "REDQ", "DroQ", "SimbaV2", "TD3BC")
# MAPPO has a test of its own. A3C and IMPALA need more processes, and act with the code of ActorCritic.
FAMILIES = [name for name, cls in ALGORITHMS.items() if cls.has_nets and name not in ("MAPPO", "A3C", "IMPALA")]
QUICK = ("PPO", "Rainbow", "IQN", "SimbaV2")


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in FAMILIES])
def test_each_algorithms_default_policy_takes_the_same_actions(name, capsys):
    env = task(action="continuous" if name in CONTINUOUS_ONLY else "discrete")
    dataset = None
    if name in OFFLINE:
        Session(spec_of("Random", env, frames=1), "random").run()
        assert call(capsys, "record", "random", "--episodes", 2, "--out", "logs")[0] == 0
        dataset = "logs"
    trained(name, env, dataset, frames=512 if name in ("ActorCritic", "SIL") else 128)  # at least one round
    assert_same_actions(capsys)


CASES = {
    "parts, stacked, LSTM, mixed, masked": (
        "PPO",
        task("parts", "mixed", [4], frame_stack=3, hide_obs=[1, 4]),
        {"net": RECURRENT | {"cell_type": "LSTM", "rnn_num_layers": 2}},
    ),
    "from 5, masked, GRU": ("DQN", task(action="from 5", mask=[4]), {"net": RECURRENT}),
    "multi, masked": ("PPO", task(action="multi", mask=[3, 2]), {}),
    "binary": ("PPO", task(action="binary"), {}),
    "clipped": ("PPO", task(action="continuous", clip_obs=0.5), {}),
    "unbounded": ("PPO", task(action="unbounded"), {}),
    "whole": ("SoftActorCritic", task(action="whole"), {}),
    "beta": ("PPO", task(action="continuous"), {"action_pdtype": "Beta"}),
    "image, stacked": ("DQN", task("image", frame_stack=2), {"net": {"batch_norm": True}}),
    "image and vector": ("PPO", task("image and vector", "continuous"), {"net": {"batch_norm": True}}),
    "a user's net": ("PPO", task("image", "continuous"), {"net": {"type": f"{PROBES}:Vision"}}),
    "the manual's net": ("PPO", task(), {"net": {"type": f"{HERE.parent}/docs/examples/residual_net.py:ResidualNet"}}),
    "mask in obs": ("PPO", task("with mask"), {}),
    "dueling": ("DQN", task(), {"net": {"dueling": True, "batch_norm": True}}),
    "minGRU": ("PPO", task(action="continuous"), {"net": RECURRENT | {"cell_type": "minGRU"}}),
    "LRU": ("SimbaV2", task(action="continuous"), {"net": RECURRENT | {"cell_type": "LRU"}}),
    "Transformer": ("PPO", task(action="continuous"), {"net": RECURRENT | {"cell_type": "Transformer"}}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sample(4)
def test_spaces_memories_and_nets_take_the_same_actions(case, capsys):
    name, env, keys = CASES[case]
    trained(name, env, **keys)
    assert_same_actions(capsys)


def written_in_place(x):
    y = torch.ones(2, 12)
    before = x * y
    y[0, 2:5] = x[1, :3]
    y.mul_(2).masked_fill_(x > 2, -1)
    return before + y


TABLE = torch.arange(15.0).reshape(5, 3) ** 2
ACTIVATIONS = [getattr(nn, name)() for name in Activation.__args__] + [nn.GELU("tanh"), nn.Hardsigmoid()]
FUNCTIONS = [
    *ACTIVATIONS,
    *(getattr(torch, name) for name in ("atan", "ceil", "cos", "cosh", "erf", "exp", "exp2", "expm1", "floor", "neg")),
    *(getattr(torch, name) for name in ("round", "sign", "sin", "sinh", "square", "trunc", "reciprocal")),
    *(lambda x, name=name: getattr(x.abs(), name)() for name in ("log", "log10", "log1p", "log2", "sqrt", "rsqrt")),
    *(lambda x, name=name: getattr(x / 20, name)() for name in ("acos", "asin", "tan")),
    *(lambda x, name=name: getattr(x.round(), name)(1) for name in ("eq", "ne", "lt", "le", "gt", "ge")),
    *(lambda x, name=name: getattr(x[0], name)(x[1]) for name in ("atan2", "maximum", "minimum", "div")),
    *(lambda x, name=name: getattr(x, name)(1) for name in ("argmax", "argmin", "amin", "var", "std", "softmax")),
    lambda x: torch.stack([x.argmax(), x.max(), x.min(), x.t().amax(1)[3], (x > 9).any(), (x > -9).all()]),
    lambda x: torch.stack([(x > 0) & (x < 2), ~(x > 0) | (x > 3), (x > 0) + (x > 1), x.isnan(), x.long().bool()]),
    lambda x: torch.add(x, x[0], alpha=2) + torch.sub(x, x[1], alpha=3) + (1 - x) + x.abs() ** 1.5,
    lambda x: torch.addcmul(x, x, x[0], value=2) + x.lerp(x[0], 0.3) + x.clamp(max=1) + x.clamp(min=-1),
    lambda x: x.flip(0, 1) + x.roll(2, 1) + functional.pad(x[:, 3:], (1, 2), value=7),
    lambda x: (
        x.gather(1, x.argmax(1, keepdim=True)) + x[:, torch.tensor([3, -1])] + x.index_select(1, torch.tensor([2, 0]))
    ),
    lambda x: TABLE[x[:, :5].argmax(1)] + functional.embedding(x[:, :5].argmin(1), TABLE),
    lambda x: TABLE[x[:, :5].argmax(1), x[:, :3].argmax(1) - 3],
    lambda x: x.view(2, 3, 4) @ x.view(2, 4, 3),
    lambda x: x.repeat(1, 6).view(2, 9, 8) @ x.repeat(1, 6).view(2, 8, 9) / 10,
    lambda x: functional.conv1d(x[None], TABLE[:4].view(2, 2, 3) / 99, padding=1, stride=2),
    lambda x: functional.normalize(x) + functional.layer_norm(x, (12,)),
    written_in_place,
]


def as_c(function, size):
    """Writes a function of a flat tensor as policy.c, without a run."""

    def step(obs, state, mask):
        return [function(obs).float().reshape(-1), state + 1, state.sum() >= 0]

    step.example = lambda: [torch.ones(size), torch.zeros(1), torch.ones(0, dtype=torch.bool)]
    program = files.program_of(step)
    names = Names("policy")
    sizes = {"OBS": size, "STATE": 1, "ACTION": program.outputs[0].numel}
    lines = [f"#define POLICY_{name}_SIZE {value}\n" for name, value in sizes.items()]
    Path("policy.h").write_text("".join(lines) + f"{names.signature};\n")
    Path("policy.c").write_text(source_text(program, names))
    return program


@torch.no_grad()
def test_each_operation_gives_what_torch_gives():
    def results(obs):
        return [function(obs.view(2, 12)).float().flatten() for function in FUNCTIONS]

    as_c(lambda obs: torch.cat(results(obs)), 24)
    assert_no_warning()
    compiled = Compiled()
    for obs in 3 * torch.randn(5, 24, generator=torch.Generator().manual_seed(0)):
        expected = results(obs)
        actual = torch.from_numpy(compiled(obs.numpy())).split([len(part) for part in expected])
        for number, pair in enumerate(zip(actual, expected, strict=True)):
            torch.testing.assert_close(*pair, rtol=1e-5, atol=1e-5, msg=f"function {number}: {pair}")


def test_an_index_never_leaves_its_table():
    as_c(lambda obs: TABLE[obs.long(), 0], 4)
    assert Compiled()([1, 1e9, -1e9, math.nan]).tolist() == [9, 144, 0, 0]


def test_what_no_action_depends_on_is_left_out():
    used = nn.Linear(4, 2)
    unused = nn.Linear(4, 100)
    program = as_c(lambda obs: torch.cat([used(obs[None]), unused(obs[None]).sort().values], 1)[:, :2], 4)
    assert program.weight_bytes == 4 * (8 + 2)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda obs: obs.to(torch.uint8) * 2, "computes in torch.uint8"),
        (lambda obs: obs.view(torch.int32) + 1, "reads the bits"),
        (lambda obs: obs.long() + 2**24 + 1 + torch.tensor(2**24 + 1), "the number 16777217"),
        (lambda obs: obs.double() * 1e50, r"the number 1e\+50"),
        (lambda obs: (obs[:1] * torch.ones(1_000_001)).sum(), "on the stack, and the limit is 1,000,000"),
        (lambda obs: obs[None] @ torch.arange(5_000_004.0).view(4, -1), "weights, and the limit is 5,000,000"),
    ],
)
def test_what_float32_or_a_stack_cannot_hold_is_refused(function, words):
    with pytest.raises(NotExpressible, match=words):
        as_c(function, 4)


@pytest.mark.skipif(not shutil.which(ARM), reason="gcc-arm-none-eabi is not installed")
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_default_ppo_policy_fits_a_cortex_m4_with_64_kb(env, capsys):
    trained("PPO", env)
    export(capsys, "--no-check")
    Path("main.c").write_text(
        '#include "policy.h"\n'
        "float obs[POLICY_OBS_SIZE], state[POLICY_STATE_SIZE], action[POLICY_ACTION_SIZE];\n"
        "int main(void) { for (;;) policy_step(obs, state, 0, action); }\n"
    )
    link = ["main.c", "policy.c", "--specs=nano.specs", "--specs=nosys.specs", "-lm", "-o", "image.elf"]
    subprocess.run([*CORTEX_M4, *STRICT, *link], check=True)
    text, data, bss = sizes_of("image.elf")
    print(f"{env}: flash {text + data}, RAM {data + bss}")
    assert 4 * 64 * 64 < text + data + bss + Compiled().sizes["STACK_BYTES"] < 64_000

    for level in ("-O0", "-Os", "-O3"):
        subprocess.run([*CORTEX_M4, level, "-fstack-usage", "-c", "policy.c"], check=True)
        *_, used, kind = Path("policy.su").read_text().split()
        assert (int(used) <= Compiled().sizes["STACK_BYTES"], kind) == (True, "static")
    assert sizes_of("policy.o")[1:] == [0, 0]  # it keeps nothing in RAM
    needs = subprocess.check_output(["arm-none-eabi-nm", "-uj", "policy.o"], text=True).split()
    assert set(needs) <= {"tanhf", "expf", "logf", "memcpy", "memset"}  # so no doubles


def sizes_of(file):
    return [int(size) for size in subprocess.check_output(["arm-none-eabi-size", file], text=True).split()[6:9]]


def test_bad_input_gives_nan_and_keeps_the_state(capsys):
    trained("PPO", task(action="multi", mask=[3, 2], hide_obs=[2], frame_stack=2), net=RECURRENT)
    export(capsys, "--no-check")
    compiled = Compiled()
    obs = [0.5, 300, 0]
    compiled(obs)
    state = compiled.state.copy()
    bad_calls = [([value, 300, 0], None) for value in (math.nan, math.inf, -math.inf)]
    for arguments in [*bad_calls, (obs, [0] * 5), (obs, [1, 1, 1, 0, 0])]:
        assert np.isnan(compiled(*arguments)).all()
        assert (compiled.state == state).all()
    assert compiled(obs, [0, 0, 255, 2, 0]).tolist() == [1, 10]
    assert compiled(obs, [1, 0, 0, 0, 1]).tolist() == [-1, 11]

    results = []
    for arguments in [(obs, None), (obs, [1] * 5), ([0.5, 300, math.nan], None)]:
        compiled.state[:] = state
        results.append([*compiled(*arguments), *compiled.state])
    assert results[0] == results[1] == results[2]


def test_scores_that_overflow_give_nan():
    as_c(lambda obs: (obs * 1e30 - obs[0] * 1e30).argmax(), 3)
    assert Compiled()([1, 2, 0]) == 1
    assert np.isnan(Compiled()([1e10, 2, 0]))


def test_the_header_says_how_to_call_it(capsys):
    meta = {"obs_names": ["charge", "kelvin", "drift"]}
    trained("PPO", task(action="mixed", mask=[4], hide_obs=[2], frame_stack=2), net=SMALL, meta=meta)
    said = export(capsys, out="fw/2nd heat-pump.c")
    assert_no_warning("fw/2nd heat-pump.c")
    header = re.sub(" +", " ", Path("fw/2nd heat-pump.h").read_text())
    for line in [
        "obs[1] obs.kelvin\n",
        "obs[2] obs.drift: not read",
        "mask[0..3] action.kind, from 1 to 4",
        "action[1] action.amount.1: a number from 10 to 20",
        "action[2] action.count: a whole number from 0 to 200",
        "action[3] action.kind: a whole number from 1 to 4",
        "#define POLICY_2ND_HEAT_PUMP_OBS_SIZE 3\n",
        "#define POLICY_2ND_HEAT_PUMP_STATE_SIZE 4\n",
        "void policy_2nd_heat_pump_step(const float *obs, float *state, const unsigned char *mask, float *action);",
    ]:
        assert line in header
    sizes = re.findall(r"float \w+\[(\d+)\] = {", Path("fw/2nd heat-pump.c").read_text())
    assert f"Size: {4 * sum(map(int, sizes)):,} bytes of weights" in said


def test_names_stay_inside_their_comment(capsys):
    trained("PPO", task("odd names"), net=SMALL)
    export(capsys)
    assert_no_warning()
    header = Path("policy.h").read_text()
    assert "obs.a* /b" in header
    assert header.count("*/") == header.count("/*") == 2


def test_only_files_that_an_export_wrote_are_replaced(capsys):
    trained(net=SMALL)
    for name in ("policy.c", "policy.h"):
        Path(name).write_text("mine")
        status, _, said = call(capsys, "export", "run", "--out", "policy.c")
        assert (status, f"{name} exists" in said) == (2, True)
        assert [path.read_text() for path in Path().glob("*policy*")] == ["mine"]
        Path(name).unlink()
    for options in (['a"b.c'], ["math.c"], ["policy.C"], ["policy.h"], ["policy.c", "--onnx"]):
        assert call(capsys, "export", "run", "--out", *options)[0] == 2
    assert [path.name for path in Path().iterdir()] == ["run"]

    assert call(capsys, "export", "run", "--out", "policy.c", "--no-check")[:2] == (0, "policy.c\npolicy.h\n")
    best = Path("policy.c").read_text()
    export(capsys, "--last", "--no-check")
    assert Path("policy.c").read_text() != best


def test_without_a_compiler_it_says_that_it_did_not_check(capsys, monkeypatch):
    trained(net=SMALL)
    assert "Not checked against the policy: --no-check" in export(capsys, "--no-check")
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "Not checked against the policy: no-such-compiler cannot build" in export(capsys)
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", "")
    assert "Not checked against the policy: no C compiler was found" in export(capsys)


@pytest.mark.parametrize(
    ("algorithm", "env", "net", "words"),
    [
        ("PPO", task(), {"type": f"{PROBES}:Sorting"}, "the operation aten.sort"),
        (f"{PROBES}:Jittery", task(), SMALL, "draws random numbers"),
        (f"{PROBES}:Branching", task(), SMALL, r"depends on a tensor's value.*c_probes.py, line"),
        (f"{PROBES}:Averaging", task(), SMALL, "changes one of its own tensors"),
        ("PPO", task("time"), SMALL, "would round obs.1 by more than 1%"),
        ("PPO", task("tiny"), SMALL, "would round obs.0"),
        ("PPO", task("text"), SMALL, "obs.order is text"),
        ("PPO", task(action="narrow"), SMALL, "cannot tell apart the values of action.0"),
        ("PPO", task(action="huge"), SMALL, "cannot tell apart the values of action.0"),
    ],
)
@pytest.mark.sample(3)
def test_what_c_cannot_express_is_refused_by_name(algorithm, env, net, words, capsys):
    trained(algorithm, env, net=net)
    assert_refused(capsys, words)


def test_a_float64_offset_keeps_all_that_a_float32_input_has(capsys):
    trained("PPO", task("offset", "continuous"), net=SMALL)
    assert RunFolder.open("run").read_spaces(0).obs.dtype == "float64"
    export(capsys)
    assert re.search(r"obs.1: a float rounds it by up to 0\.3\d% of", Path("policy.h").read_text())
    obs = [0.5, 30000.5]
    np.testing.assert_allclose(Compiled()(obs), slm_lab.load_policy("run")(obs), rtol=1e-5)


@pytest.mark.parametrize("action", ["discrete", "continuous", "whole"])
def test_a_file_that_acts_otherwise_fails_the_check(action, capsys):
    trained(f"{PROBES}:Alternating", task(action=action), net=SMALL)
    assert_refused(capsys, r"and the policy take different actions: at step \d+ of episode 0, action.\d is", status=1)


@pytest.mark.parametrize(("gap", "status"), [(1e-6, 0), (1e-3, 1)])
def test_only_a_near_tie_may_go_the_other_way(gap, status, capsys, monkeypatch):
    def change(name, tensor):
        if "advantages" not in name:
            return tensor
        return torch.tensor([0, gap, -1, -1]) if "bias" in name else 0 * tensor

    def without_the_gap(*arguments):
        return source_text(*arguments).replace(f"{np.float32(gap)!s}f", "0.0f")

    trained("DQN", net=SMALL | {"dueling": False})
    change_weights(change)
    monkeypatch.setattr(files, "source_text", without_the_gap)
    code, _, said = call(capsys, "export", "run", "--out", "policy.c")
    assert (code, "80 actions over 2 episodes, except for 80 near ties" in said) == (status, status == 0), said


def test_a_null_mask_is_the_one_in_the_observation(capsys):
    trained("PPO", task("with mask"), net=SMALL)
    export(capsys, "--no-check")
    compiled = Compiled()
    assert [compiled([*mask, 0.5, 0.5]).item() for mask in np.eye(4)] == [0, 1, 2, 3]
    assert np.isnan(compiled([0, 0, 0, 0, 0.5, 0.5]))


def test_a_batched_environment_is_played_too(capsys):
    trained("PPO", batched("Cue") | {"num_envs": 2}, net=RECURRENT)
    assert "Checked with" in export(capsys)


def test_one_agent_of_several(capsys):
    trained(
        "MAPPO",
        problem(
            "Shifts",
            odd=True,
        )
        | {"frame_stack": 2},
        net=RECURRENT,
    )
    assert_refused(capsys, "Choose the agent with --agent")
    assert "the policy on 84 actions over 12 episodes" in export(capsys, "--agent", "whole")
    assert "the policy on 24 actions over 12 episodes" in export(capsys, "--agent", "late")
    policy = slm_lab.load_policy("run").agents["late"]
    compiled = Compiled()
    for cue in (0, 1, 1):
        obs = {"cue": cue, "noise": np.ones(4)}
        np.testing.assert_allclose(compiled(flat(obs)), policy(obs), atol=1e-5)


def test_privileged_observations_are_not_read(capsys):
    env = {"name": f"{HERE / 'policy/privileged_envs.py'}:Noise", "kwargs": {"space": "nested"}, "frame_stack": 2}
    spec = spec_of("PPO", env, frames=32, time_horizon=16, meta={"eval_episodes": 1})
    slm_lab.run(with_agent(spec, privileged_obs=["sim", "joints.2"]), mode="dev", out="run")
    assert "Checked with" in export(capsys)
    assert_no_warning()
    compiled = Compiled()
    policy = slm_lab.load_policy("run")
    for joints in ([1, -2, 0], [-3, 4, 0]):
        obs = np.full(compiled.sizes["OBS_SIZE"], np.nan)
        obs[:2] = joints[:2]
        np.testing.assert_allclose(compiled(obs), policy({"joints": np.array(joints)}), atol=1e-6)


def test_text_that_only_the_critic_sees_is_no_obstacle(capsys):
    spec = spec_of("PPO", task("text"), net=SMALL, frames=40, time_horizon=40, meta={"eval_episodes": 1})
    slm_lab.run(with_agent(spec, privileged_obs=["order"]), mode="dev", out="run")
    assert "Checked with" in export(capsys)
    assert "obs[2..129] obs.order: not read" in Path("policy.h").read_text()


@pytest.mark.parametrize("name", ["PPO", "SimbaV2"])
@pytest.mark.sample(1)
def test_a_policy_that_was_trained_toward_a_constraint(name, capsys):
    meta = {"metrics": {"wear": "sum"}, "objective": {"subject_to": {"wear": {"at_most": 1}}}}
    trained(name, task(action="continuous"), meta=meta)
    assert_same_actions(capsys)
    assert "which breaks" in export(capsys, "--no-check")
