import pytest
import torch
from torch import nn
from torch.testing import assert_close

from slm_lab.kernel import Compiler
from slm_lab.net.cores import Core, GRULayer, LSTMLayer, RecurrentCore
from slm_lab.net.linear_cores import LRU, LinearCore, MinGRU
from slm_lab.net.transformer import Transformer

STEPS = 6
ENVS = 3
INPUTS = 4
WIDTH = 5


CORES = {
    "GRU": lambda: RecurrentCore(GRULayer, INPUTS, WIDTH, 1),
    "GRU3": lambda: RecurrentCore(GRULayer, INPUTS, WIDTH, 3),
    "LSTM": lambda: RecurrentCore(LSTMLayer, INPUTS, WIDTH, 1),
    "LSTM2": lambda: RecurrentCore(LSTMLayer, INPUTS, WIDTH, 2),
    "minGRU2": lambda: LinearCore(MinGRU, INPUTS, WIDTH, 2),
    "LRU2": lambda: LinearCore(LRU, INPUTS, WIDTH, 2),
    "Transformer2": lambda: Transformer(INPUTS, 12, 2, heads=3, window=4),
    "long window": lambda: Transformer(INPUTS, 8, 1, heads=8, window=9),
}


@pytest.fixture(params=CORES)
def core(request):
    torch.manual_seed(0)
    return CORES[request.param]()


def inputs(core):
    first = torch.zeros(STEPS, ENVS, dtype=torch.bool)
    first[0, 0] = first[3, 1] = True
    return torch.randn(STEPS, ENVS, INPUTS), first, torch.randn(ENVS, core.state_size)


@pytest.mark.parametrize("core", list(CORES)[:4], indirect=True)
def test_outputs_states_and_gradients_are_those_of_torch_nn(core):
    depth = len(core.layers)
    lstm = isinstance(core.layers[0], LSTMLayer)
    theirs = (nn.LSTM if lstm else nn.GRU)(INPUTS, WIDTH, depth)
    theirs.load_state_dict(
        {f"{k}_l{i}": v for i, layer in enumerate(core.layers) for k, v in layer.state_dict().items()}
    )

    def as_torch_state(state):
        parts = state.view(ENVS, depth, -1, WIDTH).permute(2, 1, 0, 3).contiguous()
        return tuple(parts) if lstm else parts[0]

    features, _, state = inputs(core)
    outputs, states = core.unroll(features, None, state)
    expected, last = theirs(features, as_torch_state(state))
    assert_close((outputs, as_torch_state(states[-1])), (expected, last))
    assert_close(
        torch.autograd.grad(outputs.square().sum(), list(core.parameters())),
        torch.autograd.grad(expected.square().sum(), list(theirs.parameters())),
    )


def test_stepping_equals_unrolling_in_values_and_gradients(core):
    features, first, state = inputs(core)
    outputs, states = core.unroll(features.requires_grad_(), first, state)
    stepped = []
    for t in range(STEPS):
        [output], [state] = core.unroll(features[t : t + 1], first[t : t + 1], state)
        assert_close((output, state), (outputs[t], states[t]))
        stepped.append(output)
    whole, by_step = (
        torch.autograd.grad(y.sin().sum(), [features, *core.parameters()]) for y in (outputs, torch.stack(stepped))
    )
    assert_close(whole, by_step, rtol=1e-4, atol=1e-4)


def test_a_new_episode_starts_from_zero_and_leaves_other_environments_alone(core):
    features, first, state = inputs(core)
    states = core.unroll(features, first, state)[1]
    carried = core.unroll(features, None, state)[1]
    assert_close(states[:, 0], core.unroll(features, None, 0 * state)[1][:, 0])
    assert_close(states[3:, 1], core.unroll(features[3:], None, 0 * state)[1][:, 1])
    assert_close(core.unroll(features, first, state)[0][3:, 1], core.unroll(features[3:], None, 0 * state)[0][:, 1])
    assert_close((states[:3, 1], states[:, 2]), (carried[:3, 1], carried[:, 2]))


def test_no_gradient_crosses_the_start_of_an_episode(core):
    features, first, state = inputs(core)
    core.unroll(features.requires_grad_(), first, state)[0][-1, 1].sum().backward()
    assert features.grad[:, 1].any(-1).tolist() == [False] * 3 + [True] * 3


@pytest.mark.sample(3)
def test_a_compiled_unroll_and_its_gradient_equal_eager(core):
    def unroll(*args):
        outputs, states = core.unroll(*args)
        return states, *torch.autograd.grad(outputs.square().sum(), list(core.parameters()))

    kernel = Compiler(enabled=True, strict=True)(unroll)
    for args in (inputs(core), inputs(core)):
        assert_close(
            kernel(*args), unroll(*args), **({"rtol": 1e-4, "atol": 1e-4} if isinstance(core, LinearCore) else {})
        )


def test_a_feed_forward_core_has_an_empty_state():
    features = torch.ones(STEPS, ENVS, INPUTS)
    outputs, states = Core(INPUTS).unroll(features, None, torch.zeros(ENVS, 0))
    assert torch.equal(outputs, features)
    assert states.shape == (STEPS, ENVS, 0)


def test_the_linear_layers_follow_their_equations():
    x = torch.randn(STEPS, ENVS, WIDTH)
    goes_on = torch.ones(STEPS, ENVS, 1)
    gru = MinGRU(WIDTH)
    lru = LRU(WIDTH)
    hidden = torch.zeros(ENVS, WIDTH)
    spinning = 0
    turn = torch.exp(-lru.log_decay.exp() + 1j * lru.log_phase.exp())
    for step in x:
        gate, candidate = gru.layer(step).chunk(2, -1)
        hidden = hidden.lerp(candidate, (gate + gru.offsets).sigmoid())
        spinning = turn * spinning + lru.log_gain.exp() * torch.complex(*(step @ lru.write).chunk(2, -1))
    assert_close(gru(x, goes_on, torch.zeros(ENVS, WIDTH))[1][-1], hidden)
    assert_close(torch.complex(*lru(x, goes_on, torch.zeros(ENVS, 2 * WIDTH))[1][-1].chunk(2, -1)), spinning)


def test_a_transformer_sees_its_window_in_order_and_is_the_identity_with_shut_gates():
    torch.manual_seed(0)
    core = Transformer(INPUTS, 8, 1, heads=2, window=3)
    features = torch.randn(STEPS, 1, INPUTS, requires_grad=True)
    state = torch.zeros(1, core.state_size)
    last = core.unroll(features, None, state)[0][-1]
    last.sum().backward()
    assert features.grad[:, 0].any(-1).tolist() == [False] * 2 + [True] * 4
    assert not torch.allclose(core.unroll(features[[0, 1, 3, 2, 4, 5]], None, state)[0][-1], last, atol=1e-5)
    for gate in core.layers[0].gates:
        gate.shut.data.fill_(50)
    assert_close(core.unroll(features, None, state)[0], core.entry(features))
