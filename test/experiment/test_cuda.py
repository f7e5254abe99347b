import pytest
import torch
from helpers import LEARNERS, RECURRENT, checked, spec_of, start

from slm_lab.algorithm import ALGORITHMS
from slm_lab.algorithm.weights import digest
from slm_lab.experiment.session import LiveSession
from slm_lab.lib.seeds import restore_stream

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@needs_cuda
@pytest.mark.parametrize("net", [None, RECURRENT])
@pytest.mark.parametrize("name", [name for name in LEARNERS if name != "A3C"])  # whose weights are in shared memory
def test_a_session_trains_on_cuda_and_resumes_on_the_cpu(name, net, monkeypatch):
    env = "CartPole-v1" if "discrete" in ALGORITHMS[name].actions else "Pendulum-v1"
    session = start(spec_of(name, {"name": env, "normalize_obs": True}, net=net))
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


def test_a_stream_from_another_kind_of_device_seeds_a_new_one():
    def draw(state):
        restore_stream(generator := torch.Generator().manual_seed(1), torch.full((16,), state, dtype=torch.uint8))
        return torch.rand(1, generator=generator).item()

    assert draw(1) == draw(1) != draw(2)


@pytest.mark.parametrize("sessions", [1, 2])
def test_the_sessions_of_a_search_are_spread_over_the_devices(sessions, monkeypatch):
    spec = checked(spec_of("PPO", meta={"max_session": sessions}))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    devices = [spec.device(trial, session).index for trial in range(4 // sessions) for session in range(sessions)]
    assert devices == [0, 1, 2, 3]
