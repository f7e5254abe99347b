"""PQN, QRDQN, TQC, REDQ, DroQ and SimbaV2, against values worked out by hand."""

import copy

import pytest
import torch
from helpers import checked, probe, score, spec_of, start, train
from torch.testing import assert_close

from slm_lab.algorithm.parts.distributional import midpoints
from slm_lab.algorithm.twin_critic.tqc import truncated
from slm_lab.build.factories import make_algorithm
from slm_lab.lib.batch import blank_batch
from slm_lab.lib.errors import InputError
from slm_lab.lib.math_util import quantile_huber_loss
from slm_lab.lib.math_util.returns import lambda_returns
from slm_lab.net.ensemble import StackedLinear, as_one
from slm_lab.net.layers import PixelNorm
from slm_lab.net.spherical import Block, Embedding

FAST = {"hid_layers": [16], "optim_spec": {"lr": 0.01}, "lr_scheduler_spec": {"name": "LinearToZero"}}
ENSEMBLES = {
    "TQC": {},
    "REDQ": {"critic_updates": 2},
    "DroQ": {"critic_updates": 2},
    "SimbaV2": {},
    "TD3": {"num_critics": 3},
}


def made(name, env="Pendulum-v1", **keys):
    return make_algorithm(checked(spec_of(name, env, **keys)))


@pytest.mark.parametrize(
    ("terminated", "cut", "expected"),
    [(0, 0, [2.25, 3, 4]), (1, 0, [1.75, 1, 4]), (0, 1, [2.25, 3, 4]), (1, 1, [1.75, 1, 4])],
)
def test_lambda_returns(terminated, cut, expected):
    ends = [torch.tensor([0, flag, 0]).bool() for flag in (terminated, cut)]
    assert lambda_returns(torch.ones(3), torch.tensor([2.0, 4, 6]), *ends, 0.5, 0.5).tolist() == expected


def test_a_time_limit_keeps_the_next_episode_out_of_a_lambda_return():
    never, cut = torch.zeros(2, dtype=torch.bool), torch.tensor([True, False])
    assert lambda_returns(torch.tensor([1.0, 100]), torch.tensor([4.0, 0]), never, cut, 0.5, 0.5).tolist() == [3, 100]


def test_pqn_normalises_the_channels_of_each_pixel():
    layers = made("PQN", "MinAtar/Breakout-v1").q.body.encoder.towers[0]
    assert isinstance(layers[1], PixelNorm)
    assert layers[:2](torch.randn(2, 4, 10, 10)).mean(1).abs().max() < 1e-5


def test_the_quantile_loss_at_fixed_levels():
    quantiles = torch.tensor([0.0, 1])
    assert quantile_huber_loss(quantiles, torch.tensor([0.5, 3]), midpoints(2, quantiles)) == 0.90625


def test_tqc_keeps_the_lowest_of_the_pool():
    assert truncated(torch.tensor([[5.0, 4, 6], [1, 3, 2]])[:, None, None], 1).flatten().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(("name", "net"), [("REDQ", {"layer_norm": True}), ("SimbaV2", {})])
def test_an_ensemble_gives_what_its_members_would(name, net, monkeypatch):
    members = []
    monkeypatch.setattr(
        "slm_lab.algorithm.base.as_one",
        lambda nets: (members.__setitem__(slice(None), copy.deepcopy(nets)), as_one(nets))[1],
    )
    algorithm, features, actions = made(name, net=net), torch.randn(2, 5, 3), torch.randn(2, 5, 1)
    values = algorithm.q(features, actions)
    assert_close(values, torch.stack([member(features, actions) for member in members]))
    assert len(values) == algorithm.keys.num_critics and not torch.allclose(values[0], values[1])


def test_redq_takes_the_lower_of_two_distinct_critics():
    critics, values = made("REDQ", num_critics=4).critics, torch.arange(4.0)[:, None, None]
    lowest = torch.cat([critics.lowest(values) for _ in range(3000)]).flatten().long()
    assert (lowest.bincount(minlength=4) / 3000).tolist() == pytest.approx([3 / 6, 2 / 6, 1 / 6, 0], abs=0.03)
    assert lowest.max() == 2


def test_with_two_critics_redqs_target_is_sacs():
    values = torch.randn(2, 3, 4)
    assert_close(made("REDQ", num_critics=2).critics.lowest(values), made("SAC").critics.lowest(list(values)))


def test_redq_steps_its_targets_with_every_critic_step_and_its_actor_once():
    session = start(spec_of("REDQ", "Pendulum-v1", net={"hid_layers": [4]}, training_start_step=5, critic_updates=3))
    algorithm, follows = session.algorithm, []
    algorithm.targets.follow = follows.append
    session.advance(9)
    assert (algorithm.optimizer_of("q").count, algorithm.optimizer_of("actor").count, sum(follows)) == (12, 4, 12)


def test_droqs_dropout_is_on_in_its_targets_and_keeps_the_mean():
    algorithm = made("DroQ", critic_dropout=0.25)
    target, inputs = algorithm.critics.target_nets[0], (torch.ones(1, 50, 3), torch.ones(1, 50, 1))
    assert target.hidden(*inputs)[0].std(-2).mean() > 0.01  # the rows are alike but for dropout
    assert [type(layer).__name__ for layer in target.body.trunk[1][:4]] == [
        "StackedLinear",
        "Dropout",
        "_StackedNorm",
        "ReLU",
    ]
    assert target.body.trunk[1][1](torch.ones(100_000)).mean().item() == pytest.approx(1, abs=0.01)


def test_simbas_features_have_unit_length_and_keep_the_inputs_size():
    embed, x = Embedding(3, 16), torch.randn(5, 3)
    assert_close(Block(16, 1)(embed(x)).norm(dim=-1), torch.ones(5))
    assert not torch.allclose(embed(x), embed(2 * x), atol=0.01)


@pytest.mark.parametrize(("v_max", "unit"), [(1.2, 1500 / 1.2), (5, 1000)])
def test_simbas_weights_stay_on_the_sphere_and_its_rewards_fit_its_atoms(v_max, unit):
    """The largest return is 1,500, and no scaled reward may pass 1."""
    env = probe("Constant", continuous=True) | {"reward_scale": 1000, "normalize_reward": "auto", "max_t": 2}
    spec = spec_of("SimbaV2", env, net=FAST, gamma=0.5, v_max=v_max, training_start_step=10, frames=30)
    algorithm = train(spec).algorithm
    layers = [layer for layer in algorithm.trained.modules() if isinstance(layer, torch.nn.Linear | StackedLinear)]
    assert len(layers) == 12 and all(torch.allclose(layer.weight.norm(dim=1), torch.tensor(1.0)) for layer in layers)
    assert algorithm.reward_scale.unit.item() == pytest.approx(unit)


@pytest.mark.parametrize("name", ENSEMBLES)
@pytest.mark.sample(1)
def test_critics_run_on_past_a_time_limit(name):
    keys = ENSEMBLES[name] | {"training_start_step": 20, "gamma": 0.8} | ({} if name == "TD3" else {"fixed_alpha": 0})
    env, net = probe("Constant", continuous=True) | {"max_t": 2}, FAST | {"polyak_coef": 0.3, "update_type": "polyak"}
    keys |= {"v_max": 5} if name == "SimbaV2" else {}
    session = train(spec_of(name, env, net=net, memory={"batch_size": 16}, frames=500, **keys))
    session.algorithm.meter.drain()
    session.advance(510)
    assert session.algorithm.meter.drain()["q_value"] == pytest.approx(5, abs=0.3)


@pytest.mark.parametrize(("name", "continuous"), [*((name, True) for name in ENSEMBLES), ("REDQ", False)])
@pytest.mark.sample(2)
def test_a_reward_four_steps_away_is_valued_and_won(name, continuous):
    keys = (
        ENSEMBLES[name] | {"training_start_step": 100, "gamma": 0.8} | ({} if name == "TD3" else {"fixed_alpha": 0.001})
    )
    env, net = probe("LastActionPays", continuous=continuous), FAST | {"polyak_coef": 0.2, "update_type": "polyak"}
    session = train(spec_of(name, env, net=net, memory={"batch_size": 32}, meta={"compile": True}, frames=1500, **keys))
    algorithm = session.algorithm
    batch = blank_batch(algorithm.setup.spaces, 0, 1, 5).tensors(torch.device("cpu"))._replace(obs=torch.eye(5)[None])
    actions = algorithm.choose(algorithm.actor.read_replay(batch).now[0], batch.mask[0], None)[0]
    values = getattr(algorithm, "expected", lambda q: q)(
        algorithm.critics.for_actor(batch, actions[None], [algorithm.q])
    )
    values = (values if continuous else values.amax(-1)).mean(0)[0]
    if algorithm.reward_scale:
        values = values * algorithm.reward_scale.unit
    assert score(session) == 1 and values.tolist() == pytest.approx([0.8**k for k in (4, 3, 2, 1, 0)], abs=0.12)


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("REDQ", {"net": {"batch_norm": True}}, "cannot have a BatchNorm1d"),
        ("CrossQ", {"num_critics": 3}, "num_critics"),
        ("TQC", {"dropped_quantiles": 25}, "must be less than num_quantiles"),
        ("TQC", {"net": {"loss_spec": {"name": "L1Loss"}}}, "its own distributional loss"),
        ("SimbaV2", {"net": {"hid_layers": [8, 16]}}, "the same width"),
        ("SimbaV2", {"net": {"layer_norm": True}}, "builds its own layers"),
        ("SimbaV2", {"net": {"batch_norm": True}}, "builds its own layers"),
        ("PPO", {"net": {"type": "RecurrentNet", "attention_window": 4}}, "is only for a Transformer"),
        ("PPO", {"net": {"type": "RecurrentNet", "cell_type": "Transformer", "attention_heads": 5}}, "must divide"),
    ],
)
def test_what_cannot_work_is_refused(name, keys, cause):
    with pytest.raises(InputError, match=cause):
        made(name, **keys)
