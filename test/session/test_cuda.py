import gc
import weakref
from dataclasses import replace

import pytest
import torch
from helpers import LEARNERS, RECURRENT, batched, call, checked, spec_of, start, summary_of, train
from pretend_cuda import CUDA, pretend_cuda
from resuming import assert_resumes_exactly, record, reopened, small

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.algorithm.weights import digest
from slm_lab.build import make_plan
from slm_lab.build.device import Machine, _operations, session_device
from slm_lab.build.factories import make_algorithm
from slm_lab.env.batched.arrays import share_memory
from slm_lab.experiment.control import Trial
from slm_lab.experiment.executors.pool import WorkerPool
from slm_lab.experiment.executors.worker import Task
from slm_lab.experiment.launch import Options
from slm_lab.kernel import GraphCompiler
from slm_lab.lib.errors import RunError
from slm_lab.lib.seeds import restore_stream
from slm_lab.process.failures import is_from_machine
from slm_lab.runs.folder import RunFolder
from slm_lab.session import LiveSession, SessionConfig
from slm_lab.spec.stored import PackedSpec

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@needs_cuda
@pytest.mark.parametrize("net", [None, RECURRENT])
@pytest.mark.parametrize("name", [name for name in LEARNERS if name != "A3C"])  # whose weights are in shared memory
def test_a_session_trains_on_cuda_and_resumes_on_the_cpu(name, net, monkeypatch):
    env = "CartPole-v1" if "discrete" in ALGORITHMS[name].actions else "Pendulum-v1"
    session = start(spec_of(name, {"name": env, "normalize_obs": True}, net={"gpu": True} | (net or {})))
    session.advance(1100)
    session.save()
    session.close()
    assert session.algorithm.gradient_steps > 0
    assert all(weight.is_cuda for weight in session.algorithm.weights().values())

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    moved = LiveSession(session.spec, session.folder, session.config)
    assert digest(moved.algorithm.weights()) == digest(session.algorithm.weights())
    assert moved.advance(2200).weights_digest != digest(session.algorithm.weights())
    moved.close()


@needs_cuda
@pytest.mark.parametrize("net", [{"hid_layers": [8]}, RECURRENT], ids=["plain", "recurrent"])
@pytest.mark.parametrize("name", [name for name in LEARNERS if name != "A3C"])
def test_graphs_give_the_weights_of_eager_cuda_and_resume_exactly(name, net, caplog):
    def spec(graphs):
        env = "CartPole-v1" if "discrete" in ALGORITHMS[name].actions else "Pendulum-v1"
        return small(name, env, net=net | {"gpu": True}, meta={"cuda_graphs": graphs})

    assert record(start(spec(True))) == record(start(spec(False)))
    assert "without a CUDA graph" not in caplog.text
    assert_resumes_exactly(spec(True))


PONG = {"name": "PongNoFrameskip-v4", "num_envs": 8}
WIDE = {"net": {"hid_layers": [256, 256]}, "memory": {"batch_size": 256}}


@pytest.mark.parametrize(
    ("spec", "cuda", "reason"),
    [
        (spec_of("PPO"), False, "too small"),
        (spec_of("PPO", meta={"cuda_graphs": True}), False, "too small"),
        (spec_of("DQN", net=RECURRENT), False, "too small"),
        (spec_of("SAC", "Pendulum-v1", **WIDE), False, "too small"),
        (spec_of("SAC", "Pendulum-v1", **WIDE, meta={"cuda_graphs": True}), True, "large enough to gain"),
        (spec_of("PPO", PONG), True, "large enough to gain"),
        (spec_of("PPO", PONG, net={"gpu": False}), False, "gpu is false"),
        (spec_of("PPO", PONG, meta={"compile": True}), False, "meta.compile"),
        (spec_of("A3C", PONG), False, "share their weights"),
        (spec_of("PPO", net={"gpu": True}), True, "gpu is true"),
    ],
)
def test_the_device_follows_from_the_spec_and_the_machine(spec, cuda, reason):
    resolved = checked(spec)
    plan = make_plan(resolved, machine=Machine(gpus=1))
    assert (plan.cuda, reason in plan.device_reason, plan.cuda and plan.compiled) == (cuda, True, False)
    assert not make_plan(resolved, machine=Machine(gpus=0)).cuda


@pytest.mark.parametrize(
    ("here", "ray", "reserved", "cuda"),
    [(0, None, 0.5, False), (1, None, 0, True), (1, "auto", 0, False), (0, "auto", 0.5, True)],
)
def test_a_run_is_planned_for_the_gpus_that_its_sessions_will_see(here, ray, reserved, cuda, monkeypatch):
    monkeypatch.setattr(Machine, "here", lambda: Machine(here))
    spec = spec_of("PPO", net={"gpu": True}, meta={"search_resources": {"gpu": reserved}})
    assert Trial(spec, options=Options(ray=ray)).plan.cuda == cuda


def test_a_convolution_whose_weight_is_computed_is_weighed_like_any_other():
    spec = checked(spec_of("PPO", PONG))
    algorithm = make_algorithm(spec)
    plain = _operations(algorithm.actor, algorithm.preprocess)
    for layer in [layer for layer in algorithm.modules() if isinstance(layer, torch.nn.Conv2d)]:
        torch.nn.utils.parametrizations.spectral_norm(layer)
    assert _operations(algorithm.actor, algorithm.preprocess) == plain


def test_a_module_that_is_given_an_optimiser_moves_to_the_sessions_device():
    spec = checked(spec_of("PPO"))
    algorithm = make_algorithm(spec, device=torch.device("cpu"))
    algorithm.setup = replace(algorithm.setup, device=torch.device("meta"))
    algorithm.add_optimizer("extra", extra := torch.nn.Linear(2, 2), spec.net.keys)
    assert extra.weight.is_meta


@pytest.mark.parametrize("began_on_a_gpu", [False, True])
@pytest.mark.sample(1)
def test_a_resumed_run_keeps_its_device_or_says_that_it_cannot(began_on_a_gpu, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(Machine, "here", lambda: Machine(began_on_a_gpu))
    slm_lab.run(spec_of("PPO", net={"gpu": True}, frames=20), out="run", workers=1)
    assert summary_of("run")["trials"][0]["cuda"] == began_on_a_gpu
    monkeypatch.setattr(Machine, "here", lambda: Machine(not began_on_a_gpu))
    status, _, messages = call(capsys, "resume", "run", "--set", "env.max_frame=40")
    assert (status, "will not repeat exactly" in messages) == (0, began_on_a_gpu)
    assert summary_of("run")["trials"][0]["cuda"] == began_on_a_gpu


@pytest.mark.parametrize(
    ("message", "is_full"),
    [
        ("CUDA error: out of memory", True),
        ("CUDA driver error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`", True),
        ("cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`", True),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("CUDA error: device-side assert triggered", False),
        ("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasSgemm(handle)`", False),
    ],
)
def test_a_full_gpu_is_worth_another_try_in_any_librarys_words(message, is_full):
    assert is_from_machine(RuntimeError(message)) == is_full


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUDA error: out of memory")])
def test_running_out_of_a_gpus_memory_names_the_keys_and_keeps_the_checkpoint(error):
    def too_large(memory):
        raise error

    session = train(small("PPO", frames=100))
    session.algorithm.learn = too_large
    with pytest.raises(RunError, match=r"GPU is out of memory. Lower agent.memory.batch_size"):
        session.advance(200)
    assert reopened(session).frame == 70


def test_a_stream_from_another_kind_of_device_seeds_a_new_one():
    def draw(state):
        restore_stream(generator := torch.Generator().manual_seed(1), torch.full((16,), state, dtype=torch.uint8))
        return torch.rand(1, generator=generator).item()

    assert draw(1) == draw(1) != draw(2)


def test_sessions_that_run_at_once_take_a_gpu_each_whatever_their_cells_and_after_a_loss(monkeypatch):
    spec = checked(spec_of("PPO"))
    devices = {}

    class Worker:
        def __init__(self, *_, **__):
            pass

        def send(self, task):
            devices[task.cell] = session_device(spec, task.config.worker).index

        def close(self):
            pass

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr("slm_lab.experiment.executors.pool.Child", Worker)
    folder = RunFolder.create("study", "study")
    pool = WorkerPool(4)
    for cell in reversed(range(5)):
        pool.again(Task(PackedSpec.of(spec), folder, SessionConfig(0, 0, 1, False, True), 100, cell=cell))
    pool._hand_out(lambda *_: None)
    pool._lose(pool.workers[1], "it was killed")
    pool._hand_out(lambda *_: None)
    assert devices == {0: 0, 1: 1, 2: 2, 3: 0, 4: 1}


def test_cudnn_keeps_full_precision_while_a_session_works_on_a_gpu_and_only_then():
    def tf32_while_learning():
        seen = set()
        session = start(small("PPO", net={"gpu": True}))
        session.algorithm.learn = lambda memory: seen.add(torch.backends.cudnn.allow_tf32)
        session.advance(30)
        return seen

    with pretend_cuda():
        assert tf32_while_learning() == {False}
    assert torch.backends.cudnn.allow_tf32
    assert tf32_while_learning() == {not torch.cuda.is_available()}


def test_old_graphs_are_collected_before_a_capture_and_none_during_it():
    with pretend_cuda():
        old = torch.cuda.CUDAGraph()
        old.cycle = old
        watched = weakref.ref(old)
        del old
        _, seen = GraphCompiler(CUDA).capture(lambda: (watched(), gc.isenabled()), [])
    assert seen == (None, False)
    assert gc.isenabled()


def test_tensors_on_a_gpu_are_known_to_overlap():
    with pretend_cuda():
        table = torch.zeros(4, 6, device=CUDA)
        assert share_memory(table, table)
        assert share_memory(table[1:, 2:4], table.T[3])
        assert not share_memory(table[:, :3], table[:, 3:])
        assert not share_memory(table, table.clone())
        assert not share_memory(table, table.cpu())


def test_final_observations_that_the_reset_overwrote_are_refused_on_a_gpu_too():
    with pretend_cuda():
        train(spec_of("Random", batched("OnTheDevice", copies=True), frames=10))
        with pytest.raises(RunError, match="Copy the final observations before the reset"):
            train(spec_of("Random", batched("OnTheDevice", copies=False), frames=10))
