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
    checked,
    digests,
    game,
    problem,
    spec_of,
    start,
    summary_of,
    with_agent,
    write_spec,
)
from pretend_cuda import CUDA, pretend_cuda
from resuming import record, reopened, small

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.build import make_plan
from slm_lab.build.device import Machine
from slm_lab.kernel import GraphCompiler
from slm_lab.lib.errors import RunError, SpecError
from slm_lab.memory.base import Request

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
        factor = torch.ones(())
        replay, _ = GraphCompiler(CUDA).capture(lambda: total.add_(amounts[0]).mul_(factor), [])
        copy = total.numpy(force=True)
        amounts[0] = 10.0
        factor.fill_(3)
        replay()
        replay()
        assert (array.item(), copy.item(), total.item()) == (0, 0, 2)


def task_of(name, net):
    actions = ALGORITHMS[name].actions
    is_continuous = "discrete" not in actions or (net is SHORT_MEMORY and "continuous" in actions)
    return "Pendulum-v1" if is_continuous else "Taxi-v4"  # which has masks


QUICK = [("PPO", "plain"), ("Rainbow", "recurrent"), ("SoftActorCritic", "plain")]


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
    "a constraint on SAC": lambda: limited("SoftActorCritic"),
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


# Replay and tensor environments on the device

PROBES = HERE / "batched_probes.py"
PRIORITIES = {"name": "PrioritizedReplay", "max_size": 40}
MEASURED = {"metrics": {"total": {"path": "t"}, "odd": {"path": "deep.odd", "reduce": "max"}, "rare": {"default": 7}}}
HOOKED = {"hooks": [{"name": f"{PROBES}:Raise"}], "log_frequency": 38}
STACKED = {"frame_stack": 3}
WITH_STATE = {"name": f"{PROBES}:WithState", "time_horizon": 5, "training_epoch": 1}


REPLAYS = {
    "priorities": lambda: brief("DQN", batched("Numbered") | STACKED, memory=PRIORITIES, num_step_returns=3),
    "windows": lambda: brief(
        "SoftActorCritic", "Pendulum-v1", net=SHORT_MEMORY | {"burn_in": 2}, memory={"max_size": 40}
    ),
    "a constraint": lambda: limited("SoftActorCritic"),
    "agents": lambda: brief("DQN", problem("Shifts")),
    "a game": lambda: self_play("DQN"),
    "images": lambda: brief("DQN", problem("Dots"), net={"type": "ConvNet", "fc_hid_layers": [8], "gpu": True}),
    "imitation": lambda: brief("SIL", batched("Numbered"), training_frequency=8),
}


@pytest.mark.parametrize("case", REPLAYS)
@pytest.mark.sample(1)
def test_replay_on_the_device(case, caplog):
    if case in ("agents", "a game"):
        pytest.importorskip("pettingzoo")
    _, session = assert_is_as_on_the_cpu(REPLAYS[case](), caplog, on_gpu=["replay"])
    memory = session.driver.learner.memory
    assert getattr(memory, "replay", memory).ring.device == CUDA


TENSOR_RUNS = {
    "masks, metrics, columns and a hook": lambda: with_agent(
        brief("PPO", batched("Numbered") | STACKED, net=SHORT_MEMORY, meta=MEASURED | HOOKED), algorithm=WITH_STATE
    ),
    "tables and nested observations": lambda: brief("PPO", batched("Busy"), time_horizon=5),
    "whole episodes": lambda: brief("Reinforce", batched("Numbered")),
    "segments": lambda: brief("A3C", batched("Numbered"), num_step_returns=4),
    "held noise": lambda: brief("SoftActorCritic", {"name": "tensor/Pendulum-v1", "max_t": 7}, noise_steps_spec=3),
    "curiosity": lambda: with_agent(brief("PPO", "tensor/Acrobot-v1", policy_lag=0), curiosity={"name": "RND"}),
    "MountainCar": lambda: brief("DQN", {"name": "tensor/MountainCar-v0", "max_t": 7}),
    "MountainCarContinuous": lambda: brief("TD3", {"name": "tensor/MountainCarContinuous-v0", "max_t": 7}),
}


@pytest.mark.parametrize("case", TENSOR_RUNS)
@pytest.mark.parametrize("graphs", [True, False])
@pytest.mark.sample(1)
def test_a_tensor_environment_on_the_device(case, graphs, caplog):
    spec = TENSOR_RUNS[case]()
    replays = ["replay"] if "training_start_step" in spec["test"]["agent"]["algorithm"] else []
    _, session = assert_is_as_on_the_cpu(spec, caplog, on_gpu=["env", *replays], cuda_graphs=graphs)
    assert session.driver.envs.vec.tensor.state.generator.device == CUDA


def test_a_rollout_is_one_graph_and_its_copies_do_not_grow_with_its_length():
    def last_rollout(steps, **meta):
        """Returns the fifth rollout, and the replays and copies that it took."""
        source = start(brief("PPO", "tensor/CartPole-v1", meta=meta)).driver.source
        for _ in range(4):
            source.collect(Request(steps), 1000)
        before = sum(graph.replays for graph in device.graphs), device.crossings
        rollout = source.collect(Request(steps), 1000)
        return rollout, sum(graph.replays for graph in device.graphs) - before[0], device.crossings - before[1]

    with pretend_cuda() as device:
        rollout, replays, _ = last_rollout(9, on_gpu=["env"], cuda_graphs=True)
        assert replays == 1
        np.testing.assert_equal(rollout.arrays(), last_rollout(9)[0].arrays())
        assert last_rollout(9, on_gpu=["env"])[2] == last_rollout(2, on_gpu=["env"])[2]


def test_a_run_whose_data_was_on_the_device_goes_on_without_one():
    with pretend_cuda():
        session = start(brief("DQN", batched("Numbered"), meta={"on_gpu": ["env", "replay"]}))
        session.advance(60)
    assert record(reopened(session)) == record(start(brief("DQN", batched("Numbered"))))


def test_an_environment_that_keeps_to_the_host_is_told_how_to_move():
    with pretend_cuda(), pytest.raises(RunError, match=r"Warm: reset\(\) returned .* device=generator.device"):
        start(brief("PPO", batched("Warm"), meta={"on_gpu": ["env"]}))


@pytest.mark.parametrize(
    ("spec", "held", "clash"),
    [
        (brief("PPO"), "replay", "a memory without replay"),
        (brief("DQN", problem("GoalLine"), memory={"name": "HindsightReplay"}), "replay", "hindsight"),
        (brief("PPO"), "env", "an environment other than a TensorEnv"),
        (brief("PPO", batched("Numbered") | {"wrappers": ["RecordEpisodeStatistics"]}), "env", "an environment other"),
        (brief("PPO", batched("Numbered") | {"subprocesses": 2}), "env", "subprocesses"),
        (spec_of("IMPALA", batched("Numbered")), "env", "workers or actors"),
    ],
)
def test_what_cannot_be_on_the_device_is_refused(spec, held, clash):
    with pytest.raises(SpecError, match=f"meta.on_gpu: .* cannot be combined with {clash}"):
        checked(with_meta(spec, on_gpu=[held]))


def test_the_devices_memory_is_planned_and_checked(capsys):
    spec = spec_of("DQN", memory={"max_size": 1_000_000})
    on_the_host = checked(spec, ["agent.net.gpu=true"])
    on_the_gpu = checked(spec, ['meta.on_gpu=["replay"]'])
    assert "meta.on_gpu has no effect: there is no GPU" in str(make_plan(on_the_gpu, machine=Machine(0)).notices)
    with pretend_cuda() as device:
        fields = start(with_meta(spec, on_gpu=["replay"])).driver.learner.memory.ring.fields.values()
        assert max(make_plan(on_the_gpu).gpu_needs).nbytes == sum(field.nbytes for field in fields if field.is_cuda)
        _, printed, said = call(capsys, "check", write_spec(spec), "-s", 'meta.on_gpu=["replay"]')
        assert "networks, batches, replay: at least" in printed, said
        device.total_memory = 60_000_000
        make_plan(on_the_gpu, parallel=1)
        make_plan(on_the_host, parallel=2)
        make_plan(on_the_gpu, parallel=2, machine=Machine(2, has_these_gpus=True))
        make_plan(on_the_gpu, parallel=2, machine=Machine(1))  # a cluster's, of an unknown size
        with pytest.raises(SpecError, match=r"max_size: .*2 sessions at once.* the GPU has 60.* out of meta.on_gpu"):
            make_plan(on_the_gpu, parallel=2)
