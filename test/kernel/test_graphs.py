"""Without a GPU: that every algorithm's kernels could be captured, and all of `Graph` but CUDA's own part."""

import pytest
import torch
from helpers import LEARNERS, OFFLINE, RECURRENT, call, problem, spec_of, start, with_agent
from resuming import small

import slm_lab
from slm_lab.algorithm import ALGORITHMS
from slm_lab.algorithm.weights import digest
from slm_lab.kernel import GraphCompiler
from slm_lab.kernel.trace import trace
from slm_lab.session import loop

pytestmark = pytest.mark.integration


class OnTheHost(GraphCompiler):
    """A capture has no effect but to make its outputs, and a replay writes to those."""

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.captures = 0

    def capture(self, run, generators):
        made = []
        self.captures = self.captures + 1
        self.generators = list(generators)
        trace(lambda: made.append(run()) or [], [])

        def replay():
            fresh = run()
            for kept, new in zip(*(x if isinstance(x, tuple) else [x] for x in (made[0], fresh)), strict=True):
                kept is None or kept.detach().copy_(new.detach())

        return replay, made[0]


def assert_is_captured_whole(spec, monkeypatch, caplog):
    eager = start(spec)
    eager.advance(100)
    monkeypatch.setattr(loop, "Compiler", lambda *_, **__: OnTheHost())
    session = start(spec)
    session.advance(100)
    assert "without a CUDA graph" not in caplog.text
    assert session.compiler.captures >= (1 if session.spec.offline else 2)  # acting and learning
    assert digest(session.algorithm.weights()) == digest(eager.algorithm.weights())


@pytest.mark.parametrize("net", [None, RECURRENT | {"seq_len": 3}], ids=["plain", "recurrent"])
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.sample(13)
def test_every_algorithm_can_be_captured(name, net, monkeypatch, caplog):
    actions = ALGORITHMS[name].actions
    env = "Pendulum-v1" if "discrete" not in actions or (net and "continuous" in actions) else "Taxi-v4"
    keys = {"memory": {"name": "OnPolicyBatchReplay"}} if name == "Reinforce" else {}
    keys |= {"num_step_returns": 5} if name == "A3C" else {}
    keys |= {"training_frequency": 8} if "training_frequency" in ALGORITHMS[name].Keys.model_fields else {}
    assert_is_captured_whole(small(name, env, net=net, **keys), monkeypatch, caplog)


@pytest.mark.parametrize("core", ["LSTM", "minGRU", "LRU", "Transformer"])
def test_so_can_every_core_with_curiosity_mixed_actions_and_unlike_agents(core, monkeypatch, caplog):
    name, env = ("MAPPO", problem("Shifts", odd=True)) if core == "LSTM" else ("PPO", problem("Workshop", mask="dict"))
    spec = small(name, env, net=RECURRENT | {"cell_type": core, "seq_len": 3}, policy_lag=0)
    assert_is_captured_whole(with_agent(spec, curiosity={"name": "RND"}), monkeypatch, caplog)


@pytest.mark.parametrize("name", OFFLINE)
@pytest.mark.sample(1)
def test_and_the_offline_algorithms(name, monkeypatch, caplog, capsys):
    pytest.importorskip("minari")
    slm_lab.run(spec_of("Random", "Pendulum-v1", frames=1, meta={"eval_episodes": 1}), out="random")
    call(capsys, "record", "random", "--episodes", 1, "--out", "logs")
    assert_is_captured_whole(with_agent(small(name, "Pendulum-v1"), dataset="logs"), monkeypatch, caplog)


def zero_the_largest(x):
    x = x.clone()
    x[x.argmax()[None]] = 0
    return x


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (lambda x: x * x.sum().item(), "waits for a tensor's value"),
        (lambda x: x[x > 0], "waits for a tensor's value"),
        (lambda x: x * x.tolist()[0], "reads a tensor's values"),
        (lambda x: x + torch.ones(2), "makes a tensor on the host, through ones"),
        (lambda x: x + x.new_tensor(2.0), "copies Python's numbers"),
        (lambda x: x[[1, 0]], "copies a Python list"),
        (zero_the_largest, "copies a Python number"),
    ],
)
def test_what_cannot_be_captured_runs_as_it_is_with_the_reason(function, told, caplog):
    compiler = OnTheHost()
    graph = compiler(function)
    for x in torch.rand(4, 2):
        assert torch.equal(graph(x), function(x))
    assert told in caplog.text and "test_graphs.py, line" in caplog.text and not compiler.captures


def test_results_outlive_the_next_call_and_generators_are_made_known():
    generator = torch.Generator()
    compiler = OnTheHost()
    graph = compiler(lambda x: (x + 1, torch.rand(1, generator=generator, device=x.device)))
    results = [graph(torch.tensor(float(i))) for i in range(5)]
    assert [float(result[0]) for result in results] == [1, 2, 3, 4, 5]
    assert (compiler.captures, compiler.generators) == (1, [generator])
