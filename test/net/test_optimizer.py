"""Update rules, clipping, learning-rate schedules and losses against their namesakes in PyTorch."""

import copy
import inspect

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, parameters_to_vector
from torch.testing import assert_close

from slm_lab.kernel import Compiler
from slm_lab.lib.errors import SpecError
from slm_lab.net.keys import NetKeys
from slm_lab.net.losses import LossKeys
from slm_lab.net.lr_schedule import LrSchedule
from slm_lab.net.optimizer import Optimizer, descend
from slm_lab.net.rules import ARGUMENTS, OptimKeys

ADAM = {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-2, "weight_decay": 0.1}
OPTIONS = [
    *((name, {}) for name in ARGUMENTS),
    *((name, ADAM) for name in ("Adam", "AdamW", "RAdam", "NAdam", "Adamax")),
    *((name, {"lr": 0.05, "betas": (0.0, 0.0)}) for name in ("Adam", "RAdam", "NAdam", "Adamax")),
    *((name, {"lr": 0.05, "betas": (0.9, 0.999999)}) for name in ("Adam", "RAdam", "NAdam")),
    ("Adam", ADAM | {"amsgrad": True}),
    ("AdamW", ADAM | {"amsgrad": True}),
    ("NAdam", {"lr": 0.05, "momentum_decay": 0.5}),
    ("RMSprop", {"alpha": 0.8, "eps": 1e-2, "weight_decay": 0.1}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.2, "eps": 1e-2, "weight_decay": 0.1}),
    ("Adadelta", {"lr": 0.5, "rho": 0.5, "eps": 1e-3, "weight_decay": 0.1}),
]
LESS_USUAL = [
    *((name, {"lr": 0.01, "weight_decay": 0.1, "maximize": True}) for name in ARGUMENTS),
    *((name, ADAM | {"decoupled_weight_decay": True}) for name in ("Adam", "RAdam", "NAdam")),
    ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.5}),
]


def make(optim_spec, **keys):
    """A net under our optimiser, and a twin for PyTorch's."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
    twin = copy.deepcopy(net)
    return net, Optimizer(net, NetKeys.parse({"type": "MLPNet", "optim_spec": optim_spec, **keys}, "net")), twin


def batches(count=12):
    return torch.randn(count, 8, 3, generator=torch.Generator().manual_seed(1))


def loss(net, x):
    return (net(x) - x[:, :1]).square().mean()


def torch_step(net, optimizer, x, max_norm=float("inf")):
    optimizer.zero_grad()
    loss(net, x).backward()
    norm = clip_grad_norm_(net.parameters(), max_norm)
    optimizer.step()
    return norm


def assert_same_weights(net, twin):
    assert_close(parameters_to_vector(net.parameters()), parameters_to_vector(twin.parameters()), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("name", "options"), OPTIONS + LESS_USUAL, ids=str)
def test_each_rule_steps_as_in_torch_optim(name, options):
    net, ours, twin = make({"name": name, **options})
    theirs = getattr(torch.optim, name)(twin.parameters(), **options)
    for x in batches():
        descend(loss(net, x), ours)
        torch_step(twin, theirs, x)
        assert_same_weights(net, twin)


def test_the_less_usual_arguments_step_as_in_torch_optim_when_compiled():
    made = [make({"name": name, **options}) for name, options in LESS_USUAL]
    step = Compiler(enabled=True, strict=True)(lambda x: tuple(descend(loss(net, x), ours) for net, ours, _ in made))
    for x in batches():
        step(x)
    for (name, options), (net, _, twin) in zip(LESS_USUAL, made, strict=True):
        theirs = getattr(torch.optim, name)(twin.parameters(), **options)
        for x in batches():
            torch_step(twin, theirs, x)
        assert_same_weights(net, twin)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_rule_has_every_argument_that_changes_the_update(name):
    same_update = ("params", "foreach", "fused", "capturable", "differentiable")
    theirs = inspect.signature(getattr(torch.optim, name)).parameters
    assert ARGUMENTS[name] == {key: argument.default for key, argument in theirs.items() if key not in same_update}


@pytest.mark.parametrize(("name", "options"), LESS_USUAL, ids=str)
def test_the_less_usual_arguments_are_saved_whether_set_or_not(name, options):
    keys = OptimKeys.parse({"name": name, **options}, "")
    assert OptimKeys.parse(keys.model_dump(), "") == keys
    assert OptimKeys.parse({"name": name}, "").model_dump()["maximize"] is False


def test_compiled_rules_step_as_eager_ones_and_follow_the_learning_rate():
    specs = [{"name": name, **options} for name, options in dict(OPTIONS).items()] + [{"name": "Lookahead", "k": 3}]
    keys = {"clip_grad_val": 0.5, "lr_scheduler_spec": {"name": "LinearToZero", "frame": 12}}

    def train(compiler):
        made = [make(spec, **keys) for spec in specs]
        step = compiler(lambda x: tuple(descend(loss(net, x), optimizer) for net, optimizer, _ in made))
        for frame, x in enumerate(batches()):
            for _, optimizer, _ in made:
                optimizer.follow_schedule(frame, 0)
            norms = step(x)
        return norms, [(optimizer.weights, optimizer.state_dict()) for _, optimizer, _ in made]

    assert_close(train(Compiler(enabled=True, strict=True)), train(Compiler()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("inner", ["SGD", "RAdam", "RMSprop"])
def test_lookahead_equals_a_plain_loop(inner):
    net, ours, twin = make({"name": "Lookahead", "optimizer": inner, "lr": 0.02, "k": 3, "alpha": 0.4})
    theirs = getattr(torch.optim, inner)(twin.parameters(), lr=0.02)
    slow = [weight.detach().clone() for weight in twin.parameters()]
    for step, x in enumerate(batches(), 1):
        descend(loss(net, x), ours)
        torch_step(twin, theirs, x)
        if step % 3 == 0:
            for behind, fast in zip(slow, twin.parameters(), strict=True):
                fast.data.copy_(behind.add_(0.4 * (fast.data - behind)))
        assert_same_weights(net, twin)


@pytest.mark.parametrize("max_norm", [0.1, 100])
def test_clipping_equals_clip_grad_norm_and_comes_before_weight_decay(max_norm):
    net, ours, twin = make({"name": "SGD", "lr": 0.1, "weight_decay": 0.1}, clip_grad_val=max_norm)
    theirs = torch.optim.SGD(twin.parameters(), lr=0.1, weight_decay=0.1)
    for x in batches():
        assert_close(descend(loss(net, x), ours), torch_step(twin, theirs, x, max_norm))
    assert_same_weights(net, twin)


def test_two_optimisers_share_one_backward_pass_and_report_the_whole_norm():
    net, _, twin = make({})
    keys = NetKeys.parse({"type": "MLPNet", "optim_spec": {"name": "SGD", "lr": 0.1}}, "net")
    halves = [Optimizer(net[0], keys), Optimizer(net[2], keys)]
    [x] = batches(1)
    assert_close(descend(loss(net, x), *halves), torch_step(twin, torch.optim.SGD(twin.parameters(), lr=0.1), x))
    assert_same_weights(net, twin)


def test_a_restored_optimiser_carries_on_exactly():
    (net, optimizer, _), (resumed, restored, _) = (make({"name": "Lookahead", "optimizer": "NAdam"}) for _ in range(2))
    for x in batches(7):
        descend(loss(net, x), optimizer)
    resumed.load_state_dict(net.state_dict())
    restored.load_state_dict(optimizer.state_dict())
    for x in batches(7):
        descend(loss(net, x), optimizer)
        descend(loss(resumed, x), restored)
    assert torch.equal(optimizer.weights, restored.weights)


@pytest.mark.parametrize("name", ["Adam", "RMSprop"])
def test_global_forms_are_the_same_rules(name):
    shared = OptimKeys.parse({"name": f"Global{name}"}, "")
    plain = OptimKeys.parse({"name": name}, "")
    assert (shared.rule, shared.model_dump() | {"name": name}) == (name, plain.model_dump())


@pytest.mark.parametrize(
    ("block", "key"),
    [
        ({"name": "Adam", "momentum": 0.9}, "momentum"),
        ({"name": "SGD", "nesterov": True}, "nesterov"),
        ({"name": "SGD", "nesterov": True, "momentum": 0.9, "dampening": 0.1}, "nesterov"),
        ({"lr": -1}, "lr"),
    ],
)
def test_options_that_torch_optim_refuses_are_refused(block, key):
    with pytest.raises(SpecError) as refusal:
        OptimKeys.parse(block, "optim_spec")
    assert refusal.value.path == f"optim_spec.{key}"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("StepLR", {"step_size": 7}),
        ("StepLR", {"step_size": 3, "gamma": 0.5}),
        ("MultiStepLR", {"milestones": [4, 9, 9, 20]}),
        ("ExponentialLR", {"gamma": 0.9}),
        ("CosineAnnealingLR", {"T_max": 11, "eta_min": 0.01}),
        ("CosineAnnealingWarmRestarts", {"T_0": 4}),
        ("CosineAnnealingWarmRestarts", {"T_0": 3, "T_mult": 2, "eta_min": 0.01}),
        ("LinearLR", {}),
        ("LinearLR", {"start_factor": 1.0, "end_factor": 0.2, "total_iters": 12}),
        ("ConstantLR", {}),
        ("ConstantLR", {"factor": 0.5, "total_iters": 9}),
        ("PolynomialLR", {}),
        ("PolynomialLR", {"power": 2.5, "total_iters": 20}),
    ],
    ids=str,
)
def test_each_schedule_follows_its_torch_scheduler(name, options):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.3)
    theirs = getattr(torch.optim.lr_scheduler, name)(optimizer, **options)
    by_rounds = LrSchedule(name=name, **options)
    by_frames = LrSchedule(name=name, unit="frames", **options)
    for count in range(30):
        assert by_rounds(0.3, 999, count) == by_frames(0.3, count, 999) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


@pytest.mark.parametrize(("name", "rates"), [("LinearToZero", [2, 1, 0, 0]), ("LinearToMin", [2, 1.25, 0.5, 0.5])])
def test_straight_lines_count_frames_and_stop_at_their_end(name, rates):
    schedule = LrSchedule(name=name, frame=100, min_factor=0.25)
    assert [schedule(2, frame, 1) for frame in (0, 50, 100, 500)] == rates


def test_a_schedule_without_its_required_argument_is_refused():
    with pytest.raises(SpecError, match="required by StepLR"):
        LrSchedule.parse({"name": "StepLR"}, "lr_scheduler_spec")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss")),
        ("SmoothL1Loss", {"beta": 0.5}),
        ("HuberLoss", {"delta": 2.0}),
    ],
    ids=str,
)
def test_each_loss_and_its_gradient_are_as_in_torch_nn(name, options):
    prediction = (torch.arange(-12, 13) / 4).requires_grad_()
    target = torch.full((25,), 0.5)
    ours = LossKeys(name=name, **options)(prediction, target)
    theirs = getattr(nn, name)(reduction="none", **options)(prediction, target)
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours.sum(), prediction), torch.autograd.grad(theirs.sum(), prediction))


def test_a_loss_never_broadcasts():
    with pytest.raises(ValueError, match="same shape"):
        LossKeys()(torch.zeros(4, 1), torch.zeros(4))
