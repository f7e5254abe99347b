"""Sessions on a pretend GPU. They must mix no devices, and leave just what they leave on the CPU."""

import numpy as np
import pytest
import torch
from helpers import (
    HERE,
    LEARNERS,
    OFFLINE,
    RECURRENT,
    batched,
    call,
    digests,
    game,
    problem,
    spec_of,
    start,
    summary_of,
    with_agent,
)
from pretend_cuda import CUDA, pretend_cuda
from resuming import record, reopened, small

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.kernel import GraphCompiler

pytestmark = pytest.mark.integration
PLAIN = {"hid_layers": [8], "gpu": True}
SHORT_MEMORY = RECURRENT | {"seq_len": 3, "gpu": True}
BRIEF = {"eval_frequency": 60, "eval_max_t": 6, "checkpoint_frequency": 50}


def brief(name, env="CartPole-v1", *, net=PLAIN, meta=None, **keys):
    return small(name, env, frames=100, net=net, meta=BRIEF | (meta or {}), **keys)


def with_meta(spec, **meta):
    return {"test": spec["test"] | {"meta": spec["test"]["meta"] | meta}}


def assert_is_as_on_the_cpu(spec, caplog, **meta):
    """Trains on the pretend device, where it loses some frames and resumes. Returns the device and the session."""
    expected = record(start(spec))
    with pretend_cuda() as device:
        session = start(with_meta(spec, **meta))
        assert all(weight.is_cuda for weight in session.algorithm.weights().values())
        session.advance(60)
        session = reopened(session)
        assert 0 < session.frame < 60
        assert record(session) == expected
    assert session.algorithm.gradient_steps
    assert "without a CUDA graph" not in caplog.text
    assert any(graph.replays for graph in device.graphs) == meta.get("cuda_graphs", False)
    return device, session


def on_device(*shape):
    return torch.ones(shape, device=CUDA)


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        (lambda: on_device(2) + torch.ones(2), "mixes devices"),
        (lambda: torch.nn.Linear(2, 2)(on_device(2)), "mixes devices"),
        (lambda: torch.stack([on_device(), torch.ones(())]), "mixes devices"),
        (lambda: torch.zeros(()).add_(on_device()), "mixes devices"),
        (lambda: torch.ones(2)[on_device(2).long()], "indexed from the device"),
        (lambda: on_device(2).exp()[1:].numpy(), "NumPy cannot read"),
        (lambda: np.asarray(torch.ones(2).to(CUDA)), "NumPy cannot read"),
        (lambda: torch.rand(2, generator=torch.Generator(CUDA)), "generator of another device"),
        (lambda: torch.rand(2, generator=torch.Generator(), device=CUDA), "generator of another device"),
        (lambda: torch.rand(2, device=CUDA), "global generator"),
        (lambda: GraphCompiler(CUDA).capture(lambda: on_device().item(), []), "waits for a value"),
        (lambda: GraphCompiler(CUDA).capture(lambda: on_device(2).cpu(), []), "not pinned"),
        (lambda: GraphCompiler(CUDA).capture(lambda: torch.ones(2), []), "on the host"),
    ],
)
def test_the_pretend_device_refuses_what_cuda_would_even_if_the_error_is_caught(mistake, fault):
    with pytest.raises(AssertionError), pretend_cuda() as device, pytest.raises(RuntimeError):
        mistake()
    assert len(device.faults) == 1
    assert fault in device.faults[0]


def test_its_memory_is_apart_from_the_hosts_and_its_graphs_freeze_python():
    with pretend_cuda():
        array = np.zeros(1, np.float32)
        total = torch.as_tensor(array, device=CUDA)
        amounts = [1.0]
        replay, _ = GraphCompiler(CUDA).capture(lambda: total.add_(amounts[0]), [])
        copy = total.numpy(force=True)
        amounts[0] = 10.0
        replay()
        replay()
        assert (array.item(), copy.item(), total.item()) == (0, 0, 2)


def task_of(name, net):
    actions = ALGORITHMS[name].actions
    is_continuous = "discrete" not in actions or (net is SHORT_MEMORY and "continuous" in actions)
    return "Pendulum-v1" if is_continuous else "Taxi-v4"  # which has masks


QUICK = [("PPO", "plain"), ("Rainbow", "recurrent"), ("SAC", "plain")]


@pytest.mark.parametrize(
    ("name", "net"),
    [
        pytest.param(name, net, marks=() if (name, net) in QUICK else pytest.mark.slow)
        for name in LEARNERS
        for net in ("plain", "recurrent")
    ],
)
def test_every_algorithm(name, net, caplog):
    """A function runs plainly twice before it is captured, so graphs try both ways."""
    net = PLAIN if net == "plain" else SHORT_MEMORY
    keys = {"memory": {"name": "OnPolicyBatchReplay"}} if name == "Reinforce" else {}
    keys |= {"num_step_returns": 5} if name == "A3C" else {}
    keys |= {"training_frequency": 8} if "training_frequency" in ALGORITHMS[name].Keys.model_fields else {}
    assert_is_as_on_the_cpu(brief(name, task_of(name, net), net=net, **keys), caplog, cuda_graphs=True)


def limited(name):
    meta = {"metrics": {"a": "sum"}, "objective": {"subject_to": {"a": {"at_most": 1}}}}
    return brief(name, {"name": f"{HERE / 'limit_probes.py'}:Dials"}, meta=meta)


def curious(core):
    spec = brief("PPO", problem("Workshop", mask="dict"), net=SHORT_MEMORY | {"cell_type": core}, policy_lag=0)
    return with_agent(spec, curiosity={"name": "RND"})


def self_play(name):
    spec = brief(name, game("Nim"), meta={"check_env": True})
    return with_agent(spec, self_play={"pool": 2, "frequency": 20})


FEATURES = {
    "curiosity, mixed actions and masks": lambda: curious("LSTM"),
    "a constraint on PPO": lambda: limited("PPO"),
    "unlike agents": lambda: brief("MAPPO", problem("Shifts", odd=True)),
    "a game with a pool": lambda: self_play("PPO"),
}
MORE_FEATURES = {
    **{core: lambda core=core: curious(core) for core in ("minGRU", "LRU", "Transformer")},
    "a constraint on SAC": lambda: limited("SAC"),
    "a game by values": lambda: self_play("DQN"),
    "agents that replay": lambda: brief("DQN", problem("Shifts")),
    "hindsight": lambda: brief("DQN", problem("GoalLine"), memory={"name": "HindsightReplay"}),
    "images": lambda: brief("PPO", problem("Dots"), net={"type": "ConvNet", "fc_hid_layers": [8], "gpu": True}),
    "stacks and drawn evaluations": lambda: brief(
        "PPO", {"name": "Pendulum-v1", "frame_stack": 2, "normalize_reward": True}, meta={"eval_sample": True}
    ),
    "a tensor environment": lambda: brief("PPO", batched("Busy")),
}


@pytest.mark.parametrize("feature", [*FEATURES, *(pytest.param(key, marks=pytest.mark.slow) for key in MORE_FEATURES)])
def test_every_feature(feature, caplog):
    if "agents" in feature or "game" in feature:
        pytest.importorskip("pettingzoo")
    assert_is_as_on_the_cpu((FEATURES | MORE_FEATURES)[feature](), caplog, cuda_graphs=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", OFFLINE)
def test_the_offline_algorithms(name, caplog, capsys):
    pytest.importorskip("minari")
    slm_lab.run(spec_of("Random", "Pendulum-v1", frames=1, meta={"eval_episodes": 1}), out="random")
    call(capsys, "record", "random", "--episodes", 1, "--out", "logs")
    assert_is_as_on_the_cpu(with_agent(brief(name, "Pendulum-v1"), dataset="logs"), caplog, cuda_graphs=True)


def test_a_run_is_evaluated_and_exported_beside_its_gpu_and_goes_on_without_it(in_process, capsys):
    spec = brief("PPO", meta={"max_session": 2, "test_env": {"max_t": 5}})
    slm_lab.run(spec, out="cpu")
    with pretend_cuda():
        slm_lab.run(spec, out="gpu")
        assert slm_lab.evaluate("gpu", 2)["returns"] == slm_lab.evaluate("cpu", 2)["returns"]
        assert slm_lab.load_policy("gpu")(np.ones(4, np.float32)) == slm_lab.load_policy("cpu")(np.ones(4, np.float32))
        assert call(capsys, "export", "gpu", "--out", "policy.c")[0] == 0
    assert summary_of("gpu")["trials"][0]["cuda"]
    for run in ("cpu", "gpu"):
        assert call(capsys, "resume", run, "--set", "env.max_frame=150")[0] == 0
    assert digests("gpu") == digests("cpu")
