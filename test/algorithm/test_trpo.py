import pytest
import torch
from helpers import RAW, RECURRENT, batches_trained_on, probe, spec_of, start, train

from slm_lab.algorithm.policy_gradient.trpo import conjugate_gradient
from slm_lab.build.factories import make_algorithm
from slm_lab.lib.errors import InputError

SMALL = {"time_horizon": 32, "training_epoch": 1}


def test_conjugate_gradient_solves_n_equations_in_n_iterations():
    generator = torch.Generator().manual_seed(0)
    root, wanted = (torch.randn(shape, generator=generator, dtype=torch.float64) for shape in ((6, 6), (6,)))
    matrix = root @ root.T + 0.1 * torch.eye(6)
    torch.testing.assert_close(conjugate_gradient(matrix.mv, wanted, 6), torch.linalg.solve(matrix, wanted))
    torch.testing.assert_close(
        conjugate_gradient(matrix.mv, wanted, 1), wanted * wanted.dot(wanted) / wanted.dot(matrix @ wanted)
    )


def test_conjugate_gradient_stops_instead_of_dividing_by_zero():
    assert conjugate_gradient(lambda v: 2 * v, torch.ones(3), 10).tolist() == [0.5] * 3
    assert conjugate_gradient(lambda v: 2 * v, torch.zeros(3), 10).tolist() == [0] * 3
    assert conjugate_gradient(lambda v: 0 * v, torch.ones(3), 10).tolist() == [0] * 3


@torch.no_grad()
def policy_by_steps(algorithm, batch):
    """The policy as torch.distributions has it, a step at a time, from the stored state at each window's start."""
    actor, outputs = algorithm.nets[0], []
    for t in range(len(batch.obs)):
        if t % actor.body.window == 0:
            state = batch.state[t, :, actor.state_part]
        features, state = actor.step(batch.obs[t], state * ~batch.first[t, :, None])
        outputs.append(actor(features).double())
    if algorithm.setup.spaces.action.kind == "discrete":
        return torch.distributions.Categorical(logits=torch.stack(outputs))
    mean, log_std = torch.stack(outputs).chunk(2, -1)
    return torch.distributions.Independent(torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp()), 1)


@pytest.mark.parametrize(
    ("env", "net", "keys"),
    [
        ("CartPole-v1", {}, {}),
        ("CartPole-v1", {}, {"meta": {"compile": True}}),
        ("CartPole-v1", {}, {"advantage": "vtrace", "policy_lag": 2}),
        ("Pendulum-v1", {"log_std_init": None}, {}),
        ("Pendulum-v1", {"log_std_init": 0}, {}),
        ("CartPole-v1", RECURRENT | {"seq_len": 5}, {}),
        ("Pendulum-v1", RECURRENT | {"seq_len": 5, "cell_type": "LSTM", "log_std_init": None}, {}),
    ],
)
@pytest.mark.sample(3)
def test_every_accepted_step_stays_within_max_kl(env, net, keys):
    env = {"name": env, "num_envs": 4, "normalize_obs": False}  # new statistics would move the policy too
    sizes = []
    for max_kl in (0.01, 0.5):  # the second is too far for the quadratic model, so the line search has to act
        session = start(spec_of("TRPO", env, net=net, max_kl=max_kl, **SMALL, **keys))
        algorithm, before = session.algorithm, make_algorithm(session.spec)
        for _ in range(5):
            before.load_weights(algorithm.weights())
            (batch,) = batches_trained_on(session, session.frame + 128)
            kl = torch.distributions.kl_divergence(*(policy_by_steps(a, batch) for a in (before, algorithm))).mean()
            logged = algorithm.meter.drain()
            assert kl <= max_kl
            assert logged["kl"] == pytest.approx(kl.item(), rel=1e-3, abs=1e-6)
            assert logged["step_accepted"] == (kl > 0) == (logged["step_size"] > 0)
            sizes.append(logged["step_size"])
    assert 1 in sizes
    assert any(0 < size < 1 for size in sizes)


def test_a_step_follows_the_natural_gradient():
    keys = {"max_kl": 1e-3, "cg_damping": 0.1, "cg_iterations": 20, "normalize_advantages": "none", "gamma": 0}
    env = {"name": "CartPole-v1"} | RAW
    session = start(spec_of("TRPO", env, net={"hid_layers": [], "optim_spec": {"lr": 0}}, **SMALL, **keys))
    weights = session.algorithm.optimizers[0].weights
    old = weights.clone()
    (batch,) = batches_trained_on(session, 32)

    def log_probs(flat):
        return (batch.obs[:, 0] @ flat[:8].view(2, 4).T + flat[8:]).log_softmax(-1)

    scores = torch.autograd.functional.jacobian(log_probs, old)  # [step, action, weight]
    fisher = torch.einsum("ta,tai,taj->ij", log_probs(old).exp(), scores, scores) / 32 + 0.1 * torch.eye(10)
    advantages = (batch.reward - session.algorithm.read(batch).values).detach()
    direction = torch.linalg.solve(fisher, (scores[range(32), batch.action[:, 0]] * advantages).mean(0))
    step = direction * (2e-3 / direction.dot(fisher @ direction)).sqrt()
    assert session.algorithm.meter.drain()["step_size"] == 1
    torch.testing.assert_close(weights - old, step, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize(("gain", "kl"), [(-1, 0), (1, 1), (torch.nan, 0), (torch.inf, 0), (1, torch.nan)])
def test_a_failed_line_search_restores_the_actor_exactly_and_still_fits_the_critic(gain, kl):
    session = start(spec_of("TRPO", **SMALL))
    algorithm, tried = session.algorithm, []
    actor, critic = (optimizer.weights for optimizer in algorithm.optimizers)
    old_actor, old_critic = actor.clone(), critic.clone()

    def measure(*_):
        tried.append((actor - old_actor).norm().item())
        return torch.tensor([gain, kl] if tried[-1] else [0, 0], dtype=torch.float32).unbind()

    algorithm.measure = measure
    session.advance(32)
    assert tried[1:] == pytest.approx([tried[1] / 2**i for i in range(11)], rel=1e-2)
    assert torch.equal(actor, old_actor)
    assert not torch.equal(critic, old_critic)
    logged = algorithm.meter.drain()
    assert (logged["kl"], logged["step_size"], logged["step_accepted"]) == (0, 0, 0)


def test_a_zero_gradient_takes_no_step():
    spec = spec_of("TRPO", probe("Probe"), frames=64, **SMALL)
    assert torch.equal(*(session.algorithm.optimizers[0].weights for session in (start(spec), train(spec))))


def test_the_logged_learning_rate_is_the_critics():
    assert start(spec_of("TRPO", net={"critic_optim_spec": {"lr": 0.25}})).algorithm.settings()["lr"] == 0.25


@pytest.mark.parametrize("block", [{"net": {"shared": True}}, {"meta": {"distributed": "shared"}}])
def test_whatever_would_move_the_policy_past_the_limit_is_refused(block):
    with pytest.raises(InputError, match=r"agent\.net\.shared|meta\.distributed"):
        start(spec_of("TRPO", **block))
