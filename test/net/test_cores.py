import pytest
import torch
from torch import nn
from torch.testing import assert_close

from slm_lab.kernel import Compiler
from slm_lab.net.cores import Core, GRULayer, LSTMLayer, RecurrentCore

STEPS, ENVS, INPUTS, WIDTH = 6, 3, 4, 5


@pytest.fixture(
    params=[(GRULayer, 1), (GRULayer, 3), (LSTMLayer, 1), (LSTMLayer, 2)], ids=["GRU", "GRU3", "LSTM", "LSTM2"]
)
def core(request):
    torch.manual_seed(0)
    return RecurrentCore(request.param[0], INPUTS, WIDTH, request.param[1])


def inputs(core):
    first = torch.zeros(STEPS, ENVS, dtype=torch.bool)
    first[0, 0] = first[3, 1] = True
    return torch.randn(STEPS, ENVS, INPUTS), first, torch.randn(ENVS, core.state_size)


def test_outputs_states_and_gradients_are_those_of_torch_nn(core):
    depth, lstm = len(core.layers), isinstance(core.layers[0], LSTMLayer)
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


def test_stepping_equals_unrolling(core):
    features, first, state = inputs(core)
    outputs, states = core.unroll(features, first, state)
    for t in range(STEPS):
        [output], [state] = core.unroll(features[t : t + 1], first[t : t + 1], state)
        assert_close((output, state), (outputs[t], states[t]))


def test_a_new_episode_starts_from_zero_and_leaves_other_environments_alone(core):
    features, first, state = inputs(core)
    states, carried = core.unroll(features, first, state)[1], core.unroll(features, None, state)[1]
    assert_close(states[:, 0], core.unroll(features, None, 0 * state)[1][:, 0])
    assert_close(states[3:, 1], core.unroll(features[3:], None, 0 * state)[1][:, 1])
    assert_close((states[:3, 1], states[:, 2]), (carried[:3, 1], carried[:, 2]))


def test_no_gradient_crosses_the_start_of_an_episode(core):
    features, first, state = inputs(core)
    core.unroll(features.requires_grad_(), first, state)[0][-1, 1].sum().backward()
    assert features.grad[:, 1].any(-1).tolist() == [False] * 3 + [True] * 3


def test_a_compiled_unroll_and_its_gradient_equal_eager(core):
    def unroll(*given):
        outputs, states = core.unroll(*given)
        return states, *torch.autograd.grad(outputs.square().sum(), list(core.parameters()))

    kernel = Compiler(enabled=True, strict=True)(unroll)
    for given in (inputs(core), inputs(core)):
        assert_close(kernel(*given), unroll(*given))


def test_a_feed_forward_core_has_an_empty_state():
    features = torch.ones(STEPS, ENVS, INPUTS)
    outputs, states = Core(INPUTS).unroll(features, None, torch.zeros(ENVS, 0))
    assert torch.equal(outputs, features)
    assert states.shape == (STEPS, ENVS, 0)
